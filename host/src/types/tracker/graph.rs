//! A function's instructions and its control-flow graph.

use crate::types::binary::TypedBinary;
use crate::types::dwarf::Function;
use foldhash::HashMap;
use std::ops::Range;
use xunwind_plugin_api::{Column, Instruction, Operation, RNone, RSome, Sum};

/// A function with more instructions than this is not followed.
pub const MAX_INSTRUCTIONS: usize = 200_000;

pub struct Step {
    pub address: u64,
    pub instruction: Instruction,
}

impl Step {
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.instruction.length.into())
    }

    fn branch(&self) -> Option<Option<Sum>> {
        self.instruction.operations.iter().find_map(|operation| match operation {
            Operation::Branch { target } => Some(target.into_option()),
            _ => None,
        })
    }

    /// Whether it only fills space.
    fn is_padding(&self) -> bool {
        self.instruction.operations.iter().all(|operation| match *operation {
            Operation::Set { to, value } => value == Sum::register(to, 0),
            Operation::Stop => true,
            _ => false,
        })
    }
}

#[derive(Default)]
pub struct Block {
    /// Empty in a block that only gathers the jumps through tables.
    pub steps: Range<usize>,
    pub successors: Vec<usize>,
    pub predecessors: Vec<usize>,
}

pub struct Graph {
    /// By address.
    pub steps: Vec<Step>,
    pub blocks: Vec<Block>,
    /// Each block before those that it leads to, loops aside.
    pub order: Vec<usize>,
    /// The block that callers enter.
    pub entry: Option<usize>,
}

/// The address that a direct call or branch goes to.
pub fn direct(binary: &TypedBinary<'_>, target: Sum) -> Option<u64> {
    (target.base.is_none() && target.index.is_none()).then(|| binary.address(target.offset))
}

impl Graph {
    /// `None` if the function is too large.
    pub fn new(binary: &TypedBinary<'_>, function: &Function) -> Option<Self> {
        let steps = decode(binary, &function.ranges)?;
        let mut graph = Self { steps, blocks: Vec::new(), order: Vec::new(), entry: None };
        let falls_through: Vec<_> =
            (0..graph.steps.len()).map(|n| graph.falls_through(binary, function, n)).collect();
        let targets: Vec<_> = (graph.steps.iter())
            .map(|step| graph.step_at(direct(binary, step.branch()??)?))
            .collect();
        let entry = graph.step_at(function.entry);
        graph.split(&falls_through, &targets, entry);
        graph.entry = entry.map(|step| graph.block_of(step));
        for block in 0..graph.blocks.len() {
            let last = graph.blocks[block].steps.end - 1;
            let next = falls_through[last].then_some(block + 1);
            let target = targets[last].map(|step| graph.block_of(step));
            graph.blocks[block].successors = target.into_iter().chain(next).collect();
        }
        graph.link_jump_tables(binary);
        graph.sort();
        Some(graph)
    }

    pub fn step_at(&self, address: u64) -> Option<usize> {
        self.steps.binary_search_by_key(&address, |step| step.address).ok()
    }

    /// The steps that start in a range of addresses.
    pub fn steps_in(&self, range: &Range<u64>) -> Range<usize> {
        let before = |address| self.steps.partition_point(|step| step.address < address);
        before(range.start)..before(range.end)
    }

    fn block_of(&self, step: usize) -> usize {
        self.blocks.partition_point(|block| block.steps.end <= step)
    }

    fn falls_through(&self, binary: &TypedBinary<'_>, function: &Function, n: usize) -> bool {
        let step = &self.steps[n];
        let leaves = step.instruction.operations.iter().any(|operation| match *operation {
            Operation::Branch { .. } | Operation::Stop => true,
            Operation::Call { target } => {
                let target = target.into_option().and_then(|target| direct(binary, target));
                binary.callee(function, step.end(), target).never_returns
            }
            _ => false,
        });
        let adjoins = self.steps.get(n + 1).is_some_and(|next| next.address == step.end());
        adjoins && (step.instruction.conditional || !leaves)
    }

    fn split(&mut self, falls_through: &[bool], targets: &[Option<usize>], entry: Option<usize>) {
        let mut is_entered = vec![false; self.steps.len()];
        targets.iter().chain([&entry]).flatten().for_each(|&step| is_entered[step] = true);
        let mut start = 0;
        for (n, step) in self.steps.iter().enumerate() {
            // Padding is a block of its own, so that it does not count as a way into the next.
            let is_dead = !is_entered[start] && (start == 0 || !falls_through[start - 1]);
            let ends_padding = is_dead
                && self.steps.get(n + 1).is_some_and(|next| !next.is_padding())
                && self.steps[start..=n].iter().all(Step::is_padding);
            if !falls_through[n] || step.branch().is_some() || is_entered[n + 1] || ends_padding {
                self.blocks.push(Block { steps: start..n + 1, ..Block::default() });
                start = n + 1;
            }
        }
    }

