//! Data in the middle of code: literal pools and jump tables.

use crate::decode::thumb::starts_instruction;
use crate::decode::{half_at, units_before, word_at};
use xunwind_plugin_api::Image;
use xunwind_plugin_common::bits::{bit, field};

/// How far a load reaches for a literal.
const LITERAL_REACH: u64 = 4100;
/// How far a case may lie from its table.
const CASE_REACH: u64 = 0x2_0000;
/// How far before a jump the comparison that bounds its index is looked for.
const BOUND_REACH: u64 = 24;

/// Whether a load before `address` takes a literal from there, or from after its padding.
pub fn starts_a32_literals(image: &Image<'_>, address: u64) -> bool {
    let is_padding = matches!(word_at(image, address), Some(0xe320_f000 | 0xe1a0_0000));
    let pool = address.saturating_add(if is_padding { 4 } else { 0 });
    let loads_from_pool = |(at, word): (u64, u32)| {
        let offset = match (word & 0x0fff_0000, word & 0x0fbf_0e00) {
            (0x059f_0000, _) => field(word, 11, 0),
            (_, 0x0d9f_0a00) => field(word, 7, 0) * 4,
            // ldrd, and the `adr` that comes before a load of several words
            (0x01cf_0000, _) if word & 0xf0 == 0xd0 => field(word, 11, 8) << 4 | field(word, 3, 0),
            (0x028f_0000, _) => field(word, 7, 0).rotate_right(2 * field(word, 11, 8)),
            _ => return None,
        };
        Some(at.checked_add(8 + u64::from(offset))? == pool)
    };
    units_before::<4>(image, address, LITERAL_REACH).any(|load| loads_from_pool(load) == Some(true))
}

pub fn starts_thumb_literals(image: &Image<'_>, address: u64) -> bool {
    let mut pool = address;
    if matches!(half_at(image, pool), Some(0xbf00 | 0x46c0 | 0)) && !pool.is_multiple_of(4) {
        pool = pool.saturating_add(2);
    }
    if !pool.is_multiple_of(4) {
        return false;
    }
    if half_at(image, pool) == Some(0xf3af)
        && half_at(image, pool.saturating_add(2)) == Some(0x8000)
    {
        pool = pool.saturating_add(4);
    }
    let loads_from_pool = |(at, first): (u64, u32)| {
        let second = || half_at(image, at.checked_add(2)?).map(u64::from);
        let offset = match first {
            0x4800..=0x4fff | 0xa000..=0xa7ff => u64::from(first & 0xff) * 4,
            0xf8df => second()? & 0xfff,
            0xed9f | 0xeddf | 0xe9df => (second()? & 0xff) * 4,
            _ => return None,
        };
        Some((at.checked_add(4 + offset)? & !3) == pool && starts_instruction(image, at))
    };
    units_before::<2>(image, address, LITERAL_REACH).any(|load| loads_from_pool(load) == Some(true))
}

/// The cases of the A32 jump at `address`.
pub fn a32_cases(image: &Image<'_>, address: u64) -> Vec<u64> {
    let Some(jump) = word_at(image, address) else { return Vec::new() };
    // A table that is indexed from the pc leaves room for the branch to the default case.
    let table = address.saturating_add(if field(jump, 19, 16) == 15 { 8 } else { 4 });
    let count = |index: u32| {
        let mut before = units_before::<4>(image, address, BOUND_REACH);
        let compare =
            before.find(|(_, word)| word & 0xffff_ff00 == 0xe350_0000 | (index & 0xf) << 16);
        compare.map_or(1, |(_, word)| (word & 0xff) + 1)
    };
    let entry_load = |at| word_at(image, at).filter(|word| word & 0x0ff0_0ff0 == 0x0790_0100);
    if jump & 0x0fff_fff0 == 0x008f_f100 {
        cases(table, 4, count(jump), |at| (word_at(image, at)? >> 24 == 0xea).then_some(at))
    } else if let Some(load) = entry_load(address).or_else(|| entry_load(address.wrapping_sub(4))) {
        word_cases(image, table, count(load))
    } else {
        Vec::new()
    }
}

/// The cases of the Thumb jump at `address`.
pub fn thumb_cases(image: &Image<'_>, address: u64) -> Vec<u64> {
    let wide = |at: u64| {
        Some(u32::from(half_at(image, at)?) << 16 | u32::from(half_at(image, at.checked_add(2)?)?))
    };
    let count = |index: u32| {
        let index = index & 0xf;
        let bound = units_before::<2>(image, address, BOUND_REACH).find_map(|(at, half)| {
            let narrow = Some(half).filter(|half| index < 8 && half >> 8 == 0x28 | index);
            let compare = narrow.or_else(|| wide(at).filter(|w| w >> 8 == 0xf1_b00f | index << 8));
            compare.filter(|_| starts_instruction(image, at))
        });
        bound.map_or(1, |compare| (compare & 0xff) + 1)
    };
    let entry_load = |at| wide(at).filter(|word| word & 0xfff0_0ff0 == 0xf850_0020);
    let table = address.saturating_add(4);
    if let Some(branch) = wide(address).filter(|word| word >> 5 == 0xe8df_f000 >> 5) {
        let size = if bit(branch, 4) { 2 } else { 1 };
        cases(table, size, count(branch), |at| {
            table.checked_add(2 * image.uint_at(at, size as usize)?)
        })
    } else if let Some(load) = entry_load(address) {
        word_cases(image, table.saturating_add(2) & !3, count(load))
    } else if let Some(load) = entry_load(address.wrapping_sub(6)) {
        word_cases(image, table & !3, count(load))
    } else {
        Vec::new()
    }
}

/// A table of addresses, or of distances from its start.
fn word_cases(image: &Image<'_>, table: u64, count: u32) -> Vec<u64> {
    cases(table, 4, count, |at| {
        let entry = image.uint_at(at, 4)? as u32;
        let readings = [entry.wrapping_add(table as u32), entry].map(|case| u64::from(case & !1));
        readings.into_iter().find(|case| case.abs_diff(table) < CASE_REACH && *case != table)
    })
}

/// The distinct cases of a table's first `count` entries. Where no comparison gave its length,
/// only the first entry is sure to be one.
fn cases(table: u64, size: u64, count: u32, case_at: impl Fn(u64) -> Option<u64>) -> Vec<u64> {
    let entries = (0..count).map_while(|n| table.checked_add(u64::from(n) * size));
    let mut cases: Vec<_> = entries.map_while(case_at).collect();
    cases.sort_unstable();
    cases.dedup();
    cases
}
