//! `xunwind stack`.

use super::input::ReadingArgs;
use super::output::{Output, OutputArgs};
use super::reader::Reader;
use super::warn;
use crate::inspect::Inspection;
use crate::outputs::stack::groups::Groups;
use crate::outputs::stack::{Options, json, text, warn_of_missing_binaries};
use crate::outputs::table::Format;
use crate::pipeline::{Analysis, CoreReader, Summary};
use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use indexmap::IndexSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use xunwind_debuginfo::dwarf::Detail;

const EXAMPLES: &str = "\
Examples:
  xunwind stack core
  xunwind stack core.zst --symfs sysroot       # from another machine, of any architecture
  xunwind stack core --full                    # with arguments and locals
  xunwind stack /var/crash/*.core              # grouped by their crash
  xunwind stack -p $(pidof server)
  xunwind stack core --format json | jq '.threads[0].frames[].sym'";

/// The flags of the commands on recordings that mean nothing here, and so are refused.
const FOR_RECORDINGS: [&str; 5] = ["arch", "event", "kallsyms", "time", "vmlinux"];

#[derive(Args)]
#[command(
    after_help = EXAMPLES,
    override_usage = "xunwind stack [OPTIONS] <CORE>...\n       xunwind stack [OPTIONS] -p <PID>",
    group = ArgGroup::new("target").args(["core", "pid"]).required(true),
    mut_arg("pid", |pid| pid.short('p').value_name("PID").value_delimiter(None).action(clap::ArgAction::Set)
        .help_heading(None).display_order(0).help("The live process, which is stopped only for a moment")),
    mut_args(refuse_if_for_recordings),
)]
pub struct StackArgs {
    /// The core file, which may be compressed; - is standard input. Several are grouped by their crash
    core: Vec<PathBuf>,
    /// Print the arguments and locals of each frame
    #[arg(long)]
    full: bool,
    /// json has every frame of every thread [default: as the ending of -o says, else text]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Print source files with their folders
    #[arg(long)]
    full_source_path: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    reading: ReadingArgs,
}

fn refuse_if_for_recordings(flag: clap::Arg) -> clap::Arg {
    if !FOR_RECORDINGS.contains(&flag.get_id().as_str()) {
        return flag;
    }
    let refusal = "it applies to recordings, and not to a core or a live process";
    flag.hide(true).value_parser(clap::builder::UnknownArgumentValueParser::suggest(refusal))
}

pub fn run(args: &StackArgs) -> Result<()> {
    let format = args.output.format(args.format);
    let options =
        Options { format, has_variables: args.full, has_full_paths: args.full_source_path };
    let mut reader =
        args.reading.reader(if args.full { Detail::Variables } else { Detail::Lines })?;
    let cores: Vec<_> = args.core.iter().map(PathBuf::as_path).collect();
    let mut output = args.output.open(&args.reading.files(&cores))?;
    // Here `--pid` names the process to read, by the id of any of its threads, so it must not filter.
    let pid = reader.settings.filter.pids.pop();
    let (plugins, settings) = (reader.plugins.clone(), &reader.settings);
    let analysis = match cores[..] {
        [] => {
            Analysis::of_process(pid.unwrap_or_default(), plugins, settings, &|engine, source| {
                let inspection = Inspection::new(engine, source);
                options.variables(&inspection);
                inspection.goroutines();
            })?
        }
        [core] => Analysis::of_core(core, plugins, settings)?,
        _ => return write_groups(&cores, &reader, options, output),
    };
    let has_threads = reader.run(analysis, |analysis| {
        let (inspection, summary) = inspect(analysis)?;
        let out = &mut output.writer;
        match format {
            _ if inspection.threads.is_empty() => {}
            Format::Text => text::write(&inspection, &options, out)?,
            Format::Json => json::write(analysis, &inspection, &options, out)?,
        }
        // Warnings come after the stacks, where they are seen.
        out.flush()?;
        Ok((!inspection.threads.is_empty(), summary))
    })?;
    ensure!(has_threads, "there is no thread to show");
    output.finish()
}

fn inspect(analysis: &Analysis) -> Result<(Inspection<'_>, Summary)> {
    let source = analysis.snapshot_source()?;
    let inspection = Inspection::new(&analysis.engine, source);
    let mut summary = source.summary(inspection.tally.clone());
    // Each stack says why it ends, so only what would cure that is worth a warning.
    summary.tally.incomplete.clear();
    warn_of_missing_binaries(&inspection);
    Ok((inspection, summary))
}

/// A core that cannot be read gets a warning, and the others are still grouped.
fn write_groups(
    cores: &[&Path],
    reader: &Reader,
    options: Options,
    mut output: Output,
) -> Result<()> {
    let mut opener = CoreReader::new(reader.plugins.clone(), &reader.settings);
    let (mut groups, mut warnings) = (Groups::new(options), IndexSet::new());
    for core in cores {
        match opener.open(core) {
            Ok(analysis) => {
                let (inspection, summary) = inspect(analysis)?;
                groups.add(analysis, &inspection)?;
                warnings.extend(analysis.warnings(&summary));
            }
            Err(error) => _ = warnings.insert(format!("{error:#}")),
        }
    }
    let has_groups = !groups.is_empty();
    if has_groups {
        groups.write(&mut output.writer)?;
        output.writer.flush()?;
    }
    for warning in &warnings {
        warn(warning);
    }
    ensure!(has_groups, "none of the cores can be read");
    output.finish()
}
