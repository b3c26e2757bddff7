//! `xunwind export`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::view_args::ViewArgs;
use super::warn;
use crate::outputs::{firefox, pprof};
use crate::profile::Keep;
use anyhow::{Context, Result, ensure};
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
    /// Give every sample of a pprof profile this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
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

fn parse_label(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected KEY=VALUE")?;
    let (key, value) = (key.trim(), value.trim());
    ensure!(!key.is_empty() && !value.is_empty(), "expected KEY=VALUE, with neither empty");
    let is_taken = ["thread", "pid", "tid", "state"].contains(&key);
    ensure!(!is_taken, "every sample has a label {key} of its own");
    Ok((key.into(), value.into()))
}

pub fn run(args: &ExportArgs) -> Result<()> {
    let Some(format) = args.format() else {
        let message = "give --format pprof or --format firefox, or -o NAME.pb.gz or -o NAME.json\n";
        clap::Error::raw(ErrorKind::MissingRequiredArgument, message).exit()
    };
    if format != Format::Pprof && !args.label.is_empty() {
        let message = "--label is for pprof: the Firefox Profiler has no labels\n";
        clap::Error::raw(ErrorKind::ArgumentConflict, message).exit()
    }
    let (detail, keep) = match format {
        Format::Pprof => (Detail::Lines, Keep::Totals),
        Format::Firefox => (args.view.detail(), Keep::Timeline),
    };
    let reader = args.view.reader(&args.input.reading, detail)?;
    let mut output = args.output.open(&args.input.files())?;
    output.refuse_terminal()?;
    let view = args.view.of(&reader.profile(&args.input.paths(), keep)?)?;
    match format {
        Format::Pprof => pprof::write(&view, &args.label, &mut output.writer)?,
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
