//! Loads and stores.

use super::{Word, nothing};
use xunwind_plugin_api::{Column, Instruction, SCRATCH, Sum};
use xunwind_plugin_common::Build;

/// Keeps a base register that the first load of a pair overwrites.
const BASE: Column = SCRATCH[0];

pub fn decode(word: Word, address: u64) -> Instruction {
    let is_vector = word.bit(26);
    match (word.field(29, 28), word.bit(24)) {
        (0, _) if is_vector => structures(word),
        (0, _) => exclusive(word),
        (1, false) => literal(word, address),
        (1, true) => ordered_and_bulk(word),
        (2, _) => pair(word),
        _ => single(word),
    }
}

/// The transferred register, unless it is a vector.
fn general(word: Word, low: u32) -> Option<Column> {
    (!word.bit(26)).then(|| word.register(low))
}

fn at_base(word: Word, offset: i64) -> Sum {
    Sum::register(word.register_or_sp(5), offset)
}

fn literal(word: Word, address: u64) -> Instruction {
    let address = Sum::constant((4 * word.signed(23, 5)).wrapping_add_unsigned(address));
    match (word.bit(26), word.field(31, 30)) {
        (_, 3) => nothing(),
        (false, 2) => nothing().load(word.register(0), address, 4),
        (_, scale) => nothing().load(general(word, 0), address, 4 << scale),
    }
}

fn single(word: Word) -> Instruction {
    let scale = word.field(31, 30) + if word.bit(26) && word.bit(23) { 4 } else { 0 };
    let access = |address| transfer(word, address, 1 << scale);
    let (base, offset) = (word.register_or_sp(5), word.signed(20, 12));
    if word.bit(24) {
        return access(at_base(word, i64::from(word.field(21, 10)) << scale));
    }
    match (word.bit(21), word.field(11, 10)) {
        (false, 0 | 2) => access(at_base(word, offset)),
        (false, 1) => access(at_base(word, 0)).add(base, offset),
        (false, _) => access(at_base(word, offset)).add(base, offset),
        (true, 0) => atomic(word),
        (true, 2) => {
            let factor = if word.bit(12) { 1 << scale } else { 1 };
            access(at_base(word, 0).indexed(word.register(16), factor))
        }
        // ldraa, ldrab
        (true, _) => {
            let offset = 8 * (word.signed(22, 22) << 9 | i64::from(word.field(20, 12)));
            let load = nothing().load(word.register(0), at_base(word, offset), 8);
            if word.bit(11) { load.add(base, offset) } else { load }
        }
    }
}

/// A load, a store or a prefetch, as bits 23 and 22 say.
fn transfer(word: Word, address: Sum, size: u16) -> Instruction {
    let loads = if word.bit(26) { word.bit(22) } else { word.field(23, 22) != 0 };
    if !word.bit(26) && size == 8 && word.bit(23) {
        nothing().load(None, address, 1)
    } else if loads {
        nothing().load(general(word, 0), address, size)
    } else {
        nothing().store(general(word, 0), address, size)
    }
}

fn atomic(word: Word) -> Instruction {
    let (address, size) = (at_base(word, 0), 1 << word.field(31, 30));
    match (general(word, 0), word.field(15, 12)) {
        // ldapr
        (to, 0b1100) => nothing().load(to, address, size),
        // ld64b, st64b and the like
        (Some(first), 0b1001 | 0b1010 | 0b1011 | 0b1101) => nothing()
            .store(None, address, 64)
            .clobber(word.register(16))
            .clobber_all(first..31.min(first + 8)),
        (to, _) => exchange(to, address, size),
    }
}

/// Reads into a register and writes something else back.
fn exchange(to: Option<Column>, address: Sum, size: u16) -> Instruction {
    let both = nothing().load(SCRATCH[1], address, size).store(None, address, size);
    match to {
        Some(to) => both.copy(to, SCRATCH[1]),
        None => both,
    }
}

