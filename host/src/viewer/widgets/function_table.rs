//! The rows of the lists and trees of functions.

use super::{bar, figure, fitted};
use crate::outputs::shorten::{clip, shorten, shorten_apart};
use crate::profile::{Cost, Totals};
use crate::viewer::context::Context;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

const FIGURE_WIDTH: usize = 7;

/// The widths of a table's columns. A narrow one leaves out the modules, and then the bars.
#[derive(Clone, Copy)]
pub struct Columns {
    bar: usize,
    pub name: usize,
    module: usize,
    /// The percentage that fills a bar.
    full_bar: f64,
}

impl Columns {
    pub fn new(width: u16) -> Self {
        let (bar, module) = match width {
            ..60 => (0, 0),
            60..100 => (8, 0),
            100..130 => (10, 14),
            _ => (14, 20),
        };
        let gaps = 2 + usize::from(bar > 0) + 2 * usize::from(module > 0);
        let taken = 2 * FIGURE_WIDTH + gaps + bar + module + 1;
        Self { bar, name: usize::from(width).saturating_sub(taken), module, full_bar: 100.0 }
    }

    /// For a tree, whose names need the room more.
    pub fn for_tree(width: u16) -> Self {
        let usual = Self::new(width);
        match width {
            100..130 => Self { name: usual.name + usual.module + 2, module: 0, ..usual },
            _ => usual,
        }
    }

    /// Scales the bars so that `first` fills one. It is the cost by which the first row was sorted.
    pub fn scaled_to(self, first: Option<Cost>, context: &Context) -> Self {
        let full_bar = context.percent(first.unwrap_or_default().weight).max(f64::EPSILON);
        Self { full_bar, ..self }
    }

    /// `[self, total]` are the styles of those two headings.
    pub fn heading(
        self,
        [own, total]: [Style; 2],
        title: &str,
        context: &Context,
    ) -> Line<'static> {
        let faint = context.theme.faint();
        let mut spans = vec![Span::styled("   Self", own), Span::styled("  Total", total)];
        spans.push(Span::raw(" ".repeat(if self.bar == 0 { 2 } else { self.bar + 3 })));
        spans.extend(fitted(title, self.name, faint));
        if self.module > 0 {
            spans.push(Span::styled("  Module", faint));
        }
        spans.into()
    }

    /// `name` must fill its column.
    pub fn row(
        self,
        [own, total]: [Cost; 2],
        name: impl IntoIterator<Item = Span<'static>>,
        function: Option<u32>,
        context: &Context,
    ) -> Line<'static> {
        let (theme, profile) = (context.theme, context.profile());
        let [own, total] = [own, total].map(|cost| context.percent(cost.weight));
        let mut spans = vec![figure(own, theme), figure(total, theme), Span::raw("  ")];
        if self.bar > 0 {
            spans.extend(bar(own / self.full_bar, total / self.full_bar, self.bar, theme));
            spans.push(Span::raw(" "));
        }
        spans.extend(name);
        if let Some(function) = function
            && self.module > 0
        {
            let module = profile.module_label_of(function);
            spans.push(Span::styled(format!("  {}", clip(module, self.module)), theme.faint()));
        }
        spans.into()
    }

    /// Draws functions at their places, under names that keep them apart.
    pub fn draw_functions(
        self,
        rows: &[((u32, Totals), Rect)],
        buffer: &mut Buffer,
        context: &Context,
    ) {
        let functions = rows.iter().map(|((function, _), _)| *function);
        for (&((function, totals), place), name) in
            rows.iter().zip(names_apart(functions, self.name, context))
        {
            self.row([totals.own, totals.total], name, Some(function), context)
                .render(place, buffer);
        }
    }
}

/// Each name fills `width` columns, and shows whether the search found it.
pub fn names_apart(
    functions: impl Iterator<Item = u32> + Clone,
    width: usize,
    context: &Context,
) -> Vec<[Span<'static>; 2]> {
    let labels: Vec<_> = functions
        .clone()
        .map(|function| context.profile().functions[function as usize].label())
        .collect();
    let names = shorten_apart(&labels.iter().map(|label| &**label).collect::<Vec<_>>(), width);
    let style =
        |function| if context.is_found(function) { context.theme.found() } else { Style::new() };
    functions.zip(names).map(|(function, name)| fitted(&name, width, style(function))).collect()
}

/// The status line for a function or a node: its name, then `facts` at the right.
pub fn function_status(name: &str, facts: String, width: u16, context: &Context) -> Line<'static> {
    let facts = Span::styled(facts, context.theme.faint_in_bar());
    let room = usize::from(width).saturating_sub(facts.width() + 4).max(usize::from(width) / 3);
    let name = Span::styled(shorten(name, room).into_owned(), Style::new().bold());
    let gap = usize::from(width).saturating_sub(name.width() + facts.width() + 2).max(2);
    vec![Span::raw(" "), name, Span::raw(" ".repeat(gap)), facts].into()
}

impl Context {
    /// `1.250 s · total 12.5% · self 10.0%`.
    pub fn describe_weights(&self, own: u64, total: u64) -> String {
        let amount = self.view.measure.unit.amount(total);
        let (total, own) = (self.percent(total), self.percent(own));
        let own = if own == 0.0 { String::new() } else { format!(" · self {own:.1}%") };
        format!("{amount} · total {total:.1}%{own}")
    }
}
