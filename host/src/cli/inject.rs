//! `xunwind inject`.

use super::input::ReadingArgs;
use super::output::OutputArgs;
use crate::outputs::inject;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;
use xunwind_debuginfo::dwarf::Detail;

const EXAMPLES: &str = "\
Examples:
  xunwind inject -i perf.data --symfs sysroot -o chains.data
  xunwind inject -i perf.data | perf report -i -";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct InjectArgs {
    /// The same as RECORDING, as perf spells it
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// The recording; - is standard input
    #[arg(value_name = "RECORDING", conflicts_with = "input")]
    recording: Option<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    reading: ReadingArgs,
}

pub fn run(args: &InjectArgs) -> Result<()> {
    let input = args.recording.as_ref().unwrap_or(&args.input);
    let mut reader = args.reading.reader(Detail::Functions)?;
    // Like inlined frames, tail calls are restored when the file is read.
    reader.settings.engine.symbols.inline = false;
    args.output.refuse_endings_but(None);
    let mut output = args.output.open_private(&args.reading.files(&[input]))?;
    output.refuse_terminal()?;
    reader.shows_progress = output.is_file();
    reader.analyse(&reader.choose_one(input)?, |analysis| {
        let summary = if output.is_own_file() {
            inject::write_file(analysis, &mut output.writer)
        } else {
            inject::write_pipe(analysis, &mut output.writer)
        };
        Ok(((), summary?))
    })?;
    output.finish()
}
