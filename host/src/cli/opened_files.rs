//! The files that a command has read. They are known only at its end, and its output must replace
//! none of them.

use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::path::Path;
use xunwind_debuginfo::mapped::{identity, observe_inputs};

static OPENED: Mutex<BTreeSet<(u64, u64)>> = Mutex::new(BTreeSet::new());

/// Remembers each file that is opened from now on.
pub fn remember() {
    observe_inputs(|metadata| {
        OPENED.lock().insert(identity(metadata));
    });
}

pub fn contains(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| OPENED.lock().contains(&identity(&metadata)))
}
