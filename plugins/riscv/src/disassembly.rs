//! Capstone's modes for RISC-V.

use capstone::{Arch, ExtraMode, Mode};
use xunwind_plugin_api::{Abi, Disassembly, Image};
use xunwind_plugin_common::Disassembler;

pub fn at(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Disassembly> {
    let mode = if abi.elf.is_64 { Mode::RiscV64 } else { Mode::RiscV32 };
    let base = Disassembler::new(Arch::RISCV, mode);
    Disassembler { extra_modes: &[ExtraMode::RiscVC], alignment: 2, ..base }.at(image, address)
}
