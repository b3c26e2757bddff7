//! The parts of C++ and Rust names, and finding a function by the name that a user types.

use super::Profile;
use anyhow::{Result, ensure};
use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

/// How many functions the message about an unknown name lists.
const LISTED: usize = 10;

/// What compilers append to the copies and pieces that they make of a function.
const CLONE_SUFFIXES: [&str; 9] = [
    " (.",
    ".constprop",
    ".isra",
    ".part",
    ".cold",
    ".lto_priv",
    ".llvm",
    ".localalias",
    ".__uniq",
];

impl Profile {
    /// The functions that have exactly this name. Failing that, those that have it once arguments
    /// and namespaces are left out, and then those whose names contain it. It is an error if there
    /// are none, unless the profile is empty.
    pub fn find_functions(&self, wanted: &str) -> Result<Vec<u32>> {
        let wanted = wanted.trim();
        let last_word = unqualified(wanted);
        let is_bare = |name: &str| {
            let is_qualifier = |start: &str| start.is_empty() || start.ends_with([':', ' ']);
            name.contains(last_word) && bare(name).strip_suffix(wanted).is_some_and(is_qualifier)
        };
        let tests: [&dyn Fn(&str) -> bool; 3] =
            [&|name| name == wanted, &is_bare, &|name| name.contains(wanted)];
        let passing = |test: &&dyn Fn(&str) -> bool| {
            let functions = (0..).zip(&self.functions).filter(|(_, function)| {
                test(&function.name) || (function.file.is_some() && function.label() == wanted)
            });
            functions.map(|(index, _)| index).collect::<Vec<_>>()
        };
        let found = tests.iter().map(passing).find(|found| !found.is_empty());
        ensure!(
            found.is_some() || self.functions.is_empty(),
            "no sampled function matches {wanted}; the hottest: {}",
            self.hottest_names()
        );
        Ok(found.unwrap_or_default())
    }

    pub fn hottest_names(&self) -> String {
        const LONGEST_WHOLE: usize = 60;
        let mut weights: Vec<_> =
            self.functions.iter().map(|function| (0u64, &function.name)).collect();
        for stack in &self.stacks {
            if let Some(&location) =
                self.shown_locations(stack, &super::FrameFilter::default()).first()
            {
                let innermost = &self.frames_at(&self.locations[location as usize])[0];
                let (weight, _) = &mut weights[innermost.function as usize];
                *weight = weight.saturating_add(stack.cost.weight);
            }
        }
        weights.sort_by_key(|(weight, _)| Reverse(*weight));
        let names = weights.iter().take(LISTED).map(|(_, name)| {
            if name.len() > LONGEST_WHOLE { bare(name) } else { name.to_string() }
        });
        names.collect::<Vec<_>>().join(", ")
    }
}

/// A function's name, with the file that tells it from a namesake.
pub fn label<'a>(name: &'a str, file: Option<&str>) -> Cow<'a, str> {
    file.map_or(name.into(), |file| format!("{name} [{file}]").into())
}

/// The function that a clone was made from.
pub fn original(name: &str) -> &str {
    let suffix_start = |dot: usize| {
        let is_bracketed = name[..dot].ends_with(" (");
        let start = if is_bracketed { dot - " (".len() } else { dot };
        let rest = CLONE_SUFFIXES.iter().find_map(|suffix| name[start..].strip_prefix(suffix))?;
        // `.part` is a suffix, but `.partition` is not.
        let is_whole_suffix = is_bracketed || rest.is_empty() || rest.starts_with('.');
        is_whole_suffix.then_some(start)
    };
    let end = memchr::memchr_iter(b'.', name.as_bytes()).find_map(suffix_start);
    &name[..end.unwrap_or(name.len())]
}

/// The name of the function that a cold part was split from: `f` for `f.cold` and for `f (.cold.2)`.
/// Any other name stays as it is.
pub fn without_cold_suffix(name: Arc<str>) -> Arc<str> {
    let (inner, bracket) = name.strip_suffix(')').map_or((&*name, ""), |inner| (inner, ")"));
    let unnumbered = inner.trim_end_matches(|letter: char| letter.is_ascii_digit());
    let Some(start) = inner.strip_suffix(".cold").or_else(|| unnumbered.strip_suffix(".cold."))
    else {
        return name;
    };
    match start.strip_suffix(" (") {
        Some(function) => function.into(),
        None => format!("{start}{bracket}").into(),
    }
}

/// Shortens paths to as many of their last parts as tell them apart.
pub struct PathEnds<'a> {
    /// How many of the paths have each ending.
    counts: foldhash::HashMap<&'a str, u32>,
}

impl<'a> PathEnds<'a> {
    /// These say nothing without their folders.
    const COMMON_NAMES: [&'static str; 4] = ["mod.rs", "lib.rs", "__init__.py", "index.js"];

    pub fn new(paths: impl Iterator<Item = &'a str>) -> Self {
        let mut counts = foldhash::HashMap::default();
        for path in paths.collect::<foldhash::HashSet<_>>() {
            for ending in endings(path) {
                *counts.entry(ending).or_default() += 1;
            }
        }
        Self { counts }
    }

    pub fn of<'p>(&self, path: &'p str) -> &'p str {
        let is_enough = |ending: &&str| {
            self.counts.get(*ending).is_none_or(|&count| count == 1)
                && !Self::COMMON_NAMES.contains(&ending.trim_start_matches("src/"))
        };
        endings(path).find(is_enough).unwrap_or(path)
    }
}

