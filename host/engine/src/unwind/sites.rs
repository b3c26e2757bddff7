//! The table of every site and its rules, which all threads share, and the questions that it answers.

use super::rule::{RuleList, RuleListId, UnwindRule};
use super::rule_sources::{self, Question};
use super::site::{Site, SiteId, SiteKind, SitePlace};
use crate::description::language_frames::LanguageFrame;
use crate::images::{Images, PluginAbi};
use crate::processes::{Module, ModuleId, ModuleKind, Modules};
use crate::runtimes::{Boundary, LANGUAGES, NativeCode, RuntimeSet, rule_at_entry};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};
use xunwind_model::address::FileOffset;
use xunwind_model::memo::DenseMemo;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Evidence, Function, Stage};

/// What identifies a site, packed into two words so that it is quick to hash.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SiteKey {
    offset: FileOffset,
    /// From the top: the module in 32 bits, the ABI in 16, the folded index plus one in 13, the
    /// kind of site in 2, and the mode bit.
    rest: u64,
}

/// A site's key has room for the folded indices below this.
const MAX_FOLDED: u16 = (1 << 13) - 1;

pub fn key_of(module: &Module, place: SitePlace, abi: Option<&Arc<PluginAbi>>) -> SiteKey {
    let (module, abi) = (u64::from(module.id), u64::from(abi.map_or(0, |abi| abi.id)));
    let rest = module << 32 | abi << 16 | (place.kind as u64) << 1 | u64::from(place.mode_bit);
    SiteKey { offset: place.offset, rest }
}

/// Every site of an input, in all of its processes.
pub struct SiteTable {
    entries: boxcar::Vec<CachedSite>,
    index: Mutex<SiteIndex>,
    /// The modules that have sites, in the order in which they got their first.
    pub modules: boxcar::Vec<Arc<Module>>,
    runtimes: DenseMemo<RuntimeSet>,
    /// Sites share their lists of rules, so that those stay in the processor's cache.
    lists: boxcar::Vec<RuleList>,
    list_ids: Mutex<HashMap<RuleList, RuleListId>>,
    /// The module of the addresses that are in no mapping.
    pub unknown: Arc<Module>,
    /// The module of the frames that stand for unsampled weight.
    pub(super) unsampled: Arc<Module>,
    /// The module of the frames that say who ended a wait.
    pub wakers: Arc<Module>,
    /// The module of each language's own frames.
    pub(super) languages: Vec<Arc<Module>>,
    /// Those frames, if they were read from a process. A recording has a list of its own.
    pub(super) language_frames: Mutex<HashMap<SiteId, Arc<LanguageFrame>>>,
    /// That of the machine that ran the code.
    pub big_endian: bool,
}

#[derive(Default)]
struct SiteIndex {
    ids: HashMap<SiteKey, SiteId>,
    modules_with_sites: HashSet<ModuleId>,
}

/// A site, with the answers that are worked out on first use.
struct CachedSite {
    site: Site,
    primary: OnceLock<RuleListId>,
    fallback: OnceLock<RuleListId>,
    has_switched_stacks: OnceLock<bool>,
}

impl SiteTable {
    pub fn new(input_modules: &mut Modules, big_endian: bool) -> Self {
        let table = Self {
            entries: boxcar::Vec::new(),
            index: Mutex::default(),
            modules: boxcar::Vec::new(),
            runtimes: DenseMemo::default(),
            lists: boxcar::Vec::new(),
            list_ids: Mutex::default(),
            unknown: input_modules.unknown(),
            unsampled: input_modules.unsampled(),
            wakers: input_modules.wakers(),
            languages: LANGUAGES.iter().map(|language| input_modules.language(language)).collect(),
            language_frames: Mutex::default(),
            big_endian,
        };
        assert_eq!(table.intern_list(RuleList::default()), RuleListId::EMPTY);
        table
    }

    #[inline]
    pub fn get(&self, id: SiteId) -> &Site {
        &self.entries[id as usize].site
    }

    pub fn count(&self) -> usize {
        self.entries.count()
    }

    /// What was read from a process for a site of a language's own.
    pub fn language_frame(&self, id: SiteId) -> Option<Arc<LanguageFrame>> {
        self.get(id).module.language()?;
        self.language_frames.lock().get(&id).cloned()
    }

    pub fn intern(
        &self,
        module: &Arc<Module>,
        place: SitePlace,
        abi: Option<&Arc<PluginAbi>>,
    ) -> SiteId {
        self.insert(module, place, abi, None)
    }

    /// The site that stands for `id` in one of the functions that are folded there.
    pub fn intern_folded(&self, id: SiteId, folded_index: usize) -> Option<SiteId> {
        let site = self.get(id);
        let index = u16::try_from(folded_index).ok().filter(|&index| index < MAX_FOLDED)?;
        Some(self.insert(&site.module, site.place(), site.abi.as_ref(), Some(index)))
    }

