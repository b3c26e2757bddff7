//! The reports of `xunwind types`, as text and as JSON lines.

mod instructions;
mod layout;
mod ranking;

use super::table::{Format, Look};
use crate::profile::percent;
use crate::types::{Access, Charge, Cost, EventAccesses, TypeProfile};
use std::io::{self, Write};

#[derive(Clone, Copy)]
pub struct Presentation {
    pub format: Format,
    pub look: Look,
    /// The most rows of a report that is ranked by weight.
    pub max_rows: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum View {
    /// Types by weight, and the unresolved samples by reason.
    Ranking,
    /// The selected types' members, with a mark at every multiple of this many bytes.
    Layout { cache_line: u64 },
    /// Each sampled instruction, heaviest first.
    Instructions,
    /// The selected functions' instructions, in order.
    Function,
}

/// Each event is reported by itself, since their weights do not add up.
pub fn write(
    profile: &TypeProfile,
    view: View,
    how: Presentation,
    out: &mut dyn Write,
) -> io::Result<()> {
    for (n, event) in profile.events.iter().filter(|event| !event.accesses.is_empty()).enumerate() {
        if how.format == Format::Text {
            let unit = if event.total.measured > 0 { "their measured weight" } else { "period" };
            let gap = if n == 0 { "" } else { "\n" };
            writeln!(
                out,
                "{gap}# {} samples of {}, weighted by {unit}",
                event.total.samples, event.name
            )?;
            if event.charge == Charge::Previous {
                writeln!(
                    out,
                    "# The event is not precise, so each sample is charged to the instruction that ran before it."
                )?;
            }
        }
        match view {
            View::Ranking => ranking::write(event, how, out)?,
            View::Layout { cache_line } => layout::write(profile, event, cache_line, how, out)?,
            View::Instructions => instructions::by_weight(event, how, out)?,
            View::Function => instructions::by_function(event, how, out)?,
        }
    }
    Ok(())
}

/// A count of samples. One that both reads and writes its field counts as a load and as a store.
#[derive(Clone, Copy, Default, serde::Serialize)]
struct Tally {
    samples: u64,
    weight: u64,
    loads: u64,
    stores: u64,
}

impl Tally {
    fn add(&mut self, event: &EventAccesses, access: &Access, cost: &Cost) {
        self.samples += cost.samples;
        self.weight = self.weight.saturating_add(event.weight(cost));
        self.loads += if access.loads { cost.samples } else { 0 };
        self.stores += if access.stores { cost.samples } else { 0 };
    }
}

fn share(event: &EventAccesses, weight: u64) -> String {
    format!("{:.2}%", percent(weight, event.weight(&event.total)))
}

fn json_line(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}
