//! `-v`, on the bundled s390x recording without its binary.

use crate::Saved;
use crate::viewer::can_record;
use xunwind_tests::product::workspace;
use xunwind_tests::{Run, Terminal, xunwind};

const PREFIX: &str = "xunwind: debug: ";
/// Where the recording's binary would be under `--symfs`.
const TRIED_PATH: &str = "empty/usr/bin/wordcount";

/// A call whose sysroot is an empty folder.
fn call(saved: &Saved, words: &str) -> Run {
    std::fs::create_dir_all(saved.path("empty")).unwrap();
    let recording = workspace().join("examples/s390x/perf.data");
    saved.call(words).option("--symfs", "empty").option("-i", recording)
}

/// How many debug lines name the path at which the binary was looked for.
fn times_tried(text: &str) -> usize {
    text.lines().filter(|line| line.starts_with(PREFIX) && line.contains(TRIED_PATH)).count()
}

#[test]
fn the_path_of_a_missing_binary_is_named_and_the_result_stays_the_same() {
    let saved = Saved::new(b"");
    let quiet = call(&saved, "fold").succeeds();
    for words in ["fold -v", "fold --verbose", "-v fold", "fold -vv"] {
        let verbose = call(&saved, words).succeeds();
        assert!(times_tried(&verbose.stderr) > 0, "{words}: {}", verbose.stderr);
        assert_eq!(verbose.stdout, quiet.stdout);
        let others = verbose.stderr.lines().filter(|line| !line.starts_with(PREFIX));
        assert!(others.eq(quiet.stderr.lines()), "{words}: {}", verbose.stderr);
    }
}

#[test]
fn the_environment_turns_it_neither_on_nor_off() {
    let saved = Saved::new(b"");
    let quiet = call(&saved, "fold").env("RUST_LOG", "trace").succeeds();
    assert!(!quiet.stderr.contains(PREFIX), "{}", quiet.stderr);
    let verbose = call(&saved, "fold -v").env("RUST_LOG", "xunwind=off").succeeds();
    assert!(times_tried(&verbose.stderr) > 0, "{}", verbose.stderr);
}

#[test]
fn every_command_has_it() {
    let commands = xunwind(["man", "--list"]).succeeds().stdout;
    assert!(commands.lines().any(|command| command == "record"), "{commands}");
    for command in commands.lines() {
        let help = xunwind([command, "-v", "--help"]).succeeds().stdout;
        assert!(help.contains("-v, --verbose"), "{help}");
    }
}

#[test]
fn a_recorded_command_keeps_its_own() {
    let saved = Saved::new(b"");
    if !can_record(&saved) {
        return;
    }
    let quiet = saved.call("record -o /dev/null /bin/echo -v --verbose").succeeds();
    assert_eq!(quiet.stdout, "-v --verbose\n");
    assert!(!quiet.stderr.contains(PREFIX), "{}", quiet.stderr);
    assert_eq!(saved.call("record -v -o /dev/null /bin/echo -v").succeeds().stdout, "-v\n");
}

#[test]
fn the_viewer_prints_its_lines_only_after_it_has_closed() {
    let saved = Saved::new(b"");
    let in_one_reading = times_tried(&call(&saved, "fold -v").succeeds().stderr);
    let mut terminal = Terminal::start(call(&saved, "view -v").command, 250, 200);
    // The Doctor tab reads the recording a second time, while the viewer has the screen.
    terminal.press("7");
    while terminal.text().contains("Examining the recording") && terminal.next_frame() {}
    terminal.lacks("debug:");
    assert!(terminal.press("q").wait().success());
    assert!(times_tried(&terminal.text()) > in_one_reading, "{}", terminal.text());
}
