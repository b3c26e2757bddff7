//! Follows types through a function's registers and stack slots, over its control-flow graph.
//!
//! The variables of the debug information are *clues*: each says, for a range of instructions,
//! that a register or a slot leads to a value of some type. The flow carries them on to the
//! temporaries that no variable names. A clue about a value of unknown type is also a *hint* for the
//! instruction that made the value, and a second solution starts from those.

mod arithmetic;
mod graph;
mod resolve;
mod state;
mod transfer;
mod value;

use super::Reason;
use super::binary::TypedBinary;
use super::dwarf::{Anchor, Catalog, Clue, Field, Function, Holder, TypeId};
use foldhash::HashMap;
use graph::Graph;
use resolve::Touched;
use state::State;
use std::cell::RefCell;
use std::rc::Rc;
use value::{Base, Origin, Pointer, Value};

/// How often each instruction may be run on average, before the function is given up.
const MAX_ROUNDS: usize = 40;
/// The most pairs of an instruction and a clue that holds there.
const MAX_LIVE_CLUES: usize = 20_000_000;
/// The most clues that are weighed for one instruction.
const MAX_WITNESSES: usize = 4096;

/// A value larger than this is never spilled whole to a slot that others share.
const MAX_SPILL: u64 = 16;

/// `None` where the clues disagree.
type Hints = HashMap<Origin, Option<Pointer>>;
type Cache<K, V> = RefCell<HashMap<K, V>>;

struct Tracker<'t, 'b> {
    binary: &'t TypedBinary<'b>,
    types: &'t Catalog<'b>,
    function: &'t Function,
    graph: &'t Graph,
    /// For each instruction, the clues that hold before it, outermost scope first.
    live: Vec<Vec<u32>>,
    /// The variables that lie at a fixed place in memory throughout a scope.
    on_stack: Vec<&'t Clue>,
    hints: Hints,
    fields: Cache<(Pointer, u16), Option<Rc<Field>>>,
    enclosures: Cache<(TypeId, i64, TypeId), bool>,
}

/// What one instruction does to memory.
pub struct Access {
    pub address: u64,
    pub loads: bool,
    pub stores: bool,
    pub touched: Result<Touched, Reason>,
}

/// What a run over the instructions is for.
enum Observer<'o> {
    Solving,
    Hinting(&'o mut Hints),
    Answering(&'o mut Vec<(usize, bool, Result<Touched, Reason>)>, &'o dyn Fn(usize) -> bool),
}

impl Observer<'_> {
    fn access(
        &mut self,
        step: usize,
        writes: bool,
        resolve: impl FnOnce() -> Result<Touched, Reason>,
    ) {
        if let Self::Answering(answers, is_wanted) = self
            && is_wanted(step)
        {
            answers.push((step, writes, resolve()));
        }
    }

    fn hint(&mut self, tracker: &Tracker<'_, '_>, origin: Origin, new: Pointer) {
        let Self::Hinting(hints) = self else { return };
        let hint = hints.entry(origin).or_insert(Some(new));
        *hint = hint.filter(|_| origin != Origin::Untraced).and_then(|old| {
            let outer =
                [(old, new), (new, old)].into_iter().find(|pair| tracker.encloses(pair.0, pair.1));
            outer.map(|pair| pair.0)
        });
    }
}

/// The function's instructions that touch memory and are wanted, by address. Of several accesses in
/// one instruction, its first load stands for all, or else its first store. `None` if the function is too
/// large or does not settle.
pub fn accesses(
    binary: &TypedBinary<'_>,
    function: &Function,
    is_wanted: &dyn Fn(u64) -> bool,
) -> Option<Vec<Access>> {
    let graph = Graph::new(binary, function)?;
    let mut tracker = Tracker::new(binary, function, &graph)?;
    let is_wanted = |step: usize| is_wanted(graph.steps[step].address);
    let mut states = tracker.solve()?;
    let mut hints = Hints::default();
    tracker.replay(&states, |_| true, &mut Observer::Hinting(&mut hints));
    if hints.values().any(Option::is_some) {
        tracker.hints = hints;
        states = tracker.solve()?;
    }
    let mut answers = Vec::new();
    tracker.replay(&states, is_wanted, &mut Observer::Answering(&mut answers, &is_wanted));
    let access = |answers: &[(usize, bool, Result<Touched, Reason>)]| {
        let firsts = [false, true].map(|writes| answers.iter().find(|answer| answer.1 == writes));
        let (step, _, chosen) =
            firsts.into_iter().flatten().find(|answer| answer.2.is_ok()).unwrap_or(&answers[0]);
        let same_field = |other: &Result<Touched, Reason>| match (chosen, other) {
            (Ok(chosen), Ok(other)) => chosen.field == other.field,
            _ => chosen.is_err(),
        };
        let does =
            |writes| answers.iter().any(|answer| answer.1 == writes && same_field(&answer.2));
        Access {
            address: graph.steps[*step].address,
            loads: does(false),
            stores: does(true),
            touched: chosen.clone(),
        }
    };
    Some(answers.chunk_by(|one, next| one.0 == next.0).map(access).collect())
}

