//! The top-down and the bottom-up tree.

use super::call_tree::{self, Arrangement, ancestors, function_of};
use super::{Hint, Reply, Screen};
use crate::profile::{Direction, FrameKind, NodeId, Tree};
use crate::viewer::context::Context;
use crate::viewer::keys::Action;
use crate::viewer::widgets::{Columns, Cursor, fitted, take_top};
use foldhash::HashMap;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use std::hash::BuildHasher;

/// A top-down tree starts with the nodes expanded that have this percentage, down to this depth.
const EXPANDED_PERCENT: f64 = 15.0;
const EXPANDED_DEPTH: u32 = 48;
/// Expanding all leaves out what weighs less than this share of the selected node.
const EXPAND_ALL_SHARE: u64 = 100;

pub struct TreeScreen {
    arrangement: Arrangement,
    tree: Option<Tree>,
    rows: Vec<Row>,
    /// What the user has expanded or collapsed, by [`Row::path`].
    chosen: HashMap<u64, bool>,
    cursor: Cursor,
}

struct Row {
    node: NodeId,
    /// A hash of the names from the root to here, which is the same in the next tree.
    path: u64,
    is_expanded: bool,
}

fn path_to(tree: &Tree, node: NodeId, parent_path: u64) -> u64 {
    foldhash::quality::FixedState::default().hash_one((parent_path, tree.name(node)))
}

fn path_of(tree: &Tree, node: NodeId) -> u64 {
    let nodes: Vec<_> = ancestors(tree, node).collect();
    nodes.iter().rev().skip(1).fold(0, |path, &node| path_to(tree, node, path))
}

impl TreeScreen {
    pub fn new(direction: Direction) -> Self {
        let arrangement = Arrangement { direction, ..Arrangement::default() };
        Self {
            arrangement,
            tree: None,
            rows: Vec::new(),
            chosen: HashMap::default(),
            cursor: Cursor::default(),
        }
    }

    fn selected(&self) -> Option<&Row> {
        self.rows.get(self.cursor.index)
    }

    /// Lists the rows that are not collapsed, and selects the one with this path.
    fn list(&mut self, selected: Option<u64>, context: &Context) {
        let Some(tree) = &mut self.tree else { return };
        let Arrangement { direction, root, .. } = &self.arrangement;
        self.rows.clear();
        let mut pending: Vec<_> = tree.children(Tree::ROOT).rev().map(|node| (node, 0)).collect();
        while let Some((node, parent_path)) = pending.pop() {
            let path = path_to(tree, node, parent_path);
            let is_heavy = context.percent(tree[node].total.weight) >= EXPANDED_PERCENT;
            let starts_expanded = (root.is_some() && tree[node].depth == 1)
                || (*direction == Direction::TopDown
                    && is_heavy
                    && tree[node].depth < EXPANDED_DEPTH);
            let is_expanded =
                tree[node].has_children() && *self.chosen.get(&path).unwrap_or(&starts_expanded);
            if is_expanded {
                pending.extend(tree.children(node).rev().map(|child| (child, path)));
            }
            self.rows.push(Row { node, path, is_expanded });
        }
        if let Some(index) = self.rows.iter().position(|row| Some(row.path) == selected) {
            self.cursor.jump_to(index, usize::from(self.cursor.area().height / 3));
        }
    }

    /// Returns the path to select, or the reply if the action changes no row.
    fn change(&mut self, action: Action, context: &Context) -> Result<u64, Reply> {
        let (Some(tree), Some(&Row { node, path, is_expanded })) =
            (&mut self.tree, self.rows.get(self.cursor.index))
        else {
            return Err(Reply::Pass(action));
        };
        let mut reveal = |tree: &Tree, node| {
            self.chosen
                .extend(ancestors(tree, node).skip(1).map(|above| (path_of(tree, above), true)));
            path_of(tree, node)
        };
        match action {
            Action::Left if !is_expanded => return Ok(path_of(tree, tree[node].parent)),
            Action::Right if is_expanded => {
                let first = tree.children(node).start;
                return Ok(path_to(tree, first, path));
            }
            Action::Hottest => {
                let leaf =
                    std::iter::successors(Some(node), |&node| tree.children(node).next()).last();
                return Ok(reveal(tree, leaf.unwrap_or(node)));
            }
            Action::NextMatch | Action::PreviousMatch => {
                let found = call_tree::next_match(tree, action, node, context)?;
                return Ok(reveal(tree, found));
            }
            Action::Left | Action::Right | Action::Open | Action::Toggle => {
                self.chosen.insert(path, !is_expanded);
            }
            Action::ExpandAll => {
                let least_weight = tree[node].total.weight / EXPAND_ALL_SHARE;
                let mut pending = vec![(node, path)];
                while let Some((node, path)) = pending.pop() {
                    self.chosen.insert(path, true);
                    let heavy = tree
                        .children(node)
                        .filter(|&child| tree[child].total.weight > least_weight);
                    pending.extend(heavy.map(|child| (child, path_to(tree, child, path))));
                }
            }
            Action::CollapseAll => {
                self.chosen = self.rows.iter().map(|row| (row.path, false)).collect();
                let outermost = ancestors(tree, node).find(|&above| tree[above].depth == 1);
                return Ok(path_of(tree, outermost.unwrap_or(node)));
            }
            _ => return Err(Reply::Pass(action)),
        }
        Ok(path)
    }
}

