//! `xunwind diff`.

use super::input::ReadingArgs;
use super::output::{Output, OutputArgs};
use super::reader::{ProfileWithEngines, Reader};
use super::table::{TableArgs, write_json};
use super::view_args::ViewArgs;
use super::warn;
use crate::outputs::diff::Diff;
use crate::outputs::table;
use crate::profile::diff::{Comparison, Order};
use crate::profile::{Keep, View, counts_same};
use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use xunwind_debuginfo::dwarf::Detail;
use xunwind_model::text::printable_path;

const EXAMPLES: &str = "\
Examples:
  xunwind diff before.data after.data
  xunwind diff before.data after.data --old-symfs v1 --symfs v2
  xunwind diff before.data after.data -o change.svg
  xunwind diff before.data after.data -o change.html
  xunwind diff main.data branch.data --fail-above 5";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DiffArgs {
    /// The recording to compare with
    #[arg(default_value = "perf.data.old")]
    old: PathBuf,
    /// A recording of the same work
    #[arg(default_value = "perf.data")]
    new: PathBuf,
    /// What --symfs is for the old recording [default: the same]
    #[arg(long, value_name = "DIR")]
    old_symfs: Option<PathBuf>,
    /// The order of the rows
    #[arg(long, value_name = "ORDER", default_value = "cause", ignore_case = true)]
    by: Order,
    /// Exit with 3 if the total, or a function, grew beyond noise by more than this share of the old total
    #[arg(long, value_name = "PERCENT", value_parser = parse_growth)]
    fail_above: Option<f64>,
    /// A table, every row as JSON, a flame graph, or a page to share [default: as the ending of -o says, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    reading: ReadingArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[cfg(feature = "flamegraph")]
    #[command(flatten)]
    graph: super::flamegraph::GraphArgs,
    #[cfg(feature = "flamegraph")]
    #[command(flatten)]
    page: super::page::PageArgs,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    #[cfg(feature = "flamegraph")]
    #[value(alias = "flamegraph")]
    Svg,
    #[cfg(feature = "flamegraph")]
    #[value(alias = "htm")]
    Html,
}

impl Format {
    /// Whether it needs lines, and the binaries to stay open.
    fn shows_source(self) -> bool {
        #[cfg(feature = "flamegraph")]
        if self == Self::Html {
            return true;
        }
        false
    }
}

/// What `--fail-above` found.
#[derive(Debug)]
pub struct GateFailed(String);

