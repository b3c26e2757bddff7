//! A compressed perf.data that is whole after each flush, so that it can be read while it grows and
//! survives the recorder's death.

use crate::outputs::perf_data::Container;
use crate::sources::perf::extension::{self, Extension};
use crate::sources::perf::metadata::{Metadata, feature};
use crate::sources::perf::record::{HEADER_SIZE, kind};
use crate::sources::recorder::NATIVE;
use parking_lot::Mutex;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tempfile::NamedTempFile;

const ZSTD_LEVEL: u32 = 1;
/// Records are compressed once there are this many bytes of them.
const BATCH_SIZE: usize = 128 << 10;
/// The room that perf needs to unpack a batch, whose last record may have 64 KiB.
const UNPACKED_SIZE: u32 = 256 << 10;
const MAX_PAYLOAD_SIZE: usize = u16::MAX as usize - HEADER_SIZE;

/// A place for a recording. An earlier one stays as it is until the new one has started.
pub enum Destination {
    Replacing(NamedTempFile, PathBuf),
    /// Such as `/dev/null`.
    Device(File),
}

impl Destination {
    pub fn prepare(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Err(io::Error::other("a recording needs a file, not standard output"));
        }
        // A link stays, and what it points to is replaced.
        let path = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        match path.metadata().map(|found| found.file_type()) {
            Ok(kind) if kind.is_char_device() => {
                return Ok(Self::Device(File::options().write(true).open(path)?));
            }
            Ok(kind) if !kind.is_file() => {
                return Err(io::Error::other("it is not a regular file"));
            }
            _ => {}
        }
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        // Only its owner may read such a file.
        let file = tempfile::Builder::new()
            .prefix(".xunwind-")
            .tempfile_in(folder.unwrap_or(".".as_ref()));
        // The error would name a file that the user never sees.
        let file = file.map_err(|error| io::Error::from(error.kind()))?;
        // A full disk is best found before the command has started.
        file.as_file().write_all_at(&[0; 4096], 0)?;
        file.as_file().set_len(0)?;
        Ok(Self::Replacing(file, path))
    }

    fn file(&self) -> &File {
        match self {
            Self::Replacing(temporary, _) => temporary.as_file(),
            Self::Device(file) => file,
        }
    }

    fn take_place(self) -> io::Result<File> {
        match self {
            Self::Device(file) => Ok(file),
            Self::Replacing(temporary, path) => {
                if path.metadata().is_ok_and(|earlier| earlier.len() > 0) {
                    fs::rename(&path, path.with_added_extension("old"))?;
                }
                Ok(temporary.persist(path)?)
            }
        }
    }
}

pub struct GrowingFile {
    file: File,
    container: Container,
    /// Where the records start, and where those that have been flushed end.
    data: std::ops::Range<u64>,
    /// Records that wait to be compressed.
    pub records: Vec<u8>,
    compressor: zstd::Encoder<'static, Vec<u8>>,
    /// What the next flush appends.
    ready: Vec<u8>,
    /// Is held while the file is not whole.
    pub lock: Arc<Mutex<()>>,
}

impl GrowingFile {
    pub fn create(destination: Destination, metadata: &Metadata) -> io::Result<Self> {
        let mut container = Container::new(metadata, Extension::StopReasonsAndKeptFiles);
        // The version, the algorithm, its level, the ratio, and the room to unpack a record.
        let compression = [0, 1, ZSTD_LEVEL, 1, UNPACKED_SIZE].map(|field| NATIVE.u32(field));
        container.add_feature(feature::COMPRESSED, compression.concat());
        // A file without records would pass for one whose writer was killed.
        let (round, start) = (finished_round(), container.file_start(HEADER_SIZE as u64));
        let data = start.len() as u64..(start.len() + round.len()) as u64;
        destination
            .file()
            .write_all(&[&start, &round[..], &container.file_end(data.end)].concat())?;
        Ok(Self {
            file: destination.take_place()?,
            container,
            data,
            records: Vec::new(),
            compressor: zstd::Encoder::new(Vec::new(), ZSTD_LEVEL as i32)?,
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
        if self.records.len() < BATCH_SIZE { Ok(()) } else { self.compress() }
    }

    fn compress(&mut self) -> io::Result<()> {
        self.compressor.write_all(&self.records)?;
        self.compressor.flush()?;
        self.records.clear();
        for payload in self.compressor.get_ref().chunks(MAX_PAYLOAD_SIZE) {
            // perf 6.1 knows only this form, which has no padding.
            self.ready.extend(NATIVE.record_header(
                kind::COMPRESSED,
                0,
                (HEADER_SIZE + payload.len()) as u16,
            ));
            self.ready.extend(payload);
        }
        self.compressor.get_mut().clear();
        Ok(())
    }

    /// Ends a round. If that fails, the file is put back as it was.
    pub fn flush(&mut self) -> io::Result<()> {
        if !self.records.is_empty() {
            self.compress()?;
        }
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
        let end = self.data.end + bytes.len() as u64;
        let all = [bytes, &self.container.file_end(end)].concat();
        self.file.write_all_at(&self.container.file_start(0), 0)?;
        self.file.write_all_at(&all, self.data.end)?;
        self.file.write_all_at(&self.container.file_start(end - self.data.start), 0)
    }

    pub fn size(&self) -> u64 {
        self.data.end + self.container.file_end(0).len() as u64
    }
}

fn finished_round() -> [u8; HEADER_SIZE] {
    NATIVE.record_header(kind::FINISHED_ROUND, 0, HEADER_SIZE as u16)
}
