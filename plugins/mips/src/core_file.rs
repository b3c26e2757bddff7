//! mips's registers, signals and link map in a core file.

use xunwind_plugin_api::{Abi, CoreLayout, DebugTag, FloatRegister};

pub const SIGNALS: &str = "SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGEMT SIGFPE SIGKILL \
    SIGBUS SIGSEGV SIGSYS SIGPIPE SIGALRM SIGTERM SIGUSR1 SIGUSR2 SIGCHLD SIGPWR SIGWINCH SIGURG \
    SIGIO SIGSTOP SIGTSTP SIGCONT SIGTTIN SIGTTOU SIGVTALRM SIGPROF SIGXCPU SIGXFSZ";

/// The dynamic section is read-only, so the loader cannot fill in `DT_DEBUG`. These are
/// `DT_MIPS_RLD_MAP` and `DT_MIPS_RLD_MAP_REL`.
pub const DEBUG_TAGS: [DebugTag; 2] = [
    DebugTag { tag: 0x7000_0016, is_relative: false },
    DebugTag { tag: 0x7000_0035, is_relative: true },
];

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // r0 to r31, lo, hi, epc. o32 has six unused words before them.
    let first = if abi.register_size == 4 { 6 } else { 0 };
    vec![CoreLayout::new(abi, 45, first + 34).with(first + 1, 1..32)]
}

/// n64's f0 to f31, of which a callee preserves the last eight. In the other ABIs, the width of the
/// registers and which are preserved depend on modes that a core does not state.
pub fn float_registers(abi: &Abi) -> Vec<FloatRegister> {
    let all =
        FloatRegister::bank(FloatRegister::NT_FPREGSET, 0, 8, 32..64).filter(|_| abi.elf.is_64);
    all.map(|register| register.preserved_if(register.column >= 32 + 24)).collect()
}
