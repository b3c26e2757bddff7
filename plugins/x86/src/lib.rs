//! The x86 architecture plugin of xunwind: x86-64, x32 and i386.

mod context;
mod core_file;
mod decode;
#[cfg(feature = "disassembly")]
mod disassembly;
mod epilogue;
mod facts;
mod hotspot;
mod rules;
mod seed;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;
mod vdso;

use sheet::Mode;
use xunwind_plugin_api::{Abi, Image};
use xunwind_plugin_common::{HookTable, InstructionSet, Program, RuleSources, export_hooks};

/// The x86 family.
pub struct X86;

/// The bit that x32 sets in the numbers of system calls.
const X32_CALL: i64 = 0x4000_0000;

const ANY_MODE: InstructionSet =
    InstructionSet::new(decode::at, &[1, 2, 3, 4, 5, 6, 7, 8]).with_return_on_stack();

const LONG_MODE: InstructionSet = InstructionSet {
    // clone and clone3, then the same as x32 numbers them
    clone_calls: &[56, 435, X32_CALL | 56, X32_CALL | 435],
    // rt_sigreturn, exit, exit_group
    final_calls: &[15, 60, 231],
    ..ANY_MODE
};

const PROTECTED_MODE: InstructionSet = InstructionSet {
    // clone, clone3
    clone_calls: &[120, 435],
    // exit, sigreturn, rt_sigreturn, exit_group
    final_calls: &[1, 119, 173, 252],
    ..ANY_MODE
};

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    initial_registers: seed::forget_unsaved,
    rules: X86::answer,
    call_before: |abi, image, site| decode::call_before(Mode::of(abi), image, site.address),
    stubs: stubs::named,
    decode: decode::at,
    #[cfg(feature = "disassembly")]
    disassemble: disassembly::at,
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("x86", X86, HOOKS);

/// A binary's code, in the processor mode of its ABI.
fn program<'a, 'i>(abi: &'a Abi, image: &'a Image<'i>) -> Program<'a, 'i> {
    let set = if Mode::of(abi).is_long() { &LONG_MODE } else { &PROTECTED_MODE };
    set.program(abi, image)
}
