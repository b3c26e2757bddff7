//! What the flame graph and the two trees share.

use super::Reply;
use crate::profile::{Cost, Direction, FrameKind, Label, NodeId, Tree, TreeOptions};
use crate::viewer::context::{Context, FunctionName};
use crate::viewer::keys::Action;
use crate::viewer::widgets::function_status;
use ratatui::text::Line;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A search looks at this many of the heaviest nodes.
const MAX_SEARCHED_NODES: usize = 50_000;

/// How the user wants a tree arranged.
#[derive(Clone, Default, PartialEq)]
pub struct Arrangement {
    pub direction: Direction,
    pub root: Option<FunctionName>,
    pub by_comm: bool,
}

impl Arrangement {
    pub fn options(&self, context: &Context) -> TreeOptions {
        let root = self.root.iter().filter_map(|root| root.find(context.profile())).collect();
        TreeOptions { direction: self.direction, root, by_comm: self.by_comm }
    }

    pub fn tree(&self, context: &Context) -> Tree {
        Tree::new(context.view.clone(), &self.options(context))
    }

    pub fn inverted(&self) -> Self {
        let direction = match self.direction {
            Direction::TopDown => Direction::BottomUp,
            Direction::BottomUp => Direction::TopDown,
        };
        Self { direction, ..self.clone() }
    }

    /// The arrangement that an action asks for, if it asks for one.
    pub fn after(&self, action: Action, selected: Option<u32>, context: &Context) -> Option<Self> {
        let mut next = self.clone();
        match action {
            Action::RootAtSelected => {
                next.root = Some(FunctionName::of(context.profile(), selected?));
            }
            Action::Back => next.root = None,
            Action::Arrange => next.by_comm = !self.by_comm,
            _ => {}
        }
        if next == *self { None } else { Some(next) }
    }

    /// A node's self and total cost. Bottom-up, the stacks that end at a node are those that have
    /// no more callers, which says nothing of its own code.
    pub fn costs(&self, tree: &Tree, node: NodeId) -> [Cost; 2] {
        let own = match self.direction {
            Direction::TopDown => tree[node].own,
            Direction::BottomUp if tree[node].depth == 1 && self.root.is_none() => tree[node].total,
            Direction::BottomUp => Cost::default(),
        };
        [own, tree[node].total]
    }

    pub fn status(
        &self,
        tree: &Tree,
        node: NodeId,
        width: u16,
        context: &Context,
    ) -> Line<'static> {
        let profile = context.profile();
        let mut facts = Vec::new();
        match tree[node].kind {
            FrameKind::Inlined => facts.push("inlined".to_owned()),
            FrameKind::TailCall => facts.push("tail call".to_owned()),
            _ => {}
        }
        let function = function_of(tree, node);
        if width >= 100
            && let Some(function) = function
        {
            facts.push(profile.module_label_of(function).into());
        }
        let change = function.and_then(|function| super::changes::describe(function, context));
        let [own, total] = self.costs(tree, node);
        facts.push(change.unwrap_or_else(|| context.describe_weights(own.weight, total.weight)));
        function_status(&tree.name(node), facts.join(" · "), width, context)
    }

    pub fn title(&self) -> &'static str {
        match (self.direction, &self.root) {
            (Direction::TopDown, None) => "all",
            (Direction::BottomUp, None) => "all, from the sampled functions to their callers",
            (Direction::TopDown, Some(_)) => "all calls of one function, with their callees",
            (Direction::BottomUp, Some(_)) => "all calls of one function, with their callers",
        }
    }
}

pub fn function_of(tree: &Tree, node: NodeId) -> Option<u32> {
    match tree[node].label {
        Label::Function(function) => Some(function),
        _ => None,
    }
}

/// From the node up to the root, with both.
pub fn ancestors(tree: &Tree, node: NodeId) -> impl Iterator<Item = NodeId> {
    std::iter::successors(Some(node), |&node| (node != Tree::ROOT).then(|| tree[node].parent))
}

/// The match after or before `current` in the order of weight, or else the heaviest.
pub fn next_match(
    tree: &mut Tree,
    action: Action,
    current: NodeId,
    context: &Context,
) -> Result<NodeId, Reply> {
    let Some(search) = &context.search else { return Err(Reply::Pass(action)) };
    let is_at_match = function_of(tree, current).is_some_and(|function| context.is_found(function));
    let mut candidates = BinaryHeap::from([(u64::MAX, Reverse(Tree::ROOT))]);
    let heaviest_first = std::iter::from_fn(|| {
        let (_, Reverse(node)) = candidates.pop()?;
        candidates
            .extend(tree.children(node).map(|child| (tree[child].total.weight, Reverse(child))));
        Some((node, function_of(tree, node)))
    });
    let limit = if search.functions.is_empty() { 0 } else { MAX_SEARCHED_NODES };
    let mut matches = (heaviest_first.take(limit))
        .filter_map(|(node, function)| context.is_found(function?).then_some(node));
    let nothing = "no frame of any weight matches; F focuses on the stacks that do";
    let heaviest = matches.next().ok_or_else(|| Reply::Say(nothing.into()))?;
    let mut matches = [heaviest].into_iter().chain(matches);
    let found = match action {
        _ if !is_at_match => None,
        Action::PreviousMatch => matches.take_while(|&node| node != current).last(),
        _ => matches.find(|&node| node == current).and_then(|_| matches.next()),
    };
    Ok(found.unwrap_or(heaviest))
}
