//! Instructions that read or write memory.

use super::{Code, pair};
use xunwind_plugin_api::{Column, Instruction, SCRATCH, Sum};
use xunwind_plugin_common::Build;

/// What an instruction does with its first register and its memory operand.
#[derive(Clone, Copy)]
enum Access {
    Load,
    Store,
    /// Adds the operand to the register, times this sign.
    Add(i32),
    /// Computes the register from the operand in some other way.
    Change,
    ChangePair,
    /// Reads, and changes no general register.
    Read,
    /// Writes something other than a whole general register.
    Write,
}

use Access::{Add, Change, ChangePair, Load, Read, Store, Write};

pub fn decode(code: Code) -> Option<Instruction> {
    let (address, (access, size)) = match code.opcode() {
        (0x90, _) | (0xeb, 0x90) => return Some(multiple(code, Store, 4)),
        (0x98, _) | (0xeb, 0x98) => return Some(multiple(code, Load, 4)),
        (0xeb, 0x24) => return Some(multiple(code, Store, 8)),
        (0xeb, 0x04) => return Some(multiple(code, Load, 8)),
        (0xeb, 0x96) | (0xef, _) => return Some(code.nothing().clobber_all(listed(code))),
        (0xd1..=0xd7, _) => return Some(between_storage(code)),
        (opcode @ 0x40..=0x7f, _) => (code.indexed(), short_indexed(opcode)?),
        (0xe3, opcode) => (code.indexed(), long_indexed(opcode)?),
        (0xe7, opcode) => (code.indexed(), vector(opcode)?),
        (0xed, opcode) => (code.indexed(), floating(opcode)?),
        (0xc4, opcode) => (code.relative(32), relative(opcode)?),
        opcode => (code.based(16), based(opcode)?),
    };
    let (r1, nothing) = (code.register(8), code.nothing());
    let read = code.nothing().load(None, address, size);
    Some(match access {
        Load => nothing.load(r1, address, size),
        Store => nothing.store(r1, address, size),
        Add(sign) if size == 8 || !code.is_64 => {
            let total = Sum::register(r1, 0).indexed(SCRATCH[0], sign);
            nothing.load(SCRATCH[0], address, size).set(r1, total)
        }
        Add(_) | Change => read.clobber(r1),
        ChangePair => read.clobber_all(pair(r1)),
        Read => read,
        Write => nothing.store(None, address, size),
    })
}

/// The registers from the first to the last that is named, counting round from 15 to 0.
fn listed(code: Code) -> impl Iterator<Item = Column> {
    let (first, last) = (code.register(8), code.register(12));
    (0..=(last + 16 - first) % 16).map(move |n| (first + n) % 16)
}

fn multiple(code: Code, access: Access, size: u16) -> Instruction {
    // The base may be among the registers that are loaded.
    let start = code.nothing().set(SCRATCH[0], code.based(16));
    listed(code).zip(0..).fold(start, |instruction, (register, n)| {
        let address = Sum::register(SCRATCH[0], n * i64::from(size));
        match access {
            Load => instruction.load(register, address, size),
            _ => instruction.store(register, address, size),
        }
    })
}

/// mvc, clc, xc and their kin.
fn between_storage(code: Code) -> Instruction {
    const COMPARE: u8 = 0xd5;
    let size = code.field(8, 8) as u16 + 1;
    let read = code.nothing().load(None, code.based(32), size);
    match code.opcode().0 {
        COMPARE => read.load(None, code.based(16), size),
        _ => read.store(None, code.based(16), size),
    }
}

fn short_indexed(opcode: u8) -> Option<(Access, u16)> {
    Some(match opcode {
        0x41 | 0x44 | 0x51 => return None,
        0x42 => (Store, 1),
        0x40 => (Store, 2),
        0x50 => (Store, 4),
        0x43 => (Change, 1),
        0x48 => (Load, 2),
        0x58 => (Load, 4),
        0x49 => (Read, 2),
        0x4a..=0x4c => (Change, 2),
        0x5a | 0x5e => (Add(1), 4),
        0x5b | 0x5f => (Add(-1), 4),
        0x5c | 0x5d => (ChangePair, 4),
        0x4e | 0x60 => (Write, 8),
        0x70 => (Write, 4),
        0x61..=0x6f => (Read, 8),
        0x55 | 0x59 | 0x72..=0x7f => (Read, 4),
        _ => (Change, 4),
    })
}