    /// Tables are not read. A computed jump is taken to lead to every block that nothing else
    /// leads to and that has the same frame, which rules out tail calls.
    fn link_jump_tables(&mut self, binary: &TypedBinary<'_>) {
        let count = self.blocks.len();
        let mut is_entered = vec![false; count];
        self.entry.iter().for_each(|&entry| is_entered[entry] = true);
        let mut is_padding = vec![false; count];
        let branches = self.blocks.iter().enumerate().flat_map(|(n, block)| {
            block.successors.iter().filter(move |&&next| next != n + 1 && next != n)
        });
        branches.for_each(|&target| is_entered[target] = true);
        for (n, block) in self.blocks.iter_mut().enumerate() {
            is_padding[n] =
                !is_entered[n] && self.steps[block.steps.clone()].iter().all(Step::is_padding);
            if is_padding[n] {
                block.successors.clear();
            } else if block.successors.contains(&(n + 1)) {
                is_entered[n + 1] = true;
            }
        }
        let mut hubs: HashMap<Option<(Column, i64)>, usize> = HashMap::default();
        for n in 0..count {
            let last = &self.steps[self.blocks[n].steps.end - 1];
            let is_computed = match last.branch() {
                Some(Some(Sum { base: RSome(column), .. })) => column != binary.abi.return_column,
                Some(Some(Sum { index: RNone, .. })) | None => false,
                Some(_) => true,
            };
            if is_computed {
                let next = count + hubs.len();
                let hub = *hubs.entry(binary.cfa(last.address)).or_insert(next);
                self.blocks.resize_with(count + hubs.len(), Block::default);
                self.blocks[n].successors.push(hub);
            }
        }
        for n in (0..count).filter(|&n| !hubs.is_empty() && !is_entered[n] && !is_padding[n]) {
            if let Some(&hub) =
                hubs.get(&binary.cfa(self.steps[self.blocks[n].steps.start].address))
            {
                self.blocks[hub].successors.push(n);
            }
        }
    }

    /// Orders the blocks and lists their predecessors. Code that the entry does not lead to, such
    /// as an exception handler, comes later, and is not let spoil what is known of the rest.
    fn sort(&mut self) {
        let mut root_of = vec![None; self.blocks.len()];
        for root in self.entry.into_iter().chain(0..self.blocks.len()) {
            if root_of[root].is_some() {
                continue;
            }
            root_of[root] = Some(root);
            let first = self.order.len();
            let mut path = vec![(root, 0)];
            while let Some((block, nth)) = path.pop() {
                let Some(&next) = self.blocks[block].successors.get(nth) else {
                    self.order.push(block);
                    continue;
                };
                path.push((block, nth + 1));
                if root_of[next].is_none() {
                    root_of[next] = Some(root);
                    path.push((next, 0));
                }
            }
            self.order[first..].reverse();
        }
        for &block in &self.order {
            for next in self.blocks[block].successors.clone() {
                if root_of[next] == root_of[block] {
                    self.blocks[next].predecessors.push(block);
                }
            }
        }
    }
}

/// A call or a branch with a delay slot is moved to the end of the instruction in the slot.
fn decode(binary: &TypedBinary<'_>, ranges: &[Range<u64>]) -> Option<Vec<Step>> {
    let mut steps: Vec<Step> = Vec::new();
    let mut address = 0;
    for range in ranges {
        address = range.start.max(address);
        while address < range.end && binary.has_bytes(address) {
            let undefined = || Instruction {
                length: 1,
                operations: vec![Operation::Stop],
                ..Instruction::default()
            };
            let mut instruction = binary.decode(address).unwrap_or_else(undefined);
            if let Some(delayed) =
                steps.last_mut().map(|step| &mut step.instruction).filter(|i| i.has_delay_slot)
            {
                let is_transfer =
                    |op: &mut _| matches!(op, Operation::Call { .. } | Operation::Branch { .. });
                instruction.operations.extend(delayed.operations.extract_if(.., is_transfer));
                instruction.conditional |= delayed.conditional;
            }
            let length = instruction.length;
            steps.push(Step { address, instruction });
            address =
                address.checked_add(length.into()).filter(|_| steps.len() <= MAX_INSTRUCTIONS)?;
        }
    }
    Some(steps)
}
