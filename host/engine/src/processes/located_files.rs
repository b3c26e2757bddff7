//! Answering the questions that following a process raises about its files.

use super::{Files, Module, ModuleId, ModuleKind, perf_map_name};
use crate::description::Description;
use crate::images::Locator;
use object::elf;
use std::sync::Arc;
use xunwind_debuginfo::elf::{ElfFile, Segment};
use xunwind_debuginfo::jitdump::{JitDump, Placement};
use xunwind_model::address::FileOffset;
use xunwind_model::memo::Memo;
use xunwind_model::text::printable_path;

/// A mapping starts at a page boundary, which may lie this far before its segment.
const LARGEST_PAGE_SIZE: u64 = 64 << 10;

/// In nanoseconds. Most runtimes write their first function this close to mapping their jitdump.
const MAX_START_GAP: u64 = 1_000_000_000;

pub struct LocatedFiles {
    locator: Arc<Locator>,
    /// Whether the recording's times are `CLOCK_MONOTONIC`.
    has_monotonic_times: bool,
    files: Memo<ModuleId, Option<ElfFile>>,
}

impl LocatedFiles {
    pub fn new(locator: Arc<Locator>, input: &Description) -> Self {
        Self { locator, has_monotonic_times: input.has_monotonic_times, files: Memo::default() }
    }

    /// Whether a dump begins well before it was mapped, or only after the recording has ended.
    fn is_shifted(&self, dump: &JitDump, mapped: u64) -> bool {
        let Some(first) = dump.placements.first() else { return false };
        // A process that was found running has mapped it at an unknown time.
        if mapped == 0 || first.time.abs_diff(mapped) < MAX_START_GAP {
            return false;
        }
        let overview = self.locator.attachments.overview.as_ref();
        let times = overview.and_then(|overview| overview.times.as_ref());
        first.time < mapped || times.is_some_and(|times| *times.end() < first.time)
    }

    fn file(&self, module: &Module) -> Option<&ElfFile> {
        self.files.get(module.id, || self.locator.find(module).ok()).as_ref()
    }
}

impl Files for LocatedFiles {
    fn jitdump(&self, module: &Module) -> Option<(JitDump, Vec<Placement>)> {
        let ModuleKind::JitDump { pid, start_time, .. } = module.kind else { return None };
        let recorded = &module.path;
        let mut dump = self.locator.jitdump(pid, start_time, recorded)?;
        let offset = self.locator.clock_offset(pid, start_time, recorded);
        let placements = if self.has_monotonic_times && dump.is_monotonic {
            if offset.is_none() && self.is_shifted(&dump, module.first_mapping.time) {
                self.locator.warnings.add(format!(
                    "{} was written in another time namespace, so code that shared its address \
                     with other code has no name: use `xunwind record`",
                    printable_path(recorded)
                ));
                dump.undisputed_placements()
            } else {
                dump.take_placements(offset.unwrap_or(0))
            }
        } else {
            self.locator.warnings.add(format!(
                "{} has another clock than the recording, so code that shared its address with \
                 other code has no name: use `perf record -k mono`",
                printable_path(recorded)
            ));
            dump.undisputed_placements()
        };
        Some((dump, placements))
    }

    fn has_perf_map(&self, pid: u32, start_time: u64) -> bool {
        self.locator.jit_file(pid, start_time, perf_map_name(pid).as_ref()).is_some()
    }

    fn is_text(&self, module: &Module, offset: FileOffset) -> bool {
        let holds = |segment: &Segment| {
            let start = segment.file.start - segment.file.start % LARGEST_PAGE_SIZE;
            segment.is_code && (start..segment.file.end).contains(&offset.0)
        };
        self.file(module).is_some_and(|file| file.loaded().any(holds))
    }

    fn is_needed(&self, program: &Module, library: &Module) -> bool {
        // A library's file often has a longer version than the name that it is linked by.
        let names_it = |needed: &[u8]| {
            let needed = needed.rsplit(|&byte| byte == b'/').next().unwrap_or(needed);
            let rest = library.short_name().as_bytes().strip_prefix(needed);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(b"."))
        };
        self.file(program).is_some_and(|file| needed_names(file).into_iter().any(names_it))
    }
}

fn needed_names(file: &ElfFile) -> Vec<&[u8]> {
    let strings = file.dynamic_value(elf::DT_STRTAB.0 as u64).map(|address| file.bytes_at(address));
    let strings = file.cursor(strings.unwrap_or_default());
    let offsets = file.dynamic_values(elf::DT_NEEDED.0 as u64);
    offsets.map(|offset| strings.at(offset as usize).c_string()).collect()
}
