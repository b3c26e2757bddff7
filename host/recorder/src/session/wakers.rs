//! Recording who ends each wait, through the tracepoint `sched:sched_waking`.
//!
//! It fires in the context of the waker. A recorded thread's own events take its stack. Events on
//! whole CPUs see the other wakers, and take no memory of any process. All wake-ups that concern no
//! recorded thread are dropped here.
//!
//! Some kernels also give the sample to the events of the thread that is woken, so one wake-up may
//! come several times, and with the stack of a process that is not recorded.

use super::counters::CPU_WIDE;
use super::kernel::Kernel;
use super::plan::{Part, PlannedEvent};
use super::round::{Captured, Round, SampleKind};
use super::synthesize;
use super::tracefs::Tracefs;
use anyhow::{Context, Result};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use xunwind_capture::system::System;
use xunwind_capture::system::attr::{Attr, NATIVE, pmu};
use xunwind_formats::perf::event::{Event, field, flag};
use xunwind_formats::perf::record::kind;
use xunwind_formats::perf::sample::{NO_TASK, Sample};
use xunwind_formats::perf::wakeups::{INTERRUPT_FLAGS, OWN_EVENT_NAME, WakeupFields};
use xunwind_model::wire::Cursor;

/// A dump takes its full size in the ring, and a tracepoint cannot run the BPF program that keeps
/// the other events' dumps small.
const DUMP_SIZE: u32 = 16 << 10;
/// This many of the kernel's frames tell a timer from another interrupt.
const INTERRUPT_FRAMES: u16 = 12;
/// The inode of the first pid namespace, which is the same on every kernel.
const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

/// Fails if we may not use tracepoints.
pub fn plan(system: &dyn System, kernel: &Kernel, tracefs: &mut Tracefs) -> Result<PlannedEvent> {
    let mut attr = Attr::new(pmu::TRACEPOINT, tracefs.add("sched", "sched_waking")?);
    attr.sample_type |= field::IP | field::PERIOD | field::CALLCHAIN | field::RAW;
    attr.sample_type |= field::REGS_USER | field::STACK_USER;
    (attr.register_mask, attr.dump_size) = (kernel.register_mask, DUMP_SIZE);
    (attr.period_or_frequency, attr.read_format) = (1, kernel.read_format);
    let attr = attr.with(&[flag::EXCLUDE_CALLCHAIN_USER]);
    system.try_event(&attr, *kernel.online_cpus.first().context("no CPU is online")?)?;

    // A thread is known by its own stack, and an interrupt by the kernel's. Each costs microseconds,
    // so no sample has both.
    let in_interrupt = format!("common_flags & {INTERRUPT_FLAGS}");
    let in_thread = format!("!({in_interrupt})");
    let with_stack = attr.with(&[flag::EXCLUDE_CALLCHAIN_KERNEL]);
    let with_ids_only = Attr { dump_size: 0, ..with_stack };
    let with_kernel_frames = Attr { dump_size: 0, max_stack: INTERRUPT_FRAMES, ..attr };
    let cpu_wide =
        |attr, filter| Part { filter: Some(filter), is_cpu_wide: true, ..Part::new(attr, None) };
    let mut parts = vec![
        Part { filter: Some(in_thread.clone()), ..Part::new(with_stack, None) },
        cpu_wide(with_ids_only, in_thread),
        cpu_wide(with_kernel_frames, in_interrupt),
    ];
    if is_in_pid_namespace(system) {
        let config = [tracefs.add("sched", "sched_switch")?, 0, 0];
        parts.push(Part::new(Attr { config, ..with_ids_only }, None));
    }
    Ok(PlannedEvent { name: OWN_EVENT_NAME.into(), attr, parts, usual_shortfall: None })
}

fn is_in_pid_namespace(system: &dyn System) -> bool {
    let namespace = system.procfs().join("self/ns/pid").metadata();
    namespace.is_ok_and(|namespace| namespace.ino() != FIRST_PID_NAMESPACE)
}

