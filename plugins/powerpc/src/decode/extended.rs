//! Opcode 31: operations on two registers, and indexed loads and stores.

use super::Access::{self, Load, LoadOther, LoadPair, Store, StoreOther, StorePair};
use super::{PART, Word, nothing};
use crate::sheet::{CTR, LR};
use xunwind_plugin_api::{Instruction, Operation, Operator, Sum};
use xunwind_plugin_common::Build;

pub fn decode(word: Word) -> Instruction {
    let (t, a, b) = (word.t(), word.a(), word.b());
    let opcode = word.field(10, 1);
    if let Some((access, updates)) = access(opcode) {
        let address = if a == 0 { Sum::register(b, 0) } else { Sum::register(a, 0).indexed(b, 1) };
        return access.updating(updates, word, address);
    }
    let special = match word.field(20, 11) {
        0x100 => Some(LR),
        0x120 => Some(CTR),
        _ => None,
    };
    match opcode {
        // isel
        _ if opcode & 0x1f == 15 => nothing().combine(t, Operator::EITHER, b, word.at_base(0)),
        // add, subf, neg, mull
        266 | 10 => nothing().set(t, Sum::register(a, 0).indexed(b, 1)),
        40 | 8 => nothing().set(t, Sum::register(b, 0).indexed(a, -1)),
        104 => nothing().set(t, Sum::constant(0).indexed(a, -1)),
        233 | 235 => nothing().combine(t, Operator::MULTIPLY, a, Sum::register(b, 0)),
        // or, which is also mr; and
        444 if t == b && a == t => nothing(),
        444 if t == b => nothing().copy(a, t),
        444 => nothing().combine(a, Operator::OR, t, Sum::register(b, 0)),
        28 => nothing().combine(a, Operator::AND, t, Sum::register(b, 0)),
        // extsw, extswsli
        986 => nothing().copy(a, t),
        890 if b < 31 => nothing().set(a, Sum::constant(0).indexed(t, 1 << b)),
        // mfspr, mtspr
        339 => special.map_or(nothing().clobber(t), |special| nothing().copy(t, special)),
        467 => special.map_or(nothing(), |special| nothing().copy(special, t)),
        // Vector accesses with a length, whose address is RA alone.
        269 | 301 => nothing().load(None, word.at_base(0), 0),
        397 | 429 => nothing().store(None, word.at_base(0), 0),
        // Atomic operations on memory.
        582 | 614 | 710 | 742 => {
            let size = if matches!(opcode, 582 | 710) { 4 } else { 8 };
            let both =
                nothing().load(PART, word.at_base(0), size).store(None, word.at_base(0), size);
            if opcode < 710 { both.copy(t, PART) } else { both }
        }
        // String instructions, which move any number of registers.
        533 | 597 | 661 | 725 => nothing().then(Operation::Unknown),
        // A trap that always happens.
        4 | 68 if t == 31 => nothing().stop(),
        // Comparisons, traps, barriers, cache control, and moves to other register files.
        0 | 32 | 192 | 224 | 4 | 68 | 6 | 38 | 30 | 54 | 86 | 144 | 146 | 178 | 179 | 211 | 243
        | 246 | 278 | 403 | 435 | 512 | 576 | 598 | 654 | 686 | 750 | 854 | 910 | 982 | 342
        | 374 | 822 | 658 | 690 | 722 | 754 => nothing(),
        // Logic, shifts, counts and moves from vector registers write RA.
        24 | 26 | 27 | 51 | 58 | 59 | 60 | 115 | 122 | 124 | 154 | 156 | 186 | 188 | 220 | 252
        | 282 | 284 | 307 | 314 | 316 | 378 | 412 | 476 | 506 | 508 | 536 | 538 | 539 | 570
        | 571 | 792 | 794 | 824 | 826 | 827 | 890 | 891 | 922 | 954 | 187 | 219 => {
            nothing().clobber(a)
        }
        // Other arithmetic, and moves from the condition register and the time base, write RT.
        _ if matches!(opcode & 0x1f, 8..=11) => nothing().clobber(t),
        19 | 83 | 128 | 371 | 384 | 416 | 448 | 480 | 755 => nothing().clobber(t),
        _ => nothing().clobber_all([t, a]),
    }
}

/// The access, and whether it updates RA.
fn access(opcode: u32) -> Option<(Access, bool)> {
    if opcode & 0x1f == 23
        && let Some(access) = Access::classic(opcode >> 6)
    {
        return Some((access, opcode & 0x20 != 0));
    }
    let access = match opcode {
        21 | 53 | 84 | 532 => Load(8),
        20 | 341 | 373 | 534 => Load(4),
        116 | 790 => Load(2),
        52 => Load(1),
        149 | 181 | 214 | 660 => Store(8),
        150 | 662 => Store(4),
        726 | 918 => Store(2),
        694 => Store(1),
        276 => LoadPair,
        182 => StorePair,
        333 => LoadOther(32),
        103 | 359 | 268 | 780 | 812 | 844 | 876 | 791 => LoadOther(16),
        332 | 588 | 109 => LoadOther(8),
        12 | 71 | 76 | 77 | 364 | 524 | 855 | 887 => LoadOther(4),
        39 | 45 | 813 => LoadOther(2),
        7 | 13 | 781 => LoadOther(1),
        461 => StoreOther(32),
        231 | 487 | 396 | 908 | 940 | 972 | 1004 | 919 => StoreOther(16),
        716 | 237 => StoreOther(8),
        140 | 199 | 205 | 652 | 983 => StoreOther(4),
        167 | 173 | 941 => StoreOther(2),
        135 | 141 | 909 => StoreOther(1),
        // dcbz
        1014 => StoreOther(0),
        _ => return None,
    };
    Some((access, matches!(opcode, 53 | 181 | 373)))
}
