//! Saying that a test cannot run on this machine.

use std::io::Write;
use std::process::{Command, Stdio};

/// Says why the calling test does nothing.
pub fn skip(reason: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    // The test harness would hide what `eprintln!` prints in a test that passes.
    let _ = writeln!(std::io::stderr(), "skipped {test}: {reason}");
}

/// The same, where installing a tool is the cure. CI installs them all, so there the test fails.
pub fn skip_for_want_of_tool(reason: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "the test cannot run: {reason}");
    skip(reason);
}

/// Whether these programs are installed. If one is not, the calling test is said to be skipped.
pub fn has_programs(programs: &[&str]) -> bool {
    let is_missing = |program: &&&str| {
        let mut call = Command::new(program);
        call.arg("--version").stdin(Stdio::null()).output().is_err()
    };
    let Some(missing) = programs.iter().find(is_missing) else { return true };
    skip_for_want_of_tool(&format!("{missing} is not installed"));
    false
}
