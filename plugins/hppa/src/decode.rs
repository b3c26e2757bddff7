//! Decodes as much of PA-RISC as the analysis of frames needs. Bits are numbered from the least
//! significant, which is the reverse of the architecture's manual.

use crate::sheet::{MRP, RP, ZERO};
use xunwind_plugin_api::{Abi, CallSite, Column, Image, Instruction, Operation, Site, Sum};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, sign_extend};

/// `be,l 0x100(sr2,r0)`
const SYSTEM_CALL: u32 = 0xe400_8200;
const SYSTEM_CALL_NUMBER: Column = 20;
/// `copy r31,rp`, which makes an ordinary call of one that links through r31.
const COPY_MRP_TO_RP: u32 = 0x081f_0242;
/// `blr r0,rp`, which sets the return pointer for a jump in its delay slot.
const SET_RP: u32 = 0xe840_4000;
/// `iitlbp r0,(r0)`, which is privileged. The C library aborts with it.
const ABORT: u32 = 0x0400_0000;
/// `ftest`
const FLOAT_TEST: u32 = 0x3000_2420;
/// The registers that millicode and the gateway page may change.
const MILLICODE_SCRATCH: [Column; 7] = [1, 21, 25, 26, 28, 29, MRP];

pub fn word_at(image: &Image<'_>, address: u64) -> Option<u32> {
    Some(u32::from_be_bytes(*image.bytes_at(address).first_chunk()?))
}

/// An immediate whose sign is its lowest bit.
pub fn low_signed(word: u32, high: u32, low: u32) -> i64 {
    i64::from(field(word, high, low + 1)) - (i64::from(field(word, low, low)) << (high - low))
}

/// The 21 bits that `ldil` and `addil` put at the top of a word.
pub fn upper_bits(word: u32) -> i64 {
    sign_extend(assemble(word, &[(0, 0), (11, 1), (15, 14), (20, 16), (13, 12)]), 21) << 11
}

/// Joins fields, the most significant first.
fn assemble(word: u32, fields: &[(u32, u32)]) -> u64 {
    let append = |value: u64, &(high, low): &(u32, u32)| {
        value << (high - low + 1) | u64::from(field(word, high, low))
    };
    fields.iter().fold(0, append)
}

/// The target of a branch whose displacement has 12, 17 or 22 bits.
fn target(word: u32, address: u64, width: u32) -> u64 {
    let fields: &[_] = match width {
        12 => &[(0, 0), (2, 2), (12, 3)],
        17 => &[(0, 0), (20, 16), (2, 2), (12, 3)],
        _ => &[(0, 0), (25, 21), (20, 16), (2, 2), (12, 3)],
    };
    address.wrapping_add_signed(8 + 4 * sign_extend(assemble(word, fields), width)) & 0xffff_ffff
}

/// The fields that start at bits 21, 16 and 0.
fn registers(word: u32) -> [Column; 3] {
    [21, 16, 0].map(|low| field(word, low + 4, low) as Column)
}

/// For a branch and link: the register that gets the return address, and a direct one's target.
fn link_of(word: u32, address: u64) -> Option<(Column, Option<u64>)> {
    let [link, ..] = registers(word);
    match (field(word, 31, 26), field(word, 15, 13)) {
        (0x39, _) => Some((MRP, None)),
        (0x3a, 0) => Some((link, Some(target(word, address, 17)))),
        (0x3a, 2) => Some((link, None)),
        (0x3a, 5) => Some((RP, Some(target(word, address, 22)))),
        (0x3a, 7) => Some((RP, None)),
        _ => None,
    }
}

/// A return address lies past the call's delay slot.
pub fn call_before(_: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
    let address = site.address.checked_sub(8)?;
    let link = link_of(word_at(image, address)?, address);
    let call = link.filter(|(register, _)| [RP, MRP].contains(register));
    let target = call.and_then(|(register, target)| target.filter(|_| register == RP));
    Some(CallSite { is_call: call.is_some(), target: target.into() })
}

/// Whether `address` follows a call of millicode or of the gateway page.
pub fn follows_millicode_call(image: &Image<'_>, address: u64) -> bool {
    let call = address.wrapping_sub(8);
    word_at(image, call).and_then(|word| link_of(word, call)).is_some_and(|(link, _)| link == MRP)
        && word_at(image, address.wrapping_sub(4)) != Some(COPY_MRP_TO_RP)
}

