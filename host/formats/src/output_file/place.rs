//! Where a file is to be written, with no other user's link deciding that.
//!
//! Root often writes in a user's folder, in which a link may lead to any file of the system. So a
//! path is followed one name at a time, and its folder is held open, which a later link cannot change.

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::Errno;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use xunwind_model::text::printable_path;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
const ROOT_USER: u32 = 0;
/// Gives a handle on a file without opening it for reading or writing.
const UNOPENED: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A name in a folder.
pub struct Place {
    pub folder: Folder,
    pub name: OsString,
    /// Whether it stands for a file that is open already, as `/dev/stdout` and `/dev/fd/3` do.
    pub is_descriptor: bool,
}

pub struct Folder {
    pub handle: File,
    pub path: PathBuf,
}

impl Place {
    /// A link of our own stays, and the place is what it points to. Another user's link is itself
    /// the place.
    pub fn of(path: &Path) -> io::Result<Self> {
        let mut walk = Walk { links: 0, makes_folders: false };
        let mut folder = Folder::start_of(path)?;
        let mut path = path.to_owned();
        loop {
            let (parent, name) = split_name(&path);
            folder = walk.descend(folder, parent).map_err(|error| match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => {
                    let message = format!("there is no folder {}", printable_path(parent));
                    io::Error::new(error.kind(), message)
                }
                _ => error,
            })?;
            let link = match folder.entry(name) {
                Ok(entry) => Link::of(&entry, &folder)?,
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(error) => return Err(error),
            };
            let is_descriptor = matches!(link, Some(Link::OfKernel));
            let Some(Link::Trusted(target)) = link else {
                return Ok(Self { folder, name: name.into(), is_descriptor });
            };
            walk.count_link()?;
            path = target;
        }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path.join(&self.name)
    }

    /// What is there now. That is a link only if the link is not to be followed.
    pub fn existing(&self) -> Option<Metadata> {
        self.open(UNOPENED).ok()?.metadata().ok()
    }

    /// Opens a device, a FIFO or a descriptor. Other files are replaced, never written in place.
    pub fn open_existing(&self) -> io::Result<File> {
        let file = self.open(OFlags::WRONLY | OFlags::APPEND | OFlags::NOCTTY | OFlags::CLOEXEC)?;
        if !self.is_descriptor && file.metadata()?.is_file() {
            return Err(io::Error::other("it was replaced while it was being opened"));
        }
        Ok(file)
    }

    fn open(&self, mut flags: OFlags) -> io::Result<File> {
        flags.set(OFlags::NOFOLLOW, !self.is_descriptor);
        Ok(fs::openat(&self.folder.handle, &self.name, flags, Mode::empty())?.into())
    }
}

impl Folder {
    /// Opens a folder, after making what is missing of it. What is made is closed to other users.
    pub fn make(path: &Path) -> io::Result<Self> {
        Walk { links: 0, makes_folders: true }.descend(Self::start_of(path)?, path)
    }

    /// The working folder may be one that we cannot enter, which matters only to a relative path.
    fn start_of(path: &Path) -> io::Result<Self> {
        let start = if path.has_root() { "/" } else { "." };
        Ok(Self { handle: fs::open(start, UNOPENED, Mode::empty())?.into(), path: start.into() })
    }

    fn entry(&self, name: &OsStr) -> io::Result<File> {
        Ok(fs::openat(&self.handle, name, UNOPENED | OFlags::NOFOLLOW, Mode::empty())?.into())
    }
}

enum Link {
    /// It is ours or the system's, and has this target.
    Trusted(PathBuf),
    Foreign {
        target: PathBuf,
        owner: u32,
    },
    /// One in `/proc`, whose target may have no path.
    OfKernel,
}

impl Link {
    /// `None` if the entry of `folder` is no link.
    fn of(entry: &File, folder: &Folder) -> io::Result<Option<Self>> {
        let status = entry.metadata()?;
        if !status.is_symlink() {
            return Ok(None);
        }
        if fs::fstatfs(entry)?.f_type == fs::PROC_SUPER_MAGIC {
            return Ok(Some(Self::OfKernel));
        }
        let target = OsString::from_vec(fs::readlinkat(entry, "", Vec::new())?.into_bytes()).into();
        // A link with several names may have been given this one by the folder's owner.
        let folder_owner = folder.handle.metadata()?.uid();
        let may_be_planted = status.nlink() > 1 && is_trusted(status.uid());
        let owner = if may_be_planted { folder_owner } else { status.uid() };
        Ok(Some(if is_trusted(owner) {
            Self::Trusted(target)
        } else {
            Self::Foreign { target, owner }
        }))
    }
}

/// In a user namespace, the system's files have another owner than root.
fn is_trusted(user: u32) -> bool {
    [ROOT_USER, rustix::process::geteuid().as_raw()].contains(&user)
        || fs::stat("/").is_ok_and(|root| root.st_uid == user)
}

/// Follows a path one name at a time.
struct Walk {
    /// How many links have been followed.
    links: usize,
    makes_folders: bool,
}

impl Walk {
    fn descend(&mut self, mut folder: Folder, path: &Path) -> io::Result<Folder> {
        for name in path {
            folder = self.enter(folder, name)?;
        }
        Ok(folder)
    }

    fn enter(&mut self, folder: Folder, name: &OsStr) -> io::Result<Folder> {
        if self.makes_folders {
            // A failure is not returned here, since opening the folder then fails below.
            if let Err(error) = fs::mkdirat(&folder.handle, name, Mode::RWXU)
                && error != Errno::EXIST
            {
                log::debug!("cannot make {}: {error}", printable_path(&folder.path.join(name)));
            }
        }
        let (entry, path) = (folder.entry(name)?, folder.path.join(name));
        let handle = match Link::of(&entry, &folder)? {
            None => entry,
            Some(Link::OfKernel) => {
                fs::openat(&folder.handle, name, UNOPENED, Mode::empty())?.into()
            }
            Some(Link::Trusted(target)) => self.follow(folder, &target)?,
            // Another user's link is followed only to a folder of theirs, in which they could write anyway.
            Some(Link::Foreign { target, owner }) => {
                let reached = self.follow(folder, &target)?;
                if reached.metadata()?.uid() != owner {
                    let cause = "is another user's link to a folder that is not theirs";
                    let message = format!("{} {cause}", printable_path(&path));
                    return Err(io::Error::new(ErrorKind::PermissionDenied, message));
                }
                reached
            }
        };
        if FileType::from_raw_mode(fs::fstat(&handle)?.st_mode) != FileType::Directory {
            return Err(Errno::NOTDIR.into());
        }
        Ok(Folder { handle, path })
    }

    /// Opens a link's target. Folders that are missing there are never made, since a link chose them.
    fn follow(&mut self, folder: Folder, target: &Path) -> io::Result<File> {
        self.count_link()?;
        let makes_folders = std::mem::replace(&mut self.makes_folders, false);
        let reached = self.descend(folder, target)?;
        self.makes_folders = makes_folders;
        Ok(reached.handle)
    }

    fn count_link(&mut self) -> io::Result<()> {
        self.links += 1;
        if self.links > MAX_LINKS { Err(Errno::LOOP.into()) } else { Ok(()) }
    }
}

/// A path's folder and its last name. One such as `out/` names a folder.
fn split_name(path: &Path) -> (&Path, &OsStr) {
    if let (Some(folder), Some(name)) = (path.parent(), path.file_name())
        && path.as_os_str().as_bytes().ends_with(name.as_bytes())
    {
        return (folder, name);
    }
    (path, OsStr::new("."))
}
