//! Unwinding one perf sample or one saved thread, to names or to addresses alone.

use super::xunwind_unwinder;
use crate::arguments::{array, required, sized};
use crate::error::{Failure, Result, guard};
use crate::stack::{Locations, xunwind_frame, xunwind_stack, xunwind_stop};
use std::ffi::{c_char, c_void};
use xunwind::{SavedThread, ThreadState, UserState};

/// The sample's ABI word is `PERF_SAMPLE_REGS_ABI_64`.
pub const XUNWIND_SAMPLE_64_BIT: u32 = 1;
/// The sample landed in the kernel, which does not save all registers on entry.
pub const XUNWIND_SAMPLE_IN_KERNEL: u32 = 2;

/// What `PERF_SAMPLE_REGS_USER` and `PERF_SAMPLE_STACK_USER` put in a sample.
#[repr(C)]
pub struct xunwind_perf_sample {
    /// `sizeof(xunwind_perf_sample)`.
    pub type_size: usize,
    /// One value for each bit of the mask, lowest first.
    pub registers: *const u64,
    /// The `sample_regs_user` that was asked for.
    pub mask: u64,
    /// The stack dump.
    pub stack: *const c_void,
    /// How many of its bytes are valid: the sample's `dyn_size`.
    pub stack_size: usize,
    /// The sampled process.
    pub pid: u32,
    /// `XUNWIND_SAMPLE_64_BIT` and `XUNWIND_SAMPLE_IN_KERNEL`, joined with `|`.
    pub flags: u32,
}

/// A call stack without names.
#[repr(C)]
pub struct xunwind_addresses {
    /// In the process, innermost first. For a caller, it is the return address.
    pub addresses: *const u64,
    pub count: usize,
    pub stop: xunwind_stop,
    pub reserved: [u64; 2],
}

/// What `xunwind_symbolize` needs to name a frame later, on any machine.
#[repr(C)]
pub struct xunwind_raw_frame {
    /// The path that its module was mapped with, or a name such as `[vdso]` or `[unknown]`.
    pub module: *const c_char,
    /// That module's GNU build id, or NULL.
    pub build_id: *const u8,
    pub build_id_size: usize,
    /// The offset in the module's file. For a caller, it is inside the call.
    pub file_offset: u64,
    pub reserved: [u64; 4],
}

/// The last stack. Its arrays are used again, so that an unwind allocates nothing.
#[derive(Default)]
pub struct Results {
    locations: Locations,
    frames: Vec<xunwind_frame>,
    stack: Option<xunwind_stack>,
    addresses: Vec<u64>,
    unnamed: Option<xunwind_addresses>,
}

/// Starts a call after which the last addresses have no raw frames, even if it fails.
#[inline]
pub fn to_change(unwinder: Option<&mut xunwind_unwinder>) -> Result<&mut xunwind_unwinder> {
    let unwinder = required(unwinder, "unwinder")?;
    unwinder.results.unnamed = None;
    Ok(unwinder)
}

impl xunwind_unwinder {
    #[inline]
    fn named(&mut self, thread: &ThreadState<'_>) -> *const xunwind_stack {
        let Results { locations, frames, stack, .. } = &mut self.results;
        locations.drop_if_many();
        frames.clear();
        let (found, stop) = self.unwinder.unwind_frames(thread);
        frames.extend(found.map(|frame| locations.frame(frame)));
        stack.insert(xunwind_stack::new(frames.as_ptr(), frames.len(), stop))
    }

    #[inline]
    fn unnamed(&mut self, thread: ThreadState<'_>) -> *const xunwind_addresses {
        let Results { addresses, unnamed, .. } = &mut self.results;
        self.lent.clear();
        addresses.clear();
        let found = self.unwinder.unwind_addresses(thread);
        addresses.extend(found.frames().map(|frame| frame.address()));
        unnamed.insert(xunwind_addresses {
            addresses: addresses.as_ptr(),
            count: addresses.len(),
            stop: xunwind_stop::new(found.stop()),
            reserved: [0; _],
        })
    }
}

