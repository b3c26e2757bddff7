//! Opening each binary as soon as it is mapped, while its process and its container are there.

use super::changed::has_changed;
use crate::session::synthesize;
use bytes::Bytes;
use foldhash::HashMap;
use std::fmt::Display;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use xunwind_capture::system::System;
use xunwind_capture::system::attr::NATIVE;
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::mapped::guarded;
use xunwind_debuginfo::mapped::guarded::Stamp;
use xunwind_debuginfo::mapped::{MAX_COPIED_SIZE, map_whole, open_regular};
use xunwind_engine::engine::Live;
use xunwind_engine::images::{Missing, running};
use xunwind_engine::processes::{Module, ModuleKind, jit_log_of};
use xunwind_formats::perf::record::Record;
use xunwind_model::address::ProcessAddress;
use xunwind_model::change::{Change, Inode, Mmap};
use xunwind_model::sample::Mode;
use xunwind_model::text::{path_from, printable_path};

/// A program that has just been built may be overwritten the moment it exits, before its last
/// samples are unwound. So one up to this size is copied rather than mapped, within a total.
const MAX_COPY_SIZE: usize = 8 << 20;
const MAX_COPIED_BYTES: usize = 32 << 20;
/// A file that is younger than this may well be written again.
const RECENT: Duration = Duration::from_secs(24 * 60 * 60);
/// Past this many files without a build id, a reader has the names of further ones but no lines.
const MAX_FIRST_STAMPS: usize = 16 << 10;

pub struct Binaries {
    /// A process that has ended still leads to its container by way of its parent.
    pub parents: HashMap<u32, u32>,
    system: Arc<dyn System>,
    /// How each file without a build id was when it was first mapped.
    first_stamps: HashMap<Inode, Stamp>,
    copied_bytes: Arc<AtomicUsize>,
}

/// A file that has the inode or the build id of a mapping.
struct Found {
    handle: File,
    /// From before its first byte was read.
    status: Metadata,
    /// `None` if it has been overwritten since it was mapped.
    file: Option<ElfFile>,
}

impl Binaries {
    pub fn new(system: Arc<dyn System>) -> Self {
        Self {
            parents: HashMap::default(),
            system,
            first_stamps: HashMap::default(),
            copied_bytes: Arc::default(),
        }
    }

    /// Applies an MMAP2 record, after giving it its file's build id if the kernel has not. From then
    /// on, all that this thread maps is guarded.
    pub fn map(&mut self, record: &mut Record, time: u64, live: &mut Live) {
        guarded::enable_in_this_thread();
        let Some(mmap) = mmap_in(record) else { return };
        if mmap.mode != Mode::User {
            return live.apply(Change::Mmap(mmap), time);
        }
        if mmap.build_id.is_none() && jit_log_of(&mmap).is_some() {
            return live.map(mmap, time, None);
        }
        if mmap.name == b"[vdso]" {
            return self.map_vdso(record, time, live);
        }
        let mut found = if mmap.build_id.is_none() { self.find(&mmap, time) } else { None };
        if let Some(found) = &found {
            let inode = mmap.inode;
            self.identify(record, inode, found);
        }
        let Some(mut module) = apply(record, 0, time, live) else { return };
        let engine = live.engine();
        let is_open = engine.images().is_open(&module);
        let is_usable = || engine.images().binary(&module).is_ok() && !has_changed(engine, &module);
        if module.kind != ModuleKind::File || (is_open && is_usable()) {
            return;
        }
        found = found.or_else(|| self.find(&mmap_in(record)?, time));
        let Some(found) = found else { return };
        // The same build is back after something else stood in its file. That is another module.
        if is_open && let Some(later) = apply(record, Stamp::of(&found.status).hash(), time, live) {
            module = later;
        }
        let images = live.engine().images();
        if !images.is_open(&module) {
            images.provide(&module, self.copied_if_at_risk(found, &module.path).map(Arc::new));
        }
    }

