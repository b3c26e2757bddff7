//! Things that the user should know, though the work goes on.

use parking_lot::Mutex;
use std::collections::BTreeSet;

/// Each distinct warning is kept once, and their order does not depend on the threads' timing.
#[derive(Default)]
pub struct Warnings(Mutex<BTreeSet<String>>);

impl Warnings {
    pub fn add(&self, warning: impl Into<String>) {
        self.0.lock().insert(warning.into());
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut *self.0.lock()).into_iter().collect()
    }
}
