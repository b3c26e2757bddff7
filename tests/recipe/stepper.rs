//! Steps through a program and keeps its true call stack.
//!
//! No instruction is decoded and no unwind table is read. A call is a jump that leaves the address
//! just after itself where calls leave return addresses; a return is an arrival at that address with
//! the stack given back.

use crate::binary::{Binary, PAGE};
use crate::cpu::Link;
use crate::process::{LIBRARY, Process, State};
use crate::targets::{Loading, Signals, Target};
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::path::Path;
use xunwind_tests::{Mapping, Step, Trace};

/// The entry point's own frame reaches this far above the first stack pointer.
const ABOVE_FIRST_FRAME: u64 = 192;
/// A trampoline is no longer than this.
const TRAMPOLINE_SIZE: u64 = 16;
/// Instructions between two signals, so that they strike prologues, bodies and a leaf.
const SIGNAL_INTERVAL: usize = 3;
const SIGNAL_COUNT: usize = 8;
/// A step between a load-exclusive and its store makes the store fail, so arm's locks never end.
const MAX_STEPS: usize = 500_000;

/// Which instructions are recorded.
#[derive(Clone, Copy)]
pub enum Keep {
    OneIn(usize),
    /// Each one once for each caller, so that loops cost nothing.
    NewPairs,
}

enum Frame {
    Call { returns_to: u64, top: u64, callee: u64 },
    Signal { interrupted: State, trampoline: u64 },
}

struct Stepper<'a> {
    process: Process<'a>,
    program: &'a Binary<'a>,
    function_starts: HashSet<u64>,
    own_trampolines: [Option<u64>; 2],
    frames: Vec<Frame>,
    trace: Trace,
    /// Instructions that have run while signals were awaited.
    waited: usize,
}

/// Runs the program `name` in `folder`, and records instructions that lie in it or its
/// library. The trace says that both are in `recorded_folder`.
pub fn trace(
    target: &Target,
    folder: &Path,
    name: &str,
    recorded_folder: &str,
    keep: Keep,
) -> Result<Trace> {
    let program_bytes = std::fs::read(folder.join(name))?;
    let library_bytes = std::fs::read(folder.join(LIBRARY)).ok();
    let mut program = Binary::new(&program_bytes, 0)?;
    let mut library = library_bytes.as_ref().map(|bytes| Binary::new(bytes, 0)).transpose()?;
    let runnable = if target.loading == Loading::Widened { "widened" } else { name };
    let process = Process::start(target, folder, runnable, &mut program, library.as_mut())?;

    let mut maps: Vec<_> = program.mappings(&format!("{recorded_folder}/{name}")).collect();
    let library_path = format!("{recorded_folder}/{LIBRARY}");
    maps.extend(library.iter().flat_map(|library| library.mappings(&library_path)));
    let Process { machine, big_endian, .. } = process;
    let stepper = Stepper {
        process,
        program: &program,
        function_starts: library
            .iter()
            .chain([&program])
            .flat_map(Binary::function_starts)
            .collect(),
        own_trampolines: ["own_plain_trampoline", "own_rt_trampoline"]
            .map(|name| program.address(name).ok()),
        frames: Vec::new(),
        trace: Trace { machine, big_endian, maps, steps: Vec::new() },
        waited: 0,
    };
    stepper.run(keep)
}

