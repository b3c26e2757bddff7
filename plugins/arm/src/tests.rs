use crate::mode::Mode;
use crate::{Arm, exidx, inline_data};
use xunwind_plugin_api::{
    Abi, Architecture, Code, Evidence, Instruction, RSome, Recovery, RuleQuery, Site, Stage, Sum,
    Value,
};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::testing::{TestImage, caller, frame, interrupted, survives};

const SP: Value = Value::register(13);
const LR: Value = Value::register(14);
const PUSH_R4_LR: u16 = 0xb510;
const POP_R4_PC: u16 = 0xbd10;
const BLX_R3: u16 = 0x4798;

fn abi() -> Abi {
    Arm::sheet().abis.remove(0)
}

fn thumb(halves: &[u16]) -> TestImage {
    TestImage::little_endian().halves(0x1000, halves).marker("$t", 0x1000)
}

fn a32(words: &[u32]) -> TestImage {
    TestImage::little_endian().words(0x1000, words).marker("$a", 0x1000)
}

fn thumb_caller(address: u64) -> Site {
    Site { mode_bit: true, ..caller(address) }
}

fn analysed(view: &TestImage, site: Site) -> Option<(Value, Value)> {
    view.rules::<Arm>(&abi(), site, Stage::WITHOUT_CFI).first().map(frame)
}

fn pushed(size: i64) -> Option<(Value, Value)> {
    Some((SP.plus(size), SP.plus(size - 4).load()))
}

#[track_caller]
fn check(view: TestImage, length: u8, expected: impl FnOnce(Instruction) -> Instruction) {
    assert_eq!(Arm::decode(&abi(), &view.image(), 0x1000), Some(expected(Instruction::of(length))));
}

fn at(base: u16, offset: i64) -> Sum {
    Sum::register(base, offset)
}

#[test]
fn a32_is_decoded() {
    check(a32(&[0xe24d_db01]), 4, |sub| sub.add(13, -1024));
    check(a32(&[0xe08f_2002]), 4, |add| add.set(2, Sum::constant(0x1008).indexed(2, 1)));
    check(a32(&[0xe49d_f004]), 4, |pop| pop.load(15, at(13, 0), 4).add(13, 4).jump_through(15));
    check(a32(&[0xe1c0_00d8]), 4, |ldrd| ldrd.load(1, at(0, 12), 4).load(0, at(0, 8), 4));
    check(a32(&[0xed2d_8b04]), 4, |vpush| vpush.store(None, at(13, -16), 16).add(13, -16));
    check(a32(&[0x012f_ff1e]), 4, |bxeq| bxeq.jump_through(14).conditional(true));
    check(a32(&[0xfb00_0001]), 4, |blx| blx.call(Sum::constant(0x100e)));
}

#[test]
fn thumb_is_decoded() {
    check(thumb(&[PUSH_R4_LR]), 2, |push| {
        push.store(4, at(13, -8), 4).store(14, at(13, -4), 4).add(13, -8)
    });
    check(thumb(&[0x4b02]), 2, |ldr| ldr.load(3, Sum::constant(0x100c), 4));
    check(thumb(&[0xf5ad, 0x5daa]), 4, |sub| sub.add(13, -5440));
    check(thumb(&[0xf20d, 0x4d34]), 4, |addw| addw.add(13, 1076));
    check(thumb(&[0xf84d, 0xed04]), 4, |push| push.store(14, at(13, -4), 4).add(13, -4));
    check(thumb(&[0xf7ff, 0xfe78]), 4, |bl| bl.call(Sum::constant(0xcf4)));
}

#[test]
fn be8_has_little_endian_instructions() {
    let view =
        |flags, bytes: [u8; 4]| TestImage::big_endian().with_flags(flags).bytes(0x1000, &bytes);
    check(view(0x0080_0000, 0xe28d_d008_u32.to_le_bytes()), 4, |add| add.add(13, 8));
    check(view(0, 0xe28d_d008_u32.to_be_bytes()), 4, |add| add.add(13, 8));
}

#[test]
fn an_it_block_covers_its_instructions_and_a_second_half_starts_none() {
    let conditional =
        |view: &TestImage, at| Arm::decode(&abi(), &view.image(), at).unwrap().conditional;
    let block = thumb(&[0xbf04, 0xf04f, 0x0001, 0x2101, 0x2201]);
    assert_eq!([0x1002, 0x1006, 0x1008].map(|at| conditional(&block, at)), [true, true, false]);
    assert!(!conditional(&thumb(&[0xf7ff, 0xbf04, 0x2101]), 0x1004));
}

