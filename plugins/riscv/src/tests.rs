use crate::RiscV;
use xunwind_plugin_api::{Abi, Architecture, Evidence, Instruction, RSome, Stage, Sum, Value};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::testing::{TestImage, caller, interrupted, survives};

const RV64: usize = 0;
const RV32: usize = 1;

fn abi(which: usize) -> Abi {
    RiscV::sheet().abis.remove(which)
}

fn decoded(which: usize, word: u32) -> Instruction {
    let view = TestImage::little_endian().words(0x10_0000, &[word]);
    RiscV::decode(&abi(which), &view.image(), 0x10_0000).unwrap()
}

#[track_caller]
fn check(word: u32, expected: impl FnOnce(Instruction) -> Instruction) {
    assert_eq!(decoded(RV64, word), expected(Instruction::of(if word & 3 == 3 { 4 } else { 2 })));
}

#[test]
fn scattered_immediates_are_gathered() {
    check(0x7141, |addi16sp| addi16sp.add(2, -496));
    check(0x17a0, |addi4spn| addi4spn.set(8, Sum::register(2, 1000)));
    check(0x72fd, |lui| lui.set(5, Sum::constant(-4096)));
    check(0xf786, |sdsp| sdsp.store(1, Sum::register(2, 488), 8));
    check(0x70be, |ldsp| ldsp.load(1, Sum::register(2, 488), 8));
    check(0xdfaa, |swsp| swsp.store(10, Sum::register(2, 252), 4));
    check(0x557e, |lwsp| lwsp.load(10, Sum::register(2, 252), 4));
    check(0x7de8, |ld| ld.load(10, Sum::register(11, 248), 8));
    check(0xdde8, |sw| sw.store(10, Sum::register(11, 124), 4));
    check(0x8014_3423, |sd| sd.store(1, Sum::register(8, -2040), 8));
    check(0xb009, |j| j.jump_relative(0x10_0000, -2046));
    check(0xd109, |beqz| beqz.jump_relative(0x10_0000, -254).conditional(true));
    check(0x7eb5_6fe3, |bltu| bltu.jump_relative(0x10_0000, 4094).conditional(true));
    check(0x8020_00ef, |jal| jal.call(Sum::constant(2)));
}

#[test]
fn registers_that_change_are_named() {
    check(0x20c5_e533, |sh3add| sh3add.set(10, Sum::register(12, 0).indexed(11, 8)));
    check(0xfc01_7113, |andi| andi.and(2, 2, !63));
    check(0xe205_0553, |fmv| fmv.clobber(10));
    check(0x2522, |fld| fld.load(None, Sum::register(2, 8), 8));
    check(0x0010_02ef, |jal| jal.set(5, Sum::constant(0x10_0004)).jump_relative(0x10_0000, 2048));
    check(0x0001, |nop| nop);
    check(0x0000, Build::stop);
}

#[test]
fn rv32_reads_some_compressed_instructions_differently() {
    assert_eq!(decoded(RV64, 0x2505), Instruction::of(2).add(10, 1));
    assert_eq!(decoded(RV32, 0x2505), Instruction::of(2).call_relative(0x10_0000, 0x620));
    assert_eq!(decoded(RV32, 0x60a2), Instruction::of(2).load(None, Sum::register(2, 8), 4));
}

#[test]
fn a_shared_prologue_is_followed_there_and_back() {
    // 0x1000: addi sp, sp, -16; sd ra, 8(sp); jr t0
    // 0x1008: jal t0, 0x1000; jalr a5; ld ra, 8(sp); addi sp, sp, 16; ret
    let halves = [0x1141, 0xe406, 0x8282, 0, 0xf2ef, 0xff9f, 0x9782, 0x60a2, 0x0141, 0x8082];
    let view = TestImage::little_endian().halves(0x1000, &halves).function("f", 0x1008, 0x1014);
    let rule = |site| view.rules::<RiscV>(&abi(RV64), site, Stage::WITHOUT_CFI).remove(0);
    let frames =
        [interrupted(0x1008), caller(0x100e)].map(rule).map(|rule| (rule.cfa, rule.return_address));
    let sp = Value::register(2);
    assert_eq!(frames, [(sp, RSome(Value::register(1))), (sp.plus(16), RSome(sp.plus(8).load()))]);
}

#[test]
fn the_trampoline_restores_every_register() {
    let view = TestImage::little_endian().words(0x1000, &[0x08b0_0893, 0x73]);
    for (which, pc) in [(RV64, 304), (RV32, 288)] {
        let rule =
            view.rules::<RiscV>(&abi(which), interrupted(0x1004), Stage::BEFORE_CFI).remove(0);
        assert_eq!((rule.evidence, rule.recoveries.len()), (Evidence::SIGNAL_FRAME, 31));
        assert_eq!(rule.return_address, RSome(Value::register(2).plus(pc).load()));
    }
}

#[test]
fn plt_entries_are_named() {
    // auipc t3, 4; ld t3, 0x4f0(t3); jalr t1, t3; nop
    let words = [&[0x13; 8][..], &[0x0000_4e17, 0x4f0e_3e03, 0x000e_0367, 0x13]].concat();
    let view = TestImage::little_endian().words(0xaf0, &words).named(".plt");
    let stub = RiscV::stubs(&abi(RV64), &view.plt_relocation(0x5000, "wait").image()).remove(0);
    assert_eq!((stub.start, stub.end, stub.name.as_str()), (0xb10, 0xb20, "wait@plt"));
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = [0; 300];
    fastrand::Rng::with_seed(243).fill(&mut bytes);
    survives::<RiscV>(&bytes, &[".plt"]);
    survives::<RiscV>(&bytes, &[]);
}

#[test]
fn a_trampoline_is_found_behind_its_landing_pad() {
    let code = |words| TestImage::little_endian().words(0x1000, words);
    let (trampoline, other) =
        (code(&[0x1017, 0x08b0_0893, 0x73]), code(&[0x1017, 0x08c0_0893, 0x73]));
    let rules = |view: &TestImage, site| view.rules::<RiscV>(&abi(RV64), site, Stage::BEFORE_CFI);
    for site in [caller(0x1000), interrupted(0x1000), interrupted(0x1004)] {
        assert_eq!(rules(&trampoline, site)[0].evidence, Evidence::SIGNAL_FRAME);
    }
    assert!(rules(&other, caller(0x1000)).is_empty());
}
