//! Symbolized stacks that the caller owns.

use crate::engine::Engine;
use crate::symbols::Scope;
use crate::unwind::{self, CallStack, Origin, SiteId, Stop};
use std::sync::Arc;

/// A call stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Why there are no more.
    pub stop: Stop,
}

/// One real frame. The functions that were inlined into it are in its location.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Frame {
    /// The address in the process. For a caller, it is the return address.
    pub address: u64,
    /// How the frame was found.
    pub origin: Origin,
    /// What is there. For a caller, it describes the call.
    pub location: Arc<Location>,
}

/// A place in a module.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Location {
    /// The module's path as recorded, or a name such as `[vdso]` or `[unknown]`.
    pub module: String,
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
pub(super) struct Locations(Vec<Option<Arc<Location>>>);

impl Locations {
    pub fn stack(&mut self, stack: &CallStack, engine: &Engine) -> Stack {
        self.0.resize(engine.site_count(), None);
        let frames = stack.frames.iter().map(|&unwind::Frame { address, site, origin, .. }| {
            let location = self.0[site as usize].get_or_insert_with(|| locate(site, engine));
            Frame { address: address.0, origin, location: location.clone() }
        });
        Stack { frames: frames.collect(), stop: stack.stop }
    }
}

fn locate(site: SiteId, engine: &Engine) -> Arc<Location> {
    let (module, found) = (engine.module_of(site), engine.symbolize(site));
    Arc::new(Location {
        module: module.name.clone(),
        is_kernel: module.is_kernel(),
        address: found.address,
        function_offset: found.function_start.map(|start| found.address.wrapping_sub(start)),
        function: found.function,
        inlined: found.inlined,
    })
}
