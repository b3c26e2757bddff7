//! Finds contradictions in a plugin's data sheet. Such a plugin loads, but gives worse stacks.

use xunwind_plugin_api::{Abi, Layout, RSome, Sheet};

pub fn findings(sheet: &Sheet) -> Vec<String> {
    let mut findings = Vec::new();
    for (index, abi) in sheet.abis.iter().enumerate() {
        let mut report = |text: String| findings.push(format!("ABI {:?}: {text}", abi.name));
        check_selection(abi, &sheet.abis[..index], &mut report);
        for (index, layout) in abi.layouts.iter().enumerate() {
            let mut report = |text: String| match layout.name.as_str() {
                "" => report(text),
                name => report(format!("layout {name:?}: {text}")),
            };
            if index > 0 && layout.telltale_mask == 0 {
                report(
                    "it is never chosen, as it is not the first and has no telltale_mask".into(),
                );
            }
            check_masks(layout, &mut report);
            check_mapping(abi, layout, &mut report);
        }
    }
    let layouts = sheet.abis.iter().flat_map(|abi| &abi.layouts);
    let named = layouts.fold(0, |mask, layout| mask | named_slots(layout));
    for compat in &sheet.compat {
        for alias in compat.slots.iter().filter(|alias| named >> alias.kernel_slot & 1 == 0) {
            let (machine, slot) = (compat.machine, alias.kernel_slot);
            findings.push(format!("compat e_machine {machine}: kernel slot {slot} has no name"));
        }
    }
    findings
}

fn check_selection(abi: &Abi, earlier: &[Abi], report: &mut impl FnMut(String)) {
    let elf = &abi.elf;
    if elf.flags & !elf.flags_mask != 0 {
        report("no binary matches it, as its flags lie outside its flags_mask".into());
    }
    let hides = |other: &&Abi| {
        other.elf.flags_mask & !elf.flags_mask == 0
            && elf.machines.iter().all(|&machine| other.elf.matches(machine, elf.is_64, elf.flags))
    };
    if let Some(other) = earlier.iter().find(hides) {
        report(format!(
            "it is never chosen, as {:?} comes first and matches its binaries",
            other.name
        ));
    }
    if abi.register_size < abi.pointer_size() {
        report("its registers are smaller than its pointers".into());
    }
}

fn check_masks(layout: &Layout, report: &mut impl FnMut(String)) {
    let mut complain = |slots: u64, problem: &str| {
        let slots: Vec<_> =
            (0..64).filter(|n| slots >> n & 1 == 1).map(|n| n.to_string()).collect();
        if !slots.is_empty() {
            report(format!("{problem}: slot {}", slots.join(", ")));
        }
    };
    let Layout { full_mask, minimal_mask, sp_slot, pc_slot, .. } = *layout;
    complain(full_mask & !named_slots(layout), "the full mask has registers without a name");
    complain(minimal_mask & !full_mask, "the minimal mask has registers that the full mask lacks");
    complain(1 << sp_slot & !minimal_mask, "the minimal mask lacks the stack pointer");
    complain(1 << pc_slot & !minimal_mask, "the minimal mask lacks the program counter");
}

fn check_mapping(abi: &Abi, layout: &Layout, report: &mut impl FnMut(String)) {
    for (index, register) in layout.registers.iter().enumerate() {
        let name = &register.name;
        if name.contains([',', ' ']) {
            report(format!("{name:?} cannot be named in --user-regs"));
        }
        for other in &layout.registers[..index] {
            if other.slot == register.slot {
                report(format!("{} and {name} share slot {}", other.name, other.slot));
            } else if other.name.eq_ignore_ascii_case(name) {
                report(format!("slots {} and {} share the name {name}", other.slot, register.slot));
            } else if let RSome(column) = register.column
                && other.column == register.column
            {
                report(format!("{} and {name} both seed column {column}", other.name));
            }
        }
    }
    let seeds = |slot| {
        layout
            .registers
            .iter()
            .find(|register| register.slot == slot)
            .map(|register| register.column)
    };
    if seeds(layout.sp_slot) != Some(RSome(abi.sp_column)) {
        let (slot, column) = (layout.sp_slot, abi.sp_column);
        report(format!("the stack pointer's slot {slot} does not seed sp_column {column}"));
    }
    match layout.registers.iter().find(|register| register.column == RSome(abi.return_column)) {
        None => report(format!(
            "neither a link register nor the program counter seeds return_column {}",
            abi.return_column
        )),
        Some(link) if layout.minimal_mask >> link.slot & 1 == 0 => {
            report(format!("the minimal mask lacks {}, which holds the return address", link.name));
        }
        Some(_) => {}
    }
    if abi.sp_column == abi.return_column {
        report(format!("sp_column and return_column are both {}", abi.sp_column));
    }
}

fn named_slots(layout: &Layout) -> u64 {
    layout.registers.iter().fold(0, |mask, register| mask | 1 << register.slot)
}
