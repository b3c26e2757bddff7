//! sparc's registers and signals in a core file.

use crate::sheet::{G1, I7, NPC};
use xunwind_plugin_api::{Abi, CoreLayout};

pub const SIGNALS: &str = "SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGEMT SIGFPE SIGKILL \
    SIGBUS SIGSEGV SIGSYS SIGPIPE SIGALRM SIGTERM SIGURG SIGSTOP SIGTSTP SIGCONT SIGCHLD SIGTTIN \
    SIGTTOU SIGIO SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGLOST SIGUSR1 SIGUSR2";

pub fn layouts(abi: &Abi) -> Vec<CoreLayout> {
    // The globals, outs, locals and ins, then the state register, pc, npc and y.
    let count = if abi.elf.is_64 { 36 } else { 38 };
    vec![CoreLayout::new(abi, count, 33).with(1, G1..=I7).with(34, [NPC])]
}
