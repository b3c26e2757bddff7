//! What `report` and `diff` share to write an HTML page.

use super::annotate::SourceArgs;
use super::output::Output;
use super::warn;
use crate::outputs::annotate::Annotator;
use crate::outputs::flamegraph;
use crate::outputs::page::Page;
use crate::outputs::report::unnamed_code_hint;
use crate::profile::View;
use crate::profile::diff::Comparison;
use anyhow::Result;
use clap::Args;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use xunwind_engine::engine::Engine;
use xunwind_model::text::printable;

#[derive(Args)]
#[command(next_help_heading = "HTML page")]
pub struct PageArgs {
    #[command(flatten)]
    sources: SourceArgs,
    /// Leave source code out of the page
    #[arg(long)]
    no_source: bool,
}

/// What a page is made from.
pub struct Contents<'a> {
    /// It must have source lines.
    pub view: &'a Arc<View>,
    pub baseline: Option<(&'a View, &'a Comparison)>,
    /// One for each of the view's recordings.
    pub engines: Vec<Engine>,
    /// About the recordings. They have been printed already.
    pub warnings: Vec<String>,
    pub graph: flamegraph::Options,
}

impl PageArgs {
    pub fn write(&self, contents: Contents<'_>, mut output: Output) -> Result<()> {
        let Contents { view, baseline, engines, mut warnings, graph } = contents;
        output.refuse_terminal()?;
        let paths = engines.first().map(|engine| engine.images().search_paths());
        let unnamed = paths.and_then(|paths| unnamed_code_hint(view, paths));
        let without_lines = view.missing_lines_hint().filter(|_| !self.no_source);
        for hint in [unnamed, without_lines].into_iter().flatten() {
            warn(&hint);
            warnings.push(hint);
        }
        warnings.extend(view.unsampled_warning());
        // Freeing the engines would take a while.
        let annotator = ManuallyDrop::new(Annotator::new(engines, self.sources.folders()?));
        let annotator = (!self.no_source).then_some(&*annotator);
        let page =
            Page { view, baseline, annotator, graph, command: command_line(), warnings: &warnings };
        let has_source = page.write(&mut output.writer)?;
        output.finish()?;
        if has_source {
            warn("the page holds the source of the hottest functions; --no-source leaves it out");
        }
        Ok(())
    }
}

fn command_line() -> String {
    let arguments = std::env::args_os().skip(1);
    let words = arguments.map(|word| printable(word.as_encoded_bytes()).into_owned());
    ["xunwind".into()].into_iter().chain(words).collect::<Vec<_>>().join(" ")
}
