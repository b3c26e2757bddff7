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
    /// What a running recorder has read so far.
    growing: Mutex<BTreeMap<PathBuf, Bytes>>,
}

impl KeptFiles {
    pub fn add_piece(&mut self, name: &[u8], piece: Piece) {
        self.pieces.entry(relative(&path_from(name)).into()).or_default().push(piece);
    }

    pub fn pieces(&self) -> impl Iterator<Item = (&Path, &Piece)> {
        let files = self.pieces.iter();
        files.flat_map(|(name, pieces)| pieces.iter().map(move |piece| (&**name, piece)))
    }

    /// Gives a file new contents, or with `None` removes it.
    pub fn set(&self, recorded: &Path, bytes: Option<Bytes>) {
        let (mut growing, name) = (self.growing.lock(), relative(recorded));
        match bytes {
            Some(bytes) => growing.insert(name.into(), bytes),
            None => growing.remove(name),
        };
    }

    /// The path for [`Self::read`], if the file was kept.
    pub fn find(&self, recorded: &Path) -> Option<PathBuf> {
        let name = relative(recorded);
        let is_kept = self.pieces.contains_key(name) || self.growing.lock().contains_key(name);
        is_kept.then(|| self.recording.join(name))
    }

    /// A damaged piece ends the file.
    pub fn read(&self, path: &Path) -> Option<Bytes> {
        let name = path.strip_prefix(&self.recording).ok()?;
        let Some(pieces) = self.pieces.get(name) else {
            return self.growing.lock().get(name).cloned();
        };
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
