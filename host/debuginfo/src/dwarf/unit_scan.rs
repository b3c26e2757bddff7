//! The one walk through a whole unit that naming an address needs. For a compressed file it is most
//! of the work, so the cache keeps its result.

use super::Die;
use super::die::is_record;
use super::scopes::Scopes;
use super::walk::Step;
use foldhash::fast::FixedState;
use gimli::{DwarfFileType, Range, UnitOffset, constants as dw};
use std::hash::BuildHasher;
use xunwind_model::wire::Cursor;

/// It is part of the key in the cache. Raise it with any change to what is found or how it is kept.
const VERSION: u32 = 1;

pub struct UnitScan {
    /// The code of each function, in the order of their entries.
    pub ranges: Vec<(Range, UnitOffset)>,
    /// Those that may qualify a function's name.
    pub scopes: Scopes,
}

impl UnitScan {
    pub fn of(root: &Die<'_>) -> Self {
        let walk = || root.read_from_copy(Self::walk);
        let journal = root.unit_entries().and_then(|entries| entries.chunks()?.journal());
        let Some(journal) = journal else { return walk() };
        let Some(key) = key_of(root) else { return walk() };
        journal.get(key).and_then(Self::parse).unwrap_or_else(|| {
            let scan = walk();
            journal.append(key, &scan.to_bytes());
            scan
        })
    }

    fn walk(root: &Die<'_>) -> Self {
        let (mut ranges, mut scopes) = (Vec::new(), Scopes::selective());
        let mut walk = root.rest_of_unit();
        while let Some(step) = walk.step() {
            scopes.note(step);
            if needs_scopes(step) {
                scopes.keep_open();
            }
            if step.tag() == dw::DW_TAG_subprogram
                && (step.has(dw::DW_AT_low_pc) || step.has(dw::DW_AT_ranges))
                && let Some(function) = walk.read(step)
            {
                ranges.extend(function.stated_ranges().map(|range| (range, step.offset)));
            }
        }
        Self { ranges, scopes }
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::from((self.ranges.len() as u32).to_le_bytes());
        for (range, offset) in &self.ranges {
            bytes.extend([range.begin, range.end].map(u64::to_le_bytes).as_flattened());
            bytes.extend((offset.0 as u32).to_le_bytes());
        }
        self.scopes.write(&mut bytes);
        bytes
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut input, mut ranges) = (Cursor::new(bytes, false), Vec::new());
        for _ in 0..input.u32()? {
            let range = Range { begin: input.u64()?, end: input.u64()? };
            ranges.push((range, UnitOffset(input.u32()? as usize)));
        }
        Some(Self { ranges, scopes: Scopes::parse(input)? })
    }
}

/// A linkage name holds its scopes itself. A class without a name is counted among its siblings.
fn needs_scopes(step: Step<'_>) -> bool {
    match step.tag() {
        dw::DW_TAG_subprogram => !step.has(dw::DW_AT_linkage_name),
        tag => is_record(tag) && !step.has(dw::DW_AT_name),
    }
}

/// `None` for a split unit, whose addresses come from another file.
fn key_of(root: &Die<'_>) -> Option<u64> {
    let (_, checksums) = root.debug_info.cache_and_checksums()?;
    // The numbers of pages never have the highest bit.
    let key = FixedState::default().hash_one((VERSION, checksums, root.id.unit)) | 1 << 63;
    (root.unit.dwarf.file_type == DwarfFileType::Main).then_some(key)
}
