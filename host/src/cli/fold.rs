//! `xunwind fold`.

use super::input::InputArgs;
use super::output::OutputArgs;
use crate::outputs::fold::Folded;
use crate::symbols::dwarf::Detail;
use anyhow::Result;
use clap::Args;

#[derive(Args)]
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
