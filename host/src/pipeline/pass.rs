//! One pass over an input's samples, a batch at a time. The commands take batches on every core,
//! and the library takes them on its caller's thread.

use super::{
    Analysis, RecordingSource, Source, Summary, Tally, Unwound, Visitor, Worker, recording,
};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use xunwind_engine::engine::Engine;
use xunwind_formats::perf::{Batch, BatchSample, OtherRecord};
use xunwind_model::switches::Wakeup;

/// What a pass shows its batches to: any [`Visitor`], or the adapter that gives records to the
/// writers of perf's formats. The constants are those of [`Visitor`].
pub trait BatchVisitor {
    const NEEDS_STACKS: bool;
    const NEEDS_OTHER_RECORDS: bool;
    const NEEDS_SWITCHES: bool;
    const NEEDS_SYMBOLS: bool;

    /// `origin` is `None` if the source is no recording.
    fn visit_sample(
        &mut self,
        unwound: &Unwound<'_>,
        origin: Option<&BatchSample<'_>>,
        out: &mut Vec<u8>,
    );

    fn visit_other(&mut self, other: &OtherRecord<'_>, out: &mut Vec<u8>);

    fn visit_wakeup(&mut self, _wakeup: Wakeup, _waker: &Unwound<'_>) {}

    fn finish_batch(&mut self);
}

impl<V: Visitor> BatchVisitor for V {
    const NEEDS_STACKS: bool = <V as Visitor>::NEEDS_STACKS;
    const NEEDS_OTHER_RECORDS: bool = <V as Visitor>::NEEDS_CHANGES;
    const NEEDS_SWITCHES: bool = <V as Visitor>::NEEDS_SWITCHES;
    const NEEDS_SYMBOLS: bool = <V as Visitor>::NEEDS_SYMBOLS;

    #[inline]
    fn visit_sample(
        &mut self,
        unwound: &Unwound<'_>,
        _: Option<&BatchSample<'_>>,
        out: &mut Vec<u8>,
    ) {
        self.sample(unwound, out);
    }

    fn visit_other(&mut self, other: &OtherRecord<'_>, _: &mut Vec<u8>) {
        if let Some(change) = other.change() {
            self.change(&change);
        }
    }

    fn visit_wakeup(&mut self, wakeup: Wakeup, waker: &Unwound<'_>) {
        self.wakeup(wakeup, waker);
    }

    fn finish_batch(&mut self) {
        self.end_batch();
    }
}

/// How far a pass has come. The threads that take part in it share this.
pub struct Pass {
    batches_taken: AtomicU64,
    /// How many of the engine's modules with frames have had their symbols opened.
    modules_prepared: Mutex<usize>,
}

impl Pass {
    /// Tells the source what visitors of type `V` need.
    pub fn start<V: BatchVisitor>(analysis: &Analysis) -> Self {
        if let Source::Recording(recording) = &analysis.source {
            let mut sequencer = recording.sequencer.lock();
            sequencer.keeps_other_records = V::NEEDS_OTHER_RECORDS;
            if V::NEEDS_SWITCHES {
                sequencer.keep_switches();
            }
        }
        Self { batches_taken: AtomicU64::new(0), modules_prepared: Mutex::new(0) }
    }

    /// Unwinds the next batch and shows it to `visitor`. Returns the batch's number, or `None` at
    /// the input's end. A snapshot is a single batch.
    pub fn visit_next_batch<V: BatchVisitor>(
        &self,
        analysis: &Analysis,
        worker: &mut Worker,
        visitor: &mut V,
        out: &mut Vec<u8>,
    ) -> Option<u64> {
        let engine = &analysis.engine;
        let number;
        match &analysis.source {
            Source::Recording(recording) => {
                let Worker { batch, unwinder } = worker;
                number = self.take_batch(analysis, recording, batch)?;
                batch.fault_in_upcoming();
                // The kernel takes long to list its symbols. One thread starts on that at once, and
                // the others open the debug information meanwhile rather than wait for it.
                if V::NEEDS_SYMBOLS && unwinder.tally.samples == 0 {
                    recording::find_kernel(engine, batch, unwinder);
                    self.prepare_new_modules(engine);
                    recording::find_modules(engine, batch, unwinder);
                    self.prepare_new_modules(engine);
                }
                recording::visit(engine, batch, unwinder, visitor, out);
                batch.clear();
            }
            Source::Snapshot(snapshot) => {
                number = self.next_number();
                if number > 0 {
                    return None;
                }
                snapshot.visit(engine, &mut worker.unwinder, visitor, out);
            }
        }
        visitor.finish_batch();
        Some(number)
    }

    /// Opens symbols on one thread while the others unwind, rather than afterwards while they idle.
    pub fn prepare_new_modules(&self, engine: &Engine) {
        loop {
            let mut prepared = self.modules_prepared.lock();
            let Some(module) = engine.modules_with_frames().get(*prepared) else { return };
            *prepared += 1;
            drop(prepared);
            engine.symbolizer().prepare(engine.images(), module);
        }
    }

    /// Fills `batch`, and returns its number.
    fn take_batch(
        &self,
        analysis: &Analysis,
        recording: &RecordingSource,
        batch: &mut Batch,
    ) -> Option<u64> {
        let mut sequencer = recording.sequencer.lock();
        if !sequencer.next_batch(batch) {
            return None;
        }
        (analysis.on_progress)(sequencer.progress());
        // The sequencer is still locked, so the numbers follow the order of the batches.
        Some(self.next_number())
    }

    fn next_number(&self) -> u64 {
        self.batches_taken.fetch_add(1, Ordering::Relaxed)
    }
}

impl Analysis {
    /// Ends a pass. `tally` is the sum of those of its workers.
    pub fn summary(&self, tally: Tally) -> Summary {
        match &self.source {
            Source::Recording(recording) => recording.summary(tally),
            Source::Snapshot(snapshot) => snapshot.summary(tally),
        }
    }
}
