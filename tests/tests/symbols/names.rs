//! Which name a function gets, of those that its symbols offer.

use crate::{library_frames, record_through, workshop_with};
use xunwind_tests::has_programs;

const LIBRARY: &str = "-O2 -g -fPIC -shared -Wl,--build-id -w -o lib.so";

#[test]
fn the_name_that_programs_call_wins_with_and_without_a_symbol_table() {
    for hash_style in ["gnu", "sysv"] {
        let shop = workshop_with("aliases.c");
        shop.write("versions", "OLD {}; NEW {} OLD;");
        shop.run(&format!(
            "cc {LIBRARY} aliases.c -Wl,--version-script=versions,--hash-style={hash_style}"
        ));
        record_through(&shop, &["probe_write"]);
        assert_eq!(library_frames(&shop, ""), ["write"]);
        shop.run("objcopy --strip-all lib.so");
        assert_eq!(library_frames(&shop, ""), ["write"]);

        // The offset and the counts of the section headers.
        let mut bytes = shop.read("lib.so");
        for field in [40..48, 60..64] {
            bytes[field].fill(0);
        }
        shop.write("lib.so", bytes);
        assert_eq!(library_frames(&shop, ""), ["write"]);
    }
}

#[test]
fn a_folded_function_has_the_name_that_was_called_or_else_all_its_names() {
    if !has_programs(&["ld.gold", "clang-19", "ld.lld-19"]) {
        return;
    }
    for compiler in ["cc -fuse-ld=gold", "clang-19 -fuse-ld=lld"] {
        let shop = workshop_with("folded.c");
        shop.run(&format!("{compiler} {LIBRARY} -ffunction-sections -Wl,--icf=all folded.c"));
        record_through(&shop, &["probe_first", "probe_second"]);
        let both = ["first;apple | pear", "second;apple | pear"];
        assert_eq!(library_frames(&shop, "--no-inline"), both, "{compiler}");
        // A linker may drop the debug information of the copy that it drops.
        let frames = library_frames(&shop, "");
        assert!(["first;apple", "first;apple;apple_core"].contains(&&*frames[0]), "{frames:?}");
        assert!(["second;pear", "second;pear;pear_core"].contains(&&*frames[1]), "{frames:?}");
        let folded = shop.xunwind("fold").succeeds().stdout;
        assert!(folded.contains("first;probe_apple;") && folded.contains("second;probe_pear;"));
        shop.run("objcopy --strip-debug lib.so");
        assert_eq!(library_frames(&shop, ""), both, "{compiler}");
    }
}

#[test]
fn static_functions_of_one_name_have_a_row_for_each_file_that_declares_one() {
    let shop = workshop_with("through.c");
    let function = |name: &str, callee: &str, attribute: &str| {
        format!(
            "__attribute__(({attribute})) int {name}(int (*f)(void)) {{ return {callee} + 1; }}\n"
        )
    };
    shop.write("shared.h", format!("static {}", function("in_header", "f()", "noipa")));
    for unit in ["a", "b"] {
        let source = [
            "#include \"../shared.h\"\nstatic inline ".into(),
            function("inlined_twin", "in_header(f)", "always_inline"),
            "static ".into(),
            function("called_twin", "inlined_twin(f)", "noipa"),
            function(unit, "called_twin(f)", "noipa"),
        ];
        shop.write(format!("{unit}/{unit}.c"), source.concat());
    }
    shop.run(&format!("cc {LIBRARY} a/a.c b/b.c"));
    record_through(&shop, &["a", "b"]);
    let rows = |names: [&str; 3]| {
        let report = shop.xunwind("report").succeeds().stdout;
        names.map(|name| report.matches(name).count())
    };
    assert_eq!(rows(["inlined_twin", "called_twin", "in_header"]), [2, 2, 1]);
    shop.run("objcopy -R .debug_info lib.so");
    assert_eq!(rows(["inlined_twin", "called_twin", "in_header"]), [0, 2, 2]);
}

#[test]
fn a_variant_for_a_wider_type_is_an_alias_and_no_folded_function() {
    let shop = workshop_with("through.c");
    let alias = r#"int probe_glob64(int (*)(void)) __attribute__((alias("probe_glob")));"#;
    shop.write("both.c", [&shop.read("through.c"), alias.as_bytes()].concat());
    shop.run(&format!("cc {LIBRARY} -DNAME=probe_glob both.c"));
    record_through(&shop, &["probe_glob64"]);
    assert_eq!(library_frames(&shop, "--no-inline"), ["glob"]);
}
