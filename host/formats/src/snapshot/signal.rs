//! The signal that a core was dumped for.

use super::ElfIdentity;
use std::fmt;
use xunwind_plugin_api::Facts;

/// From 1, as most architectures number them.
const GENERIC_NAMES: &str = "SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL \
    SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP \
    SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS";

/// The signals that an instruction raises, with what `si_code` means from 1 on.
const FAULTS: [(&str, &[&str]); 5] = [
    ("SIGSEGV", &["address not mapped", "access not permitted"]),
    ("SIGBUS", &["misaligned address", "nothing behind the address", "hardware error"]),
    (
        "SIGFPE",
        &["integer division by zero", "integer overflow", "floating-point division by zero"],
    ),
    ("SIGILL", &["illegal opcode", "illegal operand"]),
    ("SIGTRAP", &["breakpoint"]),
];

/// The values of `si_code` for `kill` and `tgkill`.
const SI_USER: i32 = 0;
const SI_TKILL: i32 = -6;
/// The kernel sent it, and gives no address.
const SI_KERNEL: i32 = 0x80;

/// The signal that a core was dumped for. It displays as `xunwind stack` prints it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signal {
    /// The thread that took it.
    pub tid: u32,
    /// As the process's architecture numbers it.
    pub number: u16,
    /// Such as `SIGSEGV`.
    pub name: String,
    /// `si_code`, if the core has a `siginfo`.
    pub code: Option<i32>,
    /// What that says about a fault.
    pub cause: Option<&'static str>,
    /// The address that could not be accessed, or that of the faulting instruction.
    pub fault_address: Option<u64>,
    /// The other process that sent it, if one did.
    pub sender: Option<u32>,
}

impl Signal {
    pub(crate) fn new(tid: u32, number: u16, facts: &Facts) -> Self {
        let index = usize::from(number).wrapping_sub(1);
        let name = if facts.signal_names.is_empty() {
            GENERIC_NAMES.split_whitespace().nth(index)
        } else {
            facts.signal_names.get(index).map(|name| name.as_str())
        };
        let name = name.map_or_else(|| format!("signal {number}"), String::from);
        Self { tid, number, name, code: None, cause: None, fault_address: None, sender: None }
    }

    /// Adds what a `siginfo` says, if it is this signal's.
    pub(crate) fn add_details(&mut self, siginfo: &[u8], elf: ElfIdentity, facts: &Facts) {
        let siginfo = elf.cursor(siginfo);
        if siginfo.at(0).u32() != Some(self.number.into()) {
            return;
        }
        let code_offset = if facts.siginfo_code_is_first { 4 } else { 8 };
        let Some(code) = siginfo.at(code_offset).u32() else { return };
        let code = code as i32;
        let mut union = siginfo.at(12usize.next_multiple_of(elf.pointer_size().into()));
        self.code = Some(code);
        match code {
            // A sender outside the process's namespace has the id 0.
            SI_USER | SI_TKILL => self.sender = union.u32().filter(|&pid| pid != 0),
            1..SI_KERNEL => {
                if let Some((_, causes)) = FAULTS.iter().find(|(name, _)| *name == self.name) {
                    self.cause = causes.get(code as usize - 1).copied();
                    self.fault_address = union.uint(elf.pointer_size());
                }
            }
            _ => {}
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)?;
        if let Some(address) = self.fault_address {
            write!(out, " at address {address:#x}")?;
        }
        if let Some(cause) = self.cause {
            write!(out, " ({cause})")?;
        }
        if let Some(pid) = self.sender {
            write!(out, " from process {pid}")?;
        }
        Ok(())
    }
}
