//! Telling by the recorded return addresses whether a file without a build id is another build.
//!
//! A wrong build misnames even the samples in which nothing looks wrong, so this is settled for the
//! whole recording before any of the file's names is used.

use xunwind_engine::description::overview::FileKey;
use xunwind_engine::engine::Engine;

use foldhash::{HashMap, HashSet};
use xunwind_engine::processes::ModuleId;
use xunwind_engine::unwind::{SiteId, Walker};
use xunwind_formats::perf::{Batch, BatchItem, Sequencer};
use xunwind_model::sample::RecordedChain;

/// After this many samples, only those at new instructions and one in [`STRIDE`] are unwound.
const ALL_UNWOUND: u64 = 16 << 10;
const STRIDE: u64 = 16;
/// Reading stops at this many modules or sites, which is ample to judge the files that matter.
const MAX_MODULES: usize = 4 << 10;
const MAX_SITES: usize = 64 << 10;

/// What the return addresses in one module say.
#[derive(Default)]
struct Evidence {
    samples: u64,
    /// The samples with a return address that follows no call.
    contrary_samples: u64,
    sites: u64,
    contrary_sites: u64,
    /// The numbers of the last samples that were counted, so that none counts twice.
    last_sample: u64,
    last_contrary_sample: u64,
}

impl Evidence {
    /// The right file has a few such addresses too: words that a broken frame-pointer chain or wrong
    /// CFI has led to. They are rare, or else all one and the same.
    fn shows_other_build(&self) -> bool {
        let are_common = self.contrary_samples * 20 >= self.samples;
        let are_varied = self.contrary_sites >= 4 || self.contrary_sites * 4 >= self.sites;
        are_common && are_varied
    }
}

/// Reads the recording with an engine of its own, which takes each file that it finds on trust.
pub fn find(engine: &Engine, mut sequencer: Sequencer) -> HashSet<FileKey> {
    // JIT code says nothing about files, and takes long to analyse.
    sequencer.processes.files = None;
    let mut tally = Tally::default();
    let mut batch = Batch::default();
    let mut chain = RecordedChain::default();
    let mut walker = Walker::default();
    let mut number = 0;
    // Sampled addresses are told apart only by their block of 64 bytes.
    let mut sampled_blocks = HashSet::default();
    let has_room =
        || engine.images().modules.count() < MAX_MODULES && engine.site_count() < MAX_SITES;
    while has_room() && sequencer.next_batch(&mut batch) {
        batch.for_each(|item| {
            let BatchItem::Sample(sample) = item else { return };
            number += 1;
            let is_new = sampled_blocks.insert(sample.address().map(|address| address.0 >> 6));
            if !is_new && number > ALL_UNWOUND && number % STRIDE != 0 {
                return;
            }
            let stack = engine.unwind(&mut walker, sample.task, &sample.with_callers(&mut chain));
            for caller in stack.user_frames().iter().skip(1) {
                tally.count(engine, number, caller.site);
            }
            let has_ended_early = stack.stop.is_incomplete();
            if let Some(site) = walker.take_impossible_caller()
                && has_ended_early
            {
                tally.count(engine, number, site);
            }
        });
    }
    let refused = tally.modules.iter().filter(|(_, evidence)| evidence.shows_other_build());
    refused.map(|(&module, _)| engine.images().modules[module as usize].file_key()).collect()
}

#[derive(Default)]
struct Tally {
    modules: HashMap<ModuleId, Evidence>,
    /// For each site, whether its return address follows no call.
    is_contrary: HashMap<SiteId, bool>,
}

impl Tally {
    fn count(&mut self, engine: &Engine, sample: u64, site: SiteId) {
        let evidence = self.modules.entry(engine.module_of(site).id).or_default();
        let is_contrary = *self.is_contrary.entry(site).or_insert_with(|| {
            let is_contrary = engine.suggests_wrong_binary(site);
            evidence.sites += 1;
            evidence.contrary_sites += u64::from(is_contrary);
            is_contrary
        });
        if evidence.last_sample != sample {
            evidence.last_sample = sample;
            evidence.samples += 1;
        }
        if is_contrary && evidence.last_contrary_sample != sample {
            evidence.last_contrary_sample = sample;
            evidence.contrary_samples += 1;
        }
    }
}
