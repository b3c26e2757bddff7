use crate::PowerPc;
use crate::sheet::{CTR, LR, SP};
use xunwind_plugin_api::{Abi, Architecture, Evidence, Instruction, Stage, Sum, Value};
use xunwind_plugin_common::Build;
use xunwind_plugin_common::testing::{TestImage, caller, interrupted, survives};

fn abi(name: &str) -> Abi {
    PowerPc::sheet().abis.into_iter().find(|abi| abi.name.ends_with(name)).unwrap()
}

fn code(words: &[u32]) -> TestImage {
    TestImage::big_endian().words(0x1000, words)
}

#[track_caller]
fn check(words: &[u32], expected: impl FnOnce(Instruction) -> Instruction) {
    let decoded = PowerPc::decode(&abi("v2"), &code(words).image(), 0x1000);
    assert_eq!(decoded, Some(expected(Instruction::of(4 * words.len() as u8))));
}

fn at(base: u16, offset: i64) -> Sum {
    Sum::register(base, offset)
}

#[test]
fn flags_choose_the_abi() {
    let name = |machine, is_64, flags| {
        PowerPc::sheet()
            .abis
            .into_iter()
            .find(|abi| abi.elf.matches(machine, is_64, flags))
            .unwrap()
            .name
    };
    assert_eq!(
        [0, 1, 2].map(|flags| name(21, true, flags)),
        ["ppc64-elfv1", "ppc64-elfv1", "ppc64-elfv2"]
    );
    assert_eq!(name(20, false, 0), "ppc32");
}

#[test]
fn loads_and_stores_of_every_form_are_decoded() {
    check(&[0xe869_0018], |ld| ld.load(3, at(9, 24), 8));
    check(&[0xe869_001a], |lwa| lwa.load(3, at(9, 24), 4));
    check(&[0xf821_ff91], |stdu| stdu.store(1, at(1, -112), 8).add(1, -112));
    check(&[0x8c69_0001], |lbzu| lbzu.load(3, at(9, 1), 1).add(9, 1));
    check(&[0x7c69_502e], |lwzx| lwzx.load(3, at(9, 0).indexed(10, 1), 4));
    check(&[0x7c00_4f98], |stxvd2x| stxvd2x.store(None, at(9, 0), 16));
    check(&[0xf409_0011], |lxv| lxv.load(None, at(9, 16), 16));
    check(&[0xbfc1_0008], |stmw| stmw.store(30, at(1, 8), 4).store(31, at(1, 12), 4));
    check(&[0x0410_0001, 0xe460_0008], |pld| pld.load(3, Sum::constant(0x1_1008), 8));
}

#[test]
fn addresses_are_formed() {
    check(&[0x3d22_ffff], |addis| addis.set(9, at(2, -0x1_0000)));
    check(&[0x3860_0005], |li| li.set(3, Sum::constant(5)));
    check(&[0x7929_2ea4], |sldi| sldi.set(9, Sum::constant(0).indexed(9, 32)));
    check(&[0x7c7f_1b78], |mr| mr.copy(31, 3));
    check(&[0x429f_0005], |bcl| bcl.set(LR, Sum::constant(0x1004)));
}

#[test]
fn branches_go_through_the_special_registers() {
    check(&[0x7c08_02a6], |mflr| mflr.copy(0, LR));
    check(&[0x7d89_03a6], |mtctr| mtctr.copy(CTR, 12));
    check(&[0x4d82_0020], |beqlr| beqlr.conditional(true).jump_through(LR));
    check(&[0x4e80_0421], |bctrl| bctrl.call(at(CTR, 0)));
    check(&[0x4200_fffc], |bdnz| bdnz.clobber(CTR).conditional(true).jump(Sum::constant(0xffc)));
}

#[test]
fn the_trampoline_drops_a_frame_as_it_runs() {
    let view = code(&[0x4e80_0421, 0x3821_0080, 0x3800_00ac, 0x4400_0002, 0]);
    let pointer = |site| {
        view.rules::<PowerPc>(&abi("v2"), site, Stage::BEFORE_CFI)[0]
            .return_address
            .unwrap()
            .offsets()[0]
    };
    assert_eq!(
        [0, 1, 2, 3, 4].map(|n| pointer(interrupted(0x1000 + 4 * n))),
        [352, 352, 224, 224, 224]
    );
    assert_eq!(pointer(caller(0x1004)), 352);
    let rules = code(&[0x3800_0077, 0x4400_0002]).rules::<PowerPc>(
        &abi("32"),
        caller(0x1000),
        Stage::BEFORE_CFI,
    );
    assert_eq!(
        rules[0].return_address.unwrap(),
        Value::register(SP).plus(92).load().plus(128).load()
    );
}

#[test]
fn call_stubs_are_named_and_frameless() {
    let elf_v2 = [0xf841_0018, 0xe982_8158, 0x7d89_03a6, 0x4e80_0420];
    let elf_v1 =
        [0xf841_0028, 0xe982_8158, 0x7d89_03a6, 0xe842_8160, 0x2822_0000, 0x4ce2_0420, 0x4800_36c4];
    let secure_plt = [0x3d60_0002, 0x816b_0158, 0x7d69_03a6, 0x4e80_0420];
    for (name, words) in [("v2", &elf_v2[..]), ("v1", &elf_v1), ("32", &secure_plt)] {
        let view = code(words)
            .named(".text")
            .bytes(0x2_0000, &[0; 8])
            .named(".got")
            .plt_relocation(0x2_0158, "puts");
        let stubs = PowerPc::stubs(&abi(name), &view.image());
        let stubs: Vec<_> =
            stubs.iter().map(|stub| (stub.start, stub.end, stub.name.as_str())).collect();
        assert_eq!(stubs, [(0x1000, 0x1000 + 4 * words.len() as u64, "puts@plt")], "{name}");
        let rules = view.rules::<PowerPc>(&abi(name), interrupted(0x1004), Stage::WITHOUT_CFI);
        assert_eq!(
            (rules[0].evidence, rules[0].return_address.unwrap()),
            (Evidence::STUB, Value::register(LR))
        );
    }
}

#[test]
fn the_linkers_restore_routines_return_to_the_saved_address() {
    // _restgpr0_31: ld r0, 16(r1); ld r31, -8(r1); mtlr r0; blr
    let view = code(&[0xe801_0010, 0xebe1_fff8, 0x7c08_03a6, 0x4e80_0020]);
    let rules = view.rules::<PowerPc>(&abi("v2"), interrupted(0x1000), Stage::WITHOUT_CFI);
    assert_eq!(rules[0].return_address.unwrap(), Value::register(SP).plus(16).load());
}

#[test]
fn only_a_caller_may_use_the_back_chain() {
    let rules =
        |site| TestImage::big_endian().rules::<PowerPc>(&abi("32"), site, Stage::WITHOUT_CFI);
    assert_eq!(rules(caller(0x1000))[0].return_address.unwrap(), Value::at_cfa(4));
    assert!(rules(interrupted(0x1000)).is_empty());
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = vec![0; 200_000];
    fastrand::Rng::with_seed(21).fill(&mut bytes);
    survives::<PowerPc>(&bytes[..400], &[".text", ".got"]);
    let (abi, view) = (abi("v2"), TestImage::big_endian().bytes(0, &bytes));
    assert!(
        (0..199_996)
            .step_by(4)
            .all(|address| PowerPc::decode(&abi, &view.image(), address).is_some())
    );
}
