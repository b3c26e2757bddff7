//! Functions of loaders and language runtimes that do not return as their CFI says.

use crate::images::{Binary, PluginAbi};
use xunwind_plugin_api::{Column, Operation, RNone, RSome, Site, Stage};

/// Entry code without a symbol or CFI is taken to make its calls within this many bytes.
const ENTRY_CODE_SIZE: u64 = 128;
/// Sites further than this from the entry point are spared a search for their function.
const MAX_ENTRY_FUNCTION_SIZE: u64 = 16 << 10;
/// A function that changes stacks is written in assembly, and is shorter than this.
const MAX_SWITCH_SIZE: u64 = 1024;

/// How such functions' names start, in the C library and in Go.
const STACK_SWITCHERS: [&str; 5] = ["swapcontext", "setcontext", "runtime.", "time.now", "gogo"];
/// The outermost functions of a goroutine, and of Go's first thread.
const GO_ROOTS: [&str; 2] = ["runtime.goexit", "runtime.rt0_go"];

/// These functions end by putting a handler's address in place of their own return address.
pub fn is_deliverer(name: &[u8]) -> bool {
    ["_Unwind_RaiseException", "_Unwind_Resume", "_Unwind_ForcedUnwind"]
        .iter()
        .any(|it| name.starts_with(it.as_bytes()))
}

pub fn is_in_deliverer(binary: &Binary, site: Site) -> bool {
    binary.symbols().at(site.inside()).is_some_and(|symbol| is_deliverer(&symbol.function.name))
}

/// Whether a function that may change stacks has done so. Its CFI counts from the old one even then.
pub fn has_switched_stacks(binary: &Binary, site: Site, abi: &PluginAbi) -> bool {
    let Some(symbol) = binary.symbols().at(site.inside()) else { return false };
    let (name, mut address) = (symbol.function.name.as_slice(), symbol.function.start);
    let name = name.strip_prefix(b"__").unwrap_or(name);
    if !STACK_SWITCHERS.iter().any(|it| name.starts_with(it.as_bytes())) {
        return false;
    }
    let sp = abi.sheet.sp_column;
    let mut on_stack = vec![sp];
    while (1..MAX_SWITCH_SIZE).contains(&site.address.wrapping_sub(address))
        && let Ok(Some(instruction)) = abi.plugin.decode(&abi.sheet, &binary.image(), address)
    {
        instruction.operations.iter().for_each(|it| follow(it, sp, &mut on_stack));
        if !on_stack.contains(&sp) {
            return true;
        }
        address = address.wrapping_add(instruction.length.into());
    }
    false
}

/// Keeps the list of the registers that point into the stack on which the function was called.
fn follow(operation: &Operation, sp: Column, on_stack: &mut Vec<Column>) {
    let (to, from) = match *operation {
        Operation::Set { to, value } => (to, value.base),
        // Some epilogues reload the stack pointer from their own frame.
        Operation::Load { to: RSome(to), address, .. } if to == sp => (to, address.base),
        Operation::Load { to: RSome(to), .. } | Operation::Clobber { register: to } if to != sp => {
            (to, RNone)
        }
        _ => return,
    };
    let stays = from.into_option().is_some_and(|from| on_stack.contains(&from));
    on_stack.retain(|&column| column != to);
    on_stack.extend(stays.then_some(to));
}

pub fn is_go_root(binary: &Binary, site: Site) -> bool {
    binary.symbols().at(site.inside()).is_some_and(|symbol| {
        let name = symbol.function.name.as_slice();
        GO_ROOTS.iter().any(|it| name.strip_suffix(b".abi0").unwrap_or(name) == it.as_bytes())
    })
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
