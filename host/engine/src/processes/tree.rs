//! A sorted set of mappings that is cheap to copy and then change.

use crate::images::module::Module;
use std::ops::Range;
use std::sync::Arc;
use xunwind_model::address::{FileOffset, ProcessAddress};

/// A node is split in two when it grows past this.
const MAX_ENTRIES: usize = 24;

#[derive(Clone)]
pub struct Mapping {
    pub range: Range<ProcessAddress>,
    /// The offset in the module of the first byte.
    pub offset: FileOffset,
    pub module: Arc<Module>,
}

impl Mapping {
    #[inline]
    pub fn offset_of(&self, address: ProcessAddress) -> FileOffset {
        self.offset + (address - self.range.start)
    }

    /// The same module at the same place, over other addresses.
    pub fn over(&self, range: Range<ProcessAddress>) -> Self {
        Self { offset: self.offset_of(range.start), module: self.module.clone(), range }
    }
}

/// A B-tree of mappings that do not overlap. Copies share their nodes, and a change copies only those
/// on its path.
#[derive(Clone, Default)]
pub struct MappingTree(Option<Arc<Node>>);

/// No node is empty.
#[derive(Clone)]
enum Node {
    Leaf(Vec<Mapping>),
    Branch(Vec<Child>),
}

#[derive(Clone)]
struct Child {
    /// The end of the node's last mapping.
    end: ProcessAddress,
    node: Arc<Node>,
}

impl Child {
    fn new(node: Arc<Node>) -> Self {
        Self { end: node.end().unwrap_or_default(), node }
    }
}

impl MappingTree {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn find(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.first_ending_after(address).filter(|mapping| mapping.range.start <= address)
    }

    #[inline]
    fn first_ending_after(&self, address: ProcessAddress) -> Option<&Mapping> {
        let mut node = self.0.as_deref()?;
        loop {
            let index = node.count_ending_by(address);
            match node {
                Node::Leaf(mappings) => return mappings.get(index),
                Node::Branch(children) => node = &children.get(index)?.node,
            }
        }
    }

    /// The mapping that holds `address`, or else the nearest below it.
    pub fn last_starting_by(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.find(address).or_else(|| self.0.as_ref()?.last_ending_by(address))
    }

    /// In the order of their addresses.
    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.overlapping(ProcessAddress(0)..ProcessAddress(u64::MAX))
    }

    pub fn overlapping(&self, mut range: Range<ProcessAddress>) -> impl Iterator<Item = &Mapping> {
        std::iter::from_fn(move || {
            if range.is_empty() {
                return None;
            }
            let next = self.first_ending_after(range.start)?;
            range.start = next.range.end;
            (next.range.start < range.end).then_some(next)
        })
    }

    /// The parts of mappings that lie in a range.
    pub fn within(&self, range: &Range<ProcessAddress>) -> impl Iterator<Item = Mapping> {
        let Range { start, end } = *range;
        (self.overlapping(start..end))
            .map(move |whole| whole.over(whole.range.start.max(start)..whole.range.end.min(end)))
    }

    /// Maps over whatever was there.
    pub fn insert(&mut self, mapping: Mapping) {
        self.remove(&mapping.range);
        self.insert_into_gap(mapping);
    }

    pub fn remove(&mut self, hole: &Range<ProcessAddress>) {
        while let Some(old) = self.first_overlapping(hole) {
            if let Some(root) = &mut self.0 {
                let new_end = Arc::make_mut(root).remove(old.range.start);
                if new_end.is_none() {
                    self.0 = None;
                }
            }
            // The parts on either side of the hole stay. Either may be empty.
            self.insert_into_gap(old.over(old.range.start..hole.start));
            self.insert_into_gap(old.over(hole.end..old.range.end));
        }
    }

    fn first_overlapping(&self, range: &Range<ProcessAddress>) -> Option<Mapping> {
        self.overlapping(range.clone()).next().cloned()
    }

    fn insert_into_gap(&mut self, mapping: Mapping) {
        if mapping.range.is_empty() {
            return;
        }
        let Some(root) = &mut self.0 else {
            self.0 = Some(Node::Leaf(vec![mapping]).into());
            return;
        };
        if let Some(upper) = Arc::make_mut(root).insert(mapping) {
            *root = Node::Branch(vec![Child::new(root.clone()), Child::new(upper.into())]).into();
        }
    }
}

