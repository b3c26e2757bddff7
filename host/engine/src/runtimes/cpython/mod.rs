//! CPython 3.11 to 3.15: the Python frames that each call of the evaluator is running.
//!
//! Every such call leaves a record on the native stack, which the chain of Python frames leads to.
//! So the two are paired by stack address, and no symbol or count is relied on.

mod chain;
mod code;
mod debug_offsets;
mod fields;
mod layout;
mod lines;
mod perf_map;

pub use perf_map::CPYTHON;

use super::frame_chain::FrameChain;
use super::language::{
    FrameReader, Interpreted, Language, Library, NativeFrame, NoReader, Process, ThreadNotes,
};
use chain::Segment;
use code::CodeObjects;
use fields::DataModel;
use layout::{Gil, Layout, bit_field};
use std::collections::BTreeMap;
use std::ops::Range;

pub const PYTHON: Language = Language {
    name: "Python",
    number: 1,
    may_be_in: |file| file.contains("python"),
    open: |library, _| Ok(Box::new(Interpreter::new(library)?)),
    frame_chain: Some(|library| Some(Interpreter::new(library).ok()?.chain)),
};

/// `PY_RELEASE_LEVEL` from which a version's structures are settled: that of a release candidate.
const SETTLED_LEVEL: u8 = 0xc;
/// In 3.12, the number of the bit `active` in a thread state's `_status`.
const ACTIVE_BIT: u32 = 4;

struct Interpreter {
    layout: Layout,
    /// The address of `_PyRuntime`.
    runtime: u64,
    chain: FrameChain,
    /// The code of `_PyEval_EvalFrameDefault`.
    evaluator: Range<u64>,
    code: CodeObjects,
    /// The thread states and their interpreters, by the stack address of their outermost segment. A
    /// thread's id would not do, since it differs in a container and under an emulator.
    threads: BTreeMap<u64, (u64, u64)>,
    /// The `later_time` at which those were listed.
    listed_at: Option<u64>,
}

impl Interpreter {
    fn new(library: &Library<'_>) -> Result<Self, NoReader> {
        let Library { file, bias, .. } = *library;
        // Looking for a section is quicker than for a symbol, and nearly all programs end here.
        if file.section(".PyRuntime").is_none() && !file.path.to_string_lossy().contains("python") {
            return Err(NoReader::Absent);
        }
        let runtime = file.defined_symbol("_PyRuntime").ok_or(NoReader::Absent)?.value;
        let evaluator = file.defined_symbol("_PyEval_EvalFrameDefault").ok_or(NoReader::Absent)?;
        let (word_size, at) = (file.pointer_size(), |address| file.cursor(file.bytes_at(address)));
        let version =
            file.defined_symbol("Py_Version").and_then(|symbol| at(symbol.value).uint(word_size));
        let Some([major, minor, _, release]) =
            version.map(|version| (version as u32).to_be_bytes())
        else {
            return Err(unsupported("a version before 3.11"));
        };
        if release >> 4 < SETTLED_LEVEL {
            return Err(unsupported(&format!("a pre-release of {major}.{minor}")));
        }
        let model = DataModel { word_size, wide_alignment: library.wide_alignment };
        let layout = fields::layout(minor, model);
        let layout = layout.or_else(|| debug_offsets::layout(minor, at(runtime), word_size));
        let layout = layout.filter(|_| major == 3);
        let layout = layout.ok_or_else(|| unsupported(&format!("version {major}.{minor}")))?;
        let (runtime, start) = (runtime.wrapping_add(bias), evaluator.value.wrapping_add(bias));
        let interpreters = runtime.wrapping_add(layout.interpreters_head);
        Ok(Self {
            chain: FrameChain { interpreters, layout: layout.chain },
            evaluator: start..start.saturating_add(evaluator.size),
            layout,
            runtime,
            code: CodeObjects::default(),
            threads: BTreeMap::new(),
            listed_at: None,
        })
    }

    /// The thread states that may be those of the thread with these frames. It has several if it has
    /// entered a subinterpreter.
    fn states_of(&self, native: &[NativeFrame]) -> Vec<(u64, u64)> {
        let on_stack = || native.iter().filter(|frame| frame.sp < frame.end);
        let (Some(low), Some(high)) =
            (on_stack().map(|frame| frame.sp).min(), on_stack().map(|frame| frame.end).max())
        else {
            return Vec::new();
        };
        // If the native stack is cut, the outermost segment lies beyond it.
        let all = self.threads.range(low..high).chain(self.threads.range(high..).take(1));
        all.map(|(_, state)| *state).collect()
    }