    fn map_vdso(&self, record: &mut Record, time: u64, live: &mut Live) {
        let file = mmap_in(record).and_then(|mmap| vdso(&*self.system, &mmap, live));
        if let Some(id) = file.as_ref().and_then(|file| file.build_id.as_ref()) {
            synthesize::set_build_id(record, id);
        }
        if let (Some(module), Some(file)) = (apply(record, 0, time, live), file) {
            live.engine().images().provide(&module, Ok(file.into()));
        }
    }

    fn find(&self, mmap: &Mmap<'_>, time: u64) -> Option<Found> {
        let name = path_from(mmap.name);
        if !name.has_root() {
            return None;
        }
        let folder_of = |pid: u32| match self.system.process(pid) {
            Ok(process) => process.folder().to_owned(),
            Err(_) => self.system.procfs().join(pid.to_string()),
        };
        let folder = folder_of(mmap.pid);
        let end = mmap.start.wrapping_add(mmap.size);
        let exact = folder.join(format!("map_files/{:x}-{end:x}", mmap.start));
        let parent = self.parents.get(&mmap.pid).into_iter();
        let of_parent = parent.flat_map(|&parent| paths_to(&folder_of(parent), &name));
        let mut paths = [exact].into_iter().chain(paths_to(&folder, &name)).chain(of_parent);
        paths.find_map(|path| self.open(&path, mmap, time))
    }

    fn open(&self, path: &Path, mmap: &Mmap<'_>, time: u64) -> Option<Found> {
        // Overlay file systems put their own bits on top of the inode number.
        let has_inode = |status: Metadata| status.ino() as u32 == mmap.inode.number as u32;
        if mmap.build_id.is_none() && !path.metadata().is_ok_and(has_inode) {
            return None;
        }
        let pass_over =
            |cause: &dyn Display| log::debug!("passed over {}: {cause}", printable_path(path));
        let handle = open_regular(path).inspect_err(|error| pass_over(error)).ok()?;
        let status = handle.metadata().ok()?;
        let is_newer = self.is_written_since(&status, time);
        if is_newer && mmap.build_id.is_none() {
            return Some(Found { handle, status, file: None });
        }
        let file = map_whole(&handle).and_then(|bytes| ElfFile::parse(bytes, path));
        let file = file.inspect_err(|error| pass_over(error)).ok()?;
        // The sections' headers are the last part of a file that is being copied.
        let is_unfinished = is_newer && file.sections.is_empty();
        if is_unfinished || mmap.build_id.as_ref().is_some_and(|id| !file.is_build(id)) {
            pass_over(&"it is not the build that was mapped");
            return None;
        }
        Some(Found { handle, status, file: Some(file) })
    }

    /// A `time` of 0 is that of a mapping that was found in a running process.
    fn is_written_since(&self, status: &Metadata, time: u64) -> bool {
        let Some(age) = age_of(status) else { return false };
        time != 0 && age < Duration::from_nanos(self.system.now().saturating_sub(time))
    }

    /// A file that is overwritten keeps its inode. A build id, or else another generation, makes it
    /// another module.
    fn identify(&mut self, record: &mut Record, inode: Inode, found: &Found) {
        let stamp = Stamp::of(&found.status);
        let Some(file) = &found.file else {
            // What was mapped is gone, and must not get the names of what is there now.
            return synthesize::set_generation(record, inode.generation ^ !stamp.hash());
        };
        if let Some(id) = &file.build_id {
            return synthesize::set_build_id(record, id);
        }
        if self.first_stamps.len() < MAX_FIRST_STAMPS {
            self.first_stamps.entry(inode).or_insert(stamp);
        }
        if self.first_stamps.get(&inode) != Some(&stamp) {
            synthesize::set_generation(record, inode.generation ^ stamp.hash());
        }
    }

