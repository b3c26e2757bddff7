//! The selected row of a list, and the part of the list that is on screen.

use crate::viewer::keys::Action;
use crate::viewer::theme::Theme;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Color;

/// Rows that stay visible beyond the selected one.
const MARGIN: usize = 2;
pub const WHEEL_ROWS: usize = 3;

#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub index: usize,
    top: usize,
    /// Where the list was last drawn.
    area: Rect,
}

impl Cursor {
    /// Moves in a list of `length` rows. Returns the action if it is no movement. A click on the
    /// selected row opens it.
    pub fn follow(&mut self, action: Action, length: usize) -> Option<Action> {
        let page = usize::from(self.area.height).saturating_sub(1).max(1);
        let index = match action {
            Action::Up => self.index.saturating_sub(1),
            Action::Down => self.index + 1,
            Action::First => 0,
            Action::Last => length,
            Action::PageUp => self.scroll(-(page as isize)),
            Action::PageDown => self.scroll(page as isize),
            Action::WheelUp => self.scroll(-(WHEEL_ROWS as isize)),
            Action::WheelDown => self.scroll(WHEEL_ROWS as isize),
            Action::Click(place) if self.area.contains(place) => {
                match self.top + usize::from(place.y - self.area.y) {
                    index if index >= length => self.index,
                    index if index == self.index => return Some(Action::Open),
                    // The row stays under the pointer, for a second click.
                    index => {
                        self.index = index;
                        return None;
                    }
                }
            }
            other => return Some(other),
        };
        self.index = index.min(length.saturating_sub(1));
        self.keep_in_sight(MARGIN);
        None
    }

    fn scroll(&mut self, rows: isize) -> usize {
        self.top = self.top.saturating_add_signed(rows);
        self.index.saturating_add_signed(rows)
    }

    /// Selects a row that may be far away, and shows what surrounds it.
    pub fn jump_to(&mut self, index: usize, rows_above: usize) {
        self.index = index;
        if !(self.top..self.top + usize::from(self.area.height)).contains(&index) {
            self.top = index.saturating_sub(rows_above);
        }
    }

    fn keep_in_sight(&mut self, margin: usize) {
        let height = usize::from(self.area.height).max(1);
        let margin = margin.min((height - 1) / 2);
        let least = (self.index + margin + 1).saturating_sub(height);
        self.top = self.top.min(self.index.saturating_sub(margin)).max(least);
    }

    pub fn area(&self) -> Rect {
        self.area
    }

    /// The visible rows, each with its place. The last column is left to the scroll bar.
    pub fn lay_out(&mut self, area: Rect, length: usize) -> Vec<(usize, Rect)> {
        self.area = area;
        self.index = self.index.min(length.saturating_sub(1));
        self.keep_in_sight(0);
        self.top = self.top.min(length.saturating_sub(area.height.into()));
        let rows = Rect { width: area.width.saturating_sub(1), ..area }.rows();
        (self.top..length).zip(rows).collect()
    }

    /// Marks the selected row, once the rows are drawn.
    pub fn draw_selection(&self, length: usize, theme: Theme, buffer: &mut Buffer) {
        if self.index >= length {
            return;
        }
        let Some(row) = self.area.rows().nth(self.index - self.top) else { return };
        for place in row.positions() {
            let (cell, mut style) = (&mut buffer[place], theme.selection());
            // Text that has a colour of its own keeps it.
            if cell.fg != Color::Reset {
                style.fg = None;
            }
            cell.set_style(style);
        }
    }

    pub fn draw_scroll_bar(&self, length: usize, theme: Theme, buffer: &mut Buffer) {
        super::scroll_bar(self.area, self.top, length, theme, buffer);
    }
}
