//! What the user chooses about unwinding and naming.

use crate::images::SearchPaths;
use crate::symbols::SymbolOptions;
use xunwind_debuginfo::dwarf::Detail;

/// A stack dump of the largest size holds about this many frames at most.
pub const DEFAULT_MAX_DEPTH: usize = 8192;

#[derive(Clone, Debug)]
pub struct Settings {
    pub paths: SearchPaths,
    /// The architecture of an input that does not name its own.
    pub arch: Option<String>,
    /// The executable of a core file that does not name it, or names it wrongly.
    pub program: Option<std::path::PathBuf>,
    pub symbols: SymbolOptions,
    /// `None` leaves it to the kind of input.
    pub max_depth: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            paths: SearchPaths::default(),
            arch: None,
            program: None,
            symbols: SymbolOptions {
                inline: true,
                demangle: true,
                qualify: true,
                detail: Detail::Functions,
            },
            max_depth: None,
        }
    }
}
