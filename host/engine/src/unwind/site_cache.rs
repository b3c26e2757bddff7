//! Finding the site of an address: in this thread's own tables first, then in the shared one.

use super::Origin;
use super::call_stack::Frame;
use super::fast_rule::FastRule;
use super::rule::RuleListId;
use super::site::{SiteId, SiteKind, SitePlace};
use super::sites::{SiteKey, Sites, key_of};
use crate::description::language_frames::{LanguageFrame, chain_entry};
use crate::images::PluginAbi;
use crate::processes::{AddressSpace, Module};
use crate::runtimes::jit::JitRuntime;
use foldhash::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use xunwind_model::address::{FileOffset, ProcessAddress};

/// At 32 bytes each, these stay in a core's own cache.
const RECENT_COUNT: usize = 1 << 14;

/// A thread's table is emptied at this many sites, just before it would have to grow. The shared
/// table keeps them all.
const MAX_KNOWN: usize = 112 << 10;

/// What one thread has looked up.
pub struct SiteCache {
    /// By the code pointer as a process has it. A hit costs one cache line and no search.
    recent: Box<[Recent; RECENT_COUNT]>,
    /// By the place in a module. A hit spares the lock of the shared table.
    known: HashMap<SiteKey, KnownSite>,
    /// By [`RuleListId`]. It is read for every frame, so each thread has a flat copy.
    fast_rules: Vec<Option<FastRule>>,
    /// The frames of languages, by what stands for them in a call chain.
    language_sites: HashMap<u64, SiteId>,
    /// The last return address at which no caller could stand.
    pub impossible_caller: Option<SiteId>,
}

#[derive(Clone, Copy)]
struct KnownSite {
    site: SiteId,
    rules: RuleListId,
    /// Whether a frame can stand there.
    is_possible: bool,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Recent {
    pointer: u64,
    /// The address space, the ABI and the kind of site. Never 0 in an entry that is in use.
    context: u64,
    address: ProcessAddress,
    site: SiteId,
    rules: RuleListId,
}

impl Default for SiteCache {
    fn default() -> Self {
        // An array of this size is too large to be built on the stack.
        let recent =
            vec![Recent::default(); RECENT_COUNT].try_into().ok().expect("the same length");
        let (known, language_sites, fast_rules) = Default::default();
        Self { recent, known, fast_rules, language_sites, impossible_caller: None }
    }
}

/// Looks up the addresses of one stack.
pub struct SiteFinder<'a> {
    pub sites: Sites<'a>,
    cache: &'a mut SiteCache,
    pub space: &'a AddressSpace,
    abi: Option<&'a Arc<PluginAbi>>,
    context: u64,
}

impl<'a> SiteFinder<'a> {
    #[inline]
    pub fn new(
        sites: Sites<'a>,
        cache: &'a mut SiteCache,
        space: &'a AddressSpace,
        abi: Option<&'a Arc<PluginAbi>>,
    ) -> Self {
        // Bits 0 to 2 are left for the kind of site, and bit 3 tells a used entry from an empty one.
        let abi_id = u64::from(abi.map_or(0, |abi| abi.id));
        let context = space.version() << 20 | abi_id << 4 | 1 << 3;
        Self { sites, cache, space, abi, context }
    }

    /// The frame at a code pointer, if that leads to executable memory where one can stand.
    #[inline(always)]
    pub fn mapped(&mut self, pointer: u64, kind: SiteKind, origin: Origin) -> Option<Frame> {
        let context = self.context | kind as u64;
        // Fibonacci hashing: the top bits of the product are the well-mixed ones.
        let hash = (pointer ^ context).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let index = (hash >> (u64::BITS - RECENT_COUNT.ilog2())) as usize;
        let recent = &self.cache.recent[index];
        if (recent.pointer, recent.context) != (pointer, context) {
            self.cache.recent[index] = self.search(pointer, context, kind)?;
        }
        let Recent { address, site, rules, .. } = self.cache.recent[index];
        Some(Frame { address, sp: 0, site, origin, rules })
    }

