//! Why stacks end.

use std::fmt;
use xunwind_plugin_api::Column;

/// Why a stack ends where it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Stop {
    /// The outermost function of the thread was reached.
    Root,
    /// The sample has no stack to unwind: this is all that was recorded.
    AsRecorded,
    /// The next frame lies outside the stack dump.
    DumpExhausted,
    /// The callers are on another stack than the one that was dumped.
    StackSwitched,
    /// The last frame's binary was not found.
    BinaryMissing,
    /// The last frame's binary was found only in another build.
    BuildIdDiffers,
    /// Nothing says how to leave the last frame.
    NoUnwindInfo,
    /// The last frame's unwind information cannot be read.
    CorruptUnwindInfo,
    /// The register with this DWARF number was needed, but was not sampled or could not be recovered.
    RegisterUnknown(Column),
    /// The sample lacks the program counter or the stack pointer.
    RegistersMissing,
    /// The sampled address is in no executable mapping.
    NotMapped,
    /// The last frame's rule led somewhere that no caller can be.
    ImplausibleCaller,
    /// A precise event gave the address of one instruction, and the stack of a later one.
    Skid,
    /// The stack is deeper than was asked for.
    DepthLimit,
    /// The kernel stopped its call chain at the most entries that it may record.
    ChainLimit,
    /// The next frame lies in memory that could not be read, as in a truncated core file.
    MemoryMissing,
    /// There is no usable plugin for the architecture.
    PluginMissing,
    /// The plugin panicked.
    PluginFailed,
    /// The native frames are whole, but some that an interpreter was running could not be read.
    InterpretedFramesMissing,
    /// There is no stack. The recorder counted this weight, but could take no sample of it.
    Unsampled(Unsampled),
}

/// Why weight that was counted has no sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Unsampled {
    /// Threads ended before their next sample was due.
    ShortThreads,
    /// The kernel throttled the event.
    Throttled,
    /// The samples found no room in a ring buffer or in the recorder.
    Lost,
    /// The time was spent in the kernel, which the user may not sample.
    Kernel,
    /// The kernel closed a process's events because it executed a set-uid program.
    SetUid,
    /// A thread was off the CPU, and its stack could not be read meanwhile.
    Wait,
    /// The recording ended within a period, or the timer's interrupts came late.
    Other,
}

impl Unsampled {
    /// Every cause. Recordings hold a cause's position here, so a new one goes at the end.
    #[doc(hidden)]
    pub const ALL: [Self; 7] = [
        Self::ShortThreads,
        Self::Throttled,
        Self::Lost,
        Self::Kernel,
        Self::SetUid,
        Self::Wait,
        Self::Other,
    ];

    /// Up to this share of the weight, it is not worth a warning. A busy hypervisor often makes the
    /// timer late by a few percent, and nothing cures that.
    #[doc(hidden)]
    pub fn negligible_percent(self) -> u64 {
        if self == Self::Other { 5 } else { 1 }
    }

    /// A short name that does not change between versions.
    pub fn name(self) -> &'static str {
        match self {
            Self::ShortThreads => "short-threads",
            Self::Throttled => "throttled",
            Self::Lost => "lost",
            Self::Kernel => "kernel",
            Self::SetUid => "set-uid",
            Self::Wait => "wait",
            Self::Other => "other",
        }
    }
}

impl fmt::Display for Unsampled {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::ShortThreads => "threads ended before their next sample was due",
            Self::Throttled => "the kernel throttled the sampling",
            Self::Lost => "samples were lost",
            Self::Kernel => "an ordinary user may not sample the kernel",
            Self::SetUid => "the kernel stops recording a set-uid program",
            Self::Wait => "the stacks of waiting threads could not be read",
            Self::Other => "the recording ended between two samples, or the timer was late",
        })
    }
}

impl Stop {
    /// Whether frames are known to be missing.
    pub fn is_incomplete(self) -> bool {
        !matches!(self, Self::Root | Self::AsRecorded | Self::Unsampled(_))
    }

    /// Why there is no stack, if the weight was counted but not sampled.
    #[inline]
    pub fn unsampled(self) -> Option<Unsampled> {
        match self {
            Self::Unsampled(cause) => Some(cause),
            _ => None,
        }
    }

