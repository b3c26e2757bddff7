//! Recognising a function in another build.

use crate::profile::names::{label, original};
use crate::profile::{FrameKind, Function, Profile};
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use regex::Regex;
use std::borrow::Cow;
use std::sync::LazyLock;

/// The numbers that compilers and runtimes give to functions and classes without a name. An edit
/// nearby shifts them, and Java's are addresses. The first group is what stands before the number.
static GENERATED_NUMBERS: LazyLock<Regex> = LazyLock::new(|| {
    let java = r"\$\$Lambda|\$[BD]?MH|lambda\$\w+?|\$Proxy|Generated\w+?Accessor";
    let cpp = r"'lambda|'unnamed|\$_|_omp_fn|omp_outlined\.?";
    let rust = r"\{[a-z_]+";
    let go = r"\.func|\.gowrap|\.deferwrap";
    let dotnet = r">[bd]__|DisplayClass";
    let numbers = r"(?:[/.+]0x[0-9a-f]+|[$#._/]?[0-9]+)+(?-u:\b)";
    Regex::new(&format!("({java}|{cpp}|{rust}|{go}|{dotnet}){numbers}")).expect("a valid pattern")
});

pub struct Matcher<'a> {
    /// The names that are matched without their generated numbers, and what is left of each.
    renumbered: HashMap<&'a str, String>,
    /// For the file names that both profiles have, whether the files are known to be one build.
    shared_modules: HashMap<&'a str, bool>,
    /// The file names that have one build ID in both profiles.
    same_binaries: HashSet<&'a str>,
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
        let (mut shared_modules, mut same_binaries) = (HashMap::default(), HashSet::default());
        for (name, old_id) in old {
            if let Some(&new_id) = new.get(name) {
                shared_modules.insert(name, old_id == new_id);
                if old_id.is_some() && old_id == new_id {
                    same_binaries.insert(name);
                }
            }
        }
        let [old, new] = profiles.map(|profile| {
            let with_file =
                |function: &'a Function| Some((&*function.name, function.file.as_deref()?));
            profile.functions.iter().filter_map(with_file).collect::<HashSet<_>>()
        });
        let shared_namesakes = old.intersection(&new).copied().collect();
        let renumbered = renumbered(profiles, &same_binaries);
        Self { renumbered, shared_modules, same_binaries, shared_namesakes }
    }

    /// Whether both profiles have a module of this label, in different builds.
    pub fn was_rebuilt(&self, module: &str) -> bool {
        self.shared_modules.get(module) == Some(&false)
    }

    pub fn identity(&self, profile: &'a Profile, function: &'a Function) -> Identity<'a> {
        let module = &*profile.module_of(function).label;
        let is_same_build = self.shared_modules.get(module);
        let name = match function.name.split_once("+0x") {
            // Code without a symbol is named by its address, which means nothing in another build.
            Some((file, _)) if file.starts_with('[') && is_same_build != Some(&true) => {
                format!("{file}]").into()
            }
            _ => match self.renumbered.get(original(&function.name)) {
                Some(name) if !has_fixed_name(profile, function, &self.same_binaries) => {
                    name.clone().into()
                }
                _ => original(&function.name).into(),
            },
        };
        let is_shared = |file: &&str| self.shared_namesakes.contains(&(&*function.name, *file));
        let file = function.file.as_deref().filter(is_shared);
        Identity { name, module: is_same_build.map(|_| module), file }
    }
}

fn without_generated_numbers(name: &str) -> Cow<'_, str> {
    GENERATED_NUMBERS.replace_all(name, "$1")
}

/// Whether it was compiled into a binary that both profiles have, so that nothing can renumber it.
fn has_fixed_name(profile: &Profile, function: &Function, same_binaries: &HashSet<&str>) -> bool {
    !matches!(function.kind, FrameKind::Jit | FrameKind::Interpreted)
        && same_binaries.contains(&*profile.module_of(function).label)
}

/// Names that differ only in generated numbers count as one function if each profile has one that the
/// other lacks. A name that is missing on one side alone may just have had no samples there, so a
/// function's lambdas are kept apart as long as nothing shows that they were renumbered.
fn renumbered<'a>(
    profiles: [&'a Profile; 2],
    same_binaries: &HashSet<&str>,
) -> HashMap<&'a str, String> {
    let names = profiles.map(|profile| {
        let names = (profile.functions.par_iter())
            .filter(|function| !has_fixed_name(profile, function, same_binaries))
            .map(|function| original(&function.name));
        names.map(|name| (name, without_generated_numbers(name))).collect::<Vec<_>>()
    });
    let mut families = HashMap::<&str, [HashSet<&str>; 2]>::default();
    for (name, family) in names.iter().flatten() {
        if name != family {
            families.entry(family).or_default();
        }
    }
    for (side, names) in names.iter().enumerate() {
        for &(name, ref family) in names {
            if let Some(members) = families.get_mut(&**family) {
                members[side].insert(name);
            }
        }
    }
    let mut renumbered = HashMap::default();
    for (family, [old, new]) in families {
        if !old.is_subset(&new) && !new.is_subset(&old) {
            renumbered.extend(old.union(&new).map(|&name| (name, family.to_owned())));
        }
    }
    renumbered
}

#[cfg(test)]
mod tests {
    #[test]
    fn generated_numbers_are_dropped() {
        for (name, family) in [
            ("A$$Lambda$14/0x00007f3c0c001a30.apply(long)", "A$$Lambda.apply(long)"),
            ("A$$Lambda.0x00007f3c0c001a30.run()", "A$$Lambda.run()"),
            (
                "java.lang.invoke.LambdaForm$MH/0x0000000800c04400.invoke()",
                "java.lang.invoke.LambdaForm$MH.invoke()",
            ),
            ("A.lambda$main$12(long)", "A.lambda$main(long)"),
            (
                "run()::'lambda2'(int)::operator()(int) const",
                "run()::'lambda'(int)::operator()(int) const",
            ),
            ("main::$_11::operator()()", "main::$_::operator()()"),
            ("app::run::{closure#3}::{closure#0}", "app::run::{closure}::{closure}"),
            ("main.serve.func2.1", "main.serve.func"),
            ("solve._omp_fn.4", "solve._omp_fn"),
            ("P+<>c__DisplayClass3_0::<Main>b__1()", "P+<>c__DisplayClass::<Main>b__()"),
            ("sha256.func3x<12>", "sha256.func3x<12>"),
        ] {
            assert_eq!(super::without_generated_numbers(name), family);
        }
    }
}
