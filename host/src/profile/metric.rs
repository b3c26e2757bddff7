//! What weights count. Different events are never summed, but times on and off the CPU can be.

use super::Profile;
use anyhow::{Context, Result, ensure};

/// An event, or one part of the time that its samples stand for.
#[derive(Clone, Debug)]
pub struct Metric {
    pub event: String,
    pub kind: MetricKind,
    /// Whether its samples are at the very instructions that caused them.
    pub is_precise: bool,
}

impl Metric {
    /// Whether a sample lands just after the instruction that caused it.
    pub fn has_skid(&self) -> bool {
        !self.is_precise && !self.kind.is_off_cpu()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricKind {
    /// Occurrences of the event.
    Count,
    /// Nanoseconds on a CPU.
    Cpu,
    /// Nanoseconds from a thread's blocking until it runs again.
    Waiting,
    /// Nanoseconds for which a thread that could run was kept off the CPU.
    Preempted,
    /// Nanoseconds off the CPU for either reason, as `perf record --off-cpu` gives them.
    OffCpu,
}

impl MetricKind {
    pub fn of_event(name: &str) -> Self {
        match base_event(name) {
            "cpu-clock" => Self::Cpu,
            "offcpu-time" => Self::OffCpu,
            _ => Self::Count,
        }
    }

    pub fn is_off_cpu(self) -> bool {
        !matches!(self, Self::Count | Self::Cpu)
    }

    /// What a thread is doing when it is sampled.
    pub fn state(self) -> &'static str {
        match self {
            Self::Count | Self::Cpu => "running",
            Self::Waiting => "waiting",
            Self::Preempted => "preempted",
            Self::OffCpu => "off-cpu",
        }
    }

    pub fn is_from_switches(self) -> bool {
        matches!(self, Self::Waiting | Self::Preempted)
    }
}

/// The parts of a thread's time that can be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TimeSpent {
    /// On and off the CPU
    Wall,
    /// On the CPU
    Cpu,
    /// Waiting or preempted
    OffCpu,
    /// Asleep, or blocked on a lock or on input and output
    Waiting,
    /// Able to run, but kept off the CPU
    Preempted,
}

impl TimeSpent {
    pub fn measure_name(self) -> &'static str {
        match self {
            Self::Wall => "wall",
            Self::Cpu => "cpu-clock",
            Self::OffCpu => "off-cpu",
            Self::Waiting => "waiting",
            Self::Preempted => "preempted",
        }
    }
}

/// The metrics that a view sums.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measure {
    /// Empty if there are no samples.
    pub name: String,
    pub unit: Unit,
    pub metrics: Vec<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Nanoseconds,
    #[default]
    Events,
}

impl Unit {
    /// To four digits: `1.250 s`, `37.10 M`.
    pub fn amount(self, weight: u64) -> String {
        let steps: &[&str] = match self {
            Self::Nanoseconds => &[" ns", " us", " ms", " s"],
            Self::Events => &["", " k", " M", " G", " T"],
        };
        let Some(magnitude) = weight.checked_ilog10() else { return "0".into() };
        let step = (magnitude / 3).min(steps.len() as u32 - 1);
        let digits_after_first = (magnitude - 3 * step) as usize;
        let decimals = if step == 0 { 0 } else { 3usize.saturating_sub(digits_after_first) };
        let scaled = weight as f64 / 1000f64.powi(step as i32);
        format!("{scaled:.decimals$}{}", steps[step as usize])
    }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

impl Profile {
    /// Every measure that can be shown, the default first. The default is the first event that has
    /// samples, or wall time if that event is a clock and the recording has context switches.
    pub fn measures(&self) -> Vec<Measure> {
        use TimeSpent::{OffCpu, Preempted, Waiting, Wall};
        let events = (0..).zip(&self.metrics).filter(|(_, metric)| !metric.kind.is_from_switches());
        let mut measures: Vec<_> = events.map(|(index, _)| self.measure_of_event(index)).collect();
        let has_switches = self.metrics.iter().any(|metric| metric.kind.is_from_switches());
        let times: &[_] = if has_switches { &[Wall, OffCpu, Waiting, Preempted] } else { &[Wall] };
        let wall_position = measures.len();
        measures.extend(times.iter().filter_map(|&time| self.measure_of_time(time).ok()));
        if has_switches && self.metrics[0].kind != MetricKind::Count {
            // Wall time moves to the front.
            measures[..=wall_position].rotate_right(1);
        }
        measures
    }

