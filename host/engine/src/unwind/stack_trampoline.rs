//! Signal trampolines that a kernel writes into the signal frame itself, where no binary has them.

use super::Origin;
use super::call_stack::Frame;
use super::memory::StackMemory;
use super::rule::UnwindRule;
use super::site::SiteKind;
use super::site_cache::SiteFinder;
use crate::code::signal_rule;
use crate::images::PluginAbi;
use xunwind_model::address::ProcessAddress;

/// Such a trampoline lies at most this far from the CFA of its handler.
pub const SIGNAL_FRAME_REACH: u64 = 2048;

/// No trampoline is longer than this.
const TRAMPOLINE_SIZE: usize = 16;

/// The frame at a return address on the stack, if the plugin knows the code there as a trampoline.
#[cold]
pub fn trampoline_on_stack(
    address: u64,
    origin: Origin,
    memory: &StackMemory<'_>,
    abi: &PluginAbi,
    finder: &mut SiteFinder<'_>,
) -> Option<Frame> {
    let mut code = vec![0; TRAMPOLINE_SIZE];
    if !memory.read(address, &mut code) {
        return None;
    }
    let rule = signal_rule(abi, (address, code), memory.big_endian)?;
    let rules = finder.sites.list_of(UnwindRule::from_rule(&rule, &abi.sheet));
    Some(Frame { rules, ..finder.recorded(ProcessAddress(address), SiteKind::Exact, origin) })
}
