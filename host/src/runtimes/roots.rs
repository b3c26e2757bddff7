//! The functions that have no caller.

use crate::code::{direct_target, instructions, jumps};
use crate::images::{Binary, PluginAbi};
use xunwind_plugin_api::{Instruction, Site, Stage};

/// Entry code without a symbol or CFI is taken to make its calls within this many bytes.
const ENTRY_CODE_SIZE: u64 = 128;
/// Sites further than this from the entry point are spared a search for their function.
const MAX_ENTRY_FUNCTION_SIZE: u64 = 16 << 10;
/// The outermost functions of a goroutine, and of Go's first thread.
const GO_ROOTS: [&str; 2] = ["runtime.goexit", "runtime.rt0_go"];

pub fn is_go_root(binary: &Binary, site: Site) -> bool {
    binary.symbols().at(site.inside()).is_some_and(|symbol| {
        let name = symbol.function.name.as_slice();
        GO_ROOTS.iter().any(|it| name.strip_suffix(b".abi0").unwrap_or(name) == it.as_bytes())
    })
}

/// A process's first function has no caller, whatever its CFI says or fails to say.
pub fn is_entry_code(binary: &Binary, site: Site, stage: Stage, abi: &PluginAbi) -> bool {
    let Some(entry) = binary.entry_address() else { return false };
    let distance = site.inside().wrapping_sub(entry);
    if distance > MAX_ENTRY_FUNCTION_SIZE {
        return false;
    }
    let is_near = distance < ENTRY_CODE_SIZE;
    let is_inside = match binary.function_at(site.inside()) {
        // A loader goes on under a second label.
        Some(function) => function.start == entry || function.name.as_slice() == b"_dl_start_user",
        None => {
            let ends = |(_, it): (u64, Instruction)| {
                jumps(&it) && !it.conditional && direct_target(&it).is_none()
            };
            is_near
                && !site.interrupted
                && stage == Stage::WITHOUT_CFI
                && !instructions(binary, abi, entry..site.address).any(ends)
        }
    };
    is_inside && binary.is_program()
}
