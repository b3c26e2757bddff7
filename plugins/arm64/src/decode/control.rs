//! Branches, exceptions and system instructions.

use super::{Word, nothing};
use crate::sheet::{LR, THREAD_POINTER};
use xunwind_plugin_api::{Instruction, Sum};
use xunwind_plugin_common::Build;

pub fn decode(word: Word, address: u64) -> Instruction {
    let branch_if = |words: i64| nothing().conditional(true).jump_relative(address, 4 * words);
    match word.field(31, 25) {
        0x0a | 0x0b => nothing().jump_relative(address, 4 * word.signed(25, 0)),
        0x4a | 0x4b => nothing().call_relative(address, 4 * word.signed(25, 0)),
        // cbz, tbz
        0x1a | 0x5a => branch_if(word.signed(23, 5)),
        0x1b | 0x5b => branch_if(word.signed(18, 5)),
        // b.cond; with bit 24, the returns that authenticate against an address
        0x2a if word.bit(24) => nothing().jump_through(LR),
        0x2a => branch_if(word.signed(23, 5)),
        // compare and branch
        0x3a | 0x7a => branch_if(word.signed(13, 5)),
        0x6a if word.bit(24) => system(word),
        0x6a if word.is(0xffe0_001f, 0xd400_0001) => {
            nothing().system_call(Sum::register(8, 0)).clobber(0)
        }
        // hvc, smc
        0x6a if word.field(23, 21) == 0 => nothing().clobber_all(0..18),
        0x6b => match word.field(23, 21) {
            0 => nothing().jump_through(word.register(5)),
            1 => nothing().call(Sum::register(word.register(5), 0)),
            // retaa and retab name no register.
            2 if word.bit(11) => nothing().jump_through(LR),
            2 => nothing().jump_through(word.register(5)),
            _ => nothing().stop(),
        },
        _ => nothing().stop(),
    }
}

/// Hints, `paciasp` and `autibsp` among them, change no address.
fn system(word: Word) -> Instruction {
    let register = word.register(0);
    match word.0 & !0x1f {
        0xd53b_d040 => nothing().copy(register, THREAD_POINTER),
        // The kernel's per-CPU offset, in TPIDR_EL1 or _EL2. It counts as zero, so that per-CPU
        // variables have the addresses that the file states.
        0xd538_d080 | 0xd53c_d040 => nothing().set(register, Sum::constant(0)),
        // dc zva
        0xd50b_7420 => nothing().store(None, Sum::register(register, 0), 0),
        // chkfeat
        0xd503_2500 if word.field(4, 0) == 31 => nothing().clobber(16),
        _ if word.bit(21) && word.bit(22) => nothing().clobber_all(word.pair(0)),
        _ if word.bit(21) => nothing().clobber(register),
        _ => nothing(),
    }
}
