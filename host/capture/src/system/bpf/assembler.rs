//! The few BPF instructions that our program needs.

use std::os::fd::{AsRawFd, OwnedFd};

#[derive(Clone, Copy)]
pub struct Register(pub u8);

/// The second operand of an instruction.
#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Immediate(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(value: i32) -> Self {
        Self::Immediate(value)
    }
}

/// Unsigned comparisons, with their opcodes.
#[derive(Clone, Copy)]
pub enum Test {
    Equal = 0x15,
    Above = 0x25,
    AtLeast = 0x35,
    NotEqual = 0x55,
    Below = 0xa5,
}

/// The size of a load or a store, with its bits of the opcode.
#[derive(Clone, Copy)]
pub enum Width {
    U8 = 0x10,
    U32 = 0x00,
    U64 = 0x18,
}

impl Width {
    pub fn size(self) -> i32 {
        match self {
            Self::U8 => 1,
            Self::U32 => 4,
            Self::U64 => 8,
        }
    }
}

/// The target of jumps, which may come before it is placed.
#[derive(Clone, Copy)]
pub struct Label(usize);

#[derive(Default)]
pub struct Assembler {
    code: Vec<[u8; 8]>,
    /// The place of each label.
    labels: Vec<Option<usize>>,
    /// Each jump's target and place.
    jumps: Vec<(Label, usize)>,
}

impl Assembler {
    pub fn set(&mut self, target: Register, value: impl Into<Operand>) -> &mut Self {
        self.with_operand(0xb7, target, value.into())
    }

    pub fn add(&mut self, target: Register, value: impl Into<Operand>) -> &mut Self {
        self.with_operand(0x07, target, value.into())
    }

    pub fn subtract(&mut self, target: Register, value: impl Into<Operand>) -> &mut Self {
        self.with_operand(0x17, target, value.into())
    }

    pub fn multiply(&mut self, target: Register, value: impl Into<Operand>) -> &mut Self {
        self.with_operand(0x27, target, value.into())
    }

    pub fn xor(&mut self, target: Register, value: impl Into<Operand>) -> &mut Self {
        self.with_operand(0xa7, target, value.into())
    }

    pub fn shift_right(&mut self, target: Register, bits: i32) -> &mut Self {
        self.with_operand(0x77, target, bits.into())
    }

    pub fn and(&mut self, target: Register, value: impl Into<Operand>) -> &mut Self {
        self.with_operand(0x57, target, value.into())
    }

    pub fn set_wide(&mut self, target: Register, value: u64) -> &mut Self {
        self.emit(0x18, target.0, 0, 0, value as i32).emit(0, 0, 0, 0, (value >> 32) as i32)
    }

    pub fn set_map(&mut self, target: Register, map: &OwnedFd) -> &mut Self {
        const PSEUDO_MAP_FD: u8 = 1;
        self.emit(0x18, target.0, PSEUDO_MAP_FD, 0, map.as_raw_fd()).emit(0, 0, 0, 0, 0)
    }

    pub fn load(
        &mut self,
        width: Width,
        target: Register,
        base: Register,
        offset: i16,
    ) -> &mut Self {
        self.emit(0x61 | width as u8, target.0, base.0, offset, 0)
    }

    pub fn store(
        &mut self,
        width: Width,
        base: Register,
        offset: i16,
        value: Register,
    ) -> &mut Self {
        self.emit(0x63 | width as u8, base.0, value.0, offset, 0)
    }

    pub fn call(&mut self, helper: i32) -> &mut Self {
        self.emit(0x85, 0, 0, 0, helper)
    }

    pub fn exit(&mut self) -> &mut Self {
        self.emit(0x95, 0, 0, 0, 0)
    }

    pub fn new_labels<const COUNT: usize>(&mut self) -> [Label; COUNT] {
        let first = self.labels.len();
        self.labels.resize(first + COUNT, None);
        std::array::from_fn(|index| Label(first + index))
    }

    pub fn place(&mut self, label: Label) -> &mut Self {
        self.labels[label.0] = Some(self.code.len());
        self
    }

    pub fn jump(&mut self, label: Label) -> &mut Self {
        self.jumps.push((label, self.code.len()));
        self.emit(0x05, 0, 0, 0, 0)
    }

    /// Jumps once the kernel finds that the program has looped for too long. The verifier then need
    /// not follow each turn of the loop. Linux has this since 6.9.
    pub fn may_goto(&mut self, label: Label) -> &mut Self {
        self.jumps.push((label, self.code.len()));
        self.emit(0xe5, 0, 0, 0, 0)
    }

    pub fn jump_if(
        &mut self,
        left: Register,
        test: Test,
        right: impl Into<Operand>,
        label: Label,
    ) -> &mut Self {
        self.jumps.push((label, self.code.len()));
        self.with_operand(test as u8, left, right.into())
    }

    pub fn finish(mut self) -> Vec<[u8; 8]> {
        for (label, place) in self.jumps {
            let target = self.labels[label.0].expect("every label is placed");
            let distance = target as i16 - place as i16 - 1;
            self.code[place][2..4].copy_from_slice(&distance.to_ne_bytes());
        }
        self.code
    }

    fn with_operand(&mut self, opcode: u8, target: Register, operand: Operand) -> &mut Self {
        match operand {
            Operand::Register(source) => self.emit(opcode | 0x08, target.0, source.0, 0, 0),
            Operand::Immediate(value) => self.emit(opcode, target.0, 0, 0, value),
        }
    }

    fn emit(&mut self, opcode: u8, target: u8, source: u8, offset: i16, value: i32) -> &mut Self {
        // The two registers are bit fields.
        let registers =
            if cfg!(target_endian = "big") { target << 4 | source } else { source << 4 | target };
        let ([a, b], [c, d, e, f]) = (offset.to_ne_bytes(), value.to_ne_bytes());
        self.code.push([opcode, registers, a, b, c, d, e, f]);
        self
    }
}
