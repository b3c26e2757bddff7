//! Drawing the current screen between its bars.

use super::{App, Liveness};
use crate::viewer::keys::PatternFilter;
use crate::viewer::screens::{ANNOTATE, Deferred, Hint, PLACEHOLDER, TIMELINE};
use crate::viewer::widgets::{self, take_bottom, take_top};
use crate::viewer::{bars, help};
use ratatui::buffer::Buffer;
use ratatui::text::Span;
use ratatui::widgets::Widget;
use xunwind_model::text::printable;

impl App {
    pub fn draw(&mut self, buffer: &mut Buffer) {
        let (mut area, theme) = (buffer.area, self.context.theme);
        self.deferred.advance(&self.context);
        let is_deferred = self.deferred != Deferred::Filled;
        if !is_deferred {
            self.refresh_view();
        }
        let state = match self.liveness {
            Liveness::Recorded => None,
            Liveness::Live => Some("● live"),
            Liveness::Frozen => Some("frozen"),
            Liveness::Ended => Some("ended"),
        };
        bars::title(state, take_top(&mut area, 1), buffer, &self.context);
        self.tab_places =
            bars::tabs(&self.screens, self.current, take_top(&mut area, 1), buffer, &self.context);
        let (hint_row, status_row) = (take_bottom(&mut area, 1), take_bottom(&mut area, 1));
        if let Some(filters) = bars::filters(area.width, &self.context) {
            filters.render(take_top(&mut area, 1), buffer);
        }
        if is_deferred {
            buffer.set_style(status_row, theme.title_bar());
            return Span::styled(PLACEHOLDER, theme.faint()).render(area, buffer);
        }

        let is_waiting =
            self.liveness == Liveness::Live && self.context.profile().stacks.is_empty();
        let needs_samples = self.current < TIMELINE;
        let (screen, context) = self.screen();
        match context.view.total.samples {
            0 if is_waiting => {
                widgets::notice("Waiting for the first samples", area, theme, buffer);
            }
            0 if needs_samples && !context.profile().stacks.is_empty() => {
                widgets::notice(
                    "No samples pass the filters: u undoes the last, r removes all",
                    area,
                    theme,
                    buffer,
                );
            }
            0 if needs_samples => widgets::notice("There are no samples", area, theme, buffer),
            _ => screen.draw(area, buffer, context),
        }
        let (mut status, mut hints) = (screen.status(area.width, context), screen.hints(context));
        if let Some(message) = &self.message {
            let text = format!(" {}", printable(message.as_bytes()));
            status = widgets::clipped([Span::styled(text, theme.warning())], area.width);
        }
        // The last hints may not fit, so these come right after the screen's two most useful.
        let position = hints.len().min(2);
        hints.splice(position..position, self.general_hints());
        if let Some((prompt, filter)) = &self.prompt {
            status = prompt.line(filter.map_or("search", PatternFilter::name), area.width, theme);
            hints = vec![("Enter", "apply"), ("Esc", "cancel"), ("", "a regular expression")];
        }
        buffer.set_style(status_row, theme.title_bar());
        status.render(status_row, buffer);
        bars::hints(&hints, hint_row, theme, buffer);
        if let Some(pager) = &mut self.help {
            help::draw(pager, buffer.area, theme, buffer);
        }
    }

    /// The keys that belong to no screen, and have an effect just now.
    fn general_hints(&self) -> Vec<Hint> {
        let mut hints = Vec::new();
        if self.context.profile().measures().len() > 1 && self.current != ANNOTATE {
            hints.push(("Tab", "event"));
        }
        if !self.history.is_empty() {
            hints.push(("u", "undo"));
        }
        if matches!(self.liveness, Liveness::Live | Liveness::Frozen) {
            hints.push(("z", "freeze"));
        }
        if self.context.baseline.is_some() {
            hints.push(("x", "swap"));
        }
        hints
    }
}
