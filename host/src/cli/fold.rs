//! `xunwind fold`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::view_args::ViewArgs;
use crate::outputs::fold;
use crate::profile::Keep;
use anyhow::Result;
use clap::Args;

const EXAMPLES: &str = "\
Examples:
  xunwind fold -i perf.data --symfs sysroot -o app.folded
  xunwind fold -i arm64.data -i s390x.data --comms server";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct FoldArgs {
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub fn run(args: &FoldArgs) -> Result<()> {
    args.output.refuse_endings_but(None);
    let reader = args.view.reader(&args.input.reading, args.view.detail())?;
    let mut output = args.output.open(&args.input.files())?;
    let profile = reader.profile(&args.input.paths(), Keep::Totals)?;
    fold::write(&args.view.of(&profile)?, &mut output.writer)?;
    output.finish()
}