    /// Also names the file as its process does, since our way to it ends with the process.
    fn copied_if_at_risk(&self, found: Found, name: &Path) -> Result<ElfFile, Missing> {
        let overwritten = || Missing::Unusable {
            path: name.into(),
            cause: "it was overwritten before it could be read".into(),
        };
        let mut file = found.file.ok_or_else(overwritten)?;
        let size = file.bytes.len();
        let is_at_risk =
            is_unstripped(&file) || age_of(&found.status).is_none_or(|age| age < RECENT);
        let room = MAX_COPIED_BYTES - self.copied_bytes.load(Ordering::Relaxed);
        let is_mapped = size as u64 > MAX_COPIED_SIZE;
        if is_mapped && is_at_risk && size <= MAX_COPY_SIZE.min(room) {
            let copy = Bytes::from_owner(CountedCopy::of(&file.bytes, &self.copied_bytes));
            file = ElfFile::parse(copy, name).map_err(|_| overwritten())?;
        }
        let stamp = found.handle.metadata().map(|status| Stamp::of(&status));
        if stamp.ok() != Some(Stamp::of(&found.status)) {
            return Err(overwritten());
        }
        file.path = name.into();
        Ok(file)
    }
}

/// Bytes that count towards a total for as long as they are held.
struct CountedCopy {
    bytes: Vec<u8>,
    total: Arc<AtomicUsize>,
}

impl CountedCopy {
    fn of(bytes: &[u8], total: &Arc<AtomicUsize>) -> Self {
        total.fetch_add(bytes.len(), Ordering::Relaxed);
        Self { bytes: bytes.into(), total: total.clone() }
    }
}

impl AsRef<[u8]> for CountedCopy {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for CountedCopy {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes.len(), Ordering::Relaxed);
    }
}

/// Applies an MMAP2 record, and gives its module.
fn apply(record: &Record, version: u64, time: u64, live: &mut Live) -> Option<Arc<Module>> {
    let mmap = Mmap { version, ..mmap_in(record)? };
    let (pid, start) = (mmap.pid, ProcessAddress(mmap.start));
    live.apply(Change::Mmap(mmap), time);
    Some(live.processes().space(pid)?.find(start)?.module.clone())
}

/// How long ago a file was written. `None` if its time is in the future.
fn age_of(status: &Metadata) -> Option<Duration> {
    status.modified().ok()?.elapsed().ok()
}

/// Installed files are mostly stripped, so this tells what its user has built.
pub fn is_unstripped(file: &ElfFile) -> bool {
    [".symtab", ".debug_info", ".gopclntab"].iter().any(|name| file.section(name).is_some())
}

/// The ways that may lead to a file of the process that has this folder. Each has to be checked.
fn paths_to(folder: &Path, name: &Path) -> [PathBuf; 3] {
    [
        folder.join("root").join(name.strip_prefix("/").unwrap_or(name)),
        name.into(),
        folder.join("exe"),
    ]
}

fn mmap_in(record: &Record) -> Option<Mmap<'_>> {
    match record.change(NATIVE.big_endian)? {
        Change::Mmap(mmap) => Some(mmap),
        _ => None,
    }
}

/// A program of our own kind has the same as we have, which is there even if its process is not.
fn vdso(system: &dyn System, mmap: &Mmap<'_>, live: &Live) -> Option<ElfFile> {
    static OURS: std::sync::LazyLock<Option<ElfFile>> = std::sync::LazyLock::new(running::vdso);
    let program = live.processes().space(mmap.pid)?.program.as_ref()?;
    let program = &live.engine().images().binary(program).ok()?.file;
    let bytes = match OURS
        .as_ref()
        .filter(|ours| (ours.machine, ours.is_64) == (program.machine, program.is_64))
    {
        Some(ours) => ours.bytes.clone(),
        None => system.process(mmap.pid).ok()?.memory().ok()?.read(mmap.start, mmap.size).into(),
    };
    ElfFile::parse(bytes, "[vdso]".as_ref()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_gives_its_bytes_back_with_its_last_slice() {
        let total = Arc::default();
        let slice = Bytes::from_owner(CountedCopy::of(&[0; 100], &total)).slice(..1);
        assert_eq!(total.load(Ordering::Relaxed), 100);
        drop(slice);
        assert_eq!(total.load(Ordering::Relaxed), 0);
    }
}
