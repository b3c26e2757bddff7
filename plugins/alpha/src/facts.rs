//! The facts about the ABI that its sheet has no field for.

use xunwind_plugin_api::{Abi, CoreLayout, Facts};
use xunwind_plugin_common::facts::usual;

const SIGNALS: &str = "SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGEMT SIGFPE SIGKILL \
    SIGBUS SIGSEGV SIGSYS SIGPIPE SIGALRM SIGTERM SIGURG SIGSTOP SIGTSTP SIGCONT SIGCHLD SIGTTIN \
    SIGTTOU SIGIO SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGINFO SIGUSR1 SIGUSR2";

pub fn of(abi: &Abi) -> Facts {
    Facts {
        // r0 to r30, the program counter and the thread pointer.
        core_layouts: vec![CoreLayout::new(abi, 33, 31).with(0, 0..31)].into(),
        signal_names: SIGNALS.split_whitespace().map(Into::into).collect(),
        ..usual()
    }
}
