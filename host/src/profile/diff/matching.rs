//! Recognising a function in another build.

use crate::profile::names::label;
use crate::profile::{Function, Profile};
use foldhash::{HashMap, HashSet};
use std::borrow::Cow;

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

pub struct Matcher<'a> {
    /// For the file names that both profiles have, whether the files are known to be one build.
    shared_modules: HashMap<&'a str, bool>,
    /// The functions, with their files, that both profiles tell from namesakes.
    shared_namesakes: HashSet<(&'a str, &'a str)>,
}

/// What is the same in both profiles for one function.
#[derive(PartialEq, Eq, Hash)]
pub struct Identity<'a> {
    name: Cow<'a, str>,
    /// `None` if only one profile has the module: `app-v1` and `app-v2` then count as one.
    module: Option<&'a str>,
    file: Option<&'a str>,
}

impl Identity<'_> {
    pub fn label(&self) -> String {
        label(&self.name, self.file).into()
    }
}

impl<'a> Matcher<'a> {
    pub fn new(profiles: [&'a Profile; 2]) -> Self {
        let [old, new] = profiles.map(|profile| {
            let modules = profile.modules.iter();
            modules.map(|module| (&*module.label, &module.build_id)).collect::<HashMap<_, _>>()
        });
        let mut shared_modules = HashMap::default();
        for (name, old_id) in old {
            if let Some(&new_id) = new.get(name) {
                shared_modules.insert(name, old_id == new_id);
            }
        }
        let [old, new] = profiles.map(|profile| {
            let with_file =
                |function: &'a Function| Some((&*function.name, function.file.as_deref()?));
            profile.functions.iter().filter_map(with_file).collect::<HashSet<_>>()
        });
        Self { shared_modules, shared_namesakes: old.intersection(&new).copied().collect() }
    }

    pub fn identity(&self, profile: &'a Profile, function: &'a Function) -> Identity<'a> {
        let module = &*profile.module_of(function).label;
        let is_same_build = self.shared_modules.get(module);
        let name = match function.name.split_once("+0x") {
            // Code without a symbol is named by its address, which means nothing in another build.
            Some((file, _)) if file.starts_with('[') && is_same_build != Some(&true) => {
                format!("{file}]").into()
            }
            _ => original(&function.name).into(),
        };
        let is_shared = |file: &&str| self.shared_namesakes.contains(&(&*function.name, *file));
        let file = function.file.as_deref().filter(is_shared);
        Identity { name, module: is_same_build.map(|_| module), file }
    }
}

/// The function that a clone was made from.
fn original(name: &str) -> &str {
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

#[cfg(test)]
mod tests {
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
}
