//! The symbols that simpleperf has put in a recording.

use crate::description::embedded::{Embedded, file_kind};
use crate::processes::{Module, ModuleKind};
use xunwind_debuginfo::symbol_list::SymbolList;

pub fn list(embedded: &Embedded, module: &Module) -> Option<SymbolList> {
    let file = embedded.file(&module.path)?;
    let code_start = match (&module.kind, file.kind) {
        (ModuleKind::KernelModule { start }, file_kind::KERNEL_MODULE) => {
            file.code_offset().map(|offset| start.wrapping_add(offset))
        }
        // Older versions take it that a mapping starts with the code.
        (ModuleKind::File | ModuleKind::Vdso { .. }, file_kind::ELF) => {
            file.code_offset().or(Some(module.first_mapping.offset))
        }
        _ => None,
    };
    let bias = code_start.map_or(0, |start| file.code_address.wrapping_sub(start));
    // A frame in bytecode is looked up one byte early, as callers are, although it may stand at its
    // function's first instruction. So each such function starts one byte early too.
    let lead = u64::from(file.kind == file_kind::DEX);
    let symbols = (file.symbols.iter()).map(|symbol| {
        (symbol.address.wrapping_sub(lead), symbol.size.saturating_add(lead), symbol.name.clone())
    });
    Some(SymbolList::new("embedded symbols", &embedded.origin, bias, symbols))
}
