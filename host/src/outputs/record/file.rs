//! A compressed perf.data that is whole after each flush, so that it can be read while it grows and
//! survives the recorder's death. Each part has a checksum, and can be read without the others.

use crate::outputs::perf_data::Container;
use crate::outputs::place::Place;
use crate::outputs::replace;
use crate::sources::perf::checksums;
use crate::sources::perf::extension::{self, Extension};
use crate::sources::perf::frames::{self, FRAME_SIZE, Packer};
use crate::sources::perf::metadata::{Metadata, feature};
use crate::sources::perf::record::{HEADER_SIZE, kind};
use crate::sources::recorder::NATIVE;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::sync::Arc;

/// The room that perf needs to unpack a frame.
const UNPACKED_SIZE: u32 = 2 * (frames::MAX_SIZE as u32 + 1);

/// A place for a recording. An earlier one stays as it is until the new one has started.
pub enum Destination {
    Replacing(File, Place),
    /// Such as `/dev/null`.
    Device(File),
}

impl Destination {
    pub fn prepare(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Err(io::Error::other("a recording needs a file, not standard output"));
        }
        let mut place = Place::of(path)?;
        match place.existing().map(|found| found.file_type()) {
            Some(kind) if kind.is_char_device() => return Ok(Self::Device(place.open_existing()?)),
            Some(kind) if !kind.is_file() && !kind.is_symlink() => {
                return Err(io::Error::other("it is not a regular file"));
            }
            // The file behind `/dev/stdout` is replaced like any other.
            Some(_) if place.is_descriptor => place = Place::of(&place.path().read_link()?)?,
            _ => {}
        }
        let file = replace::begin(&place.folder, replace::PRIVATE_MODE)?;
        // A full disk is best found before the command has started.
        file.write_all_at(&[0; 4096], 0)?;
        file.set_len(0)?;
        Ok(Self::Replacing(file, place))
    }

    fn file(&self) -> &File {
        match self {
            Self::Replacing(file, _) | Self::Device(file) => file,
        }
    }

    fn take_place(self) -> io::Result<File> {
        match self {
            Self::Device(file) => Ok(file),
            Self::Replacing(file, place) => {
                if place.existing().is_some_and(|earlier| earlier.len() > 0) {
                    let (folder, name) = (&place.folder.handle, Path::new(&place.name));
                    rustix::fs::renameat(folder, name, folder, name.with_added_extension("old"))?;
                }
                replace::commit(file, &place)
            }
        }
    }
}

pub struct GrowingFile {
    file: File,
    container: Container,
    /// Where the records start, and where those that have been flushed end.
    data: Range<u64>,
    /// Records that wait to be compressed.
    pub records: Vec<u8>,
    packer: Packer,
    /// What the next flush appends.
    ready: Vec<u8>,
    /// Is held while the file is not whole.
    pub lock: Arc<Mutex<()>>,
}

impl GrowingFile {
    pub fn create(destination: Destination, metadata: &Metadata) -> io::Result<Self> {
        let mut container = Container::new(metadata, Extension::StopReasonsAndKeptFiles);
        // The version, the algorithm, its level, the ratio, and the room to unpack a record.
        let compression =
            [0, 1, frames::ZSTD_LEVEL as u32, 1, UNPACKED_SIZE].map(|field| NATIVE.u32(field));
        container.add_feature(feature::COMPRESSED, compression.concat());
        // A file without records would pass for one whose writer was killed.
        let (round, data_start) = (finished_round(), container.file_start(0).len() as u64);
        let data = data_start..data_start + round.len() as u64;
        let (start, end) = surroundings(&container, data.clone());
        destination.file().write_all(&[&start, &round[..], &end].concat())?;
        Ok(Self {
            file: destination.take_place()?,
            container,
            data,
            records: Vec::new(),
            packer: Packer::new(NATIVE)?,
            ready: Vec::new(),
            lock: Arc::default(),
        })
    }

    /// Makes `bytes` the contents of a kept file from `offset` on. Readers find it without unpacking
    /// the samples.
    pub fn keep(&mut self, name: &Path, offset: u64, bytes: &[u8]) {
        let name = name.as_os_str().as_encoded_bytes();
        self.ready.extend(extension::file_records(NATIVE, name, offset, bytes));
    }

    /// Call it between records.
    pub fn compress_if_due(&mut self) -> io::Result<()> {
        self.compress_down_to(FRAME_SIZE)
    }

    /// Leaves at most this many bytes of records waiting.
    fn compress_down_to(&mut self, size: usize) -> io::Result<()> {
        let mut packed = 0;
        while self.records.len() - packed > size {
            packed += self.packer.pack(&self.records[packed..], &mut self.ready)?;
        }
        self.records.drain(..packed);
        Ok(())
    }

    /// Ends a round. If that fails, the file is put back as it was.
    pub fn flush(&mut self) -> io::Result<()> {
        self.compress_down_to(0)?;
        if self.ready.is_empty() {
            return Ok(());
        }
        let mut bytes = std::mem::take(&mut self.ready);
        bytes.extend(finished_round());
        let _writing = self.lock.lock();
        let written = self.append(&bytes);
        match written {
            Ok(()) => self.data.end += bytes.len() as u64,
            Err(_) => _ = self.file.set_len(self.size()).and_then(|()| self.append(&[])),
        }
        written
    }

    /// The new records take the place of the features. Meanwhile the header gives no size, which
    /// has a reader go on to the last whole record.
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let Range { start: data_start, end: data_end } = self.data;
        let (start_without_size, _) = surroundings(&self.container, data_start..data_start);
        let (start, end) = surroundings(&self.container, data_start..data_end + bytes.len() as u64);
        self.file.write_all_at(&start_without_size, 0)?;
        self.file.write_all_at(&[bytes, &end].concat(), data_end)?;
        self.file.write_all_at(&start, 0)
    }

    pub fn size(&self) -> u64 {
        let (_, end) = surroundings(&self.container, self.data.clone());
        self.data.end + end.len() as u64
    }
}

/// What comes before and after the records.
fn surroundings(container: &Container, data: Range<u64>) -> (Vec<u8>, Vec<u8>) {
    let mut start = container.file_start(data.end - data.start);
    let mut end = container.file_end(data.end);
    checksums::add(NATIVE, &mut start, &mut end);
    (start, end)
}

fn finished_round() -> [u8; HEADER_SIZE] {
    NATIVE.record_header(kind::FINISHED_ROUND, 0, HEADER_SIZE as u16)
}
