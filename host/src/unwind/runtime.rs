//! Functions of the C library and its loader that do not return as their CFI says.

use crate::images::{Binary, PluginAbi};
use xunwind_plugin_api::{Operation, RSome, Site, Stage};

/// Entry code without a symbol or CFI is taken to make its calls within this many bytes.
const ENTRY_CODE_SIZE: u64 = 128;
/// Sites further than this from the entry point are spared a search for their function.
const MAX_ENTRY_FUNCTION_SIZE: u64 = 16 << 10;
/// A function that only saves and loads registers is far shorter.
const MAX_SWITCH_SIZE: u64 = 4096;

/// These functions end by putting a handler's address in place of their own return address.
pub fn is_deliverer(name: &[u8]) -> bool {
    ["_Unwind_RaiseException", "_Unwind_Resume", "_Unwind_ForcedUnwind"]
        .iter()
        .any(|it| name.starts_with(it.as_bytes()))
}

pub fn is_in_deliverer(binary: &Binary, site: Site) -> bool {
    binary.symbols().at(site.inside()).is_some_and(|symbol| is_deliverer(&symbol.function.name))
}

/// Whether `swapcontext` has loaded the other context's stack pointer, which its CFI leaves unsaid.
pub fn has_switched_stacks(binary: &Binary, site: Site, abi: &PluginAbi) -> bool {
    let Some(symbol) = binary.symbols().at(site.address).filter(|_| site.interrupted) else {
        return false;
    };
    let (name, mut address) = (symbol.function.name.as_slice(), symbol.function.start);
    let name = name.strip_prefix(b"__").unwrap_or(name);
    if !(name.starts_with(b"swapcontext") || name.starts_with(b"setcontext")) {
        return false;
    }
    let sp = RSome(abi.sheet.sp_column);
    let loads_sp = |operation: &Operation| match operation {
        Operation::Load { to, address, .. } => *to == sp && address.base != sp,
        _ => false,
    };
    while (1..MAX_SWITCH_SIZE).contains(&site.address.wrapping_sub(address))
        && let Ok(Some(instruction)) = abi.plugin.decode(&abi.sheet, &binary.image(), address)
    {
        if instruction.operations.iter().any(loads_sp) {
            return true;
        }
        address = address.wrapping_add(instruction.length.into());
    }
    false
}

/// A process's first function has no caller, whatever its CFI says or fails to say.
pub fn is_entry_code(binary: &Binary, site: Site, stage: Stage) -> bool {
    let Some(entry) = binary.entry_address() else { return false };
    let distance = site.inside().wrapping_sub(entry);
    if distance > MAX_ENTRY_FUNCTION_SIZE {
        return false;
    }
    let is_near = distance < ENTRY_CODE_SIZE;
    let is_inside = match binary.function_at(site.inside()) {
        // A loader goes on under a second label.
        Some(function) => function.start == entry || function.name.as_slice() == b"_dl_start_user",
        None => is_near && !site.interrupted && stage == Stage::WITHOUT_CFI,
    };
    is_inside && binary.is_program()
}
