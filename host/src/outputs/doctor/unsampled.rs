//! The weight that was counted but not sampled, by event and cause.

use super::UnsampledFacts;
use crate::pipeline::{Analysis, Unwound};
use crate::profile::{UnsampledWeight, WantedTimes};
use xunwind_engine::stacks::waits::Waits;
use xunwind_model::stop::Unsampled;
use xunwind_model::switches::Switches;

#[derive(Default)]
pub struct Weights {
    /// How many samples stand for unsampled weight.
    pub unsampled_samples: u64,
    /// By event, all but those of context switches.
    by_event: Vec<UnsampledWeight>,
    /// These weigh as much as the waits that follow them, which are known only at the end.
    switch_samples: Vec<SwitchSample>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SwitchSample {
    time: u64,
    tid: u32,
    event: u16,
    cause: Option<Unsampled>,
    period: u64,
}

impl Weights {
    pub fn new(analysis: &Analysis) -> Self {
        Self {
            by_event: vec![UnsampledWeight::default(); analysis.events.len()],
            ..Self::default()
        }
    }

    pub fn note_sample(&mut self, analysis: &Analysis, unwound: &Unwound<'_>) {
        let Unwound { sample, task, stack, .. } = unwound;
        let (event, period, cause) = (sample.event, sample.period, stack.stop.unsampled());
        self.unsampled_samples += u64::from(cause.is_some());
        if analysis.events[usize::from(event)].is_context_switch {
            let time = sample.time.unwrap_or(0);
            self.switch_samples.push(SwitchSample { time, tid: task.tid, event, cause, period });
        } else {
            self.by_event[usize::from(event)].add(cause, period);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.unsampled_samples += other.unsampled_samples;
        self.switch_samples.extend(other.switch_samples);
        for (sum, part) in self.by_event.iter_mut().zip(other.by_event) {
            sum.merge(part);
        }
    }

    /// The largest share first.
    pub fn into_facts(
        mut self,
        analysis: &Analysis,
        switches: Option<Switches>,
    ) -> Vec<UnsampledFacts> {
        if self.unsampled_samples == 0 {
            return Vec::new();
        }
        self.weigh_waits(analysis, switches.and_then(Waits::new));
        let mut facts = Vec::new();
        for (event, weights) in analysis.events.iter().zip(&self.by_event) {
            for (&cause, &weight) in weights.by_cause.iter().filter(|(_, weight)| **weight > 0) {
                facts.push(UnsampledFacts {
                    cause: cause.name(),
                    description: cause.to_string(),
                    event: event.name.clone(),
                    weight,
                    event_weight: weights.total,
                    share: weight as f64 / weights.total as f64,
                    cures: Vec::from_iter(cure(cause).map(String::from)),
                });
            }
        }
        facts.sort_by(|a, b| b.share.total_cmp(&a.share));
        facts
    }

    fn weigh_waits(&mut self, analysis: &Analysis, mut waits: Option<Waits>) {
        let wanted_times = WantedTimes::new(&analysis.filter.times);
        self.switch_samples.sort_unstable();
        for sample in &self.switch_samples {
            let weight = match &mut waits {
                None => sample.period,
                Some(waits) => waits.take(sample.tid, sample.time).map_or(0, |wait| {
                    wanted_times.parts_of(wait.times).map(|part| part.end - part.start).sum()
                }),
            };
            self.by_event[usize::from(sample.event)].add(sample.cause, weight);
        }
    }
}

/// Only `xunwind record` writes such weight, so these are its flags.
fn cure(cause: Unsampled) -> Option<&'static str> {
    Some(match cause {
        Unsampled::ShortThreads => "record with a higher `-F`, or with `-a` as root",
        Unsampled::Throttled => {
            "record with a lower `-F`, or raise the sysctl `kernel.perf_event_max_sample_rate`"
        }
        Unsampled::Lost => "record with a larger `-m` or a lower `-F`",
        Unsampled::Kernel => "record as root, or set the sysctl `kernel.perf_event_paranoid` to 1",
        Unsampled::SetUid => "record as root, or with `-a`",
        Unsampled::Wait => {
            "record as root, or set the sysctl `kernel.perf_event_paranoid` to 1. An ordinary \
             user's `-p` also needs `kernel.yama.ptrace_scope` at 0"
        }
        _ => return None,
    })
}