    fn insert(
        &self,
        module: &Arc<Module>,
        place: SitePlace,
        abi: Option<&Arc<PluginAbi>>,
        folded_index: Option<u16>,
    ) -> SiteId {
        let mut key = key_of(module, place, abi);
        if let Some(index) = folded_index {
            key.rest |= u64::from(index + 1) << 3;
        }
        let SiteIndex { ids, modules_with_sites } = &mut *self.index.lock();
        *ids.entry(key).or_insert_with(|| {
            if modules_with_sites.insert(module.id) {
                self.modules.push(module.clone());
            }
            let mut site = Site::new(module.clone(), place, abi.cloned());
            site.folded_index = folded_index;
            let cached = CachedSite {
                site,
                primary: OnceLock::new(),
                fallback: OnceLock::new(),
                has_switched_stacks: OnceLock::new(),
            };
            self.entries.push(cached) as SiteId
        })
    }

    #[inline]
    pub fn list(&self, id: RuleListId) -> &RuleList {
        &self.lists[id.0 as usize]
    }

    fn intern_list(&self, list: RuleList) -> RuleListId {
        let mut ids = self.list_ids.lock();
        *ids.entry(list).or_insert_with_key(|list| RuleListId(self.lists.push(list.clone()) as u32))
    }
}

/// The table, with the binaries from which its answers are worked out on first use.
#[derive(Clone, Copy)]
pub struct Sites<'a> {
    pub table: &'a SiteTable,
    pub images: &'a Images,
}

