//! Symbolized stacks that the caller owns.

use crate::engine::Engine;
use crate::images::Images;
use crate::processes::Module;
use crate::symbols::{Scope, Symbolized};
use crate::unwind;
use crate::unwind::{CallStack, Origin};
use std::hash::{Hash, Hasher};
use std::sync::Arc;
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

/// Each site's location, by its id.
#[derive(Default)]
pub struct Locations(Vec<Option<Arc<Location>>>);

impl Locations {
    pub fn stack(&mut self, stack: &CallStack, engine: &Engine) -> Stack {
        self.0.resize(engine.site_count(), None);
        let frames =
            stack.frames.iter().map(|&unwind::Frame { address, sp, site, origin, .. }| {
                let location = self.0[site as usize].get_or_insert_with(|| {
                    Location::new(engine.module_of(site), engine.images(), engine.symbolize(site))
                        .into()
                });
                let stack_pointer = Some(sp).filter(|&sp| sp != 0);
                Frame { address: address.0, stack_pointer, origin, location: location.clone() }
            });
        Stack { frames: frames.collect(), stop: stack.stop }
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
