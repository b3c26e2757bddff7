//! Interactive flame graphs, drawn by inferno.
//!
//! inferno works on folded text, and all the stacks of a large C++ profile would be gigabytes of it.
//! So only the frames that can be seen are spelled out, and the others' weight stays with their callers.

use super::fold::{comm_word, word};
use crate::profile::diff::Comparison;
use crate::profile::{
    Direction, FrameKind, Label, Limits, NodeId, Subtree, Tree, TreeOptions, Unit, View,
};
use anyhow::{Result, ensure};
use bstr::ByteSlice;
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self as inferno_graph, TextTruncateDirection};
use std::io::Write;

/// About 12 MB of SVG, which is as much as a browser handles smoothly.
const MAX_FRAMES: usize = 50_000;
const MAX_DEPTH: u32 = 1000;
/// As many rows as the first screen of a browser shows.
const SCREEN_DEPTH: u32 = 48;

/// inferno hides these endings. They keep it from reading a name's last word as a weight, and give
/// a function a colour for each kind of frame.
mod ending {
    pub const USUAL: &str = "_[j]";
    pub const KERNEL: &str = "_[k]";
    pub const INLINED: &str = "_[i]";
    pub const NO_FUNCTION: &str = "_[w]";
}
/// inferno takes a line that starts with `# ` for a comment, and trims spaces. So such lines start
/// with this, which no name has, and it is taken out of the SVG.
const GUARD: &str = "\u{1}";

const EMPTY_GRAPH: &str = "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"300\" height=\"40\">\
    <text x=\"10\" y=\"25\">There are no samples to draw.</text></svg>\n";

pub struct Options {
    pub title: String,
    /// In pixels. `None` fills the window.
    pub width: Option<usize>,
    /// Narrower frames, in percent, are not drawn.
    pub min_width: f64,
    /// Whether stacks are merged from their innermost frames.
    pub is_reversed: bool,
    /// Whether stacks hang from the top. `None` hangs them if their base would be off the first screen.
    pub is_inverted: Option<bool>,
}

pub fn write(view: View, options: &Options, out: &mut dyn Write) -> Result<()> {
    let subtitle =
        format!("{}; orange: kernel, blue: inlined, green: JIT, grey: incomplete", view.describe());
    let paint = |tree: &Tree, node: NodeId| {
        let (name, kind) = (tree.name(node), tree[node].kind);
        // The hue says what kind of frame it is. The shade sets neighbours apart, and is the same
        // in every graph.
        let shade = (crc32fast::hash(name.as_bytes()) % 40) as u8;
        let (ending, (r, g, b)) = match (tree[node].label, kind) {
            (Label::Incomplete(_), _) => (ending::USUAL, (170, 170, 170)),
            (Label::All | Label::Comm(_), _) => (ending::NO_FUNCTION, BASE),
            (_, FrameKind::Kernel) => (ending::KERNEL, (215 + shade, 150 + shade, 30)),
            (_, FrameKind::Inlined | FrameKind::TailCall) => {
                (ending::INLINED, (100 + shade, 175 + shade, 215 + shade))
            }
            (_, FrameKind::Jit | FrameKind::Interpreted) => {
                (ending::USUAL, (90 + shade, 190 + shade, 90 + shade))
            }
            _ => (ending::USUAL, (215 + shade, 80 + shade, 75 + shade / 2)),
        };
        (spell(tree, node) + ending, Color { r, g, b })
    };
    draw(view, subtitle, paint, options, out)
}

/// The colour of the frames that are no function.
const BASE: (u8, u8, u8) = (225, 215, 170);

/// The new view's frames, coloured by the change that their functions caused.
pub fn write_diff(
    old: &View,
    new: View,
    comparison: &Comparison,
    options: &Options,
    out: &mut dyn Write,
) -> Result<()> {
    let unit = new.measure.unit;
    let subtitle =
        format!("{}, was {}; red: causes more, blue: less", new.describe(), old.describe());
    let paint = |tree: &Tree, node: NodeId| {
        let Label::Function(function) = tree[node].label else {
            return (spell(tree, node) + ending::NO_FUNCTION, Color { r: 225, g: 225, b: 225 });
        };
        let row = comparison.row_of(function).filter(|row| !row.is_noise && !row.only_passes_on);
        let change = row.map(|row| if row.cause == 0 { row.own.change } else { row.cause });
        let note = change.map(|change| {
            let amount = unit.amount(change.unsigned_abs().try_into().unwrap_or(u64::MAX));
            format!(" ({}{amount})", if change < 0 { '-' } else { '+' })
        });
        let heat = comparison.heat(function);
        let pale = 250 - (heat.abs() * 190.0) as u8;
        let (r, g, b) = match heat {
            0.0 => (pale, pale, pale),
            0.0.. => (255, pale, pale),
            _ => (pale, pale, 255),
        };
        (spell(tree, node) + &note.unwrap_or_default() + ending::USUAL, Color { r, g, b })
    };
    draw(new, subtitle, paint, options, out)
}