impl<'t, 'b> Tracker<'t, 'b> {
    fn new(binary: &'t TypedBinary<'b>, function: &'t Function, graph: &'t Graph) -> Option<Self> {
        let mut live = vec![Vec::new(); graph.steps.len()];
        let mut room = MAX_LIVE_CLUES;
        for (clue, n) in function.clues.iter().zip(0..) {
            for steps in clue.ranges.iter().map(|range| graph.steps_in(range)) {
                room = room.checked_sub(steps.len() + 1)?;
                steps.for_each(|step| live[step].push(n));
            }
        }
        // A list that somewhere has all of a large variable in the frame shows where it is at home.
        let is_at_home = |clue: &&Clue| {
            let size = binary.types.get(clue.target).size;
            let frames = [Anchor::Cfa, Anchor::Register(binary.abi.sp_column), function.frame_base];
            let is_whole = size > MAX_SPILL && clue.bytes == (0..size);
            clue.is_variable
                && frames.map(Holder::Direct).contains(&clue.holder)
                && (clue.fills_scope || is_whole)
        };
        let mut on_stack: Vec<_> = function.clues.iter().filter(is_at_home).collect();
        on_stack.dedup_by_key(|clue| (clue.holder, clue.offset, clue.target, clue.bytes.start));
        if on_stack.len() > MAX_WITNESSES {
            on_stack.clear();
        }
        live.iter().all(|clues| clues.len() <= MAX_WITNESSES).then_some(Self {
            binary,
            types: &binary.types,
            function,
            graph,
            live,
            on_stack,
            hints: Hints::default(),
            fields: Cache::default(),
            enclosures: Cache::default(),
        })
    }

    /// The state at the start of each block, or `None` if it does not settle.
    fn solve(&self) -> Option<Vec<State>> {
        /// After this many rounds a block's state may only lose knowledge, which must end.
        const FREE_ROUNDS: usize = 6;
        let blocks = &self.graph.blocks;
        let mut starts: Vec<Option<State>> = vec![None; blocks.len()];
        let mut ends = starts.clone();
        let mut is_stale = vec![true; blocks.len()];
        for round in 0..MAX_ROUNDS {
            for &n in &self.graph.order {
                if !std::mem::take(&mut is_stale[n]) {
                    continue;
                }
                let earlier = starts[n].as_ref().filter(|_| round >= FREE_ROUNDS);
                let mut state = self.meet(n, earlier, &ends);
                if starts[n].as_ref() == Some(&state) {
                    continue;
                }
                starts[n] = Some(state.clone());
                blocks[n]
                    .steps
                    .clone()
                    .for_each(|step| self.run(&mut state, step, &mut Observer::Solving));
                ends[n] = Some(state);
                blocks[n].successors.iter().for_each(|&next| is_stale[next] = true);
            }
            if !is_stale.contains(&true) {
                return starts.into_iter().collect();
            }
        }
        None
    }

    /// Merges the paths into a block.
    fn meet(&self, n: usize, earlier: Option<&State>, ends: &[Option<State>]) -> State {
        let block = &self.graph.blocks[n];
        let first = block.steps.start;
        let entered = (self.graph.entry == Some(n)).then(|| self.entry_state(first));
        let arriving = block.predecessors.iter().filter_map(|&before| ends[before].as_ref());
        let mut paths = earlier.into_iter().chain(&entered).chain(arriving);
        let Some(mut state) = paths.next().cloned() else { return self.blank_state(first) };
        for path in paths {
            state.join(path, |column, one, other| {
                let origin =
                    column.map_or(Origin::Untraced, |column| Origin::Join(n as u32, column));
                self.with_hint(self.join(one, other, origin))
            });
        }
        let sp = self.binary.abi.sp_column;
        if !block.steps.is_empty() && state.get(sp).and_then(Value::as_slot).is_none() {
            state.set(sp, Value::exactly(Base::Stack(!(first as u32)), 0));
            self.find_frame(&mut state, first);
        }
        state
    }

    /// Runs the blocks that hold a wanted instruction once more, in the order of their addresses.
    fn replay(
        &self,
        states: &[State],
        is_wanted: impl Fn(usize) -> bool,
        observer: &mut Observer<'_>,
    ) {
        for (block, state) in self.graph.blocks.iter().zip(states) {
            if block.steps.clone().any(&is_wanted) {
                let mut state = state.clone();
                block.steps.clone().for_each(|step| self.run(&mut state, step, observer));
            }
        }
    }
}
