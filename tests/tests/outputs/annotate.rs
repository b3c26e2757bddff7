//! `annotate`.

use crate::{Saved, Scene, items, lines, sum};
use object::{Object, ObjectSymbol};
use serde_json::Value;
use std::fs;
use std::time::{Duration, SystemTime};
use xunwind_tests::perf_data::{KERNEL_PID, context};
use xunwind_tests::probe::{Workshop, build_id};
use xunwind_tests::{Event, Mapping, PerfData, Sample, has_programs};

const SOURCE: &str = "\
struct node { long key; struct node *next; };
void _text(void) {}
__attribute__((noinline)) long finish(long sum) { return sum * 7; }
static inline __attribute__((always_inline)) long key_of(struct node *node) {
\treturn node->key;
}
long walk(struct node *node) {
\tlong sum = 0;
\t/* \x1b[2J */
\tfor (; node; node = node->next)
\t\tsum += key_of(node);
\treturn finish(sum) + 1;
}
";

fn instructions(annotation: &Value) -> Vec<&Value> {
    items(&annotation["listings"]).flat_map(|listing| items(&listing["instructions"])).collect()
}

/// A kernel that is built from [`SOURCE`], with a sample on each instruction of `walk`.
pub struct Kernel(pub Workshop);

impl Kernel {
    pub fn new() -> Option<Self> {
        let kernel = has_programs(&["cc"]).then(|| Self(Workshop::default()))?;
        kernel.0.write("src/k.c", SOURCE);
        kernel.0.run("cc -O1 -g -nostdlib -static -Wl,--build-id,-e,_text src/k.c -o vmlinux");
        let image = kernel.0.read("vmlinux");
        let file = object::File::parse(&image[..]).unwrap();
        let address = |name| file.symbol_by_name(name).unwrap().address();
        let record = |stacks: &[Vec<u64>]| {
            const TEXT: u64 = 0xffff_ffff_9a00_0000;
            let mut recording = PerfData::new(false, Event::frame_pointer());
            let mapping = Mapping::code(KERNEL_PID, TEXT, 1 << 20, "[kernel.kallsyms]_text");
            recording.arch(std::env::consts::ARCH).exec(1, "app");
            recording.mmap(&Mapping { file_offset: TEXT, ..mapping });
            recording.build_id("[kernel.kallsyms]", &build_id(&image));
            for (stack, time) in stacks.iter().zip(1..) {
                let frames = stack.iter().map(|frame| TEXT + frame - address("_text"));
                let callchain: Vec<_> = [context::KERNEL].into_iter().chain(frames).collect();
                let sample = Sample::new(1, time, callchain[1]);
                recording.sample(&Sample { in_kernel: true, period: 10, callchain, ..sample });
            }
            kernel.0.write("perf.data", recording.to_file());
        };
        record(&[vec![address("walk")]]);
        let listed = kernel.json("walk");
        let mut stacks = Vec::new();
        for instruction in instructions(&listed) {
            let start = instruction["address"].as_u64().unwrap();
            stacks.push(vec![start]);
            if instruction["branch"]["kind"] == "call" {
                let end = start + instruction["bytes"].as_str().unwrap().len() as u64 / 2;
                stacks.extend(vec![vec![address("finish"), end]; 3]);
            }
        }
        record(&stacks);
        Some(kernel)
    }

    fn json(&self, words: &str) -> Value {
        let call = self.0.xunwind(&format!("annotate --vmlinux vmlinux --format json {words}"));
        serde_json::from_str(&call.succeeds().stdout).unwrap()
    }
}

#[test]
fn a_sample_in_a_recursion_counts_once() {
    let mut scene = Scene::new();
    scene.add(1, "main;walk;walk;walk", 30).add(1, "main;walk;walk;leaf", 10);
    let saved = scene.save();
    let annotation = saved.json("annotate walk --format json");
    for part in [&annotation, &annotation["listings"][0]] {
        assert_eq!([&part["self"], &part["callees"]], [30, 10]);
    }
    assert!(saved.call("annotate walk").succeeds().stdout.contains("just after the instruction"));
}

