//! Hand-written functions whose CFI misleads, as those of C libraries and Go's runtime do.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use xunwind_tests::probe::{Identity, Workshop};

/// The probe takes a sample just after this.
const SAMPLE: &str = "mov $39,%eax; syscall; mov %eax,%edi; mov $10,%esi; mov $62,%eax; syscall";
/// To a stack with this word on top. It lies just below the old one, so that it is dumped.
const SWITCH: &str = "lea -8(%rsp),%rax; mov %r9,(%rax); mov %rax,-16(%rsp); lea -16(%rsp),%rdx; \
                      bswap %rdx; bswap %rdx; mov (%rdx),%rsp";

/// The folded stacks, without libc's outer frames, when the probe calls `f`.
fn folded(functions: &[(&str, &str)]) -> Vec<String> {
    let shop = Workshop::default();
    shop.build("");
    let define = |(name, body): &(&str, &str)| {
        format!(
            ".type {name},@function\n{name}: .cfi_startproc\n{body}\n.cfi_endproc\n.size {name},.-{name}\n"
        )
    };
    shop.write("f.s", ".globl f\n".to_owned() + &functions.iter().map(define).collect::<String>());
    shop.run("cc -shared -Wl,--build-id,-z,noexecstack f.s -o lib.so");
    shop.record("./lib.so f", Identity::BuildId, 8192);
    let inner = |line: &str| {
        let stack = line.trim_start_matches("probe;").rsplit_once(' ').unwrap().0;
        stack.split_once(";main;").map_or(stack.into(), |(_, rest)| format!("main;{rest}"))
    };
    shop.xunwind("fold").succeeds().stdout.lines().map(inner).collect()
}

#[test]
fn a_function_that_has_changed_stacks_has_no_caller() {
    let body = format!("{SAMPLE}; mov (%rsp),%r9; {SWITCH}; {SAMPLE}; call leaf; pop %rax; ret");
    for name in ["swapcontext", "runtime.systemstack.abi0"] {
        let jump = format!("jmp {name}");
        let stacks = folded(&[("f", &jump), (name, &body), ("leaf", &format!("{SAMPLE}; ret"))]);
        let cut = format!("[incomplete: stack-switched];{name}");
        assert_eq!(stacks, [cut.clone(), format!("{cut};leaf"), format!("main;{name}")]);
    }
}

#[test]
fn a_frame_that_is_built_through_another_register_is_no_change_of_stacks() {
    let body = format!(
        "lea -8(%rsp),%rax; mov %rax,%rsp; .cfi_def_cfa_offset 16; {SAMPLE}; pop %rax; ret"
    );
    assert_eq!(folded(&[("f", "jmp runtime.g"), ("runtime.g", &body)]), ["main;runtime.g"]);
}

#[test]
fn a_goroutine_ends_at_the_address_that_was_planted_under_it() {
    let start = "lea runtime.goexit.abi0+1(%rip),%rax; push %rax; jmp g";
    let stacks = folded(&[
        ("f", start),
        ("g", &format!("{SAMPLE}; ret")),
        ("runtime.goexit.abi0", "nop; ret"),
    ]);
    assert_eq!(stacks, ["runtime.goexit.abi0;g"]);
}

#[test]
fn a_zero_that_was_pushed_behind_the_back_of_the_cfi_is_no_root() {
    assert_eq!(
        folded(&[(
            "f",
            &format!(
                "push %rax; .cfi_def_cfa_offset 16; push $0; push $0; {SAMPLE}; add $24,%rsp; ret"
            )
        )]),
        ["main;f"]
    );
}

#[test]
fn a_handler_s_address_after_an_indirect_call_leads_nowhere() {
    let deliver = format!(
        "mov (%rsp),%r9; lea handler(%rip),%rax; mov %rax,(%rsp); {SAMPLE}; jz 1f; 1: mov %r9,(%rsp); ret"
    );
    let stacks = folded(&[
        ("f", "push $1; .cfi_def_cfa_offset 16; call _Unwind_Resume; pop %rax; ret"),
        ("_Unwind_Resume", &deliver),
        ("catcher", "call *%rax; handler: ud2"),
    ]);
    assert_eq!(stacks, ["[incomplete: implausible-caller];_Unwind_Resume"]);
}

#[test]
fn a_deliverer_that_has_nothing_left_to_decide_has_no_caller() {
    let deliver = format!("{SAMPLE}; jz 1f; 1: {SAMPLE}; jmp 2f; ud2; 2: ret");
    let stacks = folded(&[
        ("f", "push $1; .cfi_def_cfa_offset 16; call _Unwind_Resume; pop %rax; ret"),
        ("_Unwind_Resume", &deliver),
    ]);
    assert_eq!(
        stacks,
        ["[incomplete: implausible-caller];_Unwind_Resume", "main;f;_Unwind_Resume"]
    );
}

#[test]
fn blank_cfi_is_not_believed_past_a_push() {
    // What it takes for the return address is one, but that of another call.
    let body = format!("lea stale(%rip),%rax; push %rax; {SAMPLE}; pop %rax; ret");
    assert_eq!(folded(&[("f", &body), ("other", "call *%rax; stale: ret")]), ["main;f"]);
}
