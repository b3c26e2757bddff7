//! Counting the records that were lost.

use super::counters::Counts;
use super::plan::Plan;
use xunwind_capture::system::attr::format;
use xunwind_engine::processes::Lost;

/// All counts are since the start.
pub struct Losses {
    /// By event, the samples for which our backlog had no room.
    pub dropped_samples: Vec<u64>,
    /// By the kernel's `LOST` records. Those of samples take in the BPF program's pages too.
    pub in_sample_rings: u64,
    pub in_tracking_rings: u64,
    /// Whether each event counts its own, which is exact and needs no later record.
    are_counted_by_events: bool,
    reported: Lost,
    /// What [`Self::seen`] was at the last report.
    seen_when_reported: u64,
}

impl Losses {
    pub fn new(plan: &Plan) -> Self {
        Self {
            dropped_samples: vec![0; plan.events.len()],
            in_sample_rings: 0,
            in_tracking_rings: 0,
            are_counted_by_events: plan.tracking.read_format & format::LOST != 0,
            reported: Lost::default(),
            seen_when_reported: 0,
        }
    }

    fn seen(&self) -> u64 {
        self.dropped_samples.iter().sum::<u64>() + self.in_sample_rings + self.in_tracking_rings
    }

    pub fn has_unreported(&self) -> bool {
        self.seen() > self.seen_when_reported
    }

    /// Also makes each count's `lost` the number of its event's samples that we never saw.
    pub fn take_unreported(&mut self, counts: &mut Counts) -> Lost {
        if !self.are_counted_by_events {
            // A ring does not tell whose they were, and the first event has the most in most runs.
            counts.sampling[0].lost = self.in_sample_rings;
        }
        for (count, dropped) in counts.sampling.iter_mut().zip(&self.dropped_samples) {
            count.lost += dropped;
        }
        let total = Lost {
            samples: counts.sampling.iter().map(|count| count.lost).sum(),
            records: counts.tracking.lost.max(self.in_tracking_rings),
        };
        self.seen_when_reported = self.seen();
        let before = std::mem::replace(&mut self.reported, total);
        Lost {
            samples: total.samples.saturating_sub(before.samples),
            records: total.records.saturating_sub(before.records),
        }
    }
}
