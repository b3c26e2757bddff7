//! `-h`, which fits one screen: the command's own flags, each with the first clause of its help.

use super::page::SHARED_HEADINGS;
use clap::{Arg, ArgAction, Command};

const FLAGS_TEMPLATE: &str =
    "{about}\n{usage-heading} {usage}\n\n{positionals}\n{options}{after-help}";
const COMMANDS_TEMPLATE: &str = "{about}\n{usage-heading} {usage}\n\n{subcommands}{after-help}";

/// If a text does not fit beside the widest flag in 80 columns, clap gives every flag two lines.
const MAX_CHOICES_WIDTH: usize = 45;

/// Beside the shared headings, these hold flags that only `--help` lists.
const OTHER_HEADINGS: [&str; 2] = ["Accepted as in perf", "HTML page"];
/// Most commands have these flags, in one meaning.
const COMMON_FLAGS: [&str; 5] = ["color", "columns", "input", "registry", "verbose"];

pub fn shorten(command: Command) -> Command {
    let name = command.get_name().to_owned();
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let example = examples.lines().nth(1).and_then(|line| line.split('#').next());
    let example = example.map(|line| format!("Example: {}\n", line.trim()));
    let ending =
        example.unwrap_or_default() + "--help says more, and lists the flags that commands share.";
    let template = if command.has_subcommands() { COMMANDS_TEMPLATE } else { FLAGS_TEMPLATE };
    command
        .long_about(None)
        .help_template(template)
        .after_help(ending)
        .disable_help_subcommand(true)
        .mut_args(|flag| shorten_flag(flag, &name))
        .disable_help_flag(true)
        .arg(Arg::new("help").short('h').action(ArgAction::Help).hide(true))
        .mut_subcommands(shorten)
}

fn shorten_flag(flag: Arg, command: &str) -> Arg {
    let heading = flag.get_help_heading().unwrap_or_default();
    let is_shared = SHARED_HEADINGS.contains(&heading)
        || OTHER_HEADINGS.contains(&heading)
        || (heading == "Flame graph" && command != "flamegraph")
        || flag.get_long().is_some_and(|name| COMMON_FLAGS.contains(&name));
    let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
    let flag = flag.long_help(None).help_heading(None).hide(is_shared);
    if !flag.get_action().takes_values() {
        return flag.help(first_clause(&help).to_owned());
    }
    let values = super::names_of(&flag.get_possible_values());
    // A list of choices says more than a clause would.
    let has_room = (1..=MAX_CHOICES_WIDTH).contains(&values.len());
    let help = if has_room { values } else { first_clause(&help).to_owned() };
    flag.help(help).hide_possible_values(true).hide_default_value(true)
}

fn first_clause(help: &str) -> &str {
    let ends = [". ", "; ", ": ", ", such as", ", which", " [default"].map(|end| help.find(end));
    &help[..ends.into_iter().flatten().min().unwrap_or(help.len())]
}
