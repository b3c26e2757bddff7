//! Finding the metric of each of a recording's events.

use crate::pipeline::Analysis;
use crate::profile::{Metric, MetricKind, counts_same};
use xunwind_engine::stacks::waits::Waits;

#[derive(Default)]
pub struct EventMetrics {
    /// The metric of each event that has samples. That of context switches is the time spent
    /// waiting, if the recording tells it.
    pub by_event: Vec<u16>,
    /// All the metrics that the recording has.
    pub all: Vec<u16>,
    pub of_waits: Option<WaitMetrics>,
}

/// The two metrics that the samples of context switches are divided into.
#[derive(Clone, Copy)]
pub struct WaitMetrics {
    pub waiting: u16,
    pub preempted: u16,
}

/// Finds the metrics of a recording, and adds to `metrics` those that earlier recordings did not
/// have. `sampled` lists the events that have samples, in order.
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
    if switches.is_some()
        && let Some(clock) = admitted().find(is_clock)
    {
        listed.push(clock);
    }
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
        result.by_event[event] = if switches == Some(event) {
            let waiting = add(MetricKind::Waiting);
            let preempted = add(MetricKind::Preempted);
            result.of_waits = Some(WaitMetrics { waiting, preempted });
            waiting
        } else {
            add(MetricKind::of_event(name))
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
        |other: &str| kind.is_off_cpu() || (counts_same(other, name) && !names.contains(&other));
    let exact = free().find(|(_, metric)| metric.event == name);
    exact.or_else(|| free().find(|(_, metric)| is_alike(&metric.event))).map(|(index, _)| index)
}
