//! Just enough of the perf.data format to count, repeat and extract records.
//!
//! Everything streams: a child's peak memory starts from that of the process that spawned it.

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use xunwind_plugin_api::read_uint;

const HEADER_SIZE: usize = 104;
const ATTRS_AT: usize = 24;
const DATA_AT: usize = 40;
const FEATURES_AT: usize = 72;

const EXIT: u64 = 4;
const SAMPLE: u64 = 9;
const MMAP2: u64 = 10;
const FINISHED_ROUND: u64 = 68;
const COMPRESSED: u64 = 81;
const COMPRESSED2: u64 = 83;

const SAMPLE_TIME: u64 = 1 << 2;
/// IDENTIFIER, IP and TID.
const FIELDS_BEFORE_TIME: u64 = 1 << 16 | 0b11;

/// Those, and TIME, ADDR, ID, CPU, PERIOD and STREAM_ID.
const FIELDS_BEFORE_CHAIN: u64 = FIELDS_BEFORE_TIME | 0b11_1100_1100;

/// What a profiler would have of the one process in a recording.
#[derive(Default)]
pub struct Process {
    /// The addresses, the file offset and the path of each executable mapping.
    pub code: Vec<(Range<u64>, u64, PathBuf)>,
    pub mask: u64,
    /// Each sample's registers and stack.
    pub samples: Vec<(Vec<u64>, Vec<u8>)>,
}

impl Process {
    /// The mappings of files, which leaves out the vdso.
    pub fn files(&self) -> impl Iterator<Item = &(Range<u64>, u64, PathBuf)> {
        self.code.iter().filter(|(.., path)| path.is_file())
    }
}

/// A recording in file mode.
pub struct PerfFile {
    path: PathBuf,
    header: [u8; HEADER_SIZE],
}

impl PerfFile {
    pub fn open(path: &Path) -> Result<Self> {
        let mut header = [0; HEADER_SIZE];
        File::open(path)
            .and_then(|mut file| file.read_exact(&mut header))
            .with_context(|| format!("cannot read {}", path.display()))?;
        let file = Self { path: path.to_owned(), header };
        ensure!(
            matches!(&header[..8], b"PERFILE2" | b"2ELIFREP")
                && file.field(8) == HEADER_SIZE as u64,
            "{} is not a recording in file mode",
            path.display()
        );
        Ok(file)
    }

    pub fn samples(&self) -> Result<u64> {
        let mut samples = 0;
        self.for_each_record(|kind, _| {
            samples += u64::from(kind == SAMPLE);
            Ok(())
        })?;
        Ok(samples)
    }

    /// Reads a recording of `perf record --call-graph dwarf` into memory.
    pub fn process(&self) -> Result<Process> {
        let attr = self.read(self.field(ATTRS_AT), 88)?;
        let chain_at = 1 + (self.uint(&attr[24..], 8) & FIELDS_BEFORE_CHAIN).count_ones() as usize;
        let mut process = Process { mask: self.uint(&attr[80..], 8), ..Process::default() };
        self.for_each_record(|kind, record| {
            let word = |index: usize| self.uint(&record[8 * index..], 8);
            if kind == MMAP2 && self.uint(&record[64..], 4) & 4 != 0 {
                let path = std::ffi::CStr::from_bytes_until_nul(&record[72..])?.to_str()?;
                process.code.push((word(2)..word(2) + word(3), word(4), path.into()));
            } else if kind == SAMPLE {
                let registers_at = chain_at + word(chain_at) as usize + 2;
                let size_at = registers_at + process.mask.count_ones() as usize;
                if word(registers_at - 1) != 0 && word(size_at) != 0 {
                    let valid_size = word(size_at + 1 + word(size_at) as usize / 8) as usize;
                    let stack = record[8 * (size_at + 1)..][..valid_size].to_vec();
                    process.samples.push(((registers_at..size_at).map(word).collect(), stack));
                }
            }
            Ok(())
        })?;
        Ok(process)
    }

