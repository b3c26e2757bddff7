//! A man page, in roff.

use super::notes::{Note, SECTIONS};
use super::{are_described, names_of};
use anyhow::Result;
use clap::{Arg, Command};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

/// Most commands have the flags under these headings, so only xunwind(1) describes them.
pub const SHARED_HEADINGS: [&str; 3] = ["Unwinding", "Binaries and symbols", "Filters"];
/// This command has all of those flags, in their usual meanings.
const MODEL_COMMAND: &str = "report";

pub fn of_program(program: &Command) -> Result<String> {
    let mut page = Page::new(program)?;
    page.section("COMMANDS");
    for command in program.get_subcommands() {
        page.item(
            &reference(command),
            &command.get_about().cloned().unwrap_or_default().to_string(),
        );
    }
    page.section("SHARED OPTIONS");
    page.paragraph("Each command's page says which of these it takes.");
    for heading in SHARED_HEADINGS {
        page.roff.control("SS", [heading]);
        let flags = program.find_subcommand(MODEL_COMMAND).into_iter().flat_map(shown_flags);
        for flag in flags {
            if flag.get_help_heading() == Some(heading) {
                page.flag(flag);
            }
        }
    }
    Ok(page.finish(program, "perf-record(1), perf-archive(1), perf-script(1), core(5)"))
}

pub fn of_command(command: &Command) -> Result<String> {
    let mut page = Page::new(command)?;
    if shown_flags(command).next().is_some() {
        page.section("OPTIONS");
        page.flags(command);
    }
    for inner in command.get_subcommands() {
        page.section(&inner.get_name().to_uppercase());
        page.usage(inner);
        page.description(inner);
        page.flags(inner);
    }
    Ok(page.finish(command, "xunwind(1)"))
}

fn reference(command: &Command) -> String {
    format!("{}(1)", command.get_display_name().unwrap_or(command.get_name()))
}

fn shown_flags(command: &Command) -> impl Iterator<Item = &Arg> {
    let is_shown =
        |flag: &&Arg| !flag.is_hide_set() && !["help", "version"].contains(&flag.get_id().as_str());
    command.get_arguments().filter(is_shown)
}

/// Whether a note belongs on the page of this command.
fn concerns(note: &Note, command: &Command) -> bool {
    note.flags.is_empty()
        || shown_flags(command)
            .any(|flag| flag.get_long().is_some_and(|name| note.flags.contains(&name)))
        || command.get_subcommands().any(|inner| concerns(note, inner))
}

struct Page {
    /// The title and the NAME section, which clap_mangen writes.
    start: Vec<u8>,
    roff: Roff,
}

impl Page {
    fn new(command: &Command) -> Result<Self> {
        let source = concat!("xunwind ", env!("CARGO_PKG_VERSION"));
        let generated = Man::new(command.clone()).source(source);
        let mut start = Vec::new();
        generated.render_title(&mut start)?;
        generated.render_name_section(&mut start)?;
        let mut page = Self { start, roff: Roff::new() };
        page.section("SYNOPSIS");
        page.usage(command);
        page.section("DESCRIPTION");
        page.description(command);
        Ok(page)
    }

    fn section(&mut self, title: &str) {
        self.roff.control("SH", [title]);
    }

    fn paragraph(&mut self, text: &str) {
        self.roff.control("PP", []).text([roman(text)]);
    }

    fn item(&mut self, term: &str, text: &str) {
        self.roff.control("TP", []).text([bold(term)]).text([roman(text)]);
    }

    fn usage(&mut self, command: &Command) {
        let usage = command.clone().render_usage().to_string();
        for line in usage.trim_start_matches("Usage:").lines() {
            self.roff.text([bold(line.trim())]).control("br", []);
        }
    }

    fn description(&mut self, command: &Command) {
        let text = command.get_long_about().or(command.get_about()).cloned().unwrap_or_default();
        for paragraph in text.to_string().split("\n\n") {
            self.paragraph(&format!("{}.", paragraph.trim_end_matches('.')));
        }
    }

    fn flags(&mut self, command: &Command) {
        let is_shared =
            |flag: &&Arg| SHARED_HEADINGS.contains(&flag.get_help_heading().unwrap_or(""));
        let (shared, own): (Vec<_>, Vec<_>) = shown_flags(command).partition(is_shared);
        for flag in own {
            self.flag(flag);
        }
        let names = shared.iter().filter_map(|flag| Some(format!("--{}", flag.get_long()?)));
        if !shared.is_empty() {
            let names = Vec::from_iter(names).join(", ");
            self.roff.control("nh", []);
            self.paragraph(&format!("It also takes these, which xunwind(1) describes: {names}."));
        }
    }

    fn flag(&mut self, flag: &Arg) {
        let short = flag.get_short().map(|letter| format!("-{letter}, ")).unwrap_or_default();
        let mut help =
            flag.get_long_help().or(flag.get_help()).cloned().unwrap_or_default().to_string();
        let mut values = Vec::new();
        if flag.get_action().takes_values() {
            values = flag.get_possible_values();
            for default in flag.get_default_values() {
                help += &format!(" [default: {}]", default.display());
            }
        }
        if !values.is_empty() && !are_described(&values) {
            help += &format!(" [one of: {}]", names_of(&values));
            values.clear();
        }
        self.item(&format!("{short}{flag}"), help.trim());
        for value in values {
            let help = value.get_help().cloned().unwrap_or_default();
            self.roff.control("br", []).text([bold(value.get_name()), roman(format!(": {help}"))]);
        }
    }

    fn finish(mut self, command: &Command, see_also: &str) -> String {
        if let Some(examples) = command.get_after_help() {
            self.section("EXAMPLES");
            self.roff.control("nf", []);
            for line in examples.to_string().lines().skip(1) {
                self.roff.text([roman(line.trim_start())]);
            }
            self.roff.control("fi", []);
        }
        for (title, notes) in SECTIONS {
            self.section(title);
            for note in notes.iter().filter(|note| concerns(note, command)) {
                self.item(note.term, note.text);
            }
        }
        self.section("SEE ALSO");
        self.paragraph(see_also);
        String::from_utf8_lossy(&self.start).into_owned() + &self.roff.render()
    }
}
