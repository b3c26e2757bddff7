//! Counting where frames stand and where stacks end.

use super::add_counts;
use super::depths::Depths;
use super::unsampled::Weights;
use crate::pipeline::{Analysis, Unwound, Visitor};
use foldhash::HashMap;
use std::collections::BTreeMap;
use xunwind_engine::description::CallGraph;
use xunwind_engine::processes::ModuleKind;
use xunwind_engine::runtimes::jit::JitRuntime;
use xunwind_engine::unwind::{Origin, SiteId};
use xunwind_model::change::Change;
use xunwind_model::stop::Stop;

/// How some incomplete stacks ended.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ending {
    pub stop: Stop,
    pub event: u16,
    /// Whether the stack ended so when `record` or `inject` wrote it. No flag of a reader changes that.
    pub is_from_file: bool,
    /// The outermost frame, if one was unwound.
    pub site: Option<SiteId>,
    /// A frame in a vdso whose file was not found. Its caller can only be guessed, and a wrong
    /// guess may end the stack some frames later.
    pub missing_vdso: Option<SiteId>,
    pub registers: Option<SampledRegisters>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SampledRegisters {
    /// Whether the task was 64-bit.
    pub is_64: bool,
    pub mask: u64,
}

pub struct Survey<'a> {
    pub analysis: &'a Analysis,
    pub complete: u64,
    pub endings: HashMap<Ending, u64>,
    /// By a frame's site and the way its caller was found.
    pub frames: HashMap<(SiteId, Option<Origin>), u64>,
    pub depths: Depths,
    pub weights: Weights,
    /// By process.
    pub jit_runtimes: BTreeMap<u32, &'static JitRuntime>,
}

impl<'a> Survey<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        let (complete, endings, frames, depths, jit_runtimes) = Default::default();
        Self {
            analysis,
            complete,
            endings,
            frames,
            depths,
            weights: Weights::new(analysis),
            jit_runtimes,
        }
    }

    /// A process may run several programs. The first runtime by name is kept, so that the choice
    /// does not depend on the order in which worker threads see samples.
    fn note_runtime(&mut self, pid: u32, runtime: &'static JitRuntime) {
        let known = self.jit_runtimes.entry(pid).or_insert(runtime);
        *known = std::cmp::min_by_key(*known, runtime, |runtime| runtime.name);
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.complete += other.complete;
        add_counts(&mut self.endings, other.endings);
        add_counts(&mut self.frames, other.frames);
        self.depths.merge(other.depths);
        self.weights.merge(other.weights);
        for (pid, runtime) in other.jit_runtimes {
            self.note_runtime(pid, runtime);
        }
        self
    }
}

impl Visitor for Survey<'_> {
    const NEEDS_CHANGES: bool = true;
    const NEEDS_SWITCHES: bool = true;

    fn sample(&mut self, unwound: &Unwound<'_>, _: &mut Vec<u8>) {
        let Unwound { sample, stack, .. } = unwound;
        self.weights.note_sample(self.analysis, unwound);
        if stack.stop.unsampled().is_some() {
            return;
        }
        for (index, frame) in stack.frames.iter().enumerate() {
            let caller = stack.frames.get(index + 1).map(|caller| caller.origin);
            let origin = caller.filter(|origin| *origin != Origin::Sampled);
            *self.frames.entry((frame.site, origin)).or_default() += 1;
        }
        self.complete += u64::from(stack.stop == Stop::Root);
        if stack.stop.is_incomplete() {
            let site = stack.frames[stack.kernel_depth..].last().map(|frame| frame.site);
            let registers = sample.registers.map(|registers| SampledRegisters {
                is_64: registers.is_64(),
                mask: registers.mask(),
            });
            let engine = &self.analysis.engine;
            let is_in_missing_vdso = |&site: &SiteId| {
                let module = engine.module_of(site);
                matches!(module.kind, ModuleKind::Vdso { .. })
                    && engine.images().binary(module).is_err()
            };
            let missing_vdso =
                stack.user_frames().iter().map(|frame| frame.site).find(is_in_missing_vdso);
            let may_follow_wrong_guess = matches!(
                stack.stop,
                Stop::ImplausibleCaller | Stop::NoUnwindInfo | Stop::RegisterUnknown(_)
            );
            let missing_vdso = if may_follow_wrong_guess { missing_vdso } else { None };
            let (stop, event) = (stack.stop, sample.event);
            let is_from_file = sample.memory.is_none() && sample.chain.stop == stop;
            let ending = Ending { stop, event, is_from_file, site, missing_vdso, registers };
            *self.endings.entry(ending).or_default() += 1;
        }
        if let Some(runtime) = unwound.task.space.jit_runtimes().last() {
            self.note_runtime(unwound.task.pid, runtime);
        }
        let dump_size = match self.analysis.events[usize::from(sample.event)].call_graph {
            Some(CallGraph::Dwarf { dump_size }) => dump_size,
            _ => 0,
        };
        self.depths.note_stack(unwound, dump_size);
    }

    fn change(&mut self, change: &Change<'_>) {
        self.depths.note_change(change);
    }
}
