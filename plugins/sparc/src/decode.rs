//! Decodes sparc v8 and v9.

use crate::sheet::{G0, G1, I0, I7, L0, O0, O7, SP};
use xunwind_plugin_api::{Abi, Column, Image, Instruction, Operator, SCRATCH, Sum, read_uint};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, sign_extend, signed_field};

const ALWAYS: u32 = 8;
const NEVER: u32 = 0;
const RETL: u32 = 0x81c3_e008;

/// Instructions are big-endian whatever the data is.
fn fetch(image: &Image<'_>, address: u64) -> Option<u32> {
    let word = read_uint(&image.bytes_at(address), 4, true)?;
    address.is_multiple_of(4).then_some(word as u32)
}

/// Whether the function at `address` returns at once, and only adds its caller's address to a
/// register.
pub fn is_thunk(image: &Image<'_>, address: u64) -> bool {
    fetch(image, address) == Some(RETL)
        && fetch(image, address.wrapping_add(4))
            .is_some_and(|slot| [field(slot, 18, 14), field(slot, 13, 0)].contains(&O7.into()))
}

pub fn at(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let word = fetch(image, address)?;
    let code = Instruction::of(4);
    let decoded = match field(word, 31, 30) {
        // After a call, `unimp` states the size of a structure, and the callee returns past it.
        0 if word >> 12 == 0 && word != 0 && is_after_call(image, address) => code,
        0 => branch(code, word, address),
        // A call to the instruction after its delay slot only fetches its own address.
        1 if signed_field(word, 29, 0) == 2 => code.set(O7, Sum::constant(address as i64)),
        1 => code.call_relative(address, signed_field(word, 29, 0) * 4).delayed(),
        2 => arithmetic(abi, code, word, address),
        _ => memory(code, word),
    };
    Some(decoded.with_zero_register(G0))
}

fn is_after_call(image: &Image<'_>, address: u64) -> bool {
    let word = fetch(image, address.wrapping_sub(8));
    word.is_some_and(|word| word >> 30 == 1 || word & 0xfff8_0000 == 0x9fc0_0000)
}

fn destination(word: u32) -> Column {
    field(word, 29, 25) as Column
}

fn source(word: u32) -> Column {
    field(word, 18, 14) as Column
}

/// The second operand: a register or a 13-bit number.
fn operand(word: u32) -> Sum {
    if bit(word, 13) {
        Sum::constant(signed_field(word, 12, 0))
    } else {
        Sum::register(field(word, 4, 0) as Column, 0)
    }
}

/// The first operand plus the second times `sign`.
fn sum(word: u32, sign: i32) -> Sum {
    let operand = operand(word);
    let first = Sum::register(source(word), operand.offset * i64::from(sign));
    operand.base.map_or(first, |index| first.indexed(index, sign))
}

fn branch(code: Instruction, word: u32, address: u64) -> Instruction {
    let (condition, annuls) = (field(word, 28, 25), bit(word, 29));
    let split =
        |high: u32, low: u32, width: u32| sign_extend((high << (width - 2) | low).into(), width);
    let words = match field(word, 24, 22) {
        // sethi
        4 => return code.set(destination(word), Sum::constant(i64::from(word << 10))),
        1 | 5 => signed_field(word, 18, 0),
        2 | 6 => signed_field(word, 21, 0),
        // Compare-and-branch has no delay slot.
        3 if bit(word, 28) => {
            let words = split(field(word, 20, 19), field(word, 12, 5), 10);
            return code.jump_relative(address, words * 4).conditional(true);
        }
        3 => {
            let words = split(field(word, 21, 20), field(word, 13, 0), 16);
            return code
                .jump_relative(address, words * 4)
                .conditional(true)
                .delayed()
                .annulling(annuls);
        }
        _ => return code.stop(),
    };
    match (condition, annuls) {
        (NEVER, false) => code,
        (NEVER, true) => code.jump_relative(address, 8),
        (ALWAYS, true) => code.jump_relative(address, words * 4),
        _ => code
            .jump_relative(address, words * 4)
            .conditional(condition != ALWAYS)
            .delayed()
            .annulling(annuls),
    }
}

