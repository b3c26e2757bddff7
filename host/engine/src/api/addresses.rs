//! A stack as addresses alone, lent by the unwinder until its next call.

use crate::engine::Engine;
use crate::unwind;
use crate::unwind::{CallStack, Origin};
use std::path::Path;
use xunwind_model::stop::Stop;

/// A call stack without names.
#[derive(Clone, Copy)]
pub struct Addresses<'a> {
    pub(super) stack: &'a CallStack,
    pub(super) engine: &'a Engine,
    pub(super) stop: Stop,
}

impl<'a> Addresses<'a> {
    /// Innermost first.
    #[inline]
    pub fn frames(
        &self,
    ) -> impl ExactSizeIterator<Item = RawFrame<'a>> + DoubleEndedIterator + use<'a> {
        let engine = self.engine;
        self.stack.frames.iter().map(move |frame| RawFrame { frame, engine })
    }

    /// Why there are no more frames.
    #[inline]
    pub fn stop(&self) -> Stop {
        self.stop
    }
}

/// A frame without names. A [`Symbolizer`](super::Symbolizer) gives those later, on any machine,
/// from its module, build id and file offset.
#[derive(Clone, Copy)]
pub struct RawFrame<'a> {
    frame: &'a unwind::Frame,
    engine: &'a Engine,
}

impl<'a> RawFrame<'a> {
    /// The address in the process. For a caller, it is the return address.
    #[inline]
    pub fn address(&self) -> u64 {
        self.frame.address.0
    }

    /// The stack pointer in this frame.
    #[inline]
    pub fn stack_pointer(&self) -> u64 {
        self.frame.sp
    }

    /// How the frame was found.
    pub fn origin(&self) -> Origin {
        self.frame.origin
    }

    /// The path that its module was mapped with, or a name such as `[vdso]` or `[unknown]`.
    pub fn module(&self) -> &'a Path {
        &self.engine.module_of(self.frame.site).path
    }

    /// That module's GNU build id.
    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.engine.build_id(self.frame.site).map(|id| id.as_bytes())
    }

    /// The offset in the module's file at which to look its names up. For a caller, that is inside
    /// the call.
    pub fn file_offset(&self) -> u64 {
        self.engine.lookup_offset(self.frame.site).0
    }
}
