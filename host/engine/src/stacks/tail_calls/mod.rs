//! Restoring the functions that left the stack by a tail call, where DWARF's call sites prove them.
//!
//! The same call sites say which function was called, of several that the linker has folded.

mod call_graph;

use crate::processes::{Module, ModuleId, ModuleKind};
use crate::symbols::Symbolizer;
use crate::unwind::{CallStack, SiteId, SiteKind, SitePlace, Sites};
use call_graph::{CallGraph, Place};
use foldhash::HashMap;
use xunwind_model::address::{ElfAddress, FileOffset};

/// What one thread has worked out. For most frames the pass costs one look at `sites`.
#[derive(Default)]
pub struct TailCallCache {
    sites: Vec<KnownSite>,
    function_ids: HashMap<(ModuleId, u64), FunctionId>,
    /// By the caller's site and the callee's.
    changes: HashMap<(SiteId, SiteId), Change>,
    /// The callers' sites and the callees between which there is nothing to change.
    unchanged: foldhash::HashSet<(SiteId, FunctionId)>,
}

/// A number that the cache gives each function that it meets.
type FunctionId = u32;
/// No function has this id.
const NOT_LOOKED_UP: FunctionId = 0;
/// The debug information says nothing about this call, whatever it has led to.
const ANY_FUNCTION: FunctionId = u32::MAX;

#[derive(Clone, Copy, Default)]
struct KnownSite {
    /// The function that holds the site.
    function: FunctionId,
    /// A callee that needs no change under this site.
    usual_callee: FunctionId,
}

struct Change {
    /// The callee's site, or the one that says which folded function it is.
    callee: SiteId,
    /// Innermost first.
    tail_calls: Vec<TailCall>,
}

/// What the debug information says lies between a caller and its callee.
enum Finding {
    Change(Change),
    Unchanged,
    /// The caller's site gives no change for any callee.
    NeverChanged,
}

struct TailCall {
    site: SiteId,
    /// Whether its address counts from the callee's frame. Otherwise it does from the caller's.
    is_near_callee: bool,
    distance: u64,
}

#[derive(Clone, Copy)]
pub struct TailCalls<'a> {
    pub sites: Sites<'a>,
    pub symbolizer: &'a Symbolizer,
}

impl<'a> TailCalls<'a> {
    /// Puts the frames of tail calls into the user's part of a stack.
    #[inline]
    pub fn restore(self, stack: &mut CallStack, cache: &mut TailCallCache) {
        let (mut index, mut callee) = (stack.kernel_depth, NOT_LOOKED_UP);
        while let Some(frame) = stack.frames.get(index) {
            let entry = cache.sites.get(frame.site as usize).copied().unwrap_or_default();
            let is_usual = entry.usual_callee == ANY_FUNCTION
                || entry.usual_callee == callee
                || index == stack.kernel_depth;
            if entry.function != NOT_LOOKED_UP && is_usual {
                (index, callee) = (index + 1, entry.function);
                continue;
            }
            let own = self.function_id(frame.site, cache);
            if index > stack.kernel_depth {
                index += self.restore_below(stack, index, callee, cache);
            }
            (index, callee) = (index + 1, own);
        }
    }

    /// Returns how many frames it has put before the caller at `index`.
    #[inline(never)]
    fn restore_below(
        self,
        stack: &mut CallStack,
        index: usize,
        function: FunctionId,
        cache: &mut TailCallCache,
    ) -> usize {
        let (callee, caller) = (stack.frames[index - 1], stack.frames[index]);
        let key = (caller.site, callee.site);
        if !cache.changes.contains_key(&key) {
            let usual = &mut cache.sites[caller.site as usize].usual_callee;
            let is_known = cache.unchanged.contains(&(caller.site, function));
            let finding = if is_known {
                Finding::Unchanged
            } else {
                self.find_change(caller.site, callee.site)
            };
            match finding {
                Finding::Change(change) => {
                    cache.changes.insert(key, change);
                }
                Finding::Unchanged if *usual == NOT_LOOKED_UP => *usual = function,
                Finding::Unchanged => {
                    cache.unchanged.insert((caller.site, function));
                }
                Finding::NeverChanged => *usual = ANY_FUNCTION,
            }
        }
        let Some(change) = cache.changes.get(&key) else { return 0 };
        stack.frames[index - 1].site = change.callee;
        let frames = change.tail_calls.iter().map(|call| {
            let from = if call.is_near_callee { callee } else { caller };
            caller.tail_call(from.address + call.distance, call.site)
        });
        stack.frames.splice(index..index, frames);
        change.tail_calls.len()
    }

