//! Finding the site of an address: in this thread's own tables first, then in the shared one.

use super::plain::Plain;
use super::site::{Frame, Site, SiteId, SiteKind};
use super::step::{StepPool, StepsId};
use super::{Origin, Unwinder};
use crate::address::{FileOffset, ProcessAddress};
use crate::images::PluginAbi;
use crate::processes::{AddressSpace, Module};
use foldhash::HashMap;
use parking_lot::Mutex;
use std::collections::hash_map::Entry;
use std::sync::Arc;

/// At 32 bytes each, these stay in a core's own cache.
const RECENT_SLOTS: usize = 1 << 14;

/// The offset, then the module, the ABI and the kind of site.
type Key = (FileOffset, u64);

/// Every site of a recording, shared by all threads and all recorded processes.
pub struct Sites {
    all: boxcar::Vec<Site>,
    ids: Mutex<Ids>,
    /// The modules that have sites, in the order in which they got their first.
    modules: boxcar::Vec<Arc<Module>>,
    pub steps: Arc<StepPool>,
    unknown: Arc<Module>,
}

#[derive(Default)]
struct Ids {
    sites: HashMap<Key, SiteId>,
    modules: foldhash::HashSet<u32>,
}

impl Sites {
    pub fn new(unknown: Arc<Module>, big_endian: bool) -> Self {
        let (all, ids, modules) = Default::default();
        Self { all, ids, modules, steps: Arc::new(StepPool::new(big_endian)), unknown }
    }

    #[inline]
    pub fn get(&self, id: SiteId) -> &Site {
        &self.all[id as usize]
    }

    pub fn count(&self) -> usize {
        self.all.count()
    }

    pub fn modules(&self) -> &boxcar::Vec<Arc<Module>> {
        &self.modules
    }

    pub fn big_endian(&self) -> bool {
        self.steps.big_endian
    }

    fn intern(&self, key: Key, new_site: impl FnOnce() -> Site) -> SiteId {
        let Ids { sites, modules } = &mut *self.ids.lock();
        *sites.entry(key).or_insert_with(|| {
            let site = new_site();
            if modules.insert(site.module.id) {
                self.modules.push(site.module.clone());
            }
            self.all.push(site) as SiteId
        })
    }
}

/// What one thread has looked up.
pub struct SiteCache {
    /// By the code pointer as a process has it. A hit costs one cache line and no search.
    recent: Box<[Recent]>,
    known: HashMap<Key, (SiteId, StepsId)>,
    /// By [`StepsId`]. Each frame waits for this, and a flat copy is quicker to reach than the pool.
    plain: Vec<Option<Plain>>,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Recent {
    pointer: u64,
    /// The address space, the ABI and the kind of site. Never 0 in a slot that is in use.
    context: u64,
    address: ProcessAddress,
    site: SiteId,
    steps: StepsId,
}

impl Default for SiteCache {
    fn default() -> Self {
        let (known, plain) = Default::default();
        Self { recent: vec![Recent::default(); RECENT_SLOTS].into(), known, plain }
    }
}

/// Looks up the addresses of one stack.
pub struct SiteFinder<'a> {
    pub unwinder: Unwinder<'a>,
    cache: &'a mut SiteCache,
    pub space: &'a AddressSpace,
    abi: Option<&'a Arc<PluginAbi>>,
    context: u64,
}

impl<'a> SiteFinder<'a> {
    #[inline]
    pub fn new(
        unwinder: Unwinder<'a>,
        cache: &'a mut SiteCache,
        space: &'a AddressSpace,
        abi: Option<&'a Arc<PluginAbi>>,
    ) -> Self {
        let context = space.version() << 20 | u64::from(abi.map_or(0, |abi| abi.id)) << 4 | 8;
        Self { unwinder, cache, space, abi, context }
    }

    /// The frame at a code pointer, if that leads to executable memory where one can stand.
    #[inline(always)]
    pub fn mapped(&mut self, pointer: u64, kind: SiteKind, origin: Origin) -> Option<Frame> {
        let context = self.context | kind as u64;
        let hash = (pointer ^ context).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (hash >> (u64::BITS - RECENT_SLOTS.ilog2())) as usize;
        let recent = &self.cache.recent[slot];
        if (recent.pointer, recent.context) != (pointer, context) {
            self.cache.recent[slot] = self.search(pointer, context, kind)?;
        }
        let Recent { address, site, steps, .. } = self.cache.recent[slot];
        Some(Frame { address, site, origin, steps })
    }

    /// The frame at an address that was recorded, and so stands even if nothing is mapped there.
    #[inline]
    pub fn recorded(&mut self, address: u64, kind: SiteKind, origin: Origin) -> Frame {
        self.mapped(address, kind, origin).unwrap_or_else(|| {
            // perf maps only the kernel's main text, but its symbols cover more.
            let kernel = self.space.program.as_ref().filter(|program| program.is_kernel());
            let module = kernel.unwrap_or(&self.unwinder.sites.unknown);
            let (site, steps) = self.site(module, FileOffset(address), kind, false);
            Frame { address: ProcessAddress(address), site, origin, steps }
        })
    }

    #[inline(always)]
    pub fn plain(&self, steps: StepsId) -> Option<Plain> {
        *self.cache.plain.get(steps.index())?
    }

    #[inline(never)]
    fn search(&mut self, pointer: u64, context: u64, kind: SiteKind) -> Option<Recent> {
        let masks = self.abi.map(|abi| abi.sheet.code_masks.as_slice()).unwrap_or_default();
        let masks = if masks.is_empty() { &[u64::MAX] } else { masks };
        let find = |mask| {
            Some((ProcessAddress(pointer & mask), self.space.find(ProcessAddress(pointer & mask))?))
        };
        let (address, mapping) = masks.iter().find_map(find)?;
        let mode_bit = (pointer ^ address.0) & 1 != 0;
        let (site, steps) = self.site(&mapping.module, mapping.offset_of(address), kind, mode_bit);
        let Unwinder { sites, images, .. } = self.unwinder;
        let is_possible = !sites.get(site).contradicts_file(images);
        is_possible.then_some(Recent { pointer, context, address, site, steps })
    }

    fn site(
        &mut self,
        module: &Arc<Module>,
        offset: FileOffset,
        kind: SiteKind,
        mode_bit: bool,
    ) -> (SiteId, StepsId) {
        let abi = u64::from(self.abi.map_or(0, |abi| abi.id));
        let rest =
            u64::from(module.id) << 32 | abi << 16 | (kind as u64) << 1 | u64::from(mode_bit);
        let vacant = match self.cache.known.entry((offset, rest)) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(vacant) => vacant,
        };
        let Unwinder { sites, images, .. } = self.unwinder;
        let id = sites.intern((offset, rest), || {
            Site::new(
                module.clone(),
                offset,
                kind,
                mode_bit,
                self.abi.cloned(),
                sites.steps.clone(),
            )
        });
        // Nobody unwinds from an entry of a recorded chain.
        let steps =
            if kind == SiteKind::Recorded { StepsId::NONE } else { sites.get(id).steps_id(images) };
        let plain = &mut self.cache.plain;
        plain.resize(plain.len().max(steps.index() + 1), None);
        plain[steps.index()] = sites.steps.get(steps).plain;
        *vacant.insert((id, steps))
    }
}
