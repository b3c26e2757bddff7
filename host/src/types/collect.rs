//! Counting samples by instruction.

use super::Cost;
use crate::pipeline::{Analysis, Summary, Unwound, Visitor};
use crate::profile::{FrameFilter, SiteFilter};
use foldhash::HashMap;
use xunwind_engine::images::Images;
use xunwind_engine::processes::{AddressSpace, ModuleId};
use xunwind_engine::unwind::SiteId;
use xunwind_model::address::{FileOffset, ProcessAddress};
use xunwind_model::stop::Unsampled;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub event: u16,
    /// `None` if the sample has no address.
    pub site: Option<SiteId>,
    pub unsampled: Option<Unsampled>,
    /// The sampled data address, if it lies in a binary, as that states it.
    pub data: Option<(ModuleId, u64)>,
}

pub type Samples = HashMap<Key, Cost>;

struct Counter<'a, const UNWINDS: bool> {
    filter: Option<&'a SiteFilter<'a>>,
    images: &'a Images,
    samples: Samples,
}

pub fn samples(analysis: &Analysis, filter: &FrameFilter) -> std::io::Result<(Samples, Summary)> {
    let sites = SiteFilter::new(&analysis.engine, filter);
    if filter.looks_at_callers() {
        count::<true>(analysis, sites.as_ref())
    } else {
        count::<false>(analysis, sites.as_ref())
    }
}

fn count<const UNWINDS: bool>(
    analysis: &Analysis,
    filter: Option<&SiteFilter<'_>>,
) -> std::io::Result<(Samples, Summary)> {
    let images = analysis.engine.images();
    let counter = || Counter::<UNWINDS> { filter, images, samples: Samples::default() };
    let (counters, summary) = analysis.run(&mut std::io::sink(), counter)?;
    let mut all = Samples::default();
    for (key, cost) in counters.into_iter().flat_map(|counter| counter.samples) {
        *all.entry(key).or_default() += cost;
    }
    Ok((all, summary))
}

impl<const UNWINDS: bool> Visitor for Counter<'_, UNWINDS> {
    const NEEDS_STACKS: bool = UNWINDS;

    #[inline]
    fn sample(&mut self, unwound: &Unwound<'_>, _: &mut Vec<u8>) {
        let Unwound { sample, task, stack, .. } = unwound;
        if self.filter.is_some_and(|filter| !filter.admits(stack)) {
            return;
        }
        let data = sample.data_address.filter(|address| address.0 != 0).and_then(|address| {
            self.in_binary(&task.space, address).or_else(|| self.in_kernel(address))
        });
        let unsampled = stack.stop.unsampled();
        let site = stack.frames.first().filter(|_| unsampled.is_none()).map(|frame| frame.site);
        let key = Key { event: sample.event, site, unsampled, data };
        *self.samples.entry(key).or_default() +=
            Cost { samples: 1, period: sample.period, measured: sample.weight.unwrap_or(0) };
    }
}

impl<const UNWINDS: bool> Counter<'_, UNWINDS> {
    /// Only code is mapped in a recording, but a binary's data follows its code.
    fn in_binary(&self, space: &AddressSpace, address: ProcessAddress) -> Option<(ModuleId, u64)> {
        let mapping = space.last_starting_by(address)?;
        let file = &self.images.binary(&mapping.module).ok()?.file;
        let mapped_to = mapping.offset_of(mapping.range.end).0;
        let code = file.segments.iter().find(|segment| {
            segment.is_code && segment.file.start < mapped_to && mapping.offset.0 < segment.file.end
        })?;
        let past_code = mapping.offset_of(address).0.wrapping_sub(code.file.start);
        self.loaded(mapping.module.id, code.address.wrapping_add(past_code))
    }

    fn in_kernel(&self, address: ProcessAddress) -> Option<(ModuleId, u64)> {
        let kernel =
            self.images.search_paths().vmlinux.as_ref().and_then(|_| self.images.kernel())?;
        let (_, stated) = self.images.place(kernel, FileOffset(address.0))?;
        self.loaded(kernel.id, stated.0)
    }

    /// The module and the address, if one of the binary's segments holds that.
    fn loaded(&self, module: ModuleId, stated: u64) -> Option<(ModuleId, u64)> {
        let file = &self.images.binary(self.images.modules.get(module as usize)?).ok()?.file;
        file.loaded()
            .any(|segment| stated.wrapping_sub(segment.address) < segment.memory_size)
            .then_some((module, stated))
    }
}
