//! The distinct program counters of frames, and what their binaries say about each.

use crate::images::{Binary, Images, Missing, PluginAbi};
use crate::plugins::HookPanic;
use crate::processes::{Module, ModuleKind};
use crate::runtimes::NativeCode;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use xunwind_model::address::FileOffset;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{self as api, CallSite, RNone};

/// Sites are numbered from 0 as threads come upon them, so the numbers differ between runs.
pub type SiteId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SiteKind {
    /// The very instruction: a sample or a signal stopped there, or the hardware recorded a call.
    Exact,
    /// A return address that we found.
    Return,
    /// An entry of a recorded chain: a return address, unless some tool has adjusted it.
    Recorded,
    /// Just past the jump by which a function has left the stack.
    TailCall,
}

/// A place in a module at which frames stand, in whichever process.
pub struct Site {
    pub module: Arc<Module>,
    pub offset: FileOffset,
    pub kind: SiteKind,
    /// Bit 0 of the code pointer, where that selects an instruction set.
    pub(super) mode_bit: bool,
    /// That of the task. `None` for code that is not unwound, such as the kernel's.
    pub abi: Option<Arc<PluginAbi>>,
    /// Of the identical functions that the linker folded here, the one that was called, if known.
    pub folded_index: Option<u16>,
    call: OnceLock<Result<Option<CallSite>, HookPanic>>,
}

/// What tells the sites of one module apart.
#[derive(Clone, Copy)]
pub struct SitePlace {
    pub offset: FileOffset,
    pub kind: SiteKind,
    pub mode_bit: bool,
}

impl Site {
    pub fn new(module: Arc<Module>, place: SitePlace, abi: Option<Arc<PluginAbi>>) -> Self {
        let SitePlace { offset, kind, mode_bit } = place;
        Self { module, offset, kind, mode_bit, abi, folded_index: None, call: OnceLock::new() }
    }

    pub fn place(&self) -> SitePlace {
        SitePlace { offset: self.offset, kind: self.kind, mode_bit: self.mode_bit }
    }

    /// The site's code, if its binary is at hand. A binary of another ABI than the task's was only
    /// mapped, as an emulator maps its guest.
    pub fn code<'a>(&'a self, images: &'a Images) -> Option<NativeCode<'a>> {
        let (binary, address) = images.place(&self.module, self.offset)?;
        let abi = self.abi.as_deref().filter(|abi| has_abi(binary, abi))?;
        Some(NativeCode::new(binary, abi, self.for_plugin(address.0)))
    }

    /// The site as plugins see it. Without its binary, `address` is its offset.
    pub fn for_plugin(&self, address: u64) -> api::Site {
        api::Site { address, interrupted: self.kind == SiteKind::Exact, mode_bit: self.mode_bit }
    }

    /// What the plugin sees before this address. `None` if it cannot tell.
    #[inline]
    pub fn call_before(&self, images: &Images) -> Result<Option<CallSite>, Stop> {
        let call = self.call.get_or_init(|| match self.code(images) {
            Some(NativeCode { binary, abi, site, .. }) => {
                abi.plugin.call_before(&abi.sheet, &binary.image(), &site)
            }
            None if self.starts_perf_map_function(images) => {
                Ok(Some(CallSite { is_call: false, target: RNone }))
            }
            None => Ok(None),
        });
        call.as_ref().copied().map_err(|_| Stop::PluginFailed)
    }

    /// A perf map has no code to show a call, but none precedes a function's first instruction.
    fn starts_perf_map_function(&self, images: &Images) -> bool {
        let here =
            images.perf_map(&self.module).map(|map| map.at(self.offset.0)).unwrap_or_default();
        !here.is_empty() && here.iter().all(|(_, bounds)| bounds.start == self.offset.0)
    }

    pub fn follows_no_call(&self, images: &Images) -> bool {
        matches!(self.call_before(images), Ok(Some(CallSite { is_call: false, .. })))
    }

    /// The callee, if the call before this address is a direct one.
    pub fn call_target(&self, images: &Images) -> Option<u64> {
        let call = self.call_before(images).ok().flatten()?;
        call.target.into_option()
    }

    /// Whether this return address is a function's first instruction, which no call precedes.
    pub fn is_function_pointer(&self, images: &Images) -> bool {
        self.kind == SiteKind::Return
            && !self.module.is_jit
            && self.follows_no_call(images)
            && self.code(images).is_some_and(|code| code.function_starting_here().is_some())
    }

    /// Whether it is in a Go function, and not at the first instruction.
    pub fn is_inside_go_function(&self, images: &Images) -> bool {
        self.code(images).is_some_and(|NativeCode { binary, site, .. }| {
            let function = binary.symbols().go_function_at(site.address);
            function.is_some_and(|function| function.start < site.address)
        })
    }

    /// The offsets of the function that holds the site: by its binary, else by a perf map.
    pub fn function_bounds(&self, images: &Images) -> Option<Range<FileOffset>> {
        let Some(NativeCode { binary, site, .. }) = self.code(images) else {
            return self.listed_function(images).map(|(_, bounds)| bounds);
        };
        let function = binary.function_at(site.address)?;
        let start = self.offset - site.address.wrapping_sub(function.start);
        Some(start..start + function.end.wrapping_sub(function.start))
    }

    /// The name and the offsets of the function that a perf map lists here.
    pub fn listed_function<'a>(&self, images: &'a Images) -> Option<(&'a [u8], Range<FileOffset>)> {
        let inside = self.offset - u64::from(self.kind != SiteKind::Exact);
        let (name, bounds) = images.perf_map(&self.module)?.at(inside.0).into_iter().next()?;
        Some((name, FileOffset(bounds.start)..FileOffset(bounds.end)))
    }

    /// The name that a JIT compiler gave to the function here, in a jitdump or a perf map.
    pub fn jit_name<'a>(&'a self, images: &'a Images) -> Option<&'a [u8]> {
        let Some(NativeCode { binary, site, .. }) = self.code(images) else {
            return self.listed_function(images).map(|(name, _)| name);
        };
        Some(binary.function_at(site.inside())?.name.as_slice())
    }

    /// Why there is no code to read here, if the site should have a binary and lacks it.
    pub fn missing_code(&self, images: &Images) -> Option<Stop> {
        match (&self.module.kind, images.binary(&self.module)) {
            (ModuleKind::Unknown, _) => Some(Stop::NotMapped),
            (ModuleKind::Anonymous { .. } | ModuleKind::SymbolFile, _) => None,
            (_, Err(Missing::BuildIdDiffers { .. } | Missing::AnotherFile { .. })) => {
                Some(Stop::BuildIdDiffers)
            }
            (_, Err(_)) => Some(Stop::BinaryMissing),
            (_, Ok(_)) => None,
        }
    }
}

fn has_abi(binary: &Binary, abi: &PluginAbi) -> bool {
    binary.abi.as_ref().is_some_and(|own| own.id == abi.id)
}
