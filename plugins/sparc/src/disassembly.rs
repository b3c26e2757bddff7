//! Capstone's mode for SPARC. V9 serves 32-bit code too, which may be v8+.

use capstone::{Arch, Mode};
use xunwind_plugin_api::{Abi, Disassembly, Image};
use xunwind_plugin_common::Disassembler;

pub fn at(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Disassembly> {
    Disassembler { big_endian: true, ..Disassembler::new(Arch::SPARC, Mode::V9) }.at(image, address)
}
