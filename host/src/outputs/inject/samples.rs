//! Rewriting records.

use super::Order;
use super::counters::Counters;
use crate::engine::Engine;
use crate::pipeline::{Unwound, Visitor};
use crate::sources::Mode;
use crate::sources::perf::SampleRecord;
use crate::sources::perf::event::field;
use crate::sources::perf::metadata::Metadata;
use crate::sources::perf::record::{HEADER_SIZE, Record, kind};
use crate::sources::perf::sample::{Sample, marker};
use crate::unwind::CallStack;

/// simpleperf's records of failed unwinds hold stack dumps, and so may the pieces of split records.
const SIMPLEPERF_WITH_STACKS: [u32; 3] = [32772, 32773, 32776];

pub struct Rewriter<'a> {
    engine: &'a Engine,
    metadata: &'a Metadata,
    order: Order,
    chain: Vec<u64>,
    counters: Counters,
    /// Where the batch's last sample was read, and where it was written.
    last_sample: Option<(usize, usize)>,
}

impl Visitor for Rewriter<'_> {
    const NEEDS_OTHER_RECORDS: bool = true;

    fn sample(&mut self, unwound: &Unwound<'_>, out: &mut Vec<u8>) {
        self.start_batch_if_new(out);
        let Some(perf @ SampleRecord { record, .. }) = unwound.perf else { return };
        let source = record.bytes.as_ptr().addr();
        let layout = &self.metadata.events[usize::from(record.event)];
        // A group's record is visited once for each member.
        let written = self.last_sample.filter(|(last, _)| *last == source);
        let start = written.map_or(out.len(), |(_, start)| start);
        match written {
            Some(_) => {}
            None if layout.has(field::STACK_USER) => self.rewrite(perf, unwound.stack, out),
            None => out.extend_from_slice(&record.bytes),
        }
        self.last_sample = Some((source, start));
        if layout.has(field::READ) {
            self.counters.update(perf, layout, self.order, &mut out[start..]);
        }
    }

    fn perf_record(&mut self, record: &Record, out: &mut Vec<u8>) {
        self.start_batch_if_new(out);
        // The header says what the first three did, and the rounds are new.
        let remade =
            [kind::HEADER_ATTR, kind::HEADER_FEATURE, kind::TRACING_DATA, kind::FINISHED_ROUND];
        if !remade.contains(&record.kind) && !SIMPLEPERF_WITH_STACKS.contains(&record.kind) {
            out.extend_from_slice(&record.bytes);
        }
    }
}

impl<'a> Rewriter<'a> {
    pub fn new(engine: &'a Engine, metadata: &'a Metadata) -> Self {
        let order = Order { big_endian: metadata.big_endian };
        Self {
            engine,
            metadata,
            order,
            chain: Vec::new(),
            counters: Counters::default(),
            last_sample: None,
        }
    }

    /// Records are in time order now, so each batch can be a round, and perf need not queue them all.
    fn start_batch_if_new(&mut self, out: &mut Vec<u8>) {
        if out.is_empty() {
            self.last_sample = None;
            out.extend(self.order.record_header(kind::FINISHED_ROUND, 0, HEADER_SIZE as u16));
        }
    }

    fn rewrite(&mut self, perf: SampleRecord<'_>, stack: &CallStack, out: &mut Vec<u8>) {
        let SampleRecord { record, fields: sample, .. } = perf;
        let (chain, state) = (&sample.chain_span, &sample.user_state_span);
        let before = &record.bytes[HEADER_SIZE..chain.start];
        let between = &record.bytes[chain.end..state.start];
        let after = &record.bytes[state.end..];
        let fixed_size = HEADER_SIZE + before.len() + 8 + between.len() + after.len();
        self.make_chain(sample, stack);
        self.chain.truncate(usize::from(u16::MAX).saturating_sub(fixed_size) / 8);
        let size = (fixed_size + 8 * self.chain.len()) as u16;
        out.extend(self.order.record_header(kind::SAMPLE, record.misc, size));
        out.extend(before);
        out.extend(self.order.u64(self.chain.len() as u64));
        self.chain.iter().for_each(|&entry| out.extend(self.order.u64(entry)));
        out.extend(between);
        out.extend(after);
    }

    fn make_chain(&mut self, sample: &Sample<'_>, stack: &CallStack) {
        let (kernel, user) = stack.frames.split_at(stack.kernel_depth);
        // What comes before the user part is kept with its markers, which tell a guest from the host.
        let is_before_user = |entry: &u64| ![marker::USER, marker::USER_DEFERRED].contains(entry);
        let mut room = kernel.len();
        let fits = |&entry: &u64| {
            let fits = room > 0;
            room -= usize::from(fits && (1..marker::FIRST).contains(&entry));
            fits
        };
        self.chain.clear();
        self.chain.extend(sample.chain.iter().take_while(is_before_user).take_while(fits));
        if room > 0 && sample.mode == Mode::Kernel {
            self.chain.clear();
            self.chain.push(marker::KERNEL);
            self.chain.extend(kernel.iter().map(|frame| frame.address.0));
        }
        self.chain.extend(user.first().map(|_| marker::USER));
        // perf looks an entry up as it is, so a caller's must lie inside its call.
        let shown = user.iter().map(|frame| self.engine.shown_address(frame));
        self.chain.extend(shown);
    }
}
