//! Visiting an input's samples on every core.

use super::ordered::OrderedWriter;
use super::{Analysis, RecordingSource, Source, Summary, Tally, Visitor, Worker};
use crate::perf::Batch;
use parking_lot::Mutex;
use std::io::{self, Write};

impl Analysis {
    /// Reads the whole input, with one visitor on each thread of the current rayon pool.
    pub fn run<V: Visitor + Send>(
        &self,
        out: &mut (dyn Write + Send),
        new_visitor: impl Fn() -> V + Sync,
    ) -> io::Result<(Vec<V>, Summary)> {
        match &self.source {
            Source::Recording(recording) => self.run_recording(recording, out, new_visitor),
            Source::Snapshot(snapshot) => {
                let (mut visitor, mut worker, mut output) =
                    (new_visitor(), Worker::default(), Vec::new());
                // The pool's threads have the large stacks that analysis needs.
                rayon::scope(|_| {
                    snapshot.visit(&self.engine, &mut worker, &mut visitor, &mut output)
                });
                out.write_all(&output)?;
                Ok((vec![visitor], snapshot.summary(worker.tally)))
            }
        }
    }

    fn run_recording<V: Visitor + Send>(
        &self,
        recording: &RecordingSource,
        out: &mut (dyn Write + Send),
        new_visitor: impl Fn() -> V + Sync,
    ) -> io::Result<(Vec<V>, Summary)> {
        recording.sequencer.lock().keeps_other_records = V::NEEDS_OTHER_RECORDS;
        if V::NEEDS_SWITCHES {
            recording.sequencer.lock().keep_switches();
        }
        let (writer, batches_dealt) = (OrderedWriter::new(out), Mutex::new(0));
        let modules_prepared = Mutex::new(0);
        let results = rayon::broadcast(|_| {
            let _on_panic = scopeguard::guard_on_unwind((), |()| writer.abandon());
            let (mut visitor, mut worker) = (new_visitor(), Worker::default());
            let (mut batch, mut output) = (Batch::default(), Vec::new());
            while let Some(number) = self.deal(recording, &mut batch, &batches_dealt) {
                batch.fault_in_upcoming();
                // The kernel takes long to list its symbols. One thread starts on that at once, and
                // the others open the debug information meanwhile rather than wait for it.
                if V::NEEDS_SYMBOLS && worker.tally.samples == 0 {
                    recording.find_kernel(&self.engine, &batch, &mut worker);
                    self.prepare_new_modules(&modules_prepared);
                    recording.find_modules(&self.engine, &batch, &mut worker);
                    self.prepare_new_modules(&modules_prepared);
                }
                recording.visit(&self.engine, &batch, &mut worker, &mut visitor, &mut output);
                visitor.end_batch();
                batch.clear();
                if !writer.write(number, &mut output)? {
                    break;
                }
                if V::NEEDS_SYMBOLS {
                    self.prepare_new_modules(&modules_prepared);
                }
            }
            io::Result::Ok((visitor, worker.tally))
        });
        let (mut visitors, mut total) = (Vec::new(), Tally::default());
        for result in results {
            let (visitor, tally) = result?;
            visitors.push(visitor);
            total.add(&tally);
        }
        Ok((visitors, recording.summary(total)))
    }

    /// Fills `batch`, and returns its number.
    fn deal(
        &self,
        recording: &RecordingSource,
        batch: &mut Batch,
        batches_dealt: &Mutex<u64>,
    ) -> Option<u64> {
        let mut sequencer = recording.sequencer.lock();
        sequencer.next_batch(batch).then_some(())?;
        (self.on_progress)(sequencer.records.progress());
        let mut dealt = batches_dealt.lock();
        *dealt += 1;
        Some(*dealt - 1)
    }

    /// Opens symbols on one thread while the others unwind, rather than afterwards while they idle.
    fn prepare_new_modules(&self, prepared: &Mutex<usize>) {
        let claim = || {
            let mut prepared = prepared.lock();
            self.engine.modules_with_frames().get(*prepared).inspect(|_| *prepared += 1)
        };
        while let Some(module) = claim() {
            self.engine.symbolizer().prepare(self.engine.images(), module);
        }
    }
}
