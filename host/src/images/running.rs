//! The kernel that we run on. It is of use only when its build id proves that it is the recorded one.

use object::read::elf::NoteIterator;
use object::{Endianness, elf};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use xunwind_debuginfo::elf::{ElfFile, build_id_in};
use xunwind_model::build_id::BuildId;

pub fn is_running(kernel: &BuildId) -> bool {
    kernel_build_id().is_some_and(|running| running.matches(kernel))
}

pub fn kernel_build_id() -> Option<BuildId> {
    let notes = fs::read("/sys/kernel/notes").ok()?;
    let endian = Endianness::default();
    build_id_in(NoteIterator::<elf::FileHeader32<_>>::new(endian, 4, &notes).ok()?, endian)
}

/// Its `uname -r`.
pub fn release() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/osrelease").ok()?.trim_end().into())
}

/// A copy of our own vdso.
pub fn vdso() -> Option<ElfFile> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let (range, _) = maps.lines().find(|line| line.ends_with(" [vdso]"))?.split_once(' ')?;
    let (start, end) = range.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    let mut memory = File::open("/proc/self/mem").ok()?;
    memory.seek(SeekFrom::Start(start)).ok()?;
    let mut bytes = Vec::new();
    memory.take(end - start).read_to_end(&mut bytes).ok()?;
    ElfFile::parse(bytes.into(), Path::new("the running kernel")).ok()
}
