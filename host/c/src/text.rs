//! Text for C.

use std::ffi::CString;

/// The text up to its first NUL.
pub fn c_string(text: &[u8]) -> CString {
    CString::new(text.split(|&byte| byte == 0).next().unwrap_or_default()).unwrap_or_default()
}