#[test]
fn a_conditional_exit_runs_whole_or_not_at_all() {
    // itt eq; addeq sp, #8; popeq {r4, pc}
    let view = thumb(&[PUSH_R4_LR, 0xb082, BLX_R3, 0xbf04, 0xb002, POP_R4_PC, 0xb002, POP_R4_PC]);
    assert_eq!(analysed(&view, thumb_caller(0x1006)), pushed(16));
    assert_eq!(analysed(&view, interrupted(0x1008)), pushed(16));
    assert_eq!(analysed(&view, interrupted(0x100a)), None);
    // The same exit, in two blocks.
    let view = thumb(&[PUSH_R4_LR, 0xb082, BLX_R3, 0xbf08, 0xb002, 0xbf08, POP_R4_PC, BLX_R3]);
    assert_eq!(analysed(&view, thumb_caller(0x1010)), pushed(16));
    assert_eq!([0x100a, 0x100c].map(|at| analysed(&view, interrupted(at))), [None; 2]);
}

#[test]
fn a_literal_pool_after_a_call_is_not_run() {
    // The literal reads as `add sp, #16; pop {r4, pc}`.
    let view = thumb(&[PUSH_R4_LR, 0x4801, BLX_R3, 0xbf00, 0xb004, POP_R4_PC]);
    assert_eq!(analysed(&view, thumb_caller(0x1006)), pushed(8));
}

#[test]
fn a_jump_table_ends_where_its_comparison_says() {
    let table = [0xe8df, 0xf002, 0x0302, 0x7f04];
    let bounded = thumb(&[&[0x2a02, 0xd808][..], &table].concat());
    assert_eq!(inline_data::thumb_cases(&bounded.image(), 0x1004), [0x100c, 0x100e, 0x1010]);
    assert_eq!(inline_data::thumb_cases(&thumb(&table).image(), 0x1000), [0x1008]);
    let branches =
        a32(&[0xe351_0001, 0x908f_f101, 0xea00_0004, 0xea00_0005, 0xea00_0006, 0xea00_0007]);
    assert_eq!(inline_data::a32_cases(&branches.image(), 0x1004), [0x100c, 0x1010]);
}

#[test]
fn the_instruction_set_is_told_by_symbols_or_else_by_looks() {
    let mode = |view: &TestImage| Mode::at(&view.image(), 0x1004);
    let wide = TestImage::little_endian().words(0x1000, &[0xe92d_4010, 0xe1a0_4001, 0xe8bd_8010]);
    let narrow = TestImage::little_endian().halves(0x1000, &[PUSH_R4_LR, 0x4604, BLX_R3, 0x4420]);
    assert_eq!([mode(&wide), mode(&narrow)], [Some(Mode::A32), Some(Mode::Thumb)]);
    assert_eq!(mode(&wide.clone().function("f", 0x1001, 0x100c)), Some(Mode::Thumb));
    assert_eq!(mode(&wide.marker("$d", 0x1004)), None);
}

#[test]
fn a_thumb_function_is_not_outvoted_by_the_a32_code_before_it() {
    let thumb = [0xe92d, 0x4ff0, 0x4690, 0x4a20, 0xb099, 0x4604, 0x460d, 0x4420].repeat(3);
    let view = TestImage::little_endian().words(0x1000, &[0xe1a0_4001; 32]).halves(0x1080, &thumb);
    let modes = [0x1070, 0x1084].map(|address| Mode::at(&view.image(), address));
    assert_eq!(modes, [Some(Mode::A32), Some(Mode::Thumb)]);
}

/// One function at 0x1000, whose entry has `data`, and a table at 0x3000.
fn with_table(view: TestImage, data: u32, table: &[u32]) -> TestImage {
    view.words(0x3000, table).words(0x2000, &[0x7fff_f000, data]).named(".ARM.exidx")
}

#[test]
fn every_form_of_exidx_entry_is_read() {
    let read =
        |data, table: &[u32]| exidx::rule(&with_table(thumb(&[0]), data, table).image(), 0x1000);
    let summary = |data, table| read(data, table).as_ref().map(frame);
    assert_eq!(summary(0x80b0_b0b0, &[]), Some((SP, LR)));
    assert_eq!(summary(0x8001_a9b0, &[]), pushed(20));
    assert_eq!(summary(0xffc, &[0x8101_b201, 0xc981_8400]), pushed(0x208 + 16 + 4));
    assert_eq!(summary(0xffc, &[0x100, 0x00b1_08a8]), pushed(12));
    let framed = read(0x8097_8408, &[]).unwrap();
    assert_eq!(framed.cfa, Value::register(7).plus(8));
    assert_eq!(framed.recoveries[..], [Recovery::new(7, Value::register(7).load())]);
    for refused in [1, 0x8080_00b0, 0x809d_b0b0, 0x80b0_b0b0 | 3 << 24, 0x8000_00b2, 0x4000] {
        assert_eq!(read(refused, &[]), None, "{refused:#x}");
    }
    assert_eq!(read(0xffc, &[0x8102_8200, 0x8200_8200, 0x8200_b0b0]), None);
}