#[test]
fn every_family_lists_the_instructions_that_ran() {
    for (target, a_return) in [
        ("arm-a32", Some("pop")),
        ("arm-thumb", Some("pop")),
        ("armeb", Some("pop")),
        ("arm64-be", Some("ret")),
        ("i386", Some("ret")),
        ("x86_64", Some("ret")),
        ("mips", Some("jr")),
        ("mips64el", Some("jr")),
        ("ppc", Some("blr")),
        ("ppc64le", Some("blr")),
        ("riscv64", Some("jr")),
        ("s390x", Some("br")),
        ("sparc64", Some("ret")),
        ("loongarch64", None),
    ] {
        let (saved, _) = Saved::of_program(target);
        let annotation = saved.json("annotate --no-inline --format json");
        let report = saved.json("report --no-inline --format json");
        let hottest = &report["rows"][0];
        assert_eq!(annotation["function"], hottest["function"], "{target}");
        let code = &annotation["listings"][0]["instructions"];
        assert_eq!(sum(code, "self"), hottest["self"], "{target}");
        assert_eq!(sum(&annotation["lines"], "self"), hottest["self"], "{target}");
        let field = if a_return.is_some() { "text" } else { "operations" };
        let mut ran = items(code).filter(|instruction| instruction["self"] != 0);
        assert!(ran.all(|instruction| instruction[field].is_string()), "{target}: {code:#}");
        let return_in = |row: &Value| {
            let name = row["function"].as_str()?;
            let annotation = saved.json(&format!("annotate {name} --no-inline --format json"));
            let code = instructions(&annotation);
            Some(
                code.iter().find(|last| last["branch"]["kind"] == "return")?[field]
                    .as_str()?
                    .to_owned(),
            )
        };
        let text = items(&report["rows"]).find_map(return_in);
        let is_named =
            |text: &str| text.contains(a_return.unwrap_or("return")) || text.starts_with("bx");
        assert!(text.as_deref().is_some_and(is_named), "{target}: {text:?}");
    }
}

