//! Timer samples, which stand one instruction after the one that took the time.

use crate::build::{Build, PID, json_lines};
use object::{Object, ObjectSection};
use std::collections::BTreeSet;
use xunwind_tests::{Event, Fixtures, PerfData, Sample};

/// Its instructions all have four bytes.
const BUILD: &str = "types/aarch64-depot-gcc-O2";

fn timer_samples(build: &Build<'_>, addresses: impl IntoIterator<Item = u64>) -> PerfData {
    let mut recording = build.recording(Event::default());
    for address in addresses {
        recording.sample(&Sample::new(PID, 1, address + build.bias));
    }
    recording
}

/// Where the direct branches and calls of arm64 code go.
fn branch_targets(build: &Build<'_>) -> BTreeSet<u64> {
    let bytes = std::fs::read(build.binary()).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let words = text.data().unwrap().as_chunks().0.iter().map(|word| i32::from_le_bytes(*word));
    let target = |(word, address): (i32, u64)| {
        let distance = match word >> 24 & 0x7f {
            0x14..=0x17 => word << 6 >> 6,
            0x34 | 0x35 | 0x54 => word << 8 >> 13,
            0x36 | 0x37 => word << 13 >> 18,
            _ => return None,
        };
        address.checked_add_signed(4 * i64::from(distance))
    };
    words.zip((text.address()..).step_by(4)).filter_map(target).collect()
}

#[test]
fn a_timer_sample_is_charged_to_the_only_instruction_that_can_have_run() {
    let fixtures = Fixtures::unpack(&["types"]);
    let mut build = Build::new(&fixtures, BUILD);
    let targets = branch_targets(&build);
    build.keyed.retain(|keyed| !targets.contains(&(keyed.address + 4)));
    assert!(build.keyed.len() > 100);
    let after = || build.keyed.iter().map(|keyed| keyed.address + 4);
    let (timer, precise) = (timer_samples(&build, after()), build.every_instruction());
    let ranking = |recording| {
        let mut lines = json_lines(build.types(recording));
        for line in lines.iter_mut() {
            line["event"].take();
        }
        lines
    };
    assert_eq!(ranking(&timer), ranking(&precise));
    assert!(build.types(&timer).succeeds().stdout.contains("not precise"));
    assert!(!build.types(&precise).succeeds().stdout.contains("not precise"));

    let listed = json_lines(build.types(&timer).arg("--by-instruction"));
    let listed: BTreeSet<_> = listed.iter().map(|line| line["address"].as_u64().unwrap()).collect();
    assert_eq!(listed, after().collect());
}

#[test]
fn no_field_is_charged_where_paths_join() {
    let fixtures = Fixtures::unpack(&["types"]);
    let build = Build::new(&fixtures, BUILD);
    let targets = branch_targets(&build);
    let after = build.keyed.iter().map(|keyed| keyed.address + 4);
    let joins: Vec<_> = after.filter(|address| targets.contains(address)).collect();
    let lines = json_lines(build.types(&timer_samples(&build, joins.clone())));
    assert_eq!(lines.len(), 1, "{lines:?}");
    assert_eq!(lines[0]["reason"], "previous instruction unknown");
    assert_eq!(lines[0]["samples"], joins.len());
}

#[test]
fn a_timer_sample_may_stand_on_any_instruction_of_a_function_with_a_jump_table() {
    let fixtures = Fixtures::unpack(&["types"]);
    let build = Build::new(&fixtures, "types/x86_64-depot-clang-O2");
    let bytes = std::fs::read(build.binary()).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let is_jump_through_register = |code: &[u8]| matches!(code, [0xff, 0xe0..=0xe7]);
    assert!(text.data().unwrap().windows(2).any(is_jump_through_register));
    let everywhere = timer_samples(&build, text.address()..text.address() + text.size());
    let lines = json_lines(build.types(&everywhere));
    let resolved = lines.iter().filter(|line| line["reason"].is_null());
    let samples: u64 = resolved.map(|line| line["samples"].as_u64().unwrap()).sum();
    assert!(samples as usize > build.keyed.len() / 2, "{samples} of {}", build.keyed.len());
}