/// A node's name as it must stand in a folded line.
fn spell(tree: &Tree, node: NodeId) -> String {
    let name = tree.name(node);
    let is_comm = matches!(tree[node].label, Label::Comm(_));
    let text = if is_comm { comm_word(&name) } else { word(&name) };
    let needs_guard = tree[node].depth == 1
        && text.starts_with(|first: char| first == '#' || first.is_whitespace());
    if needs_guard { format!("{GUARD}{text}") } else { text.into_owned() }
}

/// `paint` gives a frame's word and its colour.
fn draw(
    view: View,
    mut subtitle: String,
    paint: impl Fn(&Tree, NodeId) -> (String, Color),
    options: &Options,
    out: &mut dyn Write,
) -> Result<()> {
    let (weight, unit) = (view.total.weight, view.measure.unit);
    ensure!(
        isize::try_from(weight).is_ok(),
        "the periods add up to more than a flame graph can hold"
    );
    if weight == 0 {
        return Ok(out.write_all(EMPTY_GRAPH.as_bytes())?);
    }
    let (tree, drawn) = grow(view, options, &mut subtitle);
    let (mut palette, (r, g, b)) = (PaletteMap::default(), BASE);
    palette.insert("", Color { r, g, b });
    let lines = lines(&tree, &drawn, |node| {
        let (word, colour) = paint(&tree, node);
        palette.insert(&word, colour);
        word
    });

    let mut settings = inferno_graph::Options::default();
    settings.title.clone_from(&options.title);
    settings.subtitle = Some(subtitle);
    settings.count_name = if unit == Unit::Nanoseconds { "ns" } else { "events" }.into();
    settings.image_width = options.width;
    settings.min_width = options.min_width;
    if options.is_inverted.unwrap_or(drawn.depth > SCREEN_DEPTH) {
        settings.direction = inferno_graph::Direction::Inverted;
    }
    settings.text_truncate_direction = TextTruncateDirection::Right;
    settings.palette_map = Some(&mut palette);
    // A flame chart is drawn from its last line, in the order given: inferno need not sort.
    settings.flame_chart = true;
    let mut svg = Vec::new();
    inferno_graph::from_lines(&mut settings, lines.iter().rev().map(String::as_str), &mut svg)?;
    for piece in svg.split_str(GUARD) {
        out.write_all(piece)?;
    }
    Ok(())
}

/// The frames to draw. If they are too many, recursion is collapsed, and then the narrowest and the
/// deepest are left out; the subtitle says so.
fn grow(view: View, options: &Options, subtitle: &mut String) -> (Tree, Subtree) {
    let least_weight = (view.total.weight as f64 * options.min_width / 100.0).ceil() as u64;
    let limits = Limits {
        least_weight: least_weight.max(1),
        max_nodes: MAX_FRAMES,
        max_depth: MAX_DEPTH,
        keeps_first_level: true,
    };
    let direction = if options.is_reversed { Direction::BottomUp } else { Direction::TopDown };
    let shape = TreeOptions { direction, root: Vec::new(), by_comm: true };
    let mut tree = Tree::new(view.into(), &shape);
    let mut drawn = tree.grow(limits);
    if !drawn.is_whole
        && let Some(collapsed) = tree.view.with_recursion_collapsed()
    {
        tree = Tree::new(collapsed.into(), &shape);
        drawn = tree.grow(limits);
        *subtitle += "; recursion is collapsed";
    }
    if !drawn.is_whole {
        *subtitle += "; only the widest frames are drawn";
    }
    (tree, drawn)
}

/// `frame;frame WEIGHT`, in the order of the names.
fn lines(tree: &Tree, drawn: &Subtree, mut word_of: impl FnMut(NodeId) -> String) -> Vec<String> {
    let (mut lines, mut path) = (Vec::new(), String::new());
    // Each node with its word, and the length of its parent's path.
    let mut pending = vec![(String::new(), Tree::ROOT, 0)];
    while let Some((word, node, start)) = pending.pop() {
        path.truncate(start);
        if start > 0 {
            path.push(';');
        }
        path += &word;
        let children = drawn.children_of(node);
        let in_children: u64 = children.iter().map(|&child| tree[child].total.weight).sum();
        let own = tree[node].total.weight - in_children;
        if own > 0 {
            if node == Tree::ROOT {
                lines.push(format!("[narrow frames]{} {own}", ending::NO_FUNCTION));
            } else {
                lines.push(format!("{path} {own}"));
            }
        }
        let first = pending.len();
        pending.extend(children.iter().map(|&child| (word_of(child), child, path.len())));
        pending[first..].sort_unstable_by(|a, b| b.cmp(a));
    }
    lines
}