impl<'a> Sites<'a> {
    #[inline]
    pub fn get(self, id: SiteId) -> &'a Site {
        self.table.get(id)
    }

    /// The runtimes whose code may be in a module.
    pub fn runtimes(self, module: &Module) -> &'a RuntimeSet {
        let recognise = || self.images.binary(module).map(RuntimeSet::of).unwrap_or_default();
        self.table.runtimes.get(module.id, recognise)
    }

    /// The rules that are tried first.
    pub fn primary_rules(self, id: SiteId) -> RuleListId {
        let entry = &self.table.entries[id as usize];
        *entry.primary.get_or_init(|| self.ask(&entry.site, Stage::BEFORE_CFI))
    }

    /// What is left to try when those give no caller.
    #[inline]
    pub fn fallback_rules(self, id: SiteId) -> &'a RuleList {
        let entry = &self.table.entries[id as usize];
        self.table.list(*entry.fallback.get_or_init(|| self.ask(&entry.site, Stage::WITHOUT_CFI)))
    }

    /// The rules of a function that has not touched the stack since it was called.
    #[cold]
    pub fn frameless_rules(self, abi: &PluginAbi) -> RuleListId {
        let rule = rule_at_entry(Evidence::STUB, &abi.sheet, 0);
        self.list_of(UnwindRule::from_rule(&rule, &abi.sheet))
    }

    /// The list that has only this rule.
    pub fn list_of(self, rule: UnwindRule) -> RuleListId {
        self.table.intern_list(RuleList { rules: vec![rule], ..RuleList::default() })
    }

    fn ask(self, site: &Site, stage: Stage) -> RuleListId {
        let abi = site.abi.as_deref().filter(|_| site.module.kind != ModuleKind::Unknown);
        let Some(abi) = abi else { return RuleListId::EMPTY };
        let (images, big_endian) = (self.images, self.table.big_endian);
        let (code, runtimes) = (site.code(images), self.runtimes(&site.module));
        if code.is_none() && site.module.may_be_precompiled() {
            return RuleListId::EMPTY;
        }
        let question = Question { site, abi, code, runtimes, images, big_endian, stage };
        self.table.intern_list(rule_sources::rules(&question))
    }

    fn first_rule(self, id: SiteId) -> Option<&'a UnwindRule> {
        self.table.list(self.primary_rules(id)).rules.first()
    }

    fn is_signal_trampoline(self, id: SiteId) -> bool {
        self.table.list(self.primary_rules(id)).is_signal_trampoline()
    }

    /// The rule that holds at a site for every sample, if there is one.
    pub fn unconditional_rule(self, id: SiteId) -> Option<&'a UnwindRule> {
        let first = self.first_rule(id).or_else(|| self.fallback_rules(id).rules.first());
        first.filter(|rule| rule.guards.is_empty())
    }

    /// Whether a function can return to a site: a call precedes it, or the kernel or a runtime is
    /// known to make it a return address without one.
    #[inline]
    pub fn is_return_target(self, id: SiteId) -> Result<bool, Stop> {
        let site = self.get(id);
        let may_follow_call = site.call_before(self.images)?.is_none_or(|call| call.is_call);
        Ok(may_follow_call || self.needs_no_call(id))
    }

    #[cold]
    fn needs_no_call(self, id: SiteId) -> bool {
        let site = self.get(id);
        let boundary = |code| self.runtimes(&site.module).boundary(&code, Stage::BEFORE_CFI);
        self.is_signal_trampoline(id)
            || site.code(self.images).and_then(boundary) == Some(Boundary::InitialReturnAddress)
    }

    /// Whether a root is the program's entry point, or the C library's start of a thread.
    pub fn starts_thread(self, id: SiteId) -> bool {
        const C_LIBRARIES: [&str; 4] = ["libc.so", "libc-", "libpthread", "ld-musl"];
        let site = self.get(id);
        let Some(code) = site.code(self.images) else { return false };
        let start = code.function().map(|function| function.start);
        if start.is_some() && start == code.binary.entry_address() {
            return true;
        }
        let name = site.module.short_name();
        let follows_call = matches!(site.call_before(self.images), Ok(Some(call)) if call.is_call);
        C_LIBRARIES.iter().any(|library| name.starts_with(library))
            && follows_call
            && !self.needs_no_call(id)
    }

    /// Whether no frame can be waiting at this return address, whatever rule has led to it.
    pub fn is_impossible_caller(self, id: SiteId) -> bool {
        let site = self.get(id);
        if site.kind != SiteKind::Return {
            return false;
        }
        // A function's start has rules only if it is a signal trampoline or ends a coroutine.
        let has_no_rules = self.primary_rules(id) == RuleListId::EMPTY;
        (has_no_rules && site.is_function_pointer(self.images)) || self.contradicts_binary(id)
    }

    /// Whether a return address follows no call in a file that was matched without a build id. That
    /// file is then likely to be another build, whose names and CFI would make false frames.
    fn contradicts_binary(self, id: SiteId) -> bool {
        let (site, images) = (self.get(id), self.images);
        // A coroutine's first return address is at a function's start, or just past it.
        let is_at_start = |NativeCode { binary, abi, site, .. }: &NativeCode<'_>| {
            let start = binary.function_at(site.address).map(|function| function.start);
            start.is_some_and(|start| {
                site.address.wrapping_sub(start) <= abi.facts.pc_quantum.into()
            })
        };
        site.module.kind == ModuleKind::File
            && site.module.build_id().is_none()
            && self.is_return_target(id) == Ok(false)
            && site.code(images).is_some_and(|code| {
                !is_at_start(&code) && !images.is_unchanged_in_place(&site.module, code.binary)
            })
    }

    /// As [`Self::contradicts_binary`], for a site of any kind. Some tools record return addresses
    /// less 1, and some kernels record them as the link register holds them, so each is tried.
    pub fn suggests_wrong_binary(self, id: SiteId) -> bool {
        let site = self.get(id);
        let moved = |distance: i64| {
            let offset = FileOffset(site.offset.0.wrapping_add_signed(distance));
            let place = SitePlace { offset, kind: site.kind, mode_bit: site.mode_bit };
            self.table.intern(&site.module, place, site.abi.as_ref())
        };
        let return_offset = site.abi.as_ref().map_or(0, |abi| abi.sheet.return_offset);
        match site.kind {
            SiteKind::Exact | SiteKind::TailCall => false,
            SiteKind::Return => self.contradicts_binary(id),
            SiteKind::Recorded => {
                [0, 1, return_offset].into_iter().all(|by| self.contradicts_binary(moved(by)))
            }
        }
    }

    /// 1 if a frame at this site is waiting in a call that ends there, else 0. Its function, its line
    /// and its inlined frames are those of the address that much before.
    pub fn lookup_adjustment(self, id: SiteId) -> u64 {
        let site = self.get(id);
        let is_after_call = match site.kind {
            SiteKind::Exact => false,
            SiteKind::TailCall => true,
            SiteKind::Return => match self.first_rule(id) {
                // Go's injected calls are entered as from a signal, but make calls of their own.
                Some(_) if self.is_signal_trampoline(id) => site.is_inside_go_function(self.images),
                Some(rule) if !rule.is_root() && !rule.is_signal_frame() => true,
                _ => !site.is_function_pointer(self.images),
            },
            SiteKind::Recorded => !site.follows_no_call(self.images),
        };
        u64::from(is_after_call)
    }

    /// Whether `part` lies in the function of `whole`, or in that function's cold part.
    pub fn is_in_function_of(self, part: SiteId, whole: SiteId) -> Option<bool> {
        if self.get(part).module.id != self.get(whole).module.id {
            return Some(false);
        }
        Some(is_part_of(&self.function(part)?, &self.function(whole)?))
    }

    fn function(self, id: SiteId) -> Option<Function<'a>> {
        let NativeCode { binary, site, .. } = self.get(id).code(self.images)?;
        binary.function_at(site.address.wrapping_sub(self.lookup_adjustment(id)))
    }

    /// Whether the function has moved its stack pointer to another stack by the time it gets here.
    pub fn has_switched_stacks(self, id: SiteId) -> bool {
        let entry = &self.table.entries[id as usize];
        let read = || entry.site.code(self.images).is_some_and(|code| code.has_switched_stacks());
        *entry.has_switched_stacks.get_or_init(read)
    }
}

/// Whether `part` is the function `whole`, or its cold part. Both must be of one binary.
pub fn is_part_of(part: &Function<'_>, whole: &Function<'_>) -> bool {
    let suffix = part.name.strip_prefix(whole.name.as_slice());
    part.start == whole.start || suffix.is_some_and(|suffix| suffix.starts_with(b".cold"))
}
