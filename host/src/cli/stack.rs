//! `xunwind stack`.

use super::input::ReadingArgs;
use super::output::OutputArgs;
use crate::outputs::stack::text::SourcePaths;
use crate::outputs::stack::{Threads, json, text};
use crate::outputs::table::Format;
use crate::pipeline::Analysis;
use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use std::io::Write;
use std::path::PathBuf;
use xunwind_debuginfo::dwarf::Detail;

const EXAMPLES: &str = "\
Examples:
  xunwind stack core
  xunwind stack core.zst --symfs sysroot       # from another machine, of any architecture
  xunwind stack -p $(pidof server)
  xunwind stack core --format json | jq '.threads[0].frames[].sym'";

/// The flags of the commands on recordings that mean nothing here.
const FOR_RECORDINGS: [&str; 6] = ["arch", "buildid_dir", "event", "kallsyms", "time", "vmlinux"];

#[derive(Args)]
#[command(
    after_help = EXAMPLES,
    override_usage = "xunwind stack [OPTIONS] <CORE>\n       xunwind stack [OPTIONS] -p <PID>",
    group = ArgGroup::new("target").args(["core", "pid"]).required(true),
    mut_arg("pid", |pid| pid.short('p').value_name("PID").value_delimiter(None).action(clap::ArgAction::Set)
        .help_heading(None).display_order(0).help("The live process, which is stopped only for a moment")),
    mut_args(hide_if_for_recordings),
)]
pub struct StackArgs {
    /// The core file, which may be compressed; - is standard input
    core: Option<PathBuf>,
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

fn hide_if_for_recordings(flag: clap::Arg) -> clap::Arg {
    if FOR_RECORDINGS.contains(&flag.get_id().as_str()) { flag.hide(true) } else { flag }
}

pub fn run(args: &StackArgs) -> Result<()> {
    let format = args.output.format(args.format);
    let paths = if args.full_source_path { SourcePaths::Full } else { SourcePaths::FileNames };
    let mut reader = args.reading.reader(Detail::Lines)?;
    let mut output = args.output.open(&args.reading.files(args.core.as_deref().as_slice()))?;
    // Here `--pid` names the process to read, by the id of any of its threads, so it must not filter.
    let pid = reader.settings.filter.pids.pop();
    let (plugins, settings) = (reader.plugins.clone(), &reader.settings);
    let analysis = match &args.core {
        Some(core) => Analysis::of_core(core, plugins, settings)?,
        None => Analysis::of_process(pid.unwrap_or_default(), plugins, settings)?,
    };
    let has_threads = reader.run(analysis, |analysis| {
        let (threads, summary) = Threads::unwind(analysis)?;
        let out = &mut output.writer;
        match format {
            _ if threads.is_empty() => {}
            Format::Text => text::write(&threads, paths, out)?,
            Format::Json => json::write(&threads, out)?,
        }
        // Warnings come after the stacks, where they are seen.
        out.flush()?;
        Ok((!threads.is_empty(), summary))
    })?;
    ensure!(has_threads, "there is no thread to show");
    output.finish()
}
