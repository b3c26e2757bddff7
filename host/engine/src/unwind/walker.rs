//! One sample's stack: the kernel's frames as recorded, then the user's as unwound or as recorded.

use super::call_stack::{CallStack, Frame};
use super::calls::Calls;
use super::frame_registers::{FrameRegisters, Observer};
use super::language_frames::Runtimes;
use super::languages::{Languages, SampleView};
use super::memory::StackMemory;
use super::prefetch::PrefetchHints;
use super::recorded_chain::{Continuation, correct_leaf_caller};
use super::registers::{Sampled, SlotMap, SlotMaps};
use super::site::{SiteId, SiteKind};
use super::site_cache::{SiteCache, SiteFinder};
use super::sites::Sites;
use super::skid::Judge;
use super::walk::{Scratch, Walk};
use super::{Origin, unsampled};
use crate::description::language_frames::in_chain_entry;
use crate::images::Images;
use crate::processes::{AddressSpace, Task};
use crate::runtimes::language::ThreadNotes;
use xunwind_model::address::ProcessAddress;
use xunwind_model::sample::{
    ChainKind, Memory, Mode, Sample, SlotRegisters, UserMemory, UserRegisters,
};
use xunwind_model::stop::Stop;
use xunwind_plugin_api::Seed;

/// One thread's caches and scratch space.
#[derive(Default)]
pub struct Walker {
    /// The stack of the last sample.
    pub stack: CallStack,
    /// What the runtimes know of its thread, in a process that stands still.
    pub thread_notes: ThreadNotes,
    pub languages: Languages,
    cache: SiteCache,
    slot_maps: SlotMaps,
    prefetch_hints: PrefetchHints,
    seed: Seed,
    scratch: Scratch,
    calls: Calls,
}

/// What a walk starts from.
#[derive(Clone, Copy)]
struct Start<'a> {
    pid: u32,
    space: &'a AddressSpace,
    sample: &'a Sample<'a>,
    registers: &'a UserRegisters<'a>,
    memory: UserMemory<'a>,
    max_depth: usize,
}

impl Walker {
    /// The sample's frames, up to `max_depth` of them.
    #[inline]
    pub fn unwind(
        &mut self,
        sites: Sites<'_>,
        task: &Task,
        sample: &Sample<'_>,
        max_depth: usize,
    ) -> &CallStack {
        self.stack.frames.clear();
        self.stack.wanted_dump_size = None;
        let chain = sample.chain;
        if let Stop::Unsampled(cause) = chain.stop {
            self.stack.frames.extend(unsampled::frames(sites.table, cause));
            self.stack.kernel_depth = 0;
            self.stack.stop = chain.stop;
            self.stack.limit_to(max_depth);
            return &self.stack;
        }
        for frame in &chain.kernel {
            let kind = if frame.is_interrupted { SiteKind::Exact } else { SiteKind::Recorded };
            match frame.mode {
                Mode::Kernel => self.push_recorded(sites, &task.kernel, frame.address, kind),
                _ => self.push_recorded(sites, &AddressSpace::default(), frame.address, kind),
            }
        }
        self.stack.kernel_depth = self.stack.frames.len();
        let is_only_chain =
            |memory: UserMemory<'_>| chain.user.len() > 1 && memory.stack.is_empty();
        self.stack.stop = match (&sample.registers, sample.memory) {
            (Some(registers), Some(memory)) if !is_only_chain(memory) => {
                let start = Start {
                    pid: task.pid,
                    space: &task.space,
                    sample,
                    registers,
                    memory,
                    max_depth,
                };
                // A sample in the kernel has the user's registers from the entry to the kernel, which
                // always fit the user's stack.
                let walked = if sample.may_skid && sample.mode == Mode::User {
                    self.walk_precise(sites, start)
                } else {
                    self.walk(sites, start, None)
                };
                walked.unwrap_or_else(|stop| stop)
            }
            // A kernel thread has no user part.
            (None, Some(_)) if chain.user.is_empty() && !chain.stop.is_incomplete() => Stop::Root,
            _ => chain.stop,
        };
        if self.stack.user_frames().is_empty() {
            self.push_user_chain(sites, &task.space, sample);
            // A thread of a core has no chain, and may lack only its stack pointer.
            if let Some(UserRegisters::Dwarf(registers)) = &sample.registers
                && chain.user.is_empty()
                && self.stack.stop == Stop::RegistersMissing
            {
                self.push_recorded(
                    sites,
                    &task.space,
                    ProcessAddress(registers.pc),
                    SiteKind::Exact,
                );
            }
        }
        self.stack.limit_to(max_depth);
        &self.stack
    }

    /// The registers of the sample's user frames, innermost first.
    pub fn frame_registers(
        &mut self,
        sites: Sites<'_>,
        task: &Task,
        sample: &Sample<'_>,
        max_depth: usize,
    ) -> Vec<FrameRegisters> {
        self.scratch.observer = Some(Observer::default());
        self.unwind(sites, task, sample, max_depth);
        self.scratch.observer.take().unwrap_or_default().frames
    }

