//! Telling the user's own code from that of the system, the toolchain and installed packages.

use super::names::{bare, is_in_word};
use super::{Frame, Module, Profile};
use foldhash::{HashMap, HashSet};
use xunwind_engine::runtimes::jit_runtime_in;

/// Where toolchains and package managers keep sources.
const LIBRARY_PREFIXES: [&str; 8] = [
    "/usr/lib/",
    "/usr/local/include/",
    "/usr/local/lib/",
    "/rust/deps/",
    "../sysdeps/",
    "node:",
    "<frozen ",
    "/usr/share/go",
];
const LIBRARY_FOLDERS: [&str; 15] = [
    "/include/c++/",
    "/usr/include/",
    "-linux-gnu/include/",
    "/lib/gcc",
    "/lib/clang/",
    "/rustc/",
    "/rustlib/src/",
    "/registry/src/",
    "/.cargo/git/",
    "/usr/local/go/",
    "/pkg/mod/",
    "/lib/python3",
    "/site-packages/",
    "/dist-packages/",
    "/node_modules/",
];

/// Where installed shared libraries lie, and the names of those that may lie anywhere.
const SYSTEM_FOLDERS: [&str; 5] = ["/lib/", "/lib64/", "/usr/lib", "/system/", "/apex/"];
const SYSTEM_LIBRARIES: [&str; 7] =
    ["libc.so", "libc-", "libm.so", "ld-", "libpthread", "libstdc++", "libgcc_s"];

/// How the names of runtimes' functions begin.
const RUNTIME_NAMES: [&str; 18] = [
    "runtime.",
    "runtime/",
    "internal/",
    "syscall.",
    "java.",
    "javax.",
    "jdk.",
    "sun.",
    "System.",
    "Interpreter",
    "call_stub",
    "StubRoutines",
    "Builtin:",
    "BytecodeHandler:",
    "Stub:",
    "RegExp:",
    "[generated code",
    "_start",
];

/// The namespaces and crates of standard libraries.
const STANDARD_NAMESPACES: [&str; 5] = ["std", "core", "alloc", "hashbrown", "boost"];

/// Which source files are the user's own.
#[derive(Clone, Debug, Default)]
pub enum OwnCode {
    #[default]
    AllButLibraries,
    /// Those whose paths contain one of these.
    Matching(Vec<String>),
}

impl OwnCode {
    pub fn has_file(&self, file: &str) -> bool {
        match self {
            Self::AllButLibraries => {
                !LIBRARY_PREFIXES.iter().any(|prefix| file.starts_with(prefix))
                    && !LIBRARY_FOLDERS.iter().any(|folder| file.contains(folder))
            }
            Self::Matching(parts) => parts.iter().any(|part| file.contains(part)),
        }
    }

    /// By function, whether any of its frames is the user's own.
    pub fn functions(&self, profile: &Profile) -> Vec<bool> {
        let mut is_own = vec![false; profile.functions.len()];
        let mut is_own_frame = self.frame_test(profile);
        for frame in &profile.frames {
            let function = frame.function as usize;
            if !is_own[function] {
                is_own[function] = is_own_frame(frame);
            }
        }
        is_own
    }

    /// Returns a test of whether a frame is the user's own. A frame without a source line is judged
    /// by the names of its function and its module.
    pub(super) fn frame_test<'a>(&'a self, profile: &'a Profile) -> impl FnMut(&'a Frame) -> bool {
        let (mut files, mut names) = (HashMap::default(), HashMap::default());
        let is_system: Vec<_> = profile.modules.iter().map(is_system_module).collect();
        move |frame| {
            let function = &profile.functions[frame.function as usize];
            let module = profile.module_of(function);
            let file = frame.line.as_ref().map(|line| &*line.file);
            let has_file =
                file.map(|file| *files.entry(file).or_insert_with(|| self.has_file(file)));
            if let Self::Matching(_) = self {
                return has_file.unwrap_or_else(|| {
                    self.has_file(&function.name) || self.has_file(&module.name)
                });
            }
            let has_own_name = || !is_library_name(&function.name, &module.registry_crates);
            !is_system[function.module as usize]
                && !is_runtime_name(&function.name)
                && has_file
                    .unwrap_or_else(|| *names.entry(frame.function).or_insert_with(has_own_name))
        }
    }
}

