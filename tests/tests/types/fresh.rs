//! Libraries that `cc` builds afresh, with accesses that are easily mistaken.
#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

use crate::build::{PID, json_lines, precise_event, touched};
use object::{Object, ObjectSymbol};
use xunwind_tests::probe::{Workshop, build_id};
use xunwind_tests::{Mapping, PerfData, Sample};

/// A recording with a sample at the start of each function. `None` if `cc` cannot build it.
fn sampled(source: &str, flags: &str, functions: &[&str]) -> Option<Workshop> {
    let shop = Workshop::default();
    shop.try_build(source, "lib.so", &format!("-shared -fPIC -fcf-protection=none {flags}"))
        .ok()?;
    record(&shop, functions);
    Some(shop)
}

fn record(shop: &Workshop, functions: &[&str]) {
    const START: u64 = 0x100_0000;
    let bytes = shop.read("lib.so");
    let mapping = Mapping::code(PID, START, 1 << 20, shop.path("lib.so").to_str().unwrap());
    let mut recording = PerfData::new(false, precise_event());
    recording.arch(std::env::consts::ARCH).exec(PID, "app");
    recording.mmap2(&Mapping { build_id: build_id(&bytes), ..mapping });
    let file = object::File::parse(&*bytes).unwrap();
    for function in functions {
        let address = file.symbol_by_name(function).unwrap().address();
        recording.sample(&Sample::new(PID, 1, START + address));
    }
    shop.write("perf.data", recording.to_file());
}

/// What the function's last access touches.
fn last_access(shop: &Workshop, function: &str) -> String {
    let mut answers = json_lines(shop.xunwind(&format!("types --function {function}")));
    answers.retain(|answer| !answer["access"].is_null() && answer["reason"] != "saved register");
    touched(answers.iter().max_by_key(|answer| answer["address"].as_u64()).unwrap())
}

#[test]
fn an_offset_that_may_belong_to_something_else_is_not_resolved() {
    let shop = sampled("pitfalls.c", "", &["constant"]).unwrap();
    assert_eq!(last_access(&shop, "constant"), "struct machine constants[].value");
    assert_eq!(last_access(&shop, "neighbour"), "struct header flags");
    let possible = ["offset on no field", "struct machine stack[].value", "long int", "long"];
    for function in ["top_of_stack", "shared_start", "payload"] {
        let answer = last_access(&shop, function);
        assert!(possible.contains(&answer.as_str()), "{function}: {answer}");
    }
}

#[test]
fn a_class_that_another_unit_defines_is_found_in_a_compressed_file_and_in_its_cache() {
    if !xunwind_tests::has_programs(&["c++", "objcopy"]) {
        return;
    }
    let shop = Workshop::default();
    // Only the unit with a class's first virtual function describes the class.
    let class = "namespace ns { struct Shape { virtual void draw(); int sides; }; }\n";
    let other = "namespace other { struct Shape { long wrong[2]; } shape; }\n";
    let members = "int a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t;";
    let bulk = (0..8000).map(|number| format!("struct S{number} {{ {members} }} s{number};\n"));
    let user = "extern \"C\" int sides(ns::Shape *shape) { return shape->sides; }";
    shop.write("user.cpp", [class, user].concat());
    shop.write("owner.cpp", [class, "void ns::Shape::draw() {}"].concat());
    shop.write("bulk.cpp", String::from_iter(bulk) + other);
    shop.run("c++ -O2 -g -shared -fPIC -Wl,--build-id user.cpp owner.cpp bulk.cpp -o lib.so");
    shop.run("objcopy --compress-debug-sections=zlib lib.so");
    record(&shop, &["sides"]);
    for _ in 0..2 {
        let run = shop.xunwind("types --function sides").env("XDG_CACHE_HOME", shop.path("cache"));
        let answers = Vec::from_iter(json_lines(run).iter().map(touched));
        assert!(answers.iter().any(|answer| answer.ends_with("ns::Shape sides")), "{answers:?}");
        assert!(shop.run("ls cache/xunwind/debug-files").contains(".definitions"));
    }
}

#[test]
fn a_type_is_found_as_the_element_of_a_member() {
    let shop = sampled("pitfalls.c", "", &["constant"]).unwrap();
    let answers = json_lines(shop.xunwind("types --type cell --function constant"));
    assert_eq!(answers.iter().map(touched).collect::<Vec<_>>(), ["struct cell value"]);
}

#[test]
fn type_units_are_read_from_split_files_and_a_missing_file_is_reported() {
    for version in [4, 5] {
        let flags = format!("-gdwarf-{version} -gsplit-dwarf -fdebug-types-section");
        let shop = sampled("pitfalls.c", &flags, &["constant"]).unwrap();
        assert_eq!(last_access(&shop, "constant"), "struct machine constants[].value");
        let files = std::fs::read_dir(&shop.root).unwrap().map(|entry| entry.unwrap().path());
        let split = files.filter(|path| path.extension().is_some_and(|ending| ending == "dwo"));
        // binutils' `dwp` knows only DWARF 4.
        let is_packed = version == 4 && xunwind_tests::has_programs(&["dwp"]);
        if is_packed {
            shop.run("dwp -e lib.so");
        }
        for path in split {
            std::fs::remove_file(path).unwrap();
        }
        if is_packed {
            assert_eq!(last_access(&shop, "constant"), "struct machine constants[].value");
        } else {
            assert!(shop.xunwind("script").succeeds().stderr.contains(".dwo files"));
        }
    }
}

#[test]
fn a_node_s_bytes_are_its_value_and_a_virtual_base_is_no_padding() {
    let Some(shop) = sampled("containers.cpp", "", &["own"]) else {
        return xunwind_tests::skip_for_want_of_tool("cc cannot compile C++");
    };
    assert_eq!(last_access(&shop, "node_cost"), "struct std::_List_node<Item> _M_storage.cost");
    let layout = shop.xunwind("types --type Left").succeeds().stdout;
    assert!(layout.contains(" own\n") && !layout.contains("padding"), "{layout}");
}
