//! What a signal handler may do: read its context, and copy the stack that it has interrupted.
#![allow(unsafe_code)]

use super::Options;
use super::process::{open, unreadable};
use super::saved_thread::{self, Header};
use anyhow::anyhow;
use std::ffi::c_void;
use xunwind_capture::process::read_own_memory;
use xunwind_engine::api::{Error, ErrorKind, Registers};
use xunwind_engine::plugins::Feature;
use xunwind_plugin_api::UcontextLayout;

/// No ABI lets a function use more below its stack pointer.
const RED_ZONE_SIZE: u64 = 512;
/// No machine has smaller pages.
const PAGE_SIZE: u64 = 4096;
/// After an overflow, the stack pointer may be this many pages below its stack.
const MAX_OVERFLOW_PAGES: usize = 256;

/// Reads the `ucontext_t` that the kernel passes to a signal handler of this process.
///
/// Make it before the signal comes. Its methods are then async-signal-safe: they allocate nothing,
/// take no lock and leave `errno` alone. Nothing else in this library is safe in a handler.
#[derive(Clone, Debug)]
pub struct ContextReader {
    layout: UcontextLayout,
    register_mask: u64,
    sp_offset: u16,
    stack_bias: i64,
}

impl ContextReader {
    /// It needs the plugin of the machine that we run on.
    pub fn new(options: &Options) -> Result<Self, Error> {
        let pid = std::process::id();
        let elf = open(pid)?.elf().map_err(|cause| unreadable(pid, cause))?;
        let unusable = |cause| ErrorKind::PluginUnusable.of(cause);
        let plugin = options.plugins()?.for_machine(elf.machine).map_err(unusable)?;
        let unsupported = || unusable(anyhow!(plugin.lacks(Feature::SignalContexts)));
        let own = plugin.abis().find(|(abi, _)| abi.elf.matches(elf.machine, elf.is_64, elf.flags));
        let (abi, facts) =
            own.filter(|(_, facts)| !facts.stack_grows_up).ok_or_else(unsupported)?;
        let layout = facts.ucontext.clone().into_option().ok_or_else(unsupported)?;
        let sp = layout.registers.iter().find(|register| register.column == abi.sp_column);
        Ok(Self {
            sp_offset: sp.ok_or_else(unsupported)?.offset,
            layout,
            register_mask: if abi.register_size == 8 { u64::MAX } else { u32::MAX.into() },
            stack_bias: abi.stack_bias,
        })
    }

    /// The registers of the code that the signal has interrupted.
    ///
    /// # Safety
    ///
    /// `context` must be the third argument of a handler with `SA_SIGINFO` that has not returned.
    pub unsafe fn registers(&self, context: *const c_void) -> Registers {
        // SAFETY: the caller promises a context, and the offsets are the layout's.
        let read = |offset| unsafe { self.word(context, offset) };
        let mut registers = Registers::new(read(self.layout.pc_offset));
        for register in &self.layout.registers {
            registers.set(register.column, read(register.offset));
        }
        registers
    }

    /// Copies those registers into `buffer`, with as much of the interrupted stack as fits, and
    /// returns the size of the copy. [`SavedThread`](super::SavedThread) reads it, in any process.
    ///
    /// It returns 0 if not even the registers fit. They take less than 1 KiB.
    ///
    /// # Safety
    ///
    /// As for [`Self::registers`].
    pub unsafe fn copy(&self, context: *const c_void, buffer: &mut [u8]) -> usize {
        // SAFETY: the caller promises a context, and the offsets are the layout's.
        let read = |offset| unsafe { self.word(context, offset) };
        let header_size = saved_thread::header_size(self.layout.registers.len());
        let Some((header, dump)) = buffer.split_at_mut_checked(header_size) else { return 0 };
        let stack_top = read(self.sp_offset).wrapping_add_signed(self.stack_bias);
        let (dump_address, dump_size) = copy_stack(stack_top, dump);
        let (pid, pc) = (std::process::id(), read(self.layout.pc_offset));
        // A handler's own stack may be small, and `Registers` would take over a kilobyte of it.
        let registers = self.layout.registers.iter();
        let registers = registers.map(|register| (register.column, read(register.offset)));
        Header { pid, stack_top, dump_address, dump_size: dump_size as u64, pc }
            .write(registers, header);
        header_size + dump_size
    }

    /// `context` is a `ucontext_t`, and `offset` is one that the plugin has given for it.
    unsafe fn word(&self, context: *const c_void, offset: u16) -> u64 {
        // SAFETY: the plugin says that a word of this size lies there.
        let word = unsafe {
            let word = context.byte_add(offset.into());
            if self.layout.word_size == 8 {
                word.cast::<u64>().read_unaligned()
            } else {
                word.cast::<u32>().read_unaligned().into()
            }
        };
        word & self.register_mask
    }
}

/// Returns the address and the size of what was copied.
fn copy_stack(stack_top: u64, dump: &mut [u8]) -> (u64, usize) {
    let mut address = stack_top.saturating_sub(RED_ZONE_SIZE);
    for _ in 0..MAX_OVERFLOW_PAGES {
        let size = read_own_memory(address, dump);
        // Below a guard page there may be another mapping, which is no part of this stack.
        let end = address.saturating_add(size as u64);
        if size == dump.len() || (size > 0 && end > stack_top) {
            return (address, size);
        }
        address = (end | (PAGE_SIZE - 1)).saturating_add(1);
    }
    (stack_top, 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_pointer_in_a_guard_page_leads_to_the_stack_above_it() {
        let page = rustix::param::page_size();
        let (access, kind) = (libc::PROT_READ, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the pages are new, and nothing else refers to them.
        let guard = unsafe {
            let guard =
                libc::mmap(std::ptr::null_mut(), 3 * page, access, kind, -1, 0).byte_add(page);
            assert_eq!(libc::mprotect(guard, page, libc::PROT_NONE), 0);
            guard.addr() as u64
        };
        for offset in [0, 100, 2000] {
            assert_eq!(copy_stack(guard + offset, &mut [0; 2048]), (guard + page as u64, 2048));
        }
    }
}
