//! Which binaries to go on holding when no process maps them.
//!
//! Each takes memory, and its file keeps its disk space even if it is deleted. But some programs,
//! such as compilers, are started again and again, and are slow to read each time.

use crate::images::{Binary, Images};
use crate::processes::{Module, ModuleId, Processes};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

/// The most that is held of the files that nothing maps, beside those that are spared.
const MAX_UNMAPPED_BYTES: u64 = 64 << 20;

/// Of the binaries that came back after they were dropped, this many are spared, the largest first.
const MAX_SPARED: usize = 8;
/// They are spared for this long after they were last mapped.
const SPARED_TIME: Duration = Duration::from_secs(60);
const REMEMBERED_DROPS: usize = 256;

/// A review looks at every mapping, so it is rare. There is one when this much has been opened.
const REVIEW_BYTES: u64 = 16 << 20;
/// There is also one when a process exits, unless the last was more recent than this.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

/// Stands for a binary across resets.
type Key = u64;

#[derive(Default)]
pub struct Retention {
    /// The binaries that resets have dropped, the latest last.
    dropped: VecDeque<Key>,
    /// When each binary that has come back was last seen mapped.
    recurring: HashMap<Key, Instant>,
    reviewed: Option<Instant>,
    /// [`Images::opened_bytes`] at the last review.
    reviewed_bytes: u64,
    /// What the last review found unmapped, and the next reset will keep all the same.
    spared: Vec<ModuleId>,
    /// What the last review found unmapped, and the next reset will drop.
    unspared: Vec<Unmapped>,
}

struct Unmapped {
    module: ModuleId,
    key: Key,
    size: u64,
}

impl Retention {
    #[inline]
    pub fn is_due(&self, images: &Images) -> bool {
        images.opened_bytes() > self.reviewed_bytes + REVIEW_BYTES
    }

    pub fn is_due_after_exit(&self) -> bool {
        self.reviewed.is_none_or(|reviewed| reviewed.elapsed() >= REVIEW_INTERVAL)
    }

    /// Sorts the binaries that nothing maps into those to spare and those to drop.
    pub fn review(&mut self, images: &Images, processes: &Processes) {
        let (mapped, now) = (processes.mapped_modules(), Instant::now());
        self.recurring.retain(|_, last_mapped| now - *last_mapped < SPARED_TIME);
        let mut unmapped = Vec::new();
        for (module, binary) in images.opened() {
            let (key, is_mapped) = (key_of(module, binary), mapped.contains(&module.id));
            let has_come_back = self.dropped.contains(&key);
            if has_come_back {
                self.dropped.retain(|other| *other != key);
            }
            if has_come_back || (is_mapped && self.recurring.contains_key(&key)) {
                self.recurring.insert(key, now);
            }
            if !is_mapped {
                unmapped.push(Unmapped {
                    module: module.id,
                    key,
                    size: binary.file.bytes.len() as u64,
                });
            }
        }
        unmapped.sort_by_key(|binary| Reverse(binary.size));
        self.spared.clear();
        self.unspared.clear();
        for binary in unmapped {
            if self.spared.len() < MAX_SPARED && self.recurring.contains_key(&binary.key) {
                self.spared.push(binary.module);
            } else {
                self.unspared.push(binary);
            }
        }
        self.reviewed = Some(now);
        self.reviewed_bytes = images.opened_bytes();
    }

    pub fn holds_too_much(&self) -> bool {
        self.unspared.iter().map(|binary| binary.size).sum::<u64>() > MAX_UNMAPPED_BYTES
    }

    pub fn spared(&self) -> &[ModuleId] {
        &self.spared
    }

    /// The binaries that were not spared are gone, and `images` has the others.
    pub fn note_reset(&mut self, images: &Images) {
        // The largest come last, and so are remembered longest.
        self.dropped.extend(self.unspared.drain(..).rev().map(|binary| binary.key));
        self.dropped.drain(..self.dropped.len().saturating_sub(REMEMBERED_DROPS));
        self.spared.clear();
        self.reviewed_bytes = images.opened_bytes();
    }
}

fn key_of(module: &Module, binary: &Binary) -> Key {
    let file = &binary.file;
    FixedState::default().hash_one((module.file_key(), &file.build_id, file.bytes.len()))
}

#[cfg(test)]
mod tests {
    use crate::description::Description;
    use crate::engine::{Live, Settings};
    use crate::plugins::Plugins;
    use bytes::Bytes;
    use xunwind_debuginfo::elf::ElfFile;
    use xunwind_model::address::ProcessAddress;
    use xunwind_model::change::{Change, Mmap};

    const MIB: usize = 1 << 20;

    /// Runs a program of this size to its end. Returns whether its file had to be opened.
    fn run(live: &mut Live, name: &str, bytes: Bytes) -> bool {
        let start = ProcessAddress(0x1000);
        live.apply(Change::Mmap(Mmap::code(1, start.span(4096), name.as_bytes())), 1);
        let module = &live.processes().space(1).unwrap().find(start).unwrap().module;
        let images = live.engine().images();
        let is_new = !images.is_open(module);
        images.provide(module, Ok(ElfFile { bytes, ..ElfFile::default() }.into()));
        assert!(images.binary(module).is_ok());
        live.forget(1);
        is_new
    }

    #[test]
    fn ended_programs_are_dropped_by_their_size_and_a_compiler_stays() {
        let plugins = Plugins::built_in().unwrap().into();
        let mut live = Live::new(Description::default(), plugins, Settings::default()).unwrap();
        let zeros = Bytes::from(vec![0; 150 * MIB]);
        let (mut compiler_opens, mut resets) = (0, 0);
        for build in 0..200 {
            compiler_opens += usize::from(run(&mut live, "/gone/compiler", zeros.clone()));
            resets += usize::from(std::mem::take(&mut live.has_unreported_reset));
            run(&mut live, &format!("/gone/test{build}"), zeros.slice(..5 * MIB));
            resets += usize::from(std::mem::take(&mut live.has_unreported_reset));
            assert!(live.engine().images().opened_bytes() as usize <= (150 + 64 + 16 + 5) * MIB);
        }
        assert_eq!(compiler_opens, 2);
        assert!((1..=20).contains(&resets), "{resets}");
    }
}
