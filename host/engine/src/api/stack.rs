//! Symbolized stacks that the caller owns.

use crate::engine::Engine;
use crate::images::Images;
use crate::processes::Module;
use crate::symbols::{Scope, Symbolized};
use crate::unwind;
use crate::unwind::{CallStack, Origin};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};
use xunwind_model::stop::Stop;

/// A call stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Why there are no more.
    pub stop: Stop,
}

/// One real frame, or a function that left by a tail call. The functions that were inlined into it are in its location.
///
/// Frames that differ only in their stack pointers are equal, so that stacks can be counted.
#[derive(Clone, Debug, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The address in the process. For a caller, it is the return address.
    pub address: u64,
    /// The stack pointer in this frame, unless it is from a recorded chain.
    pub stack_pointer: Option<u64>,
    /// How the frame was found.
    pub origin: Origin,
    /// What is there. For a caller, it describes the call.
    pub location: Arc<Location>,
}

impl Frame {
    fn key(&self) -> (u64, Origin, &Location) {
        (self.address, self.origin, &self.location)
    }
}

impl PartialEq for Frame {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Hash for Frame {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// A place in a module.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Location {
    /// The module's path as recorded, or a name such as `[vdso]` or `[unknown]`.
    pub module: String,
    /// The module's GNU build id.
    pub build_id: Option<Box<[u8]>>,
    /// Whether the module is part of the kernel.
    pub is_kernel: bool,
    /// The address as the binary states it; without the binary, the offset in the module.
    pub address: u64,
    /// How far that is into the function, if a symbol or CFI says where it starts.
    pub function_offset: Option<u64>,
    /// The function that the frame belongs to.
    pub function: Scope,
    /// The functions that were inlined into it here, innermost first.
    pub inlined: Vec<Scope>,
}

/// A [`Frame`] whose location is lent, for a caller that converts it at once.
pub struct FrameRef<'a> {
    pub address: u64,
    pub stack_pointer: Option<u64>,
    pub origin: Origin,
    pub location: &'a Arc<Location>,
}

impl<'a> From<&'a Frame> for FrameRef<'a> {
    fn from(&Frame { address, stack_pointer, origin, ref location }: &'a Frame) -> Self {
        Self { address, stack_pointer, origin, location }
    }
}

impl From<FrameRef<'_>> for Frame {
    #[inline]
    fn from(FrameRef { address, stack_pointer, origin, location }: FrameRef<'_>) -> Self {
        Self { address, stack_pointer, origin, location: location.clone() }
    }
}

/// Each site's location, by its id.
#[derive(Default)]
pub struct Locations(Vec<OnceLock<Arc<Location>>>);

impl Locations {
    pub fn stack(&mut self, stack: &CallStack, engine: &Engine) -> Stack {
        Stack::new(self.frames(stack, engine), stack.stop)
    }

    #[inline]
    pub(super) fn frames<'a>(
        &'a mut self,
        stack: &'a CallStack,
        engine: &'a Engine,
    ) -> impl Iterator<Item = FrameRef<'a>> {
        self.0.resize_with(engine.site_count(), OnceLock::new);
        let locations = &self.0;
        stack.frames.iter().map(move |&unwind::Frame { address, sp, site, origin, .. }| {
            let location = locations[site as usize].get_or_init(|| {
                Location::new(engine.module_of(site), engine.images(), engine.symbolize(site))
                    .into()
            });
            let stack_pointer = Some(sp).filter(|&sp| sp != 0);
            FrameRef { address: address.0, stack_pointer, origin, location }
        })
    }
}

impl Stack {
    #[doc(hidden)]
    #[inline]
    pub fn new<'a>(frames: impl Iterator<Item = FrameRef<'a>>, stop: Stop) -> Self {
        Self { frames: frames.map(Frame::from).collect(), stop }
    }
}

impl Location {
    pub(super) fn new(module: &Module, images: &Images, found: Symbolized) -> Self {
        Self {
            module: module.name.clone(),
            build_id: images.build_id(module).map(|id| id.as_bytes().into()),
            is_kernel: module.is_kernel(),
            address: found.address,
            function_offset: found.function_start.map(|start| found.address.wrapping_sub(start)),
            function: found.function,
            inlined: found.inlined,
        }
    }
}
