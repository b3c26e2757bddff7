use crate::Alpha;
use xunwind_plugin_api::{Abi, Architecture, Stage, Value};
use xunwind_plugin_common::testing::{TestImage, caller, frame, survives};

const AT: u64 = 0x1_2000_0990;
const SP: Value = Value::register(30);

fn abi() -> Abi {
    Alpha::sheet().abis.remove(0)
}

fn code(words: &[u32]) -> TestImage {
    TestImage::little_endian().words(AT, words)
}

#[test]
fn a_leaf_keeps_its_link_register_across_a_division() {
    // jsr t9,(t12); ret
    let view = code(&[0x6afb_4000, 0x6bfa_8001]).function("f", AT, AT + 8);
    assert!(Alpha::call_before(&abi(), &view.image(), &caller(AT + 4)).unwrap().is_call);
    let rules = view.rules::<Alpha>(&abi(), caller(AT + 4), Stage::WITHOUT_CFI);
    assert_eq!(frame(&rules[0]), (SP, Value::register(26)));
}

#[test]
fn plt_entries_follow_the_header() {
    let view = code(&[0; 11]).named(".plt").plt_relocation(8, "read").plt_relocation(16, "wait");
    let stubs = Alpha::stubs(&abi(), &view.image());
    assert_eq!((stubs[1].start, stubs[1].end, &*stubs[1].name), (AT + 40, AT + 44, "wait@plt"));
}

#[test]
fn random_bytes_are_survived() {
    let mut bytes = [0; 600];
    fastrand::Rng::with_seed(0x9026).fill(&mut bytes);
    survives::<Alpha>(&bytes, &[".plt"]);
    survives::<Alpha>(&bytes, &[]);
}
