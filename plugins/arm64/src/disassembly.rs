//! Capstone's mode for A64.

use capstone::{Arch, Mode};
use xunwind_plugin_api::{Abi, Disassembly, Image};
use xunwind_plugin_common::Disassembler;

pub fn at(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Disassembly> {
    Disassembler::new(Arch::ARM64, Mode::Arm).at(image, address)
}
