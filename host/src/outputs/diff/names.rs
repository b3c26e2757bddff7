//! Recognising a function in another build.

use crate::profile::{Function, Profile};

use foldhash::HashMap;
use std::borrow::Cow;

/// What compilers append to the copies and pieces that they make of a function.
const CLONE_SUFFIXES: [&str; 9] = [
    " [clone .",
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
}

impl<'a> Matcher<'a> {
    pub fn new(profiles: [&'a Profile; 2]) -> Self {
        let [old, new] = profiles.map(|profile| {
            let modules = profile.modules.iter();
            modules.map(|it| (&*it.label, &it.build_id)).collect::<HashMap<_, _>>()
        });
        let shared = old.into_iter().filter_map(|(name, id)| Some((name, id == *new.get(name)?)));
        Self { shared_modules: shared.collect() }
    }

    /// The function's name, and its module's unless only one profile has that: `app-v1` and
    /// `app-v2` then count as one module.
    pub fn identity(
        &self,
        profile: &'a Profile,
        function: &'a Function,
    ) -> (Cow<'a, str>, Option<&'a str>) {
        let module = &*profile.modules[function.module as usize].label;
        let is_same_build = self.shared_modules.get(module);
        let name = match function.name.split_once("+0x") {
            // Code without a symbol is named by its address, which means nothing in another build.
            Some((file, _)) if file.starts_with('[') && is_same_build != Some(&true) => {
                format!("{file}]").into()
            }
            _ => original(&function.name).into(),
        };
        (name, is_same_build.map(|_| module))
    }
}

/// The function that a clone was made from.
fn original(name: &str) -> &str {
    let is_clone = |dot: usize| {
        let start = if name[..dot].ends_with(" [clone ") { dot - " [clone ".len() } else { dot };
        let rest = CLONE_SUFFIXES.iter().find_map(|suffix| name[start..].strip_prefix(suffix))?;
        (start < dot || rest.is_empty() || rest.starts_with('.')).then_some(start)
    };
    &name[..memchr::memchr_iter(b'.', name.as_bytes()).find_map(is_clone).unwrap_or(name.len())]
}

#[cfg(test)]
mod tests {
    #[test]
    fn clones_are_their_originals() {
        for (name, original) in [
            ("scan.constprop.0.isra.0", "scan"),
            ("scan.cold", "scan"),
            ("ast::make(int) [clone .part.0] [clone .cold]", "ast::make(int)"),
            ("main.partition", "main.partition"),
        ] {
            assert_eq!(super::original(name), original);
        }
    }
}
