//! The settings of the program's allocator.
#![allow(unsafe_code)]

use mimalloc::sys::{
    mi_collect, mi_option_allow_thp, mi_option_arena_reserve, mi_option_set_default,
    mi_process_init,
};
use std::ffi::c_long;
use xunwind_debuginfo::limits;

/// mimalloc reserves 1 GiB at a time. Under a limit, that would leave no room for files and threads.
const ARENA_KIB_UNDER_LIMIT: c_long = 32 << 10;

/// Takes effect only before the first allocation.
pub fn configure_allocator() {
    // A short run leaves much of each huge page unused, and a hypervisor may have to fetch all of it.
    // mimalloc is started first, or it would turn huge pages off for the commands that we record too.
    // SAFETY: no other thread runs yet, and starting it twice does nothing.
    unsafe {
        mi_process_init();
        mi_option_set_default(mi_option_allow_thp, 0);
    }
    if limits::memory_limit().is_some() {
        // SAFETY: it only stores a number.
        unsafe { mi_option_set_default(mi_option_arena_reserve, ARENA_KIB_UNDER_LIMIT) };
    }
}

/// Gives freed memory back to the system now, and not after a delay in which more would be taken.
pub fn release_freed_memory() {
    // SAFETY: it has no preconditions. Each thread can release only what it has allocated.
    let collect = || unsafe { mi_collect(true) };
    rayon::broadcast(|_| collect());
    collect();
}
