//! Finding the site of an address: in this thread's own table first, then in the shared one.

use super::Origin;
use super::site::{Frame, Site, SiteId, SiteKind};
use crate::images::PluginAbi;
use crate::processes::{AddressSpace, Module};
use foldhash::HashMap;
use parking_lot::Mutex;
use std::sync::Arc;

/// The offset, then the module, the ABI and the kind of site.
type Key = (u64, u64);

/// Every site of a recording, shared by all threads and all recorded processes.
pub struct Sites {
    all: boxcar::Vec<Site>,
    ids: Mutex<HashMap<Key, SiteId>>,
    unknown: Arc<Module>,
    big_endian: bool,
}

impl Sites {
    pub fn new(unknown: Arc<Module>, big_endian: bool) -> Self {
        Self { all: boxcar::Vec::new(), ids: Mutex::default(), unknown, big_endian }
    }

    #[inline]
    pub fn get(&self, id: SiteId) -> &Site {
        &self.all[id as usize]
    }

    pub fn count(&self) -> usize {
        self.all.count()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Site> {
        self.all.iter().map(|(_, site)| site)
    }

    pub fn big_endian(&self) -> bool {
        self.big_endian
    }
}

/// One thread's copy of the ids that it has needed.
#[derive(Default)]
pub struct SiteCache(HashMap<Key, SiteId>);

/// Looks up the addresses of one stack.
pub struct SiteFinder<'a> {
    pub sites: &'a Sites,
    pub cache: &'a mut SiteCache,
    pub space: &'a AddressSpace,
    pub abi: Option<&'a Arc<PluginAbi>>,
}

impl SiteFinder<'_> {
    /// The frame at a code pointer, if that leads to executable memory.
    #[inline]
    pub fn mapped(&mut self, pointer: u64, kind: SiteKind, origin: Origin) -> Option<Frame> {
        let masks = self.abi.map(|abi| abi.sheet.code_masks.as_slice()).unwrap_or_default();
        let masks = if masks.is_empty() { &[u64::MAX] } else { masks };
        let (address, mapping) = masks
            .iter()
            .find_map(|mask| Some((pointer & mask, self.space.find(pointer & mask)?)))?;
        let mode_bit = (pointer ^ address) & 1 != 0;
        let site = self.site(&mapping.module, mapping.offset_of(address), kind, mode_bit);
        Some(Frame { address, site, origin })
    }

    /// The frame at an address that was recorded, and so stands even if nothing is mapped there.
    pub fn recorded(&mut self, address: u64, kind: SiteKind, origin: Origin) -> Frame {
        self.mapped(address, kind, origin).unwrap_or_else(|| {
            // perf maps only the kernel's main text, but its symbols cover more.
            let kernel = self.space.program.as_ref().filter(|program| program.is_kernel());
            let site = self.site(kernel.unwrap_or(&self.sites.unknown), address, kind, false);
            Frame { address, site, origin }
        })
    }

    #[inline]
    fn site(
        &mut self,
        module: &Arc<Module>,
        offset: u64,
        kind: SiteKind,
        mode_bit: bool,
    ) -> SiteId {
        let abi = u64::from(self.abi.map_or(0, |abi| abi.id));
        let rest =
            u64::from(module.id) << 32 | abi << 16 | (kind as u64) << 1 | u64::from(mode_bit);
        let key = (offset, rest);
        if let Some(&id) = self.cache.0.get(&key) {
            return id;
        }
        let Sites { all, ids, big_endian, .. } = self.sites;
        let site =
            || Site::new(module.clone(), offset, kind, mode_bit, *big_endian, self.abi.cloned());
        let id = *ids.lock().entry(key).or_insert_with(|| all.push(site()) as SiteId);
        self.cache.0.insert(key, id);
        id
    }
}
