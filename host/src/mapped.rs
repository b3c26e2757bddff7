//! Mapping files into memory.

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

/// Opens a regular file. Opening a FIFO would hang, and opening a device may act on it.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(path)
}

/// The whole of a regular file.
pub fn map_file(path: &Path) -> io::Result<Bytes> {
    let file = open_regular(path)?;
    let size = usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
    Ok(Window::map(&file, 0, size)?.bytes())
}

/// A mapped part of a file. It is unmapped when its last slice is dropped.
#[derive(Clone)]
pub struct Window(Arc<Mmap>);

impl Window {
    #[allow(unsafe_code)]
    pub fn map(file: &File, offset: u64, size: usize) -> io::Result<Self> {
        // SAFETY: the mapping is read-only, and its bytes are bounds-checked like any other input.
        // Another process that rewrites the file changes our results; one that cuts it kills us.
        Ok(Self(Arc::new(unsafe { MmapOptions::new().offset(offset).len(size).map(file)? })))
    }

    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// What is not in the page cache is then read ahead, into huge pages that are cheap to map.
    pub fn expect_sequential_reads(&self) {
        #[cfg(target_os = "linux")]
        for advice in [memmap2::Advice::Sequential, memmap2::Advice::HugePage] {
            // A kernel that does not take the advice only reads more slowly.
            let _ = self.0.advise(advice);
        }
    }

    /// Whether a slice of it is still held.
    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Takes its pages out of our resident memory. They come back from the page cache when read.
    #[allow(unsafe_code)]
    pub fn release_pages(&self) {
        // SAFETY: on a shared, read-only file mapping this advice does not change the contents.
        // If it fails, the pages merely stay.
        #[cfg(unix)]
        let _ = unsafe { self.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

impl AsRef<[u8]> for Window {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
