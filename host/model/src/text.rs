//! Turning names from a recording or a binary into text that is safe to show.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What messages call an input that comes through a pipe.
pub const STANDARD_INPUT: &str = "standard input";

/// What messages call the input at `path`, where `-` is standard input.
pub fn input_name(path: &Path) -> String {
    if path == Path::new("-") { STANDARD_INPUT.into() } else { printable_path(path).into_owned() }
}

/// The name as one line of text: invalid UTF-8 is replaced, and control characters are spelled out
/// so that they can neither break a line nor drive a terminal.
pub fn printable(name: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(name);
    if !text.chars().any(is_unprintable) {
        return text;
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_unprintable(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// Controls, line separators, direction overrides, and the two characters that XML forbids.
fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

pub fn printable_path(path: &Path) -> Cow<'_, str> {
    printable(path.as_os_str().as_encoded_bytes())
}

/// A path without its folders.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The lines of a text file that are not empty, whatever ends them, and without a byte order mark.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut start = 0;
    let ends = memchr::memchr2_iter(b'\n', b'\r', text).chain([text.len()]);
    let lines = ends.map(move |end| {
        let line = &text[start..end];
        start = end + 1;
        line
    });
    lines.filter(|line| !line.is_empty())
}

/// A path as a recording or a binary spells it.
pub fn path_from(name: &[u8]) -> PathBuf {
    OsStr::from_bytes(name).into()
}

/// Shortens some paths to their file names, wherever that leaves them distinct.
pub struct ShortNames<'a> {
    /// For each file name, the path that has it, or `None` if several paths do.
    owners: foldhash::HashMap<&'a str, Option<&'a str>>,
}

impl<'a> ShortNames<'a> {
    pub fn new(paths: impl Iterator<Item = &'a str>) -> Self {
        let mut owners = foldhash::HashMap::default();
        for path in paths {
            let owner = owners.entry(base_name(path)).or_insert(Some(path));
            if *owner != Some(path) {
                *owner = None;
            }
        }
        Self { owners }
    }

    pub fn of<'p>(&self, path: &'p str) -> &'p str {
        let name = base_name(path);
        let is_shared = self.owners.get(name) == Some(&None);
        if is_shared { path } else { name }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out() {
        assert_eq!(printable(b"a\nb\x1b[0m\xff<&>"), "a\\nb\\u{1b}[0m\u{fffd}<&>");
        assert!(matches!(printable("größe".as_bytes()), Cow::Borrowed("größe")));
    }
}