/// The lines that lead to a node. As in perf, an only child is not indented, so that a deep stack
/// stays on screen.
fn guides(tree: &mut Tree, node: NodeId, room: usize) -> String {
    let path: Vec<_> = ancestors(tree, node).filter(|&node| tree[node].depth > 1).collect();
    let mut pieces = Vec::new();
    for step in path {
        let siblings = tree.children(tree[step].parent);
        if siblings.len() > 1 || tree[step].depth == 2 {
            pieces.push(match (step == node, step + 1 == siblings.end) {
                (true, false) => "├─",
                (true, true) => "└─",
                (false, false) => "│ ",
                (false, true) => "  ",
            });
        }
    }
    if pieces.len() > room / 2 {
        pieces.truncate((room / 2).saturating_sub(1));
        pieces.push("… ");
    }
    pieces.into_iter().rev().collect()
}

impl Screen for TreeScreen {
    fn title(&self) -> &'static str {
        match self.arrangement.direction {
            Direction::TopDown => "Top-down",
            Direction::BottomUp => "Bottom-up",
        }
    }

    fn hints(&self, _: &Context) -> Vec<Hint> {
        let root = if self.arrangement.root.is_some() {
            ("Esc", "whole tree")
        } else {
            ("c", "root here")
        };
        vec![
            ("+", "expand"),
            ("H", "hot path"),
            root,
            ("a", "annotate"),
            ("/", "search"),
            ("o", "own code"),
            ("E", "expand all"),
        ]
    }

    fn refresh(&mut self, context: &Context) {
        let selected = self.selected().map(|row| row.path);
        self.tree = Some(self.arrangement.tree(context));
        self.cursor.index = 0;
        self.list(selected, context);
    }

    fn act(&mut self, action: Action, context: &Context) -> Reply {
        let Some(action) = self.cursor.follow(action, self.rows.len()) else { return Reply::Done };
        if let Some(next) = self.arrangement.after(action, self.selected_function(), context) {
            self.arrangement = next;
            self.chosen.clear();
            return Reply::Stale;
        }
        match self.change(action, context) {
            Ok(selected) => self.list(Some(selected), context),
            Err(reply) => return reply,
        }
        Reply::Done
    }

    fn draw(&mut self, mut area: Rect, buffer: &mut Buffer, context: &Context) {
        let Some(tree) = &mut self.tree else { return };
        let (columns, theme) = (Columns::for_tree(area.width), context.theme);
        let columns = columns.scaled_to(self.rows.first().map(|row| tree[row.node].total), context);
        let is_top_down = self.arrangement.direction == Direction::TopDown;
        let title =
            if is_top_down { "Function, over its callees" } else { "Function, over its callers" };
        columns
            .heading([theme.faint(), theme.accent()], title, context)
            .render(take_top(&mut area, 1), buffer);
        for (index, place) in self.cursor.lay_out(area, self.rows.len()) {
            let Row { node, is_expanded, .. } = self.rows[index];
            let mark = match (is_expanded, tree[node].has_children()) {
                (true, _) => "▾ ",
                (false, true) => "▸ ",
                (false, false) => "· ",
            };
            let (guides, function) = (
                Span::styled(guides(tree, node, columns.name / 2), theme.rule()),
                function_of(tree, node),
            );
            let style = match function {
                Some(function) if context.is_found(function) => theme.found(),
                Some(_) if tree[node].kind == FrameKind::Inlined => Style::new().italic(),
                Some(_) => Style::new(),
                None => theme.warning(),
            };
            let name =
                fitted(&tree.name(node), columns.name.saturating_sub(guides.width() + 2), style);
            let name = [guides, Span::styled(mark, theme.faint())].into_iter().chain(name);
            columns
                .row(self.arrangement.costs(tree, node), name, function, context)
                .render(place, buffer);
        }
        self.cursor.draw_selection(self.rows.len(), theme, buffer);
        self.cursor.draw_scroll_bar(self.rows.len(), theme, buffer);
    }

    fn status(&self, width: u16, context: &Context) -> Line<'static> {
        let status =
            |(tree, row): (&Tree, &Row)| self.arrangement.status(tree, row.node, width, context);
        self.tree.as_ref().zip(self.selected()).map(status).unwrap_or_default()
    }

    fn selected_function(&self) -> Option<u32> {
        function_of(self.tree.as_ref()?, self.selected()?.node)
    }
}
