use crate::Arm64;
use xunwind_plugin_api::{
    Abi, Architecture, Evidence, Instruction, Operator, SCRATCH, Stage, Sum, Value,
};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::testing::{TestImage, caller, interrupted, survives};

const SP: u16 = 31;

fn abi() -> Abi {
    Arm64::sheet().abis.remove(0)
}

fn code(words: &[u32]) -> TestImage {
    TestImage::little_endian().words(0x1000, words)
}

#[track_caller]
fn check(word: u32, expected: impl FnOnce(Instruction) -> Instruction) {
    assert_eq!(
        Arm64::decode(&abi(), &code(&[word]).image(), 0x1000),
        Some(expected(Instruction::of(4)))
    );
}

fn at(base: u16, offset: i64) -> Sum {
    Sum::register(base, offset)
}

#[test]
fn addresses_are_formed() {
    check(0xf000_00e1, |adrp| adrp.set(1, Sum::constant(0x2_0000)));
    check(0x9101_0021, |add| add.add(1, 0x40));
    check(0x8b02_1420, |add| add.set(0, at(1, 0).indexed(2, 32)));
    check(0xd37b_7c20, |ubfiz| ubfiz.set(0, Sum::constant(0).indexed(1, 32)));
    check(0x927c_e81f, |and| and.and(SP, 0, 0x7fff_ffff_ffff_fff0));
    check(0xd53b_d040, |mrs| mrs.copy(0, 36));
    check(0x9ba2_0c20, |umaddl| {
        umaddl
            .combine(SCRATCH[0], Operator::MULTIPLY, 1, at(2, 0))
            .set(0, at(3, 0).indexed(SCRATCH[0], 1))
    });
    check(0x043f_57df, |addvl| addvl.set(SP, at(SP, 0).indexed(46, -16)));
}

#[test]
fn every_addressing_mode_is_decoded() {
    check(0xf940_0c20, |ldr| ldr.load(0, at(1, 24), 8));
    check(0xb85f_c020, |ldur| ldur.load(0, at(1, -4), 4));
    check(0xf842_0420, |post| post.load(0, at(1, 0), 8).add(1, 32));
    check(0xf842_0c20, |pre| pre.load(0, at(1, 32), 8).add(1, 32));
    check(0xb822_783f, |zero| zero.store(None, at(1, 0).indexed(2, 4), 4));
    check(0x3dc0_0420, |vector| vector.load(None, at(1, 16), 16));
    check(0x4cdf_7020, |ld1| ld1.load(None, at(1, 0), 16).add(1, 16));
    check(0xa9be_7bfd, |stp| stp.store(29, at(SP, -32), 8).store(30, at(SP, -24), 8).add(SP, -32));
    let base = SCRATCH[0];
    check(0xa940_0400, |ldp| ldp.copy(base, 0).load(0, at(base, 0), 8).load(1, at(base, 8), 8));
}

#[test]
fn only_what_writes_a_general_register_clobbers_it() {
    check(0x9e66_0003, |fmov| fmov.clobber(3));
    check(0x0e0c_3c03, |umov| umov.clobber(3));
    // fmov d3, x0; cmp x1, x2; ccmp; paciasp; pacibsp; autibsp; xpaci x30
    for word in
        [0x9e67_0003, 0xeb02_003f, 0xfa42_0020, 0xd503_233f, 0xd503_237f, 0xd503_23ff, 0xdac1_43fe]
    {
        check(word, |nothing| nothing);
    }
}

#[test]
fn branches_with_either_key_are_branches() {
    for ret in [0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fff] {
        check(ret, |ret| ret.jump_through(30));
    }
    check(0xd73f_0822, |blraa| blraa.call(at(1, 0)));
    check(0x97ff_ffff, |bl| bl.call(Sum::constant(0xffc)));
    check(0x3700_0040, |tbnz| tbnz.conditional(true).jump(Sum::constant(0x1008)));
}

#[test]
fn the_trampoline_is_found_before_cfi() {
    let view = code(&[0xd503_201f, 0xd280_1168, 0xd400_0001]);
    let rules = view.rules::<Arm64>(&abi(), caller(0x1004), Stage::BEFORE_CFI);
    assert_eq!(rules[0].evidence, Evidence::SIGNAL_FRAME);
    assert_eq!(rules[0].return_address.unwrap(), Value::register(SP).plus(568).load());
    assert!(view.rules::<Arm64>(&abi(), caller(0x1008), Stage::BEFORE_CFI).is_empty());
}

