//! The distinct places where frames stand, and what is worked out once for each of them.

use super::step::{Step, StepPool, Steps, StepsId};
use super::{Origin, Stop, generated};
use crate::address::{FileOffset, ProcessAddress};
use crate::images::{Binary, Images, Missing, PluginAbi};
use crate::plugins::HookPanic;
use crate::processes::{Module, ModuleKind};
use crate::runtimes::{
    has_switched_stacks, is_deliverer, is_entry_code, is_go_root, is_in_deliverer,
    may_have_delivered, misleads,
};
use std::sync::{Arc, OnceLock};
use xunwind_plugin_api::{
    self as api, CallSite, Code, Evidence, Image, NoImage, Rule, RuleQuery, Stage,
};

/// Go plants the address of its root function's second instruction.
const PLANTED_OFFSET: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SiteKind {
    /// The very instruction: a sample or a signal stopped there, or the hardware recorded a call.
    Exact,
    /// A return address that we found.
    Return,
    /// An entry of a recorded chain: a return address, unless some tool has adjusted it.
    Recorded,
}

pub struct Site {
    pub module: Arc<Module>,
    pub offset: FileOffset,
    pub kind: SiteKind,
    mode_bit: bool,
    abi: Option<Arc<PluginAbi>>,
    pool: Arc<StepPool>,
    steps: OnceLock<StepsId>,
    fallback: OnceLock<StepsId>,
    call: OnceLock<Result<Option<CallSite>, HookPanic>>,
}

impl Site {
    pub fn new(
        module: Arc<Module>,
        offset: FileOffset,
        kind: SiteKind,
        mode_bit: bool,
        abi: Option<Arc<PluginAbi>>,
        pool: Arc<StepPool>,
    ) -> Self {
        let (steps, fallback, call) = Default::default();
        Self { module, offset, kind, mode_bit, abi, pool, steps, fallback, call }
    }

    /// The plugin's overrides, then the CFI.
    pub fn steps_id(&self, images: &Images) -> StepsId {
        *self.steps.get_or_init(|| self.pool.intern(self.compile(images, Stage::BEFORE_CFI)))
    }

    fn steps(&self, images: &Images) -> &Steps {
        self.pool.get(self.steps_id(images))
    }

    /// What is left to try when those give nothing.
    #[inline]
    pub fn fallback(&self, images: &Images) -> &Steps {
        let compile = || self.pool.intern(self.compile(images, Stage::WITHOUT_CFI));
        self.pool.get(*self.fallback.get_or_init(compile))
    }

    /// The step that holds here for every sample, if there is one.
    pub fn sure_step(&self, images: &Images) -> Option<&Step> {
        let first =
            self.steps(images).steps.first().or_else(|| self.fallback(images).steps.first());
        first.filter(|step| step.guards.is_empty())
    }

    /// What the plugin sees before this address.
    #[inline]
    pub fn call_before(&self, images: &Images) -> Result<Option<CallSite>, Stop> {
        let call = self.call.get_or_init(|| match (&self.abi, self.place(images)) {
            (Some(abi), Some((binary, address))) => {
                abi.plugin.call_before(&abi.sheet, &binary.image(), &self.for_plugin(address))
            }
            _ => Ok(None),
        });
        call.as_ref().copied().map_err(|_| Stop::PluginFailed)
    }

    /// Whether a function can return here.
    #[inline]
    pub fn is_return_target(&self, images: &Images) -> Result<bool, Stop> {
        let is_go_root = |(binary, at)| is_go_root(binary, self.for_plugin(at));
        Ok(self.call_before(images)?.is_none_or(|call| call.is_call)
            || self.is_trampoline(images)
            || self.place(images).is_some_and(is_go_root))
    }

    fn follows_no_call(&self, images: &Images) -> bool {
        matches!(self.call_before(images), Ok(Some(CallSite { is_call: false, .. })))
    }

    /// Whether this return address is a function's start, as `makecontext` puts under a coroutine.
    fn is_planted(&self, images: &Images) -> bool {
        let starts =
            |(binary, at): (&Binary, u64)| binary.function_at(at).is_some_and(|it| it.start == at);
        self.kind == SiteKind::Return
            && self.follows_no_call(images)
            && !self.module.is_generated
            && self.place(images).is_some_and(starts)
    }

