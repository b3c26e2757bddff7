//! The hot loop: from the sampled registers, frame by frame, to the root.

use super::Origin;
use super::call_stack::{CallStack, Frame};
use super::current_code::CurrentRules;
use super::fast_rule::{FastRule, ReturnAddress, StackPointer};
use super::frame_registers::Observer;
use super::language_frames::Runtimes;
use super::memory::{StackMemory, Unavailable};
use super::operand::{FrameState, Operand};
use super::overwritten::has_zeroed_return_address;
use super::rule::{RuleList, RuleListId, Saves, UnwindRule};
use super::site::SiteKind;
use super::site_cache::SiteFinder;
use super::stack_trampoline::{SIGNAL_FRAME_REACH, trampoline_on_stack};
use super::validate::{Candidate, Rejection};
use crate::images::PluginAbi;
use crate::runtimes;
use xunwind_model::address::ProcessAddress;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Column, Evidence, Registers};

/// Past this many deferred restores, doing them once is cheaper than searching them again and again.
const MAX_SEARCHED_RESTORES: usize = 16;

/// Few frames are this large, so a CFA this far past the dump may well be on another stack.
const LARGE_FRAME_SIZE: u64 = 64 << 10;

/// Nothing is ever mapped below this, so a program counter there has come from a null pointer.
const NULL_PAGE_SIZE: u64 = 4096;

/// Buffers and caches that a thread reuses from one walk to the next.
#[derive(Default)]
pub struct Scratch {
    /// Register values that must all be computed before any is stored.
    recovered: Vec<(Column, Option<u64>)>,
    /// The fast steps whose saved registers have not been restored, innermost first. Most never are.
    deferred: Vec<DeferredRestore>,
    pub(super) current_rules: CurrentRules,
    /// With one, every step takes the slow path, which restores the registers.
    pub(super) observer: Option<Observer>,
}

#[derive(Clone, Copy)]
struct DeferredRestore {
    /// The step was taken by the first of these.
    rules: RuleListId,
    cfa: u64,
}

/// The unwinding of one stack.
pub struct Walk<'a> {
    pub finder: SiteFinder<'a>,
    pub abi: &'a PluginAbi,
    pub memory: StackMemory<'a>,
    /// Those of the last frame, once the deferred restores are done.
    pub registers: &'a mut Registers,
    pub scratch: &'a mut Scratch,
    pub stack: &'a mut CallStack,
    /// Is told where each return address was read.
    pub prefetch_hints: &'a mut Vec<u64>,
    /// `None` unless the process may hold a runtime whose own frames can be read.
    pub runtimes: Option<Runtimes<'a>>,
}

