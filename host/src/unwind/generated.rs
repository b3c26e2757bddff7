//! Whether a sample in generated code has a frame, when neither CFI nor analysis says.
//!
//! The frame pointer skips the caller of a function that has not built its frame yet, or has
//! released it. The return address is then where the call left it, but a stale one may lie there too.

use super::site::Site;
use crate::images::Images;

/// JIT compilers have built their frames this far into a function, and hardly used them yet.
const PROLOGUE_SIZE: u64 = 32;

/// Without bounds, a link that points this close to a sample is taken to be in its function.
const FUNCTION_SIZE: u64 = 4096;

pub enum Verdict {
    /// It is the return address.
    Caller,
    /// It is left over, and the function has a frame.
    Stale,
    /// Either answer may be wrong.
    Doubtful,
}

/// Judges a code address that was found where the call to `sampled` has left its return address.
pub fn judge(sampled: &Site, found: &Site, is_link_register: bool, images: &Images) -> Verdict {
    let start = function_start(sampled, images);
    let is_in_same_function = sampled.module.id == found.module.id
        && match start {
            Some(_) => start == function_start(found, images),
            None => sampled.offset.abs_diff(found.offset) <= FUNCTION_SIZE,
        };
    match start.map(|start| sampled.offset.wrapping_sub(start)) {
        Some(0) => Verdict::Caller,
        _ if is_link_register && is_in_same_function => Verdict::Stale,
        Some(..PROLOGUE_SIZE) => Verdict::Caller,
        _ => Verdict::Doubtful,
    }
}

/// As an offset in the module.
fn function_start(site: &Site, images: &Images) -> Option<u64> {
    match site.place(images) {
        Some((binary, address)) => {
            let start = binary.function_at(address)?.start;
            Some(site.offset.wrapping_sub(address.wrapping_sub(start)))
        }
        None => Some(images.perf_map(&site.module)?.at(site.offset).first()?.1),
    }
}
