//! Gives the shared library its soname, and exports only the functions of this crate.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let soname = include_str!("SONAME").trim();
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,{soname}");
    // rustc would also export the entry point of each plugin that is built in.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
}