    /// Whether this return address is none in a file that no build id vouches for. If that file is
    /// another build, its names and CFI would make false frames.
    pub fn contradicts_file(&self, images: &Images) -> bool {
        let is_at_start = |(binary, at): (&Binary, u64)| {
            binary.function_at(at).is_some_and(|it| at.wrapping_sub(it.start) <= PLANTED_OFFSET)
        };
        self.kind == SiteKind::Return
            && self.module.kind == ModuleKind::File
            && self.module.build_id().is_none()
            && self.is_return_target(images) == Ok(false)
            && self.place(images).is_some_and(|place| {
                !is_at_start(place) && !images.is_unchanged_in_place(&self.module, place.0)
            })
    }

    /// Whether the call before this return address goes straight to a function that delivers no
    /// exception.
    pub fn calls_no_deliverer(&self, images: &Images) -> bool {
        let callee_delivers = || {
            let (binary, _) = self.place(images)?;
            let target = self.call_before(images).ok()??.target.into_option()?;
            let stub = binary.stub_at(target).map(|stub| stub.name.as_bytes());
            let name = stub.or_else(|| Some(binary.function_at(target)?.name.as_slice()))?;
            // A linker's veneers have their target's name within their own.
            (!name.is_empty()).then(|| (0..name.len()).any(|at| is_deliverer(&name[at..])))
        };
        self.follows_no_call(images) || callee_delivers() == Some(false)
    }

    fn is_trampoline(&self, images: &Images) -> bool {
        let first = self.steps(images).steps.first();
        first.is_some_and(|step| step.is_signal_frame() && step.guards.is_empty())
    }

    /// 1 if the frame is waiting in a call that ends here, else 0. Its function, its line and its
    /// inlined frames are those of the address that much before.
    pub fn step_back(&self, images: &Images) -> u64 {
        u64::from(match self.kind {
            SiteKind::Exact => false,
            SiteKind::Return => {
                let is_root = || self.steps(images).steps.first().is_some_and(Step::is_root);
                !(self.is_trampoline(images) || is_root() && self.is_planted(images))
            }
            SiteKind::Recorded => !self.follows_no_call(images),
        })
    }

    /// Why a stack ends here when no step applies.
    pub fn dead_end(&self, images: &Images) -> Option<Stop> {
        match (&self.module.kind, images.binary(&self.module)) {
            (ModuleKind::Unknown, _) => Some(Stop::NotMapped),
            (ModuleKind::Generated { .. } | ModuleKind::SymbolFile, _) => None,
            (_, Err(Missing::BuildIdDiffers { .. } | Missing::AnotherFile { .. })) => {
                Some(Stop::BuildIdDiffers)
            }
            (_, Err(_)) => Some(Stop::BinaryMissing),
            (_, Ok(_)) => None,
        }
    }

    /// Whether this lies in the function of `other`, or in that function's cold part.
    pub fn is_in_function_of(&self, other: &Self, images: &Images) -> Option<bool> {
        if self.module.id != other.module.id {
            return Some(false);
        }
        let (one, other) = (self.function(images)?, other.function(images)?);
        let suffix = one.name.strip_prefix(other.name.as_slice());
        Some(one.start == other.start || suffix.is_some_and(|it| it.starts_with(b".cold")))
    }

    /// Whether this return address is left over from a call that the function of `frame` has made.
    /// Had the function called itself, it would have saved the register that the call overwrote.
    pub fn is_own_call_of(&self, frame: &Self, images: &Images) -> bool {
        self.sure_step(images).is_some_and(Step::returns_by_link)
            && frame.is_in_function_of(self, images) == Some(true)
    }

