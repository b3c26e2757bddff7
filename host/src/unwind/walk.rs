//! The hot loop: from a seed, frame by frame, to the root.

use super::leap::{Leap, Refusal};
use super::plain::{Plain, ReturnAddress, StackPointer};
use super::site::{Frame, SiteKind};
use super::sites::SiteFinder;
use super::state::{Dump, FrameState, Operand, Unavailable};
use super::step::{Saves, Step, Steps, StepsId};
use super::{CallStack, Origin, Stop, Unwinder, generated};

use xunwind_plugin_api::{Abi, Column, Registers};

/// A load further than this from the dump is a wild pointer, not a deep stack.
const MAX_STACK_SIZE: i64 = 64 << 20;

/// Past this many steps, settling them once is cheaper than searching them again and again.
const PEEK_DEPTH: usize = 16;

pub struct Walk<'a> {
    pub finder: SiteFinder<'a>,
    pub abi: &'a Abi,
    pub dump: Dump<'a>,
    pub registers: &'a mut Registers,
    /// Room for values that must all be computed before any is stored.
    pub recovered: &'a mut Vec<(Column, Option<u64>)>,
    /// The plain steps whose saved registers have not been read, with their CFAs. Most never are.
    pub unsettled: &'a mut Vec<(StepsId, u64)>,
    pub stack: &'a mut CallStack,
    pub footprint: &'a mut Vec<u64>,
}

