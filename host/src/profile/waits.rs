//! What a wait's stack says: the call that blocked, what kind of call that is, and who ended it.

use super::{FrameFilter, FrameKind, Location, Profile, Stack};
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

/// Who ended some waits.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Waker {
    pub kind: WakerKind,
    /// A thread's own stack, innermost first.
    pub locations: Box<[u32]>,
    /// The location of the frame that names the waker, and joins its stack to the wait's.
    pub mark: u32,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum WakerKind {
    Thread { pid: u32, tid: u32, comm: Arc<str> },
    Unrecorded { pid: u32, tid: u32 },
    Timer,
    Interrupt,
}

impl fmt::Display for WakerKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Thread { comm, .. } => comm,
            Self::Unrecorded { .. } => "an unrecorded process",
            Self::Timer => "a timer",
            Self::Interrupt => "an interrupt",
        })
    }
}

/// What the names of a location's functions tell about a wait that passes through it.
#[derive(Clone, Copy, Default)]
pub struct Traits {
    is_kernel: bool,
    is_system_call: bool,
    is_page_fault: bool,
    is_scheduler: bool,
    waits_for_disk: bool,
    takes_lock: bool,
    /// Queues of work wait on these, also behind functions that are named after locks.
    waits_for_condition: bool,
    waits_for_events: bool,
}

impl Traits {
    fn of(profile: &Profile, location: &Location) -> Self {
        let frames = profile.frames_at(location);
        let names = || frames.iter().map(|frame| &*profile.functions[frame.function as usize].name);
        let has = |parts: &[&str]| names().any(|name| parts.iter().any(|part| name.contains(part)));
        let is_kernel = frames.iter().any(|frame| frame.kind == FrameKind::Kernel);
        Self {
            is_kernel,
            is_system_call: is_kernel && names().any(is_system_call),
            is_page_fault: is_kernel && has(&["page_fault"]),
            is_scheduler: is_kernel && has(&["sched", "perf_", "finish_task_switch"]),
            waits_for_disk: is_kernel && has(&["io_schedule", "fsync", "fdatasync"]),
            takes_lock: !is_kernel && names().any(is_named_after_lock),
            waits_for_condition: has(&[
                "cond_wait",
                "cond_timedwait",
                "cond_clockwait",
                "Condvar",
                // CPython builds these of the locks that its programs use too.
                "Condition.wait",
                "SimpleQueue",
                "_wait_for_tstate_lock",
            ]) || names().any(|name| name == PYTHON_POOL_WORKER),
            waits_for_events: has(&["poll", "select", "accept", "io_uring_enter"]),
        }
    }
}

/// The function in which the threads of `concurrent.futures` wait for work.
const PYTHON_POOL_WORKER: &str = "_worker";

/// Every kernel has `sys_NAME` in a system call's name, after prefixes of its own.
fn is_system_call(name: &str) -> bool {
    let is_named_so =
        name.starts_with("sys_") || name.starts_with("ksys_") || name.contains("_sys_");
    is_named_so && !name.contains("sys_call")
}

/// Such as `pthread_mutex_lock` or `LWLockAcquire`, but not `clock_nanosleep` or `block_on`.
fn is_named_after_lock(name: &str) -> bool {
    let starts_word = |(index, _): (usize, &str)| {
        name[..index].ends_with("rd")
            || name[..index].ends_with("wr")
            || !name[..index].ends_with(char::is_alphabetic)
    };
    name == "flock" || name.contains("Lock") || name.match_indices("lock").any(starts_word)
}

impl Profile {
    fn traits_of(&self, locations: &[u32]) -> impl Iterator<Item = Traits> + Clone {
        let of_all = || self.locations.iter().map(|location| Traits::of(self, location)).collect();
        let traits = self.wait_traits.get_or_init(of_all);
        locations.iter().map(|&location| traits[location as usize])
    }

