//! The command line.

mod annotate;
mod cfa;
mod diff;
mod doctor;
mod export;
mod fatal;
#[cfg(feature = "flamegraph")]
mod flamegraph;
mod fold;
mod inject;
mod input;
mod manual;
mod output;
mod plugin_trial;
mod plugins;
mod progress;
#[cfg(feature = "recorder")]
mod record;
mod replace;
mod report;
mod script;
mod stack;
mod table;
mod times;
mod types;
#[cfg(feature = "viewer")]
mod view;
mod view_args;

pub use fatal::fit_allocator_to_limits;

use anstyle::AnsiColor;
use clap::{CommandFactory, Parser, Subcommand};
use std::io::{self, Write};
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  xunwind record ./app                        # or `perf record --call-graph dwarf ./app`
  xunwind report --symfs sysroot              # anywhere, with a copy of its binaries
  xunwind flamegraph --symfs sysroot -o app.svg
  xunwind diff before.data after.data";

/// Right call stacks and readable profiles from perf recordings of any architecture
#[derive(Parser)]
#[command(name = "xunwind", version, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Record a command, running processes or the whole system, with whole stacks
    ///
    /// Samples are unwound as they come, so the file is a small perf.data that holds no stack memory.
    /// The command keeps its terminal, and its exit status is ours. Ctrl-C ends the recording.
    #[cfg(feature = "recorder")]
    Record(record::RecordArgs),
    /// Print samples and their stacks, as `perf script` does
    Script(script::ScriptArgs),
    /// Print the stack of every thread of a core file or a live process
    ///
    /// The signal comes first. Threads with the same stack are shown once, and deep recursion is
    /// folded. A live process is stopped only while its registers and stacks are copied.
    Stack(stack::StackArgs),
    /// Print folded stacks, weighted by period
    Fold(fold::FoldArgs),
    /// Print the hottest functions, modules, lines or threads
    Report(report::ReportArgs),
    /// Print a function's source and instructions, with their weights
    Annotate(annotate::AnnotateArgs),
    /// Explore a profile in the terminal, recorded or live
    #[cfg(feature = "viewer")]
    View(view::ViewerArgs),
    /// Draw an interactive flame graph, as SVG
    #[cfg(feature = "flamegraph")]
    Flamegraph(flamegraph::FlamegraphArgs),
    /// Show what changed between two recordings
    Diff(diff::DiffArgs),
    /// Write a profile for pprof or the Firefox Profiler
    Export(export::ExportArgs),
    /// Write a perf.data with call chains in place of registers and stack dumps
    Inject(inject::InjectArgs),
    /// Show which structs and fields the sampled instructions touched
    Types(types::TypesArgs),
    /// Say why stacks are incomplete, and what to do about it
    Doctor(doctor::DoctorArgs),
    /// Print the CFA and the register rules at an address
    Cfa(cfa::CfaArgs),
    /// List, show and check architecture plugins
    Plugins(plugins::PluginsArgs),
    /// Print the manual page
    #[command(after_help = "Examples:\n  xunwind man | man -l -")]
    Man,
    /// Print the completion script for a shell
    #[command(after_help = "Examples:\n  source <(xunwind completions bash)")]
    Completions(manual::CompletionsArgs),
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    fatal::install();
    xunwind_plugin_api::boundary::quiet_panics();
    let result = match Cli::parse().command {
        #[cfg(feature = "recorder")]
        Command::Record(args) => match record::run(&args) {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Command::Script(args) => script::run(&args),
        Command::Stack(args) => stack::run(&args),
        Command::Fold(args) => fold::run(&args),
        Command::Report(args) => report::run(&args),
        Command::Annotate(args) => annotate::run(&args),
        #[cfg(feature = "viewer")]
        Command::View(args) => view::run(&args),
        #[cfg(feature = "flamegraph")]
        Command::Flamegraph(args) => flamegraph::run(&args),
        Command::Diff(args) => diff::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Inject(args) => inject::run(&args),
        Command::Types(args) => types::run(&args),
        Command::Doctor(args) => doctor::run(&args),
        Command::Cfa(args) => cfa::run(&args),
        Command::Plugins(args) => plugins::run(&args),
        Command::Man => manual::man(Cli::command()),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
    };
    match result {
        Err(error) if !is_closed_pipe(&error) => {
            say(AnsiColor::Red, "", &format!("{error:#}"));
            if error.is::<diff::GateFailed>() { ExitCode::from(3) } else { ExitCode::FAILURE }
        }
        _ => ExitCode::SUCCESS,
    }
}

/// The reader has had enough, as `head` has.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn warn(warning: &str) {
    say(AnsiColor::Yellow, " warning:", warning);
}

fn say(colour: AnsiColor, label: &str, message: &str) {
    let (style, message) = (colour.on_default().bold(), crate::text::printable(message.as_bytes()));
    // If standard error is closed, there is nobody to tell.
    let _ = writeln!(anstream::stderr(), "{style}xunwind:{label}{style:#} {message}");
}