    /// Writes the recording with its samples `times` over, each round later than the last.
    pub fn repeat(&self, times: u64, output: &Path) -> Result<()> {
        let time_at = self.time_offset()?;
        let mut output = BufWriter::with_capacity(1 << 20, File::create(output)?);
        // The new data follows a whole copy, so the offsets of the attrs and features stay right.
        let start = io::copy(&mut File::open(&self.path)?, &mut output)?.next_multiple_of(8);
        output.seek(SeekFrom::Start(start))?;
        let (mut earliest, mut latest) = (u64::MAX, 0u64);
        for round in 0..times {
            let delay = round * (latest.saturating_sub(earliest) + 1);
            self.for_each_record(|kind, record| {
                if let (SAMPLE, Some(at)) = (kind, time_at) {
                    let field = record.get_mut(at..at + 8).context("a sample is cut short")?;
                    let time = self.uint(field, 8);
                    (earliest, latest) = (time.min(earliest), time.max(latest));
                    field.copy_from_slice(&self.bytes(time + delay));
                }
                if matches!(kind, SAMPLE | FINISHED_ROUND) || (round == 0 && kind != EXIT) {
                    output.write_all(record)?;
                }
                Ok(())
            })?;
            let round_end =
                if self.big_endian() { FINISHED_ROUND << 32 | 8 } else { FINISHED_ROUND | 8 << 48 };
            output.write_all(&self.bytes(round_end))?;
        }
        let size = output.stream_position()? - start;
        let features: u32 = self.header[FEATURES_AT..].iter().map(|byte| byte.count_ones()).sum();
        output.write_all(&self.read(self.data_end(), 16 * features as usize)?)?;
        output.seek(SeekFrom::Start(DATA_AT as u64))?;
        output.write_all([self.bytes(start), self.bytes(size)].as_flattened())?;
        Ok(output.flush()?)
    }

    /// Writes the compressed records as the plain zstd file that they make up.
    pub fn extract_zstd(&self, output: &Path) -> Result<()> {
        let mut output = BufWriter::new(File::create(output)?);
        self.for_each_record(|kind, record| {
            let payload = match kind {
                COMPRESSED => &record[8..],
                COMPRESSED2 => &record[16..][..self.uint(&record[8..], 8) as usize],
                _ => &[],
            };
            Ok(output.write_all(payload)?)
        })?;
        // perf never ends its frame: this is an empty last block.
        output.write_all(&[1, 0, 0])?;
        Ok(output.flush()?)
    }

    fn for_each_record(&self, mut visit: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<()> {
        let mut input = BufReader::with_capacity(1 << 20, File::open(&self.path)?);
        let mut position = input.seek(SeekFrom::Start(self.field(DATA_AT)))?;
        let mut record = vec![0; 1 << 16];
        while position < self.data_end() {
            input.read_exact(&mut record[..8])?;
            let size = self.uint(&record[6..], 2) as usize;
            ensure!(size >= 8, "{} has a damaged record at {position}", self.path.display());
            input.read_exact(&mut record[8..size])?;
            visit(self.uint(&record, 4), &mut record[..size])?;
            position += size as u64;
        }
        Ok(())
    }

    /// Where a sample of the first event has its time.
    fn time_offset(&self) -> Result<Option<usize>> {
        let sample_type = self.uint(&self.read(self.field(ATTRS_AT) + 24, 8)?, 8);
        let before = (sample_type & FIELDS_BEFORE_TIME).count_ones() as usize;
        Ok((sample_type & SAMPLE_TIME != 0).then_some(8 + 8 * before))
    }

    fn read(&self, offset: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        File::open(&self.path)?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn data_end(&self) -> u64 {
        self.field(DATA_AT).saturating_add(self.field(DATA_AT + 8))
    }

    fn field(&self, at: usize) -> u64 {
        self.uint(&self.header[at..], 8)
    }

    fn big_endian(&self) -> bool {
        self.header[0] == b'2'
    }

    fn uint(&self, bytes: &[u8], size: usize) -> u64 {
        read_uint(bytes, size, self.big_endian()).unwrap_or(0)
    }

    fn bytes(&self, value: u64) -> [u8; 8] {
        if self.big_endian() { value.to_be_bytes() } else { value.to_le_bytes() }
    }
}
