//! A running process, as `/proc` shows it.

mod capture;
mod local_system;
mod maps;
mod own_memory;
mod ptrace;
pub(crate) mod ptrace_calls;
mod refusal;
mod stat;

pub use capture::Wanted;
pub use local_system::full_search;
pub use own_memory::read_own_memory;
pub use stat::Stat;

use anyhow::Context;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::mapped::{identity, map_file};
use xunwind_engine::images::{SearchPaths, Sysroot};
use xunwind_model::region::Region;
use xunwind_model::text::{path_from, printable};

pub struct Process {
    pub pid: u32,
    /// `/proc/PID`.
    main_folder: PathBuf,
    /// `/proc/TID` of a living thread. That of a main thread which has exited shows no memory.
    folder: PathBuf,
}

impl Process {
    /// The process that has a thread with this id.
    pub fn open(tid: u32) -> io::Result<Self> {
        Self::open_in("/proc".as_ref(), tid)
    }

    /// The same, where `procfs` stands for `/proc`.
    pub fn open_in(procfs: &Path, tid: u32) -> io::Result<Self> {
        let folder = procfs.join(tid.to_string());
        let status = fs::read(folder.join("status"))?;
        let pid = status_field(&status, "Tgid").and_then(|id| id.parse().ok()).unwrap_or(tid);
        let mut process = Self { pid, main_folder: procfs.join(pid.to_string()), folder };
        if status_field(&status, "State").is_some_and(|state| state.starts_with('Z'))
            && let Some(living) = process.threads()?.into_iter().find(|&other| other != tid)
        {
            process.folder = procfs.join(living.to_string());
        }
        Ok(process)
    }

    /// Its folder in `/proc`, in which `exe`, `root` and `map_files` work while any thread lives.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The pid that it has in its own pid namespace.
    pub fn inner_pid(&self) -> Option<u32> {
        self.status("NStgid")?.split_whitespace().last()?.parse().ok()
    }

    /// The same for one of its threads.
    pub fn inner_tid(&self, tid: u32) -> Option<u32> {
        let status = self.thread_file(tid, "status").ok()?;
        status_field(&status, "NSpid")?.split_whitespace().last()?.parse().ok()
    }

    /// The device and the inode of that namespace.
    pub fn pid_namespace(&self) -> Option<(u64, u64)> {
        let file = self.folder.join("ns/pid").metadata().ok()?;
        Some((file.dev(), file.ino()))
    }

    pub fn start_time(&self) -> Option<SystemTime> {
        Some(boot_time()? + Duration::from_nanos(self.stat()?.start_time))
    }

    /// Its times are those of all its threads.
    pub fn stat(&self) -> Option<Stat> {
        Stat::parse(&fs::read(self.main_folder.join("stat")).ok()?)
    }

    pub fn thread_stat(&self, tid: u32) -> Option<Stat> {
        Stat::parse(&self.thread_file(tid, "stat").ok()?)
    }

    /// The processes that its threads have started. `None` if the kernel does not list them.
    pub fn children(&self) -> Option<Vec<u32>> {
        if let Err(error) = self.thread_file(self.pid, "children") {
            log::debug!("cannot list the children of process {}: {error}", self.pid);
            return None;
        }
        let threads = self.threads().unwrap_or_default();
        let lists = threads.iter().filter_map(|&tid| self.thread_file(tid, "children").ok());
        let text = lists.collect::<Vec<_>>().join(&b' ');
        Some(String::from_utf8_lossy(&text).split_whitespace().flat_map(str::parse).collect())
    }

    /// The nanoseconds by which its time namespace sets `CLOCK_MONOTONIC` ahead of the kernel's.
    pub fn monotonic_offset(&self) -> Option<i64> {
        let text = fs::read_to_string(self.folder.join("timens_offsets")).ok()?;
        let line = text.lines().find_map(|line| line.strip_prefix("monotonic"))?;
        let mut words = line.split_whitespace();
        let seconds: i64 = words.next()?.parse().ok()?;
        let nanoseconds: i64 = words.next()?.parse().ok()?;
        seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
    }

    /// The ids of its threads, oldest first.
    pub fn threads(&self) -> io::Result<Vec<u32>> {
        let entries = fs::read_dir(self.main_folder.join("task"))?.flatten();
        Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
    }

    /// A thread's name.
    pub fn comm(&self, tid: u32) -> Option<Vec<u8>> {
        let mut name = self.thread_file(tid, "comm").ok()?;
        name.pop_if(|last| *last == b'\n');
        Some(name)
    }

    /// The stack pointer and the program counter of a thread, if it is blocked. It is not disturbed.
    pub fn blocked_at(&self, tid: u32) -> io::Result<Option<(u64, u64)>> {
        let text = self.thread_file(tid, "syscall")?;
        let text = String::from_utf8_lossy(&text);
        let mut words = text.split_whitespace().rev();
        let mut address = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let (pc, sp) = (address(), address());
        Ok(sp.filter(|&sp| sp != 0).zip(pc))
    }

    /// Why the kernel would not let us read its memory or trace it, and what to do about that.
    pub fn why_refused(&self) -> String {
        refusal::explain(self)
    }

    /// Whether a signal has been sent to it that it has not taken yet.
    pub fn has_pending(&self, signal: i32) -> bool {
        let bits = self.status("ShdPnd").and_then(|digits| u128::from_str_radix(&digits, 16).ok());
        bits.is_some_and(|bits| bits >> (signal - 1) & 1 != 0)
    }

    /// Whether all its threads have exited.
    pub fn has_ended(&self) -> bool {
        self.status("State").is_none_or(|state| state.starts_with(['Z', 'X']))
    }

