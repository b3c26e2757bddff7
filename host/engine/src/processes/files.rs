//! What only the files on disk can tell about a mapping.

use crate::images::module::Module;
use xunwind_debuginfo::jitdump::{JitDump, Placement};
use xunwind_model::address::FileOffset;

pub trait Files: Send {
    /// A module's jitdump, and when each of its functions is in place.
    fn jitdump(&self, module: &Module) -> Option<(JitDump, Vec<Placement>)>;

    /// Whether the process that was forked at `start_time` has a perf map of its own.
    fn has_perf_map(&self, pid: u32, start_time: u64) -> bool;

    /// Whether the module has code at this offset.
    fn is_text(&self, module: &Module, offset: FileOffset) -> bool;

    /// Whether the program has a `DT_NEEDED` entry for the library, which then is never unloaded.
    fn is_needed(&self, program: &Module, library: &Module) -> bool;
}
