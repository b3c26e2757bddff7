use crate::Csky;
use xunwind_plugin_api::{Abi, Architecture, Evidence, Instruction, RSome, Stage, Sum, Value};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::testing::{TestImage, caller, interrupted, survives};

fn abi_for(flags: u32) -> Abi {
    Csky::sheet().abis.into_iter().find(|abi| abi.elf.matches(252, false, flags)).unwrap()
}

fn v1() -> Abi {
    abi_for(0x1000_0002)
}

fn v2() -> Abi {
    abi_for(0x2000_0008)
}

fn code(halves: &[u16]) -> TestImage {
    TestImage::little_endian().halves(0x1000, halves)
}

#[track_caller]
fn check(abi: &Abi, halves: &[u16], expected: impl FnOnce(Instruction) -> Instruction) {
    let expected = expected(Instruction::of(2 * halves.len() as u8));
    assert_eq!(Csky::decode(abi, &code(halves).image(), 0x1000), Some(expected));
}

#[test]
fn slots_seed_each_abis_own_columns() {
    let columns = |abi: Abi| {
        let column = |slot: usize| abi.layouts[0].registers[slot].column.into_option();
        [1, 4, 6, 18, 19].map(|slot| column(slot).unwrap())
    };
    assert_eq!([columns(v1()), columns(v2())], [[15, 0, 2, 14, 1], [15, 14, 0, 12, 13]]);
}

#[test]
fn version_2_is_decoded() {
    let abi = &v2();
    check(abi, &[0x163b], |subi| subi.add(14, -364));
    check(abi, &[0x1db6], |addi| addi.set(5, Sum::register(14, 728)));
    check(abi, &[0xbdb6], |st| st.store(5, Sum::register(14, 728), 4));
    check(abi, &[0x8db6], |ld| ld.load(5, Sum::register(5, 44), 2));
    check(abi, &[0x02db], |lrw| lrw.load(6, Sum::constant(0x1000 + 656), 4));
    check(abi, &[0x12db], |lrw| lrw.load(6, Sum::constant(0x1000 + 364), 4));
    check(abi, &[0x0adb], |bt| bt.jump_relative(0x1000, -586).conditional(true));
    check(abi, &[0x7bed], |jsr| jsr.call(Sum::register(11, 0)));
    check(abi, &[0xd865, 0x2027], |ld| ld.load(3, Sum::register(5, 156), 4));
    check(abi, &[0xc465, 0x0847], |ixw| ixw.set(7, Sum::register(5, 0).indexed(3, 4)));
    check(abi, &[0xc465, 0x0c47], |inct| inct.clobber(3));
    check(abi, &[0xe065, 0x0027], |bsr| bsr.call_relative(0x1000, 13_238_350));
    check(abi, &[0xe000, 0x0002], |bsr| bsr.set(15, Sum::constant(0x1004)));
}

#[test]
fn a_pop_restores_and_returns() {
    // push r4-r5, r15; jsr r2; pop r4-r5, r15
    let view = code(&[0x14d2, 0x7bc9, 0x1492]).function("f", 0x1000, 0x1006);
    let rule = view.rules::<Csky>(&v2(), interrupted(0x1004), Stage::WITHOUT_CFI).remove(0);
    let sp = Value::register(14);
    assert_eq!((rule.cfa, rule.return_address), (sp.plus(12), RSome(sp.plus(8).load())));
    assert_eq!(rule.recoveries[1].value, RSome(sp.plus(4).load()));
}

#[test]
fn a_version_1_frame_is_analysed_at_every_instruction() {
    // subi sp, 8; stm r14-r15, (sp); bsr; ldm r14-r15, (sp); addi sp, 8; jmp r15
    let view =
        code(&[0x2470, 0x007e, 0xf810, 0x006e, 0x2070, 0x00cf]).function("f", 0x1000, 0x100c);
    let frame_size = |n: u64| {
        let rules = view.rules::<Csky>(&v1(), interrupted(0x1000 + 2 * n), Stage::WITHOUT_CFI);
        assert_eq!(rules[0].cfa.base(), 0);
        rules[0].cfa.offsets()[0]
    };
    assert_eq!([0, 1, 2, 3, 4, 5].map(frame_size), [0, 8, 8, 8, 8, 0]);
    let call = Csky::call_before(&v1(), &view.image(), &caller(0x1006)).unwrap();
    assert_eq!(call.target, RSome(0x1026));
    check(&v1(), &[0x9310], |st| st.store(3, Sum::register(0, 4), 4));
    check(&v1(), &[0x7301], |lrw| lrw.load(3, Sum::constant(0x1004), 4));
}

#[test]
fn both_trampolines_are_recognised() {
    let trampolines = [&[0x67f1, 0x20b1, 0x0008][..], &[0xea07, 0x008b, 0xc000, 0x2020]];
    for (abi, halves) in [v1(), v2()].iter().zip(trampolines) {
        let rule = code(halves).rules::<Csky>(abi, caller(0x1000), Stage::BEFORE_CFI).remove(0);
        let saved = |offset| Value::register(abi.sp_column).plus(offset).load();
        assert_eq!(rule.evidence, Evidence::SIGNAL_FRAME);
        assert_eq!((rule.cfa, rule.return_address), (saved(176), RSome(saved(168))));
    }
}

#[test]
fn a_version_1_plt_entry_makes_a_frame() {
    let view = code(&[0; 16]).named(".plt").plt_relocation(0x3000, "puts");
    let cfa = |address| view.rules::<Csky>(&v1(), interrupted(address), Stage::WITHOUT_CFI)[0].cfa;
    assert_eq!([0x1010, 0x1012].map(cfa), [Value::register(0), Value::register(0).plus(32)]);
    let stub = Csky::stubs(&v1(), &view.image()).remove(0);
    assert_eq!((stub.start, stub.end, stub.name.as_str()), (0x1010, 0x1020, "puts@plt"));
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = [0; 300];
    fastrand::Rng::with_seed(252).fill(&mut bytes);
    survives::<Csky>(&bytes, &[".plt"]);
    survives::<Csky>(&bytes, &[]);
}
