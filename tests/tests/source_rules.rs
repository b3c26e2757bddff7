//! The rules of the code that neither the compiler nor clippy can hold.
//!
//! The sources are read as tokens, so what stands in comments and strings does not count.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use xunwind_tests::product::workspace;

/// Each squeezed form, and what to write in its place.
const SQUEEZED_FORMS: [(&str, &str); 3] = [
    (".then_some(())", "return early from an `if`"),
    ("-> Option<()>", "return a `bool` or a `Result`"),
    ("??", "name the value in between"),
];

/// For each top-level module of a crate: the others that it imports, each with a file that does so.
type Imports = BTreeMap<String, BTreeMap<String, PathBuf>>;

#[test]
fn no_top_level_modules_import_each_other_in_a_circle() {
    let host = workspace().join("host");
    let mut crates = vec![host.clone()];
    crates.extend(paths_in(&host).into_iter().filter(|path| path.join("Cargo.toml").exists()));
    let mut faults = Vec::new();
    for folder in crates {
        let sources = folder.join("src");
        faults.extend(imports_in_cycles(&imports_of_crate(&sources)));
    }
    assert!(faults.is_empty(), "these imports form cycles:\n{}", faults.join("\n"));
}

#[test]
fn no_file_has_a_squeezed_form() {
    let mut git = Command::new("git");
    let listing = git.args(["ls-files", "-z", "*.rs"]).current_dir(workspace()).output();
    let names = match listing {
        Ok(listing) if listing.status.success() => String::from_utf8(listing.stdout).unwrap(),
        _ => return xunwind_tests::skip("git cannot list the files of this checkout"),
    };
    assert!(!names.is_empty());
    let mut faults = Vec::new();
    for name in names.split_terminator('\0') {
        let path = workspace().join(name);
        // git still lists a file whose deletion has not been staged.
        if !path.exists() {
            continue;
        }
        for (form, advice) in squeezed_forms_in(tokens_of(&path)) {
            faults.push(format!("{name} has `{form}`: {advice}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn squeezed_forms_are_found_in_code_alone() {
    let found = |source: &str| -> Vec<&str> {
        squeezed_forms_in(source.parse().unwrap()).into_iter().map(|(form, _)| form).collect()
    };
    let squeezed = "fn f() ->\n Option<()> { g(a()??); b\n.then_some(()) }";
    assert_eq!(found(squeezed), [".then_some(())", "-> Option<()>", "??"]);
    let plain = "/// ??\nfn f() -> Option<(u8)> { g(\"??\")?; h(a?)?; b.then_some((1)) } // ??";
    assert!(found(plain).is_empty());
}

#[test]
fn a_cycle_is_found_however_its_imports_are_spelled() {
    let has_cycle = |path: &str, source: &str| {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("lib.rs", "mod a; mod b; mod c; pub use a::{First as Exported};"),
            ("a.rs", "use crate::b::Second;"),
            ("b.rs", "fn f() { crate::c::g() }"),
            (path, source),
        ];
        fs::create_dir(folder.path().join("c")).unwrap();
        for (path, source) in files {
            fs::write(folder.path().join(path), source).unwrap();
        }
        !imports_in_cycles(&imports_of_crate(folder.path())).is_empty()
    };
    assert!(has_cycle("c/mod.rs", "use crate::a::First;"));
    assert!(has_cycle("c/mod.rs", "use crate::{c::inner, a::{self, First}};"));
    assert!(has_cycle("c/mod.rs", "use crate::Exported;"));
    assert!(has_cycle("c/mod.rs", "use super::a;"));
    assert!(has_cycle("c/inner.rs", "use super::super::a;"));
    assert!(has_cycle("c/mod.rs", "mod tests { use super::super::a; }"));
    assert!(!has_cycle("c/mod.rs", "mod tests { use super::a; } // crate::a"));
    assert!(!has_cycle("c/inner.rs", "use super::a; use crate::c::{a, b};"));
}

fn paths_in(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn rust_files_under(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        paths_in(path).iter().flat_map(|inner| rust_files_under(inner)).collect()
    } else if path.extension() == Some("rs".as_ref()) {
        vec![path.to_owned()]
    } else {
        Vec::new()
    }
}

fn tokens_of(path: &Path) -> TokenStream {
    let source = fs::read_to_string(path).unwrap();
    source.parse().unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The text of each token, with the brackets of a group as words of their own.
fn words_of(tokens: TokenStream) -> Vec<String> {
    let mut words = Vec::new();
    for token in tokens {
        let TokenTree::Group(group) = token else {
            words.push(token.to_string());
            continue;
        };
        let (open, close) = match group.delimiter() {
            Delimiter::Brace => ("{", "}"),
            Delimiter::Bracket => ("[", "]"),
            Delimiter::Parenthesis | Delimiter::None => ("(", ")"),
        };
        words.push(open.into());
        words.extend(words_of(group.stream()));
        words.push(close.into());
    }
    words
}

fn squeezed_forms_in(tokens: TokenStream) -> Vec<(&'static str, &'static str)> {
    let words = words_of(tokens);
    let is_present = |(form, _): &(&str, &str)| {
        let form = words_of(form.parse().unwrap());
        words.windows(form.len()).any(|window| window == form)
    };
    SQUEEZED_FORMS.into_iter().filter(is_present).collect()
}

fn imports_of_crate(sources: &Path) -> Imports {
    let exports = exports_of(&words_of(tokens_of(&sources.join("lib.rs"))));
    let mut imports = Imports::new();
    for file in rust_files_under(sources) {
        let relative = file.strip_prefix(sources).unwrap().with_extension("");
        let mut module_path: Vec<_> = relative.iter().map(|name| name.to_str().unwrap()).collect();
        module_path.retain(|name| *name != "mod");
        let module = module_path[0];
        if module == "lib" || module == "main" {
            continue;
        }
        for name in names_from_root(&words_of(tokens_of(&file)), module_path.len()) {
            let imported = exports.get(&name).unwrap_or(&name);
            if imported != module {
                imports.entry(module.into()).or_default().insert(imported.clone(), file.clone());
            }
        }
    }
    imports
}

/// For each name that the crate's root takes with `use`, the module that it comes from.
fn exports_of(words: &[String]) -> BTreeMap<String, String> {
    let mut exports = BTreeMap::new();
    for statement in words.split_inclusive(|word| word == ";") {
        let Some(start) = statement.iter().position(|word| word == "use") else { continue };
        let path = &statement[start + 1..];
        let is_prefix = |word: &&String| ["crate", "self", ":"].contains(&word.as_str());
        let Some(module) = path.iter().find(|word| !is_prefix(word)) else { continue };
        for pair in path.windows(2) {
            let ends_a_path = [",", "}", ";"].contains(&pair[1].as_str());
            if ends_a_path {
                exports.insert(pair[0].clone(), module.clone());
            }
        }
    }
    exports
}

/// The first name of each path that starts at the crate's root, in a file that is `file_depth`
/// modules below that root.
fn names_from_root(words: &[String], file_depth: usize) -> Vec<String> {
    let mut names = Vec::new();
    // For each brace that is open: whether it is that of a `mod NAME { ... }`.
    let mut open_braces = Vec::new();
    for (index, word) in words.iter().enumerate() {
        let steps_to_root = match word.as_str() {
            "{" => {
                open_braces.push(index >= 2 && words[index - 2] == "mod");
                continue;
            }
            "}" => {
                open_braces.pop();
                continue;
            }
            "crate" => 1,
            "super" => file_depth + open_braces.iter().filter(|&&is_module| is_module).count(),
            _ => continue,
        };
        let prefix = [word.as_str(), ":", ":"].repeat(steps_to_root);
        if words[index..].iter().take(prefix.len()).eq(&prefix) {
            names.extend(first_names(&words[index + prefix.len()..]));
        }
    }
    names
}

/// `a` for `a::b`, and `a` and `c` for `{a::b, c::{d, e}}`.
fn first_names(path: &[String]) -> Vec<String> {
    if path[0] != "{" {
        return vec![path[0].clone()];
    }
    let mut names = Vec::new();
    let mut depth = 0;
    for pair in path.windows(2) {
        match pair[0].as_str() {
            "{" => depth += 1,
            "}" => depth -= 1,
            _ => {}
        }
        if depth == 0 {
            break;
        }
        if depth == 1 && (pair[0] == "{" || pair[0] == ",") {
            names.push(pair[1].clone());
        }
    }
    names
}

fn imports_in_cycles(imports: &Imports) -> Vec<String> {
    let mut faults = Vec::new();
    for (module, its_imports) in imports {
        for (imported, file) in its_imports {
            if reachable_from(imported, imports).contains(module.as_str()) {
                faults.push(format!("{module} -> {imported}, in {}", file.display()));
            }
        }
    }
    faults
}

fn reachable_from<'a>(start: &'a str, imports: &'a Imports) -> BTreeSet<&'a str> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![start];
    while let Some(module) = pending.pop() {
        if reached.insert(module)
            && let Some(its_imports) = imports.get(module)
        {
            pending.extend(its_imports.keys().map(String::as_str));
        }
    }
    reached
}
