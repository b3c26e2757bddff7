//! The command line.

mod allocator;
mod annotate;
mod cfa;
mod chosen;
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
mod opened_files;
mod output;
#[cfg(feature = "flamegraph")]
mod page;
mod plugin_trial;
mod plugins;
mod progress;
mod reader;
#[cfg(feature = "recorder")]
mod record;
mod report;
mod script;
mod stack;
mod stalls;
mod table;
mod times;
mod types;
mod verbose;
#[cfg(feature = "viewer")]
mod view;
mod view_args;

use anstyle::AnsiColor;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::io::{self, Write};
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  xunwind record ./app && xunwind view
  xunwind report --symfs sysroot              # a recording from another machine
  xunwind flamegraph -o app.svg
  xunwind diff before.data after.data
  xunwind stack core";

/// Record, explore and compare profiles, and read crashes, for any architecture
///
/// xunwind reads its own recordings, those of `perf record`, core files and live processes. It
/// unwinds with the plugin for the input's architecture, whichever machine it runs on, and ends a
/// stack with a reason rather than guess a frame.
#[derive(Parser)]
#[command(name = "xunwind", version, max_term_width = 110)]
#[cfg_attr(feature = "cli", command(after_help = EXAMPLES))]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Say which files were tried, why one was passed over, and why a system call failed
    #[arg(short, long, global = true, overrides_with = "verbose", display_order = 900)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Record a command, running processes or the whole system
    ///
    /// Samples are unwound as they come, so the file is a small perf.data that holds no stack memory.
    /// The command keeps its terminal, and its exit status is ours. Ctrl-C ends the recording.
    #[cfg(feature = "recorder")]
    Record(record::RecordArgs),
    /// Print samples and their stacks, as `perf script` does
    ///
    /// The text is perf's, so the tools that read perf's read it too. JSON also says how each frame
    /// was found and why each stack ends.
    #[cfg(feature = "cli")]
    Script(script::ScriptArgs),
    /// Print the stack of every thread of a core file or a live process
    ///
    /// The signal comes first. Threads with the same stack are shown once, and deep recursion is
    /// folded. A live process is stopped only while its registers and stacks are copied.
    #[cfg(feature = "cli")]
    Stack(stack::StackArgs),
    /// Print folded stacks, for flame graph tools
    ///
    /// Each line is one stack, as `thread;root;...;leaf WEIGHT`, which flame graph tools read. A stack
    /// that lacks frames starts with a mark such as `[incomplete: dump-exhausted]`.
    #[cfg(feature = "cli")]
    Fold(fold::FoldArgs),
    /// Print the hottest functions, modules, lines or threads
    ///
    /// Self is the time in a function's own code, and Total includes the functions that it called.
    /// A recursive function counts once in each sample.
    #[cfg(feature = "cli")]
    Report(report::ReportArgs),
    /// List the longest waits, preemptions and stretches of running
    ///
    /// It needs a recording of `xunwind record --wall`. Each stall has its thread, time and stack, and
    /// a wait also has the stack that ended it.
    #[cfg(feature = "cli")]
    Stalls(stalls::StallsArgs),
    /// Print a function's source and instructions, with their weights
    ///
    /// Each row has the weight of the samples that landed there, and that of the calls made from
    /// there. Unless the event is precise, a sample lands after the instruction that took the time.
    #[cfg(feature = "cli")]
    Annotate(annotate::AnnotateArgs),
    /// Explore a profile in the terminal, recorded or live
    ///
    /// It has a flame graph, the hottest functions with their callers and callees, call trees, source
    /// and instructions, a timeline of threads, and doctor's findings. ? lists the keys.
    #[cfg(feature = "viewer")]
    View(view::ViewerArgs),
    /// Draw an interactive flame graph, as SVG
    ///
    /// In a browser, click a frame to zoom and press Ctrl-F to search. Kernel frames are orange,
    /// inlined ones blue, and the marks of incomplete stacks grey.
    #[cfg(feature = "flamegraph")]
    Flamegraph(flamegraph::FlamegraphArgs),
    /// Show what changed between two recordings
    ///
    /// Weights are absolute, so record the same work both times. The function that caused a change
    /// comes first, before its callers and callees, and changes within sampling noise come last.
    #[cfg(feature = "cli")]
    Diff(diff::DiffArgs),
    /// Write a profile for pprof or the Firefox Profiler
    ///
    /// The result holds names and no stack memory, so the viewer needs no binaries.
    #[cfg(feature = "cli")]
    Export(export::ExportArgs),
    /// Write a perf.data with call chains in place of stack dumps
    ///
    /// perf and hotspot then show these stacks without unwinding. The result is much smaller and holds
    /// no stack memory. All other records are kept.
    #[cfg(feature = "cli")]
    Inject(inject::InjectArgs),
    /// Show which structs and fields the sampled instructions touched
    ///
    /// The type of each memory access is worked out from the instructions and their debug information,
    /// so an ordinary recording of a program built with -g is enough.
    #[cfg(feature = "cli")]
    Types(types::TypesArgs),
    /// Say why stacks are incomplete, and what to do about it
    ///
    /// Each cause comes with its share of the samples, the code where it happens, and a cure, such as
    /// a flag to record with or a file to fetch.
    #[cfg(feature = "cli")]
    Doctor(doctor::DoctorArgs),
    /// Print the CFA and the register rules at an address
    ///
    /// It shows the binary's call frame information and, where the unwinder uses another rule, that
    /// rule too. Use it to see why a stack ends where it does.
    #[cfg(feature = "cli")]
    Cfa(cfa::CfaArgs),
    /// List, show and check architecture plugins
    ///
    /// A plugin is built in, or is a library that a registry names. It is chosen by the input's
    /// e_machine.
    #[cfg(feature = "cli")]
    Plugins(plugins::PluginsArgs),
    /// Print a man page
    ///
    /// There is one for xunwind and one for each command, in roff.
    #[command(after_help = "Examples:\n  xunwind man record | man -l -")]
    #[cfg(feature = "cli")]
    Man(manual::ManArgs),
    /// Print the completion script for a shell
    ///
    /// It completes commands, flags and their values.
    #[command(after_help = "Examples:\n  source <(xunwind completions bash)")]
    #[cfg(feature = "cli")]
    Completions(manual::CompletionsArgs),
}

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    fatal::install();
    xunwind_plugin_api::boundary::quiet_panics();
    let words = manual::parse(Cli::command);
    let cli = Cli::from_arg_matches(&words).unwrap_or_else(|error| error.exit());
    if cli.verbose {
        verbose::enable();
    }
    // These two may run for days, and write no `Output`.
    if !matches!(words.subcommand_name(), Some("record" | "view")) {
        opened_files::remember();
    }
    match run(cli.command) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            say(AnsiColor::Red, "", &format!("{error:#}"));
            if error.is::<diff::GateFailed>() { ExitCode::from(3) } else { ExitCode::FAILURE }
        }
    }
}

