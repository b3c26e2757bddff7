//! When the functions of each jitdump appear in their process.

use super::files::Files;
use super::tree::Mapping;
use crate::images::module::Module;
use crate::runtimes::jit::NameTest;
use std::collections::BTreeMap;
use std::sync::Arc;
use xunwind_debuginfo::jitdump::{Placement, RELEASE_INTERVAL};
use xunwind_model::address::{FileOffset, ProcessAddress};

#[derive(Default)]
pub struct JitSchedule {
    /// By the time of each dump's next placement, and its module's id.
    waiting: BTreeMap<(u64, u32), Playback>,
}

/// The functions of one jitdump that have not been put in place yet.
struct Playback {
    pid: u32,
    module: Arc<Module>,
    /// The latest first.
    placements: Vec<Placement>,
}

impl JitSchedule {
    /// `module` is a jitdump that `pid` has just announced by mapping it. With `only`, the functions
    /// whose names fail that test are left out.
    pub fn announce(
        &mut self,
        pid: u32,
        module: &Arc<Module>,
        files: &dyn Files,
        only: Option<NameTest>,
    ) {
        if module.jitdump.get().is_some() {
            return;
        }
        let Some((dump, mut placements)) = files.jitdump(module) else { return };
        if let Some(is_wanted) = only {
            placements.retain(|placement| is_wanted(dump.function(placement.function).name));
        }
        placements.sort_by_key(|placement| placement.time);
        placements.reverse();
        if module.jitdump.set(Arc::new(dump)).is_ok() {
            self.wait(Playback { pid, module: module.clone(), placements });
        }
    }

    fn wait(&mut self, playback: Playback) {
        if let Some(next) = playback.placements.last() {
            self.waiting.insert((next.time, playback.module.id), playback);
        }
    }

    #[inline]
    pub fn is_due(&self, time: u64) -> bool {
        self.waiting.first_key_value().is_some_and(|((due, _), _)| *due <= time)
    }

    /// The next function that is in place by `time`, and its process.
    pub fn next_due(&mut self, time: u64) -> Option<(u32, Mapping)> {
        if !self.is_due(time) {
            return None;
        }
        let (_, mut playback) = self.waiting.pop_first()?;
        let (pid, module) = (playback.pid, playback.module.clone());
        let Placement { address, function, .. } = playback.placements.pop()?;
        let dump = module.jitdump.get()?;
        if playback.placements.len() % RELEASE_INTERVAL == 0 {
            dump.release_pages();
        }
        self.wait(playback);
        let function = dump.function(function).range();
        let range = ProcessAddress(address).span(function.end - function.start);
        Some((pid, Mapping { range, offset: FileOffset(function.start), module }))
    }

    /// The process runs another program from now on.
    pub fn cancel(&mut self, pid: u32) {
        self.waiting.retain(|_, playback| playback.pid != pid);
    }
}