impl Walk<'_> {
    /// Appends frames to the stack until it has `max_depth`.
    pub fn run(&mut self, pc: u64, max_depth: usize) -> Stop {
        let mut frame = self.finder.recorded(pc, SiteKind::Exact, Origin::Sampled);
        self.unsettled.clear();
        while self.stack.frames.len() < max_depth {
            self.stack.frames.push(frame);
            frame = self.run_plainly(frame, max_depth);
            match self.leave(frame) {
                Ok(caller) => frame = caller,
                Err(stop) => return self.end(stop),
            }
        }
        Stop::DepthLimit
    }

    /// A stack that goes astray after an exception's deliverer was led off by its handler's address.
    #[inline]
    fn end(&mut self, stop: Stop) -> Stop {
        if stop == Stop::ImplausibleCaller {
            let pool = &self.finder.unwinder.sites.steps;
            let delivers =
                |it: &Frame| pool.get(it.steps).steps.iter().any(|it| it.may_be_redirected);
            if let Some(deliverer) = self.stack.frames.iter().position(delivers) {
                self.stack.frames.truncate(deliverer + 1);
            }
        }
        stop
    }

    /// Appends callers for as long as the short way finds them, and returns the last frame.
    #[inline]
    fn run_plainly(&mut self, mut frame: Frame, max_depth: usize) -> Frame {
        while self.stack.frames.len() < max_depth
            && let Some(caller) = self.leave_plainly(frame.steps)
        {
            self.stack.frames.push(caller);
            frame = caller;
        }
        frame
    }

    /// The short way for most frames. `None` leaves anything unusual to [`Self::leave`].
    #[inline(always)]
    fn leave_plainly(&mut self, id: StepsId) -> Option<Frame> {
        let Unwinder { sites, images, .. } = self.finder.unwinder;
        let Plain { base, cfa, return_address, stack_pointer, origin, is_trusted } =
            self.finder.plain(id)?;
        let mask = self.dump.pointer_mask;
        let old_sp = self.stack.outermost_sp & mask;
        let base = base.map_or(Some(old_sp), |column| self.peek(column))?;
        let cfa = base.wrapping_add_signed(cfa.into()) & mask;
        let from_cfa = |offset: i16| cfa.wrapping_add_signed(offset.into());
        let stored = mask
            & match return_address {
                ReturnAddress::AtCfa(offset) => self.load(from_cfa(offset))?,
                ReturnAddress::InWindow(column) => self.peek(column)?,
            };
        let sp = mask
            & match stack_pointer {
                StackPointer::CfaPlus(offset) => from_cfa(offset),
                StackPointer::AtCfa(offset) => self.dump.load(from_cfa(offset)).ok()?,
            };
        if stored == 0 || sp <= old_sp {
            return None;
        }
        let resume = stored.wrapping_add_signed(self.abi.return_offset);
        let caller = self.finder.mapped(resume, SiteKind::Return, origin)?;
        if !is_trusted && sites.get(caller.site).is_return_target(images) != Ok(true) {
            return None;
        }

        // The same step again restores the same registers, so the earlier one need never run.
        self.unsettled.pop_if(|(last, _)| *last == id);
        self.unsettled.push((id, cfa));
        self.stack.outermost_sp = sp;
        Some(caller)
    }

    #[inline(always)]
    fn load(&mut self, address: u64) -> Option<u64> {
        self.footprint.push(address);
        self.dump.load(address).ok()
    }

    /// One register as [`Self::settle`] would leave it. `None` also if that is not simple to say.
    #[inline]
    fn peek(&mut self, column: Column) -> Option<u64> {
        let pool = &self.finder.unwinder.sites.steps;
        for &(steps, cfa) in self.unsettled.iter().rev().take(PEEK_DEPTH) {
            let step = pool.get(steps).steps.first()?;
            if let Some(offset) = step.slot_of(column, self.abi) {
                return self.load(cfa.wrapping_add_signed(offset));
            }
            let is_lost = step.recoveries.iter().any(|(lost, _)| *lost == column);
            if is_lost || !step.keeps_others || column == step.return_column {
                return None;
            }
        }
        self.registers.get(column).filter(|_| self.unsettled.len() <= PEEK_DEPTH)
    }

    /// Brings the registers up to date after plain steps.
    fn settle(&mut self) {
        let (pool, sp) = (&self.finder.unwinder.sites.steps, self.stack.outermost_sp);
        for index in 0..self.unsettled.len() {
            let (steps, cfa) = self.unsettled[index];
            let step = &pool.get(steps).steps[0];
            self.recovered.clear();
            self.recovered.extend(step.recoveries.iter().map(|(lost, _)| (*lost, None)));
            self.commit(step, cfa, sp);
        }
        self.unsettled.clear();
    }

    #[inline(never)]
    fn leave(&mut self, frame: Frame) -> Result<Frame, Stop> {
        let Unwinder { sites, images, .. } = self.finder.unwinder;
        let mut steps: &Steps = sites.steps.get(frame.steps);
        if steps.steps.first().is_some_and(Step::is_root) {
            return Err(Stop::Root);
        }
        self.settle();
        let (mut failure, mut is_fallback) = (None, false);
        loop {
            for step in &steps.steps {
                match self.take(step, frame) {
                    Ok(caller) => return Ok(caller),
                    Err(Refusal::Guarded) => {}
                    // No other way of leaving a trampoline means anything.
                    Err(Refusal::Failed(stop))
                        if step.is_signal_frame() && step.guards.is_empty() =>
                    {
                        return Err(stop);
                    }
                    // A rule stands before CFI because the CFI may mislead, so that is no way out.
                    Err(Refusal::Failed(stop @ Stop::RegisterUnknown(_))) if !is_fallback => {
                        failure = Some(stop);
                        break;
                    }
                    Err(Refusal::Failed(stop)) => _ = failure.get_or_insert(stop),
                    Err(Refusal::Final(stop)) => return Err(stop),
                }
            }
            if steps.defect == Some(Stop::PluginFailed) {
                return Err(Stop::PluginFailed);
            }
            failure = failure.or(steps.defect);
            let site = sites.get(frame.site);
            if is_fallback {
                return Err(site.dead_end(images).or(failure).unwrap_or(Stop::NoUnwindInfo));
            }
            (steps, is_fallback) = (site.fallback(images), true);
        }
    }

    /// Changes the registers only if the step succeeds.
    #[inline(always)]
    fn take(&mut self, step: &Step, frame: Frame) -> Result<Frame, Refusal> {
        let Self { abi, dump, stack, .. } = self;
        let mut state = FrameState { registers: self.registers, dump, cfa: 0 };
        let cfa = state.evaluate(&step.cfa).map(|cfa| cfa & dump.pointer_mask);
        state.cfa = cfa.unwrap_or(0);
        for guard in &step.guards {
            match (cfa, state.value(&guard.left), state.value(&guard.right)) {
                (Ok(_), Ok(left), Ok(right)) if (left ^ right) & guard.mask == 0 => {}
                _ => return Err(Refusal::Guarded),
            }
        }
        let return_address = step.return_address.as_ref().ok_or(Refusal::Final(Stop::Root))?;
        if let Operand::AtCfa(offset) = return_address {
            self.footprint.push(state.cfa.wrapping_add_signed(*offset));
        }
        let stored = cfa.and_then(|_| state.evaluate(return_address));
        let stored = stored.map_err(|unavailable| refusal(unavailable, stack))? & dump.pointer_mask;
        let is_guess = matches!(step.origin, Origin::FramePointer | Origin::LinkRegister);
        if stored == 0 && !is_guess && !step.is_signal_frame() {
            // Where assembly pushes without telling its CFI, a sample has any word in that place.
            let is_sampled = self.finder.unwinder.sites.get(frame.site).kind == SiteKind::Exact;
            return Err(match is_sampled && !matches!(return_address, Operand::Register { .. }) {
                true => Refusal::Failed(Stop::ImplausibleCaller),
                false => Refusal::Final(Stop::Root),
            });
        }

        let recovered_sp = step.stack_pointer.as_ref().and_then(|sp| state.evaluate(sp).ok());
        let sp = recovered_sp.unwrap_or(state.cfa.wrapping_add_signed(abi.sp_from_cfa))
            & dump.pointer_mask;
        let implausible = Refusal::Failed(Stop::ImplausibleCaller);
        let old_sp = state.registers.get(abi.sp_column).unwrap_or(0) & dump.pointer_mask;
        let caller = if step.is_signal_frame() {
            // The interrupted frame lies further up, unless it is on another stack.
            if sp <= old_sp && dump.load(sp.wrapping_add_signed(abi.stack_bias)).is_ok() {
                return Err(implausible);
            }
            self.finder.mapped(stored, SiteKind::Exact, step.origin).ok_or(implausible)?
        } else {
            let resume = stored.wrapping_add_signed(abi.return_offset);
            let Some(caller) = self.finder.mapped(resume, SiteKind::Return, step.origin) else {
                return Err(implausible);
            };
            let leap = Leap { step, frame, caller, sp_change: sp.cmp(&old_sp) };
            leap.check(self.finder.unwinder)?;
            generated::check(step, frame, &state, abi, &mut self.finder)?;
            caller
        };

        self.recovered.clear();
        self.recovered.extend(step.recoveries.iter().map(|(column, operand)| {
            (*column, operand.as_ref().and_then(|operand| state.evaluate(operand).ok()))
        }));
        let cfa = state.cfa;
        self.commit(step, cfa, sp);
        Ok(caller)
    }

    #[inline(always)]
    fn commit(&mut self, step: &Step, cfa: u64, sp: u64) {
        if !step.keeps_others {
            self.registers.clear();
        }
        self.registers.set(step.return_column, None);
        for &Saves { first, count, offset } in &step.saves {
            let start = cfa.wrapping_add_signed(offset.into());
            if count > 1 && self.dump.load_run(start, first..first + count, self.registers) {
                continue;
            }
            for index in 0..count {
                let distance = u64::from(index) * u64::from(self.abi.register_size);
                match self.dump.load(start.wrapping_add(distance)) {
                    Err(Unavailable::OutsideDump(..0)) if self.abi.popped_below_sp => {}
                    value => self.registers.set(first + index, value.ok()),
                }
            }
        }
        for &(column, value) in self.recovered.iter() {
            self.registers.set(column, value);
        }
        self.registers.set(self.abi.sp_column, Some(sp));
        self.stack.outermost_sp = sp;
    }
}

#[cold]
fn refusal(unavailable: Unavailable, stack: &mut CallStack) -> Refusal {
    let has_left_handler = || stack.frames.iter().any(|frame| frame.origin == Origin::SignalFrame);
    match unavailable {
        Unavailable::Register(column) => Refusal::Failed(Stop::RegisterUnknown(column)),
        Unavailable::BadExpression => Refusal::Failed(Stop::CorruptUnwindInfo),
        Unavailable::OutsideDump(distance @ 0..MAX_STACK_SIZE) => {
            stack.wanted_dump_size = Some(distance as u64 + 8);
            Refusal::Final(Stop::DumpExhausted)
        }
        // The handler ran on a stack of its own.
        Unavailable::OutsideDump(_) if has_left_handler() => Refusal::Final(Stop::StackSwitched),
        Unavailable::OutsideDump(_) => Refusal::Failed(Stop::ImplausibleCaller),
    }
}
