//! What changed between two recordings, by function.

use super::{Hint, Reply, Screen, next_match};
use crate::outputs::diff::{relative, signed_amount};
use crate::outputs::shorten::shorten_apart;
use crate::profile::diff::{self, Change, Comparison, Order, Row};
use crate::viewer::context::Context;
use crate::viewer::keys::Action;
use crate::viewer::widgets::{self, Cursor, function_status, take_top};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;

/// The columns that the figures, the bar and the gaps between them take.
const FIGURES_WIDTH: u16 = 44;
const HALF_BAR: usize = 5;

pub struct Changes {
    order: Order,
    rows: Vec<ListedRow>,
    cursor: Cursor,
}

struct ListedRow {
    row: Row,
    /// Its function in the new profile, unless only the old one has it.
    function: Option<u32>,
}

impl Default for Changes {
    fn default() -> Self {
        Self { order: Order::Cause, rows: Vec::new(), cursor: Cursor::default() }
    }
}

/// How a function's total changed, if there is a comparison.
pub fn describe(function: u32, context: &Context) -> Option<String> {
    Some(describe_row(context.comparison.as_ref()?.row_of(function)?, context))
}

fn describe_row(row: &Row, context: &Context) -> String {
    let [old, new] =
        [row.total.old, row.total.new].map(|weight| context.view.measure.unit.amount(weight));
    let verdict = match row {
        Row { is_noise: true, .. } => ", noise",
        Row { only_passes_on: true, .. } => ", passed on",
        _ => "",
    };
    format!("{old} → {new} ({}{verdict})", relative(row.total))
}

fn style_of(change: Change, context: &Context) -> Style {
    match change.change {
        _ if change.is_noise() => context.theme.faint(),
        1.. => context.theme.growth(),
        _ => context.theme.decline(),
    }
}

impl Changes {
    fn ranked_change(&self, row: &Row) -> Change {
        if self.order == Order::Own { row.own } else { row.total }
    }

    fn line(
        &self,
        row: &Row,
        name: Span<'static>,
        largest: f64,
        context: &Context,
    ) -> Line<'static> {
        let amount = |change| {
            Span::styled(
                format!("{:>11}", signed_amount(context.view.measure.unit, change)),
                style_of(change, context),
            )
        };
        let change = self.ranked_change(row);
        let bar = "━".repeat((change.size() / largest * HALF_BAR as f64).round() as usize);
        let (left, right) = if change.change < 0 { (bar.as_str(), "") } else { ("", bar.as_str()) };
        let verdict = if row.is_noise { "noise".into() } else { relative(row.total) };
        Line::from(vec![
            amount(row.own),
            amount(row.total),
            Span::styled(format!("{verdict:>9} {left:>HALF_BAR$}"), style_of(change, context)),
            Span::styled("│", context.theme.rule()),
            Span::styled(format!("{right:HALF_BAR$} "), style_of(change, context)),
            name,
        ])
    }
}

