//! Processes whose events the kernel has closed, because they executed a program that is set-uid,
//! set-gid, has file capabilities or cannot be read.
//!
//! All that shows is an `EXIT` record of a process that lives on. Root may attach to it again. For
//! anyone else, `/proc` still tells how much CPU time it takes.

use super::counters::Counters;
use super::round::{Round, Stamp};
use super::target;
use std::collections::BTreeMap;
use std::sync::Arc;
use xunwind_capture::process::Stat;
use xunwind_capture::system::System;
use xunwind_model::change::Change;
use xunwind_model::text::printable;
use xunwind_model::warnings::Warnings;

/// The name of the thread that launches the command, which the command has until its exec.
pub const LAUNCHER_NAME: &str = "xunwind-launch";

/// In nanoseconds. After an exec from another thread than the main one, a process also lives on past
/// an `EXIT`, but then its next record comes within this time.
const GRACE: u64 = 5_000_000;

/// `/proc` counts in hundredths of a second, so less than this may yet turn out to be CPU time.
const MIN_WAIT: u64 = 20_000_000;

pub struct SetUidWatch {
    system: Arc<dyn System>,
    warnings: Arc<Warnings>,
    /// The command and when it was launched, until it has had a record. If it is such a program
    /// itself, it never has one.
    silent_command: Option<(u32, u64)>,
    /// By pid, those that seem to be without events, and when we saw them.
    suspects: BTreeMap<u32, (Unrecorded, u64)>,
    /// By pid, those that we may not attach to.
    watched: BTreeMap<u32, Unrecorded>,
}

struct Unrecorded {
    stat: Stat,
    /// Of it and its descendants: how much has been accounted for, and how much we saw last.
    accounted_cpu_time: u64,
    cpu_time: u64,
    /// By pid, it and its descendants as we saw them last. They stay its own when their parents end.
    family: BTreeMap<u32, Stat>,
    /// The CPU time of those that have ended, and that none of the others has waited for.
    departed_cpu_time: u64,
    /// Once it is watched, the end of the last wait that was given out, and its CPU time then.
    last_wait: Option<(u64, u64)>,
}

impl SetUidWatch {
    pub fn new(system: Arc<dyn System>, command: Option<u32>, warnings: Arc<Warnings>) -> Self {
        let silent_command = command.map(|pid| (pid, system.now()));
        Self {
            system,
            warnings,
            silent_command,
            suspects: BTreeMap::new(),
            watched: BTreeMap::new(),
        }
    }

    /// Whether it needs the next round soon.
    pub fn is_busy(&self) -> bool {
        !self.suspects.is_empty() || !self.watched.is_empty()
    }

    /// Returns the threads that it has attached to, if they may have their events twice.
    pub fn update(&mut self, round: &mut Round, counters: &mut Counters) -> Vec<u32> {
        self.take_records(round);
        let is_due = |_: &u32, (_, seen): &mut (Unrecorded, u64)| {
            *seen + GRACE <= round.until || round.is_last && self.system.has_command_exited()
        };
        let confirmed: Vec<_> = self.suspects.extract_if(.., is_due).collect();
        let mut late_tids = Vec::new();
        for (pid, (mut process, _)) in confirmed {
            let stamp = Stamp::new(pid, pid, round.until);
            round.records.push(stamp.comm(&process.stat.name, true));
            let is_running = process.refresh(&*self.system) && !round.is_last;
            match is_running
                .then(|| counters.attach(&Vec::from_iter(process.family.keys().copied())))
            {
                Some(Ok(attached)) => {
                    process.account(stamp, round);
                    round.attached.extend(attached.pids);
                    late_tids.extend(attached.late_tids);
                }
                refusal => {
                    self.warn(&process.stat, refusal.is_some());
                    self.watched.insert(pid, process);
                }
            }
        }
        self.watched.retain(|&pid, process| {
            let (is_running, stamp) =
                (process.refresh(&*self.system), Stamp::new(pid, pid, round.until));
            process.account(stamp, round);
            process.account_wait(stamp, round);
            round.records.extend((!is_running).then(|| stamp.exit()));
            is_running
        });
        late_tids
    }

