//! The longest stalls, which the timeline marks and steps through.

use crate::profile::{Stall, Stalls, Unit, View};
use crate::viewer::context::Context;
use crate::viewer::selection::Selection;
use std::ops::Range;

const MARKED_COUNT: usize = 20;

pub struct MarkedStall {
    /// An index into the profile's threads.
    pub thread: u32,
    pub times: Range<u64>,
    pub description: String,
}

/// Longest first. Going to one selects its thread and its times, so those two filters do not count.
pub fn longest(context: &Context) -> Vec<MarkedStall> {
    let profile = &context.subject.profile;
    if profile.metrics.iter().all(|metric| !metric.kind.is_from_switches()) {
        return Vec::new();
    }
    let selection =
        Selection { thread: None, times: None, hides_idle: false, ..context.selection.clone() };
    let view = View::new(profile, &selection.query(profile));
    let mark = |Stall { kind, thread, times, frames, waker }: Stall<'_>| {
        let mut description =
            format!("{} {}", Unit::Nanoseconds.amount(times.end - times.start), kind.state());
        if let Some(&frame) = frames.first() {
            let function = &profile.functions[profile.frames[frame as usize].function as usize];
            description += &format!(" in {}", function.name);
        }
        if let Some(waker) = waker {
            description += &format!(", woken by {}", waker.kind);
        }
        MarkedStall { thread, times, description }
    };
    Stalls::new(&view).longest(!context.selection.hides_idle).take(MARKED_COUNT).map(mark).collect()
}
