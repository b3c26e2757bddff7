//! The files that `record` stores inside a recording, so that its names outlast the machine's state:
//! perf maps, jitdumps, and each binary's sampled functions.
//!
//! Pids are reused, so a process's logs lie under `processes/PID/SINCE`, by their recorded paths.
//! `SINCE` is the time of its fork, or 0. The file `clock` there has the nanoseconds by which its
//! monotonic clock is ahead of the recording's. Older recordings have the logs at the top.
//!
//! A file is stored in compressed *pieces*, one to a record. A text file may also be split into
//! *parts*, `NAME/NUMBER`, which come in no particular order and are joined when it is read.

use bytes::Bytes;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use xunwind_debuginfo::compression::decompress_zstd;
use xunwind_model::text::path_from;
use xunwind_model::text::printable_path;

/// The largest size of a piece before compression, so that it fits in one record.
pub const PIECE_SIZE: usize = 56 << 10;
/// Far above the largest jitdump.
pub const MAX_FILE_SIZE: u64 = 1 << 30;

/// An empty piece with this offset marks where records were lost.
const LOSS_OFFSET: u64 = u64::MAX;

const PROCESSES: &str = "processes";
pub const CLOCK: &str = "clock";

pub fn process_folder(pid: u32, since: u64) -> PathBuf {
    format!("{PROCESSES}/{pid}/{since}").into()
}

/// Where the recorder reads a JIT log while it is still being written.
#[derive(Clone, Default)]
pub struct Redirection {
    pub path: PathBuf,
    /// This much of it was written by an earlier process with the same pid.
    pub stale_size: u64,
    /// See the file `clock`.
    pub clock_offset: i64,
}

/// Some bytes of a file, compressed with zstd.
pub struct Piece {
    pub offset: u64,
    pub packed: Box<[u8]>,
}

/// The files stored in a recording. Each has the path `RECORDING/NAME`, as if the recording were a
/// folder.
#[derive(Default)]
pub struct StoredFiles {
    pub recording: PathBuf,
    /// By name, which is a recorded path without its first slash.
    pieces: BTreeMap<PathBuf, Vec<Piece>>,
    /// While the recorder runs, the logs that it is to store, by process and recorded path.
    redirections: Mutex<BTreeMap<(u32, PathBuf), Redirection>>,
}

impl StoredFiles {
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

    /// Says where a log lies, or with `None` that it is no longer followed.
    pub fn redirect(&self, pid: u32, recorded: &Path, place: Option<Redirection>) {
        let key = (pid, recorded.into());
        match place {
            Some(place) => self.redirections.lock().insert(key, place),
            None => self.redirections.lock().remove(&key),
        };
    }

    pub fn redirection(&self, pid: u32, recorded: &Path) -> Option<Redirection> {
        self.redirections.lock().get(&(pid, recorded.into())).cloned()
    }

    /// The path for [`Self::read`], if the file was stored.
    pub fn find(&self, recorded: &Path) -> Option<PathBuf> {
        let name = relative(recorded);
        self.below(name).next().map(|_| self.recording.join(name))
    }

    /// The same for a log of the process that was forked or made its exec at `start_time`.
    pub fn find_log(&self, pid: u32, start_time: u64, recorded: &Path) -> Option<PathBuf> {
        let folder = self.folder_of(pid, start_time).unwrap_or_default();
        self.find(&folder.join(relative(recorded)))
    }

    /// Whether the recorder has told this pid's processes apart.
    pub fn has_followed(&self, pid: u32) -> bool {
        self.below(&Path::new(PROCESSES).join(pid.to_string())).next().is_some()
    }

    /// By how much the times in a process's jitdump are ahead of the recording's.
    pub fn clock_offset(&self, pid: u32, start_time: u64, recorded: &Path) -> Option<i64> {
        if let Some(place) = self.redirection(pid, recorded) {
            return Some(place.clock_offset);
        }
        let text = self.read(&self.find_log(pid, start_time, CLOCK.as_ref())?)?;
        str::from_utf8(&text).ok()?.trim().parse().ok()
    }

    /// The folder of the last process with this pid that had begun by `start_time`.
    fn folder_of(&self, pid: u32, start_time: u64) -> Option<PathBuf> {
        let all = Path::new(PROCESSES).join(pid.to_string());
        let since_of = |name: &Path| name.iter().nth(2)?.to_str()?.parse::<u64>().ok();
        let times = self.below(&all).filter_map(|(name, _)| since_of(name));
        Some(process_folder(pid, times.filter(|&since| since <= start_time).max()?))
    }

    /// The file of this name, and those in the folder of this name.
    fn below(&self, name: &Path) -> impl Iterator<Item = (&PathBuf, &Vec<Piece>)> {
        let rest = self.pieces.range(name.to_owned()..);
        rest.take_while(move |(other, _)| other.starts_with(name))
    }

    pub fn read(&self, path: &Path) -> Option<Bytes> {
        let name = path.strip_prefix(&self.recording).ok()?;
        let mut parts = self.below(name).map(|(name, pieces)| unpack(name, pieces));
        let mut bytes = parts.next()?;
        for part in parts {
            bytes.push(b'\n');
            bytes.extend(part);
        }
        Some(bytes.into())
    }
}

/// A file that is being put together.
#[derive(Default)]
struct Contents {
    bytes: Vec<u8>,
    /// The offset in the file after the last piece. The bytes end earlier if some are missing.
    end: u64,
    /// Whether it is a perf map, whose lines stay usable after a gap.
    is_perf_map: bool,
    /// Whether pieces may have been lost since the last one.
    follows_loss: bool,
    /// Whether the next bytes belong to a line whose start is missing.
    is_in_lost_line: bool,
}

impl Contents {
    fn add(&mut self, offset: u64, mut piece: &[u8]) {
        let follows_loss = std::mem::take(&mut self.follows_loss);
        // If the offset goes back after a loss, the file was rewritten from its start in the lost
        // pieces.
        if offset == 0 || (follows_loss && offset < self.end) {
            *self = Self { is_perf_map: self.is_perf_map, ..Self::default() };
        }
        if offset > self.end {
            if !self.is_perf_map {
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
            piece = &piece[line_end + 1..];
            self.is_in_lost_line = false;
        }
        self.bytes.extend(piece);
    }

    fn drop_unfinished_line(&mut self) {
        let last_line_end = memchr::memrchr(b'\n', &self.bytes);
        self.bytes.truncate(last_line_end.map_or(0, |end| end + 1));
    }
}

/// A perf map loses only the lines that a missing piece touches. Any other file ends there.
fn unpack(name: &Path, pieces: &[Piece]) -> Vec<u8> {
    let is_perf_map = name.iter().any(|part| Path::new(part).extension() == Some("map".as_ref()));
    let mut contents = Contents { is_perf_map, ..Contents::default() };
    let mut buffer = vec![0; PIECE_SIZE];
    for Piece { offset, packed } in pieces {
        match decompress_zstd(packed, &mut buffer) {
            Ok(size) if *offset <= MAX_FILE_SIZE => contents.add(*offset, &buffer[..size]),
            _ => {
                log::debug!("the piece of {} at {offset} is damaged", printable_path(name));
                contents.follows_loss = true;
            }
        }
    }
    if is_perf_map && contents.follows_loss {
        contents.drop_unfinished_line();
    }
    contents.bytes
}

pub fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each piece is its offset and its text. An empty one is lost.
    fn read(name: &str, pieces: &[(u64, &str)]) -> Bytes {
        let mut files = StoredFiles::default();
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
