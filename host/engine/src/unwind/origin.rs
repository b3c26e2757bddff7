//! How frames are found.

use xunwind_plugin_api::Evidence;

/// How a frame was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Origin {
    /// It is the sampled instruction.
    Sampled,
    /// The kernel or the hardware recorded it in a call chain.
    Recorded,
    /// By the callee's `.eh_frame` or `.debug_frame`.
    Cfi,
    /// From the registers that the kernel saved for a signal.
    SignalFrame,
    /// The callee is a PLT entry or another linker stub.
    Stub,
    /// By an unwind table of the architecture's own, such as `.ARM.exidx`.
    UnwindTable,
    /// By a chain of frames that the ABI guarantees.
    FrameChain,
    /// By reading the callee's instructions.
    Analysis,
    /// By the frame pointer.
    FramePointer,
    /// From the link register.
    LinkRegister,
    /// From the registers that a runtime saved when it went on to another stack, as for a coroutine.
    SavedContext,
    /// It left by a tail call, which the debug information's call sites prove.
    TailCall,
    /// By the tables of the runtime that generated the callee's code, such as the JVM's.
    RuntimeTable,
    /// In an interpreter's own chain of frames. It has no native frame of its own.
    Interpreter,
    /// By a plugin, in a way that this version has no name for.
    Plugin,
}

impl Origin {
    /// A short name that does not change between versions.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sampled => "sampled",
            Self::Recorded => "recorded",
            Self::Cfi => "cfi",
            Self::SignalFrame => "signal-frame",
            Self::Stub => "stub",
            Self::UnwindTable => "unwind-table",
            Self::FrameChain => "frame-chain",
            Self::Analysis => "analysis",
            Self::FramePointer => "frame-pointer",
            Self::LinkRegister => "link-register",
            Self::SavedContext => "saved-context",
            Self::TailCall => "tail-call",
            Self::RuntimeTable => "runtime-table",
            Self::Interpreter => "interpreter",
            Self::Plugin => "plugin",
        }
    }

    /// The origin of the frames that a plugin's rule finds.
    #[doc(hidden)]
    pub fn of(evidence: Evidence) -> Self {
        match evidence {
            Evidence::SIGNAL_FRAME => Self::SignalFrame,
            Evidence::STUB => Self::Stub,
            Evidence::UNWIND_TABLE => Self::UnwindTable,
            Evidence::FRAME_CHAIN => Self::FrameChain,
            Evidence::ANALYSIS => Self::Analysis,
            Evidence::FRAME_POINTER => Self::FramePointer,
            Evidence::LINK_REGISTER => Self::LinkRegister,
            Evidence::SAVED_CONTEXT => Self::SavedContext,
            _ => Self::Plugin,
        }
    }
}