    /// The user who owns the files that it makes.
    pub fn user(&self) -> Option<u32> {
        self.status("Uid")?.split_whitespace().last()?.parse().ok()
    }

    fn status(&self, name: &str) -> Option<String> {
        Some(status_field(&fs::read(self.folder.join("status")).ok()?, name)?.into())
    }

    fn thread_file(&self, tid: u32, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.main_folder.join(format!("task/{tid}/{name}")))
    }

    /// Its address space, in the order of the addresses.
    pub fn regions(&self) -> io::Result<Vec<Region>> {
        Ok(maps::parse(&fs::read(self.folder.join("maps"))?))
    }

    /// Its executable regions, those of the program first, as an exec would have mapped them.
    pub fn code_regions(&self) -> io::Result<Vec<Region>> {
        let (mut regions, program) = (self.regions()?, self.program_path());
        regions.retain(|region| region.is_executable);
        regions.sort_by_key(|region| Some(&region.name) != program.as_ref());
        Ok(regions)
    }

    /// The program's path, as its regions have it.
    pub fn program_path(&self) -> Option<Vec<u8>> {
        Some(self.folder.join("exe").read_link().ok()?.into_os_string().into_encoded_bytes())
    }

    /// The path that leads to its root folder, if that is not ours: it is in a container.
    pub fn own_root(&self) -> Option<PathBuf> {
        let differs = |name: &str| {
            let of = |folder: &Path| folder.join(name).metadata().ok().as_ref().map(identity);
            of(&self.folder).is_some_and(|theirs| Some(theirs) != of(Path::new("/proc/self")))
        };
        (differs("root") || differs("ns/mnt")).then(|| self.folder.join("root"))
    }

    /// Has its files looked for in its container, if it is in one. Debug files may be inside or outside.
    pub fn add_root_to(&self, paths: &mut SearchPaths) {
        if let Some(root) = self.own_root() {
            paths.symfs.extend([Sysroot::new(root), Sysroot::new("/")]);
        }
    }

    /// A path that opens the very file of a region, even in a container or after its deletion. It
    /// holds for as long as the process keeps the region.
    pub fn file_path(&self, region: &Region) -> Option<PathBuf> {
        let name = path_from(region.name.strip_prefix(b"/")?);
        // Only a privileged user may follow this link, but it is never wrong.
        let (start, end) = (region.range.start, region.range.end);
        let exact = self.folder.join(format!("map_files/{start:x}-{end:x}"));
        if exact.is_file() {
            return Some(exact);
        }
        if self.program_path().as_ref() == Some(&region.name) {
            return Some(self.folder.join("exe"));
        }
        // After a `chroot`, the names count from our root and not from the process's.
        let named = [self.folder.join("root").join(&name), Path::new("/").join(&name)];
        // Overlay file systems put their own bits on top, and report other device numbers.
        let is_same = |file: fs::Metadata| file.ino() as u32 == region.inode as u32;
        named.into_iter().find(|path| !region.is_deleted() && path.metadata().is_ok_and(is_same))
    }

    /// The ELF file of a region, or the vdso. It stays valid when the process has ended.
    pub fn binary(&self, region: &Region) -> Option<ElfFile> {
        match self.open_binary(region) {
            Ok(binary) => Some(binary),
            Err(error) => {
                if region.is_file() || region.is_vdso() {
                    let name = printable(&region.name);
                    log::debug!("cannot open {name} through process {}: {error}", self.pid);
                }
                None
            }
        }
    }

    fn open_binary(&self, region: &Region) -> anyhow::Result<ElfFile> {
        let bytes = if region.is_vdso() {
            self.memory()?.read(region.range.start, region.size()).into()
        } else {
            map_file(&self.file_path(region).context("no path leads to the mapped file")?)?
        };
        Ok(ElfFile::parse(bytes, &path_from(&region.name))?)
    }

    /// Needs the permission to trace the process, but does not stop it.
    pub fn memory(&self) -> io::Result<ProcessMemory> {
        File::open(self.folder.join("mem")).map(ProcessMemory)
    }
}

pub struct ProcessMemory(File);

impl ProcessMemory {
    /// Up to `size` bytes: it ends early at a page that cannot be read.
    pub fn read(&self, address: u64, size: u64) -> Vec<u8> {
        let mut bytes = vec![0; size as usize];
        let filled = self.read_into(address, &mut bytes);
        bytes.truncate(filled);
        bytes
    }

    /// The same into a buffer. Returns how much of it was filled.
    pub fn read_into(&self, address: u64, buffer: &mut [u8]) -> usize {
        let mut filled = 0;
        while filled < buffer.len()
            && let Ok(count @ 1..) =
                self.0.read_at(&mut buffer[filled..], address.wrapping_add(filled as u64))
        {
            filled += count;
        }
        filled
    }
}

/// It errs towards too early: a delay here must not make a process seem younger than its files.
pub fn boot_time() -> Option<SystemTime> {
    let now = SystemTime::now();
    let seconds = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    now.checked_sub(Duration::try_from_secs_f64(seconds).ok()?)
}

/// A value in the text of `/proc/PID/status`.
fn status_field<'a>(status: &'a [u8], name: &str) -> Option<&'a str> {
    let mut lines = status.split(|&byte| byte == b'\n');
    let value = lines.find_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"))?;
    Some(str::from_utf8(value).ok()?.trim())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn our_own_program_comes_first_and_opens() {
        let process = Process::open(std::process::id()).unwrap();
        let first = &process.code_regions().unwrap()[0];
        assert_eq!(path_from(&first.name), std::env::current_exe().unwrap());
        assert!(process.binary(first).unwrap().section(".text").is_some());
        assert_eq!(process.own_root(), None);
    }
}
