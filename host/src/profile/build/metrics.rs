//! Finding the metric of each of a recording's events.

use crate::pipeline::Analysis;
use crate::profile::{Metric, MetricKind, counts_same};
use crate::stacks::waits::Waits;

#[derive(Default)]
pub struct EventMetrics {
    /// For an event that has samples. For context switches that have waits, it is waiting.
    pub by_event: Vec<u16>,
    /// All that the recording has.
    pub all: Vec<u16>,
    /// Waiting and preempted.
    pub of_waits: Option<[u16; 2]>,
}

/// Adds those that earlier recordings did not have to `metrics`. `sampled` are sorted.
pub fn assign(
    metrics: &mut Vec<Metric>,
    analysis: &Analysis,
    sampled: &[usize],
    waits: Option<&Waits>,
) -> EventMetrics {
    let events = &analysis.events;
    let admitted =
        || (0..events.len()).filter(|&event| analysis.filter.admits_event(&events[event].name));
    // A program that never waits, or never runs, still has a wall time.
    let switches = waits.filter(|_| !sampled.is_empty()).and_then(|waits| {
        let mut all = admitted().filter(|&event| events[event].is_context_switch);
        all.find(|event| sampled.contains(event) || !waits.has_any())
    });
    let is_clock = |&event: &usize| MetricKind::of_event(&events[event].name) == MetricKind::Cpu;
    let mut listed: Vec<_> = sampled.iter().copied().chain(switches).collect();
    listed.extend(switches.and_then(|_| admitted().find(is_clock)));
    listed.sort_unstable();
    listed.dedup();

    let mut result = EventMetrics { by_event: vec![0; events.len()], ..EventMetrics::default() };
    let names: Vec<_> = listed.iter().map(|&event| events[event].name.as_str()).collect();
    for (&event, &name) in listed.iter().zip(&names) {
        let mut add = |kind| {
            let known = find(metrics, &result.all, name, kind, &names);
            let index = known.unwrap_or_else(|| {
                metrics.push(Metric {
                    event: name.into(),
                    kind,
                    is_precise: events[event].is_precise,
                });
                metrics.len() as u16 - 1
            });
            let other = &metrics[usize::from(index)].event;
            if other != name && kind != MetricKind::Preempted {
                let recording = &analysis.name;
                analysis
                    .engine
                    .warnings()
                    .add(format!("the {name} of {recording} is counted as {other}"));
            }
            result.all.push(index);
            index
        };
        result.by_event[event] = match switches == Some(event) {
            true => {
                result.of_waits.insert([MetricKind::Waiting, MetricKind::Preempted].map(add))[0]
            }
            false => add(MetricKind::of_event(name)),
        };
    }
    result
}

/// An earlier recording's metric for the event `name`. Within one recording, whose events are
/// `names`, two events are never one metric.
fn find(
    metrics: &[Metric],
    taken: &[u16],
    name: &str,
    kind: MetricKind,
    names: &[&str],
) -> Option<u16> {
    let free = || {
        (0..).zip(metrics).filter(|(index, metric)| metric.kind == kind && !taken.contains(index))
    };
    let is_alike =
        |other: &str| kind.is_off_cpu() || counts_same(other, name) && !names.contains(&other);
    let exact = free().find(|(_, metric)| metric.event == name);
    exact.or_else(|| free().find(|(_, metric)| is_alike(&metric.event))).map(|(index, _)| index)
}
