//! Telling the user's own code from that of the system, the toolchain and installed packages.

use super::names::{bare, is_in_word, outline};
use super::{Frame, Module, Profile};
use foldhash::{HashMap, HashSet};
use std::ops::Range;
use xunwind_engine::processes;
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
const LIBRARY_FOLDERS: [&str; 16] = [
    "/include/c++/",
    "/usr/include/",
    "-linux-gnu/include/",
    "/lib/gcc",
    "/lib/clang/",
    "/rustc/",
    "/rustlib/src/",
    "/usr/share/cargo/registry/",
    "/git/checkouts/",
    "/.cargo/git/",
    "/usr/local/go/",
    "/pkg/mod/",
    "/lib/python3",
    "/site-packages/",
    "/dist-packages/",
    "/node_modules/",
];

/// It has a folder for each index, and those have the packages.
const CARGO_REGISTRY: &str = "/registry/src/";

/// What `cargo run` and `cargo bench` start besides the user's program.
const RUST_TOOLS: [&str; 4] = ["cargo", "rustc", "rustdoc", "rustup"];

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
const STANDARD_NAMESPACES: [&str; 2] = ["std", "boost"];
/// In C++, these are anybody's to take.
const STANDARD_CRATES: [&str; 3] = ["core", "alloc", "hashbrown"];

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
            Self::AllButLibraries => library_package(file).is_none(),
            Self::Matching(texts) => {
                let package = library_package(file);
                // `src/` is in the paths of libraries too, and so may the user's home be. So a
                // library counts only if the text reaches into the name of its package.
                let counts = |start: usize, text: &str| match &package {
                    Some(name) => start < name.end && name.start < start + text.len(),
                    None => true,
                };
                let matches = |text: &String| {
                    file.match_indices(text.as_str()).any(|(start, _)| counts(start, text))
                };
                texts.iter().any(matches)
            }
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
        let is_system: Vec<_> = profile.modules.iter().map(Module::is_system).collect();
        move |frame| {
            let function = &profile.functions[frame.function as usize];
            let module = profile.module_of(function);
            let file = frame.line.as_ref().map(|line| &*line.file);
            let has_file =
                file.map(|file| *files.entry(file).or_insert_with(|| self.has_file(file)));
            if let Self::Matching(_) = self {
                return has_file.unwrap_or_else(|| {
                    let is_ours = || !is_library_name(&function.name, &module.registry_crates);
                    self.has_file(&function.name)
                        || (self.has_file(&module.name)
                            && *names.entry(frame.function).or_insert_with(is_ours))
                });
            }
            let has_own_name = || !is_library_name(&function.name, &module.registry_crates);
            // A method has its class before it. The JVM's stubs have neither that nor a line.
            let is_stub = module.source.language().is_some()
                && file.is_none()
                && !function.name.contains('.');
            !is_system[function.module as usize]
                && !is_stub
                && !is_runtime_name(&function.name)
                && has_file
                    .unwrap_or_else(|| *names.entry(frame.function).or_insert_with(has_own_name))
        }
    }
}

/// If the path is in a toolchain or an installed package, where it has that package's name.
fn library_package(path: &str) -> Option<Range<usize>> {
    let prefixes = LIBRARY_PREFIXES.iter().filter(|prefix| path.starts_with(**prefix));
    let folders =
        LIBRARY_FOLDERS.iter().filter_map(|folder| Some(path.rfind(folder)? + folder.len()));
    // A project may be called `registry` too, so the folders below must be named as Cargo does.
    let crates = path.match_indices(CARGO_REGISTRY).filter_map(|(start, _)| {
        let (_index, rest) = path[start + CARGO_REGISTRY.len()..].split_once('/')?;
        crate_name(rest.split_once('/')?.0).map(|_| path.len() - rest.len())
    });
    let start = prefixes.map(|prefix| prefix.len()).chain(folders).chain(crates).max()?;
    Some(start..path[start..].find('/').map_or(path.len(), |end| start + end))
}

/// The name in a folder's `NAME-VERSION`.
fn crate_name(folder: &str) -> Option<&str> {
    let (name, major) = folder.split_once('.')?.0.rsplit_once('-')?;
    major.parse::<u64>().is_ok().then_some(name)
}

impl Module {
    /// Whether it belongs to the system, a toolchain or a runtime.
    pub fn is_system(&self) -> bool {
        is_system(&self.source)
    }
}

