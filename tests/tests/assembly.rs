//! Hand-written functions whose CFI misleads, as those of C libraries and Go's runtime do.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use xunwind_tests::probe::{Identity, Workshop};

/// The probe takes a sample just after this.
const SAMPLE: &str = "mov $39,%eax; syscall; mov %eax,%edi; mov $10,%esi; mov $62,%eax; syscall";
/// To a stack with this word on top. It lies just below the old one, so that it is dumped.
const SWITCH: &str = "lea -8(%rsp),%rax; mov %r9,(%rax); mov %rax,-16(%rsp); lea -16(%rsp),%rdx; \
                      bswap %rdx; bswap %rdx; mov (%rdx),%rsp";

/// A function whose body starts with this has no FDE.
const WITHOUT_CFI: &str = "# no CFI\n";

/// A recording in which the probe calls `f`, which is one of these names and bodies.
fn recorded(functions: &[(&str, &str)]) -> Workshop {
    let shop = Workshop::default();
    shop.build("");
    let define = |(name, body): &(&str, &str)| {
        let body = match body.strip_prefix(WITHOUT_CFI) {
            Some(body) => body.into(),
            None => format!(".cfi_startproc\n{body}\n.cfi_endproc"),
        };
        format!(".type {name},@function\n{name}: {body}\n.size {name},.-{name}\n")
    };
    shop.write("f.s", ".globl f\n".to_owned() + &functions.iter().map(define).collect::<String>());
    shop.run("cc -shared -Wl,--build-id,-z,noexecstack f.s -o lib.so");
    shop.record("./lib.so f", Identity::BuildId, 8192);
    shop
}

/// Its folded stacks, without libc's outer frames.
fn folded(functions: &[(&str, &str)]) -> Vec<String> {
    let inner = |line: &str| {
        let stack = line.trim_start_matches("probe;").rsplit_once(' ').unwrap().0;
        stack.split_once(";main;").map_or(stack.into(), |(_, rest)| format!("main;{rest}"))
    };
    recorded(functions).xunwind("fold").succeeds().stdout.lines().map(inner).collect()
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
fn a_goroutine_ends_at_the_address_that_its_runtime_put_under_it() {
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
fn an_exception_raise_routine_that_has_nothing_left_to_decide_has_no_caller() {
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

#[test]
fn any_function_that_switches_stacks_is_said_to() {
    // Its CFI counts from a frame pointer, which here stands for one into another stack.
    let body = "push %rbp; .cfi_def_cfa_offset 16; mov %rsp,%rbp; .cfi_def_cfa_register %rbp; \
                mov %rbp,%rdx; bswap %rdx; bswap %rdx; mov $8,%ebp; mov %rdx,%rsp; call leaf; bswap %rsp; bswap %rsp; pop %rbp; ret";
    let functions = [("f", body), ("leaf", &format!("{SAMPLE}; ret"))];
    assert_eq!(folded(&functions), ["[incomplete: stack-switched];f;leaf"]);
    let advice = recorded(&functions).xunwind("doctor --format json").succeeds().stdout;
    assert!(advice.contains("a stack of its own") && !advice.contains("wrong"), "{advice}");
}

#[test]
fn a_fiber_of_boost_ends_at_make_fcontext() {
    let start = "lea make_fcontext+2(%rip),%rax; push %rax; jmp fiber";
    let maker = format!("{WITHOUT_CFI}ret; nop; ret");
    let stacks =
        folded(&[("f", start), ("fiber", &format!("{SAMPLE}; ret")), ("make_fcontext", &maker)]);
    assert_eq!(stacks, ["make_fcontext;fiber"]);
}

#[test]
fn the_target_of_a_retpoline_is_not_its_caller() {
    let caller =
        "push %rax; .cfi_def_cfa_offset 16; lea target(%rip),%r8; call thunk; pop %rax; ret";
    // Its CFI is blank, as Clang's is. The sample is taken at the `ret`.
    let thunk = format!("call 2f; 1: pause; jmp 1b; 2: mov %r8,(%rsp); {SAMPLE}; ret");
    assert_eq!(folded(&[("f", caller), ("thunk", &thunk), ("target", "ret")]), ["main;f;thunk"]);
}

#[test]
fn a_cfa_that_is_kept_below_the_stack_pointer_is_found_by_its_copy() {
    // DW_CFA_def_cfa_expression: the word at this offset from the stack pointer, plus 8.
    let saved_at = |sleb: &str| format!(".cfi_escape 0x0f, 5, 0x77, {sleb}, 0x06, 0x23, 8");
    let (in_frame, behind, below) = (saved_at("40"), saved_at("24"), saved_at("0x78"));
    let stride = format!(
        "lea -32(%rsp),%rsp; {behind}; mov %r8,-8(%rsp); {below}; \
         movq $1,(%rsp); movq $1,8(%rsp); movq $1,16(%rsp); movq $1,24(%rsp)"
    );
    let body = format!(
        "mov %rsp,%r8; .cfi_def_cfa_register %r8; sub $64,%rsp; movq $1,8(%rsp); mov %r8,40(%rsp); {in_frame}; \
         mov %r8,-8(%rsp); {below}; {stride}; {stride}; {SAMPLE}; mov %r8,%rsp; ret"
    );
    assert_eq!(folded(&[("f", &body)]), ["main;f"]);
}

#[test]
fn a_builtin_of_v8_is_left_by_its_frame_pointer() {
    // The middle one pushes an argument that the last pops, so the first's stack pointer misleads.
    let first = format!(
        "{WITHOUT_CFI}push %rbp; mov %rsp,%rbp; call Builtins_Resume; mov %rbp,%rsp; pop %rbp; pop %rcx; xor %edi,%edi; imul %edi,%edi; lea (%rsp,%rdi,8),%rsp; push %rcx; ret"
    );
    let middle = format!("{WITHOUT_CFI}pop %rcx; push $7; push %rcx; jmp script");
    let last = format!(
        "push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp,-16; {SAMPLE}; pop %rbp; ret $8"
    );
    let functions = [
        ("f", "jmp Builtins_Next"),
        ("Builtins_Next", &first),
        ("Builtins_Resume", &middle),
        ("script", &last),
    ];
    assert_eq!(folded(&functions), ["main;Builtins_Next;script"]);
}
