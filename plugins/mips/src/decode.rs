//! Decodes MIPS32 and MIPS64, up to release 6.

use crate::sheet::{A0, RA, THREAD_POINTER, V0, ZERO};
use xunwind_plugin_api::{
    Abi, CallSite, Column, Image, Instruction, Operation, Operator, Site, Sum,
};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::{bit, field, signed_field};

/// A call that leaps no further than this only fetches its own address.
const ADDRESS_FETCH_REACH: i64 = 16;

/// An instruction word, and the fields that most formats share.
#[derive(Clone, Copy)]
struct Word {
    bits: u32,
    address: u64,
    rs: Column,
    rt: Column,
    rd: Column,
    immediate: i64,
}

pub fn at(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let bits = image.uint_at(address, 4).filter(|_| address.is_multiple_of(4))? as u32;
    let register = |low| field(bits, low + 4, low) as Column;
    let (rs, rt, rd, immediate) =
        (register(21), register(16), register(11), signed_field(bits, 15, 0));
    let word = Word { bits, address, rs, rt, rd, immediate };
    let changed = if is_release_6(image) { word.release_6() } else { None };
    Some(changed.unwrap_or_else(|| word.classic()).with_zero_register(ZERO))
}

pub fn call_before(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
    if is_compressed(image, site) {
        return None;
    }
    crate::MIPS.program(abi, image).call_before(site)
}

/// Whether a site may be in MIPS16 or microMIPS code, which is unwound by its CFI alone.
pub fn is_compressed(image: &Image<'_>, site: &Site) -> bool {
    const EF_MIPS_COMPRESSED_ASES: u32 = 0x0600_0000;
    const STO_COMPRESSED: u8 = 0x80;
    if !site.interrupted || image.flags() & EF_MIPS_COMPRESSED_ASES == 0 {
        return site.mode_bit;
    }
    let function = image.function_at(site.address).into_option();
    function.is_none_or(|function| {
        function.name.is_empty() || function.mode_bit || function.other & STO_COMPRESSED != 0
    })
}

pub fn is_release_6(image: &Image<'_>) -> bool {
    matches!(image.flags() >> 28, 9 | 10)
}

fn code() -> Instruction {
    Instruction::of(4)
}

impl Word {
    fn classic(self) -> Instruction {
        let Self { bits, rs, rt, immediate, .. } = self;
        let (address, unsigned) = (Sum::register(rs, immediate), u64::from(bits as u16));
        match bits >> 26 {
            0x00 => self.special(),
            0x01 => self.compare_with_zero(),
            // j, jal, jalx
            opcode @ (0x02 | 0x03 | 0x1d) => {
                let region = self.address.wrapping_add(4) & !0x0fff_ffff;
                let target = Sum::constant((region | u64::from(field(bits, 25, 0) << 2)) as i64);
                let transfer = if opcode == 2 { code().jump(target) } else { code().call(target) };
                transfer.delayed()
            }
            // beq; bne, blez, bgtz; their "likely" forms
            0x04 => self.branch().conditional(rs != rt),
            0x05..=0x07 => self.branch().conditional(true),
            0x14..=0x17 => self.branch().conditional(true).annulling(true),
            // addi, addiu, daddi, daddiu; andi, ori, xori, lui
            0x08 | 0x09 | 0x18 | 0x19 => code().set(rt, address),
            0x0c => code().and(rt, rs, unsigned),
            0x0d => code().or(rt, rs, unsigned),
            0x0e => code().xor(rt, rs, unsigned),
            0x0f => code().set(rt, Sum::register(rs, immediate << 16)),
            0x10..=0x12 => self.coprocessor(),
            // SPECIAL2
            0x1c => {
                let writes_rt = matches!(bits & 0x3f, 0x2a..=0x2f | 0x32 | 0x33 | 0x3a | 0x3b);
                code().clobber(if writes_rt { rt } else { self.rd })
            }
            0x1f => self.special_3(),
            // Of the vector instructions, only `copy` and `cfcmsa` write an integer register.
            0x1e if bits & 0x3f == 0x19
                && matches!(field(bits, 25, 22), 1..=3)
                && field(bits, 25, 16) != 0xbe =>
            {
                code().clobber(field(bits, 10, 6) as Column)
            }
            // Indexed floating point, vectors, cache and prefetch
            0x13 | 0x1e | 0x2f | 0x33 => code(),
            0x20 | 0x24 => code().load(rt, address, 1),
            0x21 | 0x25 => code().load(rt, address, 2),
            0x23 | 0x27 | 0x30 => code().load(rt, address, 4),
            0x34 | 0x37 => code().load(rt, address, 8),
            0x28 => code().store(rt, address, 1),
            0x29 => code().store(rt, address, 2),
            0x2b => code().store(rt, address, 4),
            0x3f => code().store(rt, address, 8),
            // The halves of an unaligned access
            0x1a | 0x1b | 0x22 | 0x26 => code().load(None, address, 1).clobber(rt),
            0x2a | 0x2c..=0x2e => code().store(None, address, 1),
            // Conditional stores
            0x38 => code().store(None, address, 4).clobber(rt),
            0x3c => code().store(None, address, 8).clobber(rt),
            0x31 => code().load(None, address, 4),
            0x35 => code().load(None, address, 8),
            0x39 => code().store(None, address, 4),
            0x3d => code().store(None, address, 8),
            // Octeon branches on a bit where Loongson moves quadwords, so neither is assumed.
            0x32 | 0x36 | 0x3a | 0x3e => code().then(Operation::Unknown),
            0x3b => code().stop(),
            _ => code().clobber(rt),
        }
    }