fn is_system(module: &processes::Module) -> bool {
    if module.is_jit || module.language().is_some() {
        return false;
    }
    let (path, name) = (&*module.name, module.short_name());
    let is_installed = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
        || SYSTEM_LIBRARIES.iter().any(|start| name.starts_with(start))
        || path.contains("-packages/");
    let is_system_library = is_installed && name.contains(".so");
    // Somebody who works on cargo runs it from its target folder, which is not called `bin`.
    let is_rust_tool = path.contains("rustup/toolchains/")
        || (RUST_TOOLS.contains(&name) && path.contains("/bin/"));
    module.is_kernel()
        || path.starts_with('[')
        || is_system_library
        || is_rust_tool
        || jit_runtime_in(name).is_some()
}

/// Whether a frame outside a profile is the user's own, by its source file or else by its name.
pub fn is_own_frame(module: &processes::Module, name: &str, file: Option<&str>) -> bool {
    let has_own_name = || !is_library_name(name, &HashSet::default());
    !is_system(module)
        && !is_runtime_name(name)
        && file.map_or_else(has_own_name, |file| library_package(file).is_none())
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
    let is_crate = |root: &str| STANDARD_CRATES.contains(&root) || crates.contains(root);
    let is_library = |root: &str| {
        STANDARD_NAMESPACES.contains(&root)
            || root.starts_with("__")
            || (is_crate(root) && !has_parameter_list(name))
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

/// A demangled C++ name has one, and a Rust name has parentheses only inside angle brackets.
fn has_parameter_list(name: &str) -> bool {
    let without_clone_suffix = name.split(" (.").next().unwrap_or(name);
    !name.starts_with('<') && outline(without_clone_suffix, 0).contains('(')
}

/// The crates that Cargo fetched for a Rust program. Even without debug information, its constants
/// hold the places of their panics: `.../registry/src/INDEX/NAME-VERSION/src/lib.rs`.
pub(super) fn registry_crates(constants: &[u8]) -> HashSet<String> {
    let crate_at = |start: usize| {
        let rest = &constants[start + CARGO_REGISTRY.len()..];
        let package = rest[..rest.len().min(256)].split(|&byte| byte == b'/').nth(1)?;
        Some(crate_name(str::from_utf8(package).ok()?)?.replace('-', "_"))
    };
    memchr::memmem::find_iter(constants, CARGO_REGISTRY).filter_map(crate_at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_takes_in_a_library_only_if_it_names_its_package() {
        let serde = "/home/me/.cargo/registry/src/index.crates.io-1f/serde-1.0.2/src/de/mod.rs";
        let vector = "/usr/include/c++/12/bits/stl_vector.h";
        for (text, file, is_own) in [
            ("src/", "/home/me/app/src/main.rs", true),
            ("src/", serde, false),
            ("src/de", serde, false),
            ("/home/me", serde, false),
            ("serde", serde, true),
            ("src/", "/rustc/59807616e/library/core/src/slice/mod.rs", false),
            ("include/", vector, false),
            ("/usr/include/boost", "/usr/include/boost/any.hpp", true),
        ] {
            assert_eq!(
                OwnCode::Matching(vec![text.into()]).has_file(file),
                is_own,
                "{text} {file}"
            );
        }
    }

    #[test]
    fn a_project_called_registry_is_not_cargos() {
        for (file, is_own) in [
            ("/svc/registry/src/main.c", true),
            ("/svc/registry/src/store/blob-cache/lru.rs", true),
            ("/svc/registry/src/store/sha-256.c", true),
            ("/cargo/registry/src/index-1f/toml-0.9.0+spec-1.1.0/src/lib.rs", false),
            ("/cargo/registry/src/index-1f/oci-1.0.0/registry/src/lib.rs", false),
        ] {
            assert_eq!(OwnCode::AllButLibraries.has_file(file), is_own, "{file}");
        }
    }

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
            ("core::work()", false),
            ("void alloc::Pool<int>::grow<long>(long) const", false),
            ("core::ptr::drop_in_place<(u8, fn(u8) -> u8)>", true),
            ("core::fmt::write (.llvm.123)", true),
            ("<(A,B) as core::fmt::Debug>::fmt", true),
        ] {
            assert_eq!(is_library_name(name, &crates), is_library, "{name}");
        }
        assert!(is_runtime_name("runtime.mallocgc") && !is_runtime_name("Interpreter::run()"));
    }
}
