//! Capstone's modes for PowerPC.

use capstone::{Arch, Mode};
use xunwind_plugin_api::{Abi, Disassembly, Image};
use xunwind_plugin_common::Disassembler;

pub fn at(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Disassembly> {
    let mode = if abi.elf.is_64 { Mode::Mode64 } else { Mode::Mode32 };
    let big_endian = image.big_endian();
    Disassembler { big_endian, ..Disassembler::new(Arch::PPC, mode) }.at(image, address)
}
