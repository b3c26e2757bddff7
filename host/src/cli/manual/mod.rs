//! `--help`, `xunwind man` and `xunwind completions`, all made from the definition of the command line.

mod notes;
mod page;
mod short_help;

use anyhow::{Context, Result};
use clap::builder::PossibleValue;
use clap::error::ErrorKind;
use clap::{Arg, ArgMatches, Args, Command};
use clap_complete::Shell;
use std::io::{self, Write};

const HELP_TEMPLATE: &str = "{before-help}{usage-heading} {usage}\n\n{all-args}{after-help}";

#[derive(Args)]
pub struct ManArgs {
    /// The command whose page is wanted [default: the page of xunwind itself]
    command: Option<String>,
    /// Print the commands that have a page, one on each line
    #[arg(long, conflicts_with = "command")]
    list: bool,
}

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell that is to complete
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Parses the process's arguments. If they ask for help or are wrong, it says so and exits.
pub fn parse(program: fn() -> Command) -> ArgMatches {
    let error = match with_compact_help(program()).try_get_matches() {
        Ok(matches) => return matches,
        Err(error) => error,
    };
    let is_help = matches!(
        error.kind(),
        ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
    );
    let wants_all = std::env::args_os().any(|word| word == "--help" || word == "help");
    if is_help && !wants_all {
        // clap has only one compact layout for a command, so `-h` has a definition of its own.
        return short_help::shorten(program()).get_matches();
    }
    error.exit()
}

/// Lays out `--help` with the description and a line for each flag. Left to itself, clap spreads
/// it over three times as many lines wherever there is a description.
fn with_compact_help(command: Command) -> Command {
    let description = command.get_long_about().or(command.get_about()).cloned();
    let compact = |flag: Arg| {
        let values = flag.get_possible_values();
        if !are_described(&values) {
            return flag.long_help(None);
        }
        let names = names_of(&values);
        let help = flag.get_help().cloned().unwrap_or_default();
        flag.hide_possible_values(true).help(format!("{help} [possible values: {names}]"))
    };
    command
        .before_help(description.unwrap_or_default())
        .long_about(None)
        .help_template(HELP_TEMPLATE)
        .mut_args(compact)
        .mut_subcommands(with_compact_help)
}

/// Whether any of a flag's values has a help text of its own.
fn are_described(values: &[PossibleValue]) -> bool {
    values.iter().any(|value| value.get_help().is_some())
}

fn names_of(values: &[PossibleValue]) -> String {
    Vec::from_iter(values.iter().map(PossibleValue::get_name)).join(", ")
}

pub fn completions(args: &CompletionsArgs, mut program: Command) -> Result<()> {
    // clap_complete panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "xunwind", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn man(args: &ManArgs, program: Command) -> Result<()> {
    let mut program = program.disable_help_subcommand(true).propagate_version(true);
    program.build();
    let names = Vec::from_iter(program.get_subcommands().map(Command::get_name));
    let text = match &args.command {
        _ if args.list => names.join("\n") + "\n",
        None => page::of_program(&program)?,
        Some(name) => {
            let unknown = || format!("there is no command {name}; there are {}", names.join(", "));
            page::of_command(program.find_subcommand(name).with_context(unknown)?)?
        }
    };
    Ok(io::stdout().write_all(text.as_bytes())?)
}
