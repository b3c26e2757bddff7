//! Stacks and samples as C sees them.

use crate::owned::Storage;
use crate::text::c_string;
use foldhash::HashMap;
use std::ffi::{CString, c_char};
use std::sync::{Arc, OnceLock};
use xunwind::{FrameRef, Location, Origin, Sample, Scope, Stop};

/// A handle drops the locations that it has converted when they are more than this.
const MAX_LOCATIONS: usize = 1 << 18;

/// One of the functions that are running at an address, and where in it.
#[repr(C)]
pub struct xunwind_scope {
    /// NULL if neither a symbol nor the debug information names it.
    pub name: *const c_char,
    /// The source file. NULL if it is unknown, or without `XUNWIND_SOURCE_LINES`.
    pub file: *const c_char,
    /// The line in that file, from 1.
    pub line: u32,
    pub reserved: [u32; 5],
}

/// A place in a module.
#[repr(C)]
pub struct xunwind_location {
    /// The module's path, or a name such as `[vdso]` or `[unknown]`.
    pub module: *const c_char,
    /// The module's GNU build id, or NULL.
    pub build_id: *const u8,
    pub build_id_size: usize,
    /// The address as the binary states it. Without the binary, it is the offset in the module.
    pub address: u64,
    /// How far that is into the function, or -1 if the function's start is unknown.
    pub function_offset: i64,
    /// The function that the frame belongs to.
    pub function: xunwind_scope,
    /// The functions that were inlined into it here, innermost first.
    pub inlined: *const xunwind_scope,
    pub inlined_count: usize,
    /// Whether the module is part of the kernel.
    pub is_kernel: bool,
    pub reserved: [u8; 31],
}

/// One real frame, or a function that left by a tail call.
#[repr(C)]
pub struct xunwind_frame {
    /// The address in the process. For a caller, it is the return address.
    pub address: u64,
    /// 0 if the frame is from a recorded chain.
    pub stack_pointer: u64,
    /// What is there. For a caller, it describes the call.
    pub location: *const xunwind_location,
    /// How the frame was found, such as `cfi` or `signal-frame`. These names do not change.
    pub origin: *const c_char,
    pub reserved: [u64; 2],
}

/// Why a stack ends where it does. It is valid for as long as the library is loaded.
#[repr(C)]
pub struct xunwind_stop {
    /// A name that does not change, such as `root` or `dump-exhausted`.
    pub name: *const c_char,
    /// The same in words.
    pub message: *const c_char,
    /// Whether frames are known to be missing.
    pub is_incomplete: bool,
    pub reserved: [u8; 15],
}

/// A call stack.
#[repr(C)]
pub struct xunwind_stack {
    /// Innermost first.
    pub frames: *const xunwind_frame,
    pub frame_count: usize,
    pub stop: xunwind_stop,
    pub reserved: [u64; 2],
}

/// A sample of a recording, or a thread of a core or a process.
#[repr(C)]
pub struct xunwind_sample {
    /// The event's name. The periods of different events must not be summed.
    pub event: *const c_char,
    /// The thread's name.
    pub comm: *const c_char,
    pub pid: u32,
    pub tid: u32,
    /// The processor, or -1 if it was not recorded.
    pub cpu: i64,
    /// In nanoseconds on the recording's clock, or 0 if it was not recorded.
    pub time: u64,
    /// How much of the event the sample stands for.
    pub period: u64,
    /// The kernel's frames, then the process's.
    pub stack: xunwind_stack,
    pub reserved: [u64; 4],
}

impl xunwind_scope {
    fn new(scope: &Scope, storage: &mut Storage) -> Self {
        Self {
            name: storage.optional_string(scope.name.as_deref()),
            file: storage.optional_string(scope.line.as_ref().map(|line| &*line.file)),
            line: scope.line.as_ref().map_or(0, |line| line.line),
            reserved: [0; _],
        }
    }
}

