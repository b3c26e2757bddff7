//! The running totals in the samples of a group.
//!
//! A reader takes each member's period from the increase of its total. If a filter drops a sample
//! or a member, the totals must leave it out too, or the next sample would take its weight.

use foldhash::HashMap;
use xunwind_formats::perf::SampleRecord;
use xunwind_formats::perf::encode::ByteOrder;
use xunwind_formats::perf::event::{Event, field, flag};
use xunwind_formats::perf::record::HEADER_SIZE;
use xunwind_formats::perf::sample::ReadFormat;

/// The totals by id, and by thread where each thread has its own count.
#[derive(Default)]
pub struct Counters(HashMap<(u64, u32), u64>);

impl Counters {
    /// Adds the period of the member that is visited, and puts every total into `record`.
    pub fn update(
        &mut self,
        perf: SampleRecord<'_>,
        layout: &Event,
        order: ByteOrder,
        record: &mut [u8],
    ) {
        use field::{ADDR, CPU, ID, IDENTIFIER, IP, PERIOD, STREAM_ID, TID, TIME};
        let SampleRecord { fields: sample, event, .. } = perf;
        let format = ReadFormat::of(layout);
        let earlier = IDENTIFIER | IP | TID | TIME | ADDR | ID | STREAM_ID | CPU | PERIOD;
        let mut place = HEADER_SIZE + layout.size_of(earlier);
        if format.is_group {
            // The count of members and the times come before the first total.
            place += 8 * (1 + usize::from(format.time_count));
        }
        let counter_size = 8 * (1 + usize::from(format.has_id) + usize::from(format.has_lost));
        let thread = if layout.has_flag(flag::INHERIT) { sample.tid } else { 0 };
        sample.for_each_counter(layout, |id, _| {
            let total = self.0.entry((id, thread)).or_default();
            if event.ids.contains(&id) {
                *total = total.wrapping_add(sample.period);
            }
            record[place..][..8].copy_from_slice(&order.u64(*total));
            place += counter_size;
        });
    }
}
