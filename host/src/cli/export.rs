//! `xunwind export`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::warn;
use crate::outputs::{firefox, pprof};
use crate::symbols::dwarf::Detail;
use anyhow::Result;
use clap::{Args, ValueEnum};

const EXAMPLES: &str = "\
Examples:
  xunwind export --format pprof -o app.pb.gz && go tool pprof -top app.pb.gz
  xunwind export --format firefox -o app.json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ExportArgs {
    /// The viewer
    #[arg(long, ignore_case = true)]
    format: Format,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    input: InputArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// Gzipped, with source lines
    Pprof,
    /// The Firefox Profiler's JSON, with a timeline for each thread
    Firefox,
}

pub fn run(args: &ExportArgs) -> Result<()> {
    let is_pprof = args.format == Format::Pprof;
    let reader =
        args.input.reading.reader(if is_pprof { Detail::Lines } else { Detail::Functions })?;
    let mut output = args.output.open(&args.input.files())?;
    output.refuse_terminal()?;
    let mut profile = reader.profile(&args.input.inputs, !is_pprof)?;
    profile.sort();
    if is_pprof {
        pprof::write(&profile, &mut output.writer)?;
    } else {
        if let divisor @ 2.. = firefox::weight_divisor(&profile) {
            warn(&format!("a period is too large for the format, so all are divided by {divisor}"));
        }
        firefox::write(&profile, &mut output.writer)?;
    }
    output.finish()
}
