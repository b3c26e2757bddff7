//! Reading perf.data: files, pipes and directories, in either byte order.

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

use crate::archive;
use crate::description::embedded::Embedded;
use crate::description::{Attachments, Description, KeptFiles};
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
use xunwind_model::text::input_name;

pub use batch::{Batch, Entry, SampleRecord};
pub use order::Records;
pub use replay::Replay;
pub use sequencer::Sequencer;

/// Events and features must come within this many bytes of a pipe's start.
const PIPE_PRELUDE_LIMIT: usize = 64 << 20;

/// An open recording: what it says about itself, and its records in time order.
pub struct Recording {
    /// As messages call it.
    pub name: String,

    pub metadata: Metadata,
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
        let parts = match is_stdin {
            true => open_reader(std::io::stdin()),
            false if path.is_dir() => open_directory(path),
            false if path.ends_with("data") && path.with_file_name("data.0").is_file() => {
                open_directory(&path.with_file_name("."))
            }
            false if archive::is_tarball(path) => open_archive(path, &mut attachments),
            false => open_file(path),
        };
        let Parts { metadata, streams, size, embedded, mut kept } = parts.context(name.clone())?;
        if metadata.events.is_empty() {
            bail!("{name}: the recording describes no event");
        }
        let records = Records::new(TimeOrder::new(streams), &metadata);
        attachments.look_around(path);
        attachments.kernel_release = metadata.text_feature(feature::OSRELEASE);
        attachments.host = metadata.text_feature(feature::HOSTNAME);
        attachments.reference_time = metadata.reference_time();
        attachments.embedded = Arc::new(embedded.named(&name));
        kept.recording = name.clone().into();
        attachments.kept = Arc::new(kept);
        Ok(Self { name, attachments, metadata, records, size })
    }

    pub fn description(&self) -> Description {
        self.metadata.description(self.attachments.clone())
    }
}

struct Parts {
    metadata: Metadata,
    streams: Vec<Stream>,
    size: Option<u64>,
    embedded: Embedded,
    kept: KeptFiles,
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
        names.extend(number.map(|number| (number, entry.path())));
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
    match file.metadata()?.is_file() {
        true => open_seekable(file),
        false => open_reader(file),
    }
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
    let mut kept = KeptFiles::default();
    if metadata.events.first().and_then(Extension::of) == Some(Extension::StopReasonsAndKeptFiles) {
        kept = collect_kept_files(stream_of(file.try_clone()?), magic.big_endian);
    }
    let mut stream = stream_of(file);
    stream.replay(simpleperf::initial_records(&metadata));
    stream.header_damage = damage;
    Ok(Parts { metadata, streams: vec![stream], size, embedded, kept })
}

fn collect_kept_files(mut records: Stream, big_endian: bool) -> KeptFiles {
    let mut kept = KeptFiles::default();
    records.skips_compressed = true;
    loop {
        while let Some(record) = records.next() {
            extension::take_piece(&mut kept, &record, big_endian);
        }
        let goes_on = records.skip_hole(&|_| None);
        if records.is_cut || records.damage.is_some() || !records.holes.is_empty() {
            kept.note_loss();
        }
        if !goes_on {
            return kept;
        }
    }
}

fn open_reader(mut reader: impl Read + AsFd + Send + 'static) -> Result<Parts> {
    // In the usual 64 KiB, writer and reader mostly wait for each other. A refusal costs only time.
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&reader, 1 << 20);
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
    let mut kept = KeptFiles::default();
    while prelude_size < PIPE_PRELUDE_LIMIT
        && let Some(record) = stream.next()
    {
        metadata.learn_from(&record);
        extension::take_piece(&mut kept, &record, magic.big_endian);
        prelude_size += record.bytes.len() + size_of::<Record>();
        let is_sample = record.kind == kind::SAMPLE;
        prelude.push_back(record);
        if is_sample {
            break;
        }
    }
    stream.replay(prelude);
    metadata.finish();
    Ok(Parts { metadata, streams: vec![stream], size, embedded: Default::default(), kept })
}
