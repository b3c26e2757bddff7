//! Capstone's mode for z/Architecture.

use capstone::{Arch, Mode};
use xunwind_plugin_api::{Abi, Disassembly, Image};
use xunwind_plugin_common::Disassembler;

pub fn at(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Disassembly> {
    let default = Disassembler::new(Arch::SYSZ, Mode::Default);
    Disassembler { big_endian: true, alignment: 2, ..default }.at(image, address)
}
