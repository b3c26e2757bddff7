//! `xunwind report`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::table::{TableArgs, parse_percent, write_json};
use crate::outputs::report::{Grouping, Options, OwnCode, Report, SortKey};
use crate::outputs::table::Format;
use crate::symbols::dwarf::Detail;
use anyhow::Result;
use clap::Args;

const EXAMPLES: &str = "\
Examples:
  xunwind report -i perf.data --symfs sysroot
  xunwind report --children --limit 60
  xunwind report --sort line --own src/
  xunwind report --sort comm,module
  xunwind report --callers malloc --callees malloc";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ReportArgs {
    /// What each row stands for
    #[arg(
        short,
        long,
        value_name = "KEY,...",
        value_delimiter = ',',
        default_value = "function",
        ignore_case = true
    )]
    sort: Vec<SortKey>,
    /// Order rows by total weight, which takes in their callees
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Order rows by self weight, which is the default
    #[arg(long, hide = true)]
    no_children: bool,
    /// Accepted as in perf, and without effect
    #[arg(long, hide = true)]
    stdio: bool,
    /// Show what calls this function
    #[arg(long, value_name = "FUNCTION")]
    callers: Option<String>,
    /// Show what this function calls
    #[arg(long, value_name = "FUNCTION")]
    callees: Option<String>,
    /// Charge inlined code to lines of files whose paths contain this; may be repeated
    /// [default: all files but those of toolchains and packages]
    #[arg(long, value_name = "TEXT")]
    own: Vec<String>,
    /// Charge inlined library code to the library's lines
    #[arg(long, conflicts_with = "own")]
    library_lines: bool,
    /// Leave out rows under this percentage
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = parse_percent)]
    percent_limit: f64,
    /// A table, or every row as JSON [default: as the ending of -o says, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: &ReportArgs) -> Result<()> {
    let format = args.output.format(args.format);
    let own_code = match &args.own[..] {
        _ if args.library_lines => OwnCode::All,
        [] => OwnCode::AllButLibraries,
        parts => OwnCode::Matching(parts.into()),
    };
    let options = Options {
        grouping: Grouping { keys: args.sort.clone(), own_code },
        by_total: args.children,
        max_rows: args.table.max_rows(format == Format::Text),
        least_percent: args.percent_limit,
        callers_of: args.callers.clone(),
        callees_of: args.callees.clone(),
    };
    let detail = if options.grouping.needs_lines() { Detail::Lines } else { Detail::Functions };
    let reader = args.input.reading.reader(detail)?;
    let mut output = args.output.open(&args.input.files())?;
    let profile = reader.profile(&args.input.inputs, false)?;
    let report = Report::new(&profile, &options)?;
    match format {
        Format::Text => report.write_text(args.table.look(&output), &mut output.writer)?,
        Format::Json => write_json(&report, &mut output)?,
    }
    output.finish()
}
