//! From a frame in the code cache to the native code that called Java.
//!
//! A frame that waits in a call has a known layout, and HotSpot's tables prove it: a compiled one has
//! a `PcDesc` at its return address, and an interpreted one a bytecode pointer inside its method. The
//! innermost frame may be half built, so a rule for it counts only if all its callers are then proved.

use super::Jvm;
use super::code_cache::{Blob, BlobKind};
use crate::code::analyse_generated;
use crate::description::language_frames::LanguageFrame;
use crate::runtimes::language::{Caller, GeneratedFrame, Process, Walked, WalkedFrame};
use crate::runtimes::reader::signed;
use std::sync::Arc;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{HotSpotFrames, Registers, Rule, Site};

/// How much code on each side of an address is analysed.
const REACH: u64 = 32 << 10;
/// From JDK 22 on, `last_sp` is a number of words from the frame pointer, which is above this.
const LEAST_RELATIVE_SP: i64 = -(1 << 20);

/// What the last frame was, which says what is required of its caller.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Callee {
    /// Native code or a stub. A call of those need not have a `PcDesc`.
    Stub,
    Java,
}

/// How to leave a frame.
enum Exit {
    Interpreted,
    /// With the frame's size.
    Compiled(u64),
    CallStub,
    /// It is a stub without a fixed frame.
    Unknown,
}

struct Found {
    frame: Arc<LanguageFrame>,
    callee: Callee,
    exit: Exit,
}

pub struct JavaWalk<'a> {
    pub jvm: &'a mut Jvm,
    pub facts: &'a HotSpotFrames,
    pub start: &'a GeneratedFrame<'a>,
    pub process: &'a Process<'a>,
}

