//! Opening a binary's DWARF, with the supplementary and split files that the locator finds for it.

use crate::images::{Binary, Locator};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use xunwind_debuginfo::dwarf::{Files, SplitFileFinder};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::text::printable_path;

pub use xunwind_debuginfo::dwarf::{DebugInfo, Detail};

/// Lets threads that need the same file share out its sections, rather than wait for one of them.
pub(super) fn help_to_open(binary: &Binary, detail: Detail) {
    if let Some(file) = binary.file_with(".debug_info") {
        detail.prepare_unclaimed(file, binary.locator.paths.cache.as_ref());
    }
}

pub(super) fn open(binary: &Binary, detail: Detail) -> Option<DebugInfo> {
    let debug = binary.file_with(".debug_info")?.clone();
    let supplement = binary.locator.supplement(&debug);
    let finder = SplitFiles {
        locator: binary.locator.clone(),
        binary: binary.file.clone(),
        recorded_path: binary.recorded_path.clone(),
    };
    let cache = binary.locator.paths.cache.clone();
    Some(DebugInfo::new(Files::new(debug, supplement, Box::new(finder), detail, cache)))
}

struct SplitFiles {
    locator: Arc<Locator>,
    binary: Arc<ElfFile>,
    /// The binary's path in the recording.
    recorded_path: PathBuf,
}

impl SplitFileFinder for SplitFiles {
    fn package_paths(&self) -> Vec<PathBuf> {
        self.locator.split_paths(&self.recorded_path.with_added_extension("dwp"), &self.binary)
    }

    fn dwo_paths(&self, compiled_path: &Path) -> Vec<PathBuf> {
        self.locator.split_paths(compiled_path, &self.binary)
    }

    fn report_missing(&self) {
        self.locator.warnings.add(format!(
            "{} lacks inlined frames and types where its .dwo files are missing or of another \
             build: give their folder to --binaries",
            printable_path(&self.recorded_path)
        ));
    }
}
