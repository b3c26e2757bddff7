//! The manual's examples print what it says, and `-h` fits one screen.
//!
//! `docs/testing.md` says how an example is marked.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;
use xunwind_tests::product::{build_folder, workspace};
use xunwind_tests::{has_programs, xunwind};

const MARK: &str = "<!-- tested";
const NUMBERS_VARY: &str = "numbers-vary";
/// As a line of its own, this stands for any lines, or none.
const GAP: &str = "...";

struct Example {
    /// The page, and the line of the mark.
    place: String,
    numbers_vary: bool,
    programs: Vec<String>,
    /// The commands, each after `$ `, among their output.
    lines: Vec<String>,
}

fn sorted_entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

fn examples_of(page: &Path) -> Vec<Example> {
    let text = fs::read_to_string(page).unwrap();
    let lines = Vec::from_iter(text.lines());
    let mut examples = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let Some(options) = line.strip_prefix(MARK) else { continue };
        let place = format!("{}:{}", page.display(), index + 1);
        assert_eq!(lines.get(index + 1), Some(&"```console"), "{place}: no block follows the mark");
        let words = options.trim_start_matches(':').trim_end_matches("-->").split_whitespace();
        let programs = words.clone().filter(|word| *word != NUMBERS_VARY);
        let block = lines[index + 2..].iter().take_while(|line| **line != "```");
        examples.push(Example {
            place,
            numbers_vary: words.clone().any(|word| word == NUMBERS_VARY),
            programs: programs.map(String::from).collect(),
            lines: block.map(ToString::to_string).collect(),
        });
    }
    examples
}

/// Copies in order of name, as git does, so that a sysroot's `src` is not newer than its `usr`.
fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in sorted_entries(from) {
        let copy = to.join(path.file_name().unwrap());
        if !path.is_dir() {
            fs::write(copy, fs::read(&path).unwrap()).unwrap();
        } else if !path.ends_with("target") {
            copy_folder(&path, &copy);
        }
    }
}

impl Example {
    /// Runs the commands in one shell, and gives what a terminal would show.
    fn run(&self) -> String {
        let folder = TempDir::new().unwrap();
        copy_folder(&workspace().join("examples"), &folder.path().join("examples"));
        let mut script = String::from("exec 2>&1\n");
        for command in self.lines.iter().filter_map(|line| line.strip_prefix("$ ")) {
            let quoted = command.replace('\'', r"'\''");
            // A following `echo $?` must see the status of the command before it.
            script += &format!("status=$?; printf '$ %s\\n' '{quoted}'; (exit $status)\n");
            script += &format!("{command}\n");
        }
        let path = format!("{}:{}", build_folder().display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).current_dir(&folder).env_clear();
        shell.env("PATH", path).env("HOME", folder.path());
        String::from_utf8(shell.output().unwrap().stdout).unwrap()
    }

    fn is_printed_as(&self, output: &str) -> bool {
        let plain = |line: &str| {
            let line = line.trim_end();
            if self.numbers_vary { without_numbers(line) } else { line.to_owned() }
        };
        let expected = Vec::from_iter(self.lines.iter().map(|line| plain(line)));
        matches(&expected, &Vec::from_iter(output.lines().map(plain)))
    }
}

/// Replaces each word that starts with a digit. A line number, as in `ledger.c:62`, stays.
fn without_numbers(line: &str) -> String {
    let is_number = |word: &&str| word.starts_with(|first: char| first.is_ascii_digit());
    let words = line.split_whitespace().map(|word| if is_number(&word) { "N" } else { word });
    Vec::from_iter(words).join(" ")
}

fn matches(expected: &[String], actual: &[String]) -> bool {
    match expected.split_first() {
        None => actual.is_empty(),
        Some((line, rest)) if line == GAP => {
            (0..=actual.len()).any(|skipped| matches(rest, &actual[skipped..]))
        }
        Some((line, rest)) => actual.first() == Some(line) && matches(rest, &actual[1..]),
    }
}

#[test]
fn the_examples_print_what_the_manual_shows() {
    let mut pages = sorted_entries(&workspace().join("docs"));
    pages.retain(|page| page.extension().is_some_and(|ending| ending == "md"));
    pages.push(workspace().join("README.md"));
    let examples = Vec::from_iter(pages.iter().flat_map(|page| examples_of(page)));
    assert!(examples.len() >= 10, "only {} examples are marked", examples.len());
    let mut failures = String::new();
    for example in examples {
        if !has_programs(&Vec::from_iter(example.programs.iter().map(String::as_str))) {
            continue;
        }
        let output = example.run();
        if !example.is_printed_as(&output) {
            failures += &format!("\n{} prints this instead:\n{output}", example.place);
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn an_example_fails_on_other_output() {
    let example = |numbers_vary| Example {
        place: String::new(),
        numbers_vary,
        programs: Vec::new(),
        lines: ["thread 12", "...", "at a.c:7"].map(String::from).to_vec(),
    };
    assert!(example(false).is_printed_as("thread 12\nmore\nat a.c:7\n"));
    assert!(!example(false).is_printed_as("thread 13\nat a.c:7\n"));
    assert!(!example(false).is_printed_as("thread 12\nat a.c:7\na warning\n"));
    assert!(example(true).is_printed_as("thread 13\nat a.c:7\n"));
    assert!(!example(true).is_printed_as("thread 13\nat a.c:8\n"));
}

#[test]
fn short_help_fits_one_screen() {
    let commands = xunwind(["man", "--list"]).succeeds().stdout;
    for command in commands.lines().chain(["", "plugins list", "plugins show", "plugins check"]) {
        let call = xunwind(command.split_whitespace()).arg("-h").env("COLUMNS", "80");
        let help = call.succeeds().stdout;
        assert!(help.lines().count() <= 24, "{help}");
        assert!(help.lines().all(|line| line.chars().count() <= 80), "{help}");
    }
}

#[test]
fn only_long_help_has_the_shared_flags_and_those_of_perf() {
    let [short, long] = ["-h", "--help"].map(|flag| xunwind(["report", flag]).succeeds().stdout);
    assert!(short.contains("--callers") && long.contains("--callers"));
    for flag in ["--own-code", "--binaries", "--stdio", "--no-children", "--force"] {
        assert!(long.contains(flag) && !short.contains(flag), "{flag}");
    }
    assert_eq!(xunwind(["help", "report"]).succeeds().stdout, long);
}

#[test]
fn stack_refuses_the_flags_that_it_does_not_list() {
    let help = xunwind(["stack", "--help"]).succeeds().stdout;
    for flag in ["--arch", "--event", "--kallsyms", "--time", "--vmlinux"] {
        assert!(!help.contains(flag), "{flag}");
        let refusal = xunwind(["stack", "core", flag, "1"]).exits_with(2).stderr;
        assert!(refusal.contains("it applies to recordings"), "{refusal}");
    }
}
