//! A call tree, pruned to its heavy branches.

use crate::outputs::shorten::shorten_apart;
use crate::outputs::table::{Look, share_cell};
use crate::profile::{Direction, FrameKind, Label, Limits, Tree, TreeOptions, View, percent};
use anstyle::Style;
use serde::Serialize;
use std::io::{self, Write};
use std::sync::Arc;

/// Only deep recursion makes more rows than this. `--limit` lifts it.
const USUAL_MAX_ROWS: usize = 1000;
/// The two percentages and their gaps.
const FIGURES_WIDTH: usize = 18;
const NARROWEST_NAME: usize = 24;

/// Its JSON form is documented, and must stay.
#[derive(Serialize)]
pub struct CallTree {
    direction: Direction,
    /// Each before the rows under it.
    rows: Vec<Row>,
    #[serde(skip)]
    least_percent: f64,
    #[serde(skip)]
    is_whole: bool,
}

#[derive(Serialize)]
struct Row {
    /// From 0.
    depth: u32,
    function: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    module: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<FrameKind>,
    /// In a bottom-up tree, only the rows of the first level have self weight.
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    total_samples: u64,
    #[serde(skip)]
    has_siblings: bool,
    #[serde(skip)]
    is_last: bool,
}

impl CallTree {
    pub fn new(
        view: &Arc<View>,
        options: &TreeOptions,
        least_percent: f64,
        max_rows: Option<usize>,
    ) -> Self {
        let mut tree = Tree::new(view.clone(), options);
        let least_weight =
            (tree[Tree::ROOT].total.weight as f64 * least_percent / 100.0).ceil() as u64;
        let max_nodes = max_rows.unwrap_or(USUAL_MAX_ROWS).saturating_add(1);
        let grown = tree.grow(Limits {
            least_weight,
            max_nodes,
            max_depth: u32::MAX,
            keeps_first_level: false,
        });
        let profile = &*view.profile;
        let mut rows = Vec::new();
        // Each node, whether it has siblings, and whether it is the last of them.
        let mut pending = vec![(Tree::ROOT, false, true)];
        while let Some((id, has_siblings, is_last)) = pending.pop() {
            let children = grown.children_of(id);
            let last_first = children.iter().rev().enumerate();
            pending
                .extend(last_first.map(|(index, &child)| (child, children.len() > 1, index == 0)));
            let node = &tree[id];
            let function = match node.label {
                Label::All => continue,
                Label::Function(function) => Some(&profile.functions[function as usize]),
                _ => None,
            };
            let own = if options.direction == Direction::TopDown {
                node.own.weight
            } else if node.depth > 1 {
                0
            } else if options.root.is_empty() {
                node.total.weight
            } else {
                own_weight(view, node.label)
            };
            rows.push(Row {
                depth: node.depth - 1,
                function: tree.name(id).into(),
                module: function.map(|function| profile.module_of(function).label.to_string()),
                kind: function.map(|_| node.kind),
                own,
                total: node.total.weight,
                total_samples: node.total.samples,
                has_siblings,
                is_last,
            });
        }
        Self { direction: options.direction, rows, least_percent, is_whole: grown.is_whole }
    }

    pub fn write_text(&self, view: &View, look: Look, out: &mut dyn Write) -> io::Result<()> {
        let room = look.width.map_or(usize::MAX, |width| width.saturating_sub(FIGURES_WIDTH));
        let (bold, dimmed) = (look.style(Style::new().bold()), look.style(Style::new().dimmed()));
        let title = match self.direction {
            Direction::TopDown => "Function and its callees",
            Direction::BottomUp => "Function and its callers",
        };
        writeln!(out, "\n{bold}  Total     Self  {title}{bold:#}")?;
        let margins = self.margins(room);
        let names = self.names(&margins, room);
        for ((row, margin), name) in self.rows.iter().zip(&margins).zip(names) {
            for weight in [row.total, row.own] {
                let (text, style) = share_cell(percent(weight, view.total.weight));
                let (text, style) = (if weight == 0 { "" } else { &text }, look.style(style));
                write!(out, "{style}{text:>7}{style:#}  ")?;
            }
            writeln!(out, "{dimmed}{margin}{dimmed:#}{name}")?;
        }
        let Self { least_percent, .. } = self;
        if !self.is_whole {
            writeln!(out, "{dimmed}and more; try --collapse-recursion, or --limit 0{dimmed:#}")?;
        } else if *least_percent != 0.0 {
            writeln!(
                out,
                "{dimmed}without branches under {least_percent}%; --percent-limit shows more{dimmed:#}"
            )?;
        }
        Ok(())
    }

    /// The lines that lead to each row. If they would leave names too little room, an only child
    /// stands straight under its parent, as in perf.
    fn margins(&self, room: usize) -> Vec<String> {
        let deepest = self.rows.iter().map(|row| row.depth as usize).max().unwrap_or(0);
        let widest = room.saturating_sub(NARROWEST_NAME).min(u16::MAX.into());
        let indents_all = 2 * deepest <= (room / 2).min(widest);
        let mut path: Vec<&str> = Vec::new();
        let margin = |row: &Row| {
            path.truncate(row.depth as usize);
            let (branch, below) = match row {
                Row { depth: 0, .. } => ("", ""),
                Row { has_siblings: false, .. } if !indents_all => ("", ""),
                Row { is_last: true, .. } => ("└ ", "  "),
                _ => ("├ ", "│ "),
            };
            let mut parts: Vec<_> =
                path.iter().copied().chain([branch]).filter(|part| !part.is_empty()).collect();
            let excess = parts.len().saturating_sub((widest / 2).max(2));
            if excess > 0 {
                parts.splice(..=excess, ["… "]);
            }
            path.push(below);
            parts.concat()
        };
        self.rows.iter().map(margin).collect()
    }

    /// All names get the same room, so that a function is spelled the same throughout.
    fn names(&self, margins: &[String], room: usize) -> Vec<std::borrow::Cow<'_, str>> {
        let widest = margins.iter().map(|margin| margin.chars().count()).max().unwrap_or(0);
        let names: Vec<_> = self.rows.iter().map(|row| row.function.as_str()).collect();
        shorten_apart(&names, room.saturating_sub(widest).max(NARROWEST_NAME))
    }
}

fn own_weight(view: &View, label: Label) -> u64 {
    match label {
        Label::Function(function) => view.totals_of(&[function]).own.weight,
        _ => 0,
    }
}
