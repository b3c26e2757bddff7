//! C++ names, compared with those of llvm-cxxfilt.

use object::{Object, ObjectSymbol};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::process::Command;
use xunwind::{Options, Symbolizer};
use xunwind_tests::has_programs;
use xunwind_tests::probe::Workshop;

const TOOLS: [&str; 2] = ["clang++-19", "llvm-cxxfilt-19"];

/// The library's templates bring concepts, constraints and lambdas into the names.
const CPP20: &str = "
#include <algorithm>
#include <map>
#include <ranges>
#include <string>
#include <variant>
#include <vector>
template <std::integral T> requires(sizeof(T) > 2) T twice(T value) { return 2 * value; }
int sum(std::vector<int> numbers, std::map<std::string, std::variant<int, long>> table) {
    std::ranges::sort(numbers, {}, [](auto number) { return -number; });
    int total = 0;
    for (int number : numbers | std::views::filter([](int number) { return number % 2; }))
        total += twice(number);
    return total + std::visit([](auto value) { return int(value); }, table[\"key\"]);
}
";

/// Asserts that 99.9% of a file's C++ names agree, spacing aside. It must have `fewest` of them.
fn assert_names_agree(file: &[u8], fewest: usize) {
    let file = object::File::parse(file).unwrap();
    let names = file.symbols().chain(file.dynamic_symbols()).flat_map(|symbol| symbol.name());
    let names = BTreeSet::from_iter(names.filter(|name| name.starts_with("_Z")));
    assert!(names.len() >= fewest, "only {} names", names.len());

    // Each name gets a function of its own, so that none is an alias of another.
    let shop = Workshop::default();
    let define = |name| format!(".type {name},%function\n{name}: nop\n.size {name},.-{name}\n");
    shop.write("names.s", String::from_iter(names.iter().map(define)));
    shop.run("cc -shared -nostdlib -Wl,-z,noexecstack names.s -o names.so");
    let library = shop.read("names.so");
    let library = object::File::parse(&*library).unwrap();
    let functions = library.symbols().map(|symbol| (symbol.name().unwrap(), symbol.address()));
    let (mangled, addresses): (Vec<_>, Vec<_>) =
        functions.filter(|(name, _)| names.contains(name)).unzip();

    shop.write("mangled", mangled.join("\n"));
    let input = File::open(shop.path("mangled")).unwrap();
    let expected = Command::new("llvm-cxxfilt-19").stdin(input).output().unwrap().stdout;
    let expected = Vec::from_iter(str::from_utf8(&expected).unwrap().lines());
    assert_eq!(expected.len(), names.len());

    let symbolizer = Symbolizer::new(&Options::default().built_in_plugins()).unwrap();
    let symbols = symbolizer.open(shop.path("names.so"), None).unwrap();
    let mut differences = Vec::new();
    for (address, theirs) in addresses.into_iter().zip(expected) {
        let ours = symbols.at_address(address).function.name.unwrap();
        // llvm-cxxfilt 19 fails to expand an empty pack of values, as in `std::_Index_tuple<>`.
        let [ours, theirs] = [&*ours, theirs].map(|name| name.replace("<...>", "<>"));
        // A name that llvm-cxxfilt leaves mangled says nothing about ours.
        if !theirs.starts_with("_Z") && ours.replace(' ', "") != theirs.replace(' ', "") {
            differences.push(format!("{ours}\n{theirs}\n"));
        }
    }
    let (count, examples) = (differences.len(), &differences[..differences.len().min(3)]);
    assert!(count * 1000 <= names.len(), "{count} of {}:\n{}", names.len(), examples.join("\n"));
}

#[test]
fn the_names_in_llvm_s_library_agree() {
    if has_programs(&TOOLS) {
        let path = Workshop::default().run("clang++-19 -print-file-name=libLLVM.so.19.1");
        assert_names_agree(&fs::read(path.trim()).unwrap(), 20_000);
    }
}

#[test]
fn the_names_in_a_program_with_concepts_agree() {
    if has_programs(&TOOLS) {
        let shop = Workshop::default();
        shop.write("sum.cpp", CPP20);
        shop.run("clang++-19 -std=c++20 -c sum.cpp");
        assert_names_agree(&shop.read("sum.o"), 200);
    }
}
