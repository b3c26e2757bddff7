//! What the host relies on in a sheet. A plugin that breaks one of these is not loaded.

use xunwind_plugin_api::{Abi, Column, Facts, Layout, ROption, Registers, Sheet};

/// A sample's register mask has this many bits.
const SLOTS: u8 = 64;
/// No ABI offsets its stack pointer or return address by as much.
const OFFSET_LIMIT: u64 = 1 << 16;
/// Each value of an inferred register is tried for every sample that lacks the register.
const MAX_INFERRED_VALUES: usize = 64;

/// Each fault of the sheet, in plain words.
pub fn faults(sheet: &Sheet, facts: &[Facts]) -> Vec<String> {
    let mut faults = Vec::new();
    if !is_name(&sheet.name) {
        faults.push("the family's name is empty or not printable".to_owned());
    }
    if sheet.abis.is_empty() {
        faults.push("it has no ABI".to_owned());
    }
    for (abi, facts) in sheet.abis.iter().zip(facts) {
        let mut fault = |text: String| faults.push(format!("ABI {:?}: {text}", abi.name));
        check_abi(abi, &mut fault);
        check_facts(facts, &mut fault);
        if abi.layouts.is_empty() && facts.core_layouts.is_empty() {
            fault("it has no register layout, for samples or for cores".into());
        }
        for layout in &abi.layouts {
            check_layout(layout, &mut fault);
        }
    }
    for compat in &sheet.compat {
        if compat.slots.iter().any(|alias| alias.kernel_slot.max(alias.task_slot) >= SLOTS) {
            faults.push(format!("compat e_machine {}: a slot is above 63", compat.machine));
        }
    }
    faults
}

fn check_abi(abi: &Abi, fault: &mut impl FnMut(String)) {
    if !is_name(&abi.name) {
        fault("its name is empty or not printable".into());
    }
    if abi.elf.machines.is_empty() {
        fault("it has no e_machine".into());
    }
    if !matches!(abi.register_size, 4 | 8) {
        fault(format!("register_size is {}, not 4 or 8", abi.register_size));
    }
    check_column("sp_column", abi.sp_column, fault);
    check_column("return_column", abi.return_column, fault);
    let calls = &abi.calls;
    let result = calls.result.as_ref().into_option();
    for &column in calls.preserved.iter().chain(&calls.arguments).chain(result) {
        check_column("a register of the calling convention", column, fault);
    }
    let data = &abi.data;
    let global = data.global_pointer.as_ref().map(|pointer| pointer.column);
    let thread = data.thread_locals.map(|locals| locals.pointer_column);
    for column in
        [global, thread, data.entry_address_column].into_iter().filter_map(ROption::into_option)
    {
        check_column("a register of the data model", column, fault);
    }
    for (field, offset) in [
        ("sp_from_cfa", abi.sp_from_cfa),
        ("stack_bias", abi.stack_bias),
        ("return_offset", abi.return_offset),
    ] {
        if offset.unsigned_abs() > OFFSET_LIMIT {
            fault(format!("{field} is {offset}, beyond {OFFSET_LIMIT}"));
        }
    }
    if abi.code_masks.contains(&0) {
        fault("a code mask is 0, which leaves no address".into());
    }
    for vendor in &abi.cfi_opcodes {
        let (opcode, size) = (vendor.opcode, vendor.advance_size);
        if !matches!(size, 0 | 1 | 2 | 4 | 8) {
            fault(format!("CFI opcode {opcode:#x} has a {size}-byte operand"));
        }
    }
    if abi.marker_prefixes.iter().any(|prefix| prefix.is_empty()) {
        fault("a marker prefix is empty, which would hide every symbol".into());
    }
}

fn check_facts(facts: &Facts, fault: &mut impl FnMut(String)) {
    for register in &facts.inferred_registers {
        if !(1..=MAX_INFERRED_VALUES).contains(&register.values.len()) {
            fault(format!("register {:?} needs 1 to {MAX_INFERRED_VALUES} values", register.name));
        }
    }
    for page in &facts.kernel_pages {
        if page.start >= page.end || !page.name.starts_with('[') || !is_name(&page.name) {
            fault(format!("kernel page {:?} is empty, or its name is not in brackets", page.name));
        }
    }
    let inferred = facts.inferred_registers.iter().map(|register| &register.name);
    let mut names = inferred.chain(&facts.signal_names).chain(&facts.unwind_sections);
    if !names.all(|name| is_name(name)) || facts.recording_note.contains(char::is_control) {
        fault("a name or note among its facts is empty or not printable".into());
    }
    for layout in &facts.core_layouts {
        for register in &layout.registers {
            check_column("a register of a core layout", register.column, fault);
        }
    }
    let mut fields = facts.core_layouts.iter().flat_map(|layout| {
        layout.registers.iter().map(|register| register.field).chain([layout.pc])
    });
    if let Some(field) = fields.find(|field| !(1..=8).contains(&field.size)) {
        fault(format!("a field of note {:#x} has {} bytes", field.note, field.size));
    }
    if let Some(layout) = facts.ucontext.as_ref().into_option() {
        if ![4, 8].contains(&layout.word_size) {
            fault(format!("a word of its ucontext has {} bytes", layout.word_size));
        }
        for register in &layout.registers {
            check_column("a register of its ucontext", register.column, fault);
        }
    }
}

fn check_layout(layout: &Layout, fault: &mut impl FnMut(String)) {
    let mut check_slot = |what: &str, slot: u8| {
        if slot >= SLOTS {
            fault(format!("{what} is in slot {slot}, but a register mask ends at 63"));
        }
    };
    check_slot("the stack pointer", layout.sp_slot);
    check_slot("the program counter", layout.pc_slot);
    for register in &layout.registers {
        check_slot(&format!("register {:?}", register.name), register.slot);
    }
    if layout.sp_slot == layout.pc_slot {
        fault(format!("the stack pointer and the program counter share slot {}", layout.sp_slot));
    }
    if layout.name.contains(char::is_control) {
        fault("a layout's name is not printable".into());
    }
    for register in &layout.registers {
        if !is_name(&register.name) {
            fault(format!("the name of slot {} is empty or not printable", register.slot));
        }
        if let Some(column) = register.column.into_option() {
            check_column(&format!("register {:?}", register.name), column, fault);
        }
    }
}

fn check_column(what: &str, column: Column, fault: &mut impl FnMut(String)) {
    if usize::from(column) >= Registers::COLUMNS {
        fault(format!("{what} is column {column}, but columns end at {}", Registers::COLUMNS - 1));
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(char::is_control)
}
