//! The length of each instruction, and what it does to the stack pointer.

use xunwind_plugin_api::Image;

/// The number of a7 in an effective address.
const SP: u16 = 7;

pub struct Instruction {
    /// The address of the next one.
    pub end: u64,
    /// The bytes that it pushes; negative if it pops.
    pub pushed: i64,
    /// Where it saves a6, from the stack pointer that it leaves.
    pub saved_frame_pointer: Option<i64>,
    pub is_call: bool,
    /// Where a branch leads.
    pub target: Option<u64>,
    /// Whether the next instruction may follow it, with a known stack pointer.
    pub goes_on: bool,
}

struct Decoder<'a, 'i> {
    image: &'a Image<'i>,
    found: Instruction,
}

/// `None` for an instruction that compilers do not write.
pub fn at(image: &Image<'_>, address: u64) -> Option<Instruction> {
    let (saved_frame_pointer, target) = (None, None);
    let found = Instruction {
        end: address,
        pushed: 0,
        saved_frame_pointer,
        is_call: false,
        target,
        goes_on: true,
    };
    let mut decoder = Decoder { image, found };
    let word = decoder.word()?;
    decoder.instruction(word)
}

impl Decoder<'_, '_> {
    fn word(&mut self) -> Option<u16> {
        self.signed(2).map(|word| word as u16)
    }

    /// Takes the next `size` bytes of the instruction.
    fn signed(&mut self, size: i64) -> Option<i64> {
        let number = self.image.uint_at(self.found.end, size.min(4) as usize)?;
        self.found.end = self.found.end.checked_add_signed(size)?;
        Some(if size == 2 { (number as i16).into() } else { (number as i32).into() })
    }

    /// Takes an effective address, given by its mode and register, for an operand of `size` bytes.
    /// Returns its displacement or its immediate value, if it has one.
    fn operand(&mut self, bits: u16, size: i64) -> Option<i64> {
        let size = size.max(2);
        match (bits >> 3 & 7, bits & 7) {
            (3, SP) => self.found.pushed -= size,
            (4, SP) => self.found.pushed += size,
            (0..=4, _) => {}
            (5, _) | (7, 0 | 2) => return self.signed(2),
            (7, 1) => return self.signed(4),
            (7, 4) => return self.signed(size),
            (6, _) | (7, 3) => {
                // The full form of an index has two displacements, each of up to two words.
                let index = self.word()?;
                let words = [index >> 4 & 3, index & 3].map(|code| code.saturating_sub(1));
                let extra = if index & 0x100 == 0 { 0 } else { 2 * (words[0] + words[1]) };
                self.found.end = self.found.end.checked_add(extra.into())?;
            }
            _ => return None,
        }
        Some(0)
    }

    /// The same, after an extension of `extension` bytes.
    fn extended(&mut self, extension: i64, bits: u16, size: i64) -> Option<i64> {
        self.signed(extension.max(2))?;
        self.operand(bits, size)
    }

    fn branch(&mut self, size: i64) -> Option<i64> {
        let (base, distance) = (self.found.end, self.signed(size)?);
        self.found.target = base.checked_add_signed(distance);
        Some(distance)
    }

