//! `xunwind doctor`.

use super::input::InputArgs;
use super::output::OutputArgs;
use super::table::write_json;
use crate::outputs::doctor;
use crate::outputs::table::Format;
use anyhow::Result;
use clap::Args;
use std::io::Write;
use xunwind_debuginfo::dwarf::Detail;

const EXAMPLES: &str = "\
Examples:
  xunwind doctor --symfs sysroot
  xunwind doctor --format json | jq -e '.complete_share > 0.99'";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DoctorArgs {
    /// JSON is one object for each recording [default: as the ending of -o says, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: &DoctorArgs) -> Result<()> {
    let format = args.output.format(args.format);
    let mut reader = args.input.reading.reader(Detail::Functions)?;
    reader.settings.engine.symbols.inline = false;
    let mut output = args.output.open(&args.input.files())?;
    for (index, input) in reader.choose(&args.input.paths())?.iter().enumerate() {
        let diagnosis = reader.analyse(input, |analysis| {
            let (diagnosis, mut summary) = doctor::diagnose(analysis)?;
            // The warning about incomplete stacks would only tell the user to run doctor.
            summary.tally.incomplete.clear();
            Ok((diagnosis, summary))
        })?;
        match format {
            Format::Text => {
                let out = &mut output.writer;
                if index > 0 {
                    writeln!(out)?;
                }
                doctor::write_text(&diagnosis, out)?;
            }
            Format::Json => write_json(&diagnosis, &mut output)?,
        }
    }
    output.finish()
}