    pub fn has_waits_in(&self, measure: &Measure) -> bool {
        measure
            .metrics
            .iter()
            .any(|&metric| self.metrics[usize::from(metric)].kind == MetricKind::Waiting)
    }

    pub fn default_measure(&self) -> Measure {
        self.measures().into_iter().next().unwrap_or_default()
    }

    fn measure_of_event(&self, metric: u16) -> Measure {
        let Metric { event, kind, .. } = &self.metrics[usize::from(metric)];
        let unit = if *kind == MetricKind::Count { Unit::Events } else { Unit::Nanoseconds };
        Measure { name: event.clone(), unit, metrics: vec![metric] }
    }

    pub fn measure_of_time(&self, time: TimeSpent) -> Result<Measure> {
        let find = |kind| {
            self.metrics.iter().position(|metric| metric.kind == kind).map(|index| index as u16)
        };
        let cpu = || {
            find(MetricKind::Cpu).context("the time on the CPU is unknown: record cpu-clock too")
        };
        let switched = |kind| {
            find(kind).context(
                "the time off the CPU is unknown: use `xunwind record --wall`, or \
                 `perf record -e cpu-clock -e context-switches/period=1/ --switch-events`",
            )
        };
        let off_cpu = || match (find(MetricKind::Waiting), find(MetricKind::OffCpu)) {
            (None, Some(either)) => anyhow::Ok(vec![either]),
            _ => Ok(vec![switched(MetricKind::Waiting)?, switched(MetricKind::Preempted)?]),
        };
        let metrics = match time {
            TimeSpent::Cpu => return Ok(self.measure_of_event(cpu()?)),
            TimeSpent::Wall => [vec![cpu()?], off_cpu()?].concat(),
            TimeSpent::OffCpu => off_cpu()?,
            TimeSpent::Waiting => vec![switched(MetricKind::Waiting)?],
            TimeSpent::Preempted => vec![switched(MetricKind::Preempted)?],
        };
        Ok(Measure { name: time.measure_name().into(), unit: Unit::Nanoseconds, metrics })
    }

    /// Warnings about the events that a measure leaves out. It fails if it leaves out a whole recording.
    pub fn left_out_by(&self, measure: &Measure) -> Result<Vec<String>> {
        let (wanted, mut warnings) = (&measure.name, Vec::new());
        for source in &self.recordings {
            let (shown, others): (Vec<u16>, Vec<u16>) =
                source.metrics.iter().partition(|metric| measure.metrics.contains(metric));
            let mut others: Vec<_> =
                others.iter().map(|&metric| &*self.metrics[usize::from(metric)].event).collect();
            others.dedup();
            if others.is_empty() {
                continue;
            }
            let (name, others) = (&source.name, others.join(", "));
            ensure!(
                !shown.is_empty(),
                "{name} has no samples of {wanted} to merge, only of {others}: choose with --event"
            );
            warnings
                .push(format!("showing {wanted}; {name} also has {others}: choose with --event"));
        }
        Ok(warnings)
    }
}

/// Whether two events differ only in modifiers and terms, or are both the clock.
pub fn counts_same(one: &str, other: &str) -> bool {
    base_event(one) == base_event(other)
}

/// The event's name without its modifiers and sampling terms. Both clocks are `cpu-clock`.
fn base_event(name: &str) -> &str {
    let is_modifiers = |text: &str| text.chars().all(|letter| "ukhIGHpPSDWeb".contains(letter));
    let name = match name.rsplit_once(':') {
        Some((start, modifiers)) if is_modifiers(modifiers) => start,
        _ => name,
    };
    let name = match name.split_once('/') {
        Some((clock @ ("cpu-clock" | "task-clock"), _)) => clock,
        Some((start, terms)) if terms.starts_with("freq=") || terms.starts_with("period=") => start,
        _ => name,
    };
    if name == "task-clock" { "cpu-clock" } else { name }
}
