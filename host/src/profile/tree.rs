//! A call tree, top-down or bottom-up.
//!
//! A large profile's whole tree has millions of nodes, of which a few hundred are ever shown. So a
//! node only holds the stacks that pass through it, and is split when its children are asked for.

use super::{Cost, FrameKind, Lists, View, ViewStack};
use foldhash::HashMap;
use prefetch_index::prefetch_index;
use rayon::prelude::*;
use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::sync::Arc;
use xunwind_model::stop::Stop;

pub type NodeId = usize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    /// From the outermost callers to their callees.
    #[default]
    TopDown,
    /// From the sampled functions to their callers.
    BottomUp,
}

#[derive(Clone, Debug, Default)]
pub struct TreeOptions {
    pub direction: Direction,
    /// If there are any, the tree starts at the first frame of one of these sorted functions.
    pub root: Vec<u32>,
    /// Whether the name of a stack's thread counts as its outermost frame.
    pub by_comm: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label {
    All,
    /// The first thread that has the name.
    Comm(u32),
    /// Stands for the callers that a stack lacks.
    Incomplete(Stop),
    Function(u32),
}

#[derive(Clone, Debug)]
pub struct Node {
    pub label: Label,
    /// Of a function's frames. Inlined only if all of them are.
    pub kind: FrameKind,
    pub total: Cost,
    /// Of the stacks that go no further.
    pub own: Cost,
    /// The root is its own parent.
    pub parent: NodeId,
    /// The root's is 0.
    pub depth: u32,
    cursors: Range<usize>,
    children: Option<Range<NodeId>>,
}

impl Node {
    /// This is known without splitting the node.
    pub fn has_children(&self) -> bool {
        self.total != self.own
    }
}

/// How far [`Tree::grow`] goes.
#[derive(Clone, Copy)]
pub struct Limits {
    pub least_weight: u64,
    pub max_nodes: usize,
    pub max_depth: u32,
    /// Whether the root's children are taken whatever they weigh.
    pub keeps_first_level: bool,
}

/// The nodes that [`Tree::grow`] took.
pub struct Subtree {
    children: HashMap<NodeId, Vec<NodeId>>,
    pub depth: u32,
    /// Whether it has every node that weighs enough, rather than being cut by the other limits.
    pub is_whole: bool,
}

impl Subtree {
    /// Heaviest first.
    pub fn children_of(&self, node: NodeId) -> &[NodeId] {
        self.children.get(&node).map_or(&[], Vec::as_slice)
    }
}

pub struct Tree {
    pub view: Arc<View>,
    steps: Steps,
    nodes: Vec<Node>,
    /// One for each of the steps' stacks. Those of a node lie together.
    cursors: Vec<Cursor>,
    /// How many times a stack has been moved on by a frame, which is what splitting costs.
    pub moves: usize,
}

/// A place in a stack, just past the frame `next`.
#[derive(Clone, Copy)]
struct Cursor {
    stack: u32,
    next: Step,
    /// How many of the stack's runs have been passed. Its stop and its comm count as a run each.
    runs: u32,
    /// How many frames of the current run.
    frames: u32,
}

/// A frame of a stack: an index into [`Steps::labels`], and its kind.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Step {
    label: u32,
    kind: FrameKind,
}

/// The label of a cursor that has passed all of its stack.
const END: u32 = u32::MAX;

/// Fewer stacks than this are not worth another thread.
const SMALLEST_CHUNK: usize = 8192;
/// A stack's next run is fetched this many cursors ahead, and the stack itself twice as many.
const PREFETCH_DISTANCE: usize = 12;

/// The labels of all frames, and the direction in which cursors pass through stacks.
struct Steps {
    direction: Direction,
    /// The functions come first, so that their indices are the profile's.
    labels: Vec<Label>,
    of_runs: Lists<Step>,
    /// By thread, the label of its name. It is empty unless [`TreeOptions::by_comm`] is set.
    of_threads: Vec<u32>,
    /// Where the labels of incomplete stacks begin. They are the last in `labels`.
    first_stop: usize,
    /// The view's stacks, of which those with the same frames may be merged.
    stacks: Vec<ViewStack>,
}

/// What some cursors passed in one step.
struct Passed {
    kind: FrameKind,
    total: Cost,
    /// The cost of the stacks that ended with the step.
    own: Cost,
}

