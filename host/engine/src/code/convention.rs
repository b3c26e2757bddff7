//! What a call instruction does with its return address.

use xunwind_plugin_api::{Abi, RSome};

/// Whether a call pushes its return address. Otherwise it leaves it in the link register.
pub fn calls_push(abi: &Abi) -> bool {
    // Without a link register, DWARF's return address column is the program counter's.
    abi.layouts.iter().any(|layout| {
        let pc = layout.registers.iter().find(|register| register.slot == layout.pc_slot);
        pc.is_some_and(|pc| pc.column == RSome(abi.return_column))
    })
}
