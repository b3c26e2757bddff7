//! The stack of every thread of a core file or a live process.

pub mod json;
mod recursion;
pub mod text;

use crate::pipeline::{Analysis, Summary, Unwound, Visitor};
use anyhow::Result;
use foldhash::HashSet;
use rayon::prelude::*;
use xunwind_engine::engine::Engine;
use xunwind_engine::images::Missing;
use xunwind_engine::processes::Task;
use xunwind_engine::unwind::CallStack;
use xunwind_formats::snapshot::Snapshot;
use xunwind_model::stop::Stop;

pub struct Threads<'a> {
    analysis: &'a Analysis,
    snapshot: &'a Snapshot,
    /// The thread that took the signal comes first.
    stacks: Vec<(Task, CallStack)>,
}

impl<'a> Threads<'a> {
    pub fn unwind(analysis: &'a Analysis) -> Result<(Self, Summary)> {
        let snapshot = analysis.snapshot()?;
        let (collectors, mut summary) = analysis.run(&mut std::io::sink(), Collector::default)?;
        let stacks: Vec<_> = collectors.into_iter().flat_map(|collector| collector.0).collect();
        // Most of the work is reading debug information, which can be shared out before printing.
        let frames = stacks.iter().flat_map(|(_, stack)| &stack.frames);
        let sites = Vec::from_iter(frames.map(|frame| frame.site).collect::<HashSet<_>>());
        sites.into_par_iter().for_each(|site| _ = analysis.engine.symbolize(site));
        // Each stack says why it ends, so only what would cure that is worth a warning.
        summary.tally.incomplete.clear();
        for (_, stack) in &stacks {
            warn_of_missing_binary(&analysis.engine, stack);
        }
        Ok((Self { analysis, snapshot, stacks }, summary))
    }

    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty()
    }
}

/// Warns if a stack ends at a binary that was not found. The engine itself warns only of the files
/// that it found and refused.
fn warn_of_missing_binary(engine: &Engine, stack: &CallStack) {
    let Some(outermost) = stack.frames.last() else { return };
    let module = engine.module_of(outermost.site);
    let is_absent = matches!(engine.images().binary(module), Err(Missing::NotFound));
    if stack.stop == Stop::BinaryMissing && is_absent {
        let id = module.build_id().map(|id| format!(" (build id {id})")).unwrap_or_default();
        let cure = "give it to --symfs or --binaries, or try --debuginfod";
        let warning = format!("no binary for {}{id}: it was not found; {cure}", module.name);
        engine.warnings().add(warning);
    }
}

#[derive(Default)]
struct Collector(Vec<(Task, CallStack)>);

impl Visitor for Collector {
    const NEEDS_SYMBOLS: bool = true;

    fn sample(&mut self, unwound: &Unwound<'_>, _: &mut Vec<u8>) {
        self.0.push((unwound.task.clone(), unwound.stack.clone()));
    }
}
