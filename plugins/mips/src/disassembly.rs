//! Capstone's modes for MIPS.

use crate::decode::{is_compressed, is_release_6};
use capstone::{Arch, Mode};
use xunwind_plugin_api::{Abi, Disassembly, Image, Site};
use xunwind_plugin_common::Disassembler;

pub fn at(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Disassembly> {
    if is_compressed(image, &Site { address, interrupted: true, mode_bit: false }) {
        return None;
    }
    let mode = match abi.register_size {
        _ if is_release_6(image) => Mode::Mips32R6,
        8 => Mode::Mips64,
        _ => Mode::Mips32,
    };
    let big_endian = image.big_endian();
    Disassembler { big_endian, ..Disassembler::new(Arch::MIPS, mode) }.at(image, address)
}
