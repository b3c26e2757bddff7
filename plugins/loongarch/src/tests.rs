use crate::LoongArch;
use xunwind_plugin_api::{Abi, Architecture, Evidence, Instruction, RSome, Stage, Sum, Value};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::testing::{TestImage, caller, interrupted, survives};

const AT: u64 = 0x1000_0b80;

fn la64() -> Abi {
    LoongArch::sheet().abis.remove(0)
}

fn code(words: &[u32]) -> TestImage {
    TestImage::little_endian().words(AT, words)
}

#[track_caller]
fn check(word: u32, expected: impl FnOnce(Instruction) -> Instruction) {
    let decoded = LoongArch::decode(&la64(), &code(&[word]).image(), AT);
    assert_eq!(decoded, Some(expected(Instruction::of(4))));
}

#[test]
fn arithmetic_is_decoded() {
    check(0x02ff_c063, |addi| addi.add(3, -16));
    check(0x0015_0076, |or| or.copy(22, 3));
    check(0x15ff_ffcc, |lu12i| lu12i.set(12, Sum::constant(-8192)));
    check(0x1a00_0024, |pcalau12i| pcalau12i.set(4, Sum::constant(0x1000_1000)));
    check(0x13ff_fca4, |addu16i| addu16i.set(4, Sum::register(5, -65536)));
    check(0x002d_18a4, |alsl| alsl.set(4, Sum::register(6, 0).indexed(5, 8)));
    check(0x0041_10a4, |slli| slli.set(4, Sum::constant(0).indexed(5, 16)));
    check(0x0011_b063, |sub| sub.set(3, Sum::register(3, 0).indexed(12, -1)));
    check(0x0085_0003, |bstrins| bstrins.clobber(3));
}

#[test]
fn transfers_are_decoded() {
    let indexed = Sum::register(5, 0).indexed(6, 1);
    check(0x29c0_2061, |st| st.store(1, Sum::register(3, 8), 8));
    check(0x2710_0061, |stptr| stptr.store(1, Sum::register(3, 4096), 8));
    check(0x24ff_fca4, |ldptr| ldptr.load(4, Sum::register(5, -4), 4));
    check(0x3824_18a4, |ldx| ldx.load(4, indexed, 2));
    check(0x381c_18a4, |stx| stx.store(4, indexed, 8));
    check(0x2bc0_2078, |fst| fst.store(None, Sum::register(3, 8), 8));
    check(0x2c80_8080, |xvld| xvld.load(None, Sum::register(4, 32), 32));
    check(0x3844_1480, |vstx| vstx.store(None, Sum::register(4, 0).indexed(5, 1), 16));
    check(0x3872_0000, |dbar| dbar);
}

#[test]
fn other_register_files_reach_integers_only_by_moves() {
    for to_a0 in [0x0114_b804, 0x0114_dc04, 0x72ef_f404, 0x76f3_c404] {
        check(to_a0, |moves| moves.clobber(4));
    }
    check(0x0101_0408, |fadd| fadd);
}

#[test]
fn branches_reach_their_full_distance() {
    check(0x5400_0200, |bl| bl.call_relative(AT, -(1 << 27)));
    check(0x4000_0090, |beqz| beqz.jump_relative(AT, -(1 << 22)).conditional(true));
    check(0x5c00_0885, |bne| bne.jump_relative(AT, 8).conditional(true));
    check(0x4c00_0181, |jirl| jirl.call(Sum::register(12, 0)));
    check(0x4c00_0020, |ret| ret.jump_through(1));
}

#[test]
fn a_released_frame_overrides_cfi() {
    // ld.d ra, sp, 8; addi.d sp, sp, 16; ret
    let view = code(&[0x28c0_2061, 0x02c0_4063, 0x4c00_0020]);
    let rule = view.rules::<LoongArch>(&la64(), interrupted(AT + 8), Stage::BEFORE_CFI).remove(0);
    assert_eq!((rule.cfa, rule.return_address), (Value::register(3), RSome(Value::register(1))));
}

#[test]
fn the_trampoline_gives_the_interrupted_frame() {
    let view = code(&[0x0382_2c0b, 0x002b_0000]);
    let rule = view.rules::<LoongArch>(&la64(), caller(AT), Stage::BEFORE_CFI).remove(0);
    let saved = |offset| Value::register(3).plus(offset).load();
    assert_eq!(rule.evidence, Evidence::SIGNAL_FRAME);
    assert_eq!((rule.cfa, rule.return_address), (saved(336), RSome(saved(304))));
}

#[test]
fn plt_entries_are_named() {
    let view = code(&[0x1c00_03ef, 0x28d2_01ef, 0x4c00_01ed, 0x0340_0000]).named(".plt");
    let stubs = LoongArch::stubs(&la64(), &view.plt_relocation(0x1002_0000, "wait").image());
    assert_eq!((stubs[0].start, stubs[0].end, stubs[0].name.as_str()), (AT, AT + 16, "wait@plt"));
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = [0; 600];
    fastrand::Rng::with_seed(258).fill(&mut bytes);
    survives::<LoongArch>(&bytes, &[".plt"]);
    survives::<LoongArch>(&bytes, &[]);
}
