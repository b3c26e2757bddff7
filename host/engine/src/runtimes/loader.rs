//! A process's first function, in its program or in the dynamic loader. It has no caller, whatever
//! its CFI says or fails to say.

use super::native_code::NativeCode;
use super::runtime::{Boundary, Runtime};
use crate::code::{Decoded, Flow};
use crate::images::Binary;
use object::elf;
use xunwind_plugin_api::Stage;

/// Entry code without a symbol or CFI is taken to make its calls within this many bytes.
const ENTRY_CODE_SIZE: u64 = 128;

/// How the names of dynamic loaders start.
const LOADERS: [&str; 3] = ["ld-", "ld.so", "ld64.so"];

struct EntryPoint(u64);

pub fn recognise(binary: &Binary) -> Option<Box<dyn Runtime>> {
    let entry = binary.entry_address()?;
    if !is_program(binary) {
        return None;
    }
    Some(Box::new(EntryPoint(entry)))
}

/// Whether a process starts at its entry point. Older linkers give every library one.
fn is_program(Binary { file, recorded_path, .. }: &Binary) -> bool {
    const FLAGS_1: u64 = elf::DT_FLAGS_1.0 as u64;
    let name = recorded_path.file_name().and_then(|name| name.to_str()).unwrap_or("");
    file.kind == elf::ET_EXEC
        || file.segment(elf::PT_INTERP).is_some()
        || file.dynamic_value(FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0)
        || LOADERS.iter().any(|loader| name.starts_with(loader))
}

impl Runtime for EntryPoint {
    fn boundary(&self, code: &NativeCode<'_>, stage: Stage) -> Option<Boundary> {
        let (entry, site) = (self.0, code.site);
        let is_inside = match code.function() {
            // glibc's loader goes on under a second label.
            Some(function) => function.start == entry || code.name() == b"_dl_start_user",
            None => {
                let ends = |decoded: Decoded| {
                    decoded.always_leaves() && !matches!(decoded.flow, Flow::Jump(_))
                };
                site.inside().wrapping_sub(entry) < ENTRY_CODE_SIZE
                    && !site.interrupted
                    && stage == Stage::WITHOUT_CFI
                    && !code.decoder().range(entry..site.address).any(ends)
            }
        };
        is_inside.then_some(Boundary::Root)
    }
}
