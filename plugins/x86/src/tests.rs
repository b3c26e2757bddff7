use crate::X86;
use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Code, Evidence, Instruction, RNone, RSome, RuleQuery, SCRATCH,
    SampledState, Seed, Stage, Sum, Value,
};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::testing::{TestImage, caller, frame, interrupted, survives};

const AX: u16 = 0;
const SP: u16 = 7;

fn abi(name: &str) -> Abi {
    X86::sheet().abis.into_iter().find(|abi| abi.name == name).unwrap()
}

fn code(bytes: &[u8]) -> TestImage {
    TestImage::little_endian().bytes(0x1000, bytes)
}

fn decode(name: &str, bytes: &[u8]) -> Instruction {
    X86::decode(&abi(name), &code(bytes).image(), 0x1000).unwrap()
}

#[test]
fn addresses_are_sums() {
    let indexed = Sum::register(3, -8).indexed(2, 8);
    // mov rax, [rbx + rcx*8 - 8]
    assert_eq!(decode("x86-64", b"\x48\x8b\x44\xcb\xf8"), Instruction::of(5).load(AX, indexed, 8));
    // lea rax, [rip + 0x10]
    assert_eq!(
        decode("x86-64", b"\x48\x8d\x05\x10\0\0\0"),
        Instruction::of(7).set(AX, Sum::constant(0x1017))
    );
    // movups fs:[-32], xmm0
    assert_eq!(
        decode("x86-64", b"\x64\x0f\x11\x04\x25\xe0\xff\xff\xff"),
        Instruction::of(9).store(None, Sum::register(58, -32), 16)
    );
    // mov eax, [ebx - 4]
    assert_eq!(
        decode("i386", b"\x8b\x43\xfc"),
        Instruction::of(3).load(AX, Sum::register(3, -4), 4)
    );
}

#[test]
fn an_addition_to_memory_reads_and_writes() {
    let (field, value) = (Sum::register(5, 16), SCRATCH[0]);
    let expected = Instruction::of(5).load(value, field, 8).add(value, 1).store(value, field, 8);
    assert_eq!(decode("x86-64", b"\x48\x83\x47\x10\x01"), expected);
}

#[test]
fn other_instructions_name_every_register_that_they_write() {
    // div rcx; mov ah, 1
    assert_eq!(decode("x86-64", b"\x48\xf7\xf1"), Instruction::of(3).clobber_all([0, 1]));
    assert_eq!(decode("x86-64", b"\xb4\x01"), Instruction::of(2).clobber(AX));
}

#[test]
fn the_call_to_a_thunk_fetches_the_next_address() {
    let fetched = Instruction::of(5).call(Sum::constant(0x1006)).set(3, Sum::constant(0x1005));
    assert_eq!(decode("i386", b"\xe8\0\0\0\0\x8b\x1c\x24\xc3").operations.len(), 3);
    assert_eq!(decode("i386", b"\xe8\x01\0\0\0\x90\x8b\x1c\x24\xc3"), fetched);
}

#[test]
fn calls_of_every_length_are_found() {
    let before = |bytes: &[u8]| {
        X86::call_before(&abi("x86-64"), &code(bytes).image(), &caller(0x1000 + bytes.len() as u64))
    };
    assert_eq!(
        before(b"\xe8\xfb\xff\xff\xff"),
        Some(CallSite { is_call: true, target: RSome(0x1000) })
    );
    for call in [&b"\xff\xd0"[..], b"\x41\xff\x54\x24\x08", b"\xff\x15\x01\x02\0\0"] {
        assert_eq!(before(call), Some(CallSite { is_call: true, target: RNone }));
    }
    assert_eq!(before(b"\x48\x89\xe5\xff\xe0"), Some(CallSite { is_call: false, target: RNone }));
}