/// `sample` is NULL, or valid with all that it points to.
#[inline]
unsafe fn perf_thread<'a>(sample: *const xunwind_perf_sample) -> Result<ThreadState<'a>> {
    // SAFETY: the caller gives valid pointers.
    let (sample, registers, stack) = unsafe {
        let sample = sized(sample, "sample")?;
        let count = sample.mask.count_ones() as usize;
        let registers = array(sample.registers, count, "sample.registers")?;
        let stack = array(sample.stack.cast(), sample.stack_size, "sample.stack")?;
        (sample, registers, stack)
    };
    let xunwind_perf_sample { pid, mask, flags, .. } = sample;
    if flags & !(XUNWIND_SAMPLE_64_BIT | XUNWIND_SAMPLE_IN_KERNEL) != 0 {
        return Err(Failure::invalid_input(format!("sample.flags has unknown bits: {flags:#x}")));
    }
    let is_64 = flags & XUNWIND_SAMPLE_64_BIT != 0;
    let in_kernel = flags & XUNWIND_SAMPLE_IN_KERNEL != 0;
    Ok((&UserState { pid, is_64, in_kernel, mask, registers, stack }).into())
}

/// `copy` has `size` bytes.
unsafe fn saved_thread<'a>(copy: *const c_void, size: usize) -> Result<SavedThread<'a>> {
    // SAFETY: the caller gives that many bytes.
    Ok(SavedThread::parse(unsafe { array(copy.cast(), size, "copy") }?)?)
}

/// The user stack of a perf sample, with names. Trouble is no error: it shortens the stack, whose
/// `stop` says why.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_unwind(
    unwinder: Option<&mut xunwind_unwinder>,
    sample: *const xunwind_perf_sample,
) -> *const xunwind_stack {
    // SAFETY: the header asks for valid pointers.
    guard(|| Ok(to_change(unwinder)?.named(&unsafe { perf_thread(sample) }?)))
}

/// The same without names. It reads no debug information.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_unwind_addresses(
    unwinder: Option<&mut xunwind_unwinder>,
    sample: *const xunwind_perf_sample,
) -> *const xunwind_addresses {
    // SAFETY: the header asks for valid pointers.
    guard(|| Ok(to_change(unwinder)?.unnamed(unsafe { perf_thread(sample) }?)))
}

/// The stack in a copy that `xunwind_context_copy` has made, with names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_unwind_copy(
    unwinder: Option<&mut xunwind_unwinder>,
    copy: *const c_void,
    size: usize,
) -> *const xunwind_stack {
    guard(|| {
        let unwinder = to_change(unwinder)?;
        // SAFETY: the header asks for valid pointers.
        let saved = unsafe { saved_thread(copy, size) }?;
        Ok(unwinder.named(&saved.state()))
    })
}

/// The same without names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn xunwind_unwind_copy_addresses(
    unwinder: Option<&mut xunwind_unwinder>,
    copy: *const c_void,
    size: usize,
) -> *const xunwind_addresses {
    guard(|| {
        let unwinder = to_change(unwinder)?;
        // SAFETY: the header asks for valid pointers.
        let saved = unsafe { saved_thread(copy, size) }?;
        Ok(unwinder.unnamed(saved.state()))
    })
}

/// The frame with this index in the `xunwind_addresses` that the unwinder has just given. As an
/// exception, this call leaves those addresses and its own earlier results valid.
#[unsafe(no_mangle)]
pub extern "C" fn xunwind_unwinder_raw_frame(
    unwinder: Option<&mut xunwind_unwinder>,
    index: usize,
) -> *const xunwind_raw_frame {
    guard(|| {
        let xunwind_unwinder { unwinder, results, lent } = required(unwinder, "unwinder")?;
        let frame = unwinder.last_addresses().frames().nth(index);
        let Some(frame) = frame.filter(|_| results.unnamed.is_some()) else {
            let message = format!("the last call gave no addresses with the index {index}");
            return Err(Failure::invalid_input(message));
        };
        let build_id = frame.build_id().unwrap_or_default();
        let raw = xunwind_raw_frame {
            module: lent.string(frame.module().as_os_str().as_encoded_bytes()),
            build_id: lent.array(build_id.to_vec()),
            build_id_size: build_id.len(),
            file_offset: frame.file_offset(),
            reserved: [0; _],
        };
        Ok(lent.value(raw))
    })
}
