//! The page's top-down call tree. As in perf, an only callee stands straight under its caller.

use super::functions::class_of;
use super::{Anchors, MAX_TREE_SIZE, Page, share, text};
use crate::outputs::diff::signed_amount;
use crate::outputs::shorten::shorten_apart;
use crate::profile::diff::StackChanges;
use crate::profile::{Label, Limits, NodeId, Subtree, Tree, TreeOptions, percent};
use foldhash::HashMap;

/// Lighter branches are left out.
const LEAST_PERCENT: f64 = 0.25;
/// Lighter branches are closed at first.
const LEAST_OPEN_PERCENT: f64 = 20.0;
const MAX_ROWS: usize = 1500;
/// Browsers flatten elements that are nested over 512 deep, and each branch takes two.
const MAX_DEPTH: u32 = 200;
const NAME_WIDTH: usize = 100;
/// About as many bytes as a row takes besides its name.
const ROW_SIZE: usize = 190;

pub struct CallTree {
    tree: Tree,
    grown: Subtree,
    /// Escaped.
    names: HashMap<NodeId, String>,
    /// Each function's heaviest node, which has its anchor.
    heaviest: HashMap<u32, NodeId>,
    changes: Option<StackChanges>,
}

impl CallTree {
    /// Notes in `anchors` the functions that it has.
    pub fn new(page: &Page<'_>, anchors: &mut Anchors) -> Self {
        let options = TreeOptions::default();
        let mut tree = Tree::new(page.view.clone(), &options);
        let least_weight = (page.view.total.weight as f64 * LEAST_PERCENT / 100.0).ceil() as u64;
        let mut limits = Limits {
            least_weight,
            max_nodes: MAX_ROWS,
            max_depth: MAX_DEPTH,
            keeps_first_level: false,
        };
        let (grown, nodes, names) = loop {
            let grown = tree.grow(limits);
            let nodes = nodes_of(&grown);
            let names = short_names(&tree, &nodes);
            let size: usize = names.iter().map(|name| ROW_SIZE + name.len()).sum();
            if size <= MAX_TREE_SIZE {
                break (grown, nodes, names);
            }
            limits.max_nodes = nodes.len() * (MAX_TREE_SIZE * 9 / 10) / size;
        };
        let mut heaviest = HashMap::default();
        for &node in &nodes {
            if let Label::Function(function) = tree[node].label {
                let best = heaviest.entry(function).or_insert(node);
                if tree[node].total.weight > tree[*best].total.weight {
                    *best = node;
                }
            }
        }
        anchors.in_tree = heaviest.keys().copied().collect();
        let changes = page.comparison().map(|comparison| {
            let mut changes = StackChanges::new(comparison, &tree, &options);
            for &node in &nodes {
                changes.follow(comparison, &mut tree, node);
            }
            changes
        });
        Self { tree, grown, names: nodes.into_iter().zip(names).collect(), heaviest, changes }
    }

    pub fn html(&self, anchors: &Anchors) -> String {
        let second = if self.changes.is_some() { "Change" } else { "Self" };
        let mut html = format!(
            r#"<div class="tree"><p class="heading"><i>Total</i><i>{second}</i>Function and its callees</p>"#
        );
        self.add_callees(Tree::ROOT, anchors, &mut html);
        let note = if self.grown.is_whole {
            format!("Branches under {LEAST_PERCENT}% are left out.")
        } else {
            "Only the heaviest branches are listed.".into()
        };
        html + &format!(r#"</div><p class="faint">{note}</p>"#)
    }

    fn add_callees(&self, mut node: NodeId, anchors: &Anchors, html: &mut String) {
        while let &[only] = self.grown.children_of(node) {
            *html += &self.row("p", only, anchors);
            node = only;
        }
        for &child in self.grown.children_of(node) {
            if self.grown.children_of(child).is_empty() {
                *html += &self.row("p", child, anchors);
                continue;
            }
            let is_open = self.percent(self.tree[child].total.weight) >= LEAST_OPEN_PERCENT;
            *html += if is_open { "<details open>" } else { "<details>" };
            *html += &self.row("summary", child, anchors);
            *html += "<div>";
            self.add_callees(child, anchors, html);
            *html += "</div></details>";
        }
    }

    fn percent(&self, weight: u64) -> f64 {
        percent(weight, self.tree.view.total.weight)
    }

    fn row(&self, tag: &str, node: NodeId, anchors: &Anchors) -> String {
        let (mut id, mut name, mut source) =
            (String::new(), self.names[&node].clone(), String::new());
        if let Label::Function(function) = self.tree[node].label {
            if self.heaviest[&function] == node {
                id = format!(r#" id="tree-{function}""#);
            }
            if anchors.in_table.contains(&function) {
                name = format!(r##"<a class="name" href="#function-{function}">{name}</a>"##);
            }
            if anchors.in_source.contains(&function) {
                source = format!(r##" <a href="#source-{function}">source</a>"##);
            }
        }
        let total = share(self.percent(self.tree[node].total.weight));
        let second = match self.changes.as_ref().map(|changes| changes.of(node).total) {
            Some(change) => {
                let amount = signed_amount(self.tree.view.measure.unit, change);
                format!(r#"<i class="{}">{amount}</i>"#, class_of(change))
            }
            None => format!("<i>{}</i>", share(self.percent(self.tree[node].own.weight))),
        };
        format!("<{tag}{id}><i>{total}</i>{second}{name}{source}</{tag}>\n")
    }
}

/// All but the root, each before its callees.
fn nodes_of(grown: &Subtree) -> Vec<NodeId> {
    let mut nodes = grown.children_of(Tree::ROOT).to_vec();
    let mut next = 0;
    while let Some(&node) = nodes.get(next) {
        nodes.extend(grown.children_of(node));
        next += 1;
    }
    nodes
}

fn short_names(tree: &Tree, nodes: &[NodeId]) -> Vec<String> {
    let names: Vec<_> = nodes.iter().map(|&node| tree.name(node)).collect();
    let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    shorten_apart(&names, NAME_WIDTH).iter().map(|name| text(name)).collect()
}
