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
        self.is_on_new_stack(caller).then_some(Frame { origin: Origin::SavedContext, ..caller })
    }

    /// A saved context or a signal frame that leads to where the walk has been is stale or damaged,
    /// and would make it go round.
    #[cold]
    pub(super) fn is_on_new_stack(&self, caller: Frame) -> bool {
        let frames = self.stack.user_frames();
        let may_cross =
            |frame: &Frame| matches!(frame.origin, Origin::SavedContext | Origin::SignalFrame);
        let crossings =
            frames.windows(2).filter(|pair| may_cross(&pair[1]) && pair[1].sp <= pair[0].sp);
        let spans =
            |pair: &[Frame]| !may_cross(&pair[1]) && (pair[0].sp..pair[1].sp).contains(&caller.sp);
        crossings.count() < MAX_STACKS
            && !frames.windows(2).any(spans)
            && !frames.iter().any(|frame| (frame.address, frame.sp) == (caller.address, caller.sp))
    }

    fn saved_context(&self, code: &NativeCode<'_>, frame: Frame) -> Option<SavedContext> {
        let (sites, size) = (self.finder.sites, self.abi.sheet.pointer_size());
        let read = &|address| self.memory.load_sized(address, size).ok();
        let bias = frame.address.0.wrapping_sub(code.site.address);
        let process = ProcessView { registers: self.registers, sp: frame.sp, bias, read };
        sites.runtimes(&sites.get(frame.site).module).saved_context(code, &process)
    }

    fn resume(
        &mut self,
        SavedContext { pc, sp, link, is_placeholder }: SavedContext,
    ) -> Option<Frame> {
        let kind = if is_placeholder { SiteKind::Exact } else { SiteKind::Return };
        let frame = Frame { sp, ..self.finder.mapped(pc, kind, Origin::SavedContext)? };
        self.registers.clear();
        self.registers.set(self.abi.sheet.sp_column, Some(sp));
        self.registers.set(self.abi.sheet.return_column, link);
        let caller = if is_placeholder { self.step(frame).ok()? } else { frame };
        (self.finder.sites.is_return_target(caller.site) == Ok(true)).then_some(caller)
    }

    /// Where `makecontext` keeps a coroutine's successor differs with the architecture.
    fn step_by_plugin(&mut self, code: &NativeCode<'_>, frame: Frame) -> Option<Frame> {
        code.rules_to_other_stack().iter().find_map(|rule| {
            let rule = UnwindRule::from_rule(rule, &self.abi.sheet);
            let candidate = self.candidate(&rule, frame).ok()?;
            Some(self.accept(candidate))
        })
    }
}
