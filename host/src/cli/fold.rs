//! `xunwind fold`.

use super::input::InputArgs;
use super::output::OutputArgs;
use crate::outputs::fold::Folded;
use crate::symbols::dwarf::Detail;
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
}

pub fn run(args: &FoldArgs) -> Result<()> {
    let reader = args.input.reading.reader(Detail::Functions)?;
    let mut output = args.output.open(&args.input.files())?;
    let profile = reader.profile(&args.input.inputs, false)?;
    Folded::new(&profile).write(&mut output.writer)?;
    output.finish()
}
