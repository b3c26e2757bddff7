//! A line of text that the user types.

use crate::viewer::theme::Theme;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

#[derive(Default)]
pub struct Prompt {
    pub text: String,
    /// Shown while the text is empty.
    pub placeholder: String,
}

pub enum Edit {
    Changed,
    Accepted,
    Cancelled,
}

impl Prompt {
    pub fn edit(&mut self, key: KeyEvent) -> Edit {
        let is_control = key.modifiers.contains(KeyModifiers::CONTROL);
        match key.code {
            KeyCode::Enter => return Edit::Accepted,
            KeyCode::Esc => return Edit::Cancelled,
            KeyCode::Char('c' | 'g') if is_control => return Edit::Cancelled,
            KeyCode::Char('u') if is_control => self.text.clear(),
            KeyCode::Char('w') if is_control => {
                let kept = self.text.trim_end_matches(|letter: char| !letter.is_alphanumeric());
                self.text.truncate(kept.trim_end_matches(char::is_alphanumeric).len());
            }
            KeyCode::Char('h') if is_control => _ = self.text.pop(),
            KeyCode::Backspace => _ = self.text.pop(),
            KeyCode::Char(letter) if !is_control && !letter.is_control() => self.text.push(letter),
            _ => {}
        }
        Edit::Changed
    }

    pub fn line(&self, label: &str, width: u16, theme: Theme) -> Line<'_> {
        let label = Span::styled(format!(" {label} "), theme.accent());
        let room = usize::from(width).saturating_sub(label.width() + 1);
        // The end of a long text is what is being typed.
        let start = self.text.char_indices().rev().take(room).last().map_or(0, |(start, _)| start);
        let placeholder = if self.text.is_empty() { self.placeholder.as_str() } else { "" };
        Line::from(vec![
            label,
            Span::raw(&self.text[start..]),
            Span::styled(" ", Style::new().reversed()),
            Span::styled(placeholder, theme.faint()),
        ])
    }
}
