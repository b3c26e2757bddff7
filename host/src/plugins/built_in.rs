//! The plugins that are linked into this program.

use super::{Plugin, RegistryEntry, Source};
use xunwind_plugin_api::boundary::BuiltIn;

/// The linker drops a crate that nothing names, and its `inventory` record with it.
macro_rules! link {
    ($($feature:literal $library:ident)*) => {$(
        #[cfg(feature = $feature)]
        use $library as _;
    )*};
}

link! {
    "arm" xunwind_arch_arm
    "arm64" xunwind_arch_arm64
    "csky" xunwind_arch_csky
    "loongarch" xunwind_arch_loongarch
    "mips" xunwind_arch_mips
    "powerpc" xunwind_arch_powerpc
    "riscv" xunwind_arch_riscv
    "s390" xunwind_arch_s390
    "sparc" xunwind_arch_sparc
    "x86" xunwind_arch_x86
}

/// An entry for each, weakest first.
pub fn entries(stock: &[RegistryEntry]) -> Vec<RegistryEntry> {
    let entry = |built_in: &BuiltIn| RegistryEntry {
        name: built_in.name.to_owned(),
        machines: match stock.iter().find(|entry| entry.name == built_in.name) {
            Some(entry) => entry.machines.clone(),
            // A program that embeds the library may link plugins of its own.
            None => Plugin::new(built_in.header, None)
                .map(|plugin| plugin.machines())
                .unwrap_or_default(),
        },
        source: Source::BuiltIn(built_in.header),
        place: "built in".to_owned(),
    };
    let mut entries: Vec<_> = inventory::iter::<BuiltIn>().map(entry).collect();
    // The order of `inventory` is the linker's.
    entries.sort_by(|a, b| b.name.cmp(&a.name));
    entries
}
