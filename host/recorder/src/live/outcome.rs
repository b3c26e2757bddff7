//! How a recording went, and what the user is told about that.

use crate::session::{Captured, Session, paranoid_cure};
use std::collections::BTreeMap;
use xunwind_engine::processes::Lost;
use xunwind_model::stop::{Stop, Unsampled};

/// From this many thousandths of incomplete stacks on, doctor is worth a look.
const NOTABLE_PER_MILLE: u64 = 10;

#[derive(Default)]
pub struct Outcome {
    /// Those that have a stack.
    pub samples: u64,
    pub whole: u64,
    /// The stacks that were deeper than what was copied of them.
    cut: u64,
    /// Of the first event: its name, its weight, and the part of that without stacks.
    first_event: String,
    weight: u64,
    unsampled: BTreeMap<Unsampled, u64>,
    lost: Lost,
    /// Whether a ring of mappings and threads was full, even if no loss was counted.
    pub(super) has_lost_records: bool,
    pub(super) warnings: Vec<String>,
    cure_for_cuts: String,
    lacks_switch_samples: bool,
}

impl Outcome {
    pub(super) fn new(session: &Session) -> Self {
        Self {
            first_event: session.metadata.events[0].name.clone(),
            cure_for_cuts: session.cure_for_cuts.clone(),
            lacks_switch_samples: session.has_wall_time() && !session.kernel.can_be_sampled,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn count(&mut self, sample: &Captured, stop: Stop) {
        let weight = if sample.stamp.event == 0 { sample.period } else { 0 };
        self.weight += weight;
        if let Stop::Unsampled(cause) = stop {
            *self.unsampled.entry(cause).or_default() += weight;
            return;
        }
        self.samples += 1;
        self.whole += u64::from(stop == Stop::Root);
        self.cut += u64::from(stop == Stop::DumpExhausted);
    }

    pub(super) fn count_losses(&mut self, lost: Lost) {
        self.lost.samples += lost.samples;
        self.lost.records += lost.records;
    }

    pub fn lost_samples(&self) -> u64 {
        self.lost.samples
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut lines = self.warnings.clone();
        if self.lost.samples > 0 {
            lines.push(format!(
                "{} samples were lost, because they came too fast: lower -F, or raise -m",
                self.lost.samples
            ));
        }
        if self.has_lost_records {
            let what = match self.lost.records {
                0 => "records of mappings and threads may have been lost".into(),
                count => format!("{count} records of mappings and threads were lost"),
            };
            lines.push(format!("{what}, so code that changed meanwhile has no names: raise -m"));
        }
        if self.lacks_switch_samples {
            lines.push(format!("short waits and preemptions have no stacks: {}", paranoid_cure(1)));
        }
        for (cause, &weight) in &self.unsampled {
            let per_mille = per_mille(weight, self.weight);
            if per_mille > cause.negligible_percent() * 10 && self.samples > 0 {
                let (share, event) = (percent(per_mille), &self.first_event);
                lines.push(format!("{share} of {event} is [unsampled], because {cause}"));
            }
        }
        lines
    }

    /// The closing line. `name` is the file's, and `input_flag` what names it to another command.
    pub fn line(&self, (name, size): (&str, u64), input_flag: &str) -> String {
        let size = match size as f64 / 1024.0 {
            kibibytes @ ..1000.0 => format!("{kibibytes:.0} KiB"),
            kibibytes => format!("{:.1} MiB", kibibytes / 1024.0),
        };
        let samples = self.samples;
        if samples == 0 {
            let cause = self.unsampled.iter().max_by_key(|(_, weight)| **weight);
            return match cause {
                Some((cause, _)) => format!("no samples, because {cause}; {size} in {name}"),
                None => format!(
                    "no samples, {size} in {name}; record for longer, or with --wall for a program that waits"
                ),
            };
        }
        let cut = match per_mille(self.cut, samples) {
            0 => String::new(),
            share => format!(" ({} were cut: {})", percent(share), self.cure_for_cuts),
        };
        let needs_doctor = per_mille(samples - self.whole - self.cut, samples) >= NOTABLE_PER_MILLE;
        let doctor =
            if needs_doctor { format!(" or `xunwind doctor{input_flag}`") } else { String::new() };
        let whole = percent(per_mille(self.whole, samples));
        format!(
            "{samples} samples, {whole} with whole stacks{cut}, {size} in {name}; next: `xunwind report{input_flag}`{doctor}"
        )
    }
}

/// Rounding up would claim more than there is.
fn per_mille(part: u64, all: u64) -> u64 {
    (u128::from(part) * 1000).checked_div(all.into()).unwrap_or(0) as u64
}

fn percent(per_mille: u64) -> String {
    format!("{}.{}%", per_mille / 10, per_mille % 10)
}
