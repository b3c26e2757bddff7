//! Disassembly through Capstone. A plugin states the mode, and enables Capstone's feature for its
//! family.

use capstone::{Arch, Capstone, Endian, ExtraMode, Mode};
use xunwind_plugin_api::{Disassembly, Image};

/// One of Capstone's modes.
#[derive(Clone, Copy, Debug)]
pub struct Disassembler {
    /// The family.
    pub arch: Arch,
    /// The instruction set.
    pub mode: Mode,
    /// Its extensions.
    pub extra_modes: &'static [ExtraMode],
    /// The byte order of instructions, which may differ from that of data.
    pub big_endian: bool,
    /// Every instruction starts at a multiple of this.
    pub alignment: u64,
}

impl Disassembler {
    /// For little-endian instructions of four bytes, without extensions.
    pub const fn new(arch: Arch, mode: Mode) -> Self {
        Self { arch, mode, extra_modes: &[], big_endian: false, alignment: 4 }
    }

    /// The instruction at `address`.
    pub fn at(&self, image: &Image<'_>, address: u64) -> Option<Disassembly> {
        self.in_context(image, address, address)
    }

    /// The same, where the instructions from `start` on change how it reads, as Thumb's `it` does.
    pub fn in_context(&self, image: &Image<'_>, start: u64, address: u64) -> Option<Disassembly> {
        if !address.is_multiple_of(self.alignment) {
            return None;
        }
        let bytes = image.bytes_at(start).as_slice();
        let endian = if self.big_endian { Endian::Big } else { Endian::Little };
        let extra_modes = self.extra_modes.iter().copied();
        let capstone = Capstone::new_raw(self.arch, self.mode, extra_modes, Some(endian)).ok()?;
        let most = address.checked_sub(start)? / self.alignment + 1;
        let instructions = capstone.disasm_count(bytes, start, most as usize).ok()?;
        let found = instructions.iter().find(|instruction| instruction.address() == address)?;
        let text = format!("{} {}", found.mnemonic()?.trim(), found.op_str()?.trim());
        Some(Disassembly { length: found.len() as u8, text: text.trim_end().into() })
    }
}
