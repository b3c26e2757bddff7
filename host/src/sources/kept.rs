//! The files that `record` keeps inside a recording, so that its names outlast the machine's state:
//! perf maps and jitdumps under their recorded paths, and each binary's sampled functions.

use crate::text::path_from;
use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The most that a piece unpacks to. Packed, it must fit a record.
pub const PIECE_SIZE: usize = 56 << 10;
/// Far above the largest jitdump.
pub const MAX_FILE_SIZE: u64 = 1 << 30;

/// An empty piece at this offset stands where others may have been lost.
const LOSS_OFFSET: u64 = u64::MAX;

pub struct Piece {
    pub offset: u64,
    pub packed: Box<[u8]>,
}

/// The recording counts as a folder that holds them.
#[derive(Default)]
pub struct KeptFiles {
    pub recording: PathBuf,
    /// By name, which is a recorded path without its first slash.
    pieces: BTreeMap<PathBuf, Vec<Piece>>,
    /// While the recorder runs, where the files lie that it is to keep.
    redirections: Mutex<BTreeMap<PathBuf, PathBuf>>,
}

impl KeptFiles {
    pub fn add_piece(&mut self, name: &[u8], piece: Piece) {
        self.pieces.entry(relative(&path_from(name)).into()).or_default().push(piece);
    }

    /// Tells that pieces of any file may be missing after those that have been added.
    pub fn note_loss(&mut self) {
        for pieces in self.pieces.values_mut() {
            if pieces.last().is_some_and(|last| last.offset != LOSS_OFFSET) {
                pieces.push(Piece { offset: LOSS_OFFSET, packed: Box::default() });
            }
        }
    }

    pub fn pieces(&self) -> impl Iterator<Item = (&Path, &Piece)> {
        let files = self.pieces.iter();
        files.flat_map(|(name, pieces)| pieces.iter().map(move |piece| (&**name, piece)))
    }

    /// Says where a file lies, or with `None` that it is no longer followed.
    pub fn redirect(&self, recorded: &Path, place: Option<PathBuf>) {
        match place {
            Some(place) => self.redirections.lock().insert(recorded.into(), place),
            None => self.redirections.lock().remove(recorded),
        };
    }

    /// The path for [`Self::read`], if the file was kept.
    pub fn find(&self, recorded: &Path) -> Option<PathBuf> {
        let name = relative(recorded);
        let kept = self.pieces.contains_key(name).then(|| self.recording.join(name));
        kept.or_else(|| {
            self.redirections.lock().get(recorded).filter(|place| place.exists()).cloned()
        })
    }

    /// A list loses only the lines that a missing piece touches. Any other file ends there.
    pub fn read(&self, path: &Path) -> Option<Bytes> {
        let pieces = self.pieces.get(path.strip_prefix(&self.recording).ok()?)?;
        let is_list = path.extension().is_some_and(|extension| extension == "map");
        let mut contents = Contents { is_list, ..Contents::default() };
        let mut unpacker = zstd::bulk::Decompressor::new().ok()?;
        for Piece { offset, packed } in pieces {
            match unpacker.decompress(packed, PIECE_SIZE) {
                Ok(piece) if *offset <= MAX_FILE_SIZE => contents.add(*offset, &piece),
                _ => contents.follows_loss = true,
            }
        }
        if is_list && contents.follows_loss {
            contents.drop_unfinished_line();
        }
        Some(contents.bytes.into())
    }
}

/// A file that is being put together.
#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    /// The offset in the file after the last piece. The bytes end earlier if some are missing.
    end: u64,
    is_list: bool,
    /// Whether pieces may have been lost since the last one.
    follows_loss: bool,
    /// Whether the next bytes belong to a line whose start is missing.
    is_in_lost_line: bool,
}

impl Contents {
    fn add(&mut self, offset: u64, mut piece: &[u8]) {
        let follows_loss = std::mem::take(&mut self.follows_loss);
        // After a loss, an earlier offset tells that the file was written anew in what is missing.
        if offset == 0 || (follows_loss && offset < self.end) {
            *self = Self { is_list: self.is_list, ..Self::default() };
        }
        if offset > self.end {
            if !self.is_list {
                self.follows_loss = true;
                return;
            }
            self.drop_unfinished_line();
            self.is_in_lost_line = true;
        }
        let replaced = self.end.saturating_sub(offset) as usize;
        self.bytes.truncate(self.bytes.len().saturating_sub(replaced));
        self.end = offset + piece.len() as u64;
        if self.is_in_lost_line {
            let Some(line_end) = memchr::memchr(b'\n', piece) else { return };
            (piece, self.is_in_lost_line) = (&piece[line_end + 1..], false);
        }
        self.bytes.extend(piece);
    }

    fn drop_unfinished_line(&mut self) {
        let last_line_end = memchr::memrchr(b'\n', &self.bytes);
        self.bytes.truncate(last_line_end.map_or(0, |end| end + 1));
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each piece is its offset and its text. An empty one is lost.
    fn read(name: &str, pieces: &[(u64, &str)]) -> Bytes {
        let mut files = KeptFiles::default();
        for &(offset, text) in pieces {
            if text.is_empty() {
                files.note_loss();
            } else {
                let packed = zstd::bulk::compress(text.as_bytes(), 1).unwrap().into();
                files.add_piece(name.as_bytes(), Piece { offset, packed });
            }
        }
        files.read(name.as_ref()).unwrap()
    }

    #[test]
    fn a_list_loses_only_the_lines_that_a_lost_piece_touches() {
        let (first, lost) = ((0, "one\ntw"), (0, ""));
        assert_eq!(read("a.map", &[first, lost, (10, "r"), (11, "ee\nfour\n")]), "one\nfour\n");
        assert_eq!(read("a.map", &[lost, (6, "o\nthree\n")]), "three\n");
        assert_eq!(read("a.map", &[first, lost]), "one\n");
        assert_eq!(read("a.map", &[first, lost, (6, "o\nthree")]), "one\ntwo\nthree");
    }

    #[test]
    fn a_file_that_was_written_anew_in_a_lost_piece_is_not_joined_to_its_old_contents() {
        let pieces = [(0, "one\ntwo\n"), (0, ""), (5, "x\nnew\n")];
        assert_eq!(read("a.map", &pieces), "new\n");
        assert_eq!(read("a.dump", &pieces), "");
    }

    #[test]
    fn any_other_file_ends_at_a_lost_piece() {
        assert_eq!(read("a.dump", &[(0, "one"), (0, ""), (6, "three"), (11, "four")]), "one");
    }
}
