use crate::S390;
use xunwind_plugin_api::{
    Abi, Architecture, Evidence, Instruction, RSome, SCRATCH, Stage, Sum, Value,
};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::testing::{TestImage, caller, interrupted, survives};

fn abis() -> [Abi; 2] {
    S390::sheet().abis.into_vec().try_into().unwrap()
}

fn code(halves: &[u16]) -> TestImage {
    TestImage::big_endian().halves(0x1000, halves)
}

/// The instruction as a 64-bit and as a 31-bit program runs it.
fn decoded(halves: &[u16]) -> [Instruction; 2] {
    abis().map(|abi| S390::decode(&abi, &code(halves).image(), 0x1000).unwrap())
}

#[track_caller]
fn check(halves: &[u16], expected: impl FnOnce(Instruction) -> Instruction) {
    assert_eq!(decoded(halves)[0], expected(Instruction::of(2 * halves.len() as u8)));
}

#[test]
fn arithmetic_is_decoded() {
    check(&[0xe3f0, 0xff60, 0xff71], |lay| lay.add(15, -160));
    check(&[0xa7fb, 0xff60], |aghi| aghi.add(15, -160));
    check(&[0xc2f8, 0xffff, 0x63c0], |agfi| agfi.add(15, -40000));
    check(&[0xb904, 0x00bf], |lgr| lgr.copy(11, 15));
    check(&[0xa517, 0xffc0], |nill| nill.and(1, 1, !63));
    check(&[0xeb12, 0x0003, 0x000d], |sllg| sllg.set(1, Sum::constant(0).indexed(2, 8)));
    check(&[0xb3cd, 0x00f0], |lgdr| lgdr.clobber(15));
    check(&[0xb90d, 0x0024], |dsgr| dsgr.clobber(2).clobber(3));
}

#[test]
fn half_a_register_is_whole_only_in_31_bit_code() {
    assert_eq!(decoded(&[0x1823]), [Instruction::of(2).clobber(2), Instruction::of(2).copy(2, 3)]);
}

#[test]
fn transfers_are_decoded() {
    let at = |offset| Sum::register(SCRATCH[0], offset);
    check(&[0xe323, 0x4008, 0x0004], |lg| lg.load(2, Sum::register(4, 8).indexed(3, 1), 8));
    check(&[0xe548, 0x2008, 0x0000], |mvghi| mvghi.store(None, Sum::register(2, 8), 8));
    check(&[0x90ef, 0xf038], |stm| {
        stm.set(SCRATCH[0], Sum::register(15, 56)).store(14, at(0), 4).store(15, at(4), 4)
    });
    check(&[0xebf0, 0x1000, 0x0004], |lmg| {
        lmg.copy(SCRATCH[0], 1).load(15, at(0), 8).load(0, at(8), 8)
    });
}

#[test]
fn only_a_link_in_r14_is_a_call() {
    check(&[0x0de1], |basr| basr.call(Sum::register(1, 0)));
    check(&[0xc0e5, 0xffff, 0xff00], |brasl| brasl.call(Sum::constant(0xe00)));
    check(&[0x0dd0], |basr| basr.set(13, Sum::constant(0x1002)));
    check(&[0xa7d5, 0x0008], |bras| bras.set(13, Sum::constant(0x1004)).jump_relative(0x1000, 16));
    check(&[0x07ee], |bnor| bnor.jump_through(14).conditional(true));
    check(&[0xa7f4, 0x0001], Build::stop);
}

#[test]
fn a_return_is_seen_through_exrl() {
    let [thunk, _] = decoded(&[0xc600, 0x0000, 0x0005, 0xa7f4, 0x0000, 0x07fe]);
    assert_eq!(thunk, Instruction::of(6).jump_through(14));
}

#[test]
fn a_case_of_a_switch_is_found_without_its_frame_pointer() {
    let prologue = [0xebbf, 0xf058, 0x0024, 0xa7fb, 0xff60, 0xb904, 0x00bf];
    // clfi r1, 0; sllg r1, r1, 3; larl r2, 0x2000; lg r1, 0(r2, r1); b 0(r2, r1)
    let switch =
        [0xc21f, 0, 0, 0xeb11, 3, 0x0d, 0xc020, 0, 0x07f3, 0xe312, 0x1000, 0x0004, 0x47f2, 0x1000];
    // basr r14, r3; lmg r11, r15, 248(r11); br r14
    let case = [0x0de3, 0xebbf, 0xb0f8, 0x0004, 0x07fe];
    let view = code(&[&prologue[..], &switch, &case].concat())
        .bytes(0x2000, &(0x102ai64 - 0x2000).to_be_bytes())
        .function("f", 0x1000, 0x1034);
    let rules = view.rules::<S390>(&abis()[0], caller(0x102c), Stage::WITHOUT_CFI);
    assert_eq!(rules.last().unwrap().cfa, Value::register(15).plus(320));
}

#[test]
fn each_signal_frame_has_its_own_offsets() {
    let view = code(&[0x0a77, 0, 0, 0, 0x0aad, 0]);
    let saved_pc = |abi: &Abi, address| {
        let rule = view.rules::<S390>(abi, caller(address), Stage::BEFORE_CFI).remove(0);
        assert_eq!(rule.evidence, Evidence::SIGNAL_FRAME);
        rule.return_address.unwrap().offsets()[0]
    };
    let offsets = abis().map(|abi| [0x1000, 0x1008].map(|address| saved_pc(&abi, address)));
    assert_eq!(offsets, [[184, 344], [116, 260]]);
}

#[test]
fn sampled_floating_point_registers_are_not_believed() {
    let [abi, _] = abis();
    let seeding = abi.layouts[0].registers.iter().filter(|register| register.column.is_some());
    assert!(seeding.map(|register| register.slot).eq(0..16));
}

#[test]
fn plt_entries_are_named_and_have_no_frame() {
    // larl r1, 0x3000; lg r1, 0(r1); br r1
    let entry = [0xc010, 0x0000, 0x0ff0, 0xe310, 0x1000, 0x0004, 0x07f1];
    let halves = [&[0x0700; 16][..], &entry, &[0x0700; 9]].concat();
    let view = code(&halves).named(".plt").plt_relocation(0x3000, "puts");
    for (abi, save_area) in abis().iter().zip([160, 96]) {
        let stub = S390::stubs(abi, &view.image()).remove(0);
        assert_eq!((stub.start, stub.name.as_str()), (0x1020, "puts@plt"));
        let rule = view.rules::<S390>(abi, interrupted(0x1026), Stage::WITHOUT_CFI).remove(0);
        let expected = (Value::register(15).plus(save_area), RSome(Value::register(14)));
        assert_eq!((rule.cfa, rule.return_address), expected);
    }
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = [0; 300];
    fastrand::Rng::with_seed(390).fill(&mut bytes);
    survives::<S390>(&bytes, &[".plt"]);
    survives::<S390>(&bytes, &[]);
}
