//! The names of the files that `record --switch-output` writes.
//!
//! As with perf, the file that is being written has the name that was asked for, and a finished one
//! has a timestamp added to that.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// From the year down to hundredths of a second.
const TIMESTAMP_DIGITS: usize = 16;

/// The name that was asked for, if this is the name of a finished file.
pub fn stem_of(name: &OsStr) -> Option<&OsStr> {
    let digits = Path::new(name).extension()?.as_encoded_bytes();
    let is_timestamp = digits.len() == TIMESTAMP_DIGITS && digits.iter().all(u8::is_ascii_digit);
    Path::new(name).file_stem().filter(|_| is_timestamp)
}

/// The build-id cache that belongs to a file, finished or not. It is hidden so that `perf.data*`
/// matches only recordings.
pub fn cache_beside(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?;
    let parts = [".".as_ref(), stem_of(name).unwrap_or(name), ".debug".as_ref()];
    Some(path.with_file_name(OsString::from_iter(parts)))
}