    fn function_id(self, site: SiteId, cache: &mut TailCallCache) -> FunctionId {
        if cache.sites.len() <= site as usize {
            cache.sites.resize(self.sites.table.count(), KnownSite::default());
        }
        let entry = &mut cache.sites[site as usize];
        if entry.function == NOT_LOOKED_UP {
            let start = self.function_of(site).map_or(0, |function| function.address);
            let next = cache.function_ids.len() as FunctionId + 1;
            let key = (self.sites.get(site).module.id, start);
            entry.function = *cache.function_ids.entry(key).or_insert(next);
        }
        entry.function
    }

    fn place_of(self, site: SiteId) -> Option<Place<'a>> {
        let site = self.sites.get(site);
        let module: &Module = &site.module;
        if module.kind != ModuleKind::File {
            return None;
        }
        let (binary, ElfAddress(address)) = self.sites.images.place(module, site.offset)?;
        Some(Place { module, binary, address })
    }

    fn function_of(self, site: SiteId) -> Option<Place<'a>> {
        let place = self.place_of(site)?;
        place.at(place.address.wrapping_sub(self.sites.lookup_adjustment(site))).function()
    }

    fn find_change(self, caller: SiteId, callee: SiteId) -> Finding {
        let site = self.sites.get(caller);
        let Some(from) = self.place_of(caller) else { return Finding::NeverChanged };
        let return_address = match site.kind {
            SiteKind::Return => from.address,
            // An unwinder has written this chain, and moved each caller into its call.
            SiteKind::Exact => from.address.wrapping_add(1),
            // A frame-pointer chain may lack frames that are no tail calls.
            SiteKind::Recorded | SiteKind::TailCall => return Finding::NeverChanged,
        };
        if from.binary.symbols().go.is_some() || from.binary.file_with(".debug_info").is_none() {
            return Finding::NeverChanged;
        }
        let Some(function) = self.function_of(callee) else { return Finding::Unchanged };
        let graph = CallGraph { symbolizer: self.symbolizer, callee: function };
        // The instruction is far quicker to read than the debug information.
        let target = site.call_target(self.sites.images).filter(|_| site.kind == SiteKind::Return);
        if target.is_some_and(|target| graph.is_callee_and_not_folded(from.at(target))) {
            return Finding::Unchanged;
        }
        let Some(path) = graph.path_from(from.at(return_address)) else {
            return Finding::NeverChanged;
        };
        let tail_calls = path.tail_calls.iter().rev().map(|&jump| {
            let is_near_callee = jump.module.id != from.module.id;
            let near = if is_near_callee { self.place_of(callee)? } else { from };
            let distance = jump.address.wrapping_sub(near.address);
            Some(TailCall { site: self.tail_call_site(jump)?, is_near_callee, distance })
        });
        let tail_calls = tail_calls.collect::<Option<Vec<_>>>().unwrap_or_default();
        let folded =
            path.folded_index.and_then(|index| self.sites.table.intern_folded(callee, index));
        if folded.is_none() && tail_calls.is_empty() {
            return Finding::Unchanged;
        }
        Finding::Change(Change { callee: folded.unwrap_or(callee), tail_calls })
    }

    fn tail_call_site(self, jump: Place<'_>) -> Option<SiteId> {
        let offset = FileOffset(jump.binary.file.offset_of(jump.address.checked_sub(1)?)?) + 1;
        let place = SitePlace { offset, kind: SiteKind::TailCall, mode_bit: false };
        let module = self.sites.images.modules.get(jump.module.id as usize)?;
        Some(self.sites.table.intern(module, place, None))
    }
}