impl Steps {
    fn new(view: &View, options: &TreeOptions) -> Self {
        let profile = &*view.profile;
        let mut labels: Vec<_> = (0..profile.functions.len() as u32).map(Label::Function).collect();
        let (mut comms, mut of_threads) = (HashMap::default(), Vec::new());
        if options.by_comm {
            for (index, thread) in (0..).zip(&profile.threads) {
                let label = comms.entry(&thread.comm).or_insert_with(|| {
                    labels.push(Label::Comm(index));
                    labels.len() as u32 - 1
                });
                of_threads.push(*label);
            }
        }
        let first_stop = labels.len();
        labels.extend(view.incomplete_stops().into_iter().map(Label::Incomplete));
        let of_runs = view.map_frames(|frame| Step { label: frame.function, kind: frame.kind });
        let (direction, stacks) = (options.direction, Vec::new());
        let steps = Self { direction, labels, of_runs, of_threads, first_stop, stacks };
        let outer_labels = |stack: &ViewStack| {
            [steps.label_of_stop(stack.stop), steps.label_of_thread(stack.thread)]
                .map(|label| label.unwrap_or(END))
        };
        let stacks = view.merged_stacks(outer_labels, &steps.of_runs.distinct().1);
        Self { stacks, ..steps }
    }

    /// Moves the cursor on to the stack's next frame, or to [`END`].
    #[inline]
    fn advance(&self, view: &View, stack: &ViewStack, cursor: &mut Cursor) {
        let runs = view.runs_of(stack);
        let is_top_down = self.direction == Direction::TopDown;
        // Runs and their frames are stored innermost first.
        let nth = |count: usize, passed: u32| {
            if is_top_down { count - 1 - passed as usize } else { passed as usize }
        };
        // The stack's stop and its thread's name come after its outermost run.
        let run_count = runs.len() + 2;
        while (cursor.runs as usize) < run_count {
            let position = nth(run_count, cursor.runs);
            let label = match runs.get(position) {
                Some(&run) => {
                    let steps = self.of_runs.of(run);
                    if (cursor.frames as usize) < steps.len() {
                        cursor.next = steps[nth(steps.len(), cursor.frames)];
                        cursor.frames += 1;
                        return;
                    }
                    None
                }
                None if position == runs.len() => self.label_of_stop(stack.stop),
                None => self.label_of_thread(stack.thread),
            };
            cursor.runs += 1;
            cursor.frames = 0;
            if let Some(label) = label {
                cursor.next = Step { label, kind: FrameKind::Native };
                return;
            }
        }
        cursor.next.label = END;
    }

    /// Each step reads from another part of memory, and would otherwise wait for it. With this and a
    /// sort that suits few keys, a flame graph of 300,000 stacks takes 0.13 s instead of 0.32 s.
    #[inline]
    fn prefetch(&self, view: &View, cursors: &[Cursor]) {
        if let Some(far) = cursors.get(2 * PREFETCH_DISTANCE) {
            prefetch_index(&self.stacks, far.stack as usize);
        }
        if let Some(near) = cursors.get(PREFETCH_DISTANCE) {
            let (runs, passed) =
                (view.runs_of(&self.stacks[near.stack as usize]), near.runs as usize);
            let next = match self.direction {
                Direction::TopDown => runs.len().saturating_sub(passed),
                Direction::BottomUp => passed,
            };
            prefetch_index(runs, next);
        }
    }

    /// Moves each cursor on by one frame. There must be at least one.
    fn advance_all(&self, view: &View, cursors: &mut [Cursor]) -> Passed {
        if cursors.len() >= 2 * SMALLEST_CHUNK {
            let (first, second) = cursors.split_at_mut(cursors.len() / 2);
            let (mut passed, more) =
                rayon::join(|| self.advance_all(view, first), || self.advance_all(view, second));
            passed.kind = passed.kind.min(more.kind);
            passed.total += more.total;
            passed.own += more.own;
            return passed;
        }
        let mut kind = cursors[0].next.kind;
        let (mut total, mut own) = (Cost::default(), Cost::default());
        for index in 0..cursors.len() {
            self.prefetch(view, &cursors[index..]);
            let cursor = &mut cursors[index];
            let stack = &self.stacks[cursor.stack as usize];
            kind = kind.min(cursor.next.kind);
            self.advance(view, stack, cursor);
            total += stack.cost;
            if cursor.next.label == END {
                own += stack.cost;
            }
        }
        Passed { kind, total, own }
    }

    fn label_of_thread(&self, thread: u32) -> Option<u32> {
        self.of_threads.get(thread as usize).copied()
    }

    fn label_of_stop(&self, stop: Stop) -> Option<u32> {
        let is_same = |label: &Label| matches!(label, Label::Incomplete(other) if other.name() == stop.name());
        if !stop.is_incomplete() {
            return None;
        }
        let position = self.labels[self.first_stop..].iter().position(is_same)?;
        Some((self.first_stop + position) as u32)
    }
}

impl std::ops::Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node]
    }
}

