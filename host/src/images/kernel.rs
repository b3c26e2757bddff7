//! Finding the kernel's image and its modules.

use super::debug_files::DEBUG_FOLDER;
use super::locate::first_match;
use super::module::Module;
use super::{FileKind, Locator, Missing};
use std::path::{Path, PathBuf};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_model::build_id::BuildId;

impl Locator {
    /// `--vmlinux`, or else an image in one of the usual places that has the recorded build id.
    pub fn vmlinux(&self, id: Option<&BuildId>) -> Result<ElfFile, Missing> {
        if let Some(path) = &self.paths.vmlinux {
            return first_match([(self.open(path), path.clone())], id);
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
            return self.open(&installed.filter(|_| !self.paths.symfs.is_empty())?).ok();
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

    fn with_symbols(&self, id: &BuildId, usual: Vec<PathBuf>) -> Option<ElfFile> {
        let paths = usual.into_iter().chain(self.by_build_id(id));
        let mut files = paths.filter_map(|path| self.open(&path).ok());
        let found = files.find(|file| file.is_build(id) && file.section(".symtab").is_some());
        found.or_else(|| self.fetch(id, FileKind::DebugInfo))
    }
}
