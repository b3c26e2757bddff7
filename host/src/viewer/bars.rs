//! The rows around a screen: the title, the tabs, the filters and the hints.

use super::context::Context;
use super::screens::{DOCTOR, Hint, Screen};
use super::theme::Theme;
use super::widgets::{clipped, end_of, take_left};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use unicode_width::UnicodeWidthStr;

/// `state` says whether the profile is live.
pub fn title(state: Option<&str>, area: Rect, buffer: &mut Buffer, context: &Context) {
    let theme = context.theme;
    buffer.set_style(area, theme.title_bar());
    let mut right = vec![Span::raw(format!("{} ", context.view.describe()))];
    if let Some(state) = state {
        right.push(Span::styled(format!(" {state} "), theme.badge()));
    }
    let right = Line::from(right).right_aligned();
    let badge = Span::styled(" xunwind ", theme.badge());
    let room = usize::from(area.width).saturating_sub(badge.width() + right.width() + 3);
    let name = match &context.baseline {
        Some(old) => [&old.name, &context.subject.name]
            .map(|name| end_of(name, room.saturating_sub(3) / 2))
            .join(" → "),
        None => end_of(&context.subject.name, room),
    };
    right.render(area, buffer);
    Line::from(vec![badge, Span::styled(format!(" {name}"), Style::new().bold())])
        .render(area, buffer);
}

/// Returns the place of each tab. On a narrow screen only the current one has its title.
pub fn tabs(
    screens: &[Box<dyn Screen>],
    current: usize,
    mut area: Rect,
    buffer: &mut Buffer,
    context: &Context,
) -> Vec<Rect> {
    let theme = context.theme;
    let needed = screens.iter().map(|screen| screen.title().len() + 3).sum::<usize>();
    let spare = usize::from(area.width).checked_sub(needed);
    let padding = " ".repeat(spare.map_or(0, |spare| spare / screens.len()).min(2));
    let mut places = Vec::new();
    for (index, screen) in screens.iter().enumerate() {
        let style = match index {
            _ if index == current => theme.accent().underlined(),
            DOCTOR if !context.subject.warnings.is_empty() => theme.warning(),
            _ => Style::new(),
        };
        let title = if spare.is_some() || index == current { screen.title() } else { "" };
        let number = Span::styled(format!(" {} ", index + 1), theme.faint());
        let tab = Line::from(vec![number, Span::styled(title, style), Span::raw(&padding)]);
        places.push(take_left(&mut area, tab.width() as u16));
        tab.render(places[index], buffer);
    }
    places
}

/// `None` if nothing is filtered or searched for.
pub fn filters(width: u16, context: &Context) -> Option<Line<'static>> {
    let theme = context.theme;
    let filters = context.selection.describe(context.profile());
    let search =
        context.search.as_ref().map(|search| (format!("/{}", search.text), theme.found_frame()));
    let labels: Vec<_> =
        filters.into_iter().map(|text| (text, theme.filter())).chain(search).collect();
    let room = (usize::from(width) / labels.len().max(1)).saturating_sub(3).max(24);
    let spans = labels.iter().flat_map(|(text, style)| {
        [
            Span::raw(" "),
            Span::styled(format!(" {} ", crate::outputs::shorten::clip(text, room)), *style),
        ]
    });
    (!labels.is_empty()).then(|| clipped(spans, width))
}

/// Draws as many of the hints as fit, and always the keys for the help and for quitting.
pub fn hints(hints: &[Hint], area: Rect, theme: Theme, buffer: &mut Buffer) {
    let spans = |&(key, text): &Hint| {
        [Span::styled(format!(" {key}"), theme.accent()), Span::raw(format!(" {text} "))]
    };
    let last =
        Line::from_iter([("?", "help"), ("q", "quit")].iter().flat_map(spans)).right_aligned();
    let mut room = usize::from(area.width).saturating_sub(last.width());
    let mut line = Line::default();
    for hint @ (key, text) in hints {
        let width = key.width() + text.width() + 3;
        if width > room {
            break;
        }
        room -= width;
        line.extend(spans(hint));
    }
    line.render(area, buffer);
    last.render(area, buffer);
}
