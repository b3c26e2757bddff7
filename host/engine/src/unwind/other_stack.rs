//! Going on from the end of one stack to the stack that a runtime left for it. That takes the
//! runtime's own records, and so a core, a live process, or the recorder's copy of them.

use super::Origin;
use super::call_stack::Frame;
use super::rule::UnwindRule;
use super::site::SiteKind;
use super::walk::Walk;
use crate::runtimes::{NativeCode, ProcessView, SavedContext};

/// How many stacks one thread's frames may lie on.
const MAX_STACKS: usize = 64;

impl Walk<'_> {
    /// The caller of `frame`, which no ordinary rule has found.
    #[cold]
    pub(super) fn step_to_other_stack(&mut self, frame: Frame) -> Option<Frame> {
        let sites = self.finder.sites;
        let code = sites.get(frame.site).code(sites.images)?;
        self.restore_deferred(frame);
        let caller = match self.saved_context(&code, frame) {
            Some(context) => self.resume(context)?,
            None => self.step_by_plugin(&code, frame)?,
        };
        if !self.is_on_new_stack(caller) {
            return None;
        }
        Some(Frame { origin: Origin::SavedContext, ..caller })
    }

    /// Whether the walk has not been where `caller` is. A saved context or a signal frame that leads
    /// back there is stale or damaged, and would make the walk loop.
    #[cold]
    pub(super) fn is_on_new_stack(&self, caller: Frame) -> bool {
        let frames = self.stack.user_frames();
        let may_cross =
            |frame: &Frame| matches!(frame.origin, Origin::SavedContext | Origin::SignalFrame);
        let extent = |pair: &[Frame]| self.abi.frame_extent(pair[0].sp, pair[1].sp);
        let crossings =
            frames.windows(2).filter(|pair| may_cross(&pair[1]) && extent(pair).is_empty());
        let holds_caller =
            |pair: &[Frame]| !may_cross(&pair[1]) && extent(pair).contains(&caller.sp);
        let is_caller = |frame: &Frame| frame.address == caller.address && frame.sp == caller.sp;
        crossings.count() < MAX_STACKS
            && !frames.windows(2).any(holds_caller)
            && !frames.iter().any(is_caller)
    }

    fn saved_context(&self, code: &NativeCode<'_>, frame: Frame) -> Option<SavedContext> {
        let (sites, size) = (self.finder.sites, self.abi.sheet.pointer_size());
        let read = &|address| self.memory.load_sized(address, size).ok();
        let bias = frame.address.0.wrapping_sub(code.site.address);
        // Only the last frame of a stack is followed by one on another.
        let frames = self.stack.user_frames().windows(2).rev();
        let ends = frames.filter(|pair| pair[1].origin == Origin::SavedContext);
        let ends = Vec::from_iter(ends.map(|pair| (pair[0].address.0, pair[0].sp)));
        let process =
            ProcessView { registers: self.registers, sp: frame.sp, stack_ends: &ends, bias, read };
        sites.runtimes(&sites.get(frame.site).module).saved_context(code, &process)
    }

    /// Moves the registers to a saved context, and returns the frame that waits there.
    fn resume(&mut self, context: SavedContext) -> Option<Frame> {
        let SavedContext { pc, sp, link, is_placeholder } = context;
        let kind = if is_placeholder { SiteKind::Exact } else { SiteKind::Return };
        let frame = Frame { sp, ..self.finder.mapped(pc, kind, Origin::SavedContext)? };
        self.registers.clear();
        self.registers.set(self.abi.sheet.sp_column, Some(sp));
        self.registers.set(self.abi.sheet.return_column, link);
        let caller = if is_placeholder { self.step(frame).ok()? } else { frame };
        let follows_call = self.finder.sites.is_return_target(caller.site) == Ok(true);
        follows_call.then_some(caller)
    }

    /// Where `makecontext` keeps a coroutine's successor differs with the architecture.
    fn step_by_plugin(&mut self, code: &NativeCode<'_>, frame: Frame) -> Option<Frame> {
        for rule in code.rules_to_other_stack() {
            let rule = UnwindRule::from_rule(&rule, &self.abi.sheet);
            if let Ok(candidate) = self.candidate(&rule, frame) {
                return Some(self.accept(candidate));
            }
        }
        None
    }
}