#[test]
fn exidx_serves_callers_and_the_instructions_serve_samples() {
    let view =
        with_table(thumb(&[PUSH_R4_LR, 0xb082, BLX_R3, 0xb002, POP_R4_PC]), 0x8001_a8b0, &[]);
    let rule = view.rules::<Arm>(&abi(), thumb_caller(0x1006), Stage::WITHOUT_CFI).remove(0);
    assert_eq!((rule.evidence, Some(frame(&rule))), (Evidence::UNWIND_TABLE, pushed(16)));
    let sampled = [0x1000, 0x1002, 0x1006, 0x1008].map(|at| analysed(&view, interrupted(at)));
    assert_eq!(sampled, [Some((SP, LR)), pushed(8), pushed(16), pushed(8)]);
}

#[test]
fn signal_frames_are_told_by_their_trampolines_or_their_contents() {
    let trampolines = [
        (a32(&[0xe3a0_7077, 0xef90_0077]), 92),
        (thumb(&[0x27ad, 0xdf00]), 220),
        (thumb(&[0xf04f, 0x07ad, 0xdf00]), 220),
    ];
    for (view, pc) in trampolines {
        let rule = view.rules::<Arm>(&abi(), caller(0x1000), Stage::BEFORE_CFI).remove(0);
        assert_eq!(frame(&rule), (SP.plus(pc - 8).load(), SP.plus(pc).load()));
    }
    let query =
        RuleQuery { site: caller(0x5f4), stage: Stage::WITHOUT_CFI, code: Code::MISSING_VDSO };
    let rules = Arm::rules(&abi(), &TestImage::little_endian().image(), &query);
    let guarded = rules.iter().filter(|rule| !rule.guards.is_empty());
    let pcs: Vec<_> = guarded.map(|rule| rule.return_address).collect();
    assert_eq!(pcs, [92, 220].map(|pc| RSome(SP.plus(pc).load())));
}

#[test]
fn plt_entries_are_named_with_their_thumb_prefix() {
    let header = [0xe52d_e004, 0xe59f_e004, 0xe08f_e00e, 0xe5be_f008, 0x1_0000];
    let entry = |offset: u32| [0xe28f_c600, 0xe28c_ca01, 0xe5bc_f000 | offset];
    let words = [&header[..], &entry(0x4), &[0xe7fd_4778], &entry(0x8), &entry(0xc)].concat();
    let view = a32(&words)
        .named(".plt")
        .plt_relocation(0x2020, "puts")
        .plt_relocation(0x2034, "free")
        .plt_relocation(0x2044, "exit");
    let stubs = Arm::stubs(&abi(), &view.image());
    let stubs: Vec<_> =
        stubs.iter().map(|stub| (stub.start, stub.end, stub.name.as_str())).collect();
    assert_eq!(
        stubs,
        [(0x1014, 0x1020, "puts@plt"), (0x1020, 0x1030, "free@plt"), (0x1030, 0x103c, "exit@plt")]
    );
    let rule = |at| Some(frame(&view.rules::<Arm>(&abi(), interrupted(at), Stage::BEFORE_CFI)[0]));
    assert_eq!([0x1000, 0x100c, 0x1018].map(rule), [Some((SP, LR)), pushed(4), Some((SP, LR))]);
}

#[test]
fn a_literal_that_ends_the_plt_starts_no_entry() {
    let entry = |distance| [0xe59f_c004, 0xe08c_c00f, 0xe59c_f000, distance];
    let view = a32(&[entry(0xff4), entry(0xfe8)].concat())
        .with_section(".plt", 0x1000, 16)
        .with_section(".plt.got", 0x1010, 16)
        .plt_relocation(0x2000, "puts")
        .plt_relocation(0x2004, "free");
    let stubs = Arm::stubs(&abi(), &view.image());
    let bounds: Vec<_> = stubs.iter().map(|stub| (stub.start, stub.end)).collect();
    assert_eq!(bounds, [(0x1000, 0x1010), (0x1010, 0x1020)]);
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = [0; 512];
    fastrand::Rng::with_seed(40).fill(&mut bytes);
    survives::<Arm>(&bytes, &[".plt", ".ARM.exidx"]);
    survives::<Arm>(&bytes, &[]);
}
