//! The handle that unwinds one sample at a time, and its mappings.

mod unwind;

use crate::arguments::{self, array, required, sized};
use crate::error::{Failure, guard};
use crate::options::{self, xunwind_options};
use crate::owned::{Storage, free};
use std::ffi::c_char;
use unwind::{Results, to_change};
use xunwind::{Mapping, Unwinder};

/// Unwinds samples of one machine's processes. What it learns about a binary serves all of them.
pub struct xunwind_unwinder {
    unwinder: Unwinder,
    results: Results,
    /// What the last call has lent, apart from a stack.
    lent: Storage,
}

/// Executable memory in a process, as `/proc/PID/maps` or an MMAP record gives it.
#[repr(C)]
pub struct xunwind_mapping {
    /// `sizeof(xunwind_mapping)`.
    pub type_size: usize,
    /// The file that is mapped.
    pub path: *const c_char,
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// The offset in the file of the first byte.
    pub offset: u64,
    /// If this is given, only a file with this build id will be used.
    pub build_id: *const u8,
    pub build_id_size: usize,
    /// The ELF image itself, for one that is no file, such as the vdso. It is copied.
    pub image: *const u8,
    pub image_size: usize,
}

fn handle(unwinder: Unwinder) -> Option<Box<xunwind_unwinder>> {
    let (results, lent) = Default::default();
    Some(Box::new(xunwind_unwinder { unwinder, results, lent }))
}

/// Makes an unwinder for the machine whose `uname -m` is `arch`. You give it the mappings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_unwinder_new(
    arch: *const c_char,
    big_endian: bool,
    options: *const xunwind_options,
) -> Option<Box<xunwind_unwinder>> {
    guard(|| {
        // SAFETY: the header asks for valid pointers.
        let (arch, options) = unsafe { (arguments::path(arch), options::read(options)?) };
        let arch = required(arch, "arch")?.to_string_lossy();
        Ok(handle(Unwinder::new(&arch, big_endian, &options)?))
    })
}

/// Makes an unwinder that follows the mappings and the vdso of a running process by itself. That may
/// be our own process. It is never stopped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_unwinder_for_process(
    pid: u32,
    options: *const xunwind_options,
) -> Option<Box<xunwind_unwinder>> {
    guard(|| {
        // SAFETY: the header asks for valid pointers.
        let options = unsafe { options::read(options) }?;
        Ok(handle(Unwinder::for_process(pid, &options)?))
    })
}

/// Reads the mappings of the process that it follows now, as after a `dlclose`. Otherwise they may be
/// 10 ms old.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_unwinder_refresh(unwinder: Option<&mut xunwind_unwinder>) -> bool {
    guard(|| {
        to_change(unwinder)?.unwinder.refresh();
        Ok(true)
    })
}

/// The `sample_regs_user` to ask the kernel for, for 64-bit or 32-bit tasks. `minimal` gives the fewest
/// registers that unwind ordinary frames. It fails with 0 if the machine has no such tasks.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_unwinder_register_mask(
    unwinder: Option<&xunwind_unwinder>,
    is_64: bool,
    minimal: bool,
) -> u64 {
    guard(|| {
        let set = required(unwinder, "unwinder")?.unwinder.register_set(is_64);
        let none = || Failure::invalid_input("the machine samples no tasks of that width".into());
        let set = set.ok_or_else(none)?;
        Ok(if minimal { set.minimal_mask } else { set.full_mask })
    })
}

/// Maps code into a process, over whatever was there. Map the executable first. The file is opened
/// now, so it may be replaced or deleted afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_unwinder_map(
    unwinder: Option<&mut xunwind_unwinder>,
    pid: u32,
    mapping: *const xunwind_mapping,
) -> bool {
    guard(|| {
        // SAFETY: the header asks for valid pointers.
        let (given, path, build_id, image) = unsafe {
            let given = sized(mapping, "mapping")?;
            let path = required(arguments::path(given.path), "mapping.path")?;
            let build_id = array(given.build_id, given.build_id_size, "mapping.build_id")?;
            let image = array(given.image, given.image_size, "mapping.image")?;
            (given, path, build_id, image)
        };
        let mut mapping = Mapping::new(given.start..given.end, given.offset, path);
        if !build_id.is_empty() {
            mapping = mapping.build_id(build_id);
        }
        if !image.is_empty() {
            mapping = mapping.image(image.to_vec());
        }
        to_change(unwinder)?.unwinder.map(pid, mapping)?;
        Ok(true)
    })
}

/// Takes the addresses from `start` up to `end` out of a process.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_unwinder_unmap(
    unwinder: Option<&mut xunwind_unwinder>,
    pid: u32,
    start: u64,
    end: u64,
) -> bool {
    guard(|| {
        to_change(unwinder)?.unwinder.unmap(pid, start..end);
        Ok(true)
    })
}

/// Drops all of a process's mappings, as after an exec or an exit.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_unwinder_forget(
    unwinder: Option<&mut xunwind_unwinder>,
    pid: u32,
) -> bool {
    guard(|| {
        to_change(unwinder)?.unwinder.forget(pid);
        Ok(true)
    })
}

/// The warnings since the last call, such as a binary of another build. NULL follows the last.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_unwinder_take_warnings(
    unwinder: Option<&mut xunwind_unwinder>,
) -> *const *const c_char {
    guard(|| {
        let xunwind_unwinder { unwinder, lent, .. } = required(unwinder, "unwinder")?;
        lent.clear();
        Ok(lent.strings(&unwinder.take_warnings()))
    })
}

/// Frees an unwinder, with all that it has lent.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_unwinder_free(unwinder: Option<Box<xunwind_unwinder>>) {
    free(unwinder);
}
