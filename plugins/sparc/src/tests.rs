use crate::Sparc;
use xunwind_plugin_api::{
    Abi, Architecture, Code, Evidence, RSome, Recovery, Rule, RuleQuery, SampledState, Seed, Site,
    Stage, Value,
};
use xunwind_plugin_common::testing::{TestImage, caller, frame, interrupted, survives};

const SAVE: u32 = 0x9de3_bf50;
const NOP: u32 = 0x0100_0000;
const RETURN: u32 = 0x81cf_e008;
const RETL: u32 = 0x81c3_e008;
const RESTORE: u32 = 0x81e8_0000;
const CALL_FAR: u32 = 0x4000_4000;

fn abi(is_64: bool) -> Abi {
    Sparc::sheet().abis.remove(usize::from(!is_64))
}

fn code(words: &[u32]) -> TestImage {
    TestImage::big_endian().words(0x1000, words)
}

/// The register that has the return address.
fn link(view: &TestImage, site: Site, stage: Stage) -> Option<u16> {
    view.rules::<Sparc>(&abi(true), site, stage).last().map(|rule| frame(rule).1.base())
}

fn links(words: &[u32]) -> Vec<u16> {
    let view = code(words);
    let sites = (0..words.len() as u64).map(|n| interrupted(0x1000 + 4 * n));
    sites.map(|site| link(&view, site, Stage::WITHOUT_CFI).unwrap()).collect()
}

#[test]
fn the_window_is_open_from_save_to_restore() {
    assert_eq!(links(&[SAVE, CALL_FAR, NOP, RETURN, NOP]), [15, 31, 31, 31, 15]);
    assert_eq!(links(&[SAVE, 0x81c7_e008, RESTORE]), [15, 31, 31]);
    assert_eq!(links(&[NOP, RETL, NOP]), [15, 15, 15]);
    // A tail call, to the leaf that follows.
    assert_eq!(links(&[SAVE, 0x4000_0003, RESTORE, RETL, RETL, NOP])[..3], [15, 31, 31]);
}

#[test]
fn cfi_is_overruled_only_in_the_delay_slot_of_return() {
    let view = code(&[SAVE, RETURN, NOP]);
    let overruled = [0x1004, 0x1008].map(|at| link(&view, interrupted(at), Stage::BEFORE_CFI));
    assert_eq!(overruled, [None, Some(15)]);
}

#[test]
fn a_leaf_keeps_its_link_elsewhere_while_it_calls_a_thunk() {
    let (to_g1, from_g1, add_o7) = (0x8210_000f, 0x9e10_0001, 0x9a03_c00d);
    let view = code(&[to_g1, 0x4000_0005, NOP, from_g1, RETL, NOP, RETL, add_o7]);
    assert_eq!(link(&view, caller(0x100c), Stage::WITHOUT_CFI), Some(1));
    assert_eq!(link(&code(&[CALL_FAR, NOP, NOP]), caller(0x1008), Stage::WITHOUT_CFI), Some(31));
}

#[test]
fn in_a_missing_vdso_the_registers_tell_whether_the_window_is_open() {
    const PC: u64 = 0xffff_8000_4a40;
    const O7: u64 = 0x7000_1000;
    let (site, stage) = (interrupted(0xa40), Stage::WITHOUT_CFI);
    let query = RuleQuery { site, stage, code: Code::MISSING_VDSO };
    let rules = Sparc::rules(&abi(true), &code(&[]).image(), &query);
    let link = |g1: Option<u64>, npc: Option<u64>| {
        let value = |value: &Value| {
            let base = match value.base() {
                1 => g1?,
                15 => O7,
                crate::sheet::NPC => npc?,
                _ => 0,
            };
            Some(base.wrapping_add_signed(value.offsets()[0]))
        };
        let holds = |rule: &&Rule| {
            let differences = |guard: &xunwind_plugin_api::Guard| {
                Some((value(&guard.left)? ^ value(&guard.right)?) & guard.mask)
            };
            rule.guards.iter().all(|guard| differences(guard) == Some(0))
        };
        rules.iter().find(holds).map(|rule| frame(rule).1.base())
    };
    assert_eq!(link(Some(PC), Some(PC + 4)), Some(15));
    assert_eq!(link(Some(7), Some(O7 + 8)), Some(15));
    assert_eq!(link(Some(PC - 4), Some(PC + 4)), Some(31));
    assert_eq!(link(None, None), None);
}

#[test]
fn both_layouts_seed_the_window_from_the_dump() {
    let abi = abi(true);
    let window = (16..32u64).flat_map(u64::to_be_bytes);
    for (mask, skipped) in [(0xf_ffff, 2047), (0x2_c000, 2047), (0x7_ffff, 0), (0xc001, 0)] {
        let stack: Vec<_> = std::iter::repeat_n(0xff, skipped).chain(window.clone()).collect();
        let (layout, stack) = (abi.layout_for(mask).unwrap(), stack[..skipped + 127].into());
        let mut seed = Seed::default();
        seed.registers.set(14, Some(0x8001));
        let sample = SampledState { layout, stack, big_endian: true, in_kernel: false };
        Sparc::initial_registers(&abi, &sample, &mut seed);
        assert_eq!(seed.stack_base, 0x8800 - skipped as u64);
        assert_eq!([16, 30, 31].map(|n| seed.registers.get(n)), [Some(16), Some(30), None]);
    }
}

#[test]
fn signal_frames_are_told_by_their_trampolines() {
    let frames = [
        (true, [0x8210_2065, 0x91d0_206d], 2047 + 456, 2047 + 440),
        (false, [0x8210_2065, 0x91d0_2010], 228, 300),
        (false, [0x8210_20d8, 0x91d0_2010], 100, 172),
    ];
    for (is_64, words, pc, o7) in frames {
        let rules = code(&words).rules::<Sparc>(&abi(is_64), caller(0x1000), Stage::BEFORE_CFI);
        let saved = |offset| Value::register(14).plus(offset).load();
        assert_eq!(rules[0].evidence, Evidence::SIGNAL_FRAME);
        assert_eq!(rules[0].return_address, RSome(saved(pc)));
        assert!(rules[0].recoveries.contains(&Recovery::new(15, saved(o7))));
    }
}

#[test]
fn plt_entries_stand_where_their_relocations_point() {
    let view = code(&[0; 18]).named(".plt").plt_relocation(0x1030, "puts");
    let stub = Sparc::stubs(&abi(false), &view.image()).remove(0);
    assert_eq!((stub.start, stub.end, stub.name.as_str()), (0x1030, 0x103c, "puts@plt"));
    assert_eq!(link(&view, interrupted(0x1034), Stage::BEFORE_CFI), Some(15));
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = [0; 512];
    fastrand::Rng::with_seed(43).fill(&mut bytes);
    survives::<Sparc>(&bytes, &[".plt"]);
    survives::<Sparc>(&bytes, &[]);
}
