//! Debug information that is packed, shared, or left over from discarded code.

use crate::{DUMP_SIZE, library_frames, record_through, workshop_with};
use xunwind_tests::has_programs;
use xunwind_tests::probe::{Identity, Workshop};

#[test]
fn a_package_stands_for_its_dwo_files() {
    if !has_programs(&["dwp", "clang-19", "llvm-dwp-19"]) {
        return;
    }
    for (compiler, packer) in [("cc -gdwarf-4", "dwp"), ("clang-19 -gdwarf-5", "llvm-dwp-19")] {
        let shop = workshop_with("probe.c");
        shop.run(&format!("{compiler} -O2 -gsplit-dwarf -w -c probe.c"));
        shop.run("cc -Wl,--build-id probe.o -o probe -ldl");
        shop.run(&format!("{packer} probe.dwo -o probe.dwp"));
        shop.run("rm probe.dwo");
        shop.record("", Identity::BuildId, DUMP_SIZE);
        shop.assert_whole("");
    }
}

#[test]
fn a_supplementary_file_is_found_and_its_lack_is_named() {
    if !has_programs(&["dwz"]) {
        return;
    }
    for form in ["-5", ""] {
        let shop = Workshop::default();
        shop.build("");
        shop.run("cp probe twin");
        shop.run(&format!("dwz {form} -m {} probe twin", shop.path("common.debug").display()));
        shop.record("", Identity::BuildId, DUMP_SIZE);
        shop.assert_whole("");
        shop.write("elsewhere/common.debug", shop.read("common.debug"));
        shop.run("cp twin common.debug");
        assert!(shop.xunwind("script").succeeds().stderr.contains("common.debug"));
        shop.assert_whole("--binaries elsewhere");
    }
}

#[test]
fn functions_that_gold_discarded_give_no_frames() {
    if has_programs(&["ld.gold"]) {
        let shop = workshop_with("discarded.c");
        shop.run("cc -O1 -g -fPIC -shared -fuse-ld=gold -Wl,--gc-sections,--build-id discarded.c -o lib.so");
        record_through(&shop, &["probe_kept"]);
        assert_eq!(library_frames(&shop, ""), ["kept;real"]);
    }
}
