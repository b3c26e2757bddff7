//! The arguments and locals that `--full` shows.
#![cfg(target_os = "linux")]

use crate::crashes::crash;
use crate::{assert_holds, threads};
use fastrand::Rng;
use std::collections::HashMap;
use xunwind_tests::has_programs;
use xunwind_tests::mutation::{self, mutate};
use xunwind_tests::probe::Workshop;

fn crashed_cxx(level: &str) -> Option<Workshop> {
    let shop = has_programs(&["g++"]).then(Workshop::default)?;
    shop.write("variables.cpp", include_str!("../../programs/variables.cpp"));
    shop.run(&format!("g++ -g {level} variables.cpp -o variables"));
    crash(&shop, "variables").then_some(shop)
}

#[track_caller]
fn assert_values(shop: &Workshop, expected: &[(&str, &str)]) {
    let frames = threads(shop.xunwind("stack core --full")).0.swap_remove(0).frames;
    let variables = frames.iter().filter_map(|frame| frame["variables"].as_array()).flatten();
    let values: HashMap<_, _> =
        variables.map(|it| (it["name"].as_str().unwrap(), it["value"].as_str())).collect();
    for &(name, value) in expected {
        assert_eq!(values[name], Some(value), "{name}");
    }
}

#[test]
fn c_and_cxx_values_read_as_their_users_write_them() {
    for level in ["-O0", "-O2"] {
        let Some(shop) = crashed_cxx(level) else { return };
        let expected = [
            ("count", "42"),
            ("ratio", "2.5"),
            ("colour", "GREEN"),
            ("pair", "{first = 7, low = -3}"),
            ("rows", "{3, 1, 4}"),
        ];
        assert_values(&shop, &expected);
        let text = shop.xunwind("stack core --full").succeeds().stdout;
        assert_holds(&text, &["title = \"a long title with "]);
        assert!(!text.contains('\x1b'));
        assert!(!shop.xunwind("stack core").succeeds().stdout.contains("title"));
    }
}

#[test]
fn rust_s_panic_has_its_message_and_its_values() {
    let shop = Workshop::default();
    shop.write("panic.rs", include_str!("../../programs/panic.rs"));
    let rustc = std::path::Path::new(env!("CARGO")).with_file_name("rustc");
    shop.run(&format!("{} -g -C panic=abort panic.rs", rustc.display()));
    if crash(&shop, "panic") {
        assert_holds(&shop.xunwind("stack core").succeeds().stdout, &["Cause: panic: no row 9\n"]);
        assert_values(&shop, &[("title", "\"rows\""), ("rows", "[3, 1, 4]"), ("found", "Some(7)")]);
    }
}

#[test]
fn damaged_memory_is_survived() {
    let Some(shop) = crashed_cxx("-O0") else { return };
    let core = shop.read("core");
    // The stack is the last large part of a core, and the notes are the first.
    let regions = [0..4096, core.len() - (64 << 10)..core.len(), 0..core.len()];
    for seed in mutation::seeds().take(40) {
        let mut damaged = core.clone();
        mutate(&mut damaged, &regions, &mut Rng::with_seed(seed));
        shop.write("core", damaged);
        assert_eq!(mutation::survives("stack core --full", &shop.root).err(), None, "seed {seed}");
    }
}
