//! The flame graph, with its root at the top.

mod draw;
mod layout;

use super::call_tree::{self, Arrangement, ancestors, function_of};
use super::{Hint, Reply, Screen};
use crate::profile::diff::StackChanges;
use crate::profile::{NodeId, Tree};
use crate::viewer::context::Context;
use crate::viewer::keys::Action;
use layout::Layout;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use std::time::Duration;

/// How many callers stay in sight above the frame at which the graph starts to branch.
const CALLERS_SHOWN: u32 = 2;
/// A callee with this percentage of the graph's weight is not yet a branch.
const TRUNK_PERCENT: u128 = 95;

/// How much work on a large tree, in [`Tree::moves`], one drawing may take. Later drawings do the rest,
/// so that keys are answered in between.
const MOVES_PER_DRAWING: usize = 300_000;

#[derive(Default)]
pub struct FlameGraph {
    arrangement: Arrangement,
    graph: Option<Graph>,
    /// For each function, whether it is the user's own code.
    is_own_code: Vec<bool>,
    area: Rect,
}

struct Graph {
    tree: Tree,
    /// In a comparison, the changes of the stacks that have been drawn.
    changes: Option<StackChanges>,
    /// The frame that has the full width.
    zoomed: NodeId,
    selected: NodeId,
    /// The depth of the first row on screen. `None` leaves it to the next drawing.
    top: Option<u32>,
    /// Until the user moves, each update of a live profile chooses the selection anew.
    has_moved: bool,
    layout: Layout,
    /// The tree's count of moves after the last drawing.
    moves: usize,
}

impl Graph {
    fn new(mut tree: Tree) -> Self {
        let selected = end_of_trunk(&mut tree, Tree::ROOT);
        Self {
            tree,
            changes: None,
            zoomed: Tree::ROOT,
            selected,
            top: None,
            has_moved: false,
            layout: Layout::default(),
            moves: 0,
        }
    }

    /// The same place in another tree, as far as that has its frames.
    fn carried_to(&self, mut tree: Tree) -> Self {
        let mut follow = |node| {
            let mut path: Vec<_> = ancestors(&self.tree, node).collect();
            path.pop();
            path.iter().rev().fold(Tree::ROOT, |parent, &step| {
                let mut children = tree.children(parent);
                children.find(|&child| tree.name(child) == self.tree.name(step)).unwrap_or(parent)
            })
        };
        let (zoomed, selected) = (follow(self.zoomed), follow(self.selected));
        let top = self.top.filter(|_| tree[selected].depth == self.tree[self.selected].depth);
        Self {
            tree,
            changes: None,
            zoomed,
            selected,
            top,
            has_moved: true,
            layout: Layout::default(),
            moves: 0,
        }
    }

    fn descend(&mut self, rows: usize) {
        for _ in 0..rows {
            let below_selected =
                |&node: &NodeId| node != Tree::ROOT && self.tree[node].parent == self.selected;
            let towards_zoomed = ancestors(&self.tree, self.zoomed).find(below_selected);
            let Some(child) = towards_zoomed.or_else(|| self.tree.children(self.selected).next())
            else {
                break;
            };
            self.selected = child;
        }
    }

    fn ascend(&mut self, rows: usize) {
        self.selected = ancestors(&self.tree, self.selected).nth(rows).unwrap_or(Tree::ROOT);
    }

    fn zoom(&mut self, node: NodeId) {
        (self.zoomed, self.top) = (node, None);
    }

    /// Zooms in or out until the selected frame has a column.
    fn reveal_selected(&mut self, width: u16) {
        let (tree, selected) = (&self.tree, self.selected);
        let has_room = |&outer: &NodeId| layout::has_column(tree, selected, outer, width);
        let is_inside = ancestors(tree, selected).any(|node| node == self.zoomed);
        let is_above = ancestors(tree, self.zoomed).any(|node| node == selected);
        let is_visible = is_above || (is_inside && has_room(&self.zoomed));
        if !is_visible {
            self.zoomed = ancestors(tree, selected).take_while(has_room).last().unwrap_or(selected);
        }
    }

    /// Scrolls past the callers that all the stacks share, and keeps the selected frame in sight.
    fn scroll(&mut self, height: u16) -> u32 {
        let (height, depth) = (u32::from(height.max(1)), self.tree[self.selected].depth);
        let top = self.top.unwrap_or_else(|| {
            let trunk = end_of_trunk(&mut self.tree, self.zoomed);
            let trunk = self.tree[trunk].depth.min(depth);
            if trunk > height / 3 { trunk.saturating_sub(CALLERS_SHOWN) } else { 0 }
        });
        let margin = CALLERS_SHOWN.min((height - 1) / 2);
        let top =
            top.min(depth.saturating_sub(margin)).max((depth + margin + 1).saturating_sub(height));
        *self.top.insert(top)
    }
}

