//! The answers against the keys, and a named field for each form of access.

use crate::build::{Build, touched};
use serde_json::Value;
use xunwind_tests::Fixtures;

/// A function of the programs, and a field that it must be seen to touch.
const FORMS: &[(&str, &str, &str)] = &[
    ("forms", "stack", "struct point y"),
    ("forms", "stack", "struct point x"),
    ("forms", "realigned_stack", "struct tally misses"),
    ("forms", "held_address", "struct table rows[2].y"),
    ("forms", "direct_global", "struct tally misses"),
    ("forms", "anchored_globals", "struct tally hits"),
    ("forms", "anchored_globals", "struct tally misses"),
    ("forms", "indexed_global", "struct table rows[].x"),
    ("forms", "imported_global", "struct host errors"),
    ("forms", "local_static", "struct owner score"),
    ("forms", "own_thread_local", "struct tally misses"),
    ("forms", "exported_thread_local", "struct point y"),
    ("forms", "imported_thread_local", "struct host errors"),
    ("forms", "argument", "struct owner score"),
    ("forms", "chain", "struct node owner"),
    ("forms", "chain", "struct owner score"),
    ("forms", "nested", "struct node at.y"),
    ("forms", "element", "struct owner score"),
    ("forms", "member_array", "struct node weights[]"),
    ("forms", "flexible_array", "struct packet words[]"),
    ("forms", "post_increment", "struct point x"),
    ("forms", "pre_increment", "struct owner id"),
    ("forms", "pair", "struct point x"),
    ("forms", "vector", "struct tally hits"),
    ("forms", "returned", "struct owner score"),
    ("forms", "returned_indirectly", "struct owner id"),
    ("forms", "union_member", "struct variant as.owner"),
    ("forms", "union_member", "struct owner score"),
    ("forms", "bitfield", "struct flags level"),
    ("forms", "typedef_name", "padded last"),
    ("forms", "downcast", "offset on no field"),
    ("forms", "container", "struct job cost"),
    ("forms", "inlined", "struct owner score"),
    ("forms", "switched", "struct node weights[2]"),
    ("forms", "spilled", "struct owner score"),
    ("shapes", "geo::first_base", "class geo::Circle Shape::origin.y"),
    ("shapes", "geo::second_base", "class geo::Circle Named::uses"),
    ("shapes", "geo::Circle::area", "class geo::Circle radius"),
    ("shapes", "geo::through_handle", "class geo::Circle radius"),
    ("shapes", "geo::member_class", "struct geo::Stack<geo::Point>::Cursor at"),
    ("shapes", "geo::member_class", "struct geo::Point y"),
    ("swarm", "swarm::iterated", "struct swarm::world::Particle speed"),
    ("swarm", "swarm::indexed", "struct swarm::world::Swarm particles.data_ptr"),
    ("swarm", "swarm::indexed", "struct swarm::world::Particle age"),
    ("swarm", "swarm::optional", "struct swarm::world::Nest size"),
];

/// `cargo test -p xunwind-tests --test types keys -- --nocapture` prints the scores.
fn check(uname: &str) {
    let fixtures = Fixtures::unpack(&["types"]);
    let mut faults = Vec::new();
    let names: Vec<_> =
        fixtures.builds("types").into_iter().filter(|name| name.contains(uname)).collect();
    assert!(!names.is_empty());
    for name in names {
        let build = Build::new(&fixtures, &name);
        let answers = build.answers();
        let found = score(&name, &build, &answers)
            .into_iter()
            .chain(missing_forms(&name, &build, &answers));
        faults.extend(found.map(|fault| format!("{name}: {fault}")));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// No answer may be wrong, and few may be missing.
fn score(name: &str, build: &Build<'_>, answers: &[Value]) -> Vec<String> {
    let (mut right, mut faults) = (0, Vec::new());
    for (keyed, answer) in build.keyed.iter().zip(answers) {
        let miss = format!(
            "{:x} in {}: {} for {:?}",
            keyed.address,
            keyed.function,
            touched(answer),
            keyed.right
        );
        match answer["type"].as_str().map(|name| format!("{name}+{}", answer["offset"])) {
            Some(given) if keyed.right.contains(&given) => right += 1,
            Some(_) => faults.push(miss),
            None => println!("  {name}: {miss}"),
        }
    }
    println!("{name}: {right} of {} right, {} wrong", answers.len(), faults.len());
    faults.extend(
        (100 * right < 94 * answers.len())
            .then(|| format!("only {right} of {} are right", answers.len())),
    );
    faults
}

fn missing_forms(name: &str, build: &Build<'_>, answers: &[Value]) -> Vec<String> {
    // clang describes no variable that it does not define, and the harness has no debug information.
    let is_described =
        |function: &str| !(name.contains("clang") && function.starts_with("imported"));
    let forms = FORMS.iter().filter(|form| name.contains(form.0) && is_described(form.1));
    let missing = forms.filter_map(|&(_, function, expected)| {
        let own = build.keyed.iter().zip(answers).filter(|(keyed, _)| keyed.function == function);
        let seen: Vec<_> = own.map(|(_, answer)| touched(answer)).collect();
        // Which bitfields share an access depends on how wide the compiler made it.
        let (owner, field) = expected.rsplit_once(' ')?;
        let is_it = |seen: &String| {
            seen.strip_prefix(owner)
                .is_some_and(|rest| rest.trim().split('|').any(|name| name == field))
        };
        (!seen.iter().any(is_it)).then(|| format!("{function} touches {seen:?}, not {expected}"))
    });
    missing.collect()
}

#[test]
fn x86_64_is_right() {
    check("x86_64");
}

#[test]
fn arm64_is_right() {
    check("aarch64");
}

#[test]
fn ppc64le_is_right() {
    check("ppc64le");
}

/// The fixture must hold the sequence that it is there for.
#[test]
fn an_address_from_adrp_and_add_outlives_calls() {
    use object::{Object, ObjectSection, ObjectSymbol};
    let fixtures = Fixtures::unpack(&["types"]);
    let build = Build::new(&fixtures, "types/aarch64-forms-gcc-O2");
    let bytes = std::fs::read(build.binary()).unwrap();
    let elf = object::File::parse(&*bytes).unwrap();
    let (start, load) = (
        elf.symbol_by_name("held_address").unwrap().address(),
        build.first_in("held_address").address,
    );
    let code =
        elf.section_by_name(".text").unwrap().data_range(start, load + 4 - start).unwrap().unwrap();
    let mut words = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    let [adrp, add, bl, ldr] = [
        (0x9f00_0000, 0x9000_0000),
        (0xffc0_0000, 0x9100_0000),
        (0xfc00_0000, 0x9400_0000),
        (0xffc0_0000, 0xf940_0000),
    ];
    assert!(
        [adrp, add, bl, ldr].iter().all(|(mask, value)| words.any(|word| word & mask == *value))
    );
    let answer = build.answers().into_iter().find(|answer| answer["address"] == load).unwrap();
    assert_eq!(
        (touched(&answer).as_str(), &answer["storage"]),
        ("struct table rows[2].y", &"global".into())
    );
}
