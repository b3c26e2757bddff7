//! Making a file appear whole or not at all.
//!
//! It has no name while it is written, so that not even SIGKILL leaves part of it behind.

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The umask takes its bits away from these.
pub const USUAL_MODE: u32 = 0o666;
pub const PRIVATE_MODE: u32 = 0o600;

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file without a name, on the file system of `path`.
pub fn begin(path: &Path, mode: u32) -> io::Result<File> {
    let (folder, flags) = (folder_of(path), OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC);
    match rustix::fs::open(folder, flags, Mode::from(mode)) {
        Ok(file) => Ok(file.into()),
        // NFS and FAT have no O_TMPFILE. The error would name a file that the user never sees.
        Err(_) => tempfile::tempfile_in(folder).map_err(|error| error.kind().into()),
    }
}

/// Puts a file from [`begin`] in the place of `path`, whose permissions it takes over.
/// `mode` is the one that it was begun with.
pub fn commit(mut file: &File, path: &Path, mode: u32) -> io::Result<()> {
    let (folder, mut builder) = (folder_of(path), tempfile::Builder::new());
    builder.prefix(".xunwind-");
    let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
    let link =
        |name: &Path| Ok(rustix::fs::linkat(CWD, &descriptor, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
    let temporary = match builder.make_in(folder, link) {
        Ok(linked) => linked.into_temp_path(),
        // Only a file from O_TMPFILE can be given a name.
        Err(_) => {
            let mut copy = builder.permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
            file.rewind()?;
            io::copy(&mut file, copy.as_file_mut())?;
            copy.into_temp_path()
        }
    };
    if let Ok(existing) = path.metadata() {
        std::fs::set_permissions(&temporary, existing.permissions())?;
    }
    temporary.persist(path).map_err(|failure| failure.error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    #[test]
    fn a_file_that_cannot_be_linked_is_copied() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = tempfile::NamedTempFile::new_in(&folder).unwrap().into_file();
        file.write_all(b"whole").unwrap();
        commit(&file, &folder.path().join("out"), USUAL_MODE).unwrap();
        assert_eq!(std::fs::read(folder.path().join("out")).unwrap(), b"whole");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
