//! What a caller can choose.

use crate::arguments::{path, sized};
use crate::error::{Failure, Result};
use std::ffi::c_char;
use std::path::Path;
use xunwind::Options;

/// Look up source lines.
pub const XUNWIND_SOURCE_LINES: usize = 1;
/// Do not look up inlined frames.
pub const XUNWIND_NO_INLINE: usize = 2;
/// Leave C++ and Rust names mangled.
pub const XUNWIND_NO_DEMANGLE: usize = 4;
/// Read no registry, and load no plugin that is not linked in.
pub const XUNWIND_BUILT_IN_PLUGINS: usize = 8;

const KNOWN_FLAGS: usize =
    XUNWIND_SOURCE_LINES | XUNWIND_NO_INLINE | XUNWIND_NO_DEMANGLE | XUNWIND_BUILT_IN_PLUGINS;

/// Where files are found, and how much is worked out. A zero field, or NULL for the whole structure,
/// gives the default.
#[repr(C)]
pub struct xunwind_options {
    /// `sizeof(xunwind_options)`.
    pub type_size: usize,
    /// `XUNWIND_SOURCE_LINES` and the like, joined with `|`.
    pub flags: usize,
    /// Stacks end at this many frames, not counting inlined ones.
    pub max_stack: usize,
    /// A folder that holds the recorded machine's files.
    pub symfs: *const c_char,
    /// A build-id cache to use instead of `~/.debug`.
    pub buildid_dir: *const c_char,
    /// A folder of binaries and debug files in any layout, which are matched by build id.
    pub binaries: *const c_char,
    /// The program of a core file that does not name it.
    pub exe: *const c_char,
    /// The only registry to take plugins from.
    pub registry: *const c_char,
}

type SetPath<'a> = fn(Options, &'a Path) -> Options;

/// `given` is NULL, or valid with all its strings.
pub unsafe fn read(given: *const xunwind_options) -> Result<Options> {
    let mut options = Options::default();
    if given.is_null() {
        return Ok(options);
    }
    // SAFETY: the caller gives a valid structure.
    let given = unsafe { sized(given, "options") }?;
    if given.flags & !KNOWN_FLAGS != 0 {
        let message = format!("options.flags has unknown bits: {:#x}", given.flags & !KNOWN_FLAGS);
        return Err(Failure::invalid_input(message));
    }
    let has = |flag| given.flags & flag != 0;
    options = options.source_lines(has(XUNWIND_SOURCE_LINES));
    options = options.inline(!has(XUNWIND_NO_INLINE)).demangle(!has(XUNWIND_NO_DEMANGLE));
    if has(XUNWIND_BUILT_IN_PLUGINS) {
        options = options.built_in_plugins();
    }
    if given.max_stack != 0 {
        options = options.max_stack(given.max_stack);
    }
    let paths: [(_, SetPath<'_>); _] = [
        (given.symfs, Options::symfs),
        (given.buildid_dir, Options::buildid_dir),
        (given.binaries, Options::binaries),
        (given.exe, Options::exe),
        (given.registry, Options::registry),
    ];
    for (text, set) in paths {
        // SAFETY: the caller gives valid strings.
        if let Some(path) = unsafe { path(text) } {
            options = set(options, path);
        }
    }
    Ok(options)
}
