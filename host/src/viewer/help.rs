//! The list of keys.

use super::keys::{Binding, SECTIONS};
use super::theme::Theme;
use super::widgets::Pager;
use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Widget};

const KEYS_WIDTH: usize = 9;
const TEXT_WIDTH: usize = 29;
const COLUMN_WIDTH: u16 = (KEYS_WIDTH + TEXT_WIDTH) as u16;
/// The border, and a space inside it.
const FRAME_WIDTH: u16 = 4;
/// The sections before this one fill the first of two columns.
const SECOND_COLUMN: usize = 2;

pub fn draw(pager: &mut Pager, screen: Rect, theme: Theme, buffer: &mut Buffer) {
    let has_two_columns = screen.width >= 2 * COLUMN_WIDTH + FRAME_WIDTH;
    let (left, right) =
        SECTIONS.split_at(if has_two_columns { SECOND_COLUMN } else { SECTIONS.len() });
    let mut lines = lines_of(left, theme);
    for (index, line) in lines_of(right, theme).into_iter().enumerate() {
        lines.resize_with(lines.len().max(index + 1), Line::default);
        let padding = usize::from(COLUMN_WIDTH).saturating_sub(lines[index].width());
        lines[index].extend([Span::raw(" ".repeat(padding))].into_iter().chain(line));
    }
    let columns = if has_two_columns { 2 } else { 1 };
    let width = columns * COLUMN_WIDTH + FRAME_WIDTH;
    let area = screen.centered(Constraint::Max(width), Constraint::Max(lines.len() as u16 + 2));
    let block = (Block::bordered().border_type(BorderType::Rounded).border_style(theme.faint()))
        .title(Span::styled(" Keys ", theme.accent()))
        .title_bottom(Line::from(" A click selects, and a second one opens ").right_aligned());
    Clear.render(area, buffer);
    pager.draw_lines(lines, block.inner(area), theme, buffer);
    block.render(area, buffer);
}

fn lines_of(sections: &[(&'static str, &[Binding])], theme: Theme) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for (title, bindings) in sections {
        if !lines.is_empty() {
            lines.push(Line::default());
        }
        lines.push(Span::styled(*title, Style::new().bold()).into());
        for (text, keys) in *bindings {
            let keys = keys.iter().map(|(key, _)| *key).collect::<Vec<_>>().join(" ");
            lines.push(
                vec![Span::styled(format!("{keys:KEYS_WIDTH$}"), theme.accent()), Span::raw(*text)]
                    .into(),
            );
        }
    }
    lines
}
