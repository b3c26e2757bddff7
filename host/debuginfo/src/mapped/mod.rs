//! Mapping files into memory.

pub mod guarded;

use crate::limits;
use bytes::Bytes;
use foldhash::fast::FixedState;
use memmap2::{Mmap, MmapOptions};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::hash::BuildHasher;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

/// A file up to this size is copied, which is faster, and spares one of a process's 65,530 mappings.
pub const MAX_COPIED_SIZE: u64 = 64 << 10;

/// With a page that is read, Linux maps the rest of its folio, which may be this large.
const FAULT_AROUND_SIZE: usize = 2 << 20;

static INPUT_OBSERVER: OnceLock<fn(&Metadata)> = OnceLock::new();
/// The files that are mapped whole, by address, each with its [revision](revision_of).
static WHOLE_FILES: Mutex<BTreeMap<usize, (WatchedWindow, u64)>> = Mutex::new(BTreeMap::new());

/// Has `observer` told of each file that is opened from now on. Nothing is remembered here.
pub fn observe_inputs(observer: fn(&Metadata)) {
    INPUT_OBSERVER.get_or_init(|| observer);
}

/// What all the names of one file have in common.
pub fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// Tells the observer of a file that is opened by other means than [`open_regular`].
pub fn note_input(path: &Path) {
    if let Some(observer) = INPUT_OBSERVER.get()
        && let Ok(metadata) = fs::metadata(path)
    {
        observer(&metadata);
    }
}

/// Opens a regular file. Opening a FIFO would hang, and opening a device may act on it.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    if let Some(observer) = INPUT_OBSERVER.get() {
        observer(&metadata);
    }
    File::open(path)
}

/// The whole of a regular file.
pub fn map_file(path: &Path) -> io::Result<Bytes> {
    map_whole(&open_regular(path)?)
}

/// The same for a file that has just been opened.
pub fn map_whole(file: &File) -> io::Result<Bytes> {
    let status = file.metadata()?;
    let size = status.len();
    if size <= MAX_COPIED_SIZE {
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut bytes)?;
        return Ok(bytes.into());
    }
    let window = Window::map(file, 0, size.try_into().map_err(io::Error::other)?)?;
    let changed = (status.ctime(), status.ctime_nsec());
    let revision = FixedState::default().hash_one((identity(&status), size, changed));
    WHOLE_FILES.lock().insert(window.as_ref().as_ptr().addr(), (window.watch(), revision));
    Ok(window.bytes())
}

/// A number that differs for another file, and after any write, if the bytes are of a file that is mapped whole.
pub fn revision_of(bytes: &[u8]) -> Option<u64> {
    whole_file_with(bytes).map(|(_, _, revision)| revision)
}

/// Takes these bytes out of our resident memory, if they are of a file that is mapped whole.
pub fn release_pages_of(bytes: &[u8]) {
    if let Some((window, offset, _)) = whole_file_with(bytes) {
        let end = (offset + bytes.len() + FAULT_AROUND_SIZE).min(window.as_ref().len());
        window.0.release_range(offset.saturating_sub(FAULT_AROUND_SIZE)..end);
    }
}

/// Its mapping, the offset of the bytes in that, and its revision.
fn whole_file_with(bytes: &[u8]) -> Option<(Window, usize, u64)> {
    let address = bytes.as_ptr().addr();
    // The lock is let go first, since dropping the last hold on a mapping takes it too.
    let (window, offset, revision) = {
        let files = WHOLE_FILES.lock();
        let (start, (window, revision)) = files.range(..=address).next_back()?;
        (window.get()?, address - start, *revision)
    };
    (offset < window.as_ref().len()).then_some((window, offset, revision))
}

/// A mapped part of a file. It is unmapped when its last slice is dropped.
#[derive(Clone)]
pub struct Window(Arc<MappedPages>);

struct MappedPages(Mmap);

impl Window {
    #[allow(unsafe_code)]
    pub fn map(file: &File, offset: u64, size: usize) -> io::Result<Self> {
        // SAFETY: the mapping is read-only, and its bytes are bounds-checked like any other input.
        // Another process that rewrites the file changes our results; one that cuts it raises
        // SIGBUS, which the program reports, or survives if the mapping is guarded.
        let map = unsafe { MmapOptions::new().offset(offset).len(size).map(file) }
            .map_err(limits::check)?;
        guarded::add(file, &map)?;
        limits::MAPPED_FILES.fetch_add(1, Ordering::Relaxed);
        Ok(Self(Arc::new(MappedPages(map))))
    }

    /// The whole of a regular file, however small.
    pub fn of_file(path: &Path) -> io::Result<Self> {
        let file = open_regular(path)?;
        Self::map(&file, 0, file.metadata()?.len().try_into().map_err(io::Error::other)?)
    }

    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// What is not in the page cache is then read ahead, into huge pages that are cheap to map.
    pub fn expect_sequential_reads(&self) {
        #[cfg(target_os = "linux")]
        for advice in [memmap2::Advice::Sequential, memmap2::Advice::HugePage] {
            // A kernel that does not take the advice only reads more slowly.
            let _ = self.0.0.advise(advice);
        }
    }

    pub fn watch(&self) -> WatchedWindow {
        WatchedWindow(Arc::downgrade(&self.0))
    }

    /// Takes its pages out of our resident memory. They come back from the page cache when read.
    pub fn release_pages(&self) {
        self.0.release_pages();
    }
}

impl MappedPages {
    fn release_pages(&self) {
        self.release_range(0..self.0.len());
    }

    /// The range must lie within the mapping.
    #[allow(unsafe_code)]
    fn release_range(&self, range: Range<usize>) {
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: on a shared, read-only file mapping this advice does not change the contents.
        // If it fails, the pages merely stay.
        #[cfg(unix)]
        let _ = unsafe { self.0.unchecked_advise_range(advice, range.start, range.len()) };
    }
}

impl Drop for MappedPages {
    /// `munmap` would do this too, but under a lock that stops other threads from mapping.
    fn drop(&mut self) {
        guarded::remove(&self.0);
        WHOLE_FILES.lock().remove(&self.0.as_ptr().addr());
        self.release_pages();
        limits::MAPPED_FILES.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Does not keep a window mapped, so the cost of unmapping falls on whoever drops its last slice.
pub struct WatchedWindow(Weak<MappedPages>);

impl WatchedWindow {
    pub fn is_mapped(&self) -> bool {
        self.0.strong_count() > 0
    }

    pub fn get(&self) -> Option<Window> {
        self.0.upgrade().map(Window)
    }
}

impl AsRef<[u8]> for Window {
    fn as_ref(&self) -> &[u8] {
        &self.0.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_small_files_can_be_held_than_a_process_has_mappings() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "code").unwrap();
        let held: io::Result<Vec<_>> = (0..70_000).map(|_| map_file(file.path())).collect();
        assert_eq!(held.unwrap()[69_999], "code");
    }
}
