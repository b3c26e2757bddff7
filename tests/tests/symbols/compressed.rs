//! Large compressed debug information, and the cache that makes it faster to read.

use crate::DUMP_SIZE;
use std::fs;
use xunwind_tests::has_programs;
use xunwind_tests::probe::{Identity, Workshop};

const COMMANDS: [&str; 4] = ["script", "fold", "report --sort srcline", "annotate probe_leaf"];

/// The probe, with unused types enough for several chunks, and what the commands say of it before it is compressed.
fn compressed_probe(compiler: &str) -> (Workshop, [String; 4]) {
    let shop = Workshop::default();
    shop.build("");
    let members = "int a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t;";
    let types = (0..8000).map(|number| format!("struct unused{number} {{ {members} }};\n"));
    shop.write("unused.h", String::from_iter(types));
    let flags = "-O2 -g -w -fno-eliminate-unused-debug-types -include unused.h -Wl,--build-id";
    shop.run(&format!("{compiler} {flags} probe.c -o probe -ldl"));
    shop.record("", Identity::BuildId, DUMP_SIZE);
    shop.assert_whole("");
    let plain = outputs(&shop, "plain");
    shop.run("objcopy --compress-debug-sections=zlib probe");
    (shop, plain)
}

fn outputs(shop: &Workshop, cache: &str) -> [String; 4] {
    COMMANDS.map(|words| {
        let outcome = shop.xunwind(words).env("XDG_CACHE_HOME", shop.path(cache)).succeeds();
        outcome.stdout + &outcome.stderr
    })
}

#[test]
fn results_are_the_same_with_a_new_a_filled_a_damaged_and_no_cache() {
    // Clang writes no `.debug_aranges`.
    for compiler in ["cc", "clang-19"] {
        if !has_programs(&[compiler, "objcopy"]) {
            return;
        }
        let (shop, plain) = compressed_probe(compiler);
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| assert_eq!(outputs(&shop, "cache"), plain));
            }
        });
        let files = |cache| {
            let entries = fs::read_dir(shop.path(cache).join("xunwind/debug-files"));
            Vec::from_iter(entries.into_iter().flatten().map(|entry| entry.unwrap().path()))
        };
        // The C library's debug file may be in both.
        assert!(files("cache").len() > files("plain").len());
        assert_eq!(outputs(&shop, "cache"), plain);
        for path in files("cache") {
            let bytes = fs::read(&path).unwrap();
            fs::write(path, &bytes[..bytes.len() / 2]).unwrap();
        }
        assert_eq!(outputs(&shop, "cache"), plain);
        // Not even root can make a folder in a file.
        assert_eq!(outputs(&shop, "probe.c"), plain);
    }
}
