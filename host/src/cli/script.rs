//! `xunwind script`.

use super::input::InputArgs;
use super::output::OutputArgs;
use crate::outputs::script;
use crate::symbols::dwarf::Detail;
use anyhow::Result;
use clap::Args;

#[derive(Args)]
pub struct ScriptArgs {
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: &ScriptArgs) -> Result<()> {
    let reader = args.input.reading.reader(Detail::Functions)?;
    let mut output = args.output.open(&args.input.files())?;
    for path in &args.input.inputs {
        reader.analyse(path, |analysis| {
            let summary = script::write(analysis, &mut output.writer)?;
            // Warnings come after the samples, where they are seen.
            std::io::Write::flush(&mut output.writer)?;
            Ok(((), summary))
        })?;
    }
    output.finish()
}
