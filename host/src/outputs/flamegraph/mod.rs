//! Flame graphs, as SVG that can be zoomed and searched in a browser.

mod labels;
mod svg;

pub use svg::{SCRIPT, STYLE};

use super::diff::signed_amount;
use super::fold::comm_word;
use super::palette::{self, Palette};
use crate::profile::diff::{Comparison, StackChanges};
use crate::profile::{
    Direction, Label, Limits, NodeId, OwnCode, Subtree, Tree, TreeOptions, Unit, View,
};
use anyhow::{Result, ensure};
use std::sync::Arc;

/// About 12 MB of SVG, which is as much as a browser handles smoothly.
pub const MAX_FRAMES: usize = 50_000;
const MAX_DEPTH: u32 = 1000;
/// As many rows as the first screen of a browser shows.
const SCREEN_DEPTH: u32 = 48;

#[derive(Clone)]
pub struct Options {
    pub title: String,
    /// In pixels. `None` fills the window.
    pub width: Option<usize>,
    /// Narrower frames, in percent, are not drawn.
    pub min_width: f64,
    pub max_frames: usize,
    /// Whether stacks are merged from their innermost frames.
    pub is_reversed: bool,
    /// Whether stacks hang from the top. `None` hangs them if their base would be off the first screen.
    pub is_inverted: Option<bool>,
    /// The frames that get the colour of the user's code.
    pub own_code: OwnCode,
}

/// A graph whose frames have been placed and coloured.
pub struct FlameGraph {
    /// Each before its callees.
    frames: Vec<Frame>,
    weight: u64,
    unit: Unit,
    /// What was left out to keep the graph small.
    pub omissions: Vec<&'static str>,
    legend: Vec<(u8, &'static str)>,
    is_inverted: bool,
    depth: u32,
}

struct Frame {
    name: String,
    function: Option<u32>,
    depth: u32,
    /// The weight to the left of it.
    start: u64,
    weight: u64,
    /// One of a terminal's 256.
    colour: u8,
    /// In a comparison, the change in its weight, unless that is noise.
    change: Option<String>,
}

impl FlameGraph {
    /// With a comparison, `view` is its new one, and frames are coloured by their change.
    pub fn new(
        view: &Arc<View>,
        comparison: Option<&Comparison>,
        options: &Options,
    ) -> Result<Self> {
        let (weight, unit) = (view.total.weight, view.measure.unit);
        ensure!(
            i64::try_from(weight).is_ok(),
            "the periods add up to more than a flame graph can hold"
        );
        let direction = if options.is_reversed { Direction::BottomUp } else { Direction::TopDown };
        let shape = TreeOptions { direction, root: Vec::new(), by_comm: true };
        let (mut tree, drawn, omissions) = grow(view, &shape, options);
        let placed = place(&tree, &drawn);
        let mut frames: Vec<_> =
            placed.iter().map(|&(node, start)| Frame::new(&tree, node, start)).collect();
        let nodes = placed.iter().map(|&(node, _)| node);
        let legend = if let Some(comparison) = comparison {
            let mut changes = StackChanges::new(comparison, &tree, &shape);
            for (frame, node) in frames.iter_mut().zip(nodes) {
                changes.follow(comparison, &mut tree, node);
                let change = changes.of(node);
                frame.colour = palette::colour_of_change(change.heat);
                frame.change =
                    (!change.total.is_noise()).then(|| signed_amount(unit, change.total));
            }
            palette::change_legend().into()
        } else {
            let is_own_code = options.own_code.functions(&view.profile);
            let palettes = nodes.map(|node| Palette::of(&tree, node, &is_own_code));
            let mut last_colours = vec![None; drawn.depth as usize + 1];
            for (frame, palette) in frames.iter_mut().zip(palettes.clone()) {
                let neighbour = &mut last_colours[frame.depth as usize];
                frame.colour = palette.colour(&frame.name, *neighbour);
                *neighbour = Some(frame.colour);
            }
            palette::legend(palettes)
        };
        let is_inverted = options.is_inverted.unwrap_or(drawn.depth > SCREEN_DEPTH);
        Ok(Self { frames, weight, unit, omissions, legend, is_inverted, depth: drawn.depth })
    }

    /// The function of each frame that has one.
    pub fn functions(&self) -> impl Iterator<Item = u32> {
        self.frames.iter().filter_map(|frame| frame.function)
    }

    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }
}

impl Frame {
    fn new(tree: &Tree, node: NodeId, start: u64) -> Self {
        let name = tree.name(node);
        let (name, function) = match tree[node].label {
            Label::Function(function) => (name.into(), Some(function)),
            Label::Comm(_) => (comm_word(&name).into(), None),
            Label::All | Label::Incomplete(_) => (name.into(), None),
        };
        let (depth, weight) = (tree[node].depth, tree[node].total.weight);
        Self { name, function, depth, start, weight, colour: 0, change: None }
    }
}

/// The frames to draw, and what was left out. If they are too many, recursion is collapsed, and then
/// the narrowest and the deepest go.
fn grow(
    view: &Arc<View>,
    shape: &TreeOptions,
    options: &Options,
) -> (Tree, Subtree, Vec<&'static str>) {
    let least_weight = (view.total.weight as f64 * options.min_width / 100.0).ceil() as u64;
    let limits = Limits {
        least_weight: least_weight.max(1),
        max_nodes: options.max_frames,
        max_depth: MAX_DEPTH,
        // Each thread is drawn, however narrow.
        keeps_first_level: !options.is_reversed,
    };
    let mut omissions = Vec::new();
    let mut tree = Tree::new(view.clone(), shape);
    let mut drawn = tree.grow(limits);
    if !drawn.is_whole
        && let Some(collapsed) = view.with_recursion_collapsed()
    {
        tree = Tree::new(collapsed.into(), shape);
        drawn = tree.grow(limits);
        omissions.push("recursion is collapsed");
    }
    if !drawn.is_whole {
        omissions.push("only the widest frames are drawn");
    }
    (tree, drawn, omissions)
}

/// Each node with the weight to the left of it. Callees stand in the order of their names, so that
/// a function is in the same place in the graphs of two runs.
fn place(tree: &Tree, drawn: &Subtree) -> Vec<(NodeId, u64)> {
    let (mut placed, mut pending) = (Vec::new(), vec![(Tree::ROOT, 0)]);
    while let Some((node, mut start)) = pending.pop() {
        placed.push((node, start));
        let mut children = drawn.children_of(node).to_vec();
        children.sort_by(|&a, &b| tree.name(a).cmp(&tree.name(b)));
        let first = pending.len();
        for child in children {
            pending.push((child, start));
            start += tree[child].total.weight;
        }
        pending[first..].reverse();
    }
    placed
}
