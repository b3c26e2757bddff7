//! Visiting an input's samples on every core.

use super::ordered::OrderedWriter;
use super::pass::BatchVisitor;
use super::{Analysis, Pass, Source, Summary, Tally, Worker};
use std::io::{self, Write};

impl Analysis {
    /// Reads the whole input, with one [`Visitor`](super::Visitor) on each thread of the current
    /// rayon pool. A snapshot gets one visitor in all.
    pub fn run<V: BatchVisitor + Send>(
        &self,
        out: &mut (dyn Write + Send),
        new_visitor: impl Fn() -> V + Sync,
    ) -> io::Result<(Vec<V>, Summary)> {
        let pass = Pass::start::<V>(self);
        let writer = OrderedWriter::new(out);
        let work = || self.take_part(&pass, &writer, &new_visitor);
        let results = match self.source {
            Source::Recording(_) => rayon::broadcast(|_| work()),
            // The pool's threads have the large stacks that analysis needs.
            Source::Snapshot(_) => vec![rayon::scope(|_| work())],
        };
        let mut visitors = Vec::new();
        let mut total = Tally::default();
        for result in results {
            let (visitor, tally) = result?;
            visitors.push(visitor);
            total.add(&tally);
        }
        Ok((visitors, self.summary(total)))
    }

    /// One thread's share of the work.
    fn take_part<V: BatchVisitor>(
        &self,
        pass: &Pass,
        writer: &OrderedWriter<'_>,
        new_visitor: impl Fn() -> V,
    ) -> io::Result<(V, Tally)> {
        let _on_panic = scopeguard::guard_on_unwind((), |()| writer.abandon());
        let mut visitor = new_visitor();
        let mut worker = Worker::default();
        let mut output = Vec::new();
        // After a snapshot's only batch, there is no unwinding left to overlap with.
        let prepares_symbols = V::NEEDS_SYMBOLS && matches!(self.source, Source::Recording(_));
        while let Some(number) = pass.visit_next_batch(self, &mut worker, &mut visitor, &mut output)
        {
            let is_written = writer.write(number, &mut output)?;
            if !is_written {
                break;
            }
            if prepares_symbols {
                pass.prepare_new_modules(&self.engine);
            }
        }
        Ok((visitor, worker.into_tally()))
    }
}
