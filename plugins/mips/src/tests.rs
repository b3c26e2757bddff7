use crate::Mips;
use xunwind_plugin_api::{
    Abi, Architecture, Code, Evidence, Instruction, RSome, RuleQuery, SampledState, Seed, Site,
    Stage, Sum, Value,
};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::testing::{TestImage, caller, frame, interrupted, survives};

const SP: Value = Value::register(29);
const RA: Value = Value::register(31);
const JR_RA: u32 = 0x03e0_0008;
const JALR_T9: u32 = 0x0320_f809;
const RELEASE_6: u32 = 0xa000_0000;

fn abi(name: &str) -> Abi {
    Mips::sheet().abis.into_iter().find(|abi| abi.name.ends_with(name)).unwrap()
}

fn code(words: &[u32]) -> TestImage {
    TestImage::big_endian().words(0x1000, words)
}

fn analysed(view: &TestImage, site: Site) -> Option<(Value, Value)> {
    view.rules::<Mips>(&abi("n64"), site, Stage::WITHOUT_CFI).first().map(frame)
}

#[test]
fn the_class_and_a_flag_select_the_abi() {
    let abis = Mips::sheet().abis;
    let name =
        |is_64, flags| &abis.iter().find(|abi| abi.elf.matches(8, is_64, flags)).unwrap().name;
    assert_eq!(
        [name(true, 0), name(false, 0x27), name(false, 0x1007)],
        ["mips-n64", "mips-n32", "mips-o32"]
    );
}

#[test]
fn branches_are_decoded_by_release() {
    let decoded =
        |flags, word| Mips::decode(&abi("n64"), &code(&[word]).with_flags(flags).image(), 0x1000);
    let (plain, target) = (Instruction::of(4), Sum::constant(0x1014));
    let likely = plain.clone().jump(target).conditional(true).delayed().annulling(true);
    assert_eq!(decoded(0, 0x5040_0004), Some(likely));
    assert_eq!(decoded(0, 0x1000_0004), Some(plain.clone().jump(target).delayed()));
    assert_eq!(decoded(RELEASE_6, 0xe800_0004), Some(plain.clone().call(target)));
    assert_eq!(decoded(RELEASE_6, 0xd81f_0000), Some(plain.jump_through(31)));
}

#[test]
fn a_frame_is_released_in_the_delay_slot_of_a_tail_call() {
    let (lower, save, reload, raise) = (0x67bd_fff0, 0xffbf_0008, 0xdfbf_0008, 0x67bd_0010);
    let view = code(&[lower, save, JALR_T9, 0, reload, 0x0320_0008, raise]);
    assert_eq!(analysed(&view, interrupted(0x1000)), Some((SP, RA)));
    assert_eq!(analysed(&view, caller(0x1010)), Some((SP.plus(16), SP.plus(8).load())));
    assert_eq!(analysed(&view, interrupted(0x1014)), Some((SP.plus(16), RA)));
    let is_call = |at| Mips::call_before(&abi("n64"), &view.image(), &caller(at)).unwrap().is_call;
    assert_eq!([0x100c, 0x1010].map(is_call), [false, true]);
}

#[test]
fn a_call_that_fetches_its_address_leaps_over_data() {
    let view = code(&[0x03e0_0825, 0x0411_0002, 0, 0x0000_000d, 0x0020_f825, JR_RA, 0]);
    assert_eq!(analysed(&view, interrupted(0x1004)), Some((SP, Value::register(1))));
}

#[test]
fn compressed_code_is_left_to_its_cfi() {
    let view = code(&[JR_RA, 0]).with_flags(0x0200_0000);
    assert_eq!(analysed(&view, interrupted(0x1000)), None);
    assert_eq!(
        analysed(&view.function("wide", 0x1000, 0x1008), interrupted(0x1000)),
        Some((SP, RA))
    );
}

#[test]
fn signal_frames_have_8_byte_cells_in_every_abi() {
    let frames =
        [("n64", 5211, 768, 0), ("n32", 6211, 752, 0), ("o32", 4193, 184, 4), ("o32", 4119, 32, 4)];
    for (name, number, pc, low_half) in frames {
        for (view, pc) in
            [(TestImage::little_endian(), pc), (TestImage::big_endian(), pc + low_half)]
        {
            let view = view.words(0x1000, &[0x2402_0000 | number, 0xc]);
            let rule = view.rules::<Mips>(&abi(name), caller(0x1000), Stage::BEFORE_CFI).remove(0);
            assert_eq!(rule.evidence, Evidence::SIGNAL_FRAME);
            assert_eq!(rule.return_address, RSome(SP.plus(pc).load()));
        }
    }
}

#[test]
fn a_missing_vdso_gets_only_guarded_rules() {
    let query =
        RuleQuery { site: interrupted(0x400), stage: Stage::WITHOUT_CFI, code: Code::MISSING_VDSO };
    let rules = Mips::rules(&abi("n64"), &TestImage::big_endian().image(), &query);
    assert_eq!(rules[0].return_address, RSome(SP.plus(768).load()));
    assert!(rules.iter().all(|rule| !rule.guards.is_empty()));
}

#[test]
fn stubs_are_named_and_keep_their_link() {
    let view = code(&[0x8f99_8010, 0x03e0_7825, JALR_T9, 0x2418_0001])
        .named(".MIPS.stubs")
        .words(0x2000, &[0x3c0f_0001, 0x8df9_9008, 0x0320_0008, 0x25f8_9008])
        .named(".plt")
        .plt_relocation(0x9008, "puts")
        .import("", 0)
        .import("qsort", 0x1000);
    let stubs = Mips::stubs(&abi("o32"), &view.image());
    let stubs: Vec<_> =
        stubs.iter().map(|stub| (stub.start, stub.end, stub.name.as_str())).collect();
    assert_eq!(stubs, [(0x2000, 0x2010, "puts@plt"), (0x1000, 0x1010, "qsort@plt")]);
    let link =
        |at| frame(&view.rules::<Mips>(&abi("o32"), interrupted(at), Stage::BEFORE_CFI)[0]).1;
    assert_eq!([0x1008, 0x100c].map(link), [RA, Value::register(15)]);
}

#[test]
fn a_system_call_has_not_saved_the_static_registers() {
    let abi = abi("n64");
    let frame_pointer = |in_kernel, v0| {
        let mut seed = Seed::default();
        seed.registers.set(2, Some(v0));
        seed.registers.set(30, Some(0x7000));
        let sample = SampledState {
            layout: &abi.layouts[0],
            stack: Default::default(),
            big_endian: true,
            in_kernel,
        };
        Mips::initial_registers(&abi, &sample, &mut seed);
        seed.registers.get(30)
    };
    assert_eq!(frame_pointer(true, 5108), None);
    assert_eq!([frame_pointer(false, 5108), frame_pointer(true, 1)], [Some(0x7000); 2]);
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = [0; 512];
    fastrand::Rng::with_seed(8).fill(&mut bytes);
    survives::<Mips>(&bytes, &[".plt", ".MIPS.stubs"]);
    survives::<Mips>(&bytes, &[]);
    let view = TestImage::big_endian().bytes(0, &bytes).with_flags(RELEASE_6);
    assert!((0..512).step_by(4).all(|at| Mips::decode(&abi("n64"), &view.image(), at).is_some()));
}
