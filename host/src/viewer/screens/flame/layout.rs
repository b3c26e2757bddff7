//! Which columns each frame of a flame graph takes. Callees are worked out only for frames that
//! are at least a column wide.

use crate::profile::{NodeId, Tree};
use crate::viewer::screens::call_tree::ancestors;
use std::ops::Range;

pub struct Placed {
    /// `None` for callees that are each narrower than a column.
    pub node: Option<NodeId>,
    pub columns: Range<u16>,
}

#[derive(Default)]
pub struct Layout {
    /// The depth of the first row.
    pub top: u32,
    pub rows: Vec<Vec<Placed>>,
    /// Whether there are frames under the last row.
    pub goes_on: bool,
    /// Whether rows are still to be worked out.
    pub is_partial: bool,
}

/// Whether `node` is at least a column wide where `outer` has the whole width.
pub fn has_column(tree: &Tree, node: NodeId, outer: NodeId, width: u16) -> bool {
    let weight = |node: NodeId| u128::from(tree[node].total.weight);
    weight(node) * u128::from(width) >= weight(outer)
}

impl Layout {
    /// The frames that are on screen.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.rows.iter().flatten().filter_map(|placed| placed.node)
    }

    /// It stops early once [`Tree::moves`] is past `max_moves`.
    pub fn new(
        tree: &mut Tree,
        zoomed: NodeId,
        width: u16,
        depths: Range<u32>,
        max_moves: usize,
    ) -> Self {
        let mut callers: Vec<_> = ancestors(tree, zoomed).collect();
        callers.reverse();
        let whole = |node| vec![Placed { node: Some(node), columns: 0..width }];
        let mut rows: Vec<_> = callers.into_iter().map(whole).collect();
        let scale = f64::from(width) / tree[zoomed].total.weight.max(1) as f64;
        let column = |weight: u64| (weight as f64 * scale).round() as u16;
        // The last row's frames, each with the weight to its left.
        let mut parents = vec![(zoomed, 0u64)];
        let mut is_partial = false;
        while !parents.is_empty() && rows.len() < depths.end as usize {
            is_partial =
                tree.moves > max_moves && parents.iter().any(|&(node, _)| !tree.is_split(node));
            if is_partial {
                break;
            }
            let (mut row, mut children) = (Vec::new(), Vec::new());
            for (parent, mut start) in parents {
                let end = start.saturating_add(tree[parent].total.weight - tree[parent].own.weight);
                for child in tree.children(parent) {
                    if tree[child].total.weight == 0 || !has_column(tree, child, zoomed, width) {
                        row.push(Placed { node: None, columns: column(start)..column(end) });
                        break;
                    }
                    let next = start.saturating_add(tree[child].total.weight);
                    row.push(Placed { node: Some(child), columns: column(start)..column(next) });
                    children.push((child, start));
                    start = next;
                }
            }
            row.retain(|placed| !placed.columns.is_empty());
            if !row.is_empty() {
                rows.push(row);
            }
            parents = children;
        }
        let goes_on = rows.len() > depths.end as usize
            || parents.iter().any(|&(node, _)| tree[node].has_children());
        rows.truncate(depths.end as usize);
        rows.drain(..rows.len().min(depths.start as usize));
        Self { top: depths.start, rows, goes_on, is_partial }
    }

    fn row(&self, depth: u32) -> Option<&Vec<Placed>> {
        self.rows.get(depth.checked_sub(self.top)? as usize)
    }

    pub fn at(&self, depth: u32, column: u16) -> Option<NodeId> {
        self.row(depth)?.iter().find(|placed| placed.columns.contains(&column))?.node
    }

    /// The frame that is `step` places to the right of `node`.
    pub fn beside(&self, node: NodeId, depth: u32, step: isize) -> Option<NodeId> {
        let nodes: Vec<_> = self.row(depth)?.iter().filter_map(|placed| placed.node).collect();
        let position = nodes.iter().position(|&other| other == node)?;
        nodes.get(position.checked_add_signed(step)?).copied()
    }
}
