//! What only the files on disk can tell about a mapping.

use crate::images::module::Module;
use xunwind_debuginfo::jitdump::{JitDump, Placement};
use xunwind_model::address::FileOffset;

pub trait Files: Send {
    /// A module's jitdump, and when each of its functions is in place.
    fn jitdump(&self, module: &Module) -> Option<(JitDump, Vec<Placement>)>;

    /// For the process that was forked at `start_time`.
    fn has_perf_map(&self, pid: u32, start_time: u64) -> bool;

    /// Whether the module has code at this offset.
    fn is_text(&self, module: &Module, offset: FileOffset) -> bool;

    /// Whether the program names the library as one that it needs, which so is never unloaded.
    fn is_needed(&self, program: &Module, library: &Module) -> bool;
}
