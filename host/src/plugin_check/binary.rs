//! Compares a sheet with what a compiler wrote into a real binary: its ELF header and its CFI.

use std::collections::{BTreeMap, BTreeSet};
use xunwind_debuginfo::cfi::{CfaRule, RegisterRule, Row};
use xunwind_engine::images::{Binary, PluginAbi};
use xunwind_model::text::printable_path;
use xunwind_plugin_api::{Abi, Column, Value};

/// How many functions are looked at, and at how many addresses each.
const MAX_FUNCTIONS: usize = 2000;
const ROWS_PER_FUNCTION: u64 = 8;

/// `binary.abi` is what the plugin chose for it.
pub fn findings(binary: &Binary) -> Vec<String> {
    let (file, name) = (&binary.file, printable_path(&binary.file.path));
    let Some(abi) = &binary.abi else {
        let (bits, machine, flags) = (8 * file.pointer_size(), file.machine, file.flags);
        return vec![format!(
            "no ABI matches {name}, a {bits}-bit file with e_machine {machine} and e_flags {flags:#x}"
        )];
    };
    let (mut entries, mut rows, mut unreadable) = (Vec::new(), Vec::new(), None);
    for section in binary.frame_sections() {
        let first = section.fde_before(u64::MAX).ok().flatten();
        let previous = |fde: &xunwind_debuginfo::cfi::Fde<'_>| {
            section.fde_before(fde.range.start.checked_sub(1)?).ok()?
        };
        for fde in std::iter::successors(first, previous).take(MAX_FUNCTIONS) {
            let step = (fde.range.end - fde.range.start) / ROWS_PER_FUNCTION;
            for index in 0..ROWS_PER_FUNCTION {
                let address = fde.range.start + index * step;
                match fde.row(address, &abi.sheet, &abi.facts.leb128_opcodes) {
                    Ok(row) if row.is_signal_frame => {}
                    Ok(row) if index == 0 => entries.push(row),
                    Ok(row) => rows.push(row),
                    Err(_) => unreadable = Some(address),
                }
            }
        }
    }
    let mut findings = check_entries(&entries, &abi.sheet);
    findings.extend(check_register_size(&rows, abi));
    findings.extend(check_direction(&rows, abi));
    findings.extend(check_cfa_registers(&rows, abi));
    if let Some(address) = unreadable {
        findings.push(format!(
            "the CFI at {address:#x} cannot be read: `cfi_opcodes` may lack an opcode"
        ));
    }
    findings
        .iter()
        .map(|finding| format!("ABI {:?}, in {name}: {finding}", abi.sheet.name))
        .collect()
}

/// Hand-written functions may differ, so what most functions say counts.
fn most_common<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::<T, usize>::new();
    for value in values {
        *counts.entry(value).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(value, _)| value)
}

/// The offset from the CFA at which a register is saved.
fn slot_of(row: &Row<'_>, column: Column) -> Option<i64> {
    match row.rule(column)? {
        RegisterRule::Value(value) if value.base() == Value::CFA_BASE => match *value.offsets() {
            [offset, 0] => Some(offset),
            _ => None,
        },
        _ => None,
    }
}

/// What the row at a function's first instruction says.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StateAtEntry {
    return_column: Column,
    sp_column: Column,
    cfa_offset: i64,
    /// Where the return address is saved, from the CFA.
    slot: Option<i64>,
}

