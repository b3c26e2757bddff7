//! A function's instructions and its control-flow graph.

use super::{Decoded, Decoder, Flow};
use foldhash::HashMap;
use std::ops::Range;
use xunwind_plugin_api::{Column, Instruction, Operation};

/// A function with more instructions than this gets no graph.
const MAX_INSTRUCTIONS: usize = 200_000;

/// A basic block.
#[derive(Default)]
pub struct Block {
    /// Empty in a block that only gathers the jumps through tables.
    pub instructions: Range<usize>,
    pub successors: Vec<usize>,
    pub predecessors: Vec<usize>,
    /// Whether it is also entered from code that `predecessors` leaves out.
    has_other_entries: bool,
}

/// A function's control-flow graph. Instructions and blocks are named by their indices.
pub struct Graph {
    /// By address.
    pub instructions: Vec<Decoded>,
    pub blocks: Vec<Block>,
    /// Each block before those that it leads to, loops aside.
    pub order: Vec<usize>,
    /// The block that callers enter.
    pub entry: Option<usize>,
}

impl Graph {
    /// The graph of the function that has these ranges, which are in order, or `None` if it is too
    /// large. `never_returns` is asked of each call.
    pub fn new(
        decoder: Decoder<'_>,
        ranges: &[Range<u64>],
        entry: u64,
        never_returns: impl Fn(&Decoded) -> bool,
    ) -> Option<Self> {
        let instructions = decode(decoder, ranges)?;
        let mut graph = Self { instructions, blocks: Vec::new(), order: Vec::new(), entry: None };
        let falls_through: Vec<_> =
            (0..graph.instructions.len()).map(|n| graph.falls_through(n, &never_returns)).collect();
        let target = |decoded: &Decoded| match decoded.flow {
            Flow::Jump(target) => graph.index_at(target),
            _ => None,
        };
        let targets: Vec<_> = graph.instructions.iter().map(target).collect();
        let entry = graph.index_at(entry);
        graph.split(&falls_through, &targets, entry);
        graph.entry = entry.map(|index| graph.block_of(index));
        for block in 0..graph.blocks.len() {
            let last = graph.blocks[block].instructions.end - 1;
            let mut successors = Vec::new();
            if let Some(target) = targets[last] {
                successors.push(graph.block_of(target));
            }
            if falls_through[last] {
                successors.push(block + 1);
            }
            graph.blocks[block].successors = successors;
        }
        graph.link_jump_tables(decoder);
        graph.sort();
        Some(graph)
    }

