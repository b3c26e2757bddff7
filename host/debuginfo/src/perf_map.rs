//! `perf-PID.map`, in which a JIT compiler names its code.

use crate::symbol_list::SymbolList;
use anyhow::{Result, ensure};
use bytes::Bytes;
use std::path::Path;

pub fn parse(text: &Bytes, path: &Path) -> Result<SymbolList> {
    let lines = xunwind_model::text::lines(text).filter_map(|line| {
        let (start, rest) = split_hex(line)?;
        let (size, name) = split_hex(rest)?;
        let name = name.trim_ascii();
        // A function that ran past the last address would give its name to all that follow it.
        let size = if start.checked_add(size).is_some() { size } else { 1 };
        (!name.is_empty()).then(|| (start, size, text.slice_ref(name)))
    });
    let list = SymbolList::new("perf map", path, 0, lines);
    ensure!(
        !list.is_empty() || text.trim_ascii().is_empty(),
        "it has no line of the form START SIZE NAME, in ASCII or UTF-8"
    );
    Ok(list)
}

/// A line's first word as a number, and the rest from its second word on.
pub fn split_hex(line: &[u8]) -> Option<(u64, &[u8])> {
    let line = line.trim_ascii_start();
    let line = line.strip_prefix(b"0x").or(line.strip_prefix(b"0X")).unwrap_or(line);
    // A kallsyms list has 200,000 lines, and this is most of the work on each.
    let (mut number, mut digits) = (0, 0);
    for digit in line.iter().take(16).map_while(|&byte| char::from(byte).to_digit(16)) {
        (number, digits) = (number << 4 | u64::from(digit), digits + 1);
    }
    let is_word = digits > 0 && matches!(line.get(digits), Some(b' ' | b'\t'));
    is_word.then(|| (number, line[digits..].trim_ascii_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_size_names_only_the_start() {
        let list = parse(&"a000 ffffffffffffffff first\n".into(), Path::new("")).unwrap();
        assert_eq!((list.at(0xa000).len(), list.at(0xb000).len()), (1, 0));
    }

    #[test]
    fn reads_maps_as_people_save_them() {
        let clean = "a000 10 JS:*add a.js:1\na010 20 sub\n";
        let messy = "\u{feff}0xA010\t0x20  sub \r\n\r\nnoise\r  A000 10 JS:*add a.js:1";
        for text in [clean, messy] {
            let list = parse(&text.into(), Path::new("")).unwrap();
            assert_eq!(list.at(0xa00f), [(&b"JS:*add a.js:1"[..], 0xa000..0xa010)]);
            assert_eq!(list.at(0xa010), [(&b"sub"[..], 0xa010..0xa030)]);
            assert_eq!(list.at(0xa030), []);
        }
        assert!(parse(&"a\0 \0".into(), Path::new("")).is_err());
    }
}