    fn take_records(&mut self, round: &Round) {
        let mut exits = BTreeMap::new();
        for captured in &round.records {
            let Stamp { pid, time, .. } = captured.stamp;
            self.silent_command.take_if(|(command, _)| *command == pid);
            let living = match captured.change() {
                Some(Change::Exit { tid }) if tid == pid => {
                    exits.insert(pid, time);
                    continue;
                }
                // A new process may have the pid by now.
                Some(Change::Fork { pid: child, .. }) => child,
                _ => pid,
            };
            exits.remove(&living);
            self.suspects.remove(&living);
        }
        for (pid, time) in exits {
            if let Some(stat) = self.stat(pid).filter(|stat| !stat.is_exiting()) {
                self.suspect(pid, stat, time);
            }
        }
        if let Some((pid, launch_time)) = self.silent_command
            && let Some(stat) = self.stat(pid).filter(|stat| stat.name != LAUNCHER_NAME.as_bytes())
        {
            self.silent_command = None;
            self.suspect(pid, stat, launch_time);
        }
    }

    fn stat(&self, pid: u32) -> Option<Stat> {
        self.system.process(pid).ok()?.stat()
    }

    /// Its events were closed at `since`.
    fn suspect(&mut self, pid: u32, stat: Stat, since: u64) {
        let mut process = Unrecorded {
            family: [(pid, stat.clone())].into(),
            stat,
            accounted_cpu_time: 0,
            cpu_time: 0,
            departed_cpu_time: 0,
            last_wait: None,
        };
        process.refresh(&*self.system);
        let now = self.system.now();
        // What it cannot have taken since then is from before, and has been counted.
        process.accounted_cpu_time = process.cpu_time.saturating_sub(now.saturating_sub(since));
        self.suspects.insert(pid, (process, now));
    }

    fn warn(&self, stat: &Stat, was_refused: bool) {
        let cure = if was_refused { "record as root" } else { "record with -a" };
        self.warnings.add(format!(
            "the kernel ended the recording of {}, which is set-uid or otherwise privileged, so its \
             time is [unsampled]: {cure}",
            printable(&stat.name)
        ));
    }
}

impl Unrecorded {
    /// Reads its family's CPU time again. Returns whether any of them still runs.
    fn refresh(&mut self, system: &dyn System) -> bool {
        let stat_of = |pid| system.process(pid).ok()?.stat();
        let earlier = std::mem::take(&mut self.family);
        let mut remaining = Vec::new();
        for (&pid, stat) in &earlier {
            if stat_of(pid).is_some_and(|now| now.start_time == stat.start_time) {
                remaining.push(pid);
            } else if !earlier.contains_key(&stat.parent) {
                self.departed_cpu_time += stat.cpu_time + stat.children_cpu_time;
            }
        }
        let processes = target::with_descendants(system, &remaining);
        self.family
            .extend(processes.iter().filter_map(|process| Some((process.pid, process.stat()?))));
        let present: u64 =
            self.family.values().map(|stat| stat.cpu_time + stat.children_cpu_time).sum();
        self.cpu_time = self.cpu_time.max(present + self.departed_cpu_time);
        processes.iter().any(|process| !process.has_ended())
    }

    /// For wall time, its whole family counts as one thread, which waits whenever it does not run.
    fn account_wait(&mut self, stamp: Stamp, round: &mut Round) {
        let (since, cpu_time) = *self.last_wait.get_or_insert((stamp.time, self.cpu_time));
        // Its records stand a few nanoseconds apart from those before.
        let length = (stamp.time - since).saturating_sub(self.cpu_time - cpu_time + 4);
        if length >= MIN_WAIT {
            round.uncounted_waits.push((stamp, length));
            self.last_wait = Some((stamp.time, self.cpu_time));
        }
    }

    fn account(&mut self, stamp: Stamp, round: &mut Round) {
        if self.cpu_time > self.accounted_cpu_time {
            round.uncounted.push((stamp, self.cpu_time - self.accounted_cpu_time));
            self.accounted_cpu_time = self.cpu_time;
        }
    }
}
