//! Drawing a flame graph's frames.

use super::Graph;
use crate::outputs::palette::{self, Palette};
use crate::outputs::shorten::frame_label;
use crate::profile::{NodeId, Tree};
use crate::viewer::context::Context;
use crate::viewer::screens::call_tree::function_of;
use crate::viewer::widgets::take_bottom;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use unicode_width::UnicodeWidthStr;

/// A thin line that separates two frames, and leaves the rest of its column in the frame's colour.
const LEFT_EDGE: &str = "▏";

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
            let mut neighbour = None;
            for placed in row {
                let (x, width) = (line.x + placed.columns.start, placed.columns.len() as u16);
                let place = Rect { x, width, ..line }.intersection(line);
                match placed.node {
                    Some(node) => {
                        let colour = self.colour_of(node, neighbour);
                        self.draw_frame(node, colour, place, buffer);
                        neighbour = Some(colour);
                    }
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

    fn draw_frame(&self, node: NodeId, colour: u8, place: Rect, buffer: &mut Buffer) {
        let tree = &self.graph.tree;
        let name = if node == Tree::ROOT { self.title.into() } else { tree.name(node) };
        let room = usize::from(place.width).saturating_sub(1);
        let mut text = frame_label(&name, room);
        let share = format!("{:.0}% ", self.context.percent(tree[node].total.weight));
        if let Some(gap) = room.checked_sub(text.width() + share.len()).filter(|&gap| gap >= 4) {
            text = format!("{text}{:gap$}{share}", "");
        }
        let style = self.style_of(node, colour);
        buffer.set_style(place, style);
        Line::from(vec![Span::raw(LEFT_EDGE), Span::raw(text)]).render(place, buffer);
    }

    fn style_of(&self, node: NodeId, colour: u8) -> Style {
        let (Graph { tree, selected, zoomed, .. }, context) = (self.graph, self.context);
        match function_of(tree, node) {
            _ if node == *selected => context.theme.selected_frame(),
            Some(function) if context.is_found(function) => context.theme.found_frame(),
            _ if tree[node].depth < tree[*zoomed].depth => context.theme.muted_frame(),
            _ => context.theme.frame(colour),
        }
    }

    fn colour_of(&self, node: NodeId, neighbour: Option<u8>) -> u8 {
        match &self.graph.changes {
            Some(changes) => palette::colour_of_change(changes.of(node).heat),
            None => self.palette_of(node).colour(&self.graph.tree.name(node), neighbour),
        }
    }

    fn palette_of(&self, node: NodeId) -> Palette {
        Palette::of(&self.graph.tree, node, self.is_own_code)
    }

    /// Says what the colours on screen mean.
    fn legend(&self) -> Line<'static> {
        let theme = self.context.theme;
        let entries = match self.context.comparison {
            Some(_) => palette::change_legend().into(),
            None => palette::legend(self.graph.layout.nodes().map(|node| self.palette_of(node))),
        };
        let spans = entries.into_iter().flat_map(|(colour, name)| {
            let swatch = Span::styled("■", Style { fg: theme.frame(colour).bg, ..Style::new() });
            [swatch, Span::styled(format!(" {name}  "), theme.faint())]
        });
        spans.collect()
    }
}