    /// The frame at an address that was recorded, and so stands even if nothing is mapped there.
    #[inline]
    pub fn recorded(&mut self, address: ProcessAddress, kind: SiteKind, origin: Origin) -> Frame {
        self.mapped(address.0, kind, origin).unwrap_or_else(|| {
            // perf maps only the kernel's main text, but its symbols cover more.
            let kernel = self.space.program.as_ref().filter(|program| program.is_kernel());
            let module = kernel.unwrap_or(&self.sites.table.unknown);
            // The low bits of a program counter may hold a mode or a privilege level.
            let mask = self.abi.and_then(|abi| abi.sheet.code_masks.first());
            let address = ProcessAddress(address.0 & mask.map_or(u64::MAX, |mask| mask | !3));
            let place = SitePlace { offset: FileOffset(address.0), kind, mode_bit: false };
            let KnownSite { site, rules, .. } = self.site(module, place);
            Frame { address, sp: 0, site, origin, rules }
        })
    }

    /// A frame of a language's own, without an address. `read` is what a process has shown of it.
    /// `None` if there is no such language.
    pub fn in_language(
        &mut self,
        (language, id): (u8, u64),
        read: Option<&Arc<LanguageFrame>>,
        origin: Origin,
    ) -> Option<Frame> {
        let (table, known) = (self.sites.table, &mut self.cache.language_sites);
        if known.len() == MAX_KNOWN {
            known.clear();
        }
        let site = match known.entry(chain_entry(language, id)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(vacant) => {
                let module =
                    table.languages.iter().find(|module| module.language() == Some(language))?;
                let place =
                    SitePlace { offset: FileOffset(id), kind: SiteKind::Exact, mode_bit: false };
                let site = table.intern(module, place, None);
                table.language_frames.lock().extend(read.map(|frame| (site, frame.clone())));
                *vacant.insert(site)
            }
        };
        Some(Frame { address: ProcessAddress(0), sp: 0, site, origin, rules: RuleListId::EMPTY })
    }

    #[inline(always)]
    pub fn fast_rule(&self, rules: RuleListId) -> Option<FastRule> {
        *self.cache.fast_rules.get(rules.0 as usize)?
    }

    /// Whether one of the JIT compilers in this process has some property.
    pub fn has_jit_runtime(&self, is_wanted: impl Fn(&JitRuntime) -> bool) -> bool {
        self.space.jit_runtimes().iter().any(|runtime| is_wanted(runtime))
    }

    #[inline(never)]
    fn search(&mut self, pointer: u64, context: u64, kind: SiteKind) -> Option<Recent> {
        let masks = self.abi.map(|abi| abi.sheet.code_masks.as_slice()).unwrap_or_default();
        let masks = if masks.is_empty() { &[u64::MAX] } else { masks };
        let mut addresses = masks.iter().map(|mask| ProcessAddress(pointer & mask));
        let (address, mapping) =
            addresses.find_map(|address| Some((address, self.space.find(address)?)))?;
        let mode_bit = (pointer ^ address.0) & 1 != 0;
        let place = SitePlace { offset: mapping.offset_of(address), kind, mode_bit };
        let KnownSite { site, rules, is_possible } = self.site(&mapping.module, place);
        if !is_possible {
            self.cache.impossible_caller = Some(site);
            return None;
        }
        Some(Recent { pointer, context, address, site, rules })
    }

    fn site(&mut self, module: &Arc<Module>, place: SitePlace) -> KnownSite {
        let (sites, SiteCache { known, fast_rules, .. }) = (self.sites, &mut *self.cache);
        if known.len() == MAX_KNOWN {
            known.clear();
        }
        let vacant = match known.entry(key_of(module, place, self.abi)) {
            Entry::Occupied(known) => return *known.get(),
            Entry::Vacant(vacant) => vacant,
        };
        let id = sites.table.intern(module, place, self.abi);
        // Nobody unwinds from an entry of a recorded chain.
        let Some(abi) = self.abi.filter(|_| place.kind != SiteKind::Recorded) else {
            return *vacant.insert(KnownSite {
                site: id,
                rules: RuleListId::EMPTY,
                is_possible: true,
            });
        };
        let rules = sites.primary_rules(id);
        let index = rules.0 as usize;
        let first = sites.table.list(rules).rules.first();
        fast_rules.resize(fast_rules.len().max(index + 1), None);
        fast_rules[index] = first.and_then(|rule| FastRule::of(rule, &abi.sheet));
        let is_possible = !sites.is_impossible_caller(id);
        *vacant.insert(KnownSite { site: id, rules, is_possible })
    }
}