#[test]
fn the_plt_header_pushes_and_its_entries_do_not() {
    let entry = [0xf000_00f0, 0xf940_0211, 0x9100_0210, 0xd61f_0220];
    let header = [0xa9bf_7bf0, 0xd000_00f0, 0xf947_fe11, 0x913f_e210, 0xd61f_0220];
    let view = code(&[&header[..], &[0xd503_201f; 3], &entry].concat()).named(".plt");
    let pushed = |n: u64| {
        view.rules::<Arm64>(&abi(), interrupted(0x1000 + 4 * n), Stage::WITHOUT_CFI)[0]
            .cfa
            .offsets()[0]
    };
    assert_eq!([0, 1, 4, 8, 11].map(pushed), [0, 16, 16, 0, 0]);
    let stubs = Arm64::stubs(&abi(), &view.plt_relocation(0x2_0000, "puts").image());
    assert_eq!(
        (stubs[0].start, stubs[0].end, stubs[0].name.as_str()),
        (0x1020, 0x1030, "puts@plt")
    );
}

#[test]
fn a_veneer_leaves_the_link_register_alone() {
    let view = code(&[0xf000_00f0, 0x9100_0210, 0xd61f_0200]);
    let rules = view.rules::<Arm64>(&abi(), interrupted(0x1004), Stage::WITHOUT_CFI);
    assert_eq!(
        (rules[0].evidence, rules[0].return_address.unwrap()),
        (Evidence::STUB, Value::register(30))
    );
}

#[test]
fn an_arm_task_is_found_in_either_copy_of_its_registers() {
    let compat = Arm64::sheet().compat.remove(0);
    let copies = |slot| {
        compat
            .slots
            .iter()
            .filter(|a| a.task_slot == slot)
            .map(|a| a.kernel_slot)
            .collect::<Vec<_>>()
    };
    assert_eq!([12, 13, 14, 15].map(copies), [vec![12], vec![13, 31], vec![14, 30], vec![15, 32]]);
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = vec![0; 200_000];
    fastrand::Rng::with_seed(64).fill(&mut bytes);
    survives::<Arm64>(&bytes[..400], &[".plt"]);
    survives::<Arm64>(&bytes[400..800], &[]);
    let (abi, view) = (abi(), TestImage::little_endian().bytes(0, &bytes));
    assert!(
        (0..200_000)
            .step_by(4)
            .all(|address| Arm64::decode(&abi, &view.image(), address).is_some())
    );
}

#[test]
fn the_lazy_resolver_counts_what_the_plt_has_pushed() {
    // nop; stp x8, x9, [sp, #-208]!; blr x0; mov x16, x0; ldp x8, x9, [sp], #208;
    // ldp x17, x30, [sp], #16; br x16
    let words =
        [0xd503_201f, 0xa9b3_27e8, 0xd63f_0000, 0xaa00_03f0, 0xa8cd_27e8, 0xa8c1_7bf1, 0xd61f_0200];
    let view = code(&words).function("", 0x1000, 0x101c);
    let cfa = |site| view.rules::<Arm64>(&abi(), site, Stage::BEFORE_CFI)[0].cfa;
    let sites = [interrupted(0x1000), caller(0x100c), interrupted(0x1014), interrupted(0x1018)];
    assert_eq!(sites.map(cfa), [16, 224, 16, 0].map(|size| Value::register(SP).plus(size)));
}

#[test]
fn a_trampoline_is_found_behind_its_landing_pad() {
    let trampoline = code(&[0xd503_245f, 0xd280_1168, 0xd400_0001]);
    let other = code(&[0xd503_245f, 0xd280_1188, 0xd400_0001]);
    let rules = |view: &TestImage, site| view.rules::<Arm64>(&abi(), site, Stage::BEFORE_CFI);
    for site in [caller(0x1000), interrupted(0x1000), interrupted(0x1004)] {
        assert_eq!(rules(&trampoline, site)[0].evidence, Evidence::SIGNAL_FRAME);
    }
    assert!(rules(&other, caller(0x1000)).is_empty());
}

#[test]
fn a_jit_caller_is_unwound_by_the_frame_record_that_its_prologue_pushes() {
    // stp x29, x30, [sp, -16]!; mov x29, sp; stp x0, x1, [sp, -16]!; blr x2; brk 0
    let view = code(&[0xa9bf_7bfd, 0x9100_03fd, 0xa9bf_07e0, 0xd63f_0040, 0xd420_0000]);
    let (view, abi) = (view.function("JS:+f", 0x1000, 0x1014), abi());
    let rule = |site| crate::A64.program(&abi, &view.image()).by_jit_prologue(&site);
    assert_eq!(rule(caller(0x1010)).unwrap().cfa, Value::register(29).plus(16));
    assert_eq!(rule(interrupted(0x1010)), None);
}
