//! 32-bit instructions.

use super::gather_signed;
use crate::sheet::{RA, ZERO};
use xunwind_plugin_api::{Column, Instruction, Operation, Operator, Sum};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{field, signed_field};

const A0: Column = 10;
const A7: Column = 17;

pub fn decode(word: u32, address: u64) -> Instruction {
    let [rd, rs1, rs2] = registers(word);
    let funct3 = field(word, 14, 12);
    let nothing = Instruction::of(4);
    let near = |distance: i64| Sum::constant(distance.wrapping_add_unsigned(address));
    let upper = signed_field(word, 31, 12) << 12;
    let loaded = Sum::register(rs1, signed_field(word, 31, 20));
    let stored = Sum::register(rs1, gather_signed(word, &[(31, 25, 5), (11, 7, 0)]));
    // Vector transfers share the opcodes of floating-point ones, and have no offset.
    let is_scalar = (1..=4).contains(&funct3);
    match field(word, 6, 0) {
        // lui, auipc
        0x37 => nothing.set(rd, Sum::constant(upper)),
        0x17 => nothing.set(rd, near(upper)),
        // jal, jalr
        0x6f => {
            let pieces = [(31, 31, 20), (30, 21, 1), (20, 20, 11), (19, 12, 12)];
            jump_and_link(rd, near(gather_signed(word, &pieces)), near(4))
        }
        0x67 => jump_and_link(rd, loaded, near(4)),
        // Conditional branches
        0x63 => {
            let pieces = [(31, 31, 12), (30, 25, 5), (11, 8, 1), (7, 7, 11)];
            nothing.jump(near(gather_signed(word, &pieces))).conditional(true)
        }
        // Loads and stores
        0x03 => nothing.load(rd, loaded, 1 << (funct3 & 3)),
        0x23 => nothing.store(rs2, stored, 1 << (funct3 & 3)),
        0x07 if is_scalar => nothing.load(None, loaded, 1 << funct3),
        0x27 if is_scalar => nothing.store(None, stored, 1 << funct3),
        0x07 => nothing.load(None, Sum::register(rs1, 0), 0),
        0x27 => nothing.store(None, Sum::register(rs1, 0), 0),
        0x13 | 0x1b => with_immediate(word),
        0x33 | 0x3b => with_registers(word),
        0x2f => atomic(word),
        0x73 => system(word),
        // Floating point: comparisons, conversions and moves write an integer register.
        0x53 if matches!(field(word, 31, 27), 0x14 | 0x18 | 0x1c) => nothing.clobber(rd),
        // Vectors: so do vsetvl, and vmv.x.s, vcpop and vfirst.
        0x57 if funct3 == 7 || funct3 == 2 && field(word, 31, 26) == 0x10 => nothing.clobber(rd),
        0x0f | 0x43 | 0x47 | 0x4b | 0x4f | 0x53 | 0x57 | 0x77 => nothing,
        // A vendor's extension.
        _ => nothing.then(Operation::Unknown),
    }
}

fn registers(word: u32) -> [Column; 3] {
    [7, 15, 20].map(|low| field(word, low + 4, low) as Column)
}

/// The `w` forms are treated as 64-bit ones: they make constants and indices, which do not overflow.
fn with_immediate(word: u32) -> Instruction {
    let ([rd, rs1, _], immediate) = (registers(word), signed_field(word, 31, 20));
    let nothing = Instruction::of(4);
    match field(word, 14, 12) {
        0 => nothing.set(rd, Sum::register(rs1, immediate)),
        1 if (0..31).contains(&immediate) => {
            nothing.set(rd, Sum::constant(0).indexed(rs1, 1 << immediate))
        }
        4 => nothing.xor(rd, rs1, immediate as u64),
        6 => nothing.or(rd, rs1, immediate as u64),
        7 => nothing.and(rd, rs1, immediate as u64),
        _ => nothing.clobber(rd),
    }
}

fn with_registers(word: u32) -> Instruction {
    let ([rd, rs1, rs2], nothing) = (registers(word), Instruction::of(4));
    let combined = |operator| Instruction::of(4).combine(rd, operator, rs1, Sum::register(rs2, 0));
    match (field(word, 31, 25), field(word, 14, 12)) {
        (0x00, 0) => nothing.set(rd, Sum::register(rs1, 0).indexed(rs2, 1)),
        (0x20, 0) => nothing.set(rd, Sum::register(rs1, 0).indexed(rs2, -1)),
        // sh1add, sh2add, sh3add
        (0x10, shift @ (2 | 4 | 6)) => {
            nothing.set(rd, Sum::register(rs2, 0).indexed(rs1, 1 << (shift / 2)))
        }
        (0x00, 4) => combined(Operator::XOR),
        (0x00, 6) => combined(Operator::OR),
        (0x00, 7) => combined(Operator::AND),
        (0x01, 0) => combined(Operator::MULTIPLY),
        _ => nothing.clobber(rd),
    }
}

fn atomic(word: u32) -> Instruction {
    const LOAD_RESERVED: u32 = 2;
    let [rd, rs1, _] = registers(word);
    let (address, size) = (Sum::register(rs1, 0), 1 << field(word, 14, 12));
    match field(word, 31, 27) {
        LOAD_RESERVED => Instruction::of(4).load(rd, address, size),
        _ => Instruction::of(4).store(None, address, size).clobber(rd),
    }
}

fn system(word: u32) -> Instruction {
    const ECALL: u32 = 0x0000_0073;
    const EBREAK: u32 = 0x0010_0073;
    const UNIMP: u32 = 0xc000_1073;
    let nothing = Instruction::of(4);
    match word {
        ECALL => nothing.system_call(Sum::register(A7, 0)).clobber(A0),
        EBREAK | UNIMP => nothing.stop(),
        _ => nothing.clobber(registers(word)[0]),
    }
}

/// A link in another register than `ra` is no call by the ABI. The shared prologues of
/// `-msave-restore` come back through t0, so the analysis can follow them there and back.
fn jump_and_link(rd: Column, target: Sum, next: Sum) -> Instruction {
    match rd {
        RA => Instruction::of(4).call(target),
        ZERO => Instruction::of(4).jump(target),
        _ => Instruction::of(4).jump_leaving(target, rd, next),
    }
}