    /// A short name that does not change between versions.
    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::AsRecorded => "as-recorded",
            Self::DumpExhausted => "dump-exhausted",
            Self::StackSwitched => "stack-switched",
            Self::BinaryMissing => "binary-missing",
            Self::BuildIdDiffers => "build-id-differs",
            Self::NoUnwindInfo => "no-unwind-info",
            Self::CorruptUnwindInfo => "corrupt-unwind-info",
            Self::RegisterUnknown(_) => "register-unknown",
            Self::RegistersMissing => "registers-missing",
            Self::NotMapped => "not-mapped",
            Self::ImplausibleCaller => "implausible-caller",
            Self::Skid => "skid",
            Self::DepthLimit => "depth-limit",
            Self::ChainLimit => "chain-limit",
            Self::MemoryMissing => "memory-missing",
            Self::PluginMissing => "plugin-missing",
            Self::PluginFailed => "plugin-failed",
            Self::InterpretedFramesMissing => "interpreted-frames-missing",
            Self::Unsampled(_) => "unsampled",
        }
    }

    /// The frame that an incomplete stack hangs under, so that it does not pose as a root.
    #[doc(hidden)]
    pub fn marker(self) -> Option<String> {
        self.is_incomplete().then(|| format!("[incomplete: {}]", self.name()))
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Root => "the root was reached",
            Self::AsRecorded => "no stack dump was recorded",
            Self::DumpExhausted => "the stack dump is too small",
            Self::StackSwitched => "the callers are on another stack",
            Self::BinaryMissing => "a binary was not found",
            Self::BuildIdDiffers => "a binary is another build than the recorded one",
            Self::NoUnwindInfo => "code has no unwind information",
            Self::CorruptUnwindInfo => "unwind information is corrupt",
            Self::RegisterUnknown(_) => "a register is unknown",
            Self::RegistersMissing => "the program counter or stack pointer was not sampled",
            Self::NotMapped => "the sampled address is in no mapping",
            Self::ImplausibleCaller => "an unwind rule led to no possible caller",
            Self::Skid => "a precise event's address does not fit its stack",
            Self::DepthLimit => "the limit on frames (max-stack) was reached",
            Self::ChainLimit => "the kernel cut the call chain at its limit",
            Self::MemoryMissing => "memory that holds the stack could not be read",
            Self::PluginMissing => "there is no usable plugin for the architecture",
            Self::PluginFailed => "the plugin failed",
            Self::InterpretedFramesMissing => "the interpreter's own frames could not be read",
            Self::Unsampled(cause) => return cause.fmt(out),
        })
    }
}

/// From here up, a code is `unsampled`, plus its cause's number.
const FIRST_UNSAMPLED_CODE: u16 = 128;
/// From here up, a code is `register-unknown`, plus the register's DWARF number.
const FIRST_REGISTER_CODE: u16 = 256;

/// Recordings hold these numbers, so a new reason takes a new one.
macro_rules! stop_codes {
    ($($code:literal => $stop:ident,)*) => {
        impl Stop {
            /// The number that recordings store for it, which fits in nine bits.
            #[doc(hidden)]
            pub fn code(self) -> u16 {
                match self {
                    $(Self::$stop => $code,)*
                    Self::Unsampled(cause) => FIRST_UNSAMPLED_CODE + cause as u16,
                    Self::RegisterUnknown(column) => FIRST_REGISTER_CODE + column.min(255),
                }
            }

            #[doc(hidden)]
            #[inline]
            pub fn from_code(code: u16) -> Self {
                match code {
                    $($code => Self::$stop,)*
                    FIRST_REGISTER_CODE.. => Self::RegisterUnknown(code - FIRST_REGISTER_CODE),
                    FIRST_UNSAMPLED_CODE.. => {
                        let cause = Unsampled::ALL.get(usize::from(code - FIRST_UNSAMPLED_CODE));
                        Self::Unsampled(*cause.unwrap_or(&Unsampled::Other))
                    }
                    _ => Self::AsRecorded,
                }
            }
        }
    };
}

stop_codes! {
    0 => AsRecorded,
    1 => Root,
    2 => DumpExhausted,
    3 => StackSwitched,
    4 => BinaryMissing,
    5 => BuildIdDiffers,
    6 => NoUnwindInfo,
    7 => CorruptUnwindInfo,
    8 => RegistersMissing,
    9 => NotMapped,
    10 => ImplausibleCaller,
    11 => DepthLimit,
    12 => ChainLimit,
    13 => PluginMissing,
    14 => PluginFailed,
    15 => MemoryMissing,
    16 => Skid,
    17 => InterpretedFramesMissing,
}