impl Stepper<'_> {
    fn run(mut self, keep: Keep) -> Result<Trace> {
        let mut state = self.process.state()?;
        let end = state.top + ABOVE_FIRST_FRAME;
        let awaiting = self.program.address("await_signals").ok();
        let mut pairs = HashSet::new();
        for count in 0.. {
            ensure!(count < MAX_STEPS, "the program does not end; it is at {:#x}", state.pc);
            let is_kept = match keep {
                Keep::OneIn(interval) => count % interval == 0,
                Keep::NewPairs => pairs.insert((state.pc, self.callers().pop())),
            };
            // The dynamic loader is not part of the fixture.
            if self.is_mapped(state.pc) && is_kept {
                let stack = self.process.stack(state.top, end)?;
                let (registers, callers) = (state.slots.clone(), self.callers());
                self.trace.steps.push(Step { registers, stack, callers });
            }
            if !self.process.in_mips_delay_slot(state.pc)?
                && let Some(number) = awaiting.and_then(|function| self.signal_due(function))
            {
                state = self.send_signal(number, state)?;
                continue;
            }
            let next = self.process.step().with_context(|| format!("at {:#x}", state.pc))?;
            let Some(next) = next else { break };
            self.follow(&state, &next)?;
            state = next;
        }
        Ok(self.trace)
    }

    fn is_mapped(&self, address: u64) -> bool {
        self.trace.maps.iter().any(|map| (map.start..map.start + map.size).contains(&address))
    }

    fn callers(&self) -> Vec<u64> {
        let printed = |frame: &Frame| match frame {
            // No call precedes a trampoline. But that shows only where its code is at hand.
            Frame::Call { returns_to, .. } if self.own_trampolines.contains(&Some(*returns_to)) => {
                *returns_to
            }
            Frame::Call { returns_to, .. } => returns_to - 1,
            Frame::Signal { interrupted, .. } => interrupted.pc,
        };
        self.frames.iter().map(printed).collect()
    }

    /// Brings the call stack up to date with one step.
    fn follow(&mut self, before: &State, now: &State) -> Result<()> {
        match self.frames.last() {
            Some(Frame::Signal { trampoline, .. })
                if now.pc.wrapping_sub(*trampoline) < TRAMPOLINE_SIZE => {}
            // hppa's system calls pass through the gateway page.
            Some(Frame::Signal { .. }) if now.pc < PAGE => {}
            Some(Frame::Signal { interrupted, .. }) => {
                // qemu may have run the interrupted instruction in the same step.
                let interrupted = interrupted.clone();
                self.frames.pop();
                if now.pc != interrupted.pc {
                    self.follow(&interrupted, now)?;
                }
            }
            Some(&Frame::Call { returns_to, top, .. })
                if self.has_returned(now, returns_to, top) =>
            {
                self.frames.pop();
            }
            _ if let Some(returns_to) = self.link_of_call(before, now) => {
                let pushed = matches!(self.process.target.cpu.link, Link::Stack);
                let top = if pushed { before.top } else { now.top };
                self.frames.push(Frame::Call { returns_to, top, callee: now.pc });
            }
            Some(&Frame::Call { top, .. }) => {
                ensure!(now.top <= top, "a return was missed before {:#x}", now.pc);
            }
            None => {}
        }
        Ok(())
    }

    fn has_returned(&self, now: &State, returns_to: u64, top: u64) -> bool {
        // On 32-bit sparc, a function that returns a structure skips one word.
        let skip = if self.process.target.cpu.has_windows { 4 } else { 0 };
        (now.pc == returns_to || now.pc == returns_to + skip) && now.top >= top
    }

    /// The return address, if the step was a call.
    fn link_of_call(&self, before: &State, now: &State) -> Option<u64> {
        let mut links = [now.link].into_iter().chain(now.millicode_link);
        links.find(|&link| self.has_called(before, now, link))
    }

    fn has_called(&self, before: &State, now: &State, link: u64) -> bool {
        let cpu = &self.process.target.cpu;
        let linked = (before.pc + 1..=before.pc + cpu.call_size).contains(&link)
            && (now.top < before.top || !matches!(cpu.link, Link::Stack));
        // Code that only wants its own address "calls" the next instruction, or the one after.
        let stayed =
            (before.pc..=link.saturating_add(4)).contains(&now.pc) && !self.starts_function(now.pc);
        linked && !stayed && self.is_mapped(before.pc) && self.is_mapped(now.pc)
    }

    fn starts_function(&self, address: u64) -> bool {
        // ELFv2's local entry point is two instructions in.
        let local_entry = self.process.target.name == "ppc64le";
        self.function_starts.contains(&address)
            || local_entry && self.function_starts.contains(&(address - 8))
    }

    /// The count of signals so far, if it is time for another.
    fn signal_due(&mut self, awaiting: u64) -> Option<usize> {
        let awaits =
            |frame: &Frame| matches!(frame, Frame::Call { callee, .. } if *callee == awaiting);
        let handling = self.frames.iter().any(|frame| matches!(frame, Frame::Signal { .. }));
        if handling || !self.frames.iter().any(awaits) {
            return None;
        }
        let (count, phase) =
            (self.waited / (SIGNAL_INTERVAL + 1), self.waited % (SIGNAL_INTERVAL + 1));
        self.waited += 1;
        (phase == 0 && count < SIGNAL_COUNT).then_some(count)
    }

    /// Goes round the kinds of signal frame and trampoline. Returns the state in the handler.
    fn send_signal(&mut self, count: usize, interrupted: State) -> Result<State> {
        let (signal, kind) = [(1, "plain"), (2, "rt")][count % 2];
        let in_vdso = self.process.target.signals == Signals::OwnAndVdso && count % 4 >= 2;
        let place = if in_vdso { "vdso" } else { "own" };
        let trampoline = self.program.address(&format!("{place}_{kind}_trampoline"))?;
        if in_vdso && count == 2 {
            self.trace.maps.push(Mapping::code(0, trampoline / PAGE * PAGE, PAGE, "[vdso]"));
        }
        let handler = self.program.address("on_signal")?;
        self.process.debugger.run_to(handler, signal)?;
        let entered = self.process.state()?;
        self.process.set_link(&entered, trampoline)?;
        let state = self.process.state()?;
        self.frames.push(Frame::Signal { interrupted, trampoline: state.link });
        self.frames.push(Frame::Call { returns_to: state.link, top: state.top, callee: handler });
        Ok(state)
    }
}
