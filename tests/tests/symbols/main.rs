//! Names, inlined frames and tail calls, from each kind of symbol table and debug information.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod compressed;
mod debug_info;
mod demangling;
mod go;
mod names;
mod tail_calls;

use xunwind_tests::probe::{Identity, WHOLE, Workshop, own_functions};

const DUMP_SIZE: u32 = 8192;

/// Builds the probe, and copies a source of `tests/programs` beside it.
fn workshop_with(source: &str) -> Workshop {
    let shop = Workshop::default();
    shop.build("");
    let programs = xunwind_tests::product::workspace().join("tests/programs");
    shop.write(source, std::fs::read(programs.join(source)).unwrap());
    shop
}

/// Records a sample under each of these functions of `lib.so`.
fn record_through(shop: &Workshop, functions: &[&str]) {
    let arguments: Vec<_> = functions.iter().map(|name| format!("./lib.so {name}")).collect();
    shop.record(&arguments.join(" "), Identity::BuildId, DUMP_SIZE);
}

/// For each sample, the library's own functions, outermost first and without `probe_`.
fn library_frames(shop: &Workshop, flags: &str) -> Vec<String> {
    let outcome = shop.xunwind(&format!("script {flags}")).succeeds();
    assert_eq!(outcome.stderr, "");
    let join = |mut names: Vec<String>| {
        names.retain(|name| !WHOLE.contains(&name.as_str()));
        names.reverse();
        names.join(";").replace("probe_", "")
    };
    own_functions(&outcome).into_iter().map(join).collect()
}
