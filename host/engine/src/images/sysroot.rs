//! Following a recorded path inside a copy of the recorded machine's files.

use std::ffi::OsString;
use std::fmt;
use std::path::{Component, Path, PathBuf};
use xunwind_model::memo::Memo;
use xunwind_model::text::printable_path;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// How many of a sysroot's entries are tried as the folder that was meant.
const MAX_NEIGHBOURS: usize = 256;

/// A copy of the recorded machine's files.
#[derive(Clone, Debug)]
pub struct Sysroot {
    pub folder: PathBuf,
    pub layout: Layout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Each file is at its recorded path.
    Hierarchy,
    /// All the files are in one folder.
    Flat,
}

impl Sysroot {
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), layout: Layout::Hierarchy }
    }

    /// Where a path of the recorded machine is in it.
    pub fn path_of(&self, recorded: &Path) -> Option<PathBuf> {
        match self.layout {
            // No link can lead out of the real root, so the kernel may follow them.
            Layout::Hierarchy if self.folder == Path::new("/") => Some(self.folder.join(recorded)),
            Layout::Hierarchy => resolve(&self.folder, recorded),
            Layout::Flat => Some(self.folder.join(recorded.file_name()?)),
        }
    }

    /// What may have been meant in its place: the other layout, a subfolder, or its parent.
    fn neighbours(&self) -> Vec<Self> {
        let folder = self.folder.canonicalize().unwrap_or_default();
        // Nobody names `/` by mistake, and its subfolders hold this machine's own files.
        if folder.parent().is_none() {
            return Vec::new();
        }
        let entries = self.folder.read_dir().into_iter().flatten().flatten();
        let mut folders: Vec<_> = entries.map(|entry| entry.path()).collect();
        folders.sort();
        folders.truncate(MAX_NEIGHBOURS);
        folders.retain(|path| path.is_dir());
        if let Some(parent) = folder.parent()
            && parent != Path::new("/")
        {
            folders.push(parent.into());
        }
        let layout = if self.layout == Layout::Flat { Layout::Hierarchy } else { Layout::Flat };
        let around = folders.into_iter().map(|folder| Self { folder, layout: self.layout });
        [Self { layout, ..self.clone() }].into_iter().chain(around).collect()
    }
}

/// As `--symfs` takes it.
impl fmt::Display for Sysroot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = if self.layout == Layout::Flat { ",flat" } else { "" };
        write!(out, "{}{suffix}", printable_path(&self.folder))
    }
}

/// The sysroots one level around those that were given, by the first folder of a recorded path.
#[derive(Default)]
pub struct Neighbours(Memo<Option<OsString>, Vec<Sysroot>>);

impl Neighbours {
    /// Those that have a file for a recorded path, each with that file.
    pub fn having(&self, given: &[Sysroot], recorded: &Path) -> Vec<(&Sysroot, PathBuf)> {
        // Most are ruled out once for all the paths that start with the same folder.
        let top = steps(recorded).pop();
        let has_top = |root: &Sysroot| {
            root.layout == Layout::Flat
                || top.as_ref().is_some_and(|top| root.folder.join(top).symlink_metadata().is_ok())
        };
        let list = || given.iter().flat_map(Sysroot::neighbours).filter(has_top).collect();
        let roots = self.0.get(top.clone(), list).iter();
        let files = roots.filter_map(|root| Some((root, root.path_of(recorded)?)));
        files.filter(|(_, path)| path.is_file()).collect()
    }
}

/// Where `path` leads if `root` is the root: neither `..` nor an absolute link gets out of it.
/// `None` for links without end.
pub fn resolve(root: &Path, path: &Path) -> Option<PathBuf> {
    let mut inside = PathBuf::new();
    let mut remaining = steps(path);
    let mut links = 0;
    while let Some(step) = remaining.pop() {
        if step == ".." {
            inside.pop();
            continue;
        }
        let Ok(target) = root.join(&inside).join(&step).read_link() else {
            inside.push(step);
            continue;
        };
        links += 1;
        if links > MAX_LINKS {
            return None;
        }
        if target.has_root() {
            inside.clear();
        }
        remaining.extend(steps(&target));
    }
    Some(root.join(inside))
}

/// The path's names, last first.
fn steps(path: &Path) -> Vec<OsString> {
    let named = |part: &Component<'_>| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().filter(named).rev().map(|part| part.as_os_str().into()).collect()
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    #[test]
    fn links_and_parents_stay_inside() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        std::fs::create_dir_all(root.join("usr/lib")).unwrap();
        symlink("/usr/lib", root.join("lib")).unwrap();
        symlink("../../../../etc/x", root.join("usr/lib/up")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        let resolved = |path| resolve(root, Path::new(path));
        assert_eq!(resolved("/lib/libc.so"), Some(root.join("usr/lib/libc.so")));
        assert_eq!(resolved("/lib/up"), Some(root.join("etc/x")));
        assert_eq!(resolved("/../../lib/../bin/sh"), Some(root.join("usr/bin/sh")));
        assert_eq!(resolved("/loop/x"), None);
    }
}
