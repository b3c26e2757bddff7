//! Functions as plugins see them.

use std::ops::Range;
use xunwind_plugin_api::Function;

/// A function that has no ELF symbol, and so no mode bit and no `st_other`.
pub fn plain_function(range: Range<u64>, name: &[u8]) -> Function<'_> {
    Function { start: range.start, end: range.end, name: name.into(), mode_bit: false, other: 0 }
}
