//! Which thread holds the pthread mutex that another waits for.
//!
//! glibc's mutex starts with the futex word, a count and its owner's thread id, on every ABI.

use super::{Inspection, Thread, only};
use foldhash::{HashMap, HashSet};

/// The futex word of a mutex that is locked and has waiters.
const CONTENDED: u64 = 2;
const OWNER_OFFSET: u64 = 8;
/// The system call lies at most this many frames inside the function that locks.
const MAX_WAITING_FRAMES: usize = 6;

/// The thread that holds the mutex for which `thread` waits, if it does wait for one.
pub fn owner(inspection: &Inspection<'_>, thread: &Thread) -> Option<u32> {
    let locks = |name: &str| {
        let name = name.trim_start_matches("__GI_").trim_start_matches('_');
        let rest = name.strip_prefix("pthread_mutex_").unwrap_or_default();
        ["lock", "timedlock", "clocklock", "cond_lock"].iter().any(|verb| rest.starts_with(verb))
    };
    let frames = thread.stack.frames.iter().take(MAX_WAITING_FRAMES);
    let locking = frames
        .clone()
        .position(|frame| inspection.name_of(frame).is_some_and(|name| locks(&name)))?;
    // A thread in that function itself may have the mutex already.
    if locking == 0 {
        return None;
    }
    let memory = inspection.memory(thread);
    let owner_of = |mutex: u64| {
        let is_contended = mutex.is_multiple_of(4) && memory.integer(mutex, 4)? == CONTENDED;
        let owner =
            memory.integer(mutex.wrapping_add(OWNER_OFFSET), 4).filter(|_| is_contended)? as u32;
        inspection.snapshot.threads.iter().any(|thread| thread.tid == owner).then_some(owner)
    };
    // The futex call's first argument is the mutex. Where its register has been overwritten by the
    // result, the C library has kept the address in another.
    let first_argument = inspection.snapshot.abi.sheet.calls.arguments.first();
    let argument = first_argument.and_then(|&column| inspection.registers(thread, 0)?.get(column));
    if let Some(owner) = argument.and_then(owner_of) {
        return Some(owner);
    }
    let values = inspection.register_values(thread, 0..=locking);
    // The caller's registers may point to other mutexes, such as those that it holds.
    let of_caller = inspection.register_values(thread, [locking + 1].into_iter());
    let of_library = values.iter().copied().filter(|value| !of_caller.contains(value));
    only(of_library.filter_map(owner_of))
        .or_else(|| only(values.iter().copied().filter_map(owner_of)))
}

/// The cycles of threads that wait for each other.
pub fn deadlocks(threads: &[Thread]) -> Vec<Vec<u32>> {
    let owners: HashMap<_, _> =
        threads.iter().filter_map(|thread| Some((thread.task.tid, thread.waits_for?))).collect();
    let (mut seen, mut cycles) = (HashSet::default(), Vec::new());
    for thread in threads {
        let chain = std::iter::successors(Some(thread.task.tid), |tid| owners.get(tid).copied());
        let path: Vec<_> = chain.take_while(|&tid| seen.insert(tid)).collect();
        let next = path.last().and_then(|last| owners.get(last));
        if let Some(start) = path.iter().position(|tid| Some(tid) == next) {
            cycles.push(path[start..].to_vec());
        }
    }
    cycles
}
