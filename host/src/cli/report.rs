//! `xunwind report`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::table::{TableArgs, parse_percent, write_json};
use super::view_args::{IdleArgs, ViewArgs};
use super::warn;
use crate::outputs::clock::header_lines;
use crate::outputs::report::{self, CallTree, Grouping, Options, Report, SortKey};
use crate::outputs::table;
use crate::profile::{Direction, Keep, TreeOptions, View};
use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use std::io::Write;
use std::sync::Arc;
use xunwind_debuginfo::dwarf::Detail;

const EXAMPLES: &str = "\
Examples:
  xunwind report -i perf.data --symfs sysroot
  xunwind report --children --limit 60
  xunwind report --tree --own-code
  xunwind report --own-code --focus malloc
  xunwind report --metric waiting --sort line --own src/
  xunwind report --sort comm,module
  xunwind report --callers malloc --callees malloc
  xunwind report -o profile.html";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ReportArgs {
    /// Group by function, line, thread and so on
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
    #[arg(long, help_heading = "Accepted as in perf")]
    no_children: bool,
    /// This has no effect
    #[arg(long, help_heading = "Accepted as in perf")]
    stdio: bool,
    /// Start with the recording's header: its machine, its command line and its events
    #[arg(long)]
    header: bool,
    /// Show what calls this function
    #[arg(long, value_name = "FUNCTION")]
    callers: Option<String>,
    /// Show what this function calls
    #[arg(long, value_name = "FUNCTION")]
    callees: Option<String>,
    /// Show a call tree. It starts at the outermost callers, but --callees roots it at a function,
    /// and --callers roots it there bottom-up
    #[arg(long, visible_short_alias = 'G', visible_alias = "inverted", conflicts_with = "sort")]
    tree: bool,
    /// Show a tree from the sampled functions up
    #[arg(long, conflicts_with_all = ["sort", "callees"])]
    bottom_up: bool,
    /// perf's --tree: caller is top-down, callee bottom-up, a number the percent limit, none no tree
    #[arg(short = 'g', long, value_name = "OPTION,...", num_args = 0..=1, default_missing_value = "graph")]
    #[arg(value_parser = CallGraph::parse, help_heading = "Accepted as in perf")]
    call_graph: Option<CallGraph>,
    /// Show the lines of inlined library code. Otherwise it is charged to the line that used it
    #[arg(long, conflicts_with = "own")]
    library_lines: bool,
    /// Leave out rows under this percentage [default: 0, but 1 in a tree]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    percent_limit: Option<f64>,
    /// A table, every row as JSON, or a page to share [default: as the ending of -o says, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    idle: IdleArgs,
    #[cfg(feature = "flamegraph")]
    #[command(flatten)]
    page: super::page::PageArgs,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    #[cfg(feature = "flamegraph")]
    #[value(alias = "htm")]
    Html,
}

/// The percentage under which a tree's branches are left out.
const USUAL_TREE_LIMIT: f64 = 1.0;

/// The rows that the threads which only idled get at most, unless there is a `--limit`.
const IDLE_ROWS: usize = 5;

/// The argument of perf's `-g`.
#[derive(Clone, Copy)]
struct CallGraph {
    /// `None` if no tree is wanted.
    direction: Option<Direction>,
    percent_limit: Option<f64>,
}

impl CallGraph {
    fn parse(text: &str) -> Result<Self> {
        let mut direction = Direction::TopDown;
        let mut percent_limit = None;
        let mut is_none = false;
        for word in text.split(',').map(str::trim) {
            match word {
                "none" => is_none = true,
                "caller" => direction = Direction::TopDown,
                "callee" => direction = Direction::BottomUp,
                "graph" | "fractal" | "function" | "percent" => {}
                "flat" | "folded" => bail!("`xunwind fold` prints whole stacks"),
                _ => match parse_percent(word) {
                    Ok(percent) => percent_limit = percent_limit.or(Some(percent)),
                    Err(_) => {
                        bail!("expected graph, none, caller, callee or a percentage; see --tree")
                    }
                },
            }
        }
        Ok(Self { direction: (!is_none).then_some(direction), percent_limit })
    }
}

impl ReportArgs {
    /// The direction of each tree that is wanted, and the function at its root.
    fn trees(&self) -> Vec<(Direction, Option<&str>)> {
        let direction = match self.call_graph {
            _ if self.bottom_up => Some(Direction::BottomUp),
            Some(graph) => graph.direction,
            None => self.tree.then_some(Direction::TopDown),
        };
        let Some(direction) = direction else { return Vec::new() };
        let mut trees = Vec::new();
        if let Some(function) = &self.callers {
            trees.push((Direction::BottomUp, Some(function.as_str())));
        }
        if let Some(function) = &self.callees {
            trees.push((Direction::TopDown, Some(function.as_str())));
        }
        if trees.is_empty() {
            trees.push((direction, None));
        }
        trees
    }
}

