//! Threads that share the work of a round, on a machine with many CPUs.

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use xunwind_engine::engine::THREAD_STACK_SIZE;

/// At the default rate, this many CPUs keep a thread busy for a small part of its time.
const CPUS_PER_THREAD: usize = 16;
const MAX_THREADS: usize = 8;
/// Fewer samples than this are not worth waking the threads.
const LEAST_SHARED_COUNT: usize = 128;

/// Each thread has a `State` of its own.
pub struct Workers<State> {
    /// `None` if the caller does all the work.
    pool: Option<ThreadPool>,
    pub states: Vec<State>,
}

impl<State: Send> Workers<State> {
    /// Each thread calls `prepare` when it starts.
    pub fn new(
        name: &'static str,
        cpu_count: usize,
        prepare: fn(),
        new_state: impl FnMut() -> State,
    ) -> Self {
        let count = (cpu_count / CPUS_PER_THREAD).min(MAX_THREADS);
        let start = || {
            let builder = ThreadPoolBuilder::new().num_threads(count).stack_size(THREAD_STACK_SIZE);
            let pool = builder.thread_name(|_| name.into()).start_handler(move |_| prepare());
            pool.build().inspect_err(|error| log::debug!("no threads for {name}: {error}")).ok()
        };
        let pool = if count > 1 { start() } else { None };
        Self { pool, states: std::iter::repeat_with(new_state).take(count.max(1)).collect() }
    }

    /// Calls `work` on each item. `sample_count` is about how many samples they have in all.
    pub fn for_each<Item: Send>(
        &mut self,
        items: &mut [Item],
        sample_count: usize,
        work: impl Fn(&mut State, &mut Item) + Sync,
    ) {
        let work_through = |(items, state): (&mut [Item], &mut State)| {
            for item in items {
                work(state, item);
            }
        };
        match self.pool.as_ref().filter(|_| sample_count >= LEAST_SHARED_COUNT) {
            Some(pool) => {
                let size = items.len().div_ceil(self.states.len()).max(1);
                let parts = items.par_chunks_mut(size).zip(&mut self.states);
                pool.install(|| parts.with_max_len(1).for_each(work_through));
            }
            None => work_through((items, &mut self.states[0])),
        }
    }
}
