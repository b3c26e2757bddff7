//! `--symfs`, repeated or slightly wrong.

use crate::{ANOTHER_BUILD, DUMP_SIZE};
use std::fs;
use xunwind_tests::probe::{Identity, WHOLE, Workshop, own_functions};

/// Moves the probe under `copy/root`, and copies its libraries under `libraries`.
fn copied(identity: Identity) -> (Workshop, String) {
    let shop = Workshop::default();
    shop.build("");
    let probe = shop.path("probe").to_str().unwrap().to_owned();
    for mapping in shop.record("", identity, DUMP_SIZE) {
        let path = String::from_utf8(mapping.path).unwrap();
        let root = if path == probe { "copy/root" } else { "libraries" };
        shop.write(format!("{root}{path}"), fs::read(&path).unwrap());
    }
    fs::remove_file(&probe).unwrap();
    (shop, probe)
}

#[test]
fn sysroots_are_tried_in_turn() {
    for identity in [Identity::BuildId, Identity::Inode] {
        let (shop, probe) = copied(identity);
        shop.build(&format!("{ANOTHER_BUILD} -fpatchable-function-entry=4096"));
        shop.write(format!("libraries{probe}"), shop.read("probe"));
        shop.assert_whole("--symfs libraries --symfs copy/root");
    }
}

#[test]
fn the_path_that_was_tried_is_named() {
    let (shop, probe) = copied(Identity::BuildId);
    for command in ["fold", "doctor"] {
        let outcome = shop.xunwind(&format!("{command} --symfs libraries")).succeeds();
        let said = outcome.stdout + &outcome.stderr;
        assert!(said.contains(&format!("it is not at libraries{probe}")), "{said}");
    }
}

#[test]
fn a_sysroot_that_is_one_level_off_is_corrected() {
    for identity in [Identity::BuildId, Identity::Inode] {
        let (shop, probe) = copied(identity);
        let top = probe.split('/').nth(1).unwrap();
        shop.write("flat/probe", shop.read(&format!("copy/root{probe}")));
        let too_low = format!("copy/root/{top}");
        for (given, meant) in
            [("copy", "copy/root"), (&too_low, "copy/root"), ("flat", "flat,flat")]
        {
            let outcome =
                shop.xunwind(&format!("script --symfs libraries --symfs {given}")).succeeds();
            let advice = outcome.stderr.split("`--symfs ").nth(1).expect(&outcome.stderr);
            assert!(advice.split('`').next().unwrap().ends_with(meant), "{advice}");
            // Only a build id shows that the file is the right one.
            assert_eq!(own_functions(&outcome) == [WHOLE], identity == Identity::BuildId);
        }
    }
}