pub fn run(args: &ReportArgs) -> Result<()> {
    match args.output.format(args.format) {
        Format::Text => write_table(args, table::Format::Text),
        Format::Json => write_table(args, table::Format::Json),
        #[cfg(feature = "flamegraph")]
        Format::Html => write_page(args),
    }
}

#[cfg(feature = "flamegraph")]
fn write_page(args: &ReportArgs) -> Result<()> {
    let has_neighbours = args.callers.is_some() || args.callees.is_some();
    if has_neighbours || args.bottom_up || args.sort != [SortKey::Function] {
        warn(
            "a page has all functions and a top-down tree: --sort, --callers, --callees and --bottom-up do not change it",
        );
    }
    let reader = args.view.reader(&args.input.reading, Detail::Lines)?;
    let output = args.output.open(&args.input.files())?;
    let read = reader.profile_with_engines(&args.input.paths(), Keep::Totals)?;
    read.print_warnings();
    let contents = super::page::Contents {
        view: &args.view.of(&read.profile)?.into(),
        baseline: None,
        engines: read.engines,
        warnings: read.warnings,
        graph: super::flamegraph::GraphArgs::default().options(&args.view),
    };
    args.page.write(contents, output)
}

fn write_table(args: &ReportArgs, format: table::Format) -> Result<()> {
    let grouping = Grouping { keys: args.sort.clone() };
    let trees = args.trees();
    if !trees.is_empty() && args.sort != [SortKey::Function] {
        warn("a tree's rows are functions: leave out -g to use --sort");
    }
    let shows_lines = grouping.needs_lines() && trees.is_empty();
    let reader = args.view.reader(
        &args.input.reading,
        if shows_lines { Detail::Lines } else { args.view.detail() },
    )?;
    let mut output = args.output.open(&args.input.files())?;
    let keep = if shows_lines { Keep::TotalsWithoutSkid } else { Keep::Totals };
    let profile = reader.profile(&args.input.paths(), keep)?;
    let mut query = args.view.query(&profile)?;
    query.filter.charges_inlined_to =
        (shows_lines && !args.library_lines).then(|| args.view.own_code());
    let view = Arc::new(ViewArgs::apply(&profile, &query)?);
    if let Some(hint) = report::unnamed_code_hint(&view, &reader.settings.engine.paths) {
        warn(&hint);
    }
    if shows_lines && let Some(hint) = view.missing_lines_hint() {
        warn(&hint);
    }

    let parts = if args.idle.show_idle { None } else { view.split_by_idleness() };
    let parts = parts.map(|parts| parts.map(Arc::new));
    let max_rows = args.table.max_rows(format);
    if format == table::Format::Json {
        write_json(&args.report_of(&view, max_rows, parts.is_some())?, &mut output)?;
        return output.finish();
    }
    if args.header {
        for source in &profile.recordings {
            let times = header_lines(source.reference_time, source.times.clone());
            for line in source.header.iter().chain(&times) {
                writeln!(output.writer, "{line}")?;
            }
        }
    }
    let (look, out) = (args.table.look(&output), &mut output.writer);
    match &parts {
        None => args.report_of(&view, max_rows, false)?.write_text(look, out)?,
        Some([busy, idle]) => {
            let busy = args.report_of(busy, max_rows, false)?;
            writeln!(out, "Busy threads")?;
            busy.write_text(look, out)?;
            let count = profile.idle_thread_count();
            writeln!(
                out,
                "\nThreads that only idled ({count}); --show-idle counts them with the others"
            )?;
            args.report_of(idle, args.table.limit().unwrap_or(IDLE_ROWS), false)?
                .write_text(look, out)?;
        }
    }
    output.finish()
}

impl ReportArgs {
    fn report_of<'a>(
        &self,
        view: &'a Arc<View>,
        max_rows: usize,
        tells_idle_weight: bool,
    ) -> Result<Report<'a>> {
        let trees = self.trees();
        if trees.is_empty() {
            let options = Options {
                grouping: Grouping { keys: self.sort.clone() },
                by_total: self.children,
                max_rows,
                least_percent: self.percent_limit.unwrap_or(0.0),
                callers_of: self.callers.as_deref(),
                callees_of: self.callees.as_deref(),
                tells_idle_weight,
            };
            return Report::of_rows(view, options);
        }
        let limit = self.percent_limit.or(self.call_graph.and_then(|graph| graph.percent_limit));
        let grow = |(direction, root): (Direction, Option<&str>)| {
            let root = root.map(|name| view.profile.find_functions(name)).transpose()?;
            let options = TreeOptions { direction, root: root.unwrap_or_default(), by_comm: false };
            Ok(CallTree::new(view, &options, limit.unwrap_or(USUAL_TREE_LIMIT), self.table.limit()))
        };
        Ok(Report::of_trees(view, trees.into_iter().map(grow).collect::<Result<_>>()?))
    }
}