    /// Returns whether the list may have changed.
    fn list_threads(&mut self, process: &Process<'_>) -> bool {
        if self.listed_at == Some(process.later_time) {
            return false;
        }
        let (memory, layout) = (process.at_sample, &self.layout);
        let states = self.chain.thread_states(memory);
        if states.is_empty() {
            return false;
        }
        let with_address = |(state, interpreter)| {
            let segments = chain::segments(state, layout, memory);
            let outermost = segments.iter().rfind(|segment| !segment.frames.is_empty())?;
            Some((outermost.stack_address, (state, interpreter)))
        };
        self.threads = states.into_iter().filter_map(with_address).collect();
        self.listed_at = Some(process.later_time);
        true
    }

    /// The thread's segments, each with the index of its native frame, in the order of those.
    fn paired(&self, native: &[NativeFrame], process: &Process<'_>) -> Vec<(usize, Segment)> {
        let states = match process.thread_state {
            Some(state) => vec![state],
            None => self.states_of(native).into_iter().map(|(state, _)| state).collect(),
        };
        let mut paired = Vec::new();
        for state in states {
            let mut next = 0;
            for segment in chain::segments(state, &self.layout, process.at_sample) {
                let holds =
                    |frame: &NativeFrame| (frame.sp..frame.end).contains(&segment.stack_address);
                let Some(distance) = native[next..].iter().position(holds) else { break };
                next += distance;
                paired.push((next, segment));
            }
        }
        paired.sort_by_key(|(index, _)| *index);
        paired
    }

    /// The first call of the evaluator that lacks its segment. One that was interrupted may not have
    /// linked its own yet, and one that a trampoline has called is named by that.
    fn first_gap(&self, native: &[NativeFrame], paired: &[(usize, Segment)]) -> Option<usize> {
        (0..native.len()).find(|&index| {
            let NativeFrame { pc, sp, end, is_interrupted, .. } = native[index];
            self.evaluator.contains(&pc)
                && sp < end
                && (!is_interrupted || paired.is_empty())
                && !native.get(index + 1).is_some_and(|caller| caller.is_jit)
                && paired.binary_search_by_key(&index, |(index, _)| *index).is_err()
        })
    }
}

fn unsupported(what: &str) -> NoReader {
    NoReader::Unsupported(format!(
        "Python's own frames are left out, as it is {what}: xunwind reads CPython 3.11 to 3.15"
    ))
}

impl FrameReader for Interpreter {
    fn interpreted(&mut self, native: &[NativeFrame], process: &Process<'_>) -> Interpreted {
        let mut paired = self.paired(native, process);
        let is_in_doubt = paired.is_empty() || self.first_gap(native, &paired).is_some();
        // The thread may be new. In a running process, only a call of the evaluator is worth the search.
        let is_worth_listing = process.later_time == 0
            || native.iter().any(|frame| self.evaluator.contains(&frame.pc));
        if process.thread_state.is_none()
            && is_in_doubt
            && is_worth_listing
            && self.list_threads(process)
        {
            paired = self.paired(native, process);
        }
        let gap = self.first_gap(native, &paired);
        paired.retain(|(index, _)| gap.is_none_or(|gap| *index < gap));
        if let Some((gap, state)) = gap.zip(process.thread_state)
            && let Some(frames) =
                chain::cut_segment(state, paired.len(), &self.layout, process.at_sample)
        {
            paired.push((gap, Segment { stack_address: native[gap].sp, frames }));
        }
        let mut frames = Vec::new();
        for (index, segment) in &paired {
            let named = segment
                .frames
                .iter()
                .filter_map(|frame| self.code.frame(frame, &self.layout, process));
            frames.extend(named.map(|frame| (*index, frame)));
        }
        Interpreted { frames, is_incomplete: gap.is_some() }
    }

    fn describe_thread(
        &mut self,
        native: &[NativeFrame],
        process: &Process<'_>,
        notes: &mut ThreadNotes,
    ) {
        let memory = process.at_sample;
        let holds_gil = |(state, interpreter): (u64, u64)| {
            let innermost = chain::segments(state, &self.layout, memory).first()?.stack_address;
            native.iter().find(|frame| (frame.sp..frame.end).contains(&innermost))?;
            let (base, last_holder, locked) = match self.layout.gil {
                Gil::InRuntime { last_holder, locked } => (self.runtime, last_holder, locked),
                Gil::InInterpreter { last_holder, locked } => (interpreter, last_holder, locked),
                Gil::WhileActive { status } => {
                    let status = memory.uint(state, status, 4)?;
                    return Some(bit_field(status, ACTIVE_BIT, 1, memory.big_endian) != 0);
                }
            };
            Some(memory.uint(base, locked, 4)? == 1 && memory.word(base, last_holder)? == state)
        };
        notes.holds_gil |=
            self.states_of(native).into_iter().any(|state| holds_gil(state) == Some(true));
    }
}