    /// Starts to fetch what the unwinding of a later sample will read. A wrong guess costs only time.
    #[inline]
    pub fn prefetch(&self, registers: &SlotRegisters<'_>, stack: &[u8]) {
        let Some(map) = self.slot_maps.any_with(registers.mask) else { return };
        let Some(sp) = map.sp(&UserRegisters::Slots(*registers)) else { return };
        let sheet = &map.abi.sheet;
        let base = sp.wrapping_add_signed(sheet.stack_bias);
        let memory = StackMemory::new(UserMemory { stack, rest: None }, base, false, sheet);
        self.prefetch_hints.prefetch(&memory, sp);
    }

    /// How a task's registers are read. `None` without a plugin for it.
    pub fn slot_map(
        &mut self,
        images: &Images,
        space: &AddressSpace,
        registers: &UserRegisters<'_>,
    ) -> Option<&SlotMap> {
        self.slot_maps.find(images, space, Some(registers))
    }

    /// The last return address at which no caller could stand, if there was one since the last call.
    pub fn take_impossible_caller(&mut self) -> Option<SiteId> {
        self.cache.impossible_caller.take()
    }

    fn next_origin(&self) -> Origin {
        if self.stack.frames.is_empty() { Origin::Sampled } else { Origin::Recorded }
    }

    fn push_recorded(
        &mut self,
        sites: Sites<'_>,
        space: &AddressSpace,
        address: ProcessAddress,
        kind: SiteKind,
    ) {
        let origin = self.next_origin();
        let mut finder = SiteFinder::new(sites, &mut self.cache, space, None);
        self.stack.frames.push(finder.recorded(address, kind, origin));
    }

    fn push_user_chain(&mut self, sites: Sites<'_>, space: &AddressSpace, sample: &Sample<'_>) {
        let Some((&leaf, callers)) = sample.chain.user.split_first() else { return };
        if sample.chain.kind == ChainKind::Calls {
            let mut finder = SiteFinder::new(sites, &mut self.cache, space, None);
            for &address in &sample.chain.user {
                let origin =
                    if self.stack.frames.is_empty() { Origin::Sampled } else { Origin::Recorded };
                let in_language =
                    in_chain_entry(address).and_then(|id| finder.in_language(id, None, origin));
                let frame = in_language
                    .unwrap_or_else(|| finder.recorded(address, SiteKind::Exact, origin));
                self.stack.frames.push(frame);
            }
            return;
        }
        let origin = self.next_origin();
        let map = self.slot_maps.find(sites.images, space, sample.registers.as_ref());
        let mut finder = SiteFinder::new(sites, &mut self.cache, space, map.map(|map| &map.abi));
        let frames = &mut self.stack.frames;
        frames.push(finder.recorded(leaf, SiteKind::Exact, origin));
        for &caller in callers {
            frames.push(finder.recorded(caller, SiteKind::Recorded, Origin::Recorded));
        }
        let Some(map) = map else { return };
        match &sample.registers {
            // perf samples the link register alone for such a chain, so it is no fault that
            // `load` misses the program counter.
            Some(registers) => _ = map.load(registers, &mut self.seed),
            None if map.abi.sheet.recorded_chain_has_link => {}
            None => return,
        }
        correct_leaf_caller(&mut self.stack, &self.seed.registers, &map.abi.sheet, &mut finder);
    }

    /// As [`Self::walk`], for a program counter that may be older than the stack.
    #[inline(never)]
    fn walk_precise(&mut self, sites: Sites<'_>, start: Start<'_>) -> Result<Stop, Stop> {
        let (space, chain, leaf) = (start.space, start.sample.chain, self.stack.kernel_depth);
        let mut has_returned = false;
        // The stack is the interrupt's, so unwind from there and look for the sampled function in it.
        if let Some(interrupt) = chain.interrupted_at
            && let Some(sampled) = self.sampled_frame(sites, start)
        {
            let stop = self.walk(sites, start, Some(interrupt))?;
            let (frames, calls) = (&mut self.stack.frames, &mut self.calls);
            let mut judge = Judge { sites, space, calls };
            if judge.fits_interrupt(&frames[leaf..], stop, chain) {
                if let Some(own) = judge.position_of(&sampled, &frames[leaf..]) {
                    frames.drain(leaf..leaf + own);
                    frames[leaf] = Frame { sp: frames[leaf].sp, ..sampled };
                    return Ok(stop);
                }
                has_returned = true;
            }
            frames.truncate(leaf);
            self.stack.wanted_dump_size = None;
        }
        let stop = self.walk(sites, start, None)?;
        let frames = &self.stack.frames[leaf..];
        let mut judge = Judge { sites, space, calls: &mut self.calls };
        // If the sampled function has returned, another function's frame is in its place. The caller
        // that was found then counts only if it is known to call the sampled function.
        if judge.can_be_right(frames, stop) && (!has_returned || judge.is_proved(frames)) {
            return Ok(stop);
        }
        self.stack.frames.truncate(leaf + 1);
        self.stack.wanted_dump_size = None;
        Ok(Stop::Skid)
    }

