//! The stack of every thread of a core file or a live process, and many cores grouped by their crash.

pub mod groups;
pub mod json;
pub mod text;

use crate::inspect::recursion::folded_runs;
use crate::inspect::{FrameVariables, Inspection, Thread};
use crate::outputs::table::Format;
use xunwind_engine::images::Missing;
use xunwind_model::stop::Stop;

#[derive(Clone, Copy)]
pub struct Options {
    pub format: Format,
    pub has_variables: bool,
    /// Whether source files are printed with their folders.
    pub has_full_paths: bool,
}

impl Options {
    /// By thread, the variables that are to be printed. Without `--full` it is empty.
    pub fn variables(&self, inspection: &Inspection<'_>) -> Vec<FrameVariables> {
        if !self.has_variables {
            return Vec::new();
        }
        inspection.variables(|Thread { stack, .. }| {
            let mut is_printed = vec![true; stack.frames.len()];
            if self.format == Format::Text {
                for run in folded_runs(stack.frames.iter().map(|frame| frame.site)) {
                    is_printed[run].fill(false);
                }
            }
            is_printed
        })
    }
}

/// Warns of the stacks that end at a binary which was not found. The engine itself warns only of the
/// files that it found and refused.
pub fn warn_of_missing_binaries(inspection: &Inspection<'_>) {
    let engine = inspection.engine;
    for Thread { stack, .. } in &inspection.threads {
        let Some(outermost) = stack.frames.last() else { continue };
        let module = engine.module_of(outermost.site);
        let is_absent = matches!(engine.images().binary(module), Err(Missing::NotFound));
        if stack.stop == Stop::BinaryMissing && is_absent {
            let id = module.build_id().map(|id| format!(" (build id {id})")).unwrap_or_default();
            let cure = "give it to --symfs or --binaries, or try --debuginfod";
            let warning = format!("no binary for {}{id}: it was not found; {cure}", module.name);
            engine.warnings().add(warning);
        }
    }
}
