//! Judging the stacks of the Python and Java programs, whose comments say which line makes which call.

use crate::product::workspace;
use serde_json::Value;
use std::path::PathBuf;

/// Debian's, which is stripped. Another in `PATH` may be a script.
pub const PYTHON: &str = "/usr/bin/python3";

pub struct Source {
    pub path: PathBuf,
    text: String,
}

impl Source {
    pub fn new(name: &str) -> Self {
        let path = workspace().join("tests/programs").join(name);
        Self { text: std::fs::read_to_string(&path).unwrap(), path }
    }

    /// The number of the line whose comment has these words.
    pub fn line_of(&self, words: &str) -> Option<u64> {
        let has_words = |line: &str| {
            let comment = line.split_once("  # ").or(line.split_once(" // "));
            comment.is_some_and(|(_, comment)| comment.split(", ").any(|part| part == words))
        };
        self.text.lines().position(has_words).map(|index| index as u64 + 1)
    }

    /// Panics unless each of `functions` in a stack is called from the line that the source has for
    /// that. Returns those functions, innermost first.
    #[track_caller]
    pub fn checked_calls<'a>(&self, stack: &'a Value, functions: &[&str]) -> Vec<&'a str> {
        let own = Vec::from_iter(own_frames(stack).filter(|(name, _)| functions.contains(name)));
        for pair in own.windows(2) {
            let [(callee, _), (caller, line)] = pair else { unreachable!() };
            let expected = self.line_of(&format!("{caller} calls {callee}"));
            assert!(expected.is_some() && expected == *line, "{caller} calls {callee} in {stack}");
        }
        own.into_iter().map(|(name, _)| name).collect()
    }
}

/// The function, without its class if that is `Compiled`, and the line of each of a language's own frames.
pub fn own_frames(stack: &Value) -> impl Iterator<Item = (&str, Option<u64>)> {
    let frames = stack["frames"].as_array().into_iter().flatten();
    let own = frames.filter(|frame| frame["dso"] == "[Python]" || frame["dso"] == "[Java]");
    own.map(|frame| {
        (frame["sym"].as_str().unwrap().trim_start_matches("Compiled."), frame["line"].as_u64())
    })
}
