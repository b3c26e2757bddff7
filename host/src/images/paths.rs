//! The places that the user names.

use crate::sources::archive::Archive;
use crate::text::printable_path;
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;

/// Where to look for binaries and symbols.
#[derive(Clone, Debug, Default)]
pub struct SearchPaths {
    /// A copy of the recorded machine's files.
    pub symfs: Option<PathBuf>,
    /// Whether that copy has all the files in one folder.
    pub is_symfs_flat: bool,
    /// perf's build-id cache, or a tarball of `perf archive`. By default, `.debug` in the sysroot
    /// and in the home folder.
    pub buildid_dir: Option<PathBuf>,
    /// Folders of binaries and debug files, in any layout.
    pub binaries: Vec<PathBuf>,
    /// The recorded machine's `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    /// The recorded kernel's image.
    pub vmlinux: Option<PathBuf>,
    /// The URLs of debuginfod servers, which are asked for what is found nowhere else.
    #[cfg_attr(not(feature = "debuginfod"), allow(dead_code))]
    pub debuginfod: Vec<String>,
}

impl SearchPaths {
    /// A mistyped path would otherwise show only as missing symbols. Returns a warning, if any.
    pub fn check(&self) -> Result<Option<String>> {
        let check = |path: &Option<PathBuf>, flag: &str, is_folder: bool| {
            let Some(path) = path else { return Ok(()) };
            let name = printable_path(path);
            let found = path.metadata().with_context(|| format!("{flag} {name}"))?;
            let wanted = if is_folder { "a folder" } else { "a file" };
            ensure!(found.is_dir() == is_folder, "{flag} {name}: not {wanted}");
            Ok(())
        };
        for path in &self.binaries {
            path.metadata().with_context(|| format!("--binaries {}", printable_path(path)))?;
        }
        check(&self.symfs, "--symfs", true)?;
        check(&self.kallsyms, "--kallsyms", false)?;
        check(&self.vmlinux, "--vmlinux", false)?;
        if let Some(path) = self.buildid_dir.as_ref().filter(|path| path.is_file()) {
            let name = printable_path(path);
            ensure!(Archive::is_one(path), "--buildid-dir {name}: neither a folder nor a tarball");
            return Ok(None);
        }
        // A cache need not exist yet.
        Ok(check(&self.buildid_dir, "--buildid-dir", true).err().map(|error| format!("{error:#}")))
    }
}
