//! Opening each binary as soon as it is mapped, while its process and its container are there.

use crate::address::ProcessAddress;
use crate::engine::Live;
use crate::images::elf::ElfFile;
use crate::images::running;
use crate::mapped::map_file;
use crate::processes::{ModuleKind, jit_log_of};
use crate::sources::perf::record::Record;
use crate::sources::process::Process;
use crate::sources::recorder::{NATIVE, synthesize};
use crate::sources::{Change, Inode, Mmap, Mode};
use crate::text::path_from;
use bytes::Bytes;
use foldhash::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A program that has just been built may be overwritten the moment it exits, before its last
/// samples are unwound. So one up to this size is copied rather than mapped, within a total.
pub const MAX_COPY_SIZE: usize = 4 << 20;
const MAX_COPIED_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Binaries {
    /// A process that has ended still leads to its container by way of its parent.
    pub parents: HashMap<u32, u32>,
    /// For each inode without a build id, when it was last written, and how often that has changed.
    writes: HashMap<Inode, ((i64, i64), u64)>,
    copied_bytes: usize,
}

impl Binaries {
    /// Applies an MMAP2 record, after giving it its file's build id if the kernel has not.
    pub fn map(&mut self, record: &mut Record, time: u64, live: &mut Live) -> Option<()> {
        let mmap = mmap_in(record)?;
        if mmap.mode != Mode::User || mmap.build_id.is_none() && jit_log_of(&mmap).is_some() {
            match mmap.mode {
                Mode::User => live.map(mmap, time, None),
                _ => live.apply(Change::Mmap(mmap), time),
            }
            return None;
        }
        let mut file = None;
        if mmap.build_id.is_none() {
            let inode = mmap.inode;
            file = self.open(&mmap, live);
            match file.as_ref().map(|file| (&file.build_id, file)) {
                Some((Some(id), _)) => synthesize::set_build_id(record, id),
                Some((None, file)) => self.count_writes(record, inode, &file.path),
                None => {}
            }
        }
        let mmap = mmap_in(record)?;
        live.apply(Change::Mmap(mmap_in(record)?), time);
        let module = &live.processes().space(mmap.pid)?.find(ProcessAddress(mmap.start))?.module;
        let images = &live.engine().images;
        if matches!(module.kind, ModuleKind::File | ModuleKind::Vdso { .. })
            && !images.is_open(module)
        {
            let file = file.or_else(|| self.open(&mmap, live))?;
            images.provide(module, Ok(self.copied_if_at_risk(file, &module.path)?.into()));
        }
        Some(())
    }

    fn open(&self, mmap: &Mmap<'_>, live: &Live) -> Option<ElfFile> {
        if mmap.name == b"[vdso]" {
            return vdso(mmap, live);
        }
        let range = format!("{:x}-{:x}", mmap.start, mmap.start.wrapping_add(mmap.size));
        let exact = PathBuf::from(format!("/proc/{}/map_files/{range}", mmap.pid));
        let name = path_from(mmap.name);
        let of_parent =
            self.parents.get(&mmap.pid).into_iter().flat_map(|&parent| paths_to(parent, &name));
        // Overlay file systems put their own bits on top of the inode number.
        let has_inode = |path: &PathBuf| {
            path.metadata().is_ok_and(|file| file.ino() as u32 == mmap.inode.number as u32)
        };
        let paths = [exact].into_iter().chain(paths_to(mmap.pid, &name)).chain(of_parent);
        let paths =
            paths.filter(|path| name.has_root() && (mmap.build_id.is_some() || has_inode(path)));
        let mut files = paths.filter_map(|path| ElfFile::parse(map_file(&path).ok()?, &path).ok());
        files.find(|file| mmap.build_id.as_ref().is_none_or(|id| file.is_build(id)))
    }

    /// A file that is overwritten keeps its inode. Another generation makes it another module.
    fn count_writes(&mut self, record: &mut Record, inode: Inode, path: &Path) {
        let Ok(written) = path.metadata().map(|file| (file.mtime(), file.mtime_nsec())) else {
            return;
        };
        let (last, count) = self.writes.entry(inode).or_insert((written, 0));
        *count += u64::from(std::mem::replace(last, written) != written);
        if *count > 0 {
            synthesize::set_generation(record, inode.generation.wrapping_add(*count));
        }
    }

    /// Also names the file as its process does, since our way to it ends with the process.
    fn copied_if_at_risk(&mut self, mut file: ElfFile, name: &Path) -> Option<ElfFile> {
        let size = file.bytes.len();
        if !is_unstripped(&file) || size > MAX_COPY_SIZE.min(MAX_COPIED_BYTES - self.copied_bytes) {
            file.path = name.into();
            return Some(file);
        }
        self.copied_bytes += size;
        ElfFile::parse(Bytes::copy_from_slice(&file.bytes), name).ok()
    }
}

/// Installed files are mostly stripped, so this tells what its user has built.
pub fn is_unstripped(file: &ElfFile) -> bool {
    [".symtab", ".debug_info", ".gopclntab"].iter().any(|name| file.section(name).is_some())
}

/// The ways that may lead to a process's file. Each has to be checked.
pub fn paths_to(pid: u32, name: &Path) -> [PathBuf; 3] {
    let folder = PathBuf::from(format!("/proc/{pid}"));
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
fn vdso(mmap: &Mmap<'_>, live: &Live) -> Option<ElfFile> {
    static OURS: std::sync::LazyLock<Option<ElfFile>> = std::sync::LazyLock::new(running::vdso);
    let program = live.processes().space(mmap.pid)?.program.as_ref()?;
    let program = &live.engine().images.binary(program).ok()?.file;
    let bytes = match OURS
        .as_ref()
        .filter(|ours| (ours.machine, ours.is_64) == (program.machine, program.is_64))
    {
        Some(ours) => ours.bytes.clone(),
        None => Process::open(mmap.pid).ok()?.memory().ok()?.read(mmap.start, mmap.size).into(),
    };
    ElfFile::parse(bytes, "[vdso]".as_ref()).ok()
}