    /// The locations that a filter shows of a stack, innermost first.
    #[inline]
    pub(super) fn shown_locations(&self, stack: &Stack, filter: &FrameFilter) -> Cow<'_, [u32]> {
        let mut own = self.locations_of(stack);
        if !self.metrics[usize::from(stack.metric)].kind.is_from_switches() {
            return own.into();
        }
        if !filter.shows_scheduler {
            own = self.out_from_blocking_call(own);
        }
        match self.waker_of(stack).filter(|_| filter.shows_wakers) {
            Some(waker) => [&waker.locations[..], &[waker.mark], own].concat().into(),
            None => own.into(),
        }
    }

    pub fn waker_of(&self, stack: &Stack) -> Option<&Waker> {
        Some(&self.wakers[stack.waker? as usize])
    }

    /// Leaves out the frames inside the page fault or the system call. Without either, the program's
    /// own innermost frame is the call. A kernel thread only loses the scheduler.
    fn out_from_blocking_call<'a>(&self, locations: &'a [u32]) -> &'a [u32] {
        let kernel = || self.traits_of(locations).take_while(|traits| traits.is_kernel).enumerate();
        let depth = kernel().count();
        let page_fault = kernel().find(|(_, traits)| traits.is_page_fault);
        let system_call = || kernel().filter(|(_, traits)| traits.is_system_call).last();
        let start = match page_fault.or_else(system_call) {
            Some((index, _)) => index,
            None if depth < locations.len() => depth,
            None => kernel().find(|(_, traits)| !traits.is_scheduler).map_or(0, |(index, _)| index),
        };
        &locations[start..]
    }

    /// Whether a wait is for a lock or for the disk. Its thread then has work that it cannot do.
    pub(super) fn is_held_up(&self, stack: &Stack) -> bool {
        let traits = || self.traits_of(self.locations_of(stack));
        let waits_for_lock = traits().any(|traits| traits.takes_lock)
            && !traits().any(|traits| traits.waits_for_condition);
        waits_for_lock || traits().any(|traits| traits.waits_for_disk || traits.is_page_fault)
    }

    /// Whether a wait is in `epoll_wait` or its like. The C library may have a frame of its own
    /// inside that function.
    pub(super) fn waits_for_events(&self, stack: &Stack) -> bool {
        let call = self.out_from_blocking_call(self.locations_of(stack));
        let is_in_kernel = self.traits_of(call).next().is_some_and(|traits| traits.is_kernel);
        self.traits_of(call)
            .take(if is_in_kernel { 1 } else { 3 })
            .any(|traits| traits.waits_for_events)
    }

    /// Tells where a program waits. The same call can leave the CPU at several places in the kernel,
    /// and a compiler may have made several copies of it.
    pub(super) fn user_functions_of(&self, stack: &Stack) -> Vec<u32> {
        let locations = self.locations_of(stack).iter();
        let frames =
            locations.flat_map(|&location| self.frames_at(&self.locations[location as usize]));
        frames.filter(|frame| frame.kind != FrameKind::Kernel).map(|frame| frame.function).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn system_calls_and_locks_are_known_by_their_names() {
        for name in
            ["__x64_sys_futex", "__arm64_sys_read", "sys_poll", "ksys_read", "__se_sys_wait4"]
        {
            assert!(is_system_call(name), "{name}");
        }
        for name in ["x64_sys_call", "do_syscall_64", "sysvec_apic_timer_interrupt"] {
            assert!(!is_system_call(name), "{name}");
        }
        for name in
            ["pthread_mutex_lock", "pthread_rwlock_rdlock", "LWLockAcquire", "std::mutex::lock"]
        {
            assert!(is_named_after_lock(name), "{name}");
        }
        for name in ["clock_nanosleep", "block_on", "ReadBlock", "pthread_mutex_unlock"] {
            assert!(!is_named_after_lock(name), "{name}");
        }
    }
}
