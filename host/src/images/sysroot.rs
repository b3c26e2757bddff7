//! Following a recorded path inside a copy of the recorded machine's files.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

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