#[test]
fn a_signal_frame_is_found_from_every_instruction_of_its_trampoline() {
    let saved_pc = |name, view: &TestImage, site| {
        view.rules::<X86>(&abi(name), site, Stage::BEFORE_CFI)
            .first()
            .map(|rule| rule.return_address.unwrap())
    };
    let at = |sp, offset| Some(Value::register(sp).plus(offset).load());
    let long = code(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05\x90");
    assert_eq!(saved_pc("x86-64", &long, caller(0x1000)), at(SP, 168));
    assert_eq!(saved_pc("x86-64", &long, interrupted(0x1009)), at(SP, 168));
    assert_eq!(saved_pc("x86-64", &long, caller(0x1007)), None);
    assert_eq!(
        saved_pc("x32", &code(b"\x48\xc7\xc0\x01\x02\0\x40\x0f\x05"), caller(0x1000)),
        at(SP, 152)
    );
    let plain = code(b"\x58\xb8\x77\0\0\0\xcd\x80");
    assert_eq!(saved_pc("i386", &plain, caller(0x1000)), at(4, 60));
    assert_eq!(saved_pc("i386", &plain, interrupted(0x1001)), at(4, 56));
}

#[test]
fn every_signal_frame_of_a_missing_vdso_is_guarded() {
    let query =
        RuleQuery { site: caller(0x570), stage: Stage::WITHOUT_CFI, code: Code::MISSING_VDSO };
    let rules = X86::rules(&abi("i386"), &TestImage::little_endian().image(), &query);
    let frames: Vec<_> =
        rules.iter().filter(|rule| rule.evidence == Evidence::SIGNAL_FRAME).collect();
    assert_eq!(frames.len(), 4);
    assert!(frames.iter().all(|rule| rule.guards.len() == 3));
}

fn pushes_in_plt(plt: &[u8], offsets: &[u64]) -> Vec<i64> {
    let view = code(plt).named(".plt");
    let rule =
        |offset| view.rules::<X86>(&abi("x86-64"), interrupted(0x1000 + offset), Stage::BEFORE_CFI);
    offsets.iter().map(|offset| rule(offset)[0].cfa.offsets()[0] / 8 - 1).collect()
}

const LAZY_PLT: &[u8] = b"\xff\x35\x02\x20\0\0\xff\x25\x04\x20\0\0\x0f\x1f\x40\0\
                          \xff\x25\x02\x20\0\0\x68\0\0\0\0\xe9\xe0\xff\xff\xff";

#[test]
fn pushes_are_counted_in_a_lazy_plt_and_in_that_of_mold() {
    assert_eq!(pushes_in_plt(LAZY_PLT, &[0, 6, 16, 22, 27]), [1, 2, 0, 0, 1]);
    let mold = b"\xf3\x0f\x1e\xfa\x41\x53\xff\x35\xf4\x21\0\0\xff\x25\xf6\x21\0\0";
    assert_eq!(pushes_in_plt(mold, &[0, 4, 6, 12]), [0, 0, 1, 2]);
}

#[test]
fn both_halves_of_an_entry_are_named() {
    let names = |view: TestImage| {
        let stubs = X86::stubs(&abi("x86-64"), &view.plt_relocation(0x3018, "puts").image());
        stubs
            .iter()
            .map(|stub| format!("{:x}-{:x} {}", stub.start, stub.end, stub.name))
            .collect::<Vec<_>>()
    };
    assert_eq!(names(code(LAZY_PLT).named(".plt")), ["1010-1020 puts@plt"]);
    let lazy =
        [&LAZY_PLT[..16], b"\xf3\x0f\x1e\xfa\x68\0\0\0\0\xe9\xe2\xff\xff\xff\x66\x90"].concat();
    let second = b"\xf3\x0f\x1e\xfa\xff\x25\xee\x1f\0\0\x66\x0f\x1f\x44\0\0";
    let view = code(&lazy).named(".plt").bytes(0x1020, second).named(".plt.sec");
    assert_eq!(names(view), ["1010-1020 puts@plt", "1020-1030 puts@plt"]);
}

#[test]
fn code_without_cfi_is_analysed() {
    // push rbx; sub rsp, 32; nop; add rsp, 32; pop rbx; ret
    let view =
        code(b"\x53\x48\x83\xec\x20\x90\x48\x83\xc4\x20\x5b\xc3").function("f", 0x1000, 0x100c);
    let cfa = |offset: u64| {
        view.rules::<X86>(&abi("x86-64"), interrupted(0x1000 + offset), Stage::WITHOUT_CFI)[0].cfa
    };
    assert_eq!(
        [0, 1, 5, 10, 11].map(cfa),
        [8, 16, 48, 16, 8].map(|size| Value::register(SP).plus(size))
    );
}

#[test]
fn a_nameless_function_that_never_returns_is_told_from_a_block_that_pushes_arguments() {
    let cfa = |body: &[u8]| {
        // ret; padding; the body; call rax; ud2
        let view = code(&[b"\xc3", &[0x90; 15][..], body, b"\xff\xd0\x0f\x0b"].concat());
        let site = caller(0x1012 + body.len() as u64);
        view.rules::<X86>(&abi("x86-64"), site, Stage::WITHOUT_CFI).first().map(|rule| rule.cfa)
    };
    // push r12; push rbx; mov rbx, rdi; sub rsp, 8
    let prologue = b"\x41\x54\x53\x48\x89\xfb\x48\x83\xec\x08";
    assert_eq!(cfa(prologue), Some(Value::register(SP).plus(32)));
    assert_eq!(cfa(b"\x41\x54\x53"), None);
}

#[test]
fn a_thread_starts_after_a_clone_whose_number_is_set_in_two_steps() {
    // xor eax, eax; mov al, 56; syscall; test eax, eax; jne +5; pop rdi; call r9; hlt; ret
    let view = code(b"\x31\xc0\xb0\x38\x0f\x05\x85\xc0\x75\x05\x5f\x41\xff\xd1\xf4\xc3");
    let rules = view.rules::<X86>(&abi("x86-64"), caller(0x100e), Stage::WITHOUT_CFI);
    assert_eq!(rules[0].return_address, RNone);
}

#[test]
fn a_thread_starts_after_x32_s_clone() {
    // mov eax, 0x40000038; syscall; test eax, eax; jne +5; pop rdi; call r9; hlt; ret
    let view = code(b"\xb8\x38\0\0\x40\x0f\x05\x85\xc0\x75\x05\x5f\x41\xff\xd1\xf4\xc3");
    let rules = view.rules::<X86>(&abi("x86-64"), caller(0x100f), Stage::WITHOUT_CFI);
    assert_eq!(rules[0].return_address, RNone);
}

#[test]
fn just_after_clone_the_result_tells_the_new_thread_from_its_parent() {
    // mov eax, 435; syscall; test rax, rax; je +1; ret; xor ebp, ebp; call rdx; hlt
    let view = code(b"\xb8\xb3\x01\0\0\x0f\x05\x48\x85\xc0\x74\x01\xc3\x31\xed\xff\xd2\xf4");
    let rules = view.rules::<X86>(&abi("x86-64"), interrupted(0x1007), Stage::WITHOUT_CFI);
    let [child, parent] = &rules[..] else { panic!("{rules:?}") };
    assert_eq!((child.return_address, child.guards[0].left), (RNone, Value::register(AX)));
    assert!(parent.return_address.is_some() && parent.guards.is_empty());
}

#[test]
fn a_return_through_a_pushed_register_is_no_jump_table() {
    // push rdx; ret; and other code: add rsp, 24; ret
    let view = code(b"\x52\xc3\x48\x83\xc4\x18\xc3");
    assert_eq!(view.rules::<X86>(&abi("x86-64"), interrupted(0x1000), Stage::WITHOUT_CFI), []);
}

#[test]
fn the_exit_of_a_realigned_function_overrides_its_cfi() {
    // pop rbp; lea rsp, [r10 - 8]; ret
    let view = code(b"\x5d\x49\x8d\x62\xf8\xc3");
    let cfa = |offset: u64| {
        let rules =
            view.rules::<X86>(&abi("x86-64"), interrupted(0x1000 + offset), Stage::BEFORE_CFI);
        rules.first().map(|rule| (rule.cfa, rule.recoveries.len()))
    };
    assert_eq!(
        [0, 1, 5].map(cfa),
        [None, Some((Value::register(10), 0)), Some((Value::register(SP).plus(8), 0))]
    );
}

#[test]
fn registers_that_an_nmi_could_not_find_are_unknown() {
    let abi = abi("x86-64");
    for in_kernel in [false, true] {
        let mut seed = Seed::default();
        for column in [3, 6, 12, 13, 14, 15] {
            seed.registers.set(column, Some(!0));
        }
        let sample = SampledState {
            layout: &abi.layouts[0],
            stack: [][..].into(),
            big_endian: false,
            in_kernel,
        };
        X86::initial_registers(&abi, &sample, &mut seed);
        assert_eq!(seed.registers.get(3).is_none(), in_kernel);
        assert_eq!(seed.registers.get(6), Some(!0));
    }
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = [0; 20_000];
    fastrand::Rng::with_seed(86).fill(&mut bytes);
    survives::<X86>(&bytes[..64], &[".plt", ".plt.sec"]);
    survives::<X86>(&bytes[64..112], &[]);
    let view = code(&bytes);
    for abi in &X86::sheet().abis {
        let decoded = (0x1000..0x1000 + 20_000)
            .filter_map(|address| X86::decode(abi, &view.image(), address));
        assert!(
            decoded.filter(|instruction| (1..=15).contains(&instruction.length)).count() > 15_000
        );
    }
}

#[test]
fn a_trampoline_is_found_behind_its_landing_pad() {
    let trampoline = code(b"\xf3\x0f\x1e\xfa\xb8\x0f\0\0\0\x0f\x05");
    let other = code(b"\xf3\x0f\x1e\xfa\xb8\x10\0\0\0\x0f\x05");
    let rules = |view: &TestImage, site| view.rules::<X86>(&abi("x86-64"), site, Stage::BEFORE_CFI);
    for site in [caller(0x1000), interrupted(0x1000), interrupted(0x1004)] {
        assert_eq!(rules(&trampoline, site)[0].evidence, Evidence::SIGNAL_FRAME);
    }
    assert!(rules(&other, caller(0x1000)).is_empty());
}

#[test]
fn assembly_may_call_a_helper_that_returns_before_it_moves_the_stack_pointer() {
    // call helper; add eax, edx; call helper; ret
    let kernel = b"\xe8\xfb\x0f\0\0\x01\xd0\xe8\xf4\x0f\0\0\xc3";
    let frames = |helper: &[u8], site| {
        let view = code(kernel).bytes(0x2000, helper);
        let rules = view.rules::<X86>(&abi("x86-64"), site, Stage::WITHOUT_CFI);
        rules.iter().map(frame).collect::<Vec<_>>()
    };
    let on_top = (Value::register(SP).plus(8), Value::register(SP).load());
    for site in [interrupted(0x1000), caller(0x1005), caller(0x100c)] {
        // dec ecx; jnz helper; ret
        assert_eq!(frames(b"\xff\xc9\x75\xfc\xc3", site), [on_top]);
        // What follows a call that may not come back can be the next function: ud2; jmp [rip];
        // and call rax; ret.
        for helper in [&b"\x0f\x0b"[..], b"\xff\x25\0\x40\0\0", b"\xff\xd0\xc3"] {
            assert_eq!(frames(helper, site), []);
        }
    }
}

#[test]
fn jit_code_whose_callee_builds_its_frame_is_unwound_by_the_frame_pointer() {
    let abi = abi("x86-64");
    let first_rule = |rest: &[u8], site| {
        // mov ebx, 48; call prologue; push rax
        let bytes = [&b"\xbb\x30\0\0\0\xe8\0\0\x10\0\x50"[..], rest].concat();
        let view = code(&bytes).function("JS:^f", 0x1000, 0x1000 + bytes.len() as u64);
        let query = RuleQuery { site, stage: Stage::WITHOUT_CFI, code: Code::GENERATED };
        X86::rules(&abi, &view.image(), &query).into_iter().next()
    };
    // mov rdx, [rbp + 16]; call rax; ud2
    let uses_frame = b"\x48\x8b\x55\x10\xff\xd0\x0f\x0b";
    let by_frame_pointer = abi.frame_pointer.clone().into_option();
    for site in [interrupted(0x100a), caller(0x1011)] {
        assert_eq!(first_rule(uses_frame, site), by_frame_pointer);
    }
    assert_eq!(first_rule(uses_frame, interrupted(0x1005)).unwrap().cfa.base(), SP);
    // mov rbp, rdi first
    let own_pointer = [&b"\x48\x89\xfd"[..], uses_frame].concat();
    assert_eq!(first_rule(&own_pointer, caller(0x1014)).unwrap().cfa.base(), SP);
}

#[test]
fn a_jit_caller_is_unwound_by_its_prologue_only_if_that_always_builds_a_frame_record() {
    let abi = abi("x86-64");
    let by_prologue = |prologue: &[u8]| {
        // call rax; ud2
        let bytes = [prologue, b"\xff\xd0\x0f\x0b"].concat();
        let end = 0x1000 + bytes.len() as u64;
        let view = code(&bytes).function("JS:+f", 0x1000, end);
        let rule = crate::program(&abi, &view.image()).by_jit_prologue(&caller(end - 2));
        rule.map(|rule| rule.cfa)
    };
    // push rbp; mov rbp, rsp; push rsi
    let record = &b"\x55\x48\x89\xe5\x56"[..];
    let (jump_out, jump_to_call) = (&b"\x0f\x85\0\0\x10\0"[..], &b"\x75\x05"[..]);
    for prologue in [record, &[jump_out, record].concat()] {
        assert_eq!(by_prologue(prologue), Some(Value::register(6).plus(16)));
    }
    // Then: rbp saved but not set; rbx saved too; rbp set below its record.
    for prologue in [
        &[jump_to_call, record].concat(),
        &b"\x55\x56"[..],
        &[record, b"\x53"].concat(),
        b"\x55\x56\x48\x89\xe5",
    ] {
        assert_eq!(by_prologue(prologue), None);
    }
}

/// The CFA by the stack pointer, for the first call in a function that starts by setting `rbp`.
fn cfa_without_frame_pointer(name: &'static str, rest: &[u8], cold: &[u8]) -> Option<Value> {
    // push rbp; mov rbp, rsp; sub rsp, 32; call 0x3000
    let function = [b"\x55\x48\x89\xe5\x48\x83\xec\x20\xe8\xf3\x1f\0\0", rest].concat();
    let image = code(&function).function(name, 0x1000, 0x1000 + function.len() as u64);
    let image = image.bytes(0x2000, cold).function("f.cold", 0x2000, 0x2000 + cold.len() as u64);
    let rules = image.rules::<X86>(&abi("x86-64"), caller(0x100d), Stage::WITHOUT_CFI);
    rules.iter().map(|rule| rule.cfa).find(|cfa| cfa.base() == SP)
}

#[test]
fn a_frame_is_left_by_the_stack_pointer_only_if_no_path_changes_its_size() {
    let fixed = Some(Value::register(SP).plus(48));
    // leave; ret
    assert_eq!(cfa_without_frame_pointer("f", b"\xc9\xc3", b"\xc3"), fixed);
    assert_eq!(cfa_without_frame_pointer("", b"\xc9\xc3", b"\xc3"), fixed);
    // je out; jmp rax; case: X; jmp call; out: leave; ret
    let switch = |case: &[u8; 3]| [b"\x74\x07\xff\xe0", &case[..], b"\xeb\xf2\xc9\xc3"].concat();
    // The same in a function that never returns: `ud2` takes the place of `leave; ret`.
    let endless = |case: &[u8; 3]| [&switch(case)[..9], b"\x0f\x0b"].concat();
    // je cold; leave; ret, and in the cold part: X; jmp call
    let to_cold = b"\x0f\x84\xed\x0f\0\0\xc9\xc3";
    let cold = |start: &[u8; 3]| [&start[..], b"\xe9\0\xf0\xff\xff"].concat();
    // X is `sub rdx, rcx`, and then `sub rsp, rcx`.
    for (instruction, expected) in [(b"\x48\x29\xca", fixed), (b"\x48\x29\xcc", None)] {
        assert_eq!(cfa_without_frame_pointer("f", &switch(instruction), b"\xc3"), expected);
        assert_eq!(cfa_without_frame_pointer("f", &endless(instruction), b"\xc3"), expected);
        assert_eq!(cfa_without_frame_pointer("f", to_cold, &cold(instruction)), expected);
    }
}
