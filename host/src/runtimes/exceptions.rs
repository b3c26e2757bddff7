//! The functions that deliver exceptions.

use crate::code::{direct_target, instructions, jumps};
use crate::images::{Binary, PluginAbi};
use xunwind_plugin_api::Site;

/// A deliverer's last calls may jump to an epilogue that it shares with other paths.
const MAX_DELIVERY_BLOCKS: usize = 3;
const MAX_BLOCK_SIZE: u64 = 1024;
const DELAYED_JUMP_SIZE: u64 = 4;

/// These functions end by putting a handler's address in place of their own return address.
pub fn is_deliverer(name: &[u8]) -> bool {
    ["_Unwind_RaiseException", "_Unwind_Resume", "_Unwind_ForcedUnwind"]
        .iter()
        .any(|it| name.starts_with(it.as_bytes()))
}

/// Whether a deliverer may already have put the handler's address in place. It does so in its last
/// calls, after which it decides nothing more.
pub fn may_have_delivered(binary: &Binary, site: Site, abi: &PluginAbi) -> bool {
    let Some(symbol) = binary.symbols().at(site.inside()) else { return false };
    let name = symbol.function.name.as_slice();
    // That one mostly passes the exception on, in a call that never returns.
    if !is_deliverer(name) || name.starts_with(b"_Unwind_Resume_or_Rethrow") {
        return false;
    }
    // arm's have no CFI. They lend their saved registers out, and a resumption changes them at once.
    if !matches!(binary.fde_at(site.inside()), Ok(Some(_))) {
        return name.starts_with(b"_Unwind_Resume");
    }
    let before = site.address.saturating_sub(DELAYED_JUMP_SIZE)..site.address;
    let delayed = instructions(binary, abi, before).find(|(_, it)| it.has_delay_slot);
    let mut address = delayed.map_or(site.address, |(address, _)| address);
    for _ in 0..MAX_DELIVERY_BLOCKS {
        let mut block = instructions(binary, abi, address..address.saturating_add(MAX_BLOCK_SIZE));
        match block.find(|(_, it)| jumps(it)).filter(|(_, it)| !it.conditional) {
            Some((_, jump)) if let Some(target) = direct_target(&jump) => address = target,
            last => return last.is_some(),
        }
    }
    false
}

pub fn is_in_deliverer(binary: &Binary, site: Site) -> bool {
    binary.symbols().at(site.inside()).is_some_and(|symbol| is_deliverer(&symbol.function.name))
}
