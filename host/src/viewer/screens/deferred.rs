//! Putting off a slow query for a screen or a side pane, so that a key is answered on screen first.

use crate::viewer::context::Context;
use std::time::Duration;

/// A query over fewer stacks than this takes a few milliseconds, and is not put off.
const MANY_STACKS: usize = 50_000;

/// What such a pane shows meanwhile.
pub const PLACEHOLDER: &str = "   drawing…";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Deferred {
    /// The pane is up to date.
    #[default]
    Filled,
    /// The pane is out of date. In a large profile, the next drawing shows the placeholder.
    Waiting,
    /// The placeholder has been drawn, and the next drawing fills the pane.
    Due,
}

impl Deferred {
    /// Call it once for each drawing. Returns whether to fill the pane now.
    pub fn advance(&mut self, context: &Context) -> bool {
        match self {
            Self::Filled => false,
            Self::Waiting if context.profile().stacks.len() >= MANY_STACKS => {
                *self = Self::Due;
                false
            }
            Self::Waiting | Self::Due => {
                *self = Self::Filled;
                true
            }
        }
    }

    pub fn redraws_after(self) -> Option<Duration> {
        (self == Self::Due).then_some(Duration::ZERO)
    }
}
