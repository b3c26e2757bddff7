//! A recording's samples, one at a time.

use crate::arguments::{self, required};
use crate::error::guard;
use crate::options::{self, xunwind_options};
use crate::owned::{Storage, free};
use crate::stack::{Locations, xunwind_sample};
use std::ffi::c_char;
use std::ptr;
use xunwind::Recording;

/// A perf recording.
pub struct xunwind_recording {
    /// `None` once it is finished.
    samples: Option<Recording>,
    locations: Locations,
    /// What the last call has lent.
    lent: Storage,
}

/// Opens a perf.data file or directory of any architecture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_recording_open(
    path: *const c_char,
    options: *const xunwind_options,
) -> Option<Box<xunwind_recording>> {
    guard(|| {
        // SAFETY: the header asks for valid pointers.
        let (path, options) = unsafe { (arguments::path(path), options::read(options)?) };
        let samples = Some(Recording::open(required(path, "path")?, &options)?);
        let (locations, lent) = Default::default();
        Ok(Some(Box::new(xunwind_recording { samples, locations, lent })))
    })
}

/// Sets `*sample` to the next sample in time order, or to NULL after the last. It returns false only
/// for an error. Damage is no error: it yields every whole sample, and leaves a warning.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_recording_next(
    recording: Option<&mut xunwind_recording>,
    sample: Option<&mut *const xunwind_sample>,
) -> bool {
    guard(|| {
        let sample = required(sample, "sample")?;
        *sample = ptr::null();
        let xunwind_recording { samples, locations, lent } = required(recording, "recording")?;
        lent.clear();
        locations.drop_if_many();
        if let Some(next) = samples.as_mut().and_then(Recording::next) {
            let next = locations.sample(&next, lent);
            *sample = lent.value(next);
        }
        Ok(true)
    })
}

/// Ends the reading, and gives the warnings about the samples that were read. NULL follows the last.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_recording_finish(
    recording: Option<&mut xunwind_recording>,
) -> *const *const c_char {
    guard(|| {
        let xunwind_recording { samples, lent, .. } = required(recording, "recording")?;
        lent.clear();
        Ok(lent.strings(&samples.take().map(Recording::finish).unwrap_or_default()))
    })
}

/// Frees a recording, finished or not.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_recording_free(recording: Option<Box<xunwind_recording>>) {
    free(recording);
}
