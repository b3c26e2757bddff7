//! Stacks for the waits that the kernel gives no sample for: those that began before we attached,
//! and all of them where we may not sample the kernel.
//!
//! A blocked thread's stack stands still, so it is read from `/proc`. The switch records then tell
//! whether the thread stayed blocked until the reading was over.

use super::attr::NATIVE;
use super::capture::TRAILER_SIZE;
use super::kernel;
use super::round::{Captured, Round};
use super::synthesize::Stamp;
use crate::sources::perf::record::{MISC_VARIANT, kind};
use crate::sources::process::Process;
use crate::wire::Cursor;
use std::collections::BTreeMap;

/// How much of a blocked thread's stack is read.
const STACK_SIZE: u64 = 256 << 10;

pub struct Waits {
    /// The index of the event that samples context switches.
    event: u16,
    /// Whether the kernel gives that event's samples.
    has_samples: bool,
    /// By thread, the waits that have not been written.
    open: BTreeMap<u32, Wait>,
}

struct Wait {
    start: Stamp,
    /// `None` for a thread that was there before us, and may be running.
    switch_out: Option<Captured>,
    /// Its stack, and when the reading of that was over.
    sample: Option<(Captured, u64)>,
}

impl Waits {
    pub fn new(event: u16, has_samples: bool) -> Self {
        Self { event, has_samples, open: BTreeMap::new() }
    }

    /// The process was there when the recording started, at `time`.
    pub fn add_running(&mut self, process: &Process, time: u64) {
        // A kernel thread has no stack that we could read.
        let threads = process.threads().ok().filter(|_| process.program_path().is_some());
        for tid in threads.unwrap_or_default() {
            let start = Stamp { pid: process.pid, tid, time, event: self.event };
            self.open.insert(tid, Wait { start, switch_out: None, sample: None });
        }
    }

    /// Adds the samples that are certain by now. They and their switches come up to a round late.
    pub fn complete(&mut self, round: &mut Round) {
        if self.has_samples && self.open.is_empty() {
            return;
        }
        for captured in std::mem::take(&mut round.records) {
            self.take(captured, &mut round.records);
        }
        for (_, wait) in self.open.extract_if(.., |_, wait| {
            wait.sample.as_ref().is_some_and(|(_, read)| *read <= round.until)
        }) {
            wait.write(round.until, &mut round.records);
        }
        let is_unreadable = |_: &u32, wait: &mut Wait| {
            wait.sample = wait.sample.take().or_else(|| read_stack(wait.start));
            wait.sample.is_none()
        };
        for (_, wait) in
            self.open.extract_if(.., is_unreadable).filter(|(_, wait)| wait.switch_out.is_some())
        {
            wait.write(round.until, &mut round.records);
        }
    }

    /// The waits that are still open when the recording ends.
    pub fn finish(&mut self, time: u64) -> Vec<Captured> {
        let mut records = Vec::new();
        std::mem::take(&mut self.open)
            .into_values()
            .for_each(|wait| wait.write(time, &mut records));
        records
    }

    fn take(&mut self, captured: Captured, out: &mut Vec<Captured>) {
        let record = &captured.record;
        let is_switch = matches!(record.kind, kind::SWITCH | kind::SWITCH_CPU_WIDE);
        let ids_at = match record.kind {
            // After the header, the id and the ip.
            kind::SAMPLE => 24,
            _ => record.bytes.len() - TRAILER_SIZE,
        };
        let mut ids = Cursor::new(&record.bytes, NATIVE.big_endian).at(ids_at);
        let (pid, tid) = (ids.u32().unwrap_or(0), ids.u32().unwrap_or(0));
        let is_out = is_switch && record.misc & MISC_VARIANT != 0;
        // Whatever a thread does shows that it runs, but only a switch that it has waited.
        if let Some(wait) =
            self.open.remove(&tid).filter(|wait| wait.switch_out.is_some() || is_switch && !is_out)
        {
            wait.write(captured.time, out);
        }
        if is_out && !self.has_samples {
            let start = Stamp { pid, tid, time: captured.time, event: self.event };
            self.open.insert(tid, Wait { start, switch_out: Some(captured), sample: None });
        } else {
            out.push(captured);
        }
    }
}

impl Wait {
    /// The thread is known to have been off the CPU up to `until`.
    fn write(self, until: u64, out: &mut Vec<Captured>) {
        let sample = self.sample.filter(|(_, read)| *read <= until).map(|(sample, _)| sample);
        out.push(sample.unwrap_or_else(|| just_before(self.start).sample(0)));
        out.push(self.switch_out.unwrap_or_else(|| self.start.switch_out()));
    }
}

fn just_before(stamp: Stamp) -> Stamp {
    Stamp { time: stamp.time.saturating_sub(1), ..stamp }
}

/// `None` if the thread is not blocked, or we may not look.
fn read_stack(start: Stamp) -> Option<(Captured, u64)> {
    let process = Process::open(start.tid).ok()?;
    let (sp, pc) = process.blocked_at(start.tid)?;
    let stack = process.memory().ok()?.read(sp, STACK_SIZE);
    let sample = Captured {
        stack: stack.into(),
        sp_and_pc: Some([sp, pc]),
        ..just_before(start).sample(pc)
    };
    Some((sample, kernel::now()))
}
