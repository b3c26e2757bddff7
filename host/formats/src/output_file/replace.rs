//! Making a file appear whole or not at all.
//!
//! It has no name while it is written, so that not even SIGKILL leaves part of it behind.

use super::place::{Folder, Place};
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags};
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use xunwind_model::text::printable_path;

/// The umask takes its bits away from these.
pub const USUAL_MODE: u32 = 0o666;
pub const PRIVATE_MODE: u32 = 0o600;

/// A file without a name, on the file system of `folder`.
pub fn begin(folder: &Folder, mode: u32) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    match fs::openat(&folder.handle, ".", flags, Mode::from(mode)) {
        Ok(file) => return Ok(file.into()),
        Err(error) => log::debug!("O_TMPFILE failed in {}: {error}", printable_path(&folder.path)),
    }
    // NFS and FAT have no O_TMPFILE.
    let name = temporary_name();
    let file = create(folder, &name, mode)?;
    fs::unlinkat(&folder.handle, name, AtFlags::empty())?;
    Ok(file)
}

/// Gives `file` the permissions of the one that it is to replace. If that is another user's, its
/// permissions can only narrow those that `file` has.
pub fn take_over_permissions(file: &File, place: &Place) -> io::Result<()> {
    let Some(existing) = place.existing().filter(|existing| existing.is_file()) else {
        return Ok(());
    };
    let new = file.metadata()?;
    let is_ours = existing.uid() == new.uid();
    let mode = if is_ours { existing.mode() } else { existing.mode() & new.mode() };
    Ok(fs::fchmod(file, Mode::from(mode))?)
}

/// Puts a file from [`begin`] in its place. Returns the file that is there now, which may be a copy.
pub fn commit(file: File, place: &Place) -> io::Result<File> {
    let (folder, temporary) = (&place.folder.handle, temporary_name());
    let committed = give_name(file, &place.folder, &temporary).and_then(|named| {
        fs::renameat(folder, &temporary, folder, &place.name)?;
        Ok(named)
    });
    if committed.is_err() {
        _ = fs::unlinkat(folder, &temporary, AtFlags::empty());
    }
    committed
}

fn give_name(mut file: File, folder: &Folder, name: &str) -> io::Result<File> {
    let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
    match fs::linkat(CWD, descriptor, &folder.handle, name, AtFlags::SYMLINK_FOLLOW) {
        Ok(()) => return Ok(file),
        Err(error) => log::debug!("linkat failed, so the output is copied: {error}"),
    }
    // A file that was unlinked cannot be given a name again, unless it came from O_TMPFILE.
    let mut copy = create(folder, name, PRIVATE_MODE)?;
    // FAT has no permissions to set.
    if let Err(error) = copy.set_permissions(file.metadata()?.permissions()) {
        log::debug!("cannot set the output's permissions: {error}");
    }
    file.rewind()?;
    io::copy(&mut file, &mut copy)?;
    Ok(copy)
}

fn create(folder: &Folder, name: &str, mode: u32) -> io::Result<File> {
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::RDWR | OFlags::CLOEXEC;
    Ok(fs::openat(&folder.handle, name, flags, Mode::from(mode))?.into())
}

fn temporary_name() -> String {
    format!(".xunwind-{:016x}", fastrand::u64(..))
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
        commit(file, &Place::of(&folder.path().join("out")).unwrap()).unwrap();
        assert_eq!(std::fs::read(folder.path().join("out")).unwrap(), b"whole");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
