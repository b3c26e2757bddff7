//! `xunwind flamegraph`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::table::parse_percent;
use super::view_args::ViewArgs;
use crate::outputs::flamegraph::{self, FlameGraph, Options};
use crate::profile::Keep;
use anyhow::Result;
use clap::Args;
use std::sync::Arc;
use xunwind_model::text::printable;

const EXAMPLES: &str = "\
Examples:
  xunwind flamegraph -i perf.data --symfs sysroot -o app.svg
  xunwind flamegraph --reverse --inverted --no-inline -o leaves.svg";

const USUAL_TITLE: &str = "Flame graph";
const USUAL_MIN_WIDTH: f64 = 0.05;

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct FlamegraphArgs {
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
    #[command(flatten)]
    graph: GraphArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Flame graph")]
pub struct GraphArgs {
    /// The heading
    #[arg(long, value_name = "TEXT", default_value = USUAL_TITLE)]
    title: String,
    /// The width in pixels [default: the window's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(100..))]
    width: Option<u16>,
    /// Leave out frames that are narrower than this
    #[arg(long, value_name = "PERCENT", default_value_t = USUAL_MIN_WIDTH, value_parser = parse_percent)]
    min_width: f64,
    /// Merge stacks from their innermost frames
    #[arg(long)]
    reverse: bool,
    /// Hang the stacks from the top, which is the default if they are taller than a screen
    #[arg(long, overrides_with = "no_inverted")]
    inverted: bool,
    /// Stand the stacks on the bottom, however tall they are
    #[arg(long)]
    no_inverted: bool,
}

impl Default for GraphArgs {
    fn default() -> Self {
        let (title, min_width) = (USUAL_TITLE.into(), USUAL_MIN_WIDTH);
        Self { title, width: None, min_width, reverse: false, inverted: false, no_inverted: false }
    }
}

impl GraphArgs {
    pub fn options(&self, view: &ViewArgs) -> Options {
        Options {
            title: printable(self.title.as_bytes()).into(),
            width: self.width.map(Into::into),
            min_width: self.min_width,
            max_frames: flamegraph::MAX_FRAMES,
            own_code: view.own_code(),
            is_reversed: self.reverse,
            is_inverted: (self.inverted || self.no_inverted).then_some(self.inverted),
        }
    }
}

pub fn run(args: &FlamegraphArgs) -> Result<()> {
    args.output.refuse_endings_but(Some("svg"));
    let reader = args.view.reader(&args.input.reading, args.view.detail())?;
    let mut output = args.output.open(&args.input.files())?;
    output.refuse_terminal()?;
    let profile = reader.profile(&args.input.paths(), Keep::Totals)?;
    let (view, options) = (Arc::new(args.view.of(&profile)?), args.graph.options(&args.view));
    FlameGraph::new(&view, None, &options)?.write_file(
        &view.describe(),
        &options,
        &mut output.writer,
    )?;
    output.finish()
}
