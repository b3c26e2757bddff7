//! Follows types through a function's registers and stack slots, over its control-flow graph.
//!
//! The debug information gives *bindings*: each says, for a range of instructions, that a register
//! or a slot leads to a value of some type. Data-flow analysis carries them on to the temporaries
//! that no variable names. A binding of a value of unknown type is also a *hint* for the instruction
//! that made the value, and a second pass starts from the hints.
//!
//! Throughout, a *step* is the index of an instruction in the function's graph.

mod arithmetic;
mod resolve;
mod state;
mod transfer;
mod value;

use super::Reason;
use super::binary::TypedBinary;
use foldhash::HashMap;
use resolve::Target;
use state::State;
use std::cell::RefCell;
use std::rc::Rc;
use value::{Base, Origin, Pointer, Value};
use xunwind_debuginfo::dwarf::types::{Anchor, Binding, Catalog, Field, Function, Holder, TypeId};
use xunwind_engine::code::Graph;

/// How often each instruction may be run on average, before the function is given up.
const MAX_ROUNDS: usize = 40;
/// The most pairs of an instruction and a binding that holds there.
const MAX_LIVE_BINDINGS: usize = 20_000_000;
/// The most bindings that are weighed for one instruction.
const MAX_BINDINGS_AT_ONCE: usize = 4096;

/// A value larger than this is never spilled whole to a slot that others share.
const MAX_SPILL: u64 = 16;

/// `None` where the bindings disagree.
type Hints = HashMap<Origin, Option<Pointer>>;
type Cache<K, V> = RefCell<HashMap<K, V>>;

struct Tracker<'t, 'b> {
    binary: &'t TypedBinary<'b>,
    types: &'t Catalog<'b>,
    function: &'t Function,
    graph: &'t Graph,
    /// For each instruction, the bindings that hold before it, outermost scope first.
    live: Vec<Vec<u32>>,
    /// The variables that lie at a fixed place in memory throughout a scope.
    on_stack: Vec<&'t Binding>,
    hints: Hints,
    /// The results of `describe`.
    fields: Cache<(Pointer, u16), Option<Rc<Field>>>,
    /// The results of `encloses`, by the outer type, the offset into it and the inner type.
    enclosures: Cache<(TypeId, i64, TypeId), bool>,
}

/// What one instruction does to memory.
pub struct TrackedAccess {
    pub address: u64,
    pub loads: bool,
    pub stores: bool,
    pub target: Result<Target, Reason>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Load,
    Store,
}

/// One load or store of the instruction with index `step`.
struct Observed {
    step: usize,
    direction: Direction,
    target: Result<Target, Reason>,
}

/// What a run over the instructions is for.
enum Observer<'o> {
    /// Finding the state at the start of each block.
    Solving,
    /// Collecting the hints for the second pass.
    Hinting(&'o mut Hints),
    /// Collecting the accesses of the instructions whose indices the function accepts.
    Answering(&'o mut Vec<Observed>, &'o dyn Fn(usize) -> bool),
}

impl Observer<'_> {
    fn access(
        &mut self,
        step: usize,
        direction: Direction,
        resolve: impl FnOnce() -> Result<Target, Reason>,
    ) {
        if let Self::Answering(observed, is_wanted) = self
            && is_wanted(step)
        {
            observed.push(Observed { step, direction, target: resolve() });
        }
    }

    fn hint(&mut self, tracker: &Tracker<'_, '_>, origin: Origin, new: Pointer) {
        let Self::Hinting(hints) = self else { return };
        let hint = hints.entry(origin).or_insert(Some(new));
        // Of two hints, the outer type stands for both. Unrelated ones cancel each other.
        *hint = match *hint {
            _ if origin == Origin::Untraced => None,
            Some(old) if tracker.encloses(old, new) => Some(old),
            Some(old) if tracker.encloses(new, old) => Some(new),
            _ => None,
        };
    }
}