fn long_indexed(opcode: u8) -> Option<(Access, u16)> {
    Some(match opcode {
        // lay, laey, pfd
        0x71 | 0x75 | 0x36 => return None,
        0x76 | 0x77 | 0x90 | 0x94 => (Load, 1),
        0x15 | 0x78 | 0x91 | 0x95 => (Load, 2),
        0x12 | 0x14 | 0x16 | 0x17 | 0x32 | 0x58 | 0x9d | 0x9f => (Load, 4),
        0x02 | 0x04 | 0x85 => (Load, 8),
        0x72 => (Store, 1),
        0x70 => (Store, 2),
        0x50 => (Store, 4),
        0x24 | 0x25 => (Store, 8),
        0xc3 => (Write, 1),
        0x3f | 0xc7 => (Write, 2),
        0x3e | 0xcb => (Write, 4),
        0x26 | 0x2f => (Write, 8),
        0x2e | 0x8e => (Write, 16),
        0x34 | 0x79 => (Read, 2),
        0x30 | 0x31 | 0x55 | 0x59 | 0xcd | 0xcf => (Read, 4),
        0x20 | 0x21 => (Read, 8),
        0x08 | 0x0a => (Add(1), 8),
        0x09 | 0x0b => (Add(-1), 8),
        0x1d | 0x5c | 0x96 | 0x97 => (ChangePair, 4),
        0x0d | 0x84 | 0x86 | 0x87 => (ChangePair, 8),
        0x8f => (ChangePair, 16),
        _ => (Change, 0),
    })
}

fn relative(opcode: u8) -> Option<(Access, u16)> {
    Some(match opcode {
        0x2 | 0x4..=0x6 => (Load, 2),
        0xc..=0xe => (Load, 4),
        0x8 => (Load, 8),
        0x7 => (Store, 2),
        0xf => (Store, 4),
        0xb => (Store, 8),
        _ => return None,
    })
}

fn based(opcode: (u8, u8)) -> Option<(Access, u16)> {
    Some(match opcode {
        // Immediate operands.
        (0x91 | 0x95, _) | (0xeb, 0x51 | 0x55) => (Read, 1),
        (0x92..=0x94 | 0x96 | 0x97, _) | (0xeb, 0x52 | 0x54 | 0x56 | 0x57) => (Write, 1),
        (0xe5, 0x44) => (Write, 2),
        (0xe5, 0x4c) | (0xeb, 0x6a | 0x6e) => (Write, 4),
        (0xe5, 0x48) | (0xeb, 0x7a | 0x7e) => (Write, 8),
        (0xe5, 0x54 | 0x55) => (Read, 2),
        (0xe5, 0x5c | 0x5d) => (Read, 4),
        (0xe5, 0x58 | 0x59) => (Read, 8),
        // Atomic updates and conditional moves.
        (0xba, _) | (0xeb, 0x14 | 0xe0 | 0xf2 | 0xf4..=0xfa) => (Change, 4),
        (0xeb, 0x30 | 0xe2 | 0xe4..=0xea) => (Change, 8),
        (0xbb, _) | (0xeb, 0x31) => (ChangePair, 8),
        (0xeb, 0x3e) => (ChangePair, 16),
        (0xeb, 0xe1 | 0xf3) => (Write, 4),
        (0xeb, 0xe3) => (Write, 8),
        // Bytes under a mask, and other files of registers.
        (0xbf, _) | (0xeb, 0x80 | 0x81) => (Change, 0),
        (0x9a | 0xbd, _) | (0xeb, 0x20 | 0x21 | 0x23 | 0x2b | 0x9a) => (Read, 0),
        (0x9b | 0xbe, _) | (0xeb, 0x26 | 0x2c | 0x2d | 0x9b) => (Write, 0),
        _ => return None,
    })
}

fn vector(opcode: u8) -> Option<(Access, u16)> {
    Some(match opcode {
        0x06 => (Read, 16),
        0x0e => (Write, 16),
        0x00..=0x05 | 0x07 => (Read, 0),
        0x08..=0x0b => (Write, 0),
        _ => return None,
    })
}

fn floating(opcode: u8) -> Option<(Access, u16)> {
    Some(match opcode {
        0x66 => (Write, 4),
        0x67 => (Write, 8),
        0x04 | 0x08..=0x0f | 0x14 | 0x17 | 0x64 => (Read, 4),
        0x05 | 0x15 | 0x18..=0x1f | 0x65 => (Read, 8),
        _ => return None,
    })
}
