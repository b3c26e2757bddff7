//! The unwind tables of the exception handling ABI: `.ARM.exidx` and `.ARM.extab`.

use crate::sheet::{LR, PC, SP};
use xunwind_plugin_api::{Column, Evidence, Image, Recovery, Rule, Value};
use xunwind_plugin_common::bits::{bit, field, set_bits, signed_field};

const ENTRY_SIZE: u64 = 8;
const CANNOT_UNWIND: u32 = 1;

/// The rule in the body of the function that holds `address`.
pub fn rule(image: &Image<'_>, address: u64) -> Option<Rule> {
    let entry = entry_for(image, address)?;
    let opcodes = opcodes(image, entry.address.checked_add(4)?)?;
    let rule = Unwinding::run(&opcodes)?;
    // Linkers merge neighbouring entries that are alike, but only the ones that fit in the index.
    // Any other entry that starts in an earlier function is not this one's.
    let is_inline = word(image, entry.address + 4).is_some_and(|data| bit(data, 31));
    let function = image.function_at(address).into_option();
    (is_inline || function.is_none_or(|function| function.start <= entry.code_start))
        .then_some(rule)
}

fn word(image: &Image<'_>, address: u64) -> Option<u32> {
    image.uint_at(address, 4).map(|word| word as u32)
}

/// What the 31-bit offset at `address` points to.
fn pointee(image: &Image<'_>, address: u64) -> Option<u64> {
    let target = address.wrapping_add_signed(signed_field(word(image, address)?, 30, 0));
    Some(target & 0xffff_fffe)
}

/// An entry of `.ARM.exidx`.
struct IndexEntry {
    address: u64,
    /// The start of the code that it covers.
    code_start: u64,
}

/// The last entry whose code starts at or before `address`, by binary search.
fn entry_for(image: &Image<'_>, address: u64) -> Option<IndexEntry> {
    let index = image.section(".ARM.exidx".into()).into_option()?;
    let (mut low, mut high) = (0, index.bytes.len() as u64 / ENTRY_SIZE);
    let mut found = None;
    while low < high {
        let middle = low.midpoint(high);
        let entry = index.address.checked_add(middle * ENTRY_SIZE)?;
        let code_start = pointee(image, entry)?;
        if code_start <= address {
            found = Some(IndexEntry { address: entry, code_start });
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    found
}

/// The opcodes that the second word of an entry holds or points to.
fn opcodes(image: &Image<'_>, mut address: u64) -> Option<Vec<u8>> {
    let data = word(image, address).filter(|&data| data != CANNOT_UNWIND)?;
    if !bit(data, 31) {
        address = pointee(image, address)?;
    }
    let first = word(image, address)?;
    let (header_size, more_words) = match first >> 24 {
        0x80 => (1, 0),
        0x81 | 0x82 => (2, field(first, 23, 16)),
        // A personality routine. Those of GCC and LLVM keep the opcodes right after it.
        0..0x80 => {
            address = address.checked_add(4)?;
            (1, word(image, address)? >> 24)
        }
        _ => return None,
    };
    let mut bytes = Vec::new();
    for n in 0..=u64::from(more_words) {
        bytes.extend(word(image, address.checked_add(4 * n)?)?.to_be_bytes());
    }
    Some(bytes.split_off(header_size))
}

/// The caller's registers so far. The one for `sp` is the virtual stack pointer.
struct Unwinding([Value; 16]);

impl Unwinding {
    fn run(opcodes: &[u8]) -> Option<Rule> {
        let mut state = Self(std::array::from_fn(|column| Value::register(column as Column)));
        let mut bytes = opcodes.iter().map(|&byte| u32::from(byte));
        while let Some(opcode) = bytes.next() {
            let count = i64::from(opcode & 7) + 1;
            match opcode {
                // Move vsp up, or down.
                0x00..=0x3f => state.skip(4 * i64::from(opcode) + 4),
                0x40..=0x7f => state.skip(-4 * i64::from(opcode & 0x3f) - 4),
                // Pop any of r4 to r15.
                0x80..=0x8f => {
                    state = state.after_pop((opcode & 0xf) << 12 | bytes.next()? << 4)?;
                }
                // Set vsp from a register, which may be neither sp nor pc.
                0x9d | 0x9f => return None,
                0x90..=0x9f => state.0[usize::from(SP)] = state.0[opcode as usize & 0xf],
                // Pop r4 and some that follow it, and perhaps lr.
                0xa0..=0xaf => {
                    state = state.after_pop(((1 << count) - 1) << 4 | (opcode & 8) << 11)?;
                }
                // Finish.
                0xb0 => break,
                // Pop any of r0 to r3.
                0xb1 => state = state.after_pop(bytes.next().filter(|&mask| mask < 16)?)?,
                0xb2 => state.skip(0x204 + 4 * uleb128(&mut bytes)?),
                // Floating-point and vector registers, and the pointer authentication code
                0xb3 => state.skip(8 * i64::from(bytes.next()? & 0xf) + 12),
                0xb4 => state.skip(4),
                0xb5 => {}
                0xb8..=0xbf => state.skip(8 * count + 4),
                0xc0..=0xc5 | 0xd0..=0xd7 => state.skip(8 * count),
                0xc6 | 0xc8 | 0xc9 => state.skip(8 * i64::from(bytes.next()? & 0xf) + 8),
                0xc7 => state.skip(4 * i64::from(bytes.next()?.count_ones())),
                _ => return None,
            }
        }
        Some(state.into_rule())
    }

    fn skip(&mut self, bytes: i64) {
        self.0[usize::from(SP)] = self.0[usize::from(SP)].plus(bytes);
    }

    /// The registers once those in `mask` have been popped. `None` for an empty mask, which means
    /// "refuse to unwind", and for a longer chain of loads than a [`Value`] holds.
    fn after_pop(mut self, mask: u32) -> Option<Self> {
        let top = self.0[usize::from(SP)];
        if mask == 0 || top.offsets().len() >= 3 {
            return None;
        }
        self.skip(4 * i64::from(mask.count_ones()));
        for (column, n) in set_bits(mask).zip(0..) {
            self.0[usize::from(column)] = top.plus(4 * n).load();
        }
        Some(self)
    }

    fn into_rule(self) -> Rule {
        let value = |column: Column| self.0[usize::from(column)];
        let changed = |column: &Column| value(*column) != Value::register(*column);
        let return_address = value(if changed(&PC) { PC } else { LR });
        let recoveries = (0..SP).filter(changed).map(|column| Recovery::new(column, value(column)));
        let rule = Rule::new(Evidence::UNWIND_TABLE, value(SP), return_address);
        Rule { recoveries: recoveries.collect(), ..rule }
    }
}

fn uleb128(bytes: &mut impl Iterator<Item = u32>) -> Option<i64> {
    let mut value = 0;
    for (shift, byte) in (0..32).step_by(7).zip(bytes) {
        value |= i64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