impl std::fmt::Display for GateFailed {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for GateFailed {}

fn parse_growth(text: &str) -> Result<f64> {
    let percent: f64 = text.trim().trim_end_matches('%').parse()?;
    ensure!(percent >= 0.0, "it is not 0 or more");
    Ok(percent)
}

pub fn run(args: &DiffArgs) -> Result<()> {
    let paths = [args.old.as_path(), args.new.as_path()];
    let format = args.output.format(args.format);
    let detail = if format.shows_source() { Detail::Lines } else { args.view.detail() };
    let mut reader = args.view.reader(&args.reading, detail)?;
    let output = args.output.open(&args.reading.files(&paths))?;

    let old_paths = args.old_symfs.as_ref().map(|folder| args.reading.paths_under(folder));
    let old_paths = old_paths.transpose().context("--old-symfs")?;
    let mut read = read_one(&reader, paths[1], format)?;
    let new = Arc::new(args.view.of(&read.profile)?);
    if let Some(paths) = old_paths {
        reader.settings.engine.paths = paths;
    }
    let ProfileWithEngines { profile, warnings, .. } = read_one(&reader, paths[0], format)?;
    read.warnings.extend(warnings);
    let old = Arc::new(args.view.of(&profile)?);
    check_alike([&old, &new], paths)?;
    if args.fail_above.is_some() {
        // An empty recording would pass any gate.
        for (view, path) in [&old, &new].into_iter().zip(paths) {
            let name = printable_path(path);
            ensure!(view.unfiltered.samples > 0, "--fail-above: {name} has no samples to compare");
        }
        // So would a misspelt filter. One empty side is code that came or went.
        ensure!(
            old.total.samples > 0 || new.total.samples > 0,
            "--fail-above: the filters leave no samples to compare in either recording"
        );
    }

    let comparison = Comparison::new(&old, &new);
    let excess = args.fail_above.and_then(|limit| comparison.growth_above(limit));
    if excess.is_none()
        && let Some(doubt) = args.fail_above.and_then(|limit| comparison.too_few_samples_for(limit))
    {
        warn(&format!("--fail-above: {doubt}"));
    }
    let finished = write(args, format, [&old, &new], &comparison, read, output);
    match (excess, finished) {
        // The gate fails even if the pipe was closed early, as `head` closes it.
        (Some(_), Err(error)) if !super::is_closed_pipe(&error) => Err(error),
        (Some(excess), _) => Err(GateFailed(excess).into()),
        (None, finished) => finished,
    }
}

/// Prints its warnings. Only a format that shows source gets them too, and the engine.
fn read_one(reader: &Reader, path: &Path, format: Format) -> Result<ProfileWithEngines> {
    if !format.shows_source() {
        let profile = reader.profile(&[path], Keep::Totals)?;
        return Ok(ProfileWithEngines { profile, engines: Vec::new(), warnings: Vec::new() });
    }
    let read = reader.profile_with_engines(&[path], Keep::Totals)?;
    read.print_warnings();
    Ok(read)
}

#[cfg_attr(not(feature = "flamegraph"), allow(unused_variables))]
fn write(
    args: &DiffArgs,
    format: Format,
    [old, new]: [&Arc<View>; 2],
    comparison: &Comparison,
    read: ProfileWithEngines,
    mut output: Output,
) -> Result<()> {
    match format {
        Format::Text => {
            let max_rows = args.table.max_rows(table::Format::Text);
            let diff = Diff::new([old, new], comparison, args.by);
            let diff = if max_rows == usize::MAX { diff } else { diff.folded().limited(max_rows) };
            diff.write_text(args.table.look(&output), &mut output.writer)?;
        }
        Format::Json => {
            let max_rows = args.table.max_rows(table::Format::Json);
            write_json(&Diff::new([old, new], comparison, args.by).limited(max_rows), &mut output)?;
        }
        #[cfg(feature = "flamegraph")]
        Format::Svg => {
            output.refuse_terminal()?;
            let options = args.graph.options(&args.view);
            let graph =
                crate::outputs::flamegraph::FlameGraph::new(new, Some(comparison), &options)?;
            let subtitle = format!("{}, was {}", new.describe(), old.describe());
            graph.write_file(&subtitle, &options, &mut output.writer)?;
        }
        #[cfg(feature = "flamegraph")]
        Format::Html => {
            let contents = super::page::Contents {
                view: new,
                baseline: Some((old, comparison)),
                engines: read.engines,
                warnings: read.warnings,
                graph: args.graph.options(&args.view),
            };
            return args.page.write(contents, output);
        }
    }
    output.finish()
}

/// Fails if the two views count different things, and warns if they differ in lesser ways.
pub(super) fn check_alike([old, new]: [&View; 2], paths: [&Path; 2]) -> Result<()> {
    if old.stacks.is_empty() || new.stacks.is_empty() {
        return Ok(());
    }
    let [old_name, new_name] = paths.map(printable_path);
    let (old_event, new_event) = (&old.measure.name, &new.measure.name);
    let flag = if [old, new].iter().any(|view| view.measure.metrics.len() > 1) {
        "--metric"
    } else {
        "--event"
    };
    ensure!(
        counts_same(old_event, new_event),
        "{old_name} counts {old_event} but {new_name} counts {new_event}; {flag} chooses one that both have"
    );
    if old_event != new_event {
        warn(&format!("{old_name} counts {old_event}, and {new_name} {new_event}"));
    }
    if old.has_callers() != new.has_callers() {
        warn(&format!("only one of {old_name} and {new_name} has call stacks: use --by self"));
    }
    Ok(())
}