fn arithmetic(abi: &Abi, code: Instruction, word: u32, address: u64) -> Instruction {
    let (to, from) = (destination(word), source(word));
    let combine = |code: Instruction, operator| code.combine(to, operator, from, operand(word));
    match field(word, 24, 19) {
        0x00 | 0x10 => code.set(to, sum(word, 1)),
        0x04 | 0x14 => code.set(to, sum(word, -1)),
        0x01 | 0x11 => combine(code, Operator::AND),
        0x02 | 0x12 => combine(code, Operator::OR),
        0x03 | 0x13 => combine(code, Operator::XOR),
        0x09 => combine(code, Operator::MULTIPLY),
        0x25 if bit(word, 13) && field(word, 5, 0) < 31 => {
            code.set(to, Sum::constant(0).indexed(from, 1 << field(word, 5, 0)))
        }
        // rd %pc
        0x28 if from == 5 => code.set(to, Sum::constant(address as i64)),
        // Of the graphics instructions, only the edge, array, address and move ones write integers.
        0x36 if matches!(field(word, 13, 5), 0..=0x2f | 0x110..=0x113) => code.clobber(to),
        // flushw, writes to state registers, floating point, flush
        0x2b | 0x30..=0x37 | 0x3b => code,
        // jmpl, return, the traps, save and restore
        0x38 if to == O7 => code.call(sum(word, 1)).delayed(),
        0x38 => code.jump(sum(word, 1)).clobber(to).delayed(),
        0x39 => restore(abi, code.jump(sum(word, 1))).delayed(),
        0x3a => trap(code, word),
        0x3c => save(abi, code.set(SCRATCH[0], sum(word, 1)), word),
        0x3d => restore(abi, code.set(SCRATCH[0], sum(word, 1))).copy(to, SCRATCH[0]),
        0x3e | 0x3f => code.stop(),
        _ => code.clobber(to),
    }
}

fn trap(code: Instruction, word: u32) -> Instruction {
    match (field(word, 28, 25), field(word, 6, 0)) {
        (ALWAYS, 0x10 | 0x6d) => code.system_call(Sum::register(G1, 0)).clobber_all([O0, O0 + 1]),
        // `__builtin_trap`
        (ALWAYS, 5) => code.stop(),
        _ => code,
    }
}

/// The locals and ins with their places in a window that is flushed at `%sp`.
fn window(abi: &Abi) -> impl Iterator<Item = (Column, Sum)> {
    let (bias, word) = (abi.stack_bias, i64::from(abi.register_size));
    (L0..=I7).map(move |column| (column, Sum::register(SP, bias + i64::from(column - L0) * word)))
}

/// `save` is modelled as storing the old window at once. The kernel has done so by the time of a
/// sample.
fn save(abi: &Abi, code: Instruction, word: u32) -> Instruction {
    let size = abi.register_size.into();
    let code = window(abi).fold(code, |code, (column, slot)| code.store(column, slot, size));
    let code = (O0..=O7).fold(code, |code, out| code.copy(out - O0 + I0, out));
    code.clobber_all(O0..I0).copy(destination(word), SCRATCH[0])
}

fn restore(abi: &Abi, code: Instruction) -> Instruction {
    let size = abi.register_size.into();
    let code = (I0..=I7).fold(code, |code, input| code.copy(input - I0 + O0, input));
    window(abi).fold(code, |code, (column, slot)| code.load(column, slot, size))
}

fn memory(code: Instruction, word: u32) -> Instruction {
    let (register, address) = (destination(word), sum(word, 1));
    let second = Sum { offset: address.offset + 4, ..address };
    let opcode = field(word, 24, 19);
    // Bit 4 selects an address space, which leaves the address as it is.
    match opcode & !0x10 {
        0x01 | 0x09 => code.load(register, address, 1),
        0x02 | 0x0a => code.load(register, address, 2),
        0x00 | 0x08 => code.load(register, address, 4),
        0x0b => code.load(register, address, 8),
        0x03 => code
            .load(SCRATCH[0], address, 4)
            .load(register | 1, second, 4)
            .copy(register, SCRATCH[0]),
        0x05 => code.store(register, address, 1),
        0x06 => code.store(register, address, 2),
        0x04 => code.store(register, address, 4),
        0x0e => code.store(register, address, 8),
        0x07 => code.store(register, address, 4).store(register | 1, second, 4),
        0x0d => code.store(None, address, 1).clobber(register),
        0x0f => code.store(None, address, 4).clobber(register),
        // Compare-and-swap takes its address from the first operand alone.
        0x2c => code.store(None, Sum::register(source(word), 0), 4).clobber(register),
        0x2e => code.store(None, Sum::register(source(word), 0), 8).clobber(register),
        0x20..=0x23 => code.load(None, address, [4, 4, 16, 8][opcode as usize & 3]),
        0x24..=0x27 => code.store(None, address, [4, 4, 16, 8][opcode as usize & 3]),
        // prefetch
        0x2d => code,
        _ => code.stop(),
    }
}
