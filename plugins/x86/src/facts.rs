//! The facts about each ABI that its sheet has no field for.

use crate::{core_file, signal};
use xunwind_plugin_api::{Abi, Facts, RBox};
use xunwind_plugin_common::facts::{stack_pointer_in_word, usual, word_offset};

pub fn of(abi: &Abi) -> Facts {
    // `sp` is the 20th word of `pt_regs` on x86-64, and the 16th on i386.
    let sp_word = if abi.register_size == 8 { 19 } else { 15 };
    Facts {
        pc_quantum: 1,
        core_layouts: core_file::layouts(abi).into(),
        float_registers: core_file::float_registers(abi).into(),
        // On i386, `g` is only in thread-local storage.
        goroutine_column: abi.elf.is_64.then_some(14).into(),
        goroutine_offset: if abi.elf.is_64 { word_offset(abi, 1) } else { None.into() },
        user_stack_pointer: stack_pointer_in_word(abi, sp_word),
        kernel_chain_is_reliable: true,
        wide_alignment: abi.register_size,
        hotspot: abi.elf.is_64.then(|| RBox::new(crate::hotspot::frames())).into(),
        ucontext: Some(signal::ucontext(abi)).into(),
        ..usual()
    }
}