fn pair(word: Word) -> Instruction {
    let opcode = word.field(31, 30);
    let size: u16 = match (word.bit(26), opcode) {
        (true, _) => 4 << opcode.min(2),
        (false, 0) => 4,
        (false, 1) if word.bit(22) => 4,
        (false, _) => 8,
    };
    // stgp counts in granules.
    let unit = if !word.bit(26) && opcode == 1 && !word.bit(22) { 16 } else { i64::from(size) };
    let offset = word.signed(21, 15) * unit;
    let both = both_of_pair(word, if word.field(24, 23) == 1 { 0 } else { offset }, size);
    if word.bit(23) { both.add(word.register_or_sp(5), offset) } else { both }
}

fn both_of_pair(word: Word, offset: i64, size: u16) -> Instruction {
    let (first, second) = (general(word, 0), general(word, 10));
    let next = offset + i64::from(size);
    let base = word.register_or_sp(5);
    if !word.bit(22) {
        let stored = nothing().store(first, at_base(word, offset), size);
        return stored.store(second, at_base(word, next), size);
    }
    let (start, base) =
        if first == Some(base) { (nothing().copy(BASE, base), BASE) } else { (nothing(), base) };
    let loaded = start.load(first, Sum::register(base, offset), size);
    loaded.load(second, Sum::register(base, next), size)
}

/// Exclusive and ordered accesses, and compare-and-swap.
fn exclusive(word: Word) -> Instruction {
    let (address, size) = (at_base(word, 0), 1 << word.field(31, 30));
    let (ordered, loads, paired) = (word.bit(23), word.bit(22), word.bit(21));
    let status = word.register(16);
    match (ordered, paired) {
        (true, true) => exchange(Some(status), address, size),
        (false, true) if !word.bit(31) => {
            exchange(None, address, 8 << word.field(30, 30)).clobber_all(word.pair(16))
        }
        (false, true) if loads => both_of_pair(word, 0, size),
        (false, true) => both_of_pair(word, 0, size).clobber(status),
        _ if loads => nothing().load(word.register(0), address, size),
        (true, _) => nothing().store(word.register(0), address, size),
        (false, _) => nothing().store(word.register(0), address, size).clobber(status),
    }
}

/// `ldapur`, `stlur`, memory tags, and the copies and fills of FEAT_MOPS.
fn ordered_and_bulk(word: Word) -> Instruction {
    let (base, offset) = (word.register_or_sp(5), word.signed(20, 12));
    match (word.bit(21), word.field(11, 10)) {
        (false, 0) => transfer(word, at_base(word, offset), 1 << word.field(31, 30)),
        (false, 1) => nothing()
            .store(None, Sum::register(word.register(0), 0), 0)
            .clobber_all([0, 5, 16].map(|low| word.register(low))),
        (true, 1 | 3) if word.field(31, 24) == 0xd9 => nothing().add(base, 16 * offset),
        (true, 2) if word.field(31, 24) == 0xd9 => nothing(),
        // Rare ones, which may write both transferred registers and the base.
        _ => exchange(None, at_base(word, 0), 0).clobber_all([
            word.register(0),
            word.register(16),
            base,
        ]),
    }
}

/// `ld1` to `st4`.
fn structures(word: Word) -> Instruction {
    let size = if word.bit(24) {
        let lanes = (word.field(13, 13) << 1 | word.field(21, 21)) + 1;
        let scale = match word.field(15, 14) {
            3 => word.field(11, 10),
            2 => 2 + word.field(10, 10),
            scale => scale,
        };
        lanes << scale
    } else {
        let registers = [4, 4, 3, 3, 2, 2, 0, 0][word.field(15, 13) as usize];
        (if word.field(15, 12) == 7 { 1 } else { registers }) << (3 + word.field(30, 30))
    } as u16;
    let (base, address) = (word.register_or_sp(5), at_base(word, 0));
    let access = if word.bit(22) {
        nothing().load(None, address, size)
    } else {
        nothing().store(None, address, size)
    };
    match (word.bit(23), word.field(20, 16)) {
        (false, _) => access,
        (true, 31) => access.add(base, size.into()),
        (true, _) => access.set(base, address.indexed(word.register(16), 1)),
    }
}
