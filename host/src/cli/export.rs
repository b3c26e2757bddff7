//! `xunwind export`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::view_args::ViewArgs;
use super::warn;
use crate::outputs::{firefox, pprof};
use crate::profile::Keep;
use anyhow::Result;
use clap::error::ErrorKind;
use clap::{Args, ValueEnum};
use xunwind_debuginfo::dwarf::Detail;

const EXAMPLES: &str = "\
Examples:
  xunwind export -o app.pb.gz && go tool pprof -top app.pb.gz
  xunwind export -o app.json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ExportArgs {
    /// The viewer [default: pprof for -o NAME.pb.gz or NAME.pprof, and firefox for NAME.json]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    view: ViewArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// Gzipped, with source lines
    Pprof,
    /// The Firefox Profiler's JSON, with a timeline for each thread
    Firefox,
}

impl ExportArgs {
    /// The format that was given, or else the one that the output's ending names.
    fn format(&self) -> Option<Format> {
        if self.format.is_some() {
            return self.format;
        }
        let name = self.output.output.as_ref()?.to_string_lossy().to_lowercase();
        let pprof_endings = [".pb.gz", ".pb", ".pprof", ".pprof.gz", ".prof"];
        if pprof_endings.iter().any(|ending| name.ends_with(ending)) {
            Some(Format::Pprof)
        } else if name.ends_with(".json") {
            Some(Format::Firefox)
        } else {
            None
        }
    }
}

pub fn run(args: &ExportArgs) -> Result<()> {
    let Some(format) = args.format() else {
        let message = "give --format pprof or --format firefox, or -o NAME.pb.gz or -o NAME.json\n";
        clap::Error::raw(ErrorKind::MissingRequiredArgument, message).exit()
    };
    let (detail, keep) = match format {
        Format::Pprof => (Detail::Lines, Keep::Totals),
        Format::Firefox => (args.view.detail(), Keep::Timeline),
    };
    let reader = args.input.reading.reader(detail)?;
    let mut output = args.output.open(&args.input.files())?;
    output.refuse_terminal()?;
    let view = args.view.of(&reader.profile(&args.input.paths(), keep)?)?;
    match format {
        Format::Pprof => pprof::write(&view, &mut output.writer)?,
        Format::Firefox => {
            let export = firefox::Export::new(&view);
            let divisor = export.weight_divisor;
            if divisor > 1 {
                warn(&format!(
                    "a weight is too large for the format, so all are divided by {divisor}"
                ));
            }
            export.write(&mut output.writer)?;
        }
    }
    output.finish()
}
