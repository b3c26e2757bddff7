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

    /// A damaged piece ends the file.
    pub fn read(&self, path: &Path) -> Option<Bytes> {
        let pieces = self.pieces.get(path.strip_prefix(&self.recording).ok()?)?;
        let (mut bytes, mut unpacker) = (Vec::new(), zstd::bulk::Decompressor::new().ok()?);
        for Piece { offset, packed } in pieces {
            if *offset <= MAX_FILE_SIZE.min(bytes.len() as u64)
                && let Ok(piece) = unpacker.decompress(packed, PIECE_SIZE)
            {
                bytes.truncate(*offset as usize);
                bytes.extend(piece);
            }
        }
        Some(bytes.into())
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
