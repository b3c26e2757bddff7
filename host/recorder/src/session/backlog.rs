//! Which samples are given up when the unwinder lags too far behind.
//!
//! The rings are drained in the order of their CPUs, so to drop what no longer fits would always hit
//! the last ones. Each sample of a pass has the same chance instead, wherever it comes from.

use super::pages::Pages;
use super::round::Captured;

/// The samples of one pass over the rings.
pub struct Intake<'a> {
    /// Each with its rank, which is `n` or more for one sample in 2 to the power of `n`.
    samples: Vec<(u32, Captured)>,
    /// With those that were dropped.
    pub offered_count: usize,
    size: usize,
    room: usize,
    /// How much of the room is kept free of pages.
    reserve: usize,
    keeps_pages: bool,
    /// Samples below this rank are dropped.
    least_rank: u32,
    random: &'a mut fastrand::Rng,
    /// By event.
    dropped: &'a mut [u64],
}

impl<'a> Intake<'a> {
    /// `backlog` of the `max_backlog` bytes are taken already.
    pub fn new(
        (backlog, max_backlog): (usize, usize),
        random: &'a mut fastrand::Rng,
        dropped: &'a mut [u64],
    ) -> Self {
        Self {
            samples: Vec::new(),
            offered_count: 0,
            size: 0,
            room: max_backlog.saturating_sub(backlog),
            reserve: max_backlog / 4,
            keeps_pages: true,
            least_rank: 0,
            random,
            dropped,
        }
    }

    pub fn add(&mut self, mut sample: Captured) {
        self.offered_count += 1;
        let rank = self.random.u64(..).trailing_zeros();
        if rank < self.least_rank {
            self.dropped[usize::from(sample.stamp.event)] += 1;
            return;
        }
        if !self.keeps_pages {
            sample.pages = Pages::default();
        }
        self.size += sample.size();
        self.samples.push((rank, sample));
        // A cut stack is better than a lost sample, and most pages are not needed.
        if self.keeps_pages && self.size + self.reserve > self.room {
            self.keeps_pages = false;
            for (_, sample) in &mut self.samples {
                sample.pages = Pages::default();
            }
            self.size = self.samples.iter().map(|(_, sample)| sample.size()).sum();
        }
        while self.size > self.room {
            self.drop_half();
        }
    }

    fn drop_half(&mut self) {
        self.least_rank += 1;
        for (_, sample) in self.samples.extract_if(.., |(rank, _)| *rank < self.least_rank) {
            self.size -= sample.size();
            self.dropped[usize::from(sample.stamp.event)] += 1;
        }
    }

    pub fn into_samples(self) -> impl Iterator<Item = Captured> + use<> {
        self.samples.into_iter().map(|(_, sample)| sample)
    }
}
