//! Branches, calls and traps.

use super::Code;
use crate::sheet::LINK;
use xunwind_plugin_api::{Column, Instruction, Sum};
use xunwind_plugin_common::Build;

const ALWAYS: Column = 15;

pub fn decode(code: Code) -> Option<Instruction> {
    let (r1, r2) = (code.register(8), code.register(12));
    let nothing = code.nothing();
    let maybe = |target: Sum| code.nothing().jump(target).conditional(true);
    // The count changes whether or not the branch is taken.
    let counting = |target: Sum| code.nothing().clobber(r1).jump(target).conditional(true);
    Some(match code.opcode() {
        (0x00, _) => nothing.stop(),
        (0x0a, _) => {
            let number = code.signed(8, 8) & 0xff;
            let number = if number == 0 { Sum::register(1, 0) } else { Sum::constant(number) };
            nothing.system_call(number).clobber(2)
        }
        // Register 0 as a target means "do not branch": balr, basr, bctr, bcr.
        (0x05 | 0x0d, _) if r2 == 0 => nothing.set(r1, code.next()),
        (0x06, _) if r2 == 0 => code.set(32, r1, Sum::register(r1, -1)),
        (0x07, _) if r2 == 0 => nothing,
        // balr, bassm, basr; bal, bas; bras; brasl
        (0x05 | 0x0c | 0x0d, _) => linking(code, Sum::register(r2, 0)),
        (0x45 | 0x4d, _) => linking(code, code.indexed()),
        (0xa7, 5) => linking(code, code.relative(16)),
        (0xc0, 5) => linking(code, code.relative(32)),
        // bcr, bc, brc, brcl, bic
        (0x07, _) => on_condition(code, Sum::register(r2, 0)),
        (0x47, _) => on_condition(code, code.indexed()),
        (0xa7, 4) => on_condition(code, code.relative(16)),
        (0xc0, 4) => on_condition(code, code.relative(32)),
        (0xe3, 0x47) => nothing.load(None, code.indexed(), 8).jump(None).conditional(r1 != ALWAYS),
        // bctr; bct, bctg; bxh, bxle and their 64-bit forms; brct, brxh and so on; brcth
        (0x06, _) => counting(Sum::register(r2, 0)),
        (0x46, _) | (0xe3, 0x46) => counting(code.indexed()),
        (0x86 | 0x87, _) | (0xeb, 0x44 | 0x45) => counting(code.based(16)),
        (0xa7, 6 | 7) | (0x84 | 0x85, _) | (0xec, 0x44 | 0x45) => counting(code.relative(16)),
        (0xcc, 6) => counting(code.relative(32)),
        // Compare and branch.
        (0xec, 0x64 | 0x65 | 0x76 | 0x77 | 0x7c..=0x7f) => maybe(code.relative(16)),
        (0xec, 0xe4 | 0xe5 | 0xf6 | 0xf7 | 0xfc..=0xff) => maybe(code.based(16)),
        _ => return None,
    })
}

fn on_condition(code: Code, target: Sum) -> Instruction {
    // Compilers trap by branching into the middle of the branch itself.
    let traps = target == Sum::constant(code.address.wrapping_add(2) as i64);
    match code.register(8) {
        0 => code.nothing(),
        ALWAYS if traps => code.nothing().stop(),
        _ if traps => code.nothing(),
        mask => code.nothing().jump(target).conditional(mask != ALWAYS),
    }
}

fn linking(code: Code, target: Sum) -> Instruction {
    match code.register(8) {
        LINK => code.nothing().call(target),
        // `__fentry__` is called through r0, and keeps all but the two scratch registers.
        0 => code.nothing().clobber(0).clobber(1),
        // A jump over a literal pool, which leaves the pool's address behind.
        other => code.nothing().jump_leaving(target, other, code.next()),
    }
}
