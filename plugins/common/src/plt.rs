//! Naming PLT entries by the GOT slot that each jumps through, whichever linker laid them out.

use crate::Program;
use crate::symbolic::{Base, Flow, State, Term};
use std::collections::HashMap;
use xunwind_plugin_api::{Column, Image, Relocation, Stub};

/// No linker's entry runs more instructions than this before it jumps.
const MAX_INSTRUCTIONS: usize = 12;

/// The part of a PLT entry that finds its GOT slot and jumps through it.
struct PltEntry {
    start: u64,
    /// The address after the jump and its delay slot.
    jump_end: u64,
    /// The address of the GOT slot.
    slot: u64,
}

/// The entry from `start` to `end` that calls the target of `relocation`. An indirect function's
/// relocation has no symbol, and is named after its resolver.
pub fn plt_stub(image: &Image<'_>, start: u64, end: u64, relocation: &Relocation<'_>) -> Stub {
    let resolver = match relocation.addend {
        0 => image.uint_at(relocation.address, 4).unwrap_or(0),
        addend => addend as u64,
    };
    let function = image.function_at(resolver).into_option();
    // Bit 0 may select an instruction set, and is no part of the address.
    let function = function.filter(|function| function.start | 1 == resolver | 1);
    let mut names = [relocation.symbol].into_iter().chain(function.map(|function| function.name));
    let name = match names.find(|name| !name.is_empty()) {
        Some(name) => format!("{}@plt", String::from_utf8_lossy(&name)),
        None => format!("*ABS*+{resolver:#x}@plt"),
    };
    Stub { start, end, name: name.into() }
}

/// The entries of a `.plt` that has a header, and then one entry for each relocation in order, all
/// of `size` bytes.
pub fn plt_in_order(image: &Image<'_>, size: u8) -> Vec<Stub> {
    let Some(plt) = image.section(".plt".into()).into_option() else { return Vec::new() };
    let end = plt.address.saturating_add(plt.bytes.len() as u64);
    let starts = (plt.address..end).step_by(size.into()).skip(1);
    let relocations = image.relocations().into_iter().filter(|relocation| relocation.for_plt);
    let stub = |(start, relocation): (u64, _)| {
        plt_stub(image, start, start.saturating_add(size.into()), &relocation)
    };
    starts.zip(relocations).map(stub).collect()
}

impl Program<'_, '_> {
    /// The entries of these sections, named `symbol@plt`.
    ///
    /// Entries start a multiple of `alignment` bytes into their section. `known` gives registers
    /// that callers have set, such as the GOT pointer.
    pub fn plt_entries(
        &self,
        sections: &[&str],
        alignment: u64,
        known: &[(Column, u64)],
    ) -> Vec<Stub> {
        let relocations = self.image.relocations();
        let by_slot: HashMap<_, _> = relocations.iter().map(|r| (r.address, r)).collect();
        let mut stubs = Vec::new();
        for name in sections {
            let Some(section) = self.image.section((*name).into()).into_option() else { continue };
            let end = section.address.saturating_add(section.bytes.len() as u64);
            let starts = (section.address..end).step_by(alignment.max(1) as usize);
            let mut entries: Vec<_> =
                starts.filter_map(|start| self.plt_entry(start, known)).collect();
            entries.retain(|entry| entry.jump_end <= end && by_slot.contains_key(&entry.slot));
            // Several starts may lead to one jump. The last of them is the one that stays.
            entries.reverse();
            entries.dedup_by_key(|entry| entry.jump_end);
            entries.reverse();
            let bounds = bounds(&entries, section.address, end);
            for (entry, (start, end)) in entries.iter().zip(bounds) {
                stubs.push(plt_stub(self.image, start, end, by_slot[&entry.slot]));
            }
        }
        stubs
    }

    /// The GOT slot that the code at `start` jumps through without branching first, and the
    /// address after that jump.
    pub fn slot_jumped_through(&self, start: u64, known: &[(Column, u64)]) -> Option<(u64, u64)> {
        self.plt_entry(start, known).map(|entry| (entry.slot, entry.jump_end))
    }

    fn plt_entry(&self, start: u64, known: &[(Column, u64)]) -> Option<PltEntry> {
        let mut state = State::new();
        for &(column, value) in known {
            state.set(column, Term::number(value as i64));
        }
        let mut address = start;
        for _ in 0..MAX_INSTRUCTIONS {
            let instruction = self.decode(address)?;
            let flow = state.run(self, address, &instruction);
            address = address.checked_add(instruction.length.into())?;
            match flow {
                Flow::Jump(Term { base: Base::Global(slot), offset: 0 })
                | Flow::Call(Term { base: Base::Global(slot), offset: 0 }) => {
                    let delay = if instruction.has_delay_slot { self.alignment() } else { 0 };
                    let jump_end = address.checked_add(delay)?;
                    return Some(PltEntry { start, jump_end, slot: slot.into() });
                }
                Flow::Next => {}
                _ => return None,
            }
        }
        None
    }
}

/// The start and end of each entry, with its landing pad and its code for lazy binding. That works
/// where entries of one size fill the section up to its end. Otherwise each entry gets only the
/// instructions that lead to its jump.
fn bounds(entries: &[PltEntry], first: u64, end: u64) -> Vec<(u64, u64)> {
    let size = entries.windows(2).map(|pair| pair[1].start - pair[0].start).min();
    let size = size.unwrap_or(if end - first <= 16 { end - first } else { 16 });
    let tile = |entry: &PltEntry| {
        let tile_end = end - (end - entry.start - 1) / size * size;
        let start = tile_end.checked_sub(size).filter(|&start| start >= first)?;
        (entry.jump_end <= tile_end).then_some((start, tile_end))
    };
    let tiles: Option<Vec<_>> = entries.iter().map(tile).collect();
    tiles.unwrap_or_else(|| entries.iter().map(|entry| (entry.start, entry.jump_end)).collect())
}