pub fn at(image: &Image<'_>, address: u64) -> Option<Instruction> {
    let word = word_at(image, address)?;
    let (before, next) =
        (word_at(image, address.wrapping_sub(4)), word_at(image, address.wrapping_add(4)));
    let follows_link_to_mrp =
        before.and_then(|word| link_of(word, address)).is_some_and(|(link, _)| link == MRP);
    let decoded = match (link_of(word, address), field(word, 31, 26)) {
        // The number of a system call is set in its delay slot, so the two are decoded as one.
        _ if word == SYSTEM_CALL => Instruction { length: 8, ..straight(next?) }
            .system_call(Sum::register(SYSTEM_CALL_NUMBER, 0))
            .clobber_all([1, 20, 21, 22, 28, 29, MRP]),
        // The call that it belongs to has been decoded as one that sets the return pointer.
        _ if word == COPY_MRP_TO_RP && follows_link_to_mrp => Instruction::of(4),
        (Some((link, target)), _) => branch_and_link(word, link, target, next),
        (_, 0x20..=0x23 | 0x27..=0x2b | 0x2f..=0x33 | 0x3b) => conditional_branch(word, address),
        (_, 0x38 | 0x3a) => computed_branch(word),
        _ => straight(word),
    };
    Some(decoded.conditional(before.is_some_and(may_nullify)).with_zero_register(ZERO))
}

/// Whether an instruction has a condition under which it skips the next.
fn may_nullify(word: u32) -> bool {
    match field(word, 31, 26) {
        0x02 | 0x24 | 0x25 | 0x2d => field(word, 15, 12) != 0,
        0x34..=0x36 | 0x3c | 0x3d => field(word, 15, 13) != 0,
        _ => word & 0xffff_1fe0 == FLOAT_TEST & 0xffff_1fe0,
    }
}

/// A branch has a delay slot, unless it nullifies that.
fn with_slot(word: u32, branch: Instruction) -> Instruction {
    if bit(word, 1) { branch } else { branch.delayed() }
}

fn branch_and_link(word: u32, link: Column, target: Option<u64>, next: Option<u32>) -> Instruction {
    let target = target.map(|target| Sum::constant(target as i64));
    // A call comes back past its delay slot, even one that does not run.
    let length = if bit(word, 1) { 8 } else { 4 };
    match link {
        RP if word == SET_RP => Instruction::of(8).call(None),
        RP => with_slot(word, Instruction::of(length).call(target)),
        // `$$dyncall` goes on to the function whose address is in r22.
        MRP if next == Some(COPY_MRP_TO_RP) => Instruction::of(4).call(None).delayed(),
        MRP => Instruction::of(length).clobber_all(MILLICODE_SCRATCH),
        _ => with_slot(word, Instruction::of(4).clobber(link).jump(target)),
    }
}

/// `be`, `bv` and `bve`.
fn computed_branch(word: u32) -> Instruction {
    let [base, index, _] = registers(word);
    let is_plain = field(word, 31, 26) == 0x3a && field(word, 15, 13) == 6 && index == ZERO;
    with_slot(word, Instruction::of(4).jump(is_plain.then(|| Sum::register(base, 0))))
}

fn conditional_branch(word: u32, address: u64) -> Instruction {
    let (opcode, [written, ..], to) =
        (field(word, 31, 26), registers(word), target(word, address, 12));
    let writes = matches!(opcode, 0x28..=0x2b | 0x32 | 0x33);
    let branch =
        Instruction::of(4).clobber_all(writes.then_some(written)).jump(Sum::constant(to as i64));
    match (opcode, field(word, 15, 13)) {
        // `addb,tr` and `movb,tr`
        (0x2a | 0x2b, 0) | (0x32 | 0x33, 4) => with_slot(word, branch),
        // A backward branch nullifies its slot if it is not taken, and a forward one if it is.
        _ if bit(word, 1) && bit(word, 0) => branch.conditional(true).delayed().annulling(true),
        _ => with_slot(word, branch.conditional(true)),
    }
}

