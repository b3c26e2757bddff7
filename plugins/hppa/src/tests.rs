use crate::{Hppa, decode};
use xunwind_plugin_api::{Abi, Architecture, Evidence, Instruction, Stage, Sum, Value};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::testing::{TestImage, caller, frame, interrupted, survives};

const AT: u64 = 0x1_0800;
const SP: Value = Value::register(30);

fn abi() -> Abi {
    Hppa::sheet().abis.remove(0)
}

fn code(words: &[u32]) -> TestImage {
    TestImage::big_endian().words(AT, words)
}

#[track_caller]
fn check(word: u32, expected: impl FnOnce(Instruction) -> Instruction) {
    assert_eq!(decode::at(&code(&[word]).image(), AT), Some(expected(Instruction::of(4))));
}

#[test]
fn the_instructions_of_frames_are_decoded() {
    check(0x6bc2_3fd9, |stw| stw.store(2, Sum::register(30, -20), 4));
    check(0x6fc4_0080, |stw_ma| stw_ma.store(4, Sum::register(30, 0), 4).add(30, 64));
    check(0x4fc4_3f81, |ldw_mb| ldw_mb.add(30, -64).load(4, Sum::register(30, 0), 4));
    check(0x0fde_1299, |stw| stw.store(30, Sum::register(30, -4), 4));
    check(0x2a7f_ffff, |addil| addil.set(1, Sum::register(19, -0x800)));
    check(0x236a_0000, |ldil| ldil.set(27, Sum::constant(0x1_4000)));
    check(0xe840_c000, |bv| bv.jump_through(2).delayed());
    check(0xe85e_0f55, |bl| bl.call_relative(AT, -0x2850).delayed());
}

#[test]
fn a_frame_lies_below_the_stack_pointer() {
    // stw rp,-20(sp); stw,ma r4,64(sp); a call; ldw -84(sp),rp; bv r0(rp); ldw,mb -64(sp),r4
    let words =
        [0x6bc2_3fd9, 0x6fc4_0080, 0xe85e_0f55, 0x0800_0240, 0x4bc2_3f59, 0xe840_c000, 0x4fc4_3f81];
    let view = code(&words).function("f", AT, AT + 28);
    let rule = &view.rules::<Hppa>(&abi(), caller(AT + 16), Stage::WITHOUT_CFI)[0];
    assert_eq!(frame(rule), (SP.plus(-64), SP.plus(-84).load()));
    assert_eq!(rule.recoveries[0].value.unwrap(), SP.plus(-64).load());
    let in_slot = &view.rules::<Hppa>(&abi(), interrupted(AT + 24), Stage::WITHOUT_CFI)[0];
    assert_eq!(frame(in_slot), (SP.plus(-64), Value::register(2)));
}

#[test]
fn the_return_pointer_is_believed_in_data_but_not_in_missing_code() {
    let rules_at =
        |address| code(&[0]).rules::<Hppa>(&abi(), interrupted(address), Stage::WITHOUT_CFI);
    assert_eq!(frame(&rules_at(AT)[0]), (SP, Value::register(2)));
    assert!(rules_at(AT + 0x100).is_empty());
}

#[test]
fn a_signal_frame_is_where_the_vdso_says() {
    let at_trampoline = |offset: i32| {
        let words = [offset as u32, 0, 0x3419_0002, 0x3414_015a, 0xe400_8200, 0x0800_0240];
        code(&words).rules::<Hppa>(&abi(), caller(AT + 8), Stage::BEFORE_CFI)
    };
    let [nullified, usual] = &at_trampoline(-608)[..] else { panic!("two rules") };
    assert_eq!(usual.evidence, Evidence::SIGNAL_FRAME);
    assert_eq!(frame(usual), (SP.plus(-484).load(), SP.plus(-208).load()));
    assert_eq!((frame(nullified).1, nullified.guards.len()), (SP.plus(-204).load(), 1));
    assert!(at_trampoline(0).is_empty());
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = [0; 600];
    fastrand::Rng::with_seed(15).fill(&mut bytes);
    survives::<Hppa>(&bytes, &[".text", ".PARISC.unwind"]);
    survives::<Hppa>(&bytes, &[".plt"]);
}
