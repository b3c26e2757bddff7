//! Reading what C passes. Each pointer must be NULL or valid, and NULL is an error where it has no meaning.

use crate::error::{Failure, Result};
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{ptr, slice};

/// No version's structure is larger, so a greater `type_size` was never set.
const MAX_TYPE_SIZE: usize = 4096;

#[cold]
fn is_null(name: &str) -> Failure {
    Failure::invalid_input(format!("{name} is NULL"))
}

#[inline]
pub fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| is_null(name))
}

/// `text` is NULL or ends with a NUL.
pub unsafe fn path<'a>(text: *const c_char) -> Option<&'a Path> {
    if text.is_null() {
        return None;
    }
    // SAFETY: the caller gives a C string.
    Some(OsStr::from_bytes(unsafe { CStr::from_ptr(text) }.to_bytes()).as_ref())
}

/// `start` points to `count` items, unless that is 0.
#[inline]
pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if start.is_null() {
        return Err(is_null(name));
    }
    // SAFETY: the caller gives that many items.
    Ok(unsafe { slice::from_raw_parts(start, count) })
}

/// Reads a structure of the caller's version, which may be shorter or longer than ours.
///
/// `T` starts with its `type_size`, has no padding, and is valid with any bytes. `input` is NULL or
/// has that many bytes.
#[inline]
pub unsafe fn sized<T>(input: *const T, name: &str) -> Result<T> {
    if input.is_null() {
        return Err(is_null(name));
    }
    // SAFETY: every version starts with its size.
    let type_size = unsafe { input.cast::<usize>().read() };
    if type_size == size_of::<T>() {
        // SAFETY: it is a whole `T`.
        return Ok(unsafe { input.read() });
    }
    if !(size_of::<usize>()..=MAX_TYPE_SIZE).contains(&type_size) {
        let message = format!("{name}.type_size is {type_size}: set it to the structure's size");
        return Err(Failure::invalid_input(message));
    }
    // SAFETY: the caller gives that many bytes.
    let bytes = unsafe { slice::from_raw_parts(input.cast::<u8>(), type_size) };
    let (known, newer) = bytes.split_at(type_size.min(size_of::<T>()));
    if newer.iter().any(|&byte| byte != 0) {
        let message = format!("{name} sets a field that this version of libxunwind does not have");
        return Err(Failure::invalid_input(message));
    }
    // SAFETY: a `T` is valid with any bytes, and `known` is no longer than it.
    unsafe {
        let mut value: T = std::mem::zeroed();
        ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut value).cast(), known.len());
        Ok(value)
    }
}
