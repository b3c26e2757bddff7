//! Drawing a flame graph's frames.

use super::Graph;
use crate::outputs::shorten::{clip, own_name, shorten};
use crate::profile::names::bare;
use crate::profile::{FrameKind, NodeId, Tree};
use crate::viewer::context::Context;
use crate::viewer::screens::call_tree::function_of;
use crate::viewer::theme::Palette;
use crate::viewer::widgets::take_bottom;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use unicode_width::UnicodeWidthStr;

/// A thin line that separates two frames, and leaves the rest of its column in the frame's colour.
const LEFT_EDGE: &str = "▏";
const NARROWEST_LABEL: usize = 3;

pub struct Painter<'a> {
    pub graph: &'a Graph,
    pub is_own_code: &'a [bool],
    /// The root's label.
    pub title: &'a str,
    pub context: &'a Context,
}

impl Painter<'_> {
    pub fn draw(&self, mut area: Rect, buffer: &mut Buffer) {
        let (layout, theme) = (&self.graph.layout, self.context.theme);
        for (row, line) in layout.rows.iter().zip(area.rows()) {
            for placed in row {
                let (x, width) = (line.x + placed.columns.start, placed.columns.len() as u16);
                let place = Rect { x, width, ..line }.intersection(line);
                match placed.node {
                    Some(node) => self.draw_frame(node, place, buffer),
                    None => {
                        Span::styled("░".repeat(width.into()), theme.rule()).render(place, buffer);
                    }
                }
            }
        }
        let marker = |text| Line::from(Span::styled(text, theme.title_bar())).right_aligned();
        if layout.top > 0 {
            marker(format!(" ↑ {} more ", layout.top)).render(area, buffer);
        }
        let last_row = take_bottom(&mut area, 1);
        if layout.is_partial {
            marker(" drawing… ".into()).render(last_row, buffer);
        } else if layout.goes_on {
            marker(" ↓ more ".into()).render(last_row, buffer);
        } else if theme.has_colour && layout.rows.len() < area.height.into() {
            self.legend().right_aligned().render(last_row, buffer);
        }
    }

    fn draw_frame(&self, node: NodeId, place: Rect, buffer: &mut Buffer) {
        let tree = &self.graph.tree;
        let name = if node == Tree::ROOT { self.title.into() } else { tree.name(node) };
        let room = usize::from(place.width).saturating_sub(1);
        let mut text = label(&name, room);
        let share = format!("{:.0}% ", self.context.percent(tree[node].total.weight));
        if let Some(gap) = room.checked_sub(text.width() + share.len()).filter(|&gap| gap >= 4) {
            text = format!("{text}{:gap$}{share}", "");
        }
        let style = self.style_of(node, &name);
        buffer.set_style(place, style);
        Line::from(vec![Span::raw(LEFT_EDGE), Span::raw(text)]).render(place, buffer);
    }

    fn style_of(&self, node: NodeId, name: &str) -> Style {
        let (Graph { tree, selected, zoomed, .. }, context) = (self.graph, self.context);
        let (function, theme) = (function_of(tree, node), context.theme);
        match (function, &context.comparison) {
            _ if node == *selected => theme.selected_frame(),
            (Some(function), _) if context.is_found(function) => theme.found_frame(),
            _ if tree[node].depth < tree[*zoomed].depth => theme.muted_frame(),
            (Some(function), Some(comparison)) => theme.changed_frame(comparison.heat(function)),
            _ => theme.frame(self.palette_of(node), name),
        }
    }

    fn palette_of(&self, node: NodeId) -> Palette {
        let Some(function) = function_of(&self.graph.tree, node) else { return Palette::Neutral };
        match self.context.profile().functions[function as usize].kind {
            FrameKind::Kernel => Palette::Kernel,
            FrameKind::Jit | FrameKind::Interpreted => Palette::Runtime,
            _ if self.is_own_code[function as usize] => Palette::Own,
            _ => Palette::Library,
        }
    }

    /// Says what the colours on screen mean.
    fn legend(&self) -> Line<'static> {
        let theme = self.context.theme;
        let entries = match self.context.comparison {
            Some(_) => {
                vec![(theme.changed_frame(1.0), "grew"), (theme.changed_frame(-1.0), "shrank")]
            }
            None => {
                let nodes =
                    || self.graph.layout.rows.iter().flatten().filter_map(|placed| placed.node);
                let all = [
                    (Palette::Own, "own code"),
                    (Palette::Library, "libraries"),
                    (Palette::Runtime, "JIT or interpreted"),
                    (Palette::Kernel, "kernel"),
                ];
                let used = all
                    .into_iter()
                    .filter(|(palette, _)| nodes().any(|node| self.palette_of(node) == *palette));
                used.map(|(palette, name)| (theme.frame(palette, ""), name)).collect()
            }
        };
        let spans = entries.into_iter().flat_map(|(style, name)| {
            let swatch = Span::styled("■", Style { fg: style.bg, ..Style::new() });
            [swatch, Span::styled(format!(" {name}  "), theme.faint())]
        });
        spans.collect()
    }
}

/// A frame's name in `room` columns. Where it has to be cut, the function's own name says more than
/// a piece of its namespace.
fn label(name: &str, room: usize) -> String {
    if room < NARROWEST_LABEL.min(name.width()) {
        return String::new();
    }
    let (short, bare) = (shorten(name, room), bare(name));
    let is_cut = short.starts_with('…') || short.ends_with('…');
    // A template's instance has its return type in front.
    let own = own_name(&bare);
    let own = match own.rsplit_once(' ') {
        Some((_, last_word)) if !own.contains("operator") => last_word,
        _ => own,
    };
    if is_cut { clip(own, room).into() } else { short.into() }
}