impl Node {
    #[inline]
    fn count_ending_by(&self, address: ProcessAddress) -> usize {
        match self {
            Self::Leaf(mappings) => mappings.partition_point(|other| other.range.end <= address),
            Self::Branch(children) => children.partition_point(|child| child.end <= address),
        }
    }

    fn end(&self) -> Option<ProcessAddress> {
        match self {
            Self::Leaf(mappings) => Some(mappings.last()?.range.end),
            Self::Branch(children) => Some(children.last()?.end),
        }
    }

    fn last_ending_by(&self, address: ProcessAddress) -> Option<&Mapping> {
        let count = self.count_ending_by(address);
        match self {
            Self::Leaf(mappings) => mappings[..count].last(),
            Self::Branch(children) => {
                let mut nearest = children.iter().take(count + 1).rev();
                nearest.find_map(|child| child.node.last_ending_by(address))
            }
        }
    }

    /// Returns the upper half, if the node had to be split.
    fn insert(&mut self, mapping: Mapping) -> Option<Self> {
        let index = self.count_ending_by(mapping.range.start);
        match self {
            Self::Leaf(mappings) => insert_at(mappings, index, mapping).map(Self::Leaf),
            Self::Branch(children) => {
                let index = index.min(children.len() - 1);
                let Child { end, node } = &mut children[index];
                let upper = Arc::make_mut(node).insert(mapping);
                *end = node.end()?;
                insert_at(children, index + 1, Child::new(upper?.into())).map(Self::Branch)
            }
        }
    }

    /// Removes the mapping that starts at `start`. Returns the node's new end, or `None` if it is empty.
    fn remove(&mut self, start: ProcessAddress) -> Option<ProcessAddress> {
        let index = self.count_ending_by(start);
        match self {
            Self::Leaf(mappings) => _ = mappings.remove(index),
            Self::Branch(children) => {
                match Arc::make_mut(&mut children[index].node).remove(start) {
                    Some(end) => children[index].end = end,
                    None => _ = children.remove(index),
                }
            }
        }
        self.end()
    }
}

/// Returns the upper half of entries that have become too many.
fn insert_at<T>(entries: &mut Vec<T>, index: usize, entry: T) -> Option<Vec<T>> {
    // Most nodes are copies that change only once, so spare room would be wasted.
    entries.reserve_exact(1);
    entries.insert(index, entry);
    if entries.len() <= MAX_ENTRIES {
        return None;
    }
    let upper = entries.split_off(MAX_ENTRIES / 2);
    entries.shrink_to_fit();
    Some(upper)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processes::Modules;

    #[test]
    fn agrees_with_a_table_of_every_address() {
        let mut random = fastrand::Rng::with_seed(1);
        let module = Modules::default().unknown();
        let (mut tree, mut table) = (MappingTree::default(), vec![None; 4096]);
        for round in 0..4000 {
            let start = random.u64(..3700);
            let size = random.u64(..if round % 500 == 0 { 390 } else { 6 });
            let (range, offset) = (ProcessAddress(start).span(size), random.u64(..1000));
            let (before, table_before) = (tree.clone(), table.clone());
            let is_mapped = random.u8(..4) > 0;
            if is_mapped {
                tree.insert(Mapping { range, offset: FileOffset(offset), module: module.clone() });
            } else {
                tree.remove(&range);
            }
            for address in start..start + size {
                table[address as usize] = is_mapped.then(|| offset + address - start);
            }
            for index in start.saturating_sub(8) as usize..start as usize + 16 {
                let address = ProcessAddress(index as u64);
                let found = |tree: &MappingTree| Some(tree.find(address)?.offset_of(address).0);
                assert_eq!((found(&tree), found(&before)), (table[index], table_before[index]));
                let below =
                    tree.last_starting_by(address).map(|found| found.range.end.0 as usize - 1);
                let mapped = table[..=index].iter().rposition(Option::is_some);
                assert_eq!(below.map(|last| last.min(index)), mapped);
            }
        }
        let size: u64 = tree.iter().map(|mapping| mapping.range.end - mapping.range.start).sum();
        assert_eq!(size as usize, table.iter().flatten().count());
        assert!(tree.iter().count() > MAX_ENTRIES * MAX_ENTRIES);
    }
}
