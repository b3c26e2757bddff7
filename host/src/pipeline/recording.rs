//! A recording as the pipeline's source.
//!
//! Threads take turns at the sequencer, and each unwinds the batch that it took. So no thread only
//! reads, and a batch is unwound on the core that has just touched it.

use super::Settings;
use super::other_builds;
use super::pass::BatchVisitor;
use super::summary::Summary;
use super::worker::{CountingUnwinder, Tally, Unwound};
use parking_lot::Mutex;
use std::sync::Arc;
use xunwind_engine::description::Description;
use xunwind_engine::description::overview::on_demand;
use xunwind_engine::engine::Engine;
use xunwind_engine::plugins::Plugins;
use xunwind_engine::processes::Processes;
use xunwind_formats::perf::{Batch, BatchItem, Recording, Replay, Sequencer};
use xunwind_model::sample::{Mode, RecordedChain};

pub struct RecordingSource {
    pub sequencer: Mutex<Sequencer>,
    /// `None` for a pipe.
    #[cfg(feature = "program")]
    pub replay: Option<Replay>,
}

impl RecordingSource {
    pub fn summary(&self, mut tally: Tally) -> Summary {
        let mut sequencer = self.sequencer.lock();
        tally.malformed_samples += sequencer.skipped_samples();
        Summary {
            tally,
            lost: sequencer.processes.lost,
            census: std::mem::take(&mut sequencer.census),
            switches: sequencer.take_switches(),
            damage: sequencer.damage(),
        }
    }
}

/// Describes the recording. The search for files may then ask what only the whole recording can
/// tell, which has it read a second time.
pub fn describe(
    recording: &mut Recording,
    plugins: &Arc<Plugins>,
    settings: &Settings,
) -> Description {
    let mut description = recording.description();
    let may_find_other_builds = settings.engine.paths.has_copies();
    if may_find_other_builds {
        Replay::prepare_pipe(recording);
    }
    let replay = Replay::of(recording);
    let for_overview = replay.clone();
    description.attachments.overview = Some(on_demand(move || for_overview.overview()));
    if !may_find_other_builds || !replay.has_exact_return_addresses() {
        return description;
    }
    // This copy cannot ask about other builds, so its engine takes each file on trust.
    let trusting = description.clone();
    let (plugins, settings) = (plugins.clone(), settings.clone());
    description.attachments.other_builds = Some(on_demand(move || {
        let mut processes = Processes::default();
        match Engine::new(trusting, &mut processes, plugins, &settings.engine) {
            Ok(engine) => {
                let sequencer = replay.sequencer(processes, engine.images().locator.clone());
                other_builds::find(&engine, sequencer)
            }
            Err(error) => {
                log::debug!(
                    "cannot check files without build ids against the recording: {error:#}"
                );
                Default::default()
            }
        }
    }));
    description
}

/// Tells the engine whether the kernel has frames in a batch. That opens no binary.
pub fn find_kernel(engine: &Engine, batch: &Batch, unwinder: &mut CountingUnwinder) {
    let mut chain = RecordedChain::default();
    batch.for_each(|item| {
        if let BatchItem::Sample(sample) = item
            && sample.mode() == Mode::Kernel
        {
            engine.unwind(&mut unwinder.walker, sample.task, &sample.without_callers(&mut chain));
        }
    });
}

/// Unwinds a batch only so that the engine knows which modules have frames.
pub fn find_modules(engine: &Engine, batch: &Batch, unwinder: &mut CountingUnwinder) {
    let mut chain = RecordedChain::default();
    batch.for_each(|item| {
        if let BatchItem::Sample(sample) = item {
            engine.unwind(&mut unwinder.walker, sample.task, &sample.with_callers(&mut chain));
        }
    });
}

/// Unwinds a batch's samples, and shows them to `visitor`.
#[inline]
pub fn visit<V: BatchVisitor>(
    engine: &Engine,
    batch: &Batch,
    unwinder: &mut CountingUnwinder,
    visitor: &mut V,
    out: &mut Vec<u8>,
) {
    let mut chain = RecordedChain::default();
    batch.for_each(|item| match item {
        BatchItem::Sample(origin) => {
            if V::NEEDS_STACKS
                && let Some((registers, stack)) = origin.next
            {
                unwinder.walker.prefetch(registers, stack);
            }
            let sample = if V::NEEDS_STACKS {
                &origin.with_callers(&mut chain)
            } else {
                &origin.without_callers(&mut chain)
            };
            let task = origin.task;
            let stack = unwinder.unwind(engine, task, sample);
            visitor.visit_sample(&Unwound { sample, task, stack }, Some(&origin), out);
        }
        BatchItem::Wakeup(wakeup, origin) => {
            let (sample, task) = (&origin.with_callers(&mut chain), origin.task);
            let stack = unwinder.unwind_uncounted(engine, task, sample);
            visitor.visit_wakeup(wakeup, &Unwound { sample, task, stack });
        }
        BatchItem::Malformed => unwinder.tally.malformed_samples += 1,
        BatchItem::Other(other) => visitor.visit_other(&other, out),
    });
}