    pub fn index_at(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, |decoded| decoded.address).ok()
    }

    /// The instructions that start in a range of addresses.
    pub fn indices_in(&self, range: &Range<u64>) -> Range<usize> {
        let before =
            |address| self.instructions.partition_point(|decoded| decoded.address < address);
        before(range.start)..before(range.end)
    }

    fn block_of(&self, index: usize) -> usize {
        self.blocks.partition_point(|block| block.instructions.end <= index)
    }

    /// The instruction that has just run when execution stops at `address`, if only one can have.
    /// There is none at the entry, after a call, where paths join, or if the instruction at
    /// `address` may itself be under way.
    pub fn sole_predecessor(&self, address: u64) -> Option<&Decoded> {
        let index = self.index_at(address).filter(|&n| !self.instructions[n].is_interruptible())?;
        let number = self.block_of(index);
        let block = &self.blocks[number];
        let previous = if index > block.instructions.start {
            index - 1
        } else {
            let [only] = block.predecessors[..] else { return None };
            if self.entry == Some(number) || block.has_other_entries {
                return None;
            }
            self.blocks[only].instructions.clone().last()?
        };
        let previous = &self.instructions[previous];
        if matches!(previous.flow, Flow::Call(_)) { None } else { Some(previous) }
    }

    fn falls_through(&self, n: usize, never_returns: impl Fn(&Decoded) -> bool) -> bool {
        let decoded = &self.instructions[n];
        let leaves = match decoded.flow {
            Flow::Call(_) => never_returns(decoded),
            flow => flow.leaves(),
        };
        let adjoins =
            self.instructions.get(n + 1).is_some_and(|next| next.address == decoded.end());
        adjoins && (decoded.instruction.conditional || !leaves)
    }

    /// Divides the instructions into blocks. Both slices have an element for each instruction.
    fn split(&mut self, falls_through: &[bool], targets: &[Option<usize>], entry: Option<usize>) {
        let mut is_entered = vec![false; self.instructions.len()];
        for &index in targets.iter().chain([&entry]).flatten() {
            is_entered[index] = true;
        }
        let mut start = 0;
        for (n, decoded) in self.instructions.iter().enumerate() {
            // Padding is a block of its own, so that it does not count as a way into the next.
            let is_dead = !is_entered[start] && (start == 0 || !falls_through[start - 1]);
            let ends_padding = is_dead
                && self.instructions.get(n + 1).is_some_and(|next| !next.is_padding())
                && self.instructions[start..=n].iter().all(Decoded::is_padding);
            if !falls_through[n] || decoded.flow.leaves() || is_entered[n + 1] || ends_padding {
                self.blocks.push(Block { instructions: start..n + 1, ..Block::default() });
                start = n + 1;
            }
        }
    }

    /// Adds the edges of jumps through tables, without reading the tables. A computed jump is taken to
    /// lead to every block that nothing else leads to and that has the same CFA rule, which rules out
    /// tail calls. The jumps of one rule go through one empty block, a hub, to keep the edges few.
    fn link_jump_tables(&mut self, decoder: Decoder<'_>) {
        let unentered = self.unlink_padding();
        let count = self.blocks.len();
        let mut hubs: HashMap<Option<(Column, i64)>, usize> = HashMap::default();
        for n in 0..count {
            let last = &self.instructions[self.blocks[n].instructions.end - 1];
            if last.flow != Flow::IndirectJump {
                continue;
            }
            let hub = *hubs.entry(decoder.cfa(last.address)).or_insert_with(|| {
                // It stands after the last instruction, which keeps the blocks in order.
                let end = self.instructions.len();
                self.blocks.push(Block { instructions: end..end, ..Block::default() });
                self.blocks.len() - 1
            });
            self.blocks[n].successors.push(hub);
        }
        if hubs.is_empty() {
            return;
        }
        for n in unentered {
            let first = &self.instructions[self.blocks[n].instructions.start];
            if let Some(&hub) = hubs.get(&decoder.cfa(first.address)) {
                self.blocks[hub].successors.push(n);
            }
        }
    }

    /// Removes the edges out of padding that never runs. Returns the other blocks that nothing leads to.
    fn unlink_padding(&mut self) -> Vec<usize> {
        let mut is_entered = vec![false; self.blocks.len()];
        if let Some(entry) = self.entry {
            is_entered[entry] = true;
        }
        for (n, block) in self.blocks.iter().enumerate() {
            for &target in &block.successors {
                // Falling through counts below, once it is known whether the block is padding.
                if target != n + 1 && target != n {
                    is_entered[target] = true;
                }
            }
        }
        let mut unentered = Vec::new();
        for (n, block) in self.blocks.iter_mut().enumerate() {
            if !is_entered[n] {
                if self.instructions[block.instructions.clone()].iter().all(Decoded::is_padding) {
                    block.successors.clear();
                } else {
                    unentered.push(n);
                }
            }
            if block.successors.contains(&(n + 1)) {
                is_entered[n + 1] = true;
            }
        }
        unentered
    }

    /// Orders the blocks and lists their predecessors. Code that the entry does not lead to, such
    /// as an exception handler, comes later and is no predecessor of the rest, since nothing is known
    /// of the state in which it starts.
    fn sort(&mut self) {
        let mut root_of = vec![None; self.blocks.len()];
        for root in self.entry.into_iter().chain(0..self.blocks.len()) {
            if root_of[root].is_some() {
                continue;
            }
            root_of[root] = Some(root);
            let first = self.order.len();
            // A depth-first search. Each step has a block and how many of its successors were visited.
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
                } else {
                    self.blocks[next].has_other_entries = true;
                }
            }
        }
    }
}

/// The instructions in the ranges, or `None` if they are too many. A call or a branch with a delay
/// slot takes effect after the instruction in the slot, and so is moved to the end of that one.
fn decode(decoder: Decoder<'_>, ranges: &[Range<u64>]) -> Option<Vec<Decoded>> {
    let mut all: Vec<Decoded> = Vec::new();
    let mut address = 0;
    for range in ranges {
        address = range.start.max(address);
        while address < range.end && !decoder.binary.image().bytes_at(address).is_empty() {
            let mut decoded = decoder.at(address).unwrap_or_else(|| undefined_byte(address));
            if let Some(branch) = all.last_mut().filter(|last| last.instruction.has_delay_slot) {
                let is_transfer = |operation: &mut _| {
                    matches!(operation, Operation::Call { .. } | Operation::Branch { .. })
                };
                let transfer = branch.instruction.operations.extract_if(.., is_transfer);
                decoded.instruction.operations.extend(transfer);
                decoded.instruction.conditional |= branch.instruction.conditional;
                decoded.flow = std::mem::replace(&mut branch.flow, Flow::Next);
            }
            address = decoded.end();
            all.push(decoded);
            if all.len() > MAX_INSTRUCTIONS {
                return None;
            }
        }
    }
    Some(all)
}

fn undefined_byte(address: u64) -> Decoded {
    let instruction =
        Instruction { length: 1, operations: vec![Operation::Stop], ..Instruction::default() };
    Decoded { address, instruction, flow: Flow::Stop }
}
