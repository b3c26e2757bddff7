//! Coroutines, exceptions and C++'s scopes, in programs that are built afresh.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

use xunwind_tests::probe::{Identity, WHOLE, Workshop, own_functions};

/// The probe, recorded while it is called through these functions of a library. `None` if `cc`
/// cannot build that.
fn recorded(source: &str, functions: &[&str]) -> Option<Workshop> {
    let shop = Workshop::default();
    shop.build("");
    shop.try_build(source, "lib.so", "-shared -fPIC -fno-exceptions").ok()?;
    let arguments: Vec<_> = functions.iter().map(|name| format!("./lib.so {name}")).collect();
    shop.record(&arguments.join(" "), Identity::BuildId, 8192);
    Some(shop)
}

#[test]
fn a_coroutine_has_a_root_of_its_own() {
    let shop = recorded("coroutine.c", &["probe_switch"]).unwrap();
    let outcome = shop.xunwind("script").succeeds();
    assert_eq!(outcome.stderr, "");
    assert_eq!(own_functions(&outcome), [[&WHOLE[..3], &["probe_body"]].concat()]);
    let frames = &outcome.samples()[0].frames;
    assert_eq!(frames[frames.len() - 2].function, "probe_body");
}

#[test]
fn a_handler_that_an_exception_is_about_to_reach_is_no_caller() {
    let shop = recorded("deliver.c", &["probe_thrower", "probe_catcher"]).unwrap();
    let thrown = [&WHOLE[..3], &["probe_thrower", "main"]].concat();
    assert_eq!(own_functions(&shop.xunwind("script").succeeds()), [&thrown, &WHOLE[..3]]);
}

#[test]
fn inlined_functions_without_linkage_names_are_summed_under_their_scopes() {
    let Some(shop) = recorded("scopes.cpp", &["probe_scopes"]) else {
        return xunwind_tests::skip_for_want_of_tool("cc cannot compile C++");
    };
    let folded = shop.xunwind("fold").succeeds().stdout;
    let frames =
        ";probe_scopes;probe_scopes::'lambda0'::operator();(anonymous namespace)::Runner::run;";
    assert!(folded.contains(frames), "{folded}");
    assert!(shop.xunwind("script").succeeds().stdout.contains(" run+0x"));
}

#[test]
fn libraries_with_one_file_name_have_a_row_each() {
    let shop = Workshop::default();
    shop.build("");
    for folder in ["x", "y"] {
        shop.run(&format!("mkdir {folder}"));
        shop.try_build("through.c", &format!("{folder}/lib.so"), "-shared -fPIC -DNAME=f").unwrap();
    }
    shop.record("x/lib.so f y/lib.so f", Identity::BuildId, 8192);
    let report = shop.xunwind("report -s module --columns 0").succeeds().stdout;
    assert!(
        ["/x/lib.so\n", "/y/lib.so\n", "  probe\n"].iter().all(|row| report.contains(row)),
        "{report}"
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn assembly_without_a_function_in_its_debug_information_has_lines() {
    let shop = Workshop::default();
    shop.build("");
    let lines =
        [".globl f", "f: .cfi_startproc", "push %rax", ".cfi_def_cfa_offset 16", "call *%rdi"];
    shop.write("f.s", lines.join("\n") + "\npop %rdx\nret\n.cfi_endproc\n");
    shop.run("cc -g -shared -Wl,--build-id,-z,noexecstack f.s -o lib.so");
    shop.record("./lib.so f", Identity::BuildId, 8192);
    assert!(shop.xunwind("script -F +srcline").succeeds().stdout.contains("  f.s:5\n"));
}

#[test]
fn cfa_does_not_choose_between_functions_of_one_name() {
    let shop = Workshop::default();
    shop.write("twin.c", "__attribute__((used)) static int twin(void) { return 1; }\n");
    shop.run("cc -shared twin.c twin.c -o lib.so");
    let said = shop.xunwind("cfa lib.so twin+1").exits_with(1).stderr;
    assert!(said.contains("may be any of the functions at 0x"), "{said}");
}
