//! Reading perf.data: files, pipes and directories, in either byte order.
//!
//! Readers use what is exported here: a [`Recording`] describes itself in neutral terms, and its
//! [`Sequencer`] fills each [`Batch`] with neutral samples and changes. The public modules have
//! perf's own types, and are only for those who write perf's formats.

mod batch;
pub mod chain;
pub mod checksums;
mod command_line;
pub mod encode;
pub mod event;
pub mod extension;
pub mod frames;
pub mod header;
mod inflate;
pub mod metadata;
mod order;
mod protobuf;
pub mod record;
mod replay;
mod resync;
pub mod sample;
mod sequencer;
pub mod simpleperf;
mod source;
mod stamp;
mod stream;
mod switches;
pub mod tracing_data;
pub mod wakeups;

use crate::archive;
use anyhow::{Context, Result, bail};
use checksums::CheckedStart;
use extension::Extension;
use header::{FileHeader, Magic};
use metadata::{Metadata, feature};
use order::TimeOrder;
use record::{Record, kind};
use source::Source;
use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use stream::Stream;
use xunwind_engine::description::embedded::Embedded;
use xunwind_engine::description::{Attachments, Description, StoredFiles};
use xunwind_model::text::input_name;

use crate::filter::Filter;
pub use batch::{Batch, BatchItem, BatchSample, OtherRecord, SampleRecord};
use event::Event;
use order::Records;
pub use replay::Replay;
pub use sequencer::Sequencer;
use std::ops::RangeInclusive;
use xunwind_engine::description::EventInfo;
use xunwind_engine::description::header::Header;
use xunwind_engine::images::Locator;
use xunwind_engine::processes::Processes;
use xunwind_model::sample::FIRST_FAKE_TIME;

/// Events and features must come within this many bytes of a pipe's start.
const PIPE_PRELUDE_LIMIT: usize = 64 << 20;

/// An open recording: what it says about itself, and its records in time order.
pub struct Recording {
    /// As messages call it.
    pub name: String,
    pub metadata: Arc<Metadata>,
    pub records: Records,
    pub attachments: Attachments,
    /// The size of its data, unless it arrives through a pipe.
    pub size: Option<u64>,
}

impl Recording {
    /// Opens a file, a `--threads` or `--kcore` directory, a tarball, a FIFO, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = input_name(path);
        let mut attachments = Attachments::default();
        let is_part_of_directory =
            || path.ends_with("data") && path.with_file_name("data.0").is_file();
        let parts = if is_stdin {
            open_reader(std::io::stdin())
        } else if path.is_dir() {
            open_directory(path)
        } else if is_part_of_directory() {
            open_directory(&path.with_file_name("."))
        } else if archive::is_tarball(path) {
            open_archive(path, &mut attachments)
        } else {
            open_file(path)
        };
        let Parts { metadata, streams, size, embedded, mut stored } =
            parts.context(name.clone())?;
        if metadata.events.is_empty() {
            bail!("{name}: the recording describes no event");
        }
        let records = Records::new(TimeOrder::new(streams), &metadata);
        attachments.look_around(path);
        attachments.kernel_release = metadata.text_feature(feature::OSRELEASE);
        attachments.host = metadata.text_feature(feature::HOSTNAME);
        attachments.reference_time = metadata.reference_time();
        attachments.embedded = Arc::new(embedded.named(&name));
        stored.recording = name.clone().into();
        attachments.stored = Arc::new(stored);
        Ok(Self { name, attachments, metadata: Arc::new(metadata), records, size })
    }

    /// Reads only the header of a regular file, which takes some microseconds. `None` for any other
    /// form of recording, and for a file that cannot be read.
    pub fn peek(path: &Path) -> Option<Header> {
        let mut file = xunwind_debuginfo::mapped::open_regular(path).ok()?;
        let size = file.metadata().ok()?.len();
        let magic = Magic::read(&mut file).ok().filter(|magic| !magic.is_pipe())?;
        let checked = CheckedStart::read(&file, size).ok()?;
        let header = FileHeader::read(&file, magic, size, checked.as_ref()).ok()?;
        Some(command_line::header(&header.metadata))
    }

    pub fn description(&self) -> Description {
        self.metadata.description(self.attachments.clone())
    }

    pub fn header(&self) -> Header {
        command_line::header(&self.metadata)
    }

    pub fn events(&self) -> Vec<EventInfo> {
        self.metadata.events.iter().map(Event::info).collect()
    }

    /// Reads the whole recording for the times of its first and last samples.
    pub fn sampled_span(self) -> Option<RangeInclusive<u64>> {
        let samples = self.records.filter(|(record, _)| record.kind == kind::SAMPLE);
        let times = samples.map(|(_, stamp)| stamp.time).filter(|&time| time < FIRST_FAKE_TIME);
        let spans = times.map(|time| (time, time));
        let span = spans.reduce(|(first, last), (time, _)| (first.min(time), last.max(time)));
        span.map(|(first, last)| first..=last)
    }

    /// Leaves only what the recording says about itself. See [`Sequencer::continue_with`].
    pub fn drop_records(&mut self) {
        self.records = Records::in_memory(Vec::new(), &self.metadata);
    }

    pub fn into_sequencer(
        self,
        processes: Processes,
        locator: Arc<Locator>,
        filter: Filter,
    ) -> Sequencer {
        Sequencer::new(self.records, processes, self.metadata, locator, filter)
    }
}

/// What opening gives, whichever form the recording has.
struct Parts {
    metadata: Metadata,
    streams: Vec<Stream>,
    size: Option<u64>,
    embedded: Embedded,
    stored: StoredFiles,
}

