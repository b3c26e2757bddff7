//! The facts about the ABI that its sheet has no field for.

use crate::sheet::{IAOQ, MRP};
use crate::unwind_table;
use xunwind_plugin_api::{Abi, CoreLayout, Facts, KernelPage, NoteField, OtherProgramCounter};
use xunwind_plugin_common::facts::usual;

/// The bit of the processor status word that nullifies the next instruction.
pub const PSW_NULLIFY: u64 = 1 << 21;

/// The gateway page is at address 0. Its first entry point is that of the light-weight system calls,
/// so a call through a null pointer still ends outside it.
const GATEWAY_ENTRY: u64 = 0xb0;
pub const GATEWAY_END: u64 = 0x1000;

const SIGNALS: &str = "SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGSTKFLT SIGFPE SIGKILL \
    SIGBUS SIGSEGV SIGXCPU SIGPIPE SIGALRM SIGTERM SIGUSR1 SIGUSR2 SIGCHLD SIGPWR SIGVTALRM \
    SIGPROF SIGIO SIGWINCH SIGSTOP SIGTSTP SIGCONT SIGTTIN SIGTTOU SIGURG SIGXFSZ SIGSYS";

pub fn of(abi: &Abi) -> Facts {
    // The status word, r1 to r31, eight space registers, and the front and the back of the queue.
    let layout = CoreLayout::new(abi, 80, 40).with(1, 1..32).with(40, [IAOQ]);
    let word = |index: u16| NoteField { offset: 4 * index, ..layout.pc };
    let in_system_call = OtherProgramCounter { status: word(0), mask: !0, value: 0, pc: word(MRP) };
    let nullified = OtherProgramCounter {
        status: word(0),
        mask: PSW_NULLIFY,
        value: PSW_NULLIFY,
        pc: word(41),
    };
    let gateway = KernelPage { start: GATEWAY_ENTRY, end: GATEWAY_END, name: "[gateway]".into() };
    Facts {
        stack_grows_up: true,
        delayed_branch_size: 4,
        unwind_sections: vec![unwind_table::SECTION.into()].into(),
        kernel_pages: vec![gateway].into(),
        other_program_counters: vec![in_system_call, nullified].into(),
        core_layouts: vec![layout].into(),
        signal_names: SIGNALS.split_whitespace().map(Into::into).collect(),
        ..usual()
    }
}
