//! Running the stages over a recording, on every core.
//!
//! Threads take turns at the sequencer, and each unwinds the batch that it took. So no thread only
//! reads, and a batch is unwound on the core that has just touched it.

mod filter;
mod ordered;
mod sequencer;
mod summary;
mod worker;

pub use filter::Filter;
pub use sequencer::{Batch, Item, Sequencer};
pub use summary::Summary;
pub use worker::{Tally, Unwound, Worker};

use crate::images::{Images, Locator, Machine, SearchPaths};
use crate::plugins::Plugins;
use crate::processes::Processes;
use crate::sources::perf::Recording;
use crate::sources::perf::metadata::Metadata;
use crate::sources::perf::record::Record;
use crate::symbols::dwarf::Detail;
use crate::symbols::{SymbolOptions, Symbolized, Symbolizer};
use crate::unwind::{SiteId, Sites, Unwinder};
use crate::warnings::Warnings;
use anyhow::Result;
use ordered::OrderedWriter;
use parking_lot::Mutex;
use std::io::{self, Write};
use std::sync::Arc;

/// A stack dump of the largest size holds about this many frames at most.
pub const DEFAULT_MAX_DEPTH: usize = 8192;

/// For the threads that analyse: demangling and expression evaluation recurse.
pub const THREAD_STACK_SIZE: usize = 16 << 20;

/// How a recording is analysed.
#[derive(Clone, Debug)]
pub struct Settings {
    pub paths: SearchPaths,
    /// The architecture of a recording that does not name its own.
    pub arch: Option<String>,
    pub symbols: SymbolOptions,
    pub max_depth: usize,
    pub filter: Filter,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            paths: SearchPaths::default(),
            arch: None,
            symbols: SymbolOptions {
                inline: true,
                demangle: true,
                qualify: true,
                detail: Detail::Functions,
            },
            max_depth: DEFAULT_MAX_DEPTH,
            filter: Filter::default(),
        }
    }
}

/// What one thread does with the samples that it gets, which are in time order within a batch.
pub trait Visitor: Send {
    /// Otherwise each stack holds only the sampled instruction.
    const NEEDS_STACKS: bool = true;
    const NEEDS_OTHER_RECORDS: bool = false;
    /// Whether symbols will be asked for afterwards.
    const NEEDS_SYMBOLS: bool = false;

    /// What is appended to `out` is written in the order of the samples.
    fn sample(&mut self, unwound: &Unwound<'_>, out: &mut Vec<u8>);

    fn other(&mut self, _record: &Record, _out: &mut Vec<u8>) {}

    fn end_batch(&mut self) {}
}

/// One recording, and everything that is worked out about it once.
pub struct Analysis {
    /// As messages call the recording.
    pub name: String,
    pub metadata: Arc<Metadata>,
    pub unwinder: Unwinder,
    pub symbolizer: Symbolizer,
    pub sequencer: Mutex<Sequencer>,
    /// Is told how many bytes of the recording have been read.
    pub on_progress: Box<dyn Fn(u64) + Send + Sync>,
    pub warnings: Arc<Warnings>,
    filter: Filter,
}

impl Analysis {
    pub fn new(recording: Recording, plugins: Arc<Plugins>, settings: &Settings) -> Result<Self> {
        let Recording { name, metadata, records, attachments, .. } = recording;
        let warnings = Arc::<Warnings>::default();
        let mut machine = Machine::undeclared(plugins, warnings.clone());
        machine.declare(&metadata, settings.arch.as_deref())?;
        let mut processes = Processes::default();
        processes.modules.embedded = attachments.embedded.clone();
        let locator = Locator::for_recording(settings.paths.clone(), attachments, warnings.clone());
        let locator = Arc::new(locator);
        let (finder, is_monotonic) = (locator.clone(), metadata.events[0].has_monotonic_times());
        processes.jit.find_dump = Some(Box::new(move |path| finder.jitdump(path, is_monotonic)));
        metadata.build_ids().for_each(|declared| processes.modules.declare(declared));
        let unwinder = Unwinder {
            images: Images::new(machine, locator.clone(), processes.modules.list.clone()),
            sites: Sites::new(processes.modules.unknown(), metadata.big_endian),
            max_depth: settings.max_depth,
        };
        let (metadata, filter) = (Arc::new(metadata), settings.filter.clone());
        Ok(Self {
            name,
            unwinder,
            symbolizer: Symbolizer::new(settings.symbols, warnings.clone()),
            sequencer: Mutex::new(Sequencer::new(
                records,
                processes,
                metadata.clone(),
                locator,
                filter.clone(),
            )),
            on_progress: Box::new(|_| ()),
            metadata,
            warnings,
            filter,
        })
    }

