//! Finding the kernel's image and its modules.

use super::debug_files::DEBUG_FOLDER;
use super::locate::{Attempt, first_match, log_passed_over};
use super::module::Module;
use super::{FileKind, Locator, Missing};
use std::path::{Path, PathBuf};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::build_id::BuildId;

impl Locator {
    /// `--vmlinux`, or else an image in one of the usual places that has the recorded build id.
    pub fn vmlinux(&self, id: Option<&BuildId>) -> Result<ElfFile, Missing> {
        if let Some(path) = &self.paths.vmlinux {
            return first_match([Attempt { path: path.clone(), file: self.open(path) }], id);
        }
        let mut usual = vec!["/boot/vmlinux".to_owned()];
        if let Some(release) = &self.attachments.kernel_release {
            usual.extend([
                format!("{DEBUG_FOLDER}/boot/vmlinux-{release}"),
                format!("{DEBUG_FOLDER}/boot/vmlinux-{release}.debug"),
                format!("{DEBUG_FOLDER}/lib/modules/{release}/vmlinux"),
                format!("/lib/modules/{release}/build/vmlinux"),
                format!("/boot/vmlinux-{release}"),
            ]);
        }
        let usual = usual.iter().flat_map(|path| self.local_paths(Path::new(path)));
        id.and_then(|id| self.with_symbols(id, usual.collect())).ok_or(Missing::NotFound)
    }

    /// A module's `.ko` file. Without a build id, only the sysroot's is trusted.
    pub fn kernel_module(&self, module: &Module) -> Option<ElfFile> {
        let recorded = module.path.strip_prefix("/").ok();
        let installed = recorded.and_then(|_| self.local_path(&module.path));
        let Some(id) = module.build_id() else {
            if self.paths.symfs.is_empty() {
                return None;
            }
            return self.try_open(&installed?);
        };
        let mut paths = Vec::from_iter(installed);
        if let Some(recorded) = recorded {
            let is_uncompressed = recorded.extension().is_some_and(|ending| ending == "ko");
            let name = if is_uncompressed { recorded.into() } else { recorded.with_extension("") };
            let mirrored = Path::new(DEBUG_FOLDER).join(name);
            let debug_files = [mirrored.with_added_extension("debug"), mirrored];
            paths.extend(debug_files.iter().flat_map(|path| self.local_paths(path)));
            paths.extend(self.index().named(recorded.file_name()));
        }
        self.with_symbols(id, paths)
    }

    /// A file of this build that has a symbol table. The `usual` places are tried first.
    fn with_symbols(&self, id: &BuildId, usual: Vec<PathBuf>) -> Option<ElfFile> {
        for path in usual.into_iter().chain(self.by_build_id(id)) {
            let Some(file) = self.try_open(&path) else { continue };
            if !file.is_build(id) {
                log_passed_over(&path, "it is another build");
            } else if file.section(".symtab").is_none() {
                log_passed_over(&path, "it has no symbol table");
            } else {
                return Some(file);
            }
        }
        self.fetch(id, FileKind::DebugInfo)
    }
}