/// An instruction that is no branch.
fn straight(word: u32) -> Instruction {
    let ([first, second, last], nothing) = (registers(word), Instruction::of(4));
    let (opcode, offset) = (field(word, 31, 26), low_signed(word, 13, 0));
    match opcode {
        // `break`
        0x00 if field(word, 12, 5) == 0 => nothing.stop(),
        0x01 if word == ABORT => nothing.stop(),
        // Those of the system's instructions that write a register write this one.
        0x00 | 0x01 => nothing.clobber(last),
        0x02 => arithmetic(word),
        0x03 | 0x09 | 0x0b => short_transfer(word),
        0x06 | 0x0c | 0x0e | 0x26 | 0x2e => nothing,
        0x08 => nothing.set(first, Sum::constant(upper_bits(word))),
        0x0a => nothing.set(1, Sum::register(first, upper_bits(word))),
        0x0d => nothing.set(second, Sum::register(first, offset)),
        0x10..=0x13 | 0x18..=0x1b => {
            let (is_store, size) = (opcode >= 0x18, 1 << (opcode & 3).min(2));
            let is_before = (opcode & 3 == 3).then_some(offset < 0);
            Transfer { is_store, register: Some(second), size, base: first, offset, is_before }
                .decode()
        }
        // The long transfers of PA-RISC 2.0 save no general register in 32-bit code.
        0x14 | 0x1c => nothing
            .clobber_all((opcode == 0x14 && !bit(word, 1)).then_some(second))
            .clobber_all(bit(word, 3).then_some(first)),
        0x17 | 0x1f if !bit(word, 2) => nothing,
        0x17 => nothing.clobber(first).clobber(second),
        0x16 | 0x1e | 0x1f => nothing.clobber(first),
        0x2c | 0x2d => nothing.set(second, Sum::register(first, low_signed(word, 10, 0))),
        // Shifts of a pair of registers, then extractions and subtractions, then deposits.
        0x34 if !bit(word, 12) => nothing.clobber(last),
        0x24 | 0x25 | 0x34 | 0x36 => nothing.clobber(second),
        0x35 | 0x3c | 0x3d => nothing.clobber(first),
        _ => nothing.then(Operation::Unknown),
    }
}

fn arithmetic(word: u32) -> Instruction {
    let ([right, left, to], nothing) = (registers(word), Instruction::of(4));
    match field(word, 11, 6) {
        // `or` with r0 is `copy`.
        0x09 if right == ZERO => nothing.copy(to, left),
        0x18 | 0x28 => nothing.set(to, Sum::register(left, 0).indexed(right, 1)),
        0x10 => nothing.set(to, Sum::register(left, 0).indexed(right, -1)),
        _ => nothing.clobber(to),
    }
}

/// The loads and stores that have an index or an offset of five bits.
fn short_transfer(word: u32) -> Instruction {
    let ([base, second, last], opcode) = (registers(word), field(word, 31, 26));
    let (is_store, is_general, modifies) = (bit(word, 9), opcode == 0x03, bit(word, 5));
    let register = is_general.then_some(if is_store { second } else { last });
    if !bit(word, 12) {
        let loaded = register.filter(|_| !is_store);
        return Instruction::of(4).clobber_all(loaded).clobber_all(modifies.then_some(base));
    }
    let offset =
        if is_general && is_store { low_signed(word, 4, 0) } else { low_signed(word, 20, 16) };
    let size = match opcode {
        0x03 => 1 << field(word, 7, 6),
        0x09 => 4,
        _ => 8,
    };
    let is_before = modifies.then(|| bit(word, 13));
    Transfer { is_store, register, size, base, offset, is_before }.decode()
}

struct Transfer {
    is_store: bool,
    /// `None` for a floating-point register.
    register: Option<Column>,
    size: u16,
    base: Column,
    offset: i64,
    /// Whether the offset is added to the base before the access or after it, if at all.
    is_before: Option<bool>,
}

impl Transfer {
    fn decode(self) -> Instruction {
        let Self { is_store, register, size, base, offset, is_before } = self;
        let access = |code: Instruction, offset| {
            let address = Sum::register(base, offset);
            if is_store {
                code.store(register, address, size)
            } else {
                code.load(register, address, size)
            }
        };
        match is_before {
            None => access(Instruction::of(4), offset),
            Some(true) => access(Instruction::of(4).add(base, offset), 0),
            Some(false) => access(Instruction::of(4), 0).add(base, offset),
        }
    }
}