    fn sampled_frame(&mut self, sites: Sites<'_>, start: Start<'_>) -> Option<Frame> {
        let map = self.slot_maps.find(sites.images, start.space, Some(start.registers))?;
        let pc = ProcessAddress(map.pc(start.registers)?);
        let mut finder = SiteFinder::new(sites, &mut self.cache, start.space, Some(&map.abi));
        Some(finder.recorded(pc, SiteKind::Exact, Origin::Sampled))
    }

    /// Appends the user frames that the registers and the memory lead to. An error leaves none.
    /// `other_pc` takes the place of the sampled program counter.
    #[inline]
    fn walk(
        &mut self,
        sites: Sites<'_>,
        start: Start<'_>,
        other_pc: Option<ProcessAddress>,
    ) -> Result<Stop, Stop> {
        let Start { pid, space, sample, registers, mut memory, max_depth } = start;
        let (images, big_endian, seed) = (sites.images, sites.table.big_endian, &mut self.seed);
        let map = self.slot_maps.find(images, space, Some(registers));
        let map = map.ok_or_else(|| why_no_abi(images, space))?;
        map.load(registers, seed)?;
        if let Some(pc) = other_pc {
            map.move_pc(pc.0, seed);
        }
        if memory.stack.is_empty()
            && let Some(rest) = memory.rest
        {
            memory.stack = rest.bytes_at(ProcessAddress(seed.stack_base & map.abi.pointer_mask()));
        }
        let in_kernel = sample.mode != Mode::User;
        if let UserRegisters::Slots(_) = registers {
            map.correct(Sampled { stack: memory.stack, big_endian, in_kernel }, seed)?;
        }
        let (abi, pc) = (&*map.abi, ProcessAddress(seed.pc));
        // In an exec, the old program's code and stack are gone while its registers remain.
        if in_kernel && memory.stack.is_empty() && space.find(pc).is_none() {
            return Ok(Stop::Root);
        }
        let has_chain = sample.chain.user.len() > 1 && abi.facts.kernel_chain_is_reliable;
        let frame_pointer = abi.sheet.frame_pointer.as_ref().into_option().filter(|_| has_chain);
        let frame_pointer = frame_pointer.and_then(|rule| seed.registers.get(rule.cfa.base()));
        let sp = seed.registers.get(abi.sheet.sp_column).unwrap_or(0);
        let stack = StackMemory::new(memory, seed.stack_base, big_endian, &abi.sheet);
        let runtimes = memory.rest.and_then(Memory::runtime_memory).and_then(|memory| {
            let view = SampleView { images, abi, stack: &stack, memory, time: sample.time };
            let loaded = self.languages.of(pid, space, images);
            let is_any_open =
                loaded.iter_mut().fold(false, |any, runtime| runtime.open(view) | any);
            is_any_open.then_some(Runtimes { loaded, memory, time: sample.time })
        });
        let mut walk = Walk {
            runtimes,
            prefetch_hints: self.prefetch_hints.start(sp),
            finder: SiteFinder::new(sites, &mut self.cache, space, Some(&map.abi)),
            abi,
            memory: stack,
            registers: &mut seed.registers,
            scratch: &mut self.scratch,
            stack: &mut self.stack,
        };
        let mut stop = walk.run(pc, max_depth);
        if walk.memory.has_whole_process() {
            stop = super::overwritten::check(&mut walk.stack.frames, sites, stop);
        } else if let Some(frame_pointer) = frame_pointer
            && matches!(stop, Stop::DumpExhausted | Stop::StackSwitched)
            && walk.runtimes.is_none()
        {
            // Where the stack memory has run out, the kernel's frame-pointer chain may go on. It
            // would lack a language's own frames.
            let continuation =
                Continuation { chain: sample.chain, frame_pointer, memory: &walk.memory, abi };
            stop = continuation.append_to(&mut walk.stack.frames, &mut walk.finder).unwrap_or(stop);
        }
        if walk.runtimes.is_some() {
            stop = walk.add_interpreted(stop, &mut self.thread_notes);
        }
        Ok(stop)
    }
}

/// Why no ABI was found. If the input does not name its architecture, only a binary can.
#[cold]
fn why_no_abi(images: &Images, space: &AddressSpace) -> Stop {
    let has_binary = space.mappings().any(|mapping| images.binary(&mapping.module).is_ok());
    let is_named = has_binary || images.machine.e_machine.is_some();
    if is_named { Stop::PluginMissing } else { Stop::BinaryMissing }
}