    fn function<'a>(&self, images: &'a Images) -> Option<api::Function<'a>> {
        let (binary, address) = self.place(images)?;
        binary.function_at(address.wrapping_sub(self.step_back(images)))
    }

    /// A binary of another ABI than the task's was only mapped, as an emulator maps its guest.
    pub fn place<'a>(&self, images: &'a Images) -> Option<(&'a Binary, u64)> {
        let id = |abi: &Option<Arc<PluginAbi>>| abi.as_ref().map(|abi| abi.id);
        images
            .place(&self.module, self.offset)
            .filter(|(binary, _)| id(&binary.abi) == id(&self.abi))
            .map(|(binary, address)| (binary, address.0))
    }

    fn for_plugin(&self, address: u64) -> api::Site {
        api::Site { address, interrupted: self.kind == SiteKind::Exact, mode_bit: self.mode_bit }
    }

    fn compile(&self, images: &Images, stage: Stage) -> Steps {
        let Some(abi) = self.abi.as_ref().filter(|_| self.module.kind != ModuleKind::Unknown)
        else {
            return Steps::default();
        };
        let root = || {
            let step = Step::from_rule(&Rule::root(Evidence::FRAME_CHAIN), &abi.sheet);
            Steps::new(vec![step], None, &abi.sheet)
        };
        let place = self.place(images);
        let code = match (&self.module.kind, place) {
            _ if self.module.is_generated => Code::GENERATED,
            (_, Some(_)) => Code::AT_HAND,
            (ModuleKind::Vdso { .. } | ModuleKind::KernelPage, None) => Code::MISSING_VDSO,
            (_, None) => Code::MISSING_FILE,
        };
        let no_image = NoImage { big_endian: self.pool.big_endian };
        let image = place.map_or_else(|| Image::new(&no_image), |(binary, _)| binary.image());
        let site = self.for_plugin(place.map_or(self.offset.0, |(_, address)| address));
        if let Some((binary, _)) = place {
            if is_entry_code(binary, site, stage, abi) || is_go_root(binary, site) {
                return root();
            }
            if may_have_delivered(binary, site, abi) {
                return Steps { defect: Some(Stop::ImplausibleCaller), ..Steps::default() };
            }
            if has_switched_stacks(binary, site, abi) {
                return Steps { defect: Some(Stop::StackSwitched), ..Steps::default() };
            }
        }
        let Ok(mut rules) = abi.plugin.rules(&abi.sheet, &image, &RuleQuery { site, stage, code })
        else {
            return Steps { defect: Some(Stop::PluginFailed), ..Steps::default() };
        };
        if stage == Stage::WITHOUT_CFI && code == Code::GENERATED {
            if place.is_none() && !generated::is_trampoline(self, images) {
                rules.retain(|rule| rule.evidence != Evidence::STUB);
            }
            rules.extend(abi.sheet.frame_pointer.clone().into_option());
        }
        let mut steps: Vec<_> =
            rules.iter().map(|rule| Step::from_rule(rule, &abi.sheet)).collect();
        let (mut defect, mut is_mid_function) = (None, false);
        if let Some((binary, _)) = place.filter(|_| stage == Stage::BEFORE_CFI) {
            match binary.row_at(site.inside(), &abi.sheet) {
                Ok(Some(row)) if misleads(binary, &row, site, abi) => {}
                Ok(Some(row)) => {
                    is_mid_function = site.address < row.function.end;
                    let step = Step::from_row(&row, &abi.sheet);
                    // Analysis assumes an ordinary function, and such CFI says that this is none.
                    if step.return_address.is_none() || row.return_column != abi.sheet.return_column
                    {
                        steps.retain(|step| step.origin != Origin::Analysis);
                    }
                    steps.push(step);
                }
                Ok(None) => {}
                Err(_) => defect = Some(Stop::CorruptUnwindInfo),
            }
        }
        let is_trampoline = steps.first().is_some_and(Step::is_signal_frame);
        if stage == Stage::BEFORE_CFI
            && !is_trampoline
            && !is_mid_function
            && self.is_planted(images)
        {
            return root();
        }
        if place.is_some_and(|(binary, _)| is_in_deliverer(binary, site)) {
            steps.iter_mut().for_each(|step| step.may_be_redirected = true);
        }
        Steps::new(steps, defect, &abi.sheet)
    }
}

/// A frame, as cheap to copy as it can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// In the process. For a caller, the return address.
    pub address: ProcessAddress,
    pub site: SiteId,
    pub origin: Origin,
    /// The site's, to spare the walk a visit to it.
    pub(super) steps: StepsId,
}

/// Sites are numbered from 0 as threads come upon them, so the numbers differ between runs.
pub type SiteId = u32;
