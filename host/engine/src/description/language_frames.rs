//! A language's own frames, such as Python's and Java's, and the form in which recordings hold them.
//!
//! Such a frame has no address that could be looked up later. So a call chain has an entry that no
//! code can have: 6 in its top four bits, the language's number in the next four, and the frame's id
//! below. The recording stores a list of the frames with a line for each. That has the id in
//! hexadecimal, and then a name, a file and a line number for each function, all separated by tabs.

use foldhash::HashMap;
use std::fmt::Write;
use std::hash::BuildHasher;
use std::sync::Arc;
use xunwind_model::address::ProcessAddress;
use xunwind_model::text::printable;

const ID_BITS: u32 = 56;
const ENTRY_MARK: u64 = 6;

/// A function, and where in it a thread is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourcePosition {
    pub function: Arc<str>,
    pub file: Option<Arc<str>>,
    pub line: Option<u32>,
}

impl SourcePosition {
    pub fn named(function: &str) -> Self {
        Self { function: function.into(), file: None, line: None }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct LanguageFrame {
    /// A hash of the positions, so that it is the same in every process and after every reset.
    pub id: u64,
    /// The inlined functions, innermost first, and then the frame's own. It is never empty.
    pub positions: Box<[SourcePosition]>,
}

impl LanguageFrame {
    /// The names must be printable.
    pub fn new(positions: Vec<SourcePosition>) -> Arc<Self> {
        let hash = foldhash::quality::FixedState::default().hash_one(&positions);
        Arc::new(Self { id: hash >> (u64::BITS - ID_BITS), positions: positions.into() })
    }

    /// Its line in the stored list.
    pub fn to_line(&self) -> String {
        let mut text = format!("{:x}", self.id);
        for SourcePosition { function, file, line } in &self.positions {
            let (file, line) = (file.as_deref().unwrap_or(""), line.unwrap_or(0));
            _ = write!(text, "\t{function}\t{file}\t{line}");
        }
        text + "\n"
    }

    fn from_line(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b'\t').map(printable);
        let id = u64::from_str_radix(&fields.next()?, 16).ok()?;
        let mut positions = Vec::new();
        while let Some(function) = fields.next() {
            let (file, line) = (fields.next()?, fields.next()?.parse().ok()?);
            positions.push(SourcePosition {
                function: function.into(),
                file: (!file.is_empty()).then(|| file.into()),
                line: (line != 0).then_some(line),
            });
        }
        (!positions.is_empty()).then(|| Self { id, positions: positions.into() })
    }
}

/// The frames of a stored list, by id. A damaged line is left out.
pub fn parse_list(text: &[u8]) -> HashMap<u64, LanguageFrame> {
    let frames = text.split(|&byte| byte == b'\n').filter_map(LanguageFrame::from_line);
    frames.map(|frame| (frame.id, frame)).collect()
}

/// What stands for a frame in a call chain.
pub fn chain_entry(language: u8, id: u64) -> u64 {
    (ENTRY_MARK << 4 | u64::from(language)) << ID_BITS | id
}

/// The language's number and the frame's id, if an entry of a call chain stands for such a frame.
#[inline]
pub fn in_chain_entry(ProcessAddress(entry): ProcessAddress) -> Option<(u8, u64)> {
    let top = entry >> ID_BITS;
    (top >> 4 == ENTRY_MARK).then_some((top as u8 & 0xf, entry & ((1 << ID_BITS) - 1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_comes_back_from_its_line_and_its_entry() {
        let inlined =
            SourcePosition { function: "a b".into(), file: Some("é.py".into()), line: Some(7) };
        let frame = LanguageFrame::new(vec![inlined, SourcePosition::named("outer")]);
        let text = format!("\n12\tcut\n{}zz\tf\t\t0\n", frame.to_line());
        let list = parse_list(text.as_bytes());
        assert_eq!((list.len(), &list[&frame.id]), (1, &*frame));
        assert_eq!(in_chain_entry(ProcessAddress(chain_entry(2, frame.id))), Some((2, frame.id)));
        assert_eq!(in_chain_entry(ProcessAddress(0x7fff_1234_5678)), None);
    }
}
