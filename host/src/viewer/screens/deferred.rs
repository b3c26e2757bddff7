//! Filling a screen's lesser pane only after the key that changed it has been answered.

use crate::viewer::context::Context;
use std::time::Duration;

/// A query over fewer stacks takes a few milliseconds.
const MANY_STACKS: usize = 50_000;

/// What such a pane shows meanwhile.
pub const PLACEHOLDER: &str = "   drawing…";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Deferred {
    #[default]
    Filled,
    /// It is filled for the drawing after the next, unless another key comes first.
    Waiting,
    Due,
}

impl Deferred {
    /// Call it once for each drawing. Returns whether to fill the pane now.
    pub fn advance(&mut self, context: &Context) -> bool {
        let is_put_off = *self == Self::Waiting && context.view.stacks.len() >= MANY_STACKS;
        let before = std::mem::replace(self, if is_put_off { Self::Due } else { Self::Filled });
        before != Self::Filled && !is_put_off
    }

    pub fn redraws_after(self) -> Option<Duration> {
        (self == Self::Due).then_some(Duration::ZERO)
    }
}
