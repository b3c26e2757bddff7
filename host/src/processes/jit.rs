//! When the functions of each jitdump appear in their process.

use super::{Mapping, Module};
use crate::address::{FileOffset, ProcessAddress};
use crate::sources::jitdump::{JitDump, Placement};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

/// Finds a jitdump by its recorded path. With it comes whether its clock is the recording's.
pub type DumpFinder = Box<dyn Fn(&Path) -> Option<(JitDump, bool)> + Send>;

#[derive(Default)]
pub struct JitSchedule {
    pub find_dump: Option<DumpFinder>,
    /// By the time of each dump's next placement, and its module's id.
    waiting: BTreeMap<(u64, u32), Playback>,
}

struct Playback {
    pid: u32,
    module: Arc<Module>,
    /// The latest first.
    placements: Vec<Placement>,
}

impl JitSchedule {
    /// `module` is a jitdump that `pid` has just announced by mapping it.
    pub fn announce(&mut self, pid: u32, module: &Arc<Module>) -> Option<()> {
        if module.jitdump.get().is_some() {
            return None;
        }
        let (dump, is_timed) = self.find_dump.as_ref()?(&module.path)?;
        let mut placements = if is_timed { dump.placements.clone() } else { undisputed(&dump) };
        placements.sort_by_key(|placement| placement.time);
        placements.reverse();
        module.jitdump.set(Arc::new(dump)).ok()?;
        self.wait(Playback { pid, module: module.clone(), placements });
        Some(())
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
        let mut playback = self.waiting.first_entry().filter(|it| it.key().0 <= time)?.remove();
        let (pid, module) = (playback.pid, playback.module.clone());
        let Placement { address, function, .. } = playback.placements.pop()?;
        self.wait(playback);
        let function = module.jitdump.get()?.functions[function].range();
        let range = ProcessAddress(address).span(function.end - function.start);
        Some((pid, Mapping { range, offset: FileOffset(function.start), module }))
    }

    /// The process runs another program from now on.
    pub fn cancel(&mut self, pid: u32) {
        self.waiting.retain(|_, playback| playback.pid != pid);
    }
}

/// Without a common clock, only code that had its addresses to itself is known, from the start.
pub fn undisputed(dump: &JitDump) -> Vec<Placement> {
    let function = |placement: &Placement| &dump.functions[placement.function];
    let end = |it: &Placement| it.address.saturating_add(function(it).code.len() as u64);
    let mut all = dump.placements.clone();
    all.sort_by_key(|placement| placement.address);
    all.dedup_by(|a, b| {
        let (one, other) = (function(a), function(b));
        a.address == b.address && one.name == other.name && one.code == other.code
    });
    let mut covered_to = 0;
    let alone = all.iter().enumerate().filter(|(index, placement)| {
        let is_clear_below = covered_to <= placement.address;
        covered_to = covered_to.max(end(placement));
        is_clear_below && all.get(index + 1).is_none_or(|next| end(placement) <= next.address)
    });
    alone.map(|(_, placement)| Placement { time: 0, ..*placement }).collect()
}
