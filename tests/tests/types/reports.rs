//! The text of each report.

use crate::build::{Build, PID, json_lines, precise_event};
use xunwind_tests::{Fixtures, Run, Sample};

/// `xunwind types` on samples of a few functions.
fn types(fixtures: &Fixtures) -> Run {
    let build = Build::new(fixtures, "types/x86_64-forms-gcc-O2");
    let mut recording = build.recording(precise_event());
    let counts = [
        ("nested", 3),
        ("member_array", 2),
        ("typedef_name", 1),
        ("bitfield", 1),
        ("anchored_globals", 1),
    ];
    for (function, count) in counts {
        for _ in 0..count {
            recording.sample(&build.sample(build.first_in(function)));
        }
    }
    recording.sample(&build.sample(build.first_in("downcast"))).sample(&Sample::new(PID, 1, 0x10));
    build.types(&recording)
}

#[track_caller]
fn check(run: Run, expected: &str) {
    let stdout = run.succeeds().stdout;
    let heading = "# 10 samples of cycles:pp, weighted by period\n";
    assert!(stdout == format!("{heading}{expected}"), "{stdout}");
}

#[test]
fn types_are_ranked_and_the_rest_counted_by_reason() {
    check(
        types(&Fixtures::unpack(&["types"])),
        "
 Share  Samples  Loads  Stores  Size  Type          Hottest fields
50.00%        5      5       0    48  struct node   at.y, weights[]
10.00%        1      1       0    80  padded        last
10.00%        1      1       0     8  struct flags  ready|kind|level
10.00%        1      1       1    16  struct tally  hits

 Share  Samples  Unresolved
10.00%        1  binary missing
10.00%        1  offset on no field
",
    );
}

#[test]
fn a_layout_shows_holes_cache_lines_and_bitfields() {
    let fixtures = Fixtures::unpack(&["types"]);
    check(
        types(&fixtures).option("--type", "padded"),
        "
padded: 80 bytes, 1 samples (10.00%)
 Share  Loads  Stores  Offset  Size  Member
                            0     1  char tag
                            1     7  (hole)
                            8     8  long int wide
                           16    60  char name[60]  (crosses a cache line)
                           64        ---- cache line 1 ----
10.00%      1              76     4  int last
",
    );
    check(
        types(&fixtures).option("--type", "struct flags"),
        "
struct flags: 8 bytes, 1 samples (10.00%)
 Share  Loads  Stores  Offset  Size  Member
                            0     4  unsigned int id
10.00%      1             4:0    :1  unsigned int ready
10.00%      1             4:1    :3  unsigned int kind
10.00%      1             4:4   :20  unsigned int level
                            7     1  (padding)
",
    );
}

#[test]
fn a_layout_counts_nested_members_in_both_types() {
    let fixtures = Fixtures::unpack(&["types"]);
    check(
        types(&fixtures).option("--type", "node").option("--cache-line", "32"),
        "
struct node: 48 bytes, 5 samples (50.00%)
 Share  Loads  Stores  Offset  Size  Member
                            0     8  struct node *next
30.00%      3               8    16  struct point at
                            8     8    long int x
30.00%      3              16     8    long int y
20.00%      2              24    16  int weights[4]  (crosses a cache line)
                           32        ---- cache line 1 ----
                           40     8  struct owner *owner
",
    );
    let point = &json_lines(types(&fixtures).option("--type", "point"))[0];
    assert_eq!(
        (&point["members"][1]["name"], &point["members"][1]["loads"]),
        (&"y".into(), &3.into())
    );
}

#[test]
fn a_function_lists_its_memory_instructions_sampled_or_not() {
    let fixtures = Fixtures::unpack(&["types"]);
    let listed = |name| {
        let lines = json_lines(types(&fixtures).option("--function", name));
        lines
            .iter()
            .map(|line| {
                format!(
                    "{} {} {} {}",
                    line["source"], line["samples"], line["access"], line["field"]
                )
                .replace('"', "")
            })
            .collect::<Vec<_>>()
    };
    assert_eq!(
        listed("anchored_globals"),
        [
            "/src/forms.c:57 1 update hits",
            "/src/forms.c:57 0 update misses",
            "/src/forms.c:57 0 load null"
        ]
    );
    assert_eq!(listed("argument"), ["/src/forms.c:72 0 load score", "/src/forms.c:72 0 load null"]);
    let text = types(&fixtures).option("--function", "nested").succeeds().stdout;
    assert!(
        text.contains("3 samples, 3 of them on memory instructions")
            && text.contains("struct node +16"),
        "{text}"
    );
}

#[test]
fn a_name_that_matches_nothing_is_no_result() {
    let fixtures = Fixtures::unpack(&["types"]);
    for flag in ["--type", "--function"] {
        let outcome = types(&fixtures).option(flag, "absent").exits_with(1);
        assert!(
            outcome.stdout.is_empty() && outcome.stderr.contains("named absent"),
            "{outcome:?}"
        );
    }
}