pub struct Wakers {
    /// The event's index in the recording.
    pub index: u16,
    event: Event,
    fields: WakeupFields,
    /// The threads whose wake-up has been kept, and that have not been switched since.
    woken: HashSet<u32>,
    /// An exiting thread wakes those who wait for it after its own events have been closed.
    exiting: HashSet<u32>,
    /// In a pid namespace, our id of each thread by the one that tracepoints give it. A sample of
    /// `sched_switch` has both, and comes before each wait.
    own_tids: Option<HashMap<u32, u32>>,
}

impl Wakers {
    /// `None` if the recording has no wakers.
    pub fn new(system: &dyn System, events: &[Event]) -> Option<Self> {
        let index = events.iter().position(Event::is_for_wakers)?;
        Some(Self {
            index: index as u16,
            event: events[index].clone(),
            fields: events[index].wakeup?,
            woken: HashSet::default(),
            exiting: HashSet::default(),
            own_tids: is_in_pid_namespace(system).then(HashMap::default),
        })
    }

    /// Leaves one sample for each wake-up of a recorded thread.
    pub fn complete(&mut self, round: &mut Round, is_recorded: impl Fn(u32) -> bool) {
        round.records.retain_mut(|captured| match captured.record.kind {
            kind::SAMPLE if captured.stamp.event == self.index => {
                self.keeps(captured, &is_recorded)
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE | kind::EXIT => {
                self.woken.remove(&captured.stamp.tid);
                if captured.record.kind == kind::EXIT {
                    self.exiting.insert(captured.stamp.tid);
                }
                true
            }
            _ => true,
        });
        self.exiting.retain(|&tid| is_recorded(tid));
        if round.counts.is_some() {
            self.woken.retain(|&tid| is_recorded(tid));
            if let Some(own_tids) = &mut self.own_tids {
                own_tids.retain(|_, tid| is_recorded(*tid));
            }
        }
    }

    fn keeps(&mut self, captured: &mut Captured, is_recorded: impl Fn(u32) -> bool) -> bool {
        let Some(sample) = Sample::parse(&captured.record, &self.event, NATIVE.big_endian) else {
            return false;
        };
        let raw = Cursor::new(sample.raw, NATIVE.big_endian);
        // The raw data follows the call chain and its own size.
        let raw_start = sample.chain_span.end + size_of::<u32>();
        let tracepoint = raw.at(0).u16().map(u64::from);
        if tracepoint != Some(self.event.config) {
            let outer_tid = raw.at(self.fields.running_tid).u32();
            if let Some((own_tids, outer_tid)) = self.own_tids.as_mut().zip(outer_tid) {
                own_tids.insert(outer_tid, captured.stamp.tid);
            }
            return false;
        }
        let Some(wakeup) = self.fields.read(raw) else { return false };
        let woken_tid = match &self.own_tids {
            Some(own_tids) => own_tids.get(&wakeup.tid).copied().unwrap_or(NO_TASK),
            None => wakeup.tid,
        };
        let has_own_events =
            is_recorded(captured.stamp.tid) && !self.exiting.contains(&captured.stamp.tid);
        let has_own_sample = !wakeup.is_in_interrupt && has_own_events;
        let is_redundant = has_own_sample && captured.attached_tid == CPU_WIDE;
        if is_redundant || !is_recorded(woken_tid) || !self.woken.insert(woken_tid) {
            return false;
        }

        if wakeup.is_in_interrupt {
            synthesize::set_task(captured, NO_TASK, NO_TASK);
        }
        if !has_own_sample {
            (captured.kind, captured.stack) = (SampleKind::KernelOnly, Bytes::new());
        }
        if wakeup.is_in_interrupt || self.own_tids.is_some() {
            let WakeupFields { running_tid, woken_tid: woken_offset, .. } = self.fields;
            for (offset, tid) in [(running_tid, captured.stamp.tid), (woken_offset, woken_tid)] {
                synthesize::patch(&mut captured.record, raw_start + offset, &NATIVE.u32(tid));
            }
        }
        true
    }
}
