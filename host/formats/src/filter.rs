//! Choosing samples.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use xunwind_engine::processes::Task;
use xunwind_model::change::Change;
use xunwind_model::text::printable;

/// A message lists at most this many names or numbers of one kind.
const LISTED: usize = 20;

/// A sample must pass every part. An empty part passes all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// An event's name, with or without its modifiers and terms.
    pub events: Vec<String>,
    pub comms: Vec<String>,
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub cpus: Vec<RangeInclusive<u32>>,
    /// In nanoseconds.
    pub times: Vec<RangeInclusive<u64>>,
    /// Whether wake-ups are read. They pass whatever the other parts say, since any thread may end
    /// a chosen thread's wait.
    pub needs_wakeups: bool,
}

fn admits<T>(wanted: &[T], matches: impl Fn(&T) -> bool) -> bool {
    wanted.is_empty() || wanted.iter().any(matches)
}

impl Filter {
    pub fn admits_event(&self, name: &str) -> bool {
        admits(&self.events, |wanted| {
            name.strip_prefix(wanted)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/']))
        })
    }

    pub fn admits_task(&self, task: &Task) -> bool {
        admits(&self.comms, |comm| **comm == *task.comm)
            && admits(&self.pids, |&pid| pid == task.pid)
            && admits(&self.tids, |&tid| tid == task.tid)
    }

    pub fn admits_cpu(&self, cpu: Option<u32>) -> bool {
        admits(&self.cpus, |range| cpu.is_some_and(|cpu| range.contains(&cpu)))
    }

    #[inline]
    pub fn admits_time(&self, time: u64) -> bool {
        admits(&self.times, |range| range.contains(&time))
    }
}

/// What the input holds before any filter, so that a message can say what there is to choose from.
#[derive(Debug, Default)]
pub struct Census {
    /// Samples by event, before any filter.
    pub event_samples: Vec<u64>,
    pub times: Option<RangeInclusive<u64>>,
    comms: BTreeSet<Arc<str>>,
    pids: BTreeSet<i32>,
    tids: BTreeSet<i32>,
    /// These are noted only for samples that the sequencer parses, as it does under a filter on CPUs.
    cpus: BTreeSet<u32>,
    /// The last name that each process gave its main thread.
    pub process_names: foldhash::HashMap<u32, Arc<str>>,
    /// The first process to start a program. That is the recorder's command, if it had one.
    pub first_to_exec: Option<u32>,
}

impl Census {
    pub fn note_task(&mut self, task: &Task) {
        if self.tids.len() <= LISTED {
            self.tids.insert(task.tid as i32);
        }
        if self.pids.len() <= LISTED {
            self.pids.insert(task.pid as i32);
        }
        if self.comms.len() <= LISTED && !self.comms.contains(&task.comm) {
            self.comms.insert(task.comm.clone());
        }
    }

    pub fn note_cpu(&mut self, cpu: Option<u32>) {
        if let Some(cpu) = cpu
            && self.cpus.len() <= LISTED
        {
            self.cpus.insert(cpu);
        }
    }

    pub fn note_change(&mut self, change: &Change<'_>) {
        if let Change::Comm { pid, tid, name, is_exec } = *change
            && pid == tid
        {
            self.process_names.insert(pid, printable(name).into());
            if is_exec && self.first_to_exec.is_none() {
                self.first_to_exec = Some(pid);
            }
        }
    }

    #[inline]
    pub fn note_sample(&mut self, event: u16, time: u64) {
        self.event_samples[usize::from(event)] += 1;
        let (first, last) = self.times.take().map_or((time, time), RangeInclusive::into_inner);
        self.times = Some(first.min(time)..=last.max(time));
    }

    /// Lists what exists for each part of the filter that was given.
    pub fn describe(&self, filter: &Filter, event_names: impl Iterator<Item = String>) -> String {
        let sampled = event_names.zip(&self.event_samples).filter(|(_, count)| **count > 0);
        let seconds =
            |time: &u64| format!("{}.{:06}", time / 1_000_000_000, time % 1_000_000_000 / 1000);
        let times = self
            .times
            .iter()
            .map(|span| format!("{} to {}", seconds(span.start()), seconds(span.end())));
        let mut parts = Vec::new();
        if !filter.events.is_empty() {
            parts.push(list("events", sampled.map(|(name, _)| name)));
        }
        if !filter.comms.is_empty() {
            parts.push(list("comms", self.comms.iter()));
        }
        if !filter.pids.is_empty() {
            parts.push(list("pids", self.pids.iter()));
        }
        if !filter.tids.is_empty() {
            parts.push(list("tids", self.tids.iter()));
        }
        if !filter.cpus.is_empty() {
            if self.cpus.is_empty() {
                parts.push(
                    "it does not say on which CPU: `perf record --sample-cpu` adds that".into(),
                );
            } else {
                parts.push(list("CPUs", self.cpus.iter()));
            }
        }
        if !filter.times.is_empty() {
            parts.push(list("times", times));
        }
        parts.join("; ")
    }
}

fn list(title: &str, items: impl Iterator<Item = impl ToString>) -> String {
    let mut items: Vec<_> = items.take(LISTED + 1).map(|item| item.to_string()).collect();
    if let Some(last) = items.get_mut(LISTED) {
        *last = "...".into();
    }
    format!("its {title}: {}", items.join(", "))
}
