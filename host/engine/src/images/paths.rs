//! Where files are looked for, and by what means.

use super::sysroot::Sysroot;
use super::{Containers, LocalSystem};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use xunwind_debuginfo::cache::Cache;
use xunwind_model::text::printable_path;

/// Where to look for binaries and symbols.
#[derive(Clone, Debug, Default)]
pub struct SearchPaths {
    /// Copies of the recorded machine's files, in the order in which they are tried.
    pub symfs: Vec<Sysroot>,
    /// perf's build-id cache, or a tarball of `perf archive`. By default, `.debug` in the sysroot
    /// and in the home folder.
    pub buildid_dir: Option<PathBuf>,
    /// Folders of binaries and debug files, in any layout.
    pub binaries: Vec<PathBuf>,
    /// The recorded machine's `/proc/kallsyms`.
    pub kallsyms: Option<PathBuf>,
    /// The recorded kernel's image.
    pub vmlinux: Option<PathBuf>,
    /// debuginfod servers, which are asked for what is found nowhere else: the words of a
    /// `DEBUGINFOD_URLS`.
    pub debuginfod: Vec<String>,
    /// Keeps what is slow to work out from a debug file. Without it, nothing is written.
    pub cache: Option<Cache>,
    /// Without it, only plain files are found.
    pub containers: Option<&'static dyn Containers>,
    /// Without it, no recorded process is taken to be running still.
    pub local_system: Option<&'static dyn LocalSystem>,
}

impl SearchPaths {
    /// A mistyped path would otherwise show only as missing symbols. Returns a warning, if any.
    pub fn check(&self) -> Result<Option<String>> {
        for path in &self.binaries {
            path.metadata().with_context(|| format!("--binaries {}", printable_path(path)))?;
        }
        for root in &self.symfs {
            expect(Kind::Folder, "--symfs", &root.folder)?;
        }
        if let Some(path) = &self.kallsyms {
            expect(Kind::File, "--kallsyms", path)?;
        }
        if let Some(path) = &self.vmlinux {
            expect(Kind::File, "--vmlinux", path)?;
        }
        let Some(cache) = &self.buildid_dir else { return Ok(None) };
        if cache.is_file() {
            let name = printable_path(cache);
            let containers =
                self.containers.with_context(|| format!("--buildid-dir {name}: not a folder"))?;
            ensure!(
                containers.is_tarball(cache),
                "--buildid-dir {name}: neither a folder nor a tarball"
            );
            return Ok(None);
        }
        // A cache need not exist yet, so this is only a warning.
        Ok(expect(Kind::Folder, "--buildid-dir", cache).err().map(|error| format!("{error:#}")))
    }

    /// Whether files may come from elsewhere than their recorded paths, with no build id to find them.
    pub fn has_copies(&self) -> bool {
        !self.symfs.is_empty() || !self.binaries.is_empty()
    }
}

enum Kind {
    File,
    Folder,
}

fn expect(kind: Kind, flag: &str, path: &Path) -> Result<()> {
    let name = printable_path(path);
    let found = path.metadata().with_context(|| format!("{flag} {name}"))?;
    match kind {
        Kind::File => ensure!(!found.is_dir(), "{flag} {name}: not a file"),
        Kind::Folder => ensure!(found.is_dir(), "{flag} {name}: not a folder"),
    }
    Ok(())
}