/// From the file name to the whole path.
fn endings(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(slash, _)| &path[slash + 1..]).chain([path])
}

/// A name without its namespaces. A search for it rules out most names before the slower [`bare`].
pub fn unqualified(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

/// The name without template arguments, parameters and what follows them: `ns::Class::method`.
pub fn bare(name: &str) -> String {
    let without_clone_suffix = name.split(" (.").next().unwrap_or(name);
    let outline = outline(without_clone_suffix, 0).replace("::<…>", "").replace("<…>", "");
    let end = outline.rfind("(…)").max(outline.rfind("()")).unwrap_or(outline.len());
    // An inlined call operator may be named without its parameters.
    if outline[..end].ends_with("operator") && outline[end..].starts_with("()") {
        return outline[..end + 2].into();
    }
    outline[..end].into()
}

/// Replaces what lies in more than `kept_depth` brackets by `…`, and drops the namespaces of the rest.
pub fn outline(name: &str, kept_depth: usize) -> String {
    let name = name.replace("(anonymous namespace)", "{anonymous}");
    let (mut text, mut depth, mut rest) = (String::new(), 0usize, name.as_str());
    // In Rust's `<Type as Trait>::method`, the first bracket holds the very name.
    let mut kept = kept_depth + usize::from(rest.starts_with('<'));
    while let Some(token) = next_token(&mut rest) {
        match token {
            "<" | "(" => {
                if depth <= kept {
                    text += token;
                    let is_empty = rest.starts_with(['>', ')']);
                    if depth == kept && !is_empty {
                        text.push('…');
                    }
                }
                depth += 1;
            }
            ">" | ")" if depth > 0 => {
                depth -= 1;
                if depth <= kept {
                    text.truncate(text.trim_end().len());
                    text += token;
                }
                if depth == 0 {
                    kept = kept_depth;
                }
            }
            _ if depth > kept => {}
            // Inside brackets, the word before `::` is a namespace.
            "::" if depth > 0 && text.ends_with(is_in_word) => {
                text.truncate(text.trim_end_matches(is_in_word).len());
            }
            _ => text += token,
        }
    }
    text
}

pub fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Operators' names are single tokens, so that their signs are not taken for brackets.
fn next_token<'a>(rest: &mut &'a str) -> Option<&'a str> {
    const SIGNS: [&str; 11] = ["()", "<=>", "<<=", ">>=", "<<", ">>", "<=", ">=", "->", "<", ">"];
    let after_word = rest.trim_start_matches(is_in_word);
    let word = &rest[..rest.len() - after_word.len()];
    let size = match word {
        "" if rest.starts_with("::") || rest.starts_with("->") => 2,
        "" => rest.chars().next()?.len_utf8(),
        "operator" => {
            let sign = SIGNS.iter().find(|sign| after_word.starts_with(**sign));
            word.len() + sign.map_or(0, |sign| sign.len())
        }
        _ => word.len(),
    };
    let (token, after_token) = rest.split_at(size);
    *rest = after_token;
    Some(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_what_tells_them_apart() {
        let paths = ["/a/x/util.c", "/a/y/util.c", "/a/main.c", "/a/net/mod.rs", "/a/src/lib.rs"];
        let ends = PathEnds::new(paths.into_iter().chain(paths));
        let short = ["x/util.c", "y/util.c", "main.c", "net/mod.rs", "a/src/lib.rs"];
        assert_eq!(paths.map(|path| ends.of(path)), short);
    }

    #[test]
    fn clones_are_their_originals() {
        for (name, original) in [
            ("scan.constprop.0.isra.0", "scan"),
            ("scan.cold", "scan"),
            ("ast::make(int) (.part.0.cold)", "ast::make(int)"),
            ("main.partition", "main.partition"),
        ] {
            assert_eq!(super::original(name), original);
        }
    }

    #[test]
    fn a_cold_part_has_the_name_of_its_function() {
        for (part, function) in [
            ("work.cold", "work"),
            ("work.part.0.cold.12", "work.part.0"),
            ("a::f(int) (.cold)", "a::f(int)"),
            ("a::f(int) (.isra.0.cold.1)", "a::f(int) (.isra.0)"),
            ("cache.coldest", "cache.coldest"),
            ("f(cold)", "f(cold)"),
        ] {
            assert_eq!(&*without_cold_suffix(part.into()), function);
        }
    }

    #[test]
    fn bare_names() {
        assert_eq!(
            bare("std::map<int, std::vector<int> >::operator<<(int) const"),
            "std::map::operator<<"
        );
        assert_eq!(bare("Task::operator()(int) (.cold)"), "Task::operator()");
        assert_eq!(bare("main"), "main");
    }
}