impl Screen for Changes {
    fn title(&self) -> &'static str {
        "Changes"
    }

    fn hints(&self, _: &Context) -> Vec<Hint> {
        let order = match self.order {
            Order::Cause => "by self",
            Order::Own => "by total",
            Order::Total => "by cause",
        };
        vec![
            ("Enter", "annotate"),
            ("s", order),
            ("/", "search"),
            ("o", "own code"),
            ("F", "focus"),
        ]
    }

    fn refresh(&mut self, context: &Context) {
        let Some(comparison) = &context.comparison else { return };
        let mut rows = comparison.rows.clone();
        rows.retain(|row| self.order != Order::Cause || !row.only_passes_on);
        diff::sort(&mut rows, self.order);
        let functions = 0..context.profile().functions.len() as u32;
        let named =
            functions.filter_map(|function| Some((comparison.row_of(function)?.key, function)));
        let by_key: foldhash::HashMap<_, _> = named.collect();
        let with_function = |row: Row| {
            let function = by_key.get(&row.key).copied();
            ListedRow { row, function }
        };
        self.rows = rows.into_iter().map(with_function).collect();
        self.cursor.jump_to(0, 0);
    }

    fn act(&mut self, action: Action, context: &Context) -> Reply {
        match self.cursor.follow(action, self.rows.len()) {
            None => {}
            Some(Action::Open | Action::Annotate) if self.selected_function().is_none() => {
                return Reply::Say("only the old recording has it; x swaps the two".into());
            }
            Some(Action::Open) => return Reply::Pass(Action::Annotate),
            Some(Action::NextMatch | Action::PreviousMatch) => {
                let is_found = |row: usize| {
                    self.rows[row].function.is_some_and(|function| context.is_found(function))
                };
                let found = next_match(action, self.cursor.index, self.rows.len(), is_found);
                self.cursor.jump_to(found.unwrap_or(self.cursor.index), 2);
            }
            Some(Action::Arrange) => {
                self.order = match self.order {
                    Order::Cause => Order::Own,
                    Order::Own => Order::Total,
                    Order::Total => Order::Cause,
                };
                self.refresh(context);
            }
            Some(other) => return Reply::Pass(other),
        }
        Reply::Done
    }

    fn draw(&mut self, mut area: Rect, buffer: &mut Buffer, context: &Context) {
        let theme = context.theme;
        if let Some(Comparison { weight, .. }) = context.comparison {
            let [old, new] =
                [weight.old, weight.new].map(|weight| context.view.measure.unit.amount(weight));
            let noise = if weight.is_noise() { ", within sampling noise" } else { "" };
            let change = Span::styled(
                format!("{}{noise}", relative(weight)),
                style_of(weight, context).bold(),
            );
            Line::from(vec![Span::raw(format!(" In all: {old} → {new}, ")), change])
                .render(take_top(&mut area, 1), buffer);
        }
        let heading = |text: &'static str, order| {
            Span::styled(text, if self.order == order { theme.accent() } else { theme.faint() })
        };
        let headings = [
            heading("       Self", Order::Own),
            heading("      Total", Order::Total),
            Span::styled("   Change", theme.faint()),
            Span::raw(" ".repeat(2 * HALF_BAR + 3)),
            heading(
                if self.order == Order::Cause { "Function, by cause" } else { "Function" },
                Order::Cause,
            ),
        ];
        Line::from_iter(headings).render(take_top(&mut area, 1), buffer);
        let largest = self
            .rows
            .iter()
            .map(|listed| self.ranked_change(&listed.row).size())
            .fold(1.0, f64::max);
        let places = self.cursor.lay_out(area, self.rows.len());
        let names: Vec<_> =
            places.iter().map(|(index, _)| self.rows[*index].row.function.as_str()).collect();
        let names = shorten_apart(&names, area.width.saturating_sub(FIGURES_WIDTH + 1).into());
        for ((index, place), name) in places.into_iter().zip(names) {
            let ListedRow { row, function } = &self.rows[index];
            let style = match function {
                Some(function) if context.is_found(*function) => theme.found(),
                _ if row.is_noise => theme.faint(),
                _ => Style::new(),
            };
            self.line(row, Span::styled(name.into_owned(), style), largest, context)
                .render(place, buffer);
        }
        if self.rows.is_empty() {
            widgets::notice("Nothing changed", area, theme, buffer);
        }
        self.cursor.draw_selection(self.rows.len(), theme, buffer);
        self.cursor.draw_scroll_bar(self.rows.len(), theme, buffer);
    }

    fn status(&self, width: u16, context: &Context) -> Line<'static> {
        let status = |ListedRow { row, .. }: &ListedRow| {
            function_status(&row.function, describe_row(row, context), width, context)
        };
        self.rows.get(self.cursor.index).map(status).unwrap_or_default()
    }

    fn selected_function(&self) -> Option<u32> {
        self.rows.get(self.cursor.index)?.function
    }
}
