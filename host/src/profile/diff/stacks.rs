//! The change in each stack of a call tree, by which a flame graph is coloured.

use super::change::within;
use super::{Change, Comparison};
use crate::profile::{Cost, Direction, IndexMap, Label, NodeId, Tree, TreeOptions};
use foldhash::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use xunwind_model::stop::Stop;

/// If a stack both gained and lost callees, and the lighter of the two weighs more than this part
/// of the heavier, its work has only moved to other call paths.
const MOVED: f64 = 0.25;

#[derive(Clone, Copy, Default)]
pub struct StackChange {
    /// Of all the samples that pass through the stack.
    pub total: Change,
    /// From -1 for the largest gain in speed to 1 for the largest loss. It is 0 for a stack that
    /// only passes on the change of its callees.
    pub heat: f64,
}

/// The nodes of the old and of the new tree that are the same stack. A tree has several where it
/// keeps apart what a comparison does not, such as a function's clones.
type SameStack = [Vec<NodeId>; 2];

/// What is the same in both trees for one frame.
#[derive(PartialEq, Eq, Hash)]
enum Step {
    Function(u32),
    /// `None` if only one profile has the name: `app-v1` and `app-v2` then count as one.
    Comm(Option<Arc<str>>),
    Incomplete(Stop),
    Root,
}

/// Follows one tree of the new view through the old view, as far as it is asked about.
pub struct StackChanges {
    old: Tree,
    direction: Direction,
    stacks: HashMap<NodeId, Rc<SameStack>>,
    changes: HashMap<NodeId, StackChange>,
}

impl StackChanges {
    /// `new` was made with `options`, from the comparison's new view.
    pub fn new(comparison: &Comparison, new: &Tree, options: &TreeOptions) -> Self {
        let [old_keys, new_keys] = &comparison.key_of_function;
        let is_root = |key: u32| options.root.iter().any(|&root| new_keys[root as usize] == key);
        let root: Vec<_> = (0..)
            .zip(old_keys)
            .filter(|(_, key)| is_root(**key))
            .map(|(function, _)| function)
            .collect();
        let old_has_root = root.is_empty() == options.root.is_empty();
        let collapsed =
            new.view.collapses_recursion().then(|| comparison.old.with_recursion_collapsed());
        let view = collapsed.flatten().map_or_else(|| comparison.old.clone(), Arc::new);
        let old = Tree::new(view, &TreeOptions { root, ..options.clone() });
        let roots = [Vec::from_iter(old_has_root.then_some(Tree::ROOT)), vec![Tree::ROOT]];
        let stacks = HashMap::from_iter([(Tree::ROOT, Rc::new(roots))]);
        Self { old, direction: options.direction, stacks, changes: HashMap::default() }
    }

    /// The change of a node that [`Self::follow`] has been to.
    pub fn of(&self, node: NodeId) -> StackChange {
        self.changes.get(&node).copied().unwrap_or_default()
    }

    /// Works out the change of a node of the new tree, and those of its ancestors.
    pub fn follow(&mut self, comparison: &Comparison, new: &mut Tree, node: NodeId) {
        let ancestors = std::iter::successors(Some(node), |&node| {
            (node != Tree::ROOT).then(|| new[node].parent)
        });
        let pending: Vec<_> =
            ancestors.take_while(|node| !self.changes.contains_key(node)).collect();
        for node in pending.into_iter().rev() {
            let stack = self.stacks[&node].clone();
            let callees = self.callees(comparison, new, &stack);
            let change = self.change(comparison, new, &stack, &callees);
            self.changes.extend(stack[1].iter().map(|&node| (node, change)));
            for callee in callees.into_iter().map(Rc::new) {
                self.stacks.extend(callee[1].iter().map(|&node| (node, callee.clone())));
            }
        }
    }

    fn callees(
        &mut self,
        comparison: &Comparison,
        new: &mut Tree,
        stack: &SameStack,
    ) -> Vec<SameStack> {
        let mut callees = IndexMap::<Step, SameStack>::default();
        for (side, tree) in [&mut self.old, new].into_iter().enumerate() {
            for &node in &stack[side] {
                for child in tree.children(node) {
                    let step = match tree[child].label {
                        Label::Function(function) => {
                            Step::Function(comparison.key_of_function[side][function as usize])
                        }
                        Label::Comm(thread) => {
                            let comm = &tree.view.profile.threads[thread as usize].comm;
                            Step::Comm(comparison.shared_comms.get(comm).cloned())
                        }
                        Label::Incomplete(stop) => Step::Incomplete(stop),
                        Label::All => Step::Root,
                    };
                    callees.entry(step).or_default()[side].push(child);
                }
            }
        }
        callees.into_values().collect()
    }

    fn change(
        &self,
        comparison: &Comparison,
        new: &Tree,
        stack: &SameStack,
        callees: &[SameStack],
    ) -> StackChange {
        let trees = [&self.old, new];
        let totals = |stack: &SameStack| {
            [0, 1].map(|side| stack[side].iter().map(|&node| trees[side][node].total).sum::<Cost>())
        };
        let total = comparison.noise.change(totals(stack));
        let Label::Function(function) = new[stack[1][0]].label else {
            return StackChange { total, heat: 0.0 };
        };
        let beyond_noise = |change: Change| if change.is_noise() { 0 } else { change.change };
        if self.direction == Direction::BottomUp {
            return StackChange { total, heat: comparison.heat(beyond_noise(total)) };
        }

        let mut own =
            [0, 1].map(|side| stack[side].iter().map(|&node| trees[side][node].own).sum::<Cost>());
        let row = comparison.row_of(function).filter(|row| !row.is_noise);
        let cause = row.filter(|row| !row.only_passes_on).map_or(0, |row| row.cause);
        let (in_itself, as_cause) = if stack[0].is_empty() {
            // A thread pool picks other call paths in each run, so a new stack counts only as far
            // as its function has changed over all stacks.
            let of_function = row.map_or(0, |row| beyond_noise(row.own));
            (within(own[1].weight.into(), of_function), within(total.change, cause))
        } else {
            let unmatched = callees.iter().filter(|callee| callee.iter().any(Vec::is_empty));
            let [removed, added] = [0, 1]
                .map(|side| unmatched.clone().map(|callee| totals(callee)[side]).sum::<Cost>());
            let (lighter, heavier) =
                (removed.weight.min(added.weight), removed.weight.max(added.weight));
            if lighter as f64 <= MOVED * heavier as f64 {
                own[0] += removed;
                own[1] += added;
            }
            (beyond_noise(comparison.noise.change(own)), within(beyond_noise(total), cause))
        };
        let larger = if in_itself.abs() > as_cause.abs() { in_itself } else { as_cause };
        StackChange { total, heat: comparison.heat(larger) }
    }
}
