//! The build script of each plugin that uses Capstone: it keeps other families out of its library.
//!
//! Cargo builds one Capstone for all the plugins of a build, with a table that names the two entry
//! points of each family. Once those of the others are null, the linker discards their code.

/// Each plugin, and the prefix of its family's symbols in Capstone.
const FAMILIES: [(&str, &str); 7] = [
    ("arm", "ARM"),
    ("arm64", "AArch64"),
    ("mips", "Mips"),
    ("powerpc", "PPC"),
    ("riscv", "RISCV"),
    ("s390", "SystemZ"),
    ("sparc", "Sparc"),
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").as_deref() != Ok("linux") {
        return;
    }
    let own = env!("CARGO_PKG_NAME").trim_start_matches("xunwind-arch-");
    for (_, prefix) in FAMILIES.into_iter().filter(|(plugin, _)| *plugin != own) {
        for symbol in ["global_init", "option"] {
            println!("cargo::rustc-link-arg=-Wl,--defsym={prefix}_{symbol}=0");
        }
    }
}