impl Walk<'_> {
    /// Appends frames to the stack until it has `max_depth`.
    pub fn run(&mut self, pc: ProcessAddress, max_depth: usize) -> Stop {
        let sp =
            self.registers.get(self.abi.sheet.sp_column).unwrap_or(0) & self.memory.pointer_mask;
        let mut frame = Frame { sp, ..self.finder.recorded(pc, SiteKind::Exact, Origin::Sampled) };
        self.scratch.deferred.clear();
        let max_fast_depth = if self.scratch.observer.is_some() { 0 } else { max_depth };
        while self.stack.frames.len() < max_depth {
            self.stack.frames.push(frame);
            if let Some(observer) = &mut self.scratch.observer {
                observer.note_frame(&frame, self.registers, &self.abi.sheet);
            }
            while self.stack.frames.len() < max_fast_depth
                && let Some(caller) = self.fast_step(&frame)
            {
                self.stack.frames.push(caller);
                frame = caller;
            }
            if self.runtimes.is_some()
                && let Some(caller) = self.step_through_runtime(frame, max_depth)
            {
                match caller {
                    Ok(caller) => frame = caller,
                    Err(stop) => return stop,
                }
                continue;
            }
            match self.step(frame) {
                Ok(caller)
                    if caller.origin == Origin::SignalFrame
                        && self.abi.compare_on_stack(caller.sp, frame.sp).is_le()
                        && !self.is_on_new_stack(caller) =>
                {
                    return Stop::ImplausibleCaller;
                }
                Ok(caller) => frame = caller,
                Err(stop)
                    if (self.memory.has_whole_process() || stop == Stop::StackSwitched)
                        && let Some(caller) = self.step_to_other_stack(frame) =>
                {
                    frame = caller;
                }
                Err(Stop::Root) => return Stop::Root,
                Err(stop) => return self.explain(stop),
            }
        }
        Stop::DepthLimit
    }

    /// The fast path for most frames. `None` leaves anything unusual to [`Self::step`].
    #[inline(always)]
    fn fast_step(&mut self, frame: &Frame) -> Option<Frame> {
        let FastRule { base, cfa, return_address, stack_pointer, origin, is_trusted } =
            self.finder.fast_rule(frame.rules)?;
        let mask = self.memory.pointer_mask;
        let base = base.map_or(Some(frame.sp), |column| self.peek(column))?;
        let cfa = base.wrapping_add_signed(cfa.into()) & mask;
        let from_cfa = |offset: i16| cfa.wrapping_add_signed(offset.into());
        let stored = match return_address {
            ReturnAddress::AtCfa(offset) => self.load(from_cfa(offset))?,
            ReturnAddress::InWindow(column) => self.peek(column)?,
        };
        let sp = match stack_pointer {
            StackPointer::CfaPlus(offset) => from_cfa(offset),
            StackPointer::AtCfa(offset) => self.memory.load(from_cfa(offset)).ok()?,
        };
        let (stored, sp) = (stored & mask, sp & mask);
        if stored == 0 || self.abi.compare_on_stack(sp, frame.sp).is_le() {
            return None;
        }
        let resume = stored.wrapping_add_signed(self.abi.sheet.return_offset);
        let caller = self.finder.mapped(resume, SiteKind::Return, origin)?;
        if !is_trusted && self.finder.sites.is_return_target(caller.site) != Ok(true) {
            return None;
        }
        // The same rule again restores the same registers, so the earlier one need never run.
        self.scratch.deferred.pop_if(|last| last.rules == frame.rules);
        self.scratch.deferred.push(DeferredRestore { rules: frame.rules, cfa });
        Some(Frame { sp, ..caller })
    }

    #[inline(always)]
    fn load(&mut self, address: u64) -> Option<u64> {
        self.prefetch_hints.push(address);
        self.memory.load(address).ok()
    }

    /// One register as the deferred restores would leave it. `None` also if that is not simple to say.
    #[inline]
    fn peek(&mut self, column: Column) -> Option<u64> {
        let (table, deferred) = (self.finder.sites.table, &self.scratch.deferred);
        for &DeferredRestore { rules, cfa } in deferred.iter().rev().take(MAX_SEARCHED_RESTORES) {
            let rule = table.list(rules).rules.first()?;
            if let Some(offset) = rule.save_offset(column, &self.abi.sheet) {
                return self.load(cfa.wrapping_add_signed(offset));
            }
            let is_lost = rule.recoveries.iter().any(|(lost, _)| *lost == column);
            if is_lost || !rule.keeps_others || column == rule.return_column {
                return None;
            }
        }
        self.registers.get(column).filter(|_| deferred.len() <= MAX_SEARCHED_RESTORES)
    }

    /// Brings the registers up to date with `frame`, after fast steps have led there.
    pub(super) fn restore_deferred(&mut self, frame: Frame) {
        for index in 0..self.scratch.deferred.len() {
            let DeferredRestore { rules, cfa } = self.scratch.deferred[index];
            let rule = &self.finder.sites.table.list(rules).rules[0];
            self.scratch.recovered.clear();
            self.scratch.recovered.extend(rule.recoveries.iter().map(|(lost, _)| (*lost, None)));
            self.restore(rule, cfa, frame.sp);
        }
        self.scratch.deferred.clear();
    }

    /// Tries all the rules of a frame's site, and moves to the first valid caller.
    #[inline(never)]
    pub(super) fn step(&mut self, frame: Frame) -> Result<Frame, Stop> {
        let sites = self.finder.sites;
        let primary = sites.table.list(frame.rules);
        if primary.rules.first().is_some_and(UnwindRule::is_root) {
            return Err(Stop::Root);
        }
        self.restore_deferred(frame);
        let mut failure = None;
        if let Some(caller) = self.try_rules(primary, frame, &mut failure)? {
            return Ok(caller);
        }
        // The site is known to have no rule that could be believed.
        if failure.is_none()
            && let Some(stop) = primary.stop
            && stop != Stop::CorruptUnwindInfo
        {
            return Err(stop);
        }
        // The return address has not been saved yet, so its place on the stack holds an older one.
        if let Some(stop @ Stop::RegisterUnknown(column)) = failure
            && sites.get(frame.site).kind == SiteKind::Exact
            && primary.rules.iter().any(|rule| rule.return_register() == Some(column))
        {
            return Err(stop);
        }
        if let Some(caller) = self.step_by_current_code(frame) {
            return Ok(caller);
        }
        failure = failure.or(primary.stop);
        let fallback = sites.fallback_rules(frame.site);
        if let Some(candidate) = self.only_valid(&fallback.alternatives, frame) {
            return Ok(self.accept(candidate));
        }
        if let Some(caller) = self.try_rules(fallback, frame, &mut failure)? {
            return Ok(caller);
        }
        let missing_code = sites.get(frame.site).missing_code(sites.images);
        if fallback.stop == Some(Stop::PluginFailed) {
            return Err(Stop::PluginFailed);
        }
        if missing_code == Some(Stop::NotMapped) {
            return self.step_from_wild_call(frame).ok_or(Stop::NotMapped);
        }
        if self.is_in_blank_data(frame)
            && let Some(caller) = self.step_from_wild_call(frame)
        {
            return Ok(caller);
        }
        Err(missing_code.or(failure).or(fallback.stop).unwrap_or(Stop::NoUnwindInfo))
    }

    /// Moves to the caller by the first rule that gives a valid one. `failure` keeps why none did.
    #[inline(always)]
    fn try_rules(
        &mut self,
        list: &RuleList,
        frame: Frame,
        failure: &mut Option<Stop>,
    ) -> Result<Option<Frame>, Stop> {
        let is_primary = std::ptr::eq(list, self.finder.sites.table.list(frame.rules));
        for rule in &list.rules {
            match self.candidate(rule, frame) {
                Ok(candidate) => return Ok(Some(self.accept(candidate))),
                Err(Rejection::Guarded) => {}
                // No other way of leaving a trampoline means anything.
                Err(Rejection::Failed(stop)) if rule.is_signal_trampoline() => return Err(stop),
                // This rule overrides CFI that may mislead, so the CFI must not be tried instead.
                Err(Rejection::Failed(stop @ Stop::RegisterUnknown(_))) if is_primary => {
                    *failure = Some(stop);
                    break;
                }
                Err(Rejection::Failed(stop)) => *failure = failure.or(Some(stop)),
                Err(Rejection::Final(stop)) => return Err(stop),
            }
        }
        Ok(None)
    }

    /// The valid caller that these rules give, if they agree that there is just one.
    fn only_valid<'r>(&mut self, rules: &'r [UnwindRule], frame: Frame) -> Option<Candidate<'r>> {
        let (sites, wanted_dump_size) = (self.finder.sites, self.stack.wanted_dump_size);
        let candidates = rules.iter().filter_map(|rule| self.candidate(rule, frame).ok());
        let mut valid = candidates.filter(|candidate| !candidate.calls_another_function(sites));
        let only = valid.next().filter(|first| valid.all(|other| other.cfa == first.cfa));
        // A wrong alternative that reads past the dump says nothing about the size that is needed.
        self.stack.wanted_dump_size = wanted_dump_size;
        only
    }

    /// A call to where there is no code has run no instruction there, so its return address is still
    /// where the call left it.
    #[cold]
    fn step_from_wild_call(&mut self, frame: Frame) -> Option<Frame> {
        let (sites, sheet) = (self.finder.sites, &self.abi.sheet);
        if !self.may_be_wild(frame.address.0) {
            return None;
        }
        let rule = runtimes::rule_at_entry(Evidence::LINK_REGISTER, sheet, 0);
        let rule = UnwindRule::from_rule(&rule, sheet);
        let candidate = self.candidate(&rule, frame).ok()?;
        // A return to an overwritten address also ends up in no code. That address has then just
        // been popped, bit 0 aside, and the word on top of the stack is no caller's.
        let top = frame.sp.wrapping_add_signed(sheet.stack_bias);
        let popped =
            self.abi.frame_extent(self.abi.deeper_by(top, sheet.register_size.into()), top).start;
        let has_returned = self.memory.load(popped).is_ok_and(|word| (word ^ frame.address.0) <= 1);
        let is_indirect = sites.get(candidate.caller.site).call_target(sites.images).is_none();
        let is_null_call = frame.address.0 < NULL_PAGE_SIZE && is_indirect;
        if has_returned && !is_null_call {
            return None;
        }
        Some(self.accept(candidate))
    }

    /// Whether a frame was interrupted in the zeros that follow a binary's data. Some architectures
    /// let those be executed, so a call through a pointer to them gets that far.
    #[cold]
    fn is_in_blank_data(&self, frame: Frame) -> bool {
        let (site, images) = (self.finder.sites.get(frame.site), self.finder.sites.images);
        self.memory.has_whole_process()
            && site.kind == SiteKind::Exact
            && site.code(images).is_none()
            && images.binary(&site.module).is_ok()
            && self.memory.load(frame.address.0).is_ok_and(|word| word == 0)
    }

    /// Whether an unmapped program counter is known to be in no code. A recording can lose
    /// mappings; a core or a live process cannot.
    fn may_be_wild(&self, pc: u64) -> bool {
        pc < NULL_PAGE_SIZE || self.memory.has_whole_process()
    }

    /// The caller that a rule gives, if it is valid. The registers stay as they are.
    #[inline(always)]
    pub(super) fn candidate<'r>(
        &mut self,
        rule: &'r UnwindRule,
        frame: Frame,
    ) -> Result<Candidate<'r>, Rejection> {
        let (sheet, mask) = (&self.abi.sheet, self.memory.pointer_mask);
        let mut state = FrameState { registers: self.registers, memory: &self.memory, cfa: 0 };
        let cfa = state.evaluate(&rule.cfa).map(|cfa| cfa & mask);
        state.cfa = cfa.unwrap_or(0);
        for guard in &rule.guards {
            match (cfa, state.value(&guard.left), state.value(&guard.right)) {
                (Ok(_), Ok(left), Ok(right)) if (left ^ right) & guard.mask == 0 => {}
                _ => return Err(Rejection::Guarded),
            }
        }
        let return_address = rule.return_address.as_ref().ok_or(Rejection::Final(Stop::Root))?;
        if let Operand::AtCfa(offset) = return_address {
            self.prefetch_hints.push(state.cfa.wrapping_add_signed(*offset));
        }
        let stored = match cfa.and_then(|_| state.evaluate(return_address)) {
            Ok(stored) => stored & mask,
            Err(unavailable) => return Err(self.rejection(unavailable)),
        };
        let caller = match rule.origin {
            Origin::SignalFrame if self.may_be_wild(stored) => {
                Some(self.finder.recorded(ProcessAddress(stored), SiteKind::Exact, rule.origin))
            }
            Origin::SignalFrame => self.finder.mapped(stored, SiteKind::Exact, rule.origin),
            _ if stored == 0 => return Err(self.null_return_address(rule, frame)),
            origin => {
                let resume = stored.wrapping_add_signed(sheet.return_offset);
                let on_stack = (resume.abs_diff(state.cfa) < SIGNAL_FRAME_REACH).then(|| {
                    trampoline_on_stack(resume, origin, &self.memory, self.abi, &mut self.finder)
                });
                on_stack.flatten().or_else(|| self.finder.mapped(resume, SiteKind::Return, origin))
            }
        };
        let recovered_sp = rule.stack_pointer.as_ref().and_then(|sp| state.evaluate(sp).ok());
        let sp = recovered_sp.unwrap_or(state.cfa.wrapping_add_signed(sheet.sp_from_cfa)) & mask;
        let caller = Frame { sp, ..caller.ok_or(Rejection::IMPLAUSIBLE)? };
        let candidate = Candidate { rule, frame, caller, cfa: state.cfa };
        candidate.validate(&state, self.abi, &mut self.finder)?;
        Ok(candidate)
    }

    /// A return address of 0 marks the root, unless the rule has read the wrong word.
    #[cold]
    fn null_return_address(&self, rule: &UnwindRule, frame: Frame) -> Rejection {
        let sites = self.finder.sites;
        let is_assumed = matches!(rule.origin, Origin::FramePointer | Origin::LinkRegister);
        if is_assumed {
            return Rejection::IMPLAUSIBLE;
        }
        if rule.return_register().is_some() {
            return Rejection::Final(Stop::Root);
        }
        // Where assembly pushes without telling its CFI, a sample has any word in that place.
        let is_sampled = sites.get(frame.site).kind == SiteKind::Exact;
        let is_overwritten =
            || self.memory.has_whole_process() && has_zeroed_return_address(frame, sites);
        if is_sampled || is_overwritten() || sites.has_switched_stacks(frame.site) {
            return Rejection::IMPLAUSIBLE;
        }
        Rejection::Final(Stop::Root)
    }

    /// What it means for the walk that a rule needs a value which cannot be had.
    #[cold]
    fn rejection(&mut self, unavailable: Unavailable) -> Rejection {
        let address = match unavailable {
            Unavailable::Register(column) => {
                return Rejection::Failed(Stop::RegisterUnknown(column));
            }
            Unavailable::BadExpression => return Rejection::Failed(Stop::CorruptUnwindInfo),
            Unavailable::Memory(address) => address,
        };
        let has_left_handler =
            || self.stack.frames.iter().any(|frame| frame.origin == Origin::SignalFrame);
        match self.memory.stop_at(address) {
            Stop::DumpExhausted => {
                self.stack.wanted_dump_size = Some(self.memory.distance(address) + 8);
                Rejection::Final(Stop::DumpExhausted)
            }
            // The handler ran on a stack of its own.
            Stop::ImplausibleCaller if !self.memory.has_whole_process() && has_left_handler() => {
                Rejection::Final(Stop::StackSwitched)
            }
            Stop::ImplausibleCaller => Rejection::IMPLAUSIBLE,
            stop => Rejection::Final(stop),
        }
    }

    /// Makes the registers those of the candidate.
    #[inline(always)]
    pub(super) fn accept(&mut self, Candidate { rule, caller, cfa, .. }: Candidate<'_>) -> Frame {
        let state = FrameState { registers: self.registers, memory: &self.memory, cfa };
        self.scratch.recovered.clear();
        self.scratch.recovered.extend(rule.recoveries.iter().map(|(column, operand)| {
            (*column, operand.as_ref().and_then(|operand| state.evaluate(operand).ok()))
        }));
        self.restore(rule, cfa, caller.sp);
        if let Some(observer) = &mut self.scratch.observer {
            observer.note_step(rule, cfa);
        }
        if rule.caller_has_no_frame {
            Frame { rules: self.finder.sites.frameless_rules(self.abi), ..caller }
        } else {
            caller
        }
    }

    /// Loads the registers that a rule has saved, and sets those in `scratch.recovered`.
    #[inline(always)]
    fn restore(&mut self, rule: &UnwindRule, cfa: u64, sp: u64) {
        let Self { memory, registers, abi: PluginAbi { sheet, .. }, .. } = self;
        if !rule.keeps_others {
            registers.clear();
        }
        registers.set(rule.return_column, None);
        for &Saves { first, count, offset } in &rule.saves {
            let start = cfa.wrapping_add_signed(offset.into());
            if count > 1 && memory.load_run(start, first..first + count, registers) {
                continue;
            }
            for index in 0..count {
                let address = start.wrapping_add(u64::from(index) * u64::from(sheet.register_size));
                match memory.load(address) {
                    // An epilogue has popped the register already, so it has the caller's value.
                    Err(_) if sheet.popped_below_sp && memory.is_below_dump(address) => {}
                    value => registers.set(first + index, value.ok()),
                }
            }
        }
        for &(column, value) in &self.scratch.recovered {
            registers.set(column, value);
        }
        registers.set(sheet.sp_column, Some(sp));
    }

    /// Corrects the end of a stack that has gone astray, where the cause is known.
    #[inline(never)]
    fn explain(&mut self, stop: Stop) -> Stop {
        let (finder, sites, frames) = (&self.finder, self.finder.sites, &mut self.stack.frames);
        let raises = |frame: &Frame| {
            sites.table.list(frame.rules).rules.iter().any(|rule| rule.may_return_to_landing_pad)
        };
        // The frames after such a function were found from a landing pad's address.
        if stop == Stop::ImplausibleCaller
            && let Some(index) = frames.iter().position(raises)
        {
            frames.truncate(index + 1);
            return stop;
        }
        let may_be_on_other_stack = match stop {
            Stop::ImplausibleCaller | Stop::NoUnwindInfo => true,
            Stop::DumpExhausted => {
                self.stack.wanted_dump_size > Some(self.memory.dump_size() + LARGE_FRAME_SIZE)
            }
            _ => false,
        };
        let has_switched = |last: &Frame| {
            if sites.get(last.site).module.is_jit {
                finder.has_jit_runtime(|runtime| runtime.has_own_stacks)
            } else {
                sites.has_switched_stacks(last.site)
            }
        };
        if may_be_on_other_stack && frames.last().is_some_and(has_switched) {
            self.stack.wanted_dump_size = None;
            return Stop::StackSwitched;
        }
        stop
    }
}
