//! The plugins that are linked into this program.

use super::{MachineEntry, Plugin, RegistryEntry, Source};
use xunwind_plugin_api::boundary::BuiltIn;

/// The linker drops a crate that nothing names, and its `inventory` record with it.
macro_rules! link {
    ($($feature:literal $library:ident)*) => {$(
        #[cfg(feature = $feature)]
        use $library as _;
    )*};
}

link! {
    "alpha" xunwind_arch_alpha
    "arm" xunwind_arch_arm
    "arm64" xunwind_arch_arm64
    "csky" xunwind_arch_csky
    "hppa" xunwind_arch_hppa
    "loongarch" xunwind_arch_loongarch
    "mips" xunwind_arch_mips
    "powerpc" xunwind_arch_powerpc
    "riscv" xunwind_arch_riscv
    "s390" xunwind_arch_s390
    "sparc" xunwind_arch_sparc
    "x86" xunwind_arch_x86
}

/// An entry for each built-in plugin, weakest first.
pub fn entries(stock: &[RegistryEntry]) -> Vec<RegistryEntry> {
    let entry = |built_in: &BuiltIn| RegistryEntry {
        name: built_in.name.to_owned(),
        machines: machines_of(built_in, stock),
        source: Source::BuiltIn(built_in.header),
        place: "built in".to_owned(),
    };
    let mut entries: Vec<_> = inventory::iter::<BuiltIn>().map(entry).collect();
    // The order of `inventory` is the linker's.
    entries.sort_by(|a, b| b.name.cmp(&a.name));
    entries
}

fn machines_of(built_in: &BuiltIn, stock: &[RegistryEntry]) -> Vec<MachineEntry> {
    if let Some(entry) = stock.iter().find(|entry| entry.name == built_in.name) {
        return entry.machines.clone();
    }
    // A program that embeds the library may link plugins of its own.
    match Plugin::new(built_in.header, None) {
        Ok(plugin) => plugin.machines(),
        Err(cause) => {
            log::debug!("passed over the built-in {} plugin: {cause:#}", built_in.name);
            Vec::new()
        }
    }
}