/// The function's instructions that touch memory and are wanted, by address. Of several accesses in
/// one instruction, its first load stands for all, or else its first store. `None` if the function is too
/// large or does not converge.
pub fn accesses(
    binary: &TypedBinary<'_>,
    function: &Function,
    is_wanted: &dyn Fn(u64) -> bool,
) -> Option<Vec<TrackedAccess>> {
    let graph = binary.graph(function)?;
    let mut tracker = Tracker::new(binary, function, &graph)?;
    let is_wanted = |step: usize| is_wanted(graph.instructions[step].address);
    let mut states = tracker.solve()?;
    let mut hints = Hints::default();
    tracker.replay(&states, |_| true, &mut Observer::Hinting(&mut hints));
    if hints.values().any(Option::is_some) {
        tracker.hints = hints;
        states = tracker.solve()?;
    }
    let mut observed = Vec::new();
    tracker.replay(&states, is_wanted, &mut Observer::Answering(&mut observed, &is_wanted));
    let access = |all: &[Observed]| {
        let first = |direction| all.iter().find(|one| one.direction == direction);
        let mut firsts = [Direction::Load, Direction::Store].into_iter().filter_map(first);
        let chosen = firsts.find(|one| one.target.is_ok()).unwrap_or(&all[0]);
        let same_field = |other: &Observed| match (&chosen.target, &other.target) {
            (Ok(chosen), Ok(other)) => chosen.field == other.field,
            _ => chosen.target.is_err(),
        };
        let does = |direction| all.iter().any(|one| one.direction == direction && same_field(one));
        TrackedAccess {
            address: graph.instructions[chosen.step].address,
            loads: does(Direction::Load),
            stores: does(Direction::Store),
            target: chosen.target.clone(),
        }
    };
    Some(observed.chunk_by(|one, next| one.step == next.step).map(access).collect())
}

impl<'t, 'b> Tracker<'t, 'b> {
    fn new(binary: &'t TypedBinary<'b>, function: &'t Function, graph: &'t Graph) -> Option<Self> {
        let mut live = vec![Vec::new(); graph.instructions.len()];
        let mut room = MAX_LIVE_BINDINGS;
        for (binding, n) in function.bindings.iter().zip(0..) {
            for steps in binding.ranges.iter().map(|range| graph.indices_in(range)) {
                room = room.checked_sub(steps.len() + 1)?;
                for step in steps {
                    live[step].push(n);
                }
            }
        }
        // If a location list anywhere puts all of a large variable in the frame, that is its home slot.
        let is_at_home = |binding: &&Binding| {
            let size = binary.types.get(binding.target).size;
            let frames = [Anchor::Cfa, Anchor::Register(binary.abi.sp_column), function.frame_base];
            let is_whole = size > MAX_SPILL && binding.bytes == (0..size);
            binding.is_variable
                && frames.map(Holder::Direct).contains(&binding.holder)
                && (binding.fills_scope || is_whole)
        };
        let mut on_stack: Vec<_> = function.bindings.iter().filter(is_at_home).collect();
        on_stack.dedup_by_key(|binding| {
            (binding.holder, binding.offset, binding.target, binding.bytes.start)
        });
        if on_stack.len() > MAX_BINDINGS_AT_ONCE {
            on_stack.clear();
        }
        if live.iter().any(|bindings| bindings.len() > MAX_BINDINGS_AT_ONCE) {
            return None;
        }
        Some(Self {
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

    /// The bindings that hold before an instruction, outermost scope first.
    fn bindings_at(&self, step: usize) -> impl Iterator<Item = &Binding> + Clone {
        self.live[step].iter().map(|&index| &self.function.bindings[index as usize])
    }

    /// The state at the start of each block, or `None` if it does not converge.
    fn solve(&self) -> Option<Vec<State>> {
        /// After this many rounds a block's state may only lose facts, so that the analysis ends.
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
                for step in blocks[n].instructions.clone() {
                    self.run(&mut state, step, &mut Observer::Solving);
                }
                ends[n] = Some(state);
                for &next in &blocks[n].successors {
                    is_stale[next] = true;
                }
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
        let first = block.instructions.start;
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
        if !block.instructions.is_empty() && state.get(sp).and_then(Value::as_slot).is_none() {
            state.set(sp, Value::exactly(Base::stack_before(first), 0));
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
            if block.instructions.clone().any(&is_wanted) {
                let mut state = state.clone();
                for step in block.instructions.clone() {
                    self.run(&mut state, step, observer);
                }
            }
        }
    }
}
