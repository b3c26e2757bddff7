//! Decodes z/Architecture into neutral operations.
//!
//! Floating-point and access registers are not followed. An instruction that writes half of a
//! 64-bit register clobbers it.

mod branch;
mod memory;
mod register;

use xunwind_plugin_api::{Abi, Column, Image, Instruction, RNone, RSome, Sum, read_uint};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::bits::sign_extend;

pub fn at(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
    let code = Code::at(abi, image, address)?;
    // `exrl` runs one instruction from elsewhere. Thunks against speculation use it to branch.
    if code.opcode() == (0xc6, 0) {
        let target = Code::at(abi, image, code.relative(32).offset as u64);
        let hidden = target.filter(|target| target.opcode().0 == 0x07).and_then(branch::decode);
        return Some(Instruction { length: code.length, ..hidden.unwrap_or_default() });
    }
    let decoded = branch::decode(code).or_else(|| memory::decode(code));
    Some(decoded.unwrap_or_else(|| register::decode(code)))
}

/// The bytes of one instruction. Bits are numbered from the left, as in the manual.
#[derive(Clone, Copy)]
struct Code {
    /// Padded on the right to 48 bits.
    bits: u64,
    length: u8,
    address: u64,
    is_64: bool,
}

impl Code {
    fn at(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Self> {
        let bytes = image.bytes_at(address);
        let length = [2, 4, 4, 6][usize::from(bytes.first()? >> 6)];
        let bits = read_uint(&bytes, length.into(), true)? << (48 - 8 * length);
        Some(Self { bits, length, address, is_64: abi.elf.is_64 })
    }

    fn field(self, first: u32, width: u32) -> u64 {
        self.bits >> (48 - first - width) & ((1 << width) - 1)
    }

    fn signed(self, first: u32, width: u32) -> i64 {
        sign_extend(self.field(first, width), width)
    }

    /// The first byte, and the rest of the opcode wherever its format has it.
    fn opcode(self) -> (u8, u8) {
        let first = self.field(0, 8) as u8;
        let rest = match first {
            0xa5 | 0xa7 | 0xc0 | 0xc2 | 0xc4 | 0xc6 | 0xc8 | 0xcc => self.field(12, 4),
            0x01 | 0xb2 | 0xb3 | 0xb9 | 0xe5 => self.field(8, 8),
            0xe3 | 0xe6 | 0xe7 | 0xeb | 0xec | 0xed => self.field(40, 8),
            _ => 0,
        };
        (first, rest as u8)
    }

    fn register(self, first: u32) -> Column {
        self.field(first, 4) as Column
    }

    /// The operand "displacement(base)" at bit `first`. Register 0 stands for none.
    fn based(self, first: u32) -> Sum {
        let base = match self.register(first) {
            0 => RNone,
            base => RSome(base),
        };
        let has_long_displacement = matches!(self.opcode(), (0xe3 | 0xeb, _) | (0xed, 0x64..=0x67));
        let high = if has_long_displacement { self.signed(32, 8) << 12 } else { 0 };
        Sum { base, ..Sum::constant(high + self.field(first + 4, 12) as i64) }
    }

    /// The operand "displacement(index, base)".
    fn indexed(self) -> Sum {
        let sum = self.based(16);
        match (sum.base, self.register(12)) {
            (_, 0) => sum,
            (RNone, index) => Sum::register(index, sum.offset),
            (RSome(_), index) => sum.indexed(index, 1),
        }
    }

    /// The address that is a signed number of halfwords, `width` bits wide, from the instruction.
    fn relative(self, width: u32) -> Sum {
        Sum::constant((2 * self.signed(16, width)).wrapping_add_unsigned(self.address))
    }

    fn next(self) -> Sum {
        Sum::constant(self.address.wrapping_add(self.length.into()) as i64)
    }

    fn nothing(self) -> Instruction {
        Instruction::of(self.length)
    }

    /// Returns `whole` if an operation on `width` bits sets all of `to`, and else a clobber of `to`.
    fn if_whole(self, width: u32, to: Column, whole: Instruction) -> Instruction {
        if width == 64 || !self.is_64 { whole } else { self.nothing().clobber(to) }
    }

    fn set(self, width: u32, to: Column, value: Sum) -> Instruction {
        self.if_whole(width, to, self.nothing().set(to, value))
    }
}

/// The even and odd registers that hold a double-width operand.
fn pair(even: Column) -> [Column; 2] {
    [even, even | 1]
}
