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

#[test]
fn v8_s_builtins_are_found_by_its_own_tables_in_a_stripped_library() {
    let shop = workshop_with("aliases.c");
    let (mut code, mut places, mut names, mut offset) =
        (String::new(), String::new(), String::new(), 0);
    for index in 0..1200 {
        let size = 20 + index % 7 * 16;
        code += &format!(".fill {size}, 1, 0x90; .fill 1, 1, 0xcc; .balign 64, 0xcc\n");
        places += &format!("{{{offset}, {size}}},");
        names += &match index {
            0 => "{\"DeoptimizationEntry_Eager\"},".into(),
            _ => format!("{{\"Number{index}\"}},"),
        };
        offset += (size + 1usize).next_multiple_of(64);
    }
    let function = |name| {
        format!(
            ".globl {name}; .type {name}, %function; {name}: .fill 64, 1, 0; .size {name}, 64\n"
        )
    };
    let stack_note = ".section .note.GNU-stack, \"\", %progbits\n";
    shop.write(
        "blob.s",
        format!(".text; .balign 64\n{}{code}{}{stack_note}", function("before"), function("after")),
    );
    shop.write(
        "tables.c",
        format!(
            "int v8dbg_SmiTag;\n\
         __attribute__((used)) static const unsigned places[][7] = {{{places}}};\n\
         __attribute__((used)) static const char *const names[][3] = {{{names}}};"
        ),
    );
    shop.run("cc -shared -fPIC -s -o libnode.so blob.s tables.c");
    let listed = shop.run("nm -D libnode.so");
    let before = listed.lines().find_map(|line| line.strip_suffix(" T before")).unwrap();
    let blob = u64::from_str_radix(before, 16).unwrap() + 64;
    let symbolizer = xunwind::Symbolizer::new(&xunwind::Options::default()).unwrap();
    let symbols = symbolizer.open(shop.path("libnode.so"), None).unwrap();
    let name_at = |offset| symbols.at_address(blob + offset).function.name;
    assert_eq!(name_at(19).as_deref(), Some("Builtins_DeoptimizationEntry_Eager"));
    assert_eq!(name_at(3 * 64 + 67).as_deref(), Some("Builtins_Number3"));
    assert_eq!(name_at(20), None);
}
