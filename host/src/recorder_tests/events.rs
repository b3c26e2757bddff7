//! Events by perf's names.

use super::canned::Canned;
use anyhow::Result;
use xunwind_capture::system::attr::Attr;
use xunwind_formats::perf::event::flag;
use xunwind_recorder::session::events::{parse, split_list};
use xunwind_recorder::session::tracefs::Tracefs;

fn attr(name: &str) -> Result<Attr> {
    Ok(parse(name, &*Canned::new(1), &mut Tracefs::default())?.attr)
}

#[test]
fn names_have_the_kernel_s_numbers() {
    let known = [
        ("CPU-Cycles", 0, 0),
        ("branch-misses", 0, 5),
        ("faults", 1, 2),
        ("LLC-store-misses", 3, 0x1_0102),
        ("branch-loads", 3, 5),
        ("r01c2", 4, 0x1c2),
    ];
    for &(name, pmu, config) in known.iter() {
        assert!(attr(name).unwrap().is(pmu, config));
    }
    for wrong in ["cylces", "cycles:x", "cycles/period=soon/", "cycles/colour=1/", "r"] {
        assert!(attr(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn modifiers_and_terms_apply() {
    let user = attr("cycles/period=0x10/upp").unwrap();
    assert!(user.has_flag(flag::EXCLUDE_KERNEL) && !user.has_flag(flag::EXCLUDE_USER));
    assert_eq!((user.precision, user.period_or_frequency), (2, 16));
    assert!(split_list("cs, cpu/a=1,b=2/u,r1").eq(["cs", "cpu/a=1,b=2/u", "r1"]));

    let excluded = |name| {
        let attr = attr(name).unwrap();
        [flag::EXCLUDE_HOST, flag::EXCLUDE_GUEST].map(|flag| attr.has_flag(flag))
    };
    assert_eq!(excluded("cycles:G"), [true, false]);
    assert_eq!(excluded("cycles:HP"), [false, true]);
    assert_eq!(excluded("cycles:GH"), [false, false]);
}

#[test]
fn a_term_is_spread_over_the_bits_that_its_pmu_lists() {
    let canned = Canned::new(1);
    canned.write("sys/bus/event_source/devices/cpu/type", "4");
    canned.write("sys/bus/event_source/devices/cpu/format/event", "config:0-7,32-35");
    let config =
        |name| parse(name, &*canned, &mut Tracefs::default()).map(|event| event.attr.config);
    assert_eq!(config("cpu/event=0x3c0/").unwrap(), [0x3_0000_00c0, 0, 0]);
    assert!(config("cpu/event=0x1000/").is_err());
}
