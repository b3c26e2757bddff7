//! A compressed perf.data that is whole after each flush, so that it can be read while it grows and
//! survives the recorder's death. Each part has a checksum, and can be read without the others.

use crate::session::clock_data;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use xunwind_capture::system::attr::NATIVE;
use xunwind_formats::output_file::place::Place;
use xunwind_formats::output_file::replace;
use xunwind_formats::perf::checksums;
use xunwind_formats::perf::extension;
use xunwind_formats::perf::extension::Extension;
use xunwind_formats::perf::frames;
use xunwind_formats::perf::frames::{FRAME_SIZE, Packer};
use xunwind_formats::perf::metadata::{Metadata, feature};
use xunwind_formats::perf::record::{HEADER_SIZE, kind};
use xunwind_formats::perf_data::Container;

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

    /// What is written there is dropped.
    pub fn nowhere() -> io::Result<Self> {
        Ok(Self::Device(File::options().write(true).open("/dev/null")?))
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
        let mut container = Container::new(metadata, Extension::StopReasonsAndStoredFiles);
        // The version, the algorithm, its level, the ratio, and the room to unpack a record.
        let compression =
            [0, 1, frames::ZSTD_LEVEL as u32, 1, UNPACKED_SIZE].map(|field| NATIVE.u32(field));
        container.add_feature(feature::COMPRESSED, compression.concat());
        container.add_feature(feature::SAMPLE_TIME, NATIVE.words([0, 0]));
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

    /// Has the header say which times the file covers, from the next flush on.
    pub fn set_times(&mut self, first: u64, last: u64) {
        self.container.add_feature(feature::SAMPLE_TIME, NATIVE.words([first, last]));
    }

    /// Ties the records' clock to the wall clock anew, since that may have been set meanwhile.
    /// `now` is the time on the records' clock. The moment that the header names stays the same.
    pub fn set_clock(&mut self, metadata: &Metadata, now: u64) {
        let Some((_, reference)) = metadata.reference_time() else { return };
        let wall_time = SystemTime::now() - Duration::from_nanos(now.saturating_sub(reference));
        self.container.add_feature(feature::CLOCK_DATA, clock_data(wall_time, reference));
    }

    /// Makes `bytes` the contents of a stored file from `offset` on. Readers find it without unpacking
    /// the samples.
    pub fn store(&mut self, name: &Path, offset: u64, bytes: &[u8]) {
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

    /// Ends a round. If that fails, the file is put back as it was, and the call may be repeated.
    pub fn flush(&mut self) -> io::Result<()> {
        self.compress_down_to(0)?;
        if self.ready.is_empty() {
            return Ok(());
        }
        let bytes = [&self.ready[..], &finished_round()].concat();
        let _writing = self.lock.lock();
        let written = self.append(&bytes);
        match written {
            Ok(()) => {
                self.data.end += bytes.len() as u64;
                self.ready.clear();
            }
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

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;
    use std::fs;
    use xunwind_formats::perf::Recording;
    use xunwind_formats::perf::event::{Event, field};

    const LIST: &str = "/tmp/perf-1.map";
    const SAMPLES: u64 = 6000;
    const SAMPLE_SIZE: usize = 128;

    /// All that a reader takes from a file.
    #[derive(PartialEq)]
    struct Contents {
        attr: Vec<u8>,
        host: Option<String>,
        samples: BTreeSet<Vec<u8>>,
        lines: BTreeSet<String>,
    }

    fn write(path: &Path, random: &mut fastrand::Rng) {
        let mut attr = NATIVE.words([0, 0, 1, field::TIME | field::CALLCHAIN]);
        attr.resize(128, 0);
        attr[80..88].copy_from_slice(&NATIVE.u64(Extension::StopReasonsAndStoredFiles.mark()));
        let mut metadata = Metadata::new(NATIVE.big_endian);
        metadata.events.push(Event::parse(attr.into(), vec![1], NATIVE.big_endian));
        metadata.add_feature(feature::HOSTNAME, NATIVE.string(b"host").into());
        let mut file = GrowingFile::create(Destination::prepare(path).unwrap(), &metadata).unwrap();
        let list: String = (0..400).map(|line| format!("{line:x}00 10 name_{line}\n")).collect();
        let mut pieces = list.as_bytes().chunks(list.len() / 6 + 1);
        let mut kept_size = 0;
        for time in 1..=SAMPLES {
            let chain = (0..13).map(|_| 0x40_0000 + random.u64(..16));
            let body = NATIVE.words([time, 13].into_iter().chain(chain));
            file.records.extend(NATIVE.record(kind::SAMPLE, 0, &[&body]).unwrap());
            file.compress_if_due().unwrap();
            if time % 1000 == 0 {
                let piece = pieces.next().unwrap();
                file.store(LIST.as_ref(), kept_size, piece);
                kept_size += piece.len() as u64;
                file.flush().unwrap();
            }
        }
        assert_eq!(file.size(), path.metadata().unwrap().len());
    }

    /// Also gives the warning, and how many holes the sequencer would be told of.
    fn read(path: &Path) -> (Contents, Option<String>, usize) {
        let Recording { metadata, mut records, attachments, .. } = Recording::open(path).unwrap();
        let (holes, samples): (Vec<_>, Vec<_>) = (records.by_ref())
            .map(|(record, _)| record)
            .filter(|record| record.kind != kind::HEADER_EVENT_TYPE)
            .partition(|record| record.kind == kind::HOLE);
        let list =
            attachments.stored.find(LIST.as_ref()).and_then(|path| attachments.stored.read(&path));
        let contents = Contents {
            attr: metadata.events[0].attr.to_vec(),
            host: attachments.host,
            samples: samples.iter().map(|record| record.bytes.to_vec()).collect(),
            lines: str::from_utf8(&list.unwrap()).unwrap().lines().map(String::from).collect(),
        };
        (contents, records.damage(), holes.len())
    }

    #[test]
    fn damage_changes_nothing_or_leaves_a_large_part_with_a_warning() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(21));
        let path = folder.path().join("perf.data");
        write(&path, &mut random);
        let ((whole, warning, _), bytes) = (read(&path), fs::read(&path).unwrap());
        assert_eq!(
            (whole.samples.len(), whole.lines.len(), warning),
            (SAMPLES as usize, 400, None)
        );
        let magics = [&b"\x28\xb5\x2f\xfd"[..], b"XUNWFILE"];
        let after_headers: Vec<_> =
            magics.iter().flat_map(|magic| memchr::memmem::find_iter(&bytes, magic)).collect();
        for round in 0..300 {
            let mut damaged = bytes.clone();
            let anywhere = random.usize(..bytes.len());
            let at = match round % 5 {
                0 | 1 => anywhere,
                2 => random.choice(&after_headers).unwrap() - HEADER_SIZE + random.usize(..32),
                3 => random.usize(..280),
                _ => bytes.len() - random.usize(1..400),
            };
            if round % 5 == 0 || round < 5 {
                damaged.chunks_mut(4096).nth(at / 4096).unwrap().fill(0);
            } else {
                damaged[at] ^= 1 << random.u8(..8);
            }
            fs::write(&path, damaged).unwrap();
            let (part, warning, holes) = read(&path);
            if part == whole {
                continue;
            }
            assert!(warning.is_some_and(|warning| warning.contains("damaged")), "round {round}");
            assert!(part.attr == whole.attr && (part.host.is_none() || part.host == whole.host));
            assert!(part.samples.is_subset(&whole.samples), "round {round}");
            assert!(part.lines.is_subset(&whole.lines) && part.lines.len() > 320, "round {round}");
            let lost = whole.samples.len() - part.samples.len();
            assert!(lost * SAMPLE_SIZE <= 3 * FRAME_SIZE, "round {round}: {lost}");
            let is_at_end = at >= bytes.len() - 3 * 4096;
            assert!(lost == 0 || holes > 0 || is_at_end, "round {round}");
        }
    }
}
