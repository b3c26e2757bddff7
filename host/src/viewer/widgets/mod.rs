//! The parts that several screens are drawn from.

mod cursor;
mod function_table;
mod pager;
mod prompt;

pub use cursor::Cursor;
pub use function_table::{Columns, function_status, names_apart};
pub use pager::Pager;
pub use prompt::{Edit, Prompt};

use super::theme::Theme;
use crate::outputs::shorten::{self, clip, shorten};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use unicode_width::UnicodeWidthStr;

/// Splits off the first rows, as far as there are any.
pub fn take_top(area: &mut Rect, rows: u16) -> Rect {
    let top = Rect { height: rows.min(area.height), ..*area };
    (area.y, area.height) = (top.bottom(), area.height - top.height);
    top
}

pub fn take_bottom(area: &mut Rect, rows: u16) -> Rect {
    let height = rows.min(area.height);
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

pub fn take_left(area: &mut Rect, columns: u16) -> Rect {
    let left = Rect { width: columns.min(area.width), ..*area };
    (area.x, area.width) = (left.right(), area.width - left.width);
    left
}

/// A name that takes exactly `width` columns.
pub fn fitted(name: &str, width: usize, style: Style) -> [Span<'static>; 2] {
    let name = if width == 0 { String::new() } else { shorten(name, width).into_owned() };
    let padding = " ".repeat(width.saturating_sub(name.width()));
    [Span::styled(name, style), Span::raw(padding)]
}

/// A percentage in seven columns, blank for none.
pub fn figure(percent: f64, theme: Theme) -> Span<'static> {
    let text = match percent {
        0.0 => " ".repeat(7),
        ..0.05 => "  <0.1%".into(),
        _ => format!("{percent:6.1}%"),
    };
    Span::styled(text, theme.share(percent))
}

/// Self weight, then the rest of the total, as shares of `width` columns.
pub fn bar(own_share: f64, total_share: f64, width: usize, theme: Theme) -> [Span<'static>; 3] {
    let columns = |share: f64| ((share * width as f64).round() as usize).min(width);
    let (own, total) = (columns(own_share), columns(total_share.max(own_share)));
    [
        Span::styled("━".repeat(own), theme.own_bar()),
        Span::styled("─".repeat(total - own), theme.total_bar()),
        Span::raw(" ".repeat(width - total)),
    ]
}

/// A line across the area, with a title in it.
pub fn rule(title: Span<'_>, area: Rect, theme: Theme, buffer: &mut Buffer) {
    let rest =
        format!(" {}", "─".repeat(usize::from(area.width).saturating_sub(title.width() + 3)));
    Line::from(vec![Span::styled("─ ", theme.rule()), title, Span::styled(rest, theme.rule())])
        .render(area, buffer);
}

/// What an area shows when there is nothing to show.
pub fn notice(text: &str, mut area: Rect, theme: Theme, buffer: &mut Buffer) {
    let above = area.height / 3;
    take_top(&mut area, above);
    Line::styled(text, theme.faint()).centered().render(area, buffer);
}

/// Draws a scroll bar in the area's last column, unless all `length` rows fit.
pub fn scroll_bar(area: Rect, top: usize, length: usize, theme: Theme, buffer: &mut Buffer) {
    let height = usize::from(area.height);
    if length <= height || area.is_empty() {
        return;
    }
    let size = (height * height / length).max(1);
    let start = (top * (height - size)).div_ceil(length - height);
    for (row, y) in (area.top()..area.bottom()).enumerate() {
        let (symbol, style) = if (start..start + size).contains(&row) {
            ("┃", theme.faint())
        } else {
            ("│", theme.rule())
        };
        buffer[(area.right() - 1, y)].set_symbol(symbol).set_style(style);
    }
}

/// A line that ends in `…` if it is wider than `width`.
pub fn clipped<'a>(spans: impl IntoIterator<Item = Span<'a>>, width: u16) -> Line<'a> {
    let mut room = usize::from(width);
    let clip_span = |span: Span<'a>| {
        let span = Span::styled(clip(&span.content, room).into_owned(), span.style);
        room = room.saturating_sub(span.width());
        span
    };
    spans.into_iter().map(clip_span).collect()
}

/// As much of the end of a text as fits.
pub fn end_of(text: &str, width: usize) -> String {
    if text.width() <= width {
        text.into()
    } else {
        format!("…{}", shorten::end_of(text, width.saturating_sub(1)))
    }
}