/// The last frame that nearly all the stacks through `start` pass through. Below the root, stacks
/// differ only by the function in which their thread started, so there half of the weight is enough.
fn end_of_trunk(tree: &mut Tree, start: NodeId) -> NodeId {
    let mut end = start;
    if let Some(heaviest) = tree.children(start).next()
        && start == Tree::ROOT
        && tree[heaviest].total.weight > tree[start].total.weight / 2
    {
        end = heaviest;
    }
    let whole = u128::from(tree[end].total.weight);
    while let Some(child) = tree.children(end).next()
        && u128::from(tree[child].total.weight) * 100 >= whole * TRUNK_PERCENT
    {
        end = child;
    }
    end
}

impl Screen for FlameGraph {
    fn title(&self) -> &'static str {
        "Flame"
    }

    fn hints(&self, _: &Context) -> Vec<Hint> {
        let is_zoomed = self.graph.as_ref().is_some_and(|graph| graph.zoomed != Tree::ROOT);
        let back = (is_zoomed || self.arrangement.root.is_some()).then_some(("Esc", "zoom out"));
        let rest = [
            ("/", "search"),
            ("a", "annotate"),
            ("o", "own code"),
            ("F", "focus"),
            ("i", "invert"),
            ("c", "root here"),
            ("s", "by thread"),
        ];
        [("Enter", "zoom")].into_iter().chain(back).chain(rest).collect()
    }

    fn refresh(&mut self, context: &Context) {
        let tree = self.arrangement.tree(context);
        let is_same_profile =
            |old: &Graph| std::ptr::eq(&*old.tree.view.profile, context.profile());
        if !self.graph.as_ref().is_some_and(is_same_profile) {
            self.is_own_code = context.selection.own_code.functions(context.profile());
        }
        self.graph = Some(match &self.graph {
            Some(old) if old.has_moved => old.carried_to(tree),
            _ => Graph::new(tree),
        });
    }

    fn act(&mut self, action: Action, context: &Context) -> Reply {
        let selected_function = self.selected_function();
        let Some(graph) = &mut self.graph else { return Reply::Pass(action) };
        let page = usize::from(self.area.height / 2);
        match action {
            Action::Down | Action::WheelDown => graph.descend(1),
            Action::Up | Action::WheelUp => graph.ascend(1),
            Action::PageDown => graph.descend(page),
            Action::PageUp => graph.ascend(page),
            Action::Last | Action::Hottest => graph.descend(usize::MAX),
            Action::First => graph.selected = Tree::ROOT,
            Action::Left | Action::Right => {
                let step = if action == Action::Left { -1 } else { 1 };
                let depth = graph.tree[graph.selected].depth;
                graph.selected =
                    graph.layout.beside(graph.selected, depth, step).unwrap_or(graph.selected);
            }
            Action::Open => graph.zoom(graph.selected),
            Action::Back if graph.zoomed != Tree::ROOT => graph.zoom(Tree::ROOT),
            Action::Click(place) if self.area.contains(place) => {
                let depth = graph.top.unwrap_or(0) + u32::from(place.y - self.area.y);
                match graph.layout.at(depth, place.x - self.area.x) {
                    Some(node) if node == graph.selected => graph.zoom(node),
                    node => graph.selected = node.unwrap_or(graph.selected),
                }
            }
            Action::NextMatch | Action::PreviousMatch => {
                match call_tree::next_match(&mut graph.tree, action, graph.selected, context) {
                    Ok(node) => graph.selected = node,
                    Err(reply) => return reply,
                }
            }
            _ => {
                let next = if action == Action::Invert {
                    Some(self.arrangement.inverted())
                } else {
                    self.arrangement.after(action, selected_function, context)
                };
                let Some(next) = next else { return Reply::Pass(action) };
                graph.has_moved = false;
                self.arrangement = next;
                return Reply::Stale;
            }
        }
        graph.has_moved = true;
        Reply::Done
    }

    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &Context) {
        self.area = area;
        let Some(graph) = &mut self.graph else { return };
        graph.reveal_selected(area.width);
        let top = graph.scroll(area.height);
        let depths = top..top + u32::from(area.height);
        let max_moves = graph.moves + MOVES_PER_DRAWING;
        graph.layout = Layout::new(&mut graph.tree, graph.zoomed, area.width, depths, max_moves);
        if let Some(comparison) = &context.comparison {
            let start =
                || StackChanges::new(comparison, &graph.tree, &self.arrangement.options(context));
            let changes = graph.changes.get_or_insert_with(start);
            for node in graph.layout.nodes() {
                changes.follow(comparison, &mut graph.tree, node);
            }
        }
        graph.moves = graph.tree.moves;
        let painter = draw::Painter {
            graph,
            is_own_code: &self.is_own_code,
            title: self.arrangement.title(),
            context,
        };
        painter.draw(area, buffer);
    }

    fn status(&self, width: u16, context: &Context) -> Line<'static> {
        let status =
            |graph: &Graph| self.arrangement.status(&graph.tree, graph.selected, width, context);
        self.graph.as_ref().map(status).unwrap_or_default()
    }

    fn redraws_after(&self) -> Option<Duration> {
        self.graph.as_ref()?.layout.is_partial.then_some(Duration::ZERO)
    }

    fn selected_function(&self) -> Option<u32> {
        self.graph.as_ref().and_then(|graph| function_of(&graph.tree, graph.selected))
    }
}
