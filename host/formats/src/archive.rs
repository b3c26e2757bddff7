//! The tarballs of `perf archive`: a build-id cache, or with `--all` a recording and such a tarball.
//!
//! No name in a tarball is ever used to make a file, so none can lead outside the temporary ones.

use crate::packed;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use tempfile::TempDir;
use xunwind_debuginfo::mapped::{Window, map_file};
use xunwind_engine::description::Archive;

const MAX_MEMBERS: usize = 1 << 20;
/// The tar reader holds a member's long name in memory.
const MAX_HEADER_SIZE: u64 = 1 << 20;
const BLOCK_SIZE: u64 = 512;

pub fn is_tarball(path: &Path) -> bool {
    let mut block = Vec::new();
    let read = |bytes| packed::reader(bytes)?.take(BLOCK_SIZE).read_to_end(&mut block);
    map_file(path).and_then(read).is_ok() && block.get(257..262) == Some(b"ustar")
}

/// Unpacks a tarball. Also gives the recording, if there is one, as a folder that holds `data`.
pub fn open(path: &Path) -> Result<(Archive, Option<TempDir>)> {
    let spool = tempfile::tempfile().context("cannot make a temporary file")?;
    let bytes = map_file(path)?;
    let room = packed::size_limit(bytes.len());
    let mut unpacker = Unpacker { spool, places: Vec::new(), recording: None, room };
    let damage = unpacker.unpack(bytes, Nesting::Outer).err().map(|error| format!("{error:#}"));
    let all = unpacker.spooled(0)?;
    let members = unpacker.places.into_iter().map(|(name, place)| (name, all.slice(place)));
    Ok((Archive { path: path.into(), members: members.collect(), damage }, unpacker.recording))
}

/// `perf archive --all` puts a tarball in a tarball, and none goes deeper.
#[derive(Clone, Copy, PartialEq)]
enum Nesting {
    Outer,
    Inner,
}

struct Unpacker {
    /// All the members, one after another.
    spool: File,
    /// Where each member is in the spool.
    places: Vec<(PathBuf, Range<usize>)>,
    recording: Option<TempDir>,
    /// How much more may be unpacked.
    room: u64,
}

impl Unpacker {
    fn unpack(&mut self, tarball: Bytes, nesting: Nesting) -> Result<()> {
        let mut stream = packed::reader(tarball)?;
        for _ in 0..MAX_MEMBERS {
            // A reader for each member lets its headers have a limit of their own.
            let allowance = std::cell::Cell::new(MAX_HEADER_SIZE);
            let mut archive = tar::Archive::new(Limited { stream: &mut stream, left: &allowance });
            let Some(entry) = archive.entries()?.next() else { return Ok(()) };
            let mut entry = entry?;
            let size = entry.size();
            self.room = self.room.checked_sub(size).context("it unpacks to far too much")?;
            allowance.set(size);
            if entry.header().entry_type().is_file() {
                let path = entry.path()?;
                let name = path.components().filter(|part| matches!(part, Component::Normal(_)));
                self.take(name.collect(), &mut entry, size, nesting)?;
            }
            let padding = size.next_multiple_of(BLOCK_SIZE) - size;
            io::copy(&mut (&mut stream).take(allowance.get() + padding), &mut io::sink())?;
        }
        anyhow::bail!("it has more than {MAX_MEMBERS} members")
    }

    /// Copies one member to the recording's folder or to the spool.
    fn take(
        &mut self,
        name: PathBuf,
        data: &mut dyn Read,
        size: u64,
        nesting: Nesting,
    ) -> Result<()> {
        let mut magic = Vec::new();
        data.take(8).read_to_end(&mut magic)?;
        let mut data = magic.as_slice().chain(data);
        let file_name = name.file_name().unwrap_or_default().to_string_lossy().into_owned();
        // These are the files of a recording, which may be a folder of `data` and `data.NUMBER`.
        let number = file_name.strip_prefix("data.").and_then(|number| number.parse::<u32>().ok());
        let part = match (number, &magic[..]) {
            (Some(number), _) => Some(format!("data.{number}")),
            (None, b"PERFILE2" | b"2ELIFREP") => Some("data".into()),
            (None, _) => None,
        };
        if let Some(part) = part {
            let folder = self.recording.take().map_or_else(TempDir::new, Ok)?;
            let copy = File::create_new(self.recording.insert(folder).path().join(part));
            io::copy(&mut data, &mut copy.context("it holds more than one recording")?)?;
            return Ok(());
        }
        let start = self.spool.stream_position()? as usize;
        ensure!(io::copy(&mut data, &mut self.spool)? == size, "it is cut short");
        let place = start..start + size as usize;
        if nesting == Nesting::Outer && file_name.contains(".tar") {
            return self.unpack(self.spooled(start)?, Nesting::Inner);
        }
        self.places.extend(indexed_name(&name).map(|name| (name, place.clone())));
        self.places.push((name, place));
        Ok(())
    }

    /// What the spool holds from `start` on.
    fn spooled(&self, start: usize) -> io::Result<Bytes> {
        let size = self.spool.metadata()?.len() as usize;
        Ok(Window::map(&self.spool, 0, size)?.bytes().slice(start..))
    }
}

/// The path under `.build-id` that links to the member `PATH/ID/NAME`. In old caches `PATH/ID` is the
/// file itself.
fn indexed_name(name: &Path) -> Option<PathBuf> {
    let index = |id: &std::ffi::OsStr, file: &str| {
        let is_id = |id: &&str| id.len() >= 8 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        let (first, rest) = id.to_str().filter(is_id)?.split_at(2);
        Some(PathBuf::from(format!(".build-id/{first}/{rest}/{file}")))
    };
    let last = name.file_name()?;
    index(last, "elf").or_else(|| index(name.parent()?.file_name()?, last.to_str()?))
}

/// Like [`io::Take`], with a limit that can be changed while the tar reader holds it.
struct Limited<'a, R> {
    stream: R,
    left: &'a std::cell::Cell<u64>,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&mut self.stream).take(self.left.get()).read(buffer)?;
        self.left.set(self.left.get() - count as u64);
        Ok(count)
    }
}
