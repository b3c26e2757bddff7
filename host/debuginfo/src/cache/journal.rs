//! A file of the cache that runs add small values to, as they work them out.
//!
//! A record is a checksum, a size, a key and a value. One run at a time appends, and any may read.

use super::{Cache, log_failure};
use crate::compression::crc32;
use crate::mapped::open_regular;
use foldhash::HashMap;
use parking_lot::Mutex;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::SystemTime;
use xunwind_model::wire::Cursor;

/// Each run reads all of a journal. One that has grown to this size is begun again.
const MAX_SIZE: u64 = 24 << 20;
/// How much is appended between two looks at the size of the cache.
const STEP: u64 = 256 << 10;
/// Each look leaves this much room, since several journals grow at a time.
const RESERVE: u64 = 32 * STEP;

pub(crate) struct Journal {
    cache: Cache,
    path: PathBuf,
    /// What earlier runs have written.
    bytes: Vec<u8>,
    values: HashMap<u64, Range<usize>>,
    writer: Mutex<Writer>,
}

#[derive(Default)]
struct Writer {
    file: Option<File>,
    /// How much may be appended before the next look.
    allowance: u64,
    has_stopped: bool,
}

impl Journal {
    pub fn open(cache: &Cache, name: &str) -> Self {
        let mut journal = Self {
            cache: cache.clone(),
            path: cache.path_of(name),
            bytes: Vec::new(),
            values: HashMap::default(),
            writer: Mutex::default(),
        };
        if let Err(error) = journal.read() {
            log_failure("read", &journal.path, &error);
        }
        journal
    }

    pub fn get(&self, key: u64) -> Option<&[u8]> {
        Some(&self.bytes[self.values.get(&key)?.clone()])
    }

    /// Only later runs see it.
    pub fn append(&self, key: u64, value: &[u8]) {
        let body = [&(value.len() as u32).to_le_bytes()[..], &key.to_le_bytes(), value].concat();
        let record = [&crc32(&body).to_le_bytes()[..], &body].concat();
        let mut writer = self.writer.lock();
        if !writer.has_stopped
            && let Err(error) = self.write(&mut writer, &record)
        {
            log_failure("write", &self.path, &error);
            writer.has_stopped = true;
        }
    }

    fn read(&mut self) -> io::Result<()> {
        self.cache.check_privacy()?;
        let file = open_regular(&self.path)?;
        self.bytes.reserve_exact(file.metadata()?.len().min(MAX_SIZE) as usize);
        (&file).take(MAX_SIZE).read_to_end(&mut self.bytes)?;
        let mut start = 0;
        while let Some((key, value)) = record_at(&self.bytes, start) {
            start = value.end;
            self.values.insert(key, value);
        }
        // Nothing that is appended after damage could be read.
        if start < self.bytes.len() || start as u64 >= MAX_SIZE {
            return fs::remove_file(&self.path);
        }
        file.set_modified(SystemTime::now())
    }

    fn write(&self, writer: &mut Writer, record: &[u8]) -> io::Result<()> {
        let size = record.len() as u64;
        let file = match &mut writer.file {
            Some(file) => file,
            none => none.insert(self.open_to_append()?),
        };
        if writer.allowance < size {
            if file.metadata()?.len() >= MAX_SIZE || size > RESERVE / 2 {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            self.cache.shrink_to(self.cache.max_size.saturating_sub(RESERVE))?;
            writer.allowance = STEP.max(size);
        }
        writer.allowance -= size;
        file.write_all(record)
    }

    fn open_to_append(&self) -> io::Result<File> {
        self.cache.create()?;
        // Opening a FIFO would otherwise wait for a reader.
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
        let mut options = OpenOptions::new();
        let file =
            options.append(true).create(true).mode(0o600).custom_flags(flags).open(&self.path)?;
        // Concurrent runs mostly work out the same values, and would fill the journal with copies.
        file.try_lock()?;
        Ok(file)
    }
}

/// Its key and where its value is, unless it is damaged.
fn record_at(bytes: &[u8], start: usize) -> Option<(u64, Range<usize>)> {
    let mut input = Cursor::new(bytes, false).at(start);
    let (checksum, body) = (input.u32()?, input.rest);
    let (size, key) = (input.u32()?, input.u64()?);
    let value = input.bytes(size.into())?;
    let end = bytes.len() - input.rest.len();
    let is_whole = crc32(&body[..body.len() - input.rest.len()]) == checksum;
    is_whole.then(|| (key, end - value.len()..end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_precedes_damage_is_read_and_the_journal_is_begun_again() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::new(home.path().join("cache"));
        let first = Journal::open(&cache, "j");
        first.append(1, b"one");
        first.append(2, b"two");
        let mut bytes = fs::read(&first.path).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(&first.path, bytes).unwrap();
        let second = Journal::open(&cache, "j");
        assert_eq!([second.get(1), second.get(2)], [Some(&b"one"[..]), None]);
        second.append(2, b"two");
        assert_eq!(Journal::open(&cache, "j").get(2).unwrap(), b"two");
    }

    #[test]
    fn journals_that_grow_together_keep_the_cache_within_its_bound() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache { folder: home.path().join("cache"), max_size: RESERVE + STEP };
        let journals = ["a", "b", "c"].map(|name| Journal::open(&cache, name));
        for key in 0..60 {
            for journal in &journals {
                journal.append(key, &[0; 64 << 10]);
            }
            let files = fs::read_dir(&cache.folder).unwrap();
            let size: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
            assert!(size <= cache.max_size && (key > 0 || size > 0), "{size}");
        }
    }
}
