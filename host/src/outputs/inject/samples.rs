//! Rewriting records.

use super::counters::Counters;
use crate::pipeline::{RecordVisitor, Unwound};
use xunwind_engine::engine::Engine;
use xunwind_formats::perf::SampleRecord;
use xunwind_formats::perf::encode::ByteOrder;
use xunwind_formats::perf::event::field;
use xunwind_formats::perf::extension;
use xunwind_formats::perf::metadata::Metadata;
use xunwind_formats::perf::record::{HEADER_SIZE, Record, kind};
use xunwind_formats::perf_data::ChainWriter;

/// simpleperf's records of failed unwinds hold stack dumps, and so may the pieces of split records.
const SIMPLEPERF_WITH_STACKS: [u32; 3] = [32772, 32773, 32776];

pub struct Rewriter<'a> {
    engine: &'a Engine,
    metadata: &'a Metadata,
    order: ByteOrder,
    chains: ChainWriter,
    counters: Counters,
    last_sample: Option<WrittenSample>,
}

#[derive(Clone, Copy)]
struct WrittenSample {
    /// The address of the record that it was read from.
    source: usize,
    /// Where it starts in the batch's output.
    start: usize,
}

impl RecordVisitor for Rewriter<'_> {
    const NEEDS_OTHER_RECORDS: bool = true;

    fn sample(&mut self, unwound: &Unwound<'_>, perf: SampleRecord<'_>, out: &mut Vec<u8>) {
        self.start_batch_if_new(out);
        let SampleRecord { record, fields, .. } = perf;
        let source = record.bytes.as_ptr().addr();
        let layout = &self.metadata.events[usize::from(record.event)];
        // A group's record is visited once for each member.
        let start = match self.last_sample {
            Some(last) if last.source == source => last.start,
            _ => {
                let start = out.len();
                if layout.has(field::STACK_USER) {
                    self.chains.write(self.engine, (record, fields), unwound.stack, out);
                } else {
                    out.extend_from_slice(&record.bytes);
                }
                start
            }
        };
        self.last_sample = Some(WrittenSample { source, start });
        if layout.has(field::READ) {
            self.counters.update(perf, layout, self.order, &mut out[start..]);
        }
    }

    fn other_record(&mut self, record: &Record, out: &mut Vec<u8>) {
        self.start_batch_if_new(out);
        // The new header replaces the first three, and each batch makes a round of its own.
        let remade =
            [kind::HEADER_ATTR, kind::HEADER_FEATURE, kind::TRACING_DATA, kind::FINISHED_ROUND];
        let is_stored_file = extension::piece_in(record, self.order.big_endian).is_some();
        if !is_stored_file
            && !remade.contains(&record.kind)
            && !SIMPLEPERF_WITH_STACKS.contains(&record.kind)
        {
            out.extend_from_slice(&record.bytes);
        }
    }
}

impl<'a> Rewriter<'a> {
    pub fn new(engine: &'a Engine, metadata: &'a Metadata) -> Self {
        let order = ByteOrder { big_endian: metadata.big_endian };
        Self {
            engine,
            metadata,
            order,
            chains: ChainWriter::new(order),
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
}