#[cfg_attr(not(feature = "cli"), allow(unreachable_code, unused_variables))]
fn run(command: Command) -> anyhow::Result<ExitCode> {
    let result: anyhow::Result<()> = match command {
        #[cfg(feature = "recorder")]
        Command::Record(args) => return record::run(&args),
        #[cfg(feature = "cli")]
        Command::Script(args) => script::run(&args),
        #[cfg(feature = "cli")]
        Command::Stack(args) => stack::run(&args),
        #[cfg(feature = "cli")]
        Command::Fold(args) => fold::run(&args),
        #[cfg(feature = "cli")]
        Command::Report(args) => report::run(&args),
        #[cfg(feature = "cli")]
        Command::Stalls(args) => stalls::run(&args),
        #[cfg(feature = "cli")]
        Command::Annotate(args) => annotate::run(&args),
        #[cfg(feature = "viewer")]
        Command::View(args) => view::run(&args),
        #[cfg(feature = "flamegraph")]
        Command::Flamegraph(args) => flamegraph::run(&args),
        #[cfg(feature = "cli")]
        Command::Diff(args) => diff::run(&args),
        #[cfg(feature = "cli")]
        Command::Export(args) => export::run(&args),
        #[cfg(feature = "cli")]
        Command::Inject(args) => inject::run(&args),
        #[cfg(feature = "cli")]
        Command::Types(args) => types::run(&args),
        #[cfg(feature = "cli")]
        Command::Doctor(args) => doctor::run(&args),
        #[cfg(feature = "cli")]
        Command::Cfa(args) => cfa::run(&args),
        #[cfg(feature = "cli")]
        Command::Plugins(args) => plugins::run(&args),
        #[cfg(feature = "cli")]
        Command::Man(args) => manual::man(&args, Cli::command()),
        #[cfg(feature = "cli")]
        Command::Completions(args) => manual::completions(&args, Cli::command()),
    };
    result.map(|()| ExitCode::SUCCESS)
}

/// Whether the program that reads our output has stopped early, as `head` does. That is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn warn(warning: &str) {
    say(AnsiColor::Yellow, " warning:", warning);
}

fn say(colour: AnsiColor, label: &str, message: &str) {
    let (style, message) =
        (colour.on_default().bold(), xunwind_model::text::printable(message.as_bytes()));
    // If standard error is closed, there is nobody to tell.
    let _ = writeln!(anstream::stderr(), "{style}xunwind:{label}{style:#} {message}");
}

/// What has to be done before Rust's runtime starts.
pub extern "C" fn before_main() {
    allocator::configure_allocator();
    #[cfg(feature = "recorder")]
    record::note_ignored_signals();
}
