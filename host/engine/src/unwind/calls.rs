//! Whether the call before a return address can have led to the frame below it.

use super::site::{SiteId, SiteKind};
use super::sites::{Sites, is_part_of};
use crate::code::{Decoder, TailJumps};
use crate::processes::{AddressSpace, Module, ModuleId, ModuleKind};
use crate::runtimes::{self, NativeCode};
use foldhash::HashMap;
use object::elf;

/// A thread's cache is dropped once it holds this many pairs of sites.
const MAX_CACHED_PAIRS: usize = 112 << 10;

/// Whether a call leads to a function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Leads {
    No,
    /// The call or a tail call goes through a pointer, or its code is not at hand.
    Perhaps,
    Yes,
}

/// One thread's cache of where calls lead.
#[derive(Default)]
pub struct Calls {
    /// By the caller's site and the callee's. `None` if it depends on the process's other libraries.
    judged: HashMap<(SiteId, SiteId), Option<Leads>>,
    /// By the module and the address that is called.
    jumps: HashMap<(ModuleId, u64), TailJumps>,
}

impl Calls {
    /// Whether the call before the site `caller` leads to the function of the site `callee`.
    #[inline]
    pub fn judge(
        &mut self,
        sites: Sites<'_>,
        space: &AddressSpace,
        caller: SiteId,
        callee: SiteId,
    ) -> Leads {
        let judged = if let Some(&cached) = self.judged.get(&(caller, callee)) {
            cached
        } else {
            if self.judged.len() == MAX_CACHED_PAIRS {
                *self = Self::default();
            }
            let leads = self.by_own_modules(sites, caller, callee);
            self.judged.insert((caller, callee), leads);
            leads
        };
        judged.unwrap_or_else(|| self.by_other_libraries(sites, space, caller, callee))
    }

    /// Judges by the two sites' modules alone, so that the answer holds in every process. `None` if
    /// those do not settle it.
    #[cold]
    fn by_own_modules(
        &mut self,
        sites: Sites<'_>,
        caller: SiteId,
        callee: SiteId,
    ) -> Option<Leads> {
        let (images, from, to) = (sites.images, sites.get(caller), sites.get(callee));
        // A JIT compiler patches its calls, and a signal comes without one.
        if from.kind != SiteKind::Return || from.module.is_jit {
            return Some(Leads::Perhaps);
        }
        if sites.is_return_target(caller) == Ok(false)
            && !from.code(images).is_some_and(ends_coroutine)
        {
            return Some(Leads::No);
        }
        let (Some(code), Some(target)) = (from.code(images), from.call_target(images)) else {
            return Some(Leads::Perhaps);
        };
        let Some(stub) = code.binary.stub_at(target) else {
            return Some(self.by_jumps(sites, &from.module, target, callee));
        };
        // With lazy binding, any call through the PLT may be in the dynamic loader for a while.
        let Some(own) = to.code(images).filter(|_| !to.module.is_loader()) else {
            return Some(Leads::Perhaps);
        };
        if to.module.id == from.module.id {
            match own.binary.stub_at(own.site.inside()) {
                Some(entered) if entered.name == stub.name => return Some(Leads::Yes),
                None if is_in_plt(&own) => return Some(Leads::Perhaps),
                _ => {}
            }
        }
        let Some(name) = imported_name(sites, caller) else { return Some(Leads::Perhaps) };
        // Even if this module's definition does not lead to the callee, another library may have
        // interposed one that does.
        self.by_name(sites, &to.module, name, callee).filter(|&leads| leads != Leads::No)
    }

    /// For a call through the PLT, by every definition of its symbol in the process.
    #[cold]
    fn by_other_libraries(
        &mut self,
        sites: Sites<'_>,
        space: &AddressSpace,
        caller: SiteId,
        callee: SiteId,
    ) -> Leads {
        let Some(name) = imported_name(sites, caller) else { return Leads::Perhaps };
        let modules = space.mappings().map(|mapping| &mapping.module);
        let files = modules.filter(|module| module.kind == ModuleKind::File);
        let answers = files.filter_map(|module| self.by_name(sites, module, name, callee));
        answers.max().unwrap_or(Leads::Perhaps)
    }

    /// For a call of a module's function of this name. `None` if it defines none.
    fn by_name(
        &mut self,
        sites: Sites<'_>,
        module: &Module,
        name: &[u8],
        callee: SiteId,
    ) -> Option<Leads> {
        let definitions = sites.images.binary(module).ok()?.symbols().named(name);
        let to = &sites.get(callee).module;
        // An indirect function's resolver chooses among its own module's code and the vdso's.
        let may_be_chosen = to.id == module.id || matches!(to.kind, ModuleKind::Vdso { .. });
        let answers = definitions.map(|(start, symbol)| match symbol.kind {
            elf::STT_GNU_IFUNC if may_be_chosen => Leads::Perhaps,
            elf::STT_GNU_IFUNC => Leads::No,
            _ => self.by_jumps(sites, module, start, callee),
        });
        answers.max()
    }

    /// For a call of the address `target` in a module.
    fn by_jumps(
        &mut self,
        sites: Sites<'_>,
        module: &Module,
        target: u64,
        callee: SiteId,
    ) -> Leads {
        let Some(decoder) = sites.images.binary(module).ok().and_then(Decoder::of) else {
            return Leads::Perhaps;
        };
        let to = sites.get(callee);
        let own = to.code(sites.images).filter(|_| to.module.id == module.id);
        let called = decoder.binary.function_at(target);
        if let (Some(part), Some(called)) = (own.as_ref().and_then(NativeCode::function), called)
            && is_part_of(&part, &called)
        {
            return Leads::Yes;
        }
        let jumps = self.jumps.entry((module.id, target));
        let jumps = jumps.or_insert_with(|| TailJumps::from_call_to(decoder, target));
        if own.is_some_and(|own| jumps.contains(own.site.inside())) {
            Leads::Yes
        } else if jumps.is_open {
            Leads::Perhaps
        } else {
            Leads::No
        }
    }
}

/// The symbol that the call before a site reaches through the PLT.
fn imported_name(sites: Sites<'_>, caller: SiteId) -> Option<&[u8]> {
    let site = sites.get(caller);
    let stub = site.code(sites.images)?.binary.stub_at(site.call_target(sites.images)?)?;
    stub.name.strip_suffix("@plt").map(str::as_bytes)
}

/// The PLT's header, through which each entry goes at its first call, is no stub.
fn is_in_plt(code: &NativeCode<'_>) -> bool {
    let image = code.binary.image();
    let Some(plt) = image.section(".plt".into()).into_option() else { return false };
    code.site.inside().wrapping_sub(plt.address) < plt.bytes.len() as u64
}

/// A coroutine's first return address was put there without a call. The program's entry point looks
/// the same, but its address is only left over from the loader.
fn ends_coroutine(code: NativeCode<'_>) -> bool {
    runtimes::ends_coroutine(&code) && code.binary.entry_address() != Some(code.site.address)
}