impl JavaWalk<'_> {
    pub fn run(&mut self) -> Option<Walked> {
        let GeneratedFrame { pc, sp, is_interrupted, registers, .. } = *self.start;
        let first = Caller { pc, sp, registers: registers.clone() };
        if !is_interrupted {
            let walked = self.follow(first, Callee::Stub);
            return (!walked.frames.is_empty()).then_some(walked);
        }
        if self.jvm.interpreter.addresses.contains(&pc) {
            self.interrupted_interpreter(first)
        } else {
            self.interrupted_blob(&first)
        }
    }

    /// The frames from one that waits in a call.
    fn follow(&mut self, mut next: Caller, mut callee: Callee) -> Walked {
        let mut frames = Vec::new();
        let caller = loop {
            if !self.jvm.code_cache.contains(next.pc) {
                break if callee == Callee::Stub { Ok(next) } else { Err(Stop::ImplausibleCaller) };
            }
            if frames.len() >= self.start.max_depth {
                break Err(Stop::DepthLimit);
            }
            let found = match self.waiting_frame(&next, callee) {
                Ok(found) => found,
                Err(stop) => break Err(stop),
            };
            frames.push(WalkedFrame { pc: next.pc, sp: next.sp, frame: found.frame });
            callee = found.callee;
            match self.leave(&next, &found.exit) {
                Ok(caller) if caller.sp > next.sp => next = caller,
                Ok(_) => break Err(Stop::ImplausibleCaller),
                Err(stop) => break Err(stop),
            }
        };
        Walked { frames, caller }
    }

    fn waiting_frame(&mut self, at: &Caller, callee: Callee) -> Result<Found, Stop> {
        let (jvm, process) = (&mut *self.jvm, self.process);
        if at.pc == jvm.call_stub_return {
            return Ok(Found {
                frame: jvm.call_stub.clone(),
                callee: Callee::Stub,
                exit: Exit::CallStub,
            });
        }
        if jvm.interpreter.addresses.contains(&at.pc) {
            let frame = self.interpreted_frame(at, callee)?;
            return Ok(Found { frame, callee: Callee::Java, exit: Exit::Interpreted });
        }
        let blob = jvm.code_cache.blob_at(at.pc, process).ok_or(Stop::ImplausibleCaller)?;
        let exit =
            if blob.frame_size > 0 { Exit::Compiled(blob.frame_size) } else { Exit::Unknown };
        let nmethod = match &mut blob.kind {
            BlobKind::Nmethod(nmethod) => nmethod,
            BlobKind::Stub(frame) if callee == Callee::Stub => {
                return Ok(Found { frame: frame.clone(), callee, exit });
            }
            // A virtual thread's outer frames are in the Java heap, and a stub fetches them on return.
            BlobKind::Stub(frame) if frame.positions[0].function.contains("continuation") => {
                return Err(Stop::StackSwitched);
            }
            BlobKind::Stub(_) => return Err(Stop::ImplausibleCaller),
        };
        let before_deoptimisation = || {
            let original = process.at_sample.word(at.sp, nmethod.orig_pc_offset)?;
            nmethod.scope_of_call(original).filter(|_| at.pc >= nmethod.stubs_start)
        };
        let scope = nmethod.scope_of_call(at.pc).or_else(before_deoptimisation);
        if scope.is_none() && callee == Callee::Java && nmethod.has_scopes() {
            return Err(Stop::ImplausibleCaller);
        }
        let scope = scope.or_else(|| nmethod.scope_of_instruction(at.pc - 1));
        let frame = nmethod.frame(scope, &mut jvm.methods, process).ok_or(Stop::MemoryMissing)?;
        Ok(Found { frame, callee: Callee::Java, exit })
    }

    fn interpreted_frame(
        &mut self,
        at: &Caller,
        callee: Callee,
    ) -> Result<Arc<LanguageFrame>, Stop> {
        let facts = self.facts;
        if self.slot_address(at, facts.bcp_slot.min(facts.method_slot))? < at.sp {
            return Err(Stop::ImplausibleCaller);
        }
        let (method, saved) = (self.slot(at, facts.method_slot)?, self.slot(at, facts.bcp_slot)?);
        let method = self.jvm.methods.at(method, self.process).ok_or(Stop::ImplausibleCaller)?;
        if method.bytecodes.is_empty() {
            return Ok(method.frame(None));
        }
        // The slot is written only before a call that may look at the frame.
        let in_register = at.registers.get(facts.bcp_column).filter(|_| callee == Callee::Stub);
        let bcp = in_register.filter(|bcp| method.bytecodes.contains(bcp)).unwrap_or(saved);
        if !method.bytecodes.contains(&saved) {
            return Err(Stop::ImplausibleCaller);
        }
        Ok(method.frame(Some((bcp - method.bytecodes.start) as u32)))
    }

    fn leave(&mut self, at: &Caller, exit: &Exit) -> Result<Caller, Stop> {
        let facts = self.facts;
        match *exit {
            Exit::Interpreted => self.apply(&facts.interpreted, 0, &at.registers),
            Exit::CallStub => self.apply(&facts.call_stub, 0, &at.registers),
            Exit::Compiled(size) if !self.has_back_chain() => {
                self.apply(&facts.compiled, size, &at.registers)
            }
            _ if self.has_back_chain() => self.apply(&facts.compiled, 0, &at.registers),
            _ => {
                let rule = self.analyse(at.pc, false).ok_or(Stop::NoUnwindInfo)?;
                self.apply_analysed(&rule, &at.registers)
            }
        }
    }

    fn interrupted_blob(&mut self, at: &Caller) -> Option<Walked> {
        let (jvm, process) = (&mut *self.jvm, self.process);
        let Blob { kind, frame_size, frame_complete, .. } =
            jvm.code_cache.blob_at(at.pc, process)?;
        let is_built = *frame_size > 0 && frame_complete.is_some_and(|start| at.pc >= start);
        let exit = Exit::Compiled(*frame_size);
        let (frame, callee) = match kind {
            BlobKind::Stub(frame) => (frame.clone(), Callee::Stub),
            BlobKind::Nmethod(nmethod) => {
                let scope = nmethod.scope_of_instruction(at.pc).filter(|_| is_built);
                (nmethod.frame(scope, &mut jvm.methods, process)?, Callee::Java)
            }
        };
        // The instructions come first, since the frame's size is wrong in an epilogue or after a push.
        let analysed =
            self.analyse(at.pc, true).map(|rule| self.apply_analysed(&rule, &at.registers));
        let mut callers = analysed.and_then(|caller| self.proved(at, caller, callee));
        if callers.is_none() && is_built {
            let caller = self.leave(at, &exit);
            callers = self.proved(at, caller, callee);
        }
        if callers.is_none() && !is_built {
            callers = self.without_frame(at);
        }
        Some(with_innermost(at, frame, callers))
    }

    fn interrupted_interpreter(&mut self, at: Caller) -> Option<Walked> {
        let unnamed = self.jvm.interpreter_frame.clone();
        if !self.jvm.interpreter.is_within_frame(at.pc) {
            if let Some(callers) =
                self.without_frame(&at).or_else(|| self.callers_of_half_built(&at))
            {
                return Some(with_innermost(&at, unnamed, Some(callers)));
            }
            // The frame pointer may be that of a frame far up the stack, which compiled code has kept.
            if !self.is_innermost_interpreted(&at) {
                return Some(with_innermost(&at, unnamed, None));
            }
        }
        let unproved = with_innermost(&at, unnamed, None);
        let walked = self.follow(at, Callee::Stub);
        Some(if walked.frames.is_empty() { unproved } else { walked })
    }

    /// The callers of an interpreted frame that is linked, but does not have all its slots yet.
    fn callers_of_half_built(&mut self, at: &Caller) -> Option<Walked> {
        let last_slot = self.slot_address(at, self.facts.bcp_slot).ok()?;
        if self.has_back_chain()
            || !(last_slot + 1..self.slot_address(at, 0).ok()?).contains(&at.sp)
        {
            return None;
        }
        let caller = self.leave(at, &Exit::Interpreted);
        self.proved(at, caller, Callee::Java)
    }

    /// Whether the interpreted frame that the registers lead to has no Java frame below it.
    fn is_innermost_interpreted(&self, at: &Caller) -> bool {
        let return_address_size = u64::from(self.process.later.word_size);
        self.last_sp(at).is_some_and(|last_sp| at.sp.saturating_add(return_address_size) >= last_sp)
    }

    /// The stack pointer that an interpreted frame had when it called a Java method, or 0.
    fn last_sp(&self, at: &Caller) -> Option<u64> {
        let stored = self.slot(at, self.facts.last_sp_slot.into_option()?).ok()?;
        let word_size = self.process.later.word_size;
        match signed(stored, word_size) {
            words @ LEAST_RELATIVE_SP..0 => Some(
                self.slot_address(at, 0).ok()?.wrapping_add_signed(words * i64::from(word_size)),
            ),
            _ => Some(stored),
        }
    }

    /// The callers of code that has no frame, if only one of the plugin's rules leads to proved ones.
    fn without_frame(&mut self, at: &Caller) -> Option<Walked> {
        let is_in_interpreter = self.jvm.interpreter.addresses.contains(&at.pc);
        let linked = if is_in_interpreter { self.leave(at, &Exit::Interpreted).ok() } else { None };
        let mut only: Option<Walked> = None;
        for rule in &self.facts.without_frame {
            let Ok(caller) = self.apply(rule, 0, &at.registers) else { continue };
            let is_same = |known: &WalkedFrame| (known.pc, known.sp) == (caller.pc, caller.sp);
            if only.as_ref().is_some_and(|known| is_same(&known.frames[0])) {
                continue;
            }
            // An interpreted caller is found by the frame pointer, so that proves nothing of the rule.
            let is_interpreted = self.jvm.interpreter.addresses.contains(&caller.pc);
            let fits_caller = match self.facts.last_sp_slot.into_option() {
                Some(_) => self.last_sp(&caller) == Some(caller.sp),
                None => !is_in_interpreter && only.is_none(),
            };
            // A register may still hold the return address after the frame was linked. The stack
            // pointer is lower by then, and old return addresses there could seem to prove the rule.
            let is_outdated =
                linked.as_ref().is_some_and(|own| own.pc == caller.pc && own.sp != caller.sp);
            let is_possible = if is_interpreted { fits_caller } else { !is_outdated };
            if is_possible
                && let Some(walked) = self.proved(at, Ok(caller), Callee::Java)
                && only.replace(walked).is_some()
            {
                return None;
            }
        }
        only
    }

    /// The frames from `caller` on, if none of them is in doubt.
    fn proved(
        &mut self,
        at: &Caller,
        caller: Result<Caller, Stop>,
        callee: Callee,
    ) -> Option<Walked> {
        let walked = self.follow(caller.ok().filter(|caller| caller.sp >= at.sp)?, callee);
        let is_proved = match walked.caller {
            Ok(_) => true,
            Err(Stop::DumpExhausted | Stop::DepthLimit | Stop::StackSwitched) => {
                !walked.frames.is_empty()
            }
            Err(_) => false,
        };
        is_proved.then_some(walked)
    }

    /// The rule that the instructions at an address give.
    fn analyse(&mut self, address: u64, interrupted: bool) -> Option<Arc<Rule>> {
        let process = self.process;
        let Blob { code, analysed, .. } = self.jvm.code_cache.blob_at(address, process)?;
        let analyse = || {
            let start = address.saturating_sub(REACH).max(code.start);
            let bytes = process.later.bytes(start, 0, code.end.min(address + REACH) - start)?;
            let site = Site { address, interrupted, mode_bit: false };
            analyse_generated(process.abi, (start, bytes), process.later.big_endian, site)
                .map(Arc::new)
        };
        analysed.entry(address << 1 | u64::from(interrupted)).or_insert_with(analyse).clone()
    }

    fn has_back_chain(&self) -> bool {
        self.facts.compiled.cfa.offsets().len() > 1
    }

    fn slot_address(&self, at: &Caller, slot: i8) -> Result<u64, Stop> {
        let base = (self.start.value)(&self.facts.frame_base, &at.registers, 0)?;
        let offset = i64::from(slot) * i64::from(self.process.later.word_size);
        base.checked_add_signed(offset)
            .filter(|&address| address < u64::MAX)
            .ok_or(Stop::ImplausibleCaller)
    }

    fn slot(&self, at: &Caller, slot: i8) -> Result<u64, Stop> {
        let offset = i64::from(slot) * i64::from(self.process.later.word_size);
        (self.start.value)(&self.facts.frame_base.plus(offset).load(), &at.registers, 0)
    }

    /// The plugin's rules for HotSpot have the caller's stack pointer as their CFA.
    fn apply(&self, rule: &Rule, frame_size: u64, registers: &Registers) -> Result<Caller, Stop> {
        self.start.apply(rule, (frame_size, 0), registers, &self.process.abi.sheet)
    }

    fn apply_analysed(&self, rule: &Rule, registers: &Registers) -> Result<Caller, Stop> {
        let sheet = &self.process.abi.sheet;
        self.start.apply(rule, (0, sheet.sp_from_cfa), registers, sheet)
    }
}

fn with_innermost(at: &Caller, frame: Arc<LanguageFrame>, callers: Option<Walked>) -> Walked {
    let mut walked =
        callers.unwrap_or(Walked { frames: Vec::new(), caller: Err(Stop::NoUnwindInfo) });
    walked.frames.insert(0, WalkedFrame { pc: at.pc, sp: at.sp, frame });
    walked
}
