//! What a recording adds to the code: data addresses, weights, events and the kernel.

use crate::build::{Build, PID, json_lines, precise_event, touched};
use object::{Object, ObjectSymbol};
use xunwind_tests::perf_data::{KERNEL_PID, field};
use xunwind_tests::{Event, Fixtures, Mapping, PerfData, Sample};

#[test]
fn a_data_address_names_a_global_wherever_the_sample_skidded() {
    let fixtures = Fixtures::unpack(&["types"]);
    for name in ["types/x86_64-forms-gcc-O2", "types/ppc64le-forms-clang-O2-shared"] {
        let build = Build::new(&fixtures, name);
        let mut recording = build.recording(Event::default().sampling(field::ADDR));
        let row = build.first_in("held_address").data_address;
        let (elsewhere, on_heap) = (build.first_in("typedef_name"), build.first_in("argument"));
        for sample in [
            Sample { addr: row, ..build.sample(elsewhere) },
            Sample { addr: row + 16, ..build.sample(elsewhere) },
            Sample { addr: row - 8, ..Sample::new(PID, 1, 0x10) },
            Sample { addr: on_heap.data_address, ..build.sample(on_heap) },
        ] {
            recording.sample(&sample);
        }
        let answers = json_lines(build.types(&recording).arg("--by-instruction"));
        let mut seen: Vec<_> = answers
            .iter()
            .map(|answer| format!("{} {}", answer["samples"], touched(answer)))
            .collect();
        seen.sort();
        assert_eq!(
            seen,
            ["1 struct owner score", "1 struct table rows[].x", "2 struct table rows[].y"],
            "{name}"
        );
    }
}

#[test]
fn types_are_ranked_by_the_measured_weight_if_there_is_one() {
    let fixtures = Fixtures::unpack(&["types"]);
    let build = Build::new(&fixtures, "types/aarch64-forms-gcc-O2");
    let ranking = |fields| {
        let mut recording = build.recording(precise_event().sampling(fields));
        recording.sample(&Sample {
            period: 90,
            weight: 3,
            ..build.sample(build.first_in("argument"))
        });
        recording.sample(&Sample {
            period: 10,
            weight: 200,
            ..build.sample(build.first_in("nested"))
        });
        json_lines(build.types(&recording))
            .iter()
            .map(|line| format!("{} {}", line["type"], line["weight"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(ranking(0), [r#""struct owner" 90"#, r#""struct node" 10"#]);
    for weight in [field::WEIGHT, field::WEIGHT_STRUCT] {
        assert_eq!(ranking(weight), [r#""struct node" 200"#, r#""struct owner" 3"#]);
    }
}

#[test]
fn kernel_samples_are_resolved_in_a_relocated_vmlinux() {
    const SLIDE: u64 = 0xffff_8000_1200_0000;
    let fixtures = Fixtures::unpack(&["types"]);
    for uname in ["x86_64", "aarch64", "ppc64le"] {
        let build = Build::new(&fixtures, &format!("types/{uname}-forms-gcc-O2-fixed"));
        let bytes = std::fs::read(build.binary()).unwrap();
        let anchor =
            object::File::parse(&*bytes).unwrap().symbol_by_name("workload").unwrap().address();
        let map = Mapping::code(
            KERNEL_PID,
            build.map.start + SLIDE,
            build.map.size,
            "[kernel.kallsyms]workload",
        );
        let mut recording = PerfData::new(false, Event::default());
        recording.arch(uname).mmap(&Mapping { file_offset: anchor + SLIDE, ..map });
        for function in ["indexed_global", "nested"] {
            recording.sample(&Sample {
                in_kernel: true,
                ..Sample::new(0, 1, build.first_in(function).address + SLIDE)
            });
        }
        let run = || build.types(&recording).arg("--by-instruction");
        let mut seen: Vec<_> =
            json_lines(run().option("--vmlinux", build.binary())).iter().map(touched).collect();
        seen.sort();
        assert_eq!(seen, ["struct node at.y", "struct table rows[].x"], "{uname}");
        assert!(run().succeeds().stderr.contains("--vmlinux"));
    }
}

#[test]
fn the_result_is_the_same_on_any_number_of_threads() {
    let fixtures = Fixtures::unpack(&["types"]);
    let build = Build::new(&fixtures, "types/x86_64-depot-clang-O2");
    let report =
        |jobs| build.types(&build.every_instruction()).option("-j", jobs).succeeds().stdout;
    assert_eq!(report("1"), report("5"));
}
