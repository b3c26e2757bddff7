//! Where the layout of a thread's registers in a core contradicts itself or its sheet.

use xunwind_plugin_api::{Abi, CoreLayout, Facts, NoteField};

pub fn findings(abi: &Abi, facts: &Facts) -> Vec<String> {
    let mut findings = Vec::new();
    for (index, layout) in facts.core_layouts.iter().enumerate() {
        let size = layout.prstatus_size;
        let mut find = |text: String| {
            findings.push(format!("ABI {:?}: the core layout of {size} bytes: {text}", abi.name));
        };
        if facts.core_layouts[..index].iter().any(|earlier| earlier.prstatus_size == size) {
            find("it is never chosen, as an earlier one has its size".into());
        }
        check_bounds(layout, &mut find);
        check_columns(abi, layout, &mut find);
    }
    findings
}

fn check_bounds(layout: &CoreLayout, find: &mut impl FnMut(String)) {
    let end = |offset: u16, size: u16| u32::from(offset) + u32::from(size);
    if end(layout.pid_offset, 4) > layout.registers_offset.into()
        || end(layout.registers_offset, layout.registers_size) > layout.prstatus_size.into()
    {
        find("it does not hold pr_pid and then pr_reg".into());
    }
    let fields = layout.registers.iter().map(|register| register.field).chain([layout.pc]);
    for field in fields.filter(|field| field.note == NoteField::NT_PRSTATUS) {
        if end(field.offset, field.size.into()) > layout.registers_size.into() {
            find(format!("the register at offset {} lies outside pr_reg", field.offset));
        }
    }
}

fn check_columns(abi: &Abi, layout: &CoreLayout, find: &mut impl FnMut(String)) {
    let count = |column| layout.registers.iter().filter(|other| other.column == column).count();
    for (name, column) in [("sp_column", abi.sp_column), ("return_column", abi.return_column)] {
        if count(column) == 0 {
            find(format!("nothing seeds {name} {column}"));
        }
    }
    if let Some(register) = layout.registers.iter().find(|register| count(register.column) > 1) {
        find(format!("two registers seed column {}", register.column));
    }
}
