//! Finding who ended each wait.

use super::locate_frames;
use super::locations::Locations;
use crate::pipeline::Unwound;
use crate::profile::{Cost, IndexSet, StackTable, Waker, WakerKind};
use std::sync::{Arc, OnceLock};
use xunwind_engine::engine::Engine;
use xunwind_engine::stacks::waits::Wait;
use xunwind_model::stop::Stop;
use xunwind_model::switches::Wakeup;

/// In nanoseconds. A thread can be woken from another CPU while it is still leaving its own.
const EARLIEST_BEFORE_WAIT: u64 = 100_000;

/// The kernel's functions that run expired timers, and those that run other interrupts' handlers.
const TIMER_FUNCTIONS: [&str; 6] = [
    "hrtimer_wakeup",
    "__hrtimer_run_queues",
    "hrtimer_interrupt",
    "call_timer_fn",
    "__run_timers",
    "run_timer_softirq",
];
const HANDLER_FUNCTIONS: [&str; 3] = ["handle_irq_event", "smp_call_function", "irq_work"];

#[derive(Clone, PartialEq, Eq, Hash)]
struct WakerLabel {
    pid: u32,
    tid: u32,
    comm: Arc<str>,
    stop: Stop,
    is_in_interrupt: bool,
}

/// What one worker thread has seen. The frames are still the engine's sites.
#[derive(Default)]
pub struct CollectedWakeups {
    labels: IndexSet<WakerLabel>,
    /// The index of a label, then the sites, innermost first.
    pub stacks: StackTable,
    /// The woken thread, the time, and the number of the waker's stack.
    list: Vec<(u32, u64, u32)>,
    sequence: Vec<u32>,
}

impl CollectedWakeups {
    pub fn add(&mut self, Wakeup { tid, is_in_interrupt }: Wakeup, waker: &Unwound<'_>) {
        let Unwound { sample, task, stack } = waker;
        let (pid, comm, stop) = (task.pid, task.comm.clone(), stack.stop);
        let label = WakerLabel { pid, tid: task.tid, comm, stop, is_in_interrupt };
        let (kernel, user) = stack.frames.split_at(stack.kernel_depth);
        let frames = if is_in_interrupt { kernel } else { user };
        self.sequence.clear();
        self.sequence.push(self.labels.insert_full(label).0 as u32);
        self.sequence.extend(frames.iter().map(|frame| frame.site));
        let number = self.stacks.add(&self.sequence, Cost::default());
        self.list.push((tid, sample.time.unwrap_or(0), number));
    }
}

struct WakerStack {
    label: WakerLabel,
    locations: Box<[u32]>,
    /// Its number among the profile's wakers, once it has ended a wait.
    number: OnceLock<u32>,
}

/// The wake-ups of one recording, by the woken thread and then by time.
#[derive(Default)]
pub struct Wakeups(Vec<(u32, u64, Arc<WakerStack>)>);

impl Wakeups {
    /// `locations` has the location of each site.
    pub fn add(&mut self, collected: CollectedWakeups, locations: &[u32]) {
        let (ids, places) = locate_frames(collected.stacks, locations);
        let stacks = places.into_iter().map(|(place, _)| {
            let label = collected.labels[ids[place.start] as usize].clone();
            let locations = ids[place.start + 1..place.end].into();
            Arc::new(WakerStack { label, locations, number: OnceLock::new() })
        });
        let stacks: Vec<_> = stacks.collect();
        let wakeups = collected.list.into_iter();
        self.0
            .extend(wakeups.map(|(tid, time, stack)| (tid, time, stacks[stack as usize].clone())));
        self.0.sort_by_key(|&(tid, time, _)| (tid, time));
    }

    #[cfg(all(feature = "recorder", feature = "viewer"))]
    pub fn retain(&mut self, is_needed: impl Fn(u32, u64) -> bool) {
        self.0.retain(|&(tid, time, _)| is_needed(tid, time));
    }

    /// The number of the waker that ended a thread's wait.
    pub fn waker_of(&self, tid: u32, wait: &Wait, maker: &mut WakerMaker<'_>) -> Option<u32> {
        let later =
            self.0.partition_point(|&(other, time, _)| (other, time) <= (tid, wait.times.end));
        let (woken_tid, time, stack) = self.0[..later].last()?;
        let earliest = wait.times.start.saturating_sub(EARLIEST_BEFORE_WAIT).max(wait.ran_since);
        if wait.is_preempted || *woken_tid != tid || *time < earliest {
            return None;
        }
        Some(*stack.number.get_or_init(|| maker.add(stack)))
    }
}

/// Enters wakers in a profile.
pub struct WakerMaker<'a> {
    pub engine: &'a Engine,
    pub recording: u32,
    pub locations: &'a mut Locations,
    pub wakers: &'a mut IndexSet<Waker>,
}

impl WakerMaker<'_> {
    fn add(&mut self, WakerStack { label, locations, .. }: &WakerStack) -> u32 {
        let WakerLabel { pid, tid, ref comm, stop, is_in_interrupt } = *label;
        // A thread of which the recording says nothing is named after its id.
        let is_known = !locations.is_empty() || (!comm.starts_with(':') && tid != 0);
        let kind = match is_in_interrupt {
            true if self.is_timer(locations) => WakerKind::Timer,
            true => WakerKind::Interrupt,
            false if is_known => WakerKind::Thread { pid, tid, comm: comm.clone() },
            false => WakerKind::Unrecorded { pid, tid },
        };
        let mut own = Vec::new();
        if matches!(kind, WakerKind::Thread { .. }) && !locations.is_empty() {
            own.extend(locations);
            own.extend(stop.marker().map(|name| self.mark(&name)));
        }
        let mark = self.mark(&format!("[woken by {kind}]"));
        self.wakers.insert_full(Waker { kind, locations: own.into(), mark }).0 as u32
    }

    fn mark(&mut self, name: &str) -> u32 {
        self.locations.add_mark(self.engine, self.recording, name)
    }

    /// One interrupt may come during another, so the innermost handler decides.
    fn is_timer(&self, locations: &[u32]) -> bool {
        let is_handler = |name: &&str| {
            TIMER_FUNCTIONS.contains(name)
                || HANDLER_FUNCTIONS.iter().any(|part| name.contains(part))
        };
        let mut names = locations.iter().flat_map(|&location| self.locations.names_at(location));
        names.find(is_handler).is_some_and(|name| TIMER_FUNCTIONS.contains(&name))
    }
}