    fn instruction(mut self, word: u16) -> Option<Instruction> {
        let (size_code, is_to_sp) = (word >> 6 & 3, word >> 9 & 7 == SP);
        let size = 1 << size_code;
        match word >> 12 {
            // Bit operations and `cas`, then the operations with an immediate.
            0 if word & 0x100 != 0 => self.operand(word, 1)?,
            0 if word & 0x0f00 == 0x0800 || size_code == 3 => self.extended(2, word, 1)?,
            0 => self.extended(size, word, size)?,
            // move
            kind @ 1..=3 => {
                let (size, to) = (if kind == 2 { 4 } else { 2 }, word >> 9 & 7 | word >> 3 & 0x38);
                self.found.goes_on = to != 8 | SP;
                self.found.saved_frame_pointer = (word == 0x2f0e).then_some(0);
                self.operand(word, size)?;
                self.operand(to, size)?
            }
            4 => self.miscellaneous(word)?,
            // dbcc, then addq and subq on the stack pointer.
            5 if word & 0xf8 == 0xc8 => self.branch(2)?,
            5 if word & 0x3f == 8 | SP => {
                let amount = i64::from((word >> 9).wrapping_sub(1) & 7) + 1;
                self.found.pushed = if word & 0x100 == 0 { -amount } else { amount };
                0
            }
            5 => self.operand(word, if size_code == 3 { 1 } else { size })?,
            6 => self.conditional_branch(word)?,
            7 => 0,
            // suba and adda on the stack pointer.
            kind @ (9 | 0xd) if size_code == 3 && is_to_sp => {
                let amount = self.operand(word, if word & 0x100 == 0 { 2 } else { 4 })?;
                self.found.pushed = if kind == 9 { amount } else { -amount };
                self.found.goes_on = word & 0x3f == 0x3c;
                0
            }
            9 | 0xb | 0xd if size_code == 3 && word & 0x100 != 0 => self.operand(word, 4)?,
            8 | 9 | 0xb..=0xd => self.operand(word, if size_code == 3 { 2 } else { size })?,
            // Shifts of registers, then bit fields, then shifts of memory.
            0xe if size_code != 3 => 0,
            0xe if word & 0x800 != 0 => self.extended(2, word, 2)?,
            0xe => self.operand(word, 2)?,
            _ => self.floating_point(word)?,
        };
        Some(self.found)
    }

    fn conditional_branch(&mut self, word: u16) -> Option<i64> {
        match word as i8 {
            0 => _ = self.branch(2)?,
            -1 => _ = self.branch(4)?,
            distance => self.found.target = self.found.end.checked_add_signed(distance.into()),
        }
        // bra and bsr
        self.found.goes_on = word >> 8 != 0x60;
        self.found.is_call = word >> 8 == 0x61;
        Some(0)
    }

    fn miscellaneous(&mut self, word: u16) -> Option<i64> {
        let has_address = word & 0x38 >= 0x10;
        match word {
            // trap, nop
            0x4e40..=0x4e4f | 0x4e71 => {}
            // link a6
            0x4e56 | 0x480e => {
                let locals = -self.signed(if word == 0x4e56 { 2 } else { 4 })?;
                (self.found.pushed, self.found.saved_frame_pointer) = (4 + locals, Some(locals));
            }
            // unlk, the returns, illegal and jmp
            0x4e50..=0x4e7f | 0x4afc | 0x4ec0..=0x4eff => self.found.goes_on = false,
            // jsr
            0x4e80..=0x4ebf => {
                self.found.is_call = true;
                self.operand(word, 4)?;
            }
            // lea to the stack pointer
            0x4fc0..=0x4fff => {
                self.found.pushed = -self.operand(word, 4)?;
                self.found.goes_on = word == 0x4fef;
            }
            // pea
            0x4840..=0x487f if has_address => {
                self.operand(word, 4)?;
                self.found.pushed = 4;
            }
            // movem.l. When it pushes, bit 0 of its mask is a7, which lies highest.
            0x48c0..=0x48ff | 0x4cc0..=0x4cff if has_address => {
                let mask = self.word()?;
                let size = 4 * i64::from(mask.count_ones());
                self.found.saved_frame_pointer =
                    (word == 0x48e7 && mask & 2 != 0).then_some(size - 4);
                self.operand(word, size)?;
            }
            // Long multiplication and division.
            0x4c00..=0x4c7f => _ = self.extended(2, word, 4)?,
            _ => _ = self.operand(word, (1 << (word >> 6 & 3)).min(4))?,
        }
        Some(0)
    }

    fn floating_point(&mut self, word: u16) -> Option<i64> {
        match word >> 6 {
            0x3c8 => {
                let command = self.word()?;
                let size = match command >> 13 {
                    // fmovem
                    6 | 7 => 12 * i64::from((command & 0xff).count_ones()),
                    2 | 3 => [4, 4, 12, 12, 2, 8, 1, 12][usize::from(command >> 10 & 7)],
                    _ => 4,
                };
                self.operand(word, size)
            }
            // fscc, then fbcc
            0x3c9 => self.extended(2, word, 1),
            0x3ca => self.branch(2),
            0x3cb => self.branch(4),
            _ => None,
        }
    }
}
