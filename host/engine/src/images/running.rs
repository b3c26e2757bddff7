//! The kernel that we run on. It is of use only when its build id proves that it is the recorded one.

use object::read::elf::NoteIterator;
use object::{Endianness, elf};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use xunwind_debuginfo::elf::{ElfFile, build_id_in};
use xunwind_model::build_id::BuildId;

pub fn is_running(kernel: &BuildId) -> bool {
    kernel_build_id().is_some_and(|running| running.matches(kernel))
}

pub fn kernel_build_id() -> Option<BuildId> {
    let notes = logged("/sys/kernel/notes", fs::read)?;
    let endian = Endianness::default();
    build_id_in(NoteIterator::<elf::FileHeader32<_>>::new(endian, 4, &notes).ok()?, endian)
}

/// Its `uname -r`.
pub fn release() -> Option<String> {
    Some(logged("/proc/sys/kernel/osrelease", fs::read_to_string)?.trim_end().into())
}

/// A copy of our own vdso.
pub fn vdso() -> Option<ElfFile> {
    let maps = logged("/proc/self/maps", fs::read_to_string)?;
    let (range, _) = maps.lines().find(|line| line.ends_with(" [vdso]"))?.split_once(' ')?;
    let (start, end) = range.split_once('-')?;
    let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
    let mut memory = logged("/proc/self/mem", File::open)?;
    memory.seek(SeekFrom::Start(start)).ok()?;
    let mut bytes = Vec::new();
    memory.take(end - start).read_to_end(&mut bytes).ok()?;
    ElfFile::parse(bytes.into(), Path::new("the running kernel")).ok()
}

/// Applies `read` to a path, and logs a failure.
fn logged<T>(path: &'static str, read: impl Fn(&'static str) -> io::Result<T>) -> Option<T> {
    match read(path) {
        Ok(contents) => Some(contents),
        Err(error) => {
            log::debug!("cannot read {path}: {error}");
            None
        }
    }
}