impl xunwind_location {
    pub(crate) fn new(location: &Location, storage: &mut Storage) -> Self {
        let build_id = location.build_id.as_deref().unwrap_or_default();
        let inlined = location.inlined.iter().map(|scope| xunwind_scope::new(scope, storage));
        let inlined = inlined.collect();
        Self {
            module: storage.string(&location.module),
            build_id: storage.array(build_id.to_vec()),
            build_id_size: build_id.len(),
            address: location.address,
            function_offset: location.function_offset.map_or(-1, |offset| offset as i64),
            function: xunwind_scope::new(&location.function, storage),
            inlined: storage.array(inlined),
            inlined_count: location.inlined.len(),
            is_kernel: location.is_kernel,
            reserved: [0; _],
        }
    }
}

impl xunwind_stop {
    #[inline]
    pub(crate) fn new(stop: Stop) -> Self {
        // A stop's code fits in nine bits.
        static TEXTS: [OnceLock<[CString; 2]>; 1 << 9] = [const { OnceLock::new() }; _];
        let [name, message] = TEXTS[usize::from(stop.code())]
            .get_or_init(|| [stop.name(), &stop.to_string()].map(|text| c_string(text.as_bytes())));
        let (name, message) = (name.as_ptr(), message.as_ptr());
        Self { name, message, is_incomplete: stop.is_incomplete(), reserved: [0; _] }
    }
}

#[inline]
fn origin_name(origin: Origin) -> *const c_char {
    static NAMES: [OnceLock<CString>; 1 << u8::BITS] = [const { OnceLock::new() }; _];
    NAMES[usize::from(origin as u8)].get_or_init(|| c_string(origin.name().as_bytes())).as_ptr()
}

impl xunwind_stack {
    #[inline]
    pub(crate) fn new(frames: *const xunwind_frame, frame_count: usize, stop: Stop) -> Self {
        Self { frames, frame_count, stop: xunwind_stop::new(stop), reserved: [0; _] }
    }
}

/// Converts each location once, however many frames have it.
#[derive(Default)]
pub struct Locations {
    /// By the address of the original, which `storage` keeps so that no other can take its place.
    converted: HashMap<*const Location, *const xunwind_location>,
    storage: Storage,
}

impl Locations {
    /// Call it only when the frames that were given out are no longer valid.
    #[inline]
    pub fn drop_if_many(&mut self) {
        if self.converted.len() > MAX_LOCATIONS {
            *self = Self::default();
        }
    }

    #[inline]
    pub fn frame(&mut self, frame: FrameRef<'_>) -> xunwind_frame {
        let known = self.converted.get(&Arc::as_ptr(frame.location)).copied();
        xunwind_frame {
            address: frame.address,
            stack_pointer: frame.stack_pointer.unwrap_or(0),
            location: known.unwrap_or_else(|| self.convert(frame.location)),
            origin: origin_name(frame.origin),
            reserved: [0; _],
        }
    }

    #[cold]
    fn convert(&mut self, location: &Arc<Location>) -> *const xunwind_location {
        let converted = xunwind_location::new(location, &mut self.storage);
        let converted = self.storage.value(converted);
        self.storage.keep(location.clone());
        self.converted.insert(Arc::as_ptr(location), converted);
        converted
    }

    /// The result points into both `self` and `storage`.
    pub fn sample(&mut self, sample: &Sample, storage: &mut Storage) -> xunwind_sample {
        let frames = sample.stack.frames.iter().map(|frame| self.frame(frame.into()));
        let frames = storage.array(frames.collect());
        xunwind_sample {
            event: storage.string(&*sample.event),
            comm: storage.string(&*sample.comm),
            pid: sample.pid,
            tid: sample.tid,
            cpu: sample.cpu.map_or(-1, i64::from),
            time: sample.time.unwrap_or(0),
            period: sample.period,
            stack: xunwind_stack::new(frames, sample.stack.frames.len(), sample.stack.stop),
            reserved: [0; _],
        }
    }
}