#[test]
fn instructions_have_their_source_inlined_calls_targets_and_fields() {
    let Some(kernel) = Kernel::new() else { return };
    let annotation = kernel.json("walk");
    let code = instructions(&annotation);
    assert!(code.iter().all(|instruction| instruction["self"] == 10));
    assert_eq!(
        (&annotation["self"], &annotation["callees"]),
        (&(10 * code.len()).into(), &30.into())
    );

    let with =
        |key: &str, value: &str| code.iter().find(|instruction| instruction[key] == value).unwrap();
    let frames = lines(&with("field", "struct node.key")["frames"], &["function", "line"]);
    assert_eq!(frames[0], "walk 11");
    assert_eq!(
        with("field", "struct node.next")["frames"][0]["source"],
        "    for (; node; node = node->next)"
    );
    let call = code.iter().find(|instruction| instruction["callees"] == 30).unwrap();
    assert_eq!(call["branch"]["functions"][0], "finish");
    let is_backward = |jump: &&&Value| {
        jump["branch"]["kind"] == "jump"
            && jump["branch"]["target"].as_u64() < jump["address"].as_u64()
    };
    let target = &code.iter().find(is_backward).unwrap()["branch"]["target"];
    assert!(
        code.iter().any(|start| start["address"] == *target && start["is_jump_target"] == true)
    );

    let text = kernel.0.xunwind("annotate walk -k vmlinux").succeeds().stdout;
    assert!(
        ["k.c:10  for (; node;", "<finish>", "# struct node.next", "↑"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
    let text = kernel.0.xunwind("annotate -s walk -k vmlinux --layout source").succeeds().stdout;
    assert!(text.contains(" 9      /* \\u{1b}[2J */\n"), "{text}");
}

#[test]
fn an_inlined_function_is_listed_in_each_function_that_has_it() {
    let (saved, _) = Saved::of_program("arm64");
    let real = lines(&saved.json("report --no-inline --format json")["rows"], &["function"]);
    let report = saved.json("report --format json");
    let inlined = items(&report["rows"])
        .find(|row| !real.iter().any(|name| row["function"] == **name))
        .unwrap();
    let name = inlined["function"].as_str().unwrap();
    let annotation = saved.json(&format!("annotate {name} --format json"));
    assert_eq!(
        annotation["self"].as_u64().unwrap() + annotation["callees"].as_u64().unwrap(),
        inlined["total"]
    );
    assert!(
        items(&annotation["listings"])
            .all(|listing| real.iter().any(|name| listing["inlined_into"] == **name))
    );
    assert!(
        instructions(&annotation)
            .iter()
            .all(|instruction| instruction["frames"][0]["function"] == name)
    );
}

#[test]
fn sources_are_found_where_they_moved_and_doubted_where_they_changed() {
    let Some(kernel) = Kernel::new() else { return };
    let (shop, built) = (&kernel.0, SystemTime::now() - Duration::from_secs(60));
    let check = |flags: &str, status: &str, note: &str| {
        let annotation = kernel.json(&format!("walk {flags}"));
        assert_eq!(annotation["sources"][0]["status"], status);
        assert!(
            annotation["notes"][0].as_str().unwrap_or_default().contains(note),
            "{}",
            annotation["notes"]
        );
        annotation["lines"].clone()
    };
    let put = |path: &str, text: &str, time| {
        shop.write(path, text);
        fs::File::options().write(true).open(shop.path(path)).unwrap().set_modified(time).unwrap();
    };
    let clean = check("", "found", "");
    fs::remove_file(shop.path("src/k.c")).unwrap();
    assert_eq!(
        check("", "missing", "k.c was not found: give --source-path")[0]["source"],
        Value::Null
    );

    put("moved/k.c", "a namesake", built);
    for ending in ["\n", "\r\n", "\r", " \n"] {
        put("moved/src/k.c", &format!("\u{feff}{}", SOURCE.replace('\n', ending)), built);
        assert_eq!(check("--source-path moved", "found", ""), clean);
    }
    put("moved/src/k.c", SOURCE, SystemTime::now() + Duration::from_secs(60));
    assert_eq!(check("--source-path moved", "newer", "newer than the binary"), clean);
    put("moved/src/k.c", "too\nshort\n", built);
    assert_eq!(
        check("--source-path moved", "differs", "not the source that was built")[0]["source"],
        Value::Null
    );

    let refusal =
        shop.xunwind("annotate -k vmlinux --source-path moved -o moved/src/k.c").exits_with(1);
    assert!(refusal.stderr.contains("it is an input"), "{}", refusal.stderr);
    let refusal = shop.xunwind("annotate --source-path nowhere").exits_with(1);
    assert!(refusal.stderr.contains("nowhere is not a folder"), "{}", refusal.stderr);
}

#[test]
fn code_that_is_not_at_hand_has_its_sampled_addresses_and_the_reason() {
    let saved = Scene::new().add(1, "main;parse_a", 30).add(1, "main;parse_b", 70).save();
    let outcome = saved.call("annotate parse").succeeds();
    assert!(
        outcome.stdout.starts_with("parse_b in ") && outcome.stdout.contains("100.00%"),
        "{outcome:?}"
    );
    assert!(
        outcome.stderr.contains("also matches parse_a") && outcome.stderr.contains("the code of"),
        "{outcome:?}"
    );
    assert!(saved.text("annotate parse_a --percent-type global").contains(" 30.00%"));
    assert!(saved.text("annotate perf.data").starts_with("parse_b in "));
    assert!(saved.text("annotate -s parse_a perf.data").starts_with("parse_a in "));
    let refusal = saved.call("annotate absent").exits_with(1).stderr;
    assert!(refusal.contains("no sampled function matches absent"), "{refusal}");
    assert!(
        Scene::new()
            .save()
            .call("annotate")
            .exits_with(1)
            .stderr
            .contains("no samples to annotate")
    );
}