fn is_system_module(module: &Module) -> bool {
    let (path, name) = (&*module.name, module.source.short_name());
    let is_installed = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
        || SYSTEM_LIBRARIES.iter().any(|start| name.starts_with(start))
        || path.contains("-packages/");
    if module.source.is_jit {
        return false;
    }
    let is_system_library = is_installed && name.contains(".so");
    module.source.is_kernel()
        || path.starts_with('[')
        || is_system_library
        || jit_runtime_in(name).is_some()
}

fn is_runtime_name(name: &str) -> bool {
    RUNTIME_NAMES.iter().any(|start| {
        let Some(rest) = name.strip_prefix(start) else { return false };
        // `Interpreter` is HotSpot's, but `Interpreter::run` is not.
        rest.is_empty() || start.ends_with(['.', '/', ':']) || rest.starts_with([' ', ']', '+'])
    })
}

/// For Rust's `<Type as Trait>::method`, both the type and the trait must be a library's.
fn is_library_name(name: &str, crates: &HashSet<String>) -> bool {
    let is_library = |root: &str| {
        STANDARD_NAMESPACES.contains(&root) || root.starts_with("__") || crates.contains(root)
    };
    let bare = bare(name);
    let paths = if bare.starts_with('<') {
        name.split(" as ").collect()
    } else {
        // A C++ name may begin with its return type.
        let qualified = bare.rsplit(' ').find(|word| word.contains("::"));
        vec![qualified.unwrap_or(&bare)]
    };
    paths.iter().all(|path| {
        let path = path.trim_start_matches(['<', '&', '*', '[', '(']);
        let path = ["mut ", "const ", "dyn "]
            .iter()
            .find_map(|word| path.strip_prefix(word))
            .unwrap_or(path);
        let (root, rest) = path.split_at(path.len() - path.trim_start_matches(is_in_word).len());
        // A primitive type or a type parameter belongs to nobody.
        if rest.starts_with("::") {
            is_library(root)
        } else {
            name.starts_with('<') || root.starts_with("__")
        }
    })
}

/// The crates that Cargo fetched for a Rust program. Even without debug information, its constants
/// hold the places of their panics: `.../registry/src/INDEX/NAME-VERSION/src/lib.rs`.
pub(super) fn registry_crates(constants: &[u8]) -> HashSet<String> {
    const FOLDER: &[u8] = b"/registry/src/";
    let crate_at = |start: usize| {
        let rest = &constants[start + FOLDER.len()..];
        let package = rest[..rest.len().min(256)].split(|&byte| byte == b'/').nth(1)?;
        let package = str::from_utf8(package).ok()?;
        let (name, _) = package[..package.find('.')?].rsplit_once('-')?;
        Some(name.replace('-', "_"))
    };
    memchr::memmem::find_iter(constants, FOLDER).filter_map(crate_at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_lines_a_name_tells_whose_code_it_is() {
        let crates = registry_crates(
            b"x/.cargo/registry/src/index-1f/rayon-core-1.12.1/src/job.rsy/registry/src/",
        );
        assert_eq!(Vec::from_iter(&crates), ["rayon_core"]);
        for (name, is_library) in [
            ("rayon_core::join::join_context::<app::main::{closure#0}>", true),
            ("<rayon_core::job::StackJob<L,F,R> as rayon_core::job::Job>::execute", true),
            ("<&mut F as core::ops::function::FnMut<A>>::call_mut", true),
            ("void std::__sort<app::Item*>(app::Item*, app::Item*)", true),
            ("__rust_alloc", true),
            ("<app::Value as core::clone::Clone>::clone", false),
            ("<alloc::vec::Vec<T> as app::Render>::render", false),
            ("std::string app::name<int>(std::vector<int>)", false),
            ("parse", false),
        ] {
            assert_eq!(is_library_name(name, &crates), is_library, "{name}");
        }
        assert!(is_runtime_name("runtime.mallocgc") && !is_runtime_name("Interpreter::run()"));
    }
}