    /// Reads the whole recording, with one visitor on each thread of the current rayon pool.
    pub fn run<V: Visitor>(
        &self,
        out: &mut (dyn Write + Send),
        new_visitor: impl Fn() -> V + Sync,
    ) -> io::Result<(Vec<V>, Summary)> {
        self.sequencer.lock().keeps_other_records = V::NEEDS_OTHER_RECORDS;
        let (writer, batches_dealt) = (OrderedWriter::new(out), Mutex::new(0));
        let modules_prepared = Mutex::new(0);
        let results = rayon::broadcast(|_| {
            let _on_panic = scopeguard::guard_on_unwind((), |()| writer.abandon());
            let (mut visitor, mut worker) = (new_visitor(), Worker::default());
            let (mut batch, mut output) = (Batch::default(), Vec::new());
            while let Some(number) = self.deal(&mut batch, &batches_dealt) {
                batch.touch_upcoming();
                self.visit(&mut batch, &mut worker, &mut visitor, &mut output);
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
        Ok((visitors, self.summary(total)))
    }

    pub fn summary(&self, tally: Tally) -> Summary {
        Summary::new(&mut self.sequencer.lock(), tally)
    }

    /// Opens symbols on one thread while the others unwind, rather than afterwards while they idle.
    fn prepare_new_modules(&self, prepared: &Mutex<usize>) {
        let claim = || {
            let mut prepared = prepared.lock();
            self.unwinder.sites.modules().get(*prepared).inspect(|_| *prepared += 1)
        };
        while let Some(module) = claim() {
            self.symbolizer.prepare(&self.unwinder.images, module);
        }
    }

    /// Fills `batch`, and returns its number.
    fn deal(&self, batch: &mut Batch, batches_dealt: &Mutex<u64>) -> Option<u64> {
        let mut sequencer = self.sequencer.lock();
        sequencer.next_batch(batch).then_some(())?;
        (self.on_progress)(sequencer.records.progress());
        let mut dealt = batches_dealt.lock();
        *dealt += 1;
        Some(*dealt - 1)
    }

    fn visit<V: Visitor>(
        &self,
        batch: &mut Batch,
        worker: &mut Worker,
        visitor: &mut V,
        out: &mut Vec<u8>,
    ) {
        let parse = |index| batch.queued(index)?.parse(&self.metadata);
        // Each sample is parsed one turn early, and stays in its place: it is too large to move.
        let (mut sample, mut next) = (&mut parse(0), &mut None);
        for (index, item) in batch.items.iter().enumerate() {
            *next = parse(index + 1);
            worker.look_ahead(batch, index, next.as_ref());
            match item {
                Item::Other(record) => visitor.other(record, out),
                Item::Sample(queued) => {
                    let unwound =
                        worker.unwind(self, batch, queued, sample.as_ref(), V::NEEDS_STACKS);
                    unwound.inspect(|unwound| visitor.sample(unwound, out));
                }
            }
            std::mem::swap(&mut sample, &mut next);
        }
        visitor.end_batch();
        // Dropping a record may unmap its window, which must not happen under the sequencer's lock.
        batch.items.clear();
        batch.tasks.clear();
    }

    /// What is at a site: for a caller, at its call.
    pub fn symbolize(&self, site: SiteId) -> Symbolized {
        self.symbolizer.resolve_site(&self.unwinder, site)
    }
}
