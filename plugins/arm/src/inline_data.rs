//! Data in the middle of code: literal pools and jump tables.

use crate::decode::thumb::starts_instruction;
use crate::decode::{half_at, word_at};
use xunwind_plugin_api::Image;
use xunwind_plugin_common::bits::{bit, field};

/// How far a load reaches for a literal.
const LITERAL_REACH: u64 = 4100;
/// How far a case may lie from its table, and how many cases a table may have.
const CASE_REACH: u64 = 0x2_0000;
const MAX_CASES: u64 = 1024;

/// Whether a load before `address` takes a literal from there, or from after its padding.
pub fn starts_a32_literals(image: &Image<'_>, address: u64) -> bool {
    let is_padding = matches!(word_at(image, address), Some(0xe320_f000 | 0xe1a0_0000));
    let pool = address.saturating_add(if is_padding { 4 } else { 0 });
    let loads_from_pool = |at: u64| {
        let word = word_at(image, at)?;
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
    (1..LITERAL_REACH / 4)
        .map_while(|n| address.checked_sub(4 * n))
        .any(|at| loads_from_pool(at) == Some(true))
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
    let loads_from_pool = |at: u64| {
        let first = half_at(image, at)?;
        let second = || half_at(image, at.checked_add(2)?).map(u64::from);
        let offset = match first {
            0x4800..=0x4fff | 0xa000..=0xa7ff => u64::from(first & 0xff) * 4,
            0xf8df => second()? & 0xfff,
            0xed9f | 0xeddf | 0xe9df => (second()? & 0xff) * 4,
            _ => return None,
        };
        Some((at.checked_add(4 + offset)? & !3) == pool && starts_instruction(image, at))
    };
    (1..LITERAL_REACH / 2)
        .map_while(|n| address.checked_sub(2 * n))
        .any(|at| loads_from_pool(at) == Some(true))
}

/// The cases of the A32 jump at `address`.
pub fn a32_cases(image: &Image<'_>, address: u64) -> Vec<u64> {
    let Some(jump) = word_at(image, address) else { return Vec::new() };
    // A table that is indexed from the pc leaves room for the branch to the default case.
    let table = address.saturating_add(if field(jump, 19, 16) == 15 { 8 } else { 4 });
    let is_branch = |at: &u64| word_at(image, *at).is_some_and(|word| word >> 24 == 0xea);
    let loads_entry = |at| word_at(image, at).is_some_and(|word| word & 0x0ff0_0ff0 == 0x0790_0100);
    if jump & 0x0fff_fff0 == 0x008f_f100 {
        entries(table, 4).take_while(is_branch).collect()
    } else if loads_entry(address) || loads_entry(address.wrapping_sub(4)) {
        word_cases(image, table)
    } else {
        Vec::new()
    }
}

/// The cases of the Thumb jump at `address`.
pub fn thumb_cases(image: &Image<'_>, address: u64) -> Vec<u64> {
    let half = |offset| half_at(image, address.checked_add_signed(offset)?).map(u32::from);
    let loads_entry = |offset| {
        half(offset).is_some_and(|first| first & 0xfff0 == 0xf850)
            && half(offset + 2).is_some_and(|second| second & 0x0ff0 == 0x0020)
    };
    let table = address.saturating_add(4);
    if let (Some(0xe8df), Some(second)) = (half(0), half(2)) {
        let size = if bit(second, 4) { 2 } else { 1 };
        let case = |at| table.checked_add(2 * image.uint_at(at, size)?);
        cases(table, size as u64, case)
    } else if loads_entry(0) {
        word_cases(image, table.saturating_add(2) & !3)
    } else if loads_entry(-6) {
        word_cases(image, table & !3)
    } else {
        Vec::new()
    }
}

fn entries(table: u64, size: u64) -> impl Iterator<Item = u64> {
    (0..MAX_CASES).map_while(move |n| table.checked_add(n * size))
}

/// A table of addresses, or of distances from its start.
fn word_cases(image: &Image<'_>, table: u64) -> Vec<u64> {
    cases(table, 4, |at| {
        let entry = image.uint_at(at, 4)? as u32;
        let readings = [entry.wrapping_add(table as u32), entry].map(|case| u64::from(case & !1));
        readings.into_iter().find(|case| case.abs_diff(table) < CASE_REACH)
    })
}

/// A table ends where its first case starts, or at an entry that makes no sense.
fn cases(table: u64, size: u64, case_at: impl Fn(u64) -> Option<u64>) -> Vec<u64> {
    let (mut cases, mut end) = (Vec::new(), u64::MAX);
    for at in entries(table, size) {
        match case_at(at).filter(|case| at < end && !(table..=at).contains(case)) {
            Some(case) => {
                end = if case > at { end.min(case) } else { end };
                cases.push(case);
            }
            None => break,
        }
    }
    cases.sort_unstable();
    cases.dedup();
    cases
}
