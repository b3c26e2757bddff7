//! `xunwind man` and `xunwind completions`, both made from the definition of the command line.

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};
use std::io::{self, Write};

const ENDING: [(&str, &str); 2] = [
    (
        "EXIT STATUS",
        "0 if there is a result, even a partial one; 1 if there is none; 2 for a wrong call.",
    ),
    ("SEE ALSO", "perf-record(1), perf-archive(1), perf-script(1)"),
];

#[derive(Args)]
pub struct CompletionsArgs {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn completions(args: &CompletionsArgs, mut program: Command) -> Result<()> {
    // clap_complete panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "xunwind", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

/// One page holds every command.
pub fn man(program: Command) -> Result<()> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let (out, page) = (&mut io::stdout().lock(), Man::new(program.clone()));
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_description_section(out)?;
    let mut roff = Roff::new();
    examples(&program, &mut roff);
    program.get_subcommands().for_each(|command| describe(command, &mut roff));
    for (title, text) in ENDING {
        roff.control("SH", [title]).text([roman(text)]);
    }
    Ok(roff.to_writer(out)?)
}

/// A command's long help, as a section.
fn describe(command: &Command, roff: &mut Roff) {
    let name = command.get_bin_name().unwrap_or(command.get_name());
    roff.control("SH", [name.to_uppercase().as_str()]);
    let about = command.get_long_about().or(command.get_about());
    roff.text([roman(about.map(ToString::to_string).unwrap_or_default())]).control("PP", []);
    roff.text([roman(command.clone().render_usage().to_string())]);
    let is_shown = |it: &&clap::Arg| !it.is_hide_set() && it.get_id() != "help";
    for argument in command.get_arguments().filter(is_shown) {
        let short = argument.get_short().map(|it| format!("-{it}, ")).unwrap_or_default();
        let help = argument.get_long_help().or(argument.get_help());
        let mut help = help.map(ToString::to_string).unwrap_or_default();
        if argument.get_action().takes_values() {
            let choices = argument.get_possible_values();
            let choices: Vec<_> = choices.iter().map(|it| it.get_name()).collect();
            if !choices.is_empty() {
                help += &format!(" [one of: {}]", choices.join(", "));
            }
            for default in argument.get_default_values() {
                help += &format!(" [default: {}]", default.display());
            }
        }
        roff.control("TP", []).text([clap_mangen::roff::bold(format!("{short}{argument}"))]);
        roff.text([roman(help.trim())]);
    }
    examples(command, roff);
    command.get_subcommands().for_each(|command| describe(command, roff));
}

fn examples(command: &Command, roff: &mut Roff) {
    if let Some(examples) = command.get_after_help() {
        roff.control("PP", []).control("nf", []);
        roff.text([roman(examples.to_string())]).control("fi", []);
    }
}
