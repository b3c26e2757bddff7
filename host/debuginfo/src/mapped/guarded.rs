//! Mappings whose files may be cut or overwritten while they are read.
//!
//! The recorder cannot be run again, so it must outlive that. A guarded mapping whose file was cut
//! reads as zeros. Whoever has read from one asks afterwards whether its file has changed, and if so
//! drops what it has learnt. The kernel sets a file's time or size before it changes the contents.

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Linkers put the build id within this many bytes of a file's start.
const HEAD_SIZE: usize = 4096;
/// The type `NT_GNU_BUILD_ID` in either byte order, and the name of its note.
const BUILD_ID_NOTES: [&[u8]; 2] = [b"\x03\0\0\0GNU\0", b"\0\0\0\x03GNU\0"];
const COPY_BUFFER_SIZE: usize = 256 << 10;

/// By address. Nothing that is mapped is read under this lock, so the handler of SIGBUS may take it.
static MAPPINGS: Mutex<BTreeMap<usize, Arc<GuardedFile>>> = Mutex::new(BTreeMap::new());

thread_local! {
    static IS_ENABLED: Cell<bool> = const { Cell::new(false) };
}

/// A file's size and modification time. A write changes them; a new name, link or mode does not.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    size: u64,
    written: (i64, i64),
}

impl Stamp {
    pub fn of(status: &Metadata) -> Self {
        Self { size: status.len(), written: (status.mtime(), status.mtime_nsec()) }
    }

    pub fn hash(self) -> u64 {
        FixedState::default().hash_one(self)
    }
}

pub struct GuardedFile {
    file: File,
    mapped_size: usize,
    /// The file's metadata when it was mapped.
    status: Metadata,
    /// Its first bytes at that time.
    head: Vec<u8>,
    has_changed: AtomicBool,
}

impl GuardedFile {
    /// Once true, it stays so.
    pub fn has_changed(&self) -> bool {
        if !self.has_changed.load(Ordering::Relaxed) && !self.is_as_mapped().unwrap_or(false) {
            self.has_changed.store(true, Ordering::Relaxed);
        }
        self.has_changed.load(Ordering::Relaxed)
    }

    fn is_as_mapped(&self) -> io::Result<bool> {
        let (before, now) = (&self.status, self.file.metadata()?);
        let has_same_stamp = Stamp::of(&now) == Stamp::of(before);
        if has_same_stamp
            && (now.ctime(), now.ctime_nsec()) == (before.ctime(), before.ctime_nsec())
        {
            return Ok(true);
        }
        // `touch` sets the time without a write, and `cp -p` sets it back after one. So the first
        // bytes decide, and they outweigh a new time only if they hold a build id.
        let is_in_head = |note: &&[u8]| memchr::memmem::find(&self.head, note).is_some();
        let is_told_by_head = || now.len() == before.len() && BUILD_ID_NOTES.iter().any(is_in_head);
        Ok((has_same_stamp || is_told_by_head()) && read_head(&self.file, now.len())? == self.head)
    }

    /// Copies the file as it was mapped, or fails. It does not read the mapping.
    pub fn copy_to(&self, out: &mut impl Write) -> io::Result<()> {
        let (size, mut buffer) = (self.status.len(), vec![0; COPY_BUFFER_SIZE]);
        for offset in (0..size).step_by(COPY_BUFFER_SIZE) {
            let part = &mut buffer[..(size - offset).min(COPY_BUFFER_SIZE as u64) as usize];
            self.file.read_exact_at(part, offset)?;
            if self.has_changed() {
                return Err(io::Error::other("it has been overwritten"));
            }
            out.write_all(part)?;
        }
        Ok(())
    }
}

fn read_head(file: &File, size: u64) -> io::Result<Vec<u8>> {
    let mut head = vec![0; size.min(HEAD_SIZE as u64) as usize];
    file.read_exact_at(&mut head, 0)?;
    Ok(head)
}

/// Guards all that this thread maps from now on. Each mapping then takes a descriptor.
pub fn enable_in_this_thread() {
    IS_ENABLED.set(true);
}

pub(super) fn add(file: &File, mapping: &[u8]) -> io::Result<()> {
    if IS_ENABLED.get() {
        let status = file.metadata()?;
        let guarded = GuardedFile {
            file: file.try_clone()?,
            mapped_size: mapping.len(),
            head: read_head(file, status.len())?,
            status,
            has_changed: AtomicBool::new(false),
        };
        MAPPINGS.lock().insert(mapping.as_ptr().addr(), guarded.into());
    }
    Ok(())
}

pub(super) fn remove(mapping: &[u8]) {
    MAPPINGS.lock().remove(&mapping.as_ptr().addr());
}

/// The file that these bytes are mapped from, if they are guarded.
pub fn file_of(bytes: &[u8]) -> Option<Arc<GuardedFile>> {
    mapping_at(bytes.as_ptr().addr()).map(|(_, file)| file)
}

/// The start and the file of the guarded mapping that holds an address.
fn mapping_at(address: usize) -> Option<(usize, Arc<GuardedFile>)> {
    let mappings = MAPPINGS.lock();
    let (&start, file) = mappings.range(..=address).next_back()?;
    (address - start < file.mapped_size).then(|| (start, file.clone()))
}

/// For the handler of SIGBUS. Whether the address is in a guarded mapping, and can be read now.
#[allow(unsafe_code)]
pub fn replace_with_zeros(address: usize) -> bool {
    let Some((start, file)) = mapping_at(address) else { return false };
    file.has_changed.store(true, Ordering::Relaxed);
    let first_page = start - start % rustix::param::page_size();
    let size = start + file.mapped_size - first_page;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: these are the pages of one read-only mapping, which the interrupted code has
    // borrowed. They stay readable, and change no more than a writer to the file can change them.
    let mapped = unsafe { libc::mmap(first_page as *mut _, size, libc::PROT_READ, flags, -1, 0) };
    mapped != libc::MAP_FAILED
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mapped::Window;
    use std::time::UNIX_EPOCH;

    #[test]
    fn a_write_is_a_change_and_a_new_time_is_none_if_a_build_id_tells() {
        enable_in_this_thread();
        for (head, is_told) in [(BUILD_ID_NOTES[0], true), (b"no build id", false)] {
            let file = tempfile::tempfile().unwrap();
            file.write_all_at(head, 0).unwrap();
            file.set_len(100_000).unwrap();
            let bytes = Window::map(&file, 0, 100_000).unwrap().bytes();
            let (guarded, mut copy) = (file_of(&bytes[5000..]).unwrap(), Vec::new());
            guarded.copy_to(&mut copy).unwrap();
            assert!(copy == bytes && !guarded.has_changed());
            file.set_modified(UNIX_EPOCH).unwrap();
            assert_eq!(guarded.has_changed(), !is_told);
            file.write_all_at(b"another build", 16).unwrap();
            file.set_modified(UNIX_EPOCH).unwrap();
            assert!(guarded.has_changed() && guarded.copy_to(&mut copy).is_err());
        }
    }
}
