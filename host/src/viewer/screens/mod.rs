//! The viewer's tabs. Each is a query over the selected part of the profile.

mod annotate;
mod call_tree;
mod changes;
mod deferred;
mod doctor;
mod flame;
mod functions;
mod timeline;
mod tree;

pub use deferred::{Deferred, PLACEHOLDER};

use super::context::{Context, FunctionName};
use super::keys::Action;
use super::selection::Selection;
use crate::profile::Direction;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Line;
use std::time::Duration;

/// Indices into [`all`] of the tabs that other screens switch to.
pub const FUNCTIONS: usize = 1;
pub const ANNOTATE: usize = 4;
pub const TIMELINE: usize = 5;
pub const DOCTOR: usize = 6;

/// A key, and what it does here.
pub type Hint = (&'static str, &'static str);

pub enum Reply {
    Done,
    /// The screen needs a [`Screen::refresh`].
    Stale,
    /// The screen leaves this action to the viewer.
    Pass(Action),
    Select(Box<Selection>),
    Say(String),
}

pub trait Screen {
    fn title(&self) -> &'static str;

    /// The most useful first.
    fn hints(&self, context: &Context) -> Vec<Hint>;

    /// Catches up with the context's view, and keeps the user's place. Whenever the view has changed,
    /// this is called before any method below.
    fn refresh(&mut self, context: &Context);

    fn act(&mut self, action: Action, context: &Context) -> Reply;

    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &Context);

    fn status(&self, _width: u16, _context: &Context) -> Line<'static> {
        Line::default()
    }

    fn selected_function(&self) -> Option<u32> {
        None
    }

    /// Shows the function that the user chose on another screen.
    fn open(&mut self, _function: FunctionName, _context: &Context) {}

    /// How soon it should be drawn again even if no key is pressed.
    fn redraws_after(&self) -> Option<Duration> {
        None
    }
}

pub fn all(context: &Context) -> Vec<Box<dyn Screen>> {
    vec![
        Box::new(flame::FlameGraph::default()),
        match context.baseline {
            Some(_) => Box::new(changes::Changes::default()),
            None => Box::new(functions::Functions::default()),
        },
        Box::new(tree::TreeScreen::new(Direction::TopDown)),
        Box::new(tree::TreeScreen::new(Direction::BottomUp)),
        Box::new(annotate::Annotate::default()),
        Box::new(timeline::Timeline::default()),
        Box::new(doctor::Doctor::default()),
    ]
}

/// The next row after `current` that matches, or the one before it, going round at the ends.
fn next_match(
    action: Action,
    current: usize,
    length: usize,
    is_match: impl Fn(usize) -> bool,
) -> Option<usize> {
    let step = if action == Action::PreviousMatch { length.saturating_sub(1) } else { 1 };
    (1..=length).map(|count| (current + count * step) % length).find(|&index| is_match(index))
}
