//! Telling the user's own code from that of the system, the toolchain and installed packages.

use super::{Frame, FrameKind, Function, Profile};
use foldhash::HashMap;

/// Where toolchains and package managers keep sources.
const LIBRARY_PREFIXES: [&str; 9] = [
    "/usr/lib/",
    "/usr/local/include/",
    "/usr/local/lib/",
    "/rust/deps/",
    "../sysdeps/",
    "library/",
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

/// Where installed shared libraries lie.
const SYSTEM_FOLDERS: [&str; 5] = ["/lib/", "/lib64/", "/usr/lib", "/system/", "/apex/"];

/// How the names of runtimes and standard libraries begin, for code without source lines.
const LIBRARY_NAMES: [&str; 20] = [
    "std::",
    "core::",
    "alloc::",
    "__",
    "_start",
    "_dl_",
    "runtime.",
    "runtime/",
    "internal/",
    "syscall.",
    "java.",
    "javax.",
    "jdk.",
    "sun.",
    "v8::",
    "node::",
    "Builtins_",
    "Builtin:",
    "System.",
    "[",
];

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

    /// Returns a test for the profile's frames.
    pub(super) fn judge<'a>(&'a self, profile: &'a Profile) -> impl FnMut(&'a Frame) -> bool {
        let (mut files, mut functions) = (HashMap::default(), vec![None; profile.functions.len()]);
        move |frame| {
            let function = &profile.functions[frame.function as usize];
            let file = frame.line.as_ref().map(|line| &*line.file);
            let has_file =
                file.map(|file| *files.entry(file).or_insert_with(|| self.has_file(file)));
            match self {
                Self::Matching(_) => has_file.unwrap_or_else(|| {
                    self.has_file(&function.name)
                        || self.has_file(&profile.module_of(function).name)
                }),
                Self::AllButLibraries => {
                    let is_library = functions[frame.function as usize]
                        .get_or_insert_with(|| is_library(profile, function));
                    !*is_library && has_file != Some(false)
                }
            }
        }
    }
}

fn is_library(profile: &Profile, function: &Function) -> bool {
    let module = &profile.module_of(function).name;
    let is_installed = SYSTEM_FOLDERS.iter().any(|folder| module.starts_with(folder))
        && module.contains(".so")
        || module.starts_with('[');
    let has_library_name = LIBRARY_NAMES.iter().any(|start| function.name.starts_with(start));
    match function.kind {
        FrameKind::Kernel | FrameKind::Interpreter => true,
        FrameKind::Interpreted => false,
        FrameKind::Jit => has_library_name,
        _ => is_installed || has_library_name,
    }
}
