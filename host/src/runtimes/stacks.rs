//! Assembly that moves the stack pointer without telling its CFI.

use crate::cfi::{CfaRule, Row};
use crate::code::{instructions, jumps};
use crate::images::{Binary, PluginAbi};
use std::ops::Range;
use xunwind_plugin_api::{Abi, Column, Operation, RNone, RSome, Site};

/// A function that changes stacks is written in assembly, and is shorter than this.
const MAX_SWITCH_SIZE: u64 = 1024;
/// How such functions' names start, in the C library and in Go.
const STACK_SWITCHERS: [&str; 5] = ["swapcontext", "setcontext", "runtime.", "time.now", "gogo"];
/// Assembly builds its frame this early, if at all.
const MAX_BLANK_PROLOGUE: u64 = 256;

/// Whether a function that may change stacks has done so. Its CFI counts from the old one even then.
pub fn has_switched_stacks(binary: &Binary, site: Site, abi: &PluginAbi) -> bool {
    let Some(symbol) = binary.symbols().at(site.inside()) else { return false };
    let (name, start) = (symbol.function.name.as_slice(), symbol.function.start);
    let name = name.strip_prefix(b"__").unwrap_or(name);
    if !STACK_SWITCHERS.iter().any(|it| name.starts_with(it.as_bytes())) {
        return false;
    }
    let sp = abi.sheet.sp_column;
    let mut on_stack = vec![sp];
    site.address.wrapping_sub(start) < MAX_SWITCH_SIZE
        && instructions(binary, abi, start..site.address).any(|(_, instruction)| {
            instruction.operations.iter().for_each(|it| follow(it, sp, &mut on_stack));
            !on_stack.contains(&sp)
        })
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

/// Whether a row is not that of the function's own frame: it reads the context that `longjmp` was
/// given, or is blank though the function has touched its stack pointer or link register.
pub fn misleads(binary: &Binary, row: &Row<'_>, site: Site, abi: &PluginAbi) -> bool {
    let sheet = &abi.sheet;
    let first_argument = sheet.calls.arguments.first();
    if first_argument.is_some_and(|&column| row.cfa == CfaRule::Offset { column, offset: 0 }) {
        return true;
    }
    let Range { start, end } = row.function;
    let first_change = || {
        let is_frame_register = |column| column == sheet.sp_column || column == row.return_column;
        let changes_frame = |operation: &Operation| match *operation {
            Operation::Set { to, .. }
            | Operation::Combine { to, .. }
            | Operation::Load { to: RSome(to), .. } => is_frame_register(to),
            Operation::Call { .. } => !calls_push(sheet),
            _ => false,
        };
        let mut code =
            instructions(binary, abi, start..end.min(start.saturating_add(MAX_BLANK_PROLOGUE)));
        let first = code.find(|(_, it)| !jumps(it) && it.operations.iter().any(changes_frame));
        first.map_or(u64::MAX, |(address, _)| address)
    };
    row.is_blank
        && !row.is_signal_frame
        && site.address > *binary.blank_until.get(start, first_change)
}

fn calls_push(abi: &Abi) -> bool {
    abi.layouts.iter().any(|layout| {
        let mut registers = layout.registers.iter();
        registers.any(|it| it.slot == layout.pc_slot && it.column == RSome(abi.return_column))
    })
}