    fn distance(self) -> i64 {
        self.immediate * 4 + 4
    }

    fn branch(self) -> Instruction {
        code().jump_relative(self.address, self.distance()).delayed()
    }

    fn special(self) -> Instruction {
        let Self { bits, rs, rt, rd, .. } = self;
        let combine = |operator| code().combine(rd, operator, rs, Sum::register(rt, 0));
        let shift = field(bits, 10, 6);
        match bits & 0x3f {
            0x00 | 0x38 if shift < 31 => code().set(rd, Sum::constant(0).indexed(rt, 1 << shift)),
            // jr, jalr
            0x08 | 0x09 if rd == ZERO => code().jump_through(rs).delayed(),
            0x09 if rd == RA => code().call(Sum::register(rs, 0)).delayed(),
            0x09 => code().jump_through(rs).clobber(rd).delayed(),
            // movz, movn
            0x0a | 0x0b => code().combine(rd, Operator::EITHER, rd, Sum::register(rs, 0)),
            0x0c => code().system_call(Sum::register(V0, 0)).clobber_all([V0, V0 + 1, A0 + 3]),
            0x0d => code().stop(),
            // A trap on a register that equals itself is `__builtin_trap`.
            0x34 if rs == rt => code().stop(),
            0x30..=0x34 | 0x36 => code(),
            0x20 | 0x21 | 0x2c | 0x2d => code().set(rd, Sum::register(rs, 0).indexed(rt, 1)),
            0x22 | 0x23 | 0x2e | 0x2f => code().set(rd, Sum::register(rs, 0).indexed(rt, -1)),
            0x24 => combine(Operator::AND),
            0x25 => combine(Operator::OR),
            0x26 => combine(Operator::XOR),
            // Those that write no general register have zero in this field.
            _ => code().clobber(rd),
        }
    }

    fn compare_with_zero(self) -> Instruction {
        let (is_always, likely) = (self.rs == ZERO && self.rt & 1 != 0, self.rt & 2 != 0);
        let link = Sum::constant(self.address.wrapping_add(8) as i64);
        match self.rt {
            0x00..=0x03 => self.branch().conditional(!is_always).annulling(likely),
            // `nal` links without branching.
            0x10 if self.rs == ZERO => code().set(RA, link),
            0x11 if is_always && (8..=ADDRESS_FETCH_REACH).contains(&self.distance()) => {
                self.branch().set(RA, link)
            }
            0x10..=0x13 => code()
                .call_relative(self.address, self.distance())
                .conditional(!is_always)
                .delayed()
                .annulling(likely),
            // dahi and dati
            0x06 | 0x1e => code().clobber(self.rs),
            _ => code(),
        }
    }

    fn coprocessor(self) -> Instruction {
        match self.rs {
            0..=3 => code().clobber(self.rt),
            8 => self.branch().conditional(true).annulling(bit(self.bits, 17)),
            // Release 6's floating-point branches, and the vector branches
            9 | 11 | 13 | 15 | 24..=31 => self.branch().conditional(true),
            _ => code(),
        }
    }

    fn special_3(self) -> Instruction {
        const USER_LOCAL: Column = 29;
        match self.bits & 0x3f {
            0x3b if self.rd == USER_LOCAL => code().copy(self.rt, THREAD_POINTER),
            // Release 6's cache and prefetch
            0x25 | 0x35 => code(),
            // Bit fields, release 6's linked accesses, and `rdhwr`
            0x00..=0x07 | 0x26 | 0x27 | 0x36 | 0x37 | 0x3b => code().clobber(self.rt),
            _ => code().clobber(self.rd),
        }
    }

    /// The opcodes that release 6 gave new meanings, most of them branches without a delay slot.
    fn release_6(self) -> Option<Instruction> {
        let Self { bits, address, rs, rt, immediate, .. } = self;
        let distance = |high| signed_field(bits, high, 0) * 4 + 4;
        let links = rs == ZERO || rs == rt && bits >> 26 < 8;
        Some(match bits >> 26 {
            0x06..=0x08 | 0x18 if rt != ZERO && links => {
                code().call_relative(address, distance(15)).conditional(true)
            }
            0x06 | 0x07 if rt == ZERO => return None,
            0x06..=0x08 | 0x16..=0x18 => {
                code().jump_relative(address, distance(15)).conditional(true)
            }
            0x1d => code().set(rt, Sum::register(rs, immediate << 16)),
            0x32 => code().jump_relative(address, distance(25)),
            0x3a => code().call_relative(address, distance(25)),
            0x36 | 0x3e if rs != ZERO => {
                code().jump_relative(address, distance(20)).conditional(true)
            }
            0x36 => code().jump(Sum::register(rt, immediate)),
            0x3e => code().call(Sum::register(rt, immediate)),
            0x3b => code().clobber(rs),
            _ => return None,
        })
    }
}
