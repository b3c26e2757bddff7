//! `xunwind script`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::view_args::FrameFilterArgs;
use crate::outputs::clock::header_lines;
use crate::outputs::script::json::Framing;
use crate::outputs::script::{Field, Options, Selection, json, text};
use anyhow::Result;
use clap::{Args, ValueEnum};
use std::io::Write;
use xunwind_debuginfo::dwarf::Detail;

const EXAMPLES: &str = "\
Examples:
  xunwind script -i perf.data --symfs sysroot
  xunwind script -F comm,time,ip,sym,srcline
  xunwind script -F +pid,-dso
  xunwind script --format jsonl | jq 'select(.incomplete) | .stop'";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ScriptArgs {
    /// The fields to print; +FIELD and -FIELD change the usual ones. They are comm, pid, tid, cpu,
    /// tod, time, period, event, wait, trace, addr, ip, sym, symoff, dso, srcline and uregs
    #[arg(short = 'F', long, value_name = "FIELD,...", allow_hyphen_values = true)]
    fields: Vec<Selection>,
    /// json is one array, and jsonl an object on each line [default: as the ending of -o says, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Start with the recording's header: its machine, its command line and its events
    #[arg(long)]
    header: bool,
    /// Print times with nine decimals
    #[arg(long)]
    ns: bool,
    /// Print source files with their folders
    #[arg(long)]
    full_source_path: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    filter: FrameFilterArgs,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Jsonl,
}

pub fn run(args: &ScriptArgs) -> Result<()> {
    let format = args.output.format(args.format);
    let mut fields = args.fields.iter().copied().fold(Selection::default(), Selection::then);
    // These are parts of a frame's line, so asking for one asks for the line.
    let frame_fields = [Field::Sym, Field::Symoff, Field::Dso, Field::Srcline];
    if frame_fields.iter().any(|&field| fields.names(field)) {
        fields = fields.with(Field::Ip);
    }
    let filter = args.filter.filter();
    let needs_lines = fields.names(Field::Srcline) || filter.needs_lines();
    let options =
        Options { fields, nanoseconds: args.ns, full_source_path: args.full_source_path, filter };
    let detail = if needs_lines { Detail::Lines } else { Detail::Functions };
    let mut reader = args.input.reading.reader(detail)?;
    let mut output = args.output.open(&args.input.files())?;
    reader.shows_progress = output.is_file();
    reader.settings.engine.symbols.qualify = false;
    let write_all = |out: &mut (dyn Write + Send)| -> Result<()> {
        for input in reader.choose(&args.input.paths())? {
            reader.analyse(&input, |analysis| {
                if args.header && format == Format::Text {
                    let header = &analysis.header;
                    let times =
                        header.times.clone().map_or(0..0, |times| *times.start()..*times.end());
                    for line in
                        header.lines.iter().chain(&header_lines(header.reference_time, times))
                    {
                        writeln!(out, "{line}")?;
                    }
                }
                let summary = match format {
                    Format::Text => text::write(analysis, &options, out),
                    Format::Json => json::write(analysis, &options, Framing::Array, out),
                    Format::Jsonl => json::write(analysis, &options, Framing::Lines, out),
                }?;
                // Warnings come after the samples, where they are seen.
                out.flush()?;
                Ok(((), summary))
            })?;
        }
        Ok(())
    };
    if format == Format::Json {
        let mut array = json::Array::new(&mut output.writer);
        write_all(&mut array)?;
        array.close()?;
    } else {
        write_all(&mut output.writer)?;
    }
    output.finish()
}
