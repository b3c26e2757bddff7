//! `xunwind stalls`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::table::{LookArgs, write_json};
use super::view_args::{IdleArgs, ViewArgs};
use crate::outputs::stalls::StallList;
use crate::outputs::table::Format;
use crate::profile::{Keep, TimeSpent};
use anyhow::Result;
use clap::Args;
use xunwind_debuginfo::dwarf::Detail;

const EXAMPLES: &str = "\
Examples:
  xunwind record --wall -p 1234 -- sleep 60 && xunwind stalls
  xunwind stalls --metric waiting --focus pthread_mutex_lock
  xunwind stalls perf.data.* --time 03:00,03:05 --format json";

const USUAL_COUNT: usize = 10;
/// A recording may have millions of waits, and each is printed with its stack.
const USUAL_JSON_COUNT: usize = 1000;

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct StallsArgs {
    /// Show this many stalls; 0 is all [default: 10, but 1000 in JSON]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// [default: as the ending of -o says, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    look: LookArgs,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    idle: IdleArgs,
}

pub fn run(args: &StallsArgs) -> Result<()> {
    let format = args.output.format(args.format);
    let mut reader = args.input.reading.reader(Detail::Lines)?;
    reader.settings.filter.needs_wakeups = true;
    let mut output = args.output.open(&args.input.files())?;
    let profile = reader.profile(&args.input.paths(), Keep::Timeline)?;
    let mut query = args.view.query(&profile)?;
    if !profile.stacks.is_empty() {
        // Without the waits, no stretch of running has an end.
        profile.measure_of_time(TimeSpent::Waiting)?;
        let off_cpu = profile.measure_of_time(TimeSpent::OffCpu)?;
        let wall = profile.measure_of_time(TimeSpent::Wall);
        query.measure = query.measure.or(Some(wall.unwrap_or(off_cpu)));
    }
    let view = ViewArgs::apply(&profile, &query)?;
    let limit = match args.limit {
        Some(0) => usize::MAX,
        Some(limit) => limit,
        None if format == Format::Json => USUAL_JSON_COUNT,
        None => USUAL_COUNT,
    };
    let list = StallList::new(&view, limit, args.idle.show_idle);
    match format {
        Format::Text => list.write_text(args.look.look(&output), &mut output.writer)?,
        Format::Json => write_json(&list, &mut output)?,
    }
    output.finish()
}