/// The unpacked recording stays readable after its folder is removed, since its files are open.
fn open_archive(path: &Path, attachments: &mut Attachments) -> Result<Parts> {
    let (archive, folder) = archive::open(path)?;
    let advice = "it holds no recording; a tarball of binaries goes to --buildid-dir";
    let folder = folder.with_context(|| archive.damage.clone().unwrap_or(advice.into()))?;
    attachments.archive = Some(Arc::new(archive));
    open_directory(folder.path())
}

fn open_directory(folder: &Path) -> Result<Parts> {
    let mut parts =
        open_file(&folder.join("data")).context("a folder must hold a file named data")?;
    let mut names: Vec<(u32, PathBuf)> = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        let number = name.to_str().and_then(|name| name.strip_prefix("data.")?.parse().ok());
        if let Some(number) = number {
            names.push((number, entry.path()));
        }
    }
    names.sort();
    let file_count = names.len();
    for (number, path) in names {
        let file = xunwind_debuginfo::mapped::open_regular(&path)
            .with_context(|| format!("data.{number}"))?;
        let size = file.metadata()?.len();
        parts.size = parts.size.map(|total| total + size);
        let source = Source::mapped(file, 0..size).one_of(file_count);
        parts.streams.push(Stream::new(source, parts.metadata.big_endian));
    }
    Ok(parts)
}

fn open_file(path: &Path) -> Result<Parts> {
    let file = File::open(path)?;
    if file.metadata()?.is_file() { open_seekable(file) } else { open_reader(file) }
}

fn open_seekable(mut file: File) -> Result<Parts> {
    let size = file.metadata()?.len();
    let checked = CheckedStart::read(&file, size)?;
    let magic = match &checked {
        Some(start) => Magic::read(&mut &start.bytes[..])?,
        None => Magic::read(&mut file)?,
    };
    if magic.is_pipe() {
        return open_pipe(Source::mapped(file, Magic::SIZE as u64..size), magic, Some(size));
    }
    let FileHeader { mut metadata, data, is_cut, damage } =
        FileHeader::read(&file, magic, size, checked.as_ref())?;
    let stream_of = |file: File| {
        let mut stream = Stream::new(Source::mapped(file, data.clone()), magic.big_endian);
        if checked.is_some() {
            stream.expect_checksums();
        }
        (stream.is_cut, stream.may_grow) = (is_cut, is_cut);
        stream
    };
    let size = Some(data.end - data.start);
    let mut embedded = Embedded::default();
    if simpleperf::is_writer_of(&metadata) {
        embedded = simpleperf::read(&mut metadata, stream_of(file.try_clone()?));
    }
    let mut stored = StoredFiles::default();
    if metadata.events.first().and_then(Extension::of) == Some(Extension::StopReasonsAndStoredFiles)
    {
        stored = collect_stored_files(stream_of(file.try_clone()?), magic.big_endian);
    }
    let mut stream = stream_of(file);
    stream.replay(simpleperf::initial_records(&metadata));
    stream.header_damage = damage;
    Ok(Parts { metadata, streams: vec![stream], size, embedded, stored })
}

fn collect_stored_files(mut records: Stream, big_endian: bool) -> StoredFiles {
    let mut stored = StoredFiles::default();
    records.skips_compressed = true;
    loop {
        while let Some(record) = records.next() {
            extension::take_piece(&mut stored, &record, big_endian);
        }
        let goes_on = records.skip_hole(&|_| None);
        if records.is_cut || records.damage.is_some() || !records.holes.is_empty() {
            stored.note_loss();
        }
        if !goes_on {
            return stored;
        }
    }
}

fn open_reader(mut reader: impl Read + AsFd + Send + 'static) -> Result<Parts> {
    // With a pipe's usual buffer of 64 KiB, writer and reader mostly wait for each other.
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::pipe::fcntl_setpipe_size(&reader, 1 << 20) {
        log::debug!("cannot enlarge the buffer of the input pipe: {error}");
    }
    let magic = Magic::read(&mut reader)?;
    if magic.is_pipe() {
        return open_pipe(Source::piped(Box::new(reader)), magic, None);
    }
    // A file-mode recording describes itself at its end, so all of it must arrive first.
    let mut copy = tempfile::tempfile().context("cannot make a temporary copy")?;
    std::io::copy(&mut magic.bytes.as_slice().chain(reader), &mut copy)
        .context("cannot make a temporary copy")?;
    std::io::Seek::rewind(&mut copy)?;
    open_seekable(copy)
}

/// A pipe describes itself in the records before its first sample. They are read here, then again.
fn open_pipe(source: Source, magic: Magic, size: Option<u64>) -> Result<Parts> {
    let mut metadata = Metadata::new(magic.big_endian);
    let mut stream = Stream::new(source, magic.big_endian);
    let (mut prelude, mut prelude_size) = (VecDeque::<Record>::new(), 0);
    let mut stored = StoredFiles::default();
    while prelude_size < PIPE_PRELUDE_LIMIT
        && let Some(record) = stream.next()
    {
        metadata.read_pipe_record(&record);
        extension::take_piece(&mut stored, &record, magic.big_endian);
        prelude_size += record.bytes.len() + size_of::<Record>();
        let is_sample = record.kind == kind::SAMPLE;
        prelude.push_back(record);
        if is_sample {
            break;
        }
    }
    stream.replay(prelude);
    metadata.finish();
    Ok(Parts { metadata, streams: vec![stream], size, embedded: Default::default(), stored })
}
