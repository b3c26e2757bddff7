//! `xunwind diff`.

use super::input::ReadingArgs;
use super::output::OutputArgs;
use super::table::{TableArgs, write_json};
use super::warn;
use crate::outputs::diff::{Diff, Order};
use crate::profile::counts_same;
use crate::symbols::dwarf::Detail;
use crate::text::printable_path;
use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  xunwind diff before.data after.data
  xunwind diff before.data after.data --old-symfs v1 --symfs v2
  xunwind diff before.data after.data -o change.svg";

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
    #[arg(long, value_name = "ORDER", default_value = "impact", ignore_case = true)]
    by: Order,
    /// A table, every row as JSON, or a flame graph [default: as the ending of -o says, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    reading: ReadingArgs,
    #[cfg(feature = "flamegraph")]
    #[command(flatten)]
    graph: super::flamegraph::GraphArgs,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    #[cfg(feature = "flamegraph")]
    #[value(alias = "flamegraph")]
    Svg,
}

pub fn run(args: &DiffArgs) -> Result<()> {
    let paths = [args.old.clone(), args.new.clone()];
    let mut reader = args.reading.reader(Detail::Functions)?;
    let mut output = args.output.open(&args.reading.files(&paths))?;
    let format = args.output.format(args.format);

    let old_paths = args.old_symfs.as_ref().map(|folder| args.reading.paths_under(folder));
    let old_paths = old_paths.transpose().context("--old-symfs")?;
    let new = reader.profile(&paths[1..], false)?;
    if let Some(paths) = old_paths {
        reader.settings.paths = paths;
    }
    let old = reader.profile(&paths[..1], false)?;
    let [old_name, new_name] = paths.each_ref().map(|path| printable_path(path));
    ensure!(
        old.stacks.is_empty() || new.stacks.is_empty() || counts_same(&old.event, &new.event),
        "{old_name} counts {} but {new_name} counts {}; --event chooses one that both have",
        old.event,
        new.event
    );

    if !old.stacks.is_empty() && !new.stacks.is_empty() {
        if old.event != new.event {
            warn(&format!("{old_name} counts {}, and {new_name} {}", old.event, new.event));
        }
        if old.has_callers() != new.has_callers() {
            warn(&format!("only one of {old_name} and {new_name} has call stacks: use --by self"));
        }
    }

    let diff = || Diff::new([&old, &new], args.by, args.table.max_rows(format == Format::Text));
    match format {
        Format::Text => diff().write_text(args.table.look(&output), &mut output.writer)?,
        Format::Json => write_json(&diff(), &mut output)?,
        #[cfg(feature = "flamegraph")]
        Format::Svg => {
            output.refuse_terminal()?;
            let options = args.graph.options();
            crate::outputs::flamegraph::write_diff([&old, &new], &options, &mut output.writer)?;
        }
    }
    output.finish()
}