impl Tree {
    pub const ROOT: NodeId = 0;

    pub fn new(view: Arc<View>, options: &TreeOptions) -> Self {
        let steps = Steps::new(&view, options);
        let mut is_root = vec![options.root.is_empty(); steps.labels.len()];
        for &function in &options.root {
            is_root[function as usize] = true;
        }
        let start = |index: usize| Cursor {
            stack: index as u32,
            next: Step { label: END, kind: FrameKind::Native },
            runs: 0,
            frames: 0,
        };
        let mut cursors: Vec<_> = (0..steps.stacks.len()).map(start).collect();
        cursors.par_chunks_mut(SMALLEST_CHUNK).for_each(|cursors| {
            for index in 0..cursors.len() {
                steps.prefetch(&view, &cursors[index..]);
                let cursor = &mut cursors[index];
                let stack = &steps.stacks[cursor.stack as usize];
                steps.advance(&view, stack, cursor);
                while is_root.get(cursor.next.label as usize) == Some(&false) {
                    steps.advance(&view, stack, cursor);
                }
            }
        });
        let (mut total, mut own) = (Cost::default(), Cost::default());
        cursors.retain(|cursor| {
            let (cost, has_frames) =
                (steps.stacks[cursor.stack as usize].cost, cursor.next.label != END);
            if has_frames {
                total += cost;
            } else if options.root.is_empty() {
                own += cost;
            }
            has_frames
        });
        total += own;
        let root = Node {
            label: Label::All,
            kind: FrameKind::Native,
            total,
            own,
            parent: Self::ROOT,
            depth: 0,
            cursors: 0..cursors.len(),
            children: None,
        };
        Self { view, steps, nodes: vec![root], cursors, moves: 0 }
    }

    /// Heaviest first.
    pub fn children(&mut self, parent: NodeId) -> Range<NodeId> {
        let Self { view, steps, nodes, cursors, moves } = self;
        if let Some(children) = &nodes[parent].children {
            return children.clone();
        }
        let first = nodes.len();
        let depth = nodes[parent].depth + 1;
        let mut start = nodes[parent].cursors.start;
        let cursors = &mut cursors[nodes[parent].cursors.clone()];
        // A stable sort is quick on few distinct keys, and keeps the stacks in the order of memory.
        cursors.sort_by_key(|cursor| cursor.next.label);
        *moves += cursors.len();
        for group in cursors.chunk_by_mut(|a, b| a.next.label == b.next.label) {
            // The stacks that end at the parent have the label `END`, which sorts last.
            let Some(&label) = steps.labels.get(group[0].next.label as usize) else { break };
            let Passed { kind, total, own } = steps.advance_all(view, group);
            let cursors = start..start + group.len();
            start = cursors.end;
            nodes.push(Node { label, kind, total, own, parent, depth, cursors, children: None });
        }
        nodes[first..].sort_by_key(|node| Reverse(node.total.weight));
        nodes[parent].children = Some(first..nodes.len());
        first..nodes.len()
    }

    /// Whether its children are known already.
    pub fn is_split(&self, node: NodeId) -> bool {
        self[node].children.is_some()
    }

    /// The heaviest nodes that the limits allow.
    pub fn grow(&mut self, limits: Limits) -> Subtree {
        let mut taken = Subtree { children: HashMap::default(), depth: 0, is_whole: true };
        let mut room = limits.max_nodes;
        // Of nodes that weigh the same, the earlier is taken, so that a cut falls at an even depth.
        let mut candidates = BinaryHeap::from([(u64::MAX, Reverse(Self::ROOT))]);
        while let Some((_, Reverse(node))) = candidates.pop() {
            let Node { parent, depth, .. } = self[node];
            if room == 0 || depth > limits.max_depth {
                taken.is_whole = false;
                continue;
            }
            room -= 1;
            taken.depth = taken.depth.max(depth);
            if node != Self::ROOT {
                taken.children.entry(parent).or_default().push(node);
            }
            let children =
                self.children(node).map(|child| (self[child].total.weight, Reverse(child)));
            let least_weight =
                if depth == 0 && limits.keeps_first_level { 0 } else { limits.least_weight };
            candidates.extend(children.take_while(|(weight, _)| *weight >= least_weight));
        }
        taken
    }

    pub fn name(&self, node: NodeId) -> Cow<'_, str> {
        let profile = &*self.view.profile;
        match self[node].label {
            Label::All => "all".into(),
            Label::Comm(thread) => Cow::from(&*profile.threads[thread as usize].comm),
            Label::Incomplete(stop) => stop.marker().unwrap_or_default().into(),
            Label::Function(function) => profile.functions[function as usize].label(),
        }
    }
}
