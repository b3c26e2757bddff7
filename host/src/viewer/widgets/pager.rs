//! Text that scrolls, with its long lines wrapped.

use super::cursor::WHEEL_ROWS;
use crate::viewer::keys::Action;
use crate::viewer::theme::Theme;
use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::Widget;
use unicode_width::UnicodeWidthStr;
use xunwind_model::text::printable;

#[derive(Default)]
pub struct Pager {
    top: usize,
    height: usize,
}

impl Pager {
    /// Returns the action if it is no movement.
    pub fn follow(&mut self, action: Action) -> Option<Action> {
        let rows = match action {
            Action::Up => -1,
            Action::Down => 1,
            Action::WheelUp => -(WHEEL_ROWS as isize),
            Action::WheelDown => WHEEL_ROWS as isize,
            Action::PageUp => -(self.height as isize),
            Action::PageDown | Action::Toggle => self.height as isize,
            Action::First => isize::MIN,
            Action::Last => isize::MAX,
            other => return Some(other),
        };
        self.top = self.top.saturating_add_signed(rows);
        None
    }

    pub fn draw(
        &mut self,
        text: &[(String, Style)],
        area: Rect,
        theme: Theme,
        buffer: &mut Buffer,
    ) {
        let inner = area.inner(Margin::new(1, 0));
        let wrapped = |(line, style): &(String, Style)| {
            let (rows, style) = (wrap(&printable(line.as_bytes()), inner.width.into()), *style);
            rows.into_iter().map(move |row| Line::styled(row, style))
        };
        self.draw_lines(text.iter().flat_map(wrapped).collect(), area, theme, buffer);
    }

    pub fn draw_lines(
        &mut self,
        lines: Vec<Line<'_>>,
        area: Rect,
        theme: Theme,
        buffer: &mut Buffer,
    ) {
        self.height = area.height.into();
        self.top = self.top.min(lines.len().saturating_sub(self.height));
        for (line, place) in lines[self.top..].iter().zip(area.inner(Margin::new(1, 0)).rows()) {
            line.render(place, buffer);
        }
        super::scroll_bar(area, self.top, lines.len(), theme, buffer);
    }
}

/// The rows after the first are indented by two more columns than it.
fn wrap(line: &str, width: usize) -> Vec<String> {
    let indent = " ".repeat((line.len() - line.trim_start().len() + 2).min(width / 2));
    let mut rows = vec![String::new()];
    for word in line.split_inclusive([' ', '/']) {
        match rows.last_mut() {
            Some(row)
                if row.width() + word.trim_end().width() <= width || row.trim().is_empty() =>
            {
                *row += word;
            }
            _ => rows.push(format!("{indent}{word}")),
        }
    }
    rows
}
