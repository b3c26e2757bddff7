//! The terminal viewer.
//!
//! [`app::App`] holds the state and draws it into a buffer, with one [`screens::Screen`] for each
//! tab. This file connects it to the terminal, and to the updates of a live profile.

mod app;
mod bars;
mod context;
mod help;
mod keys;
mod screens;
mod selection;
mod terminal;
mod theme;
mod widgets;

pub use context::{Diagnose, Subject};
pub use selection::Selection;
pub use terminal::{check as check_terminal, die_of, leave as restore_terminal};

use anyhow::Result;
use app::{App, Liveness};
use context::Context;
use keys::Action;
use ratatui::crossterm::event::{Event, KeyEventKind, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::Duration;
use terminal::{Input, Terminal};
use theme::Theme;

/// How often a live profile is checked for an update.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Session {
    pub subject: Subject,
    /// What the subject is compared with.
    pub baseline: Option<Subject>,
    pub selection: Selection,
    /// The later states of a live subject. It closes after the last.
    pub updates: Option<Receiver<Result<Subject>>>,
}

/// Returns when the user quits, or with the signal that asked the process to end.
pub fn run(session: Session) -> Result<Option<i32>> {
    let Session { subject, baseline, selection, updates } = session;
    let context = Context::new(subject, baseline, selection, Theme::from_environment());
    let liveness = if updates.is_some() { Liveness::Live } else { Liveness::Recorded };
    // Freeing a large profile would only delay the shell's prompt.
    let mut app = std::mem::ManuallyDrop::new(App::new(context, liveness));
    let mut terminal = Terminal::open()?;
    loop {
        terminal.draw(|buffer| app.draw(buffer))?;
        if let Some(next) = wait(&terminal, &mut app, updates.as_ref()) {
            let action = match next {
                Input::Event(Event::Key(key)) if key.kind != KeyEventKind::Release => {
                    app.press(key)
                }
                Input::Event(Event::Mouse(event)) => {
                    mouse_action(event).and_then(|action| app.act(action))
                }
                Input::Event(_) => None,
                Input::Suspend => Some(Action::Suspend),
                // Setting it up twice would leave raw mode for a moment, when the user may be typing.
                Input::Resume if std::mem::take(&mut terminal.has_resumed) => None,
                Input::Resume => Some(Action::Redraw),
                Input::Terminate(signal) => return Ok(Some(signal)),
            };
            match action {
                Some(Action::Quit) => return Ok(None),
                Some(Action::Suspend) => terminal.suspend()?,
                Some(_) => terminal.resume()?,
                None => {}
            }
        }
    }
}

/// Waits for an input, or until there is something new to draw.
fn wait(
    terminal: &Terminal,
    app: &mut App,
    updates: Option<&Receiver<Result<Subject>>>,
) -> Option<Input> {
    let updates = updates.filter(|_| app.liveness == Liveness::Live);
    if updates.is_none() && app.redraws_after().is_none() {
        return terminal.inputs.recv().ok();
    }
    loop {
        match terminal.inputs.recv_timeout(app.redraws_after().unwrap_or(POLL_INTERVAL)) {
            Err(RecvTimeoutError::Timeout) => {}
            input => return input.ok(),
        }
        match updates.map(Receiver::try_recv) {
            Some(Ok(Ok(subject))) => app.update(subject),
            Some(Ok(Err(error))) => app.say(format!("{error:#}")),
            Some(Err(TryRecvError::Disconnected)) => app.liveness = Liveness::Ended,
            _ if app.redraws_after().is_some() => {}
            _ => continue,
        }
        return None;
    }
}

fn mouse_action(event: MouseEvent) -> Option<Action> {
    let place = Position::new(event.column, event.row);
    Some(match event.kind {
        MouseEventKind::Down(MouseButton::Left) => Action::Click(place),
        MouseEventKind::Down(MouseButton::Right) => Action::Back,
        MouseEventKind::Drag(MouseButton::Left) => Action::Drag(place),
        MouseEventKind::Up(MouseButton::Left) => Action::Release,
        MouseEventKind::ScrollUp => Action::WheelUp,
        MouseEventKind::ScrollDown => Action::WheelDown,
        _ => return None,
    })
}