/// The rows at functions' first instructions show what a call does.
fn check_entries(entries: &[Row<'_>], abi: &Abi) -> Vec<String> {
    let call = |row: &Row<'_>| match row.cfa {
        CfaRule::Offset { column, offset } => Some(StateAtEntry {
            return_column: row.return_column,
            sp_column: column,
            cfa_offset: offset,
            slot: slot_of(row, row.return_column),
        }),
        CfaRule::Expression(_) => None,
    };
    let Some(StateAtEntry { return_column, sp_column, cfa_offset, slot }) =
        most_common(entries.iter().filter_map(call))
    else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    let mut compare = |field: &str, stated: i64, found: i64, evidence: &str| {
        if stated != found {
            findings.push(format!("{field} is {stated}, but {evidence} {found}"));
        }
    };
    compare("return_column", abi.return_column.into(), return_column.into(), "the CFI's is");
    compare(
        "sp_column",
        abi.sp_column.into(),
        sp_column.into(),
        "functions start with a CFA from column",
    );
    match slot {
        // The call has pushed the return address, and the caller gets that word back.
        Some(offset) if offset < 0 => {
            let pushed = cfa_offset.wrapping_add(abi.sp_from_cfa);
            compare(
                "register_size",
                abi.register_size.into(),
                pushed,
                "the bytes that a call pushes are",
            );
        }
        _ => compare(
            "sp_from_cfa",
            abi.sp_from_cfa,
            cfa_offset.wrapping_neg(),
            "at a function's start it is",
        ),
    }
    findings
}

/// Registers that are saved together lie one register apart.
fn check_register_size(rows: &[Row<'_>], abi: &PluginAbi) -> Option<String> {
    let (general, abi) = (seeded_columns(abi), &abi.sheet);
    let closest = |row: &Row<'_>| {
        let mut slots: Vec<_> = general.iter().filter_map(|&column| slot_of(row, column)).collect();
        slots.sort_unstable();
        slots.dedup();
        // Two alone may be a register and a return address that has a place of its own.
        if slots.len() <= 2 {
            return None;
        }
        slots.windows(2).map(|pair| pair[1].abs_diff(pair[0])).min()
    };
    let (size, distance) = (abi.register_size, most_common(rows.iter().filter_map(closest))?);
    (distance != u64::from(size))
        .then(|| format!("register_size is {size}, but registers are saved {distance} bytes apart"))
}

fn check_cfa_registers(rows: &[Row<'_>], abi: &PluginAbi) -> Vec<String> {
    let base = |row: &Row<'_>| match row.cfa {
        CfaRule::Offset { column, .. } => Some(column),
        CfaRule::Expression(_) => None,
    };
    // Where the registers of a window are sampled with the stack, no layout has them.
    let mut known = seeded_columns(abi);
    let recoveries = abi.sheet.cfi_opcodes.iter().flat_map(|opcode| &opcode.recoveries);
    known.extend(recoveries.map(|recovery| recovery.column));
    let bases = BTreeSet::from_iter(rows.iter().filter_map(base));
    let unknown = bases.difference(&known);
    unknown
        .map(|column| format!("a CFA is computed from column {column}, which no slot seeds"))
        .collect()
}

/// Once a function has built its frame, its CFA lies on the side from which the stack grows.
fn check_direction(rows: &[Row<'_>], abi: &PluginAbi) -> Option<String> {
    let grows_up = |row: &Row<'_>| match row.cfa {
        CfaRule::Offset { column, offset } if column == abi.sheet.sp_column && offset != 0 => {
            Some(offset < 0)
        }
        _ => None,
    };
    let (stated, found) =
        (abi.facts.stack_grows_up, most_common(rows.iter().filter_map(grows_up))?);
    let side = if found { "below" } else { "above" };
    (stated != found)
        .then(|| format!("stack_grows_up is {stated}, but the CFA lies {side} the stack pointer"))
}

/// Those that a sample gives, or a core if the ABI has no samples.
fn seeded_columns(abi: &PluginAbi) -> BTreeSet<Column> {
    if abi.sheet.layouts.is_empty() {
        let registers = abi.facts.core_layouts.iter().flat_map(|layout| &layout.registers);
        return registers.map(|register| register.column).collect();
    }
    let registers = abi.sheet.layouts.iter().flat_map(|layout| &layout.registers);
    registers.filter_map(|register| register.column.into_option()).collect()
}
