//! Unwinding a sample in JIT code that no jitdump has yet, by the code that its process has now.
//!
//! V8 buffers megabytes of its jitdump, so a recorder sees a hot function there only at the exit.

use super::call_stack::Frame;
use super::rule::UnwindRule;
use super::site::SiteKind;
use super::walk::Walk;
use crate::processes::ModuleKind;
use xunwind_plugin_api::{Code, Evidence, Image, ImageView, RSlice, RuleQuery, Stage};

/// How much is read from the sampled instruction on. The analysis needs one way to a return.
const WINDOW_SIZE: u64 = 8 << 10;

struct Window {
    address: u64,
    bytes: Vec<u8>,
    big_endian: bool,
}

impl ImageView for Window {
    fn big_endian(&self) -> bool {
        self.big_endian
    }

    fn bytes_at(&self, address: u64) -> RSlice<'_, u8> {
        let distance = usize::try_from(address.wrapping_sub(self.address)).ok();
        distance.and_then(|distance| self.bytes.get(distance..)).unwrap_or_default().into()
    }
}

impl Walk<'_> {
    /// The caller of `frame`, for which the frame pointer was in doubt. The rule is not kept, since
    /// the address may have other code by the next sample.
    #[cold]
    pub(super) fn step_by_current_code(&mut self, frame: Frame) -> Option<Frame> {
        let (site, abi) = (self.finder.sites.get(frame.site), self.abi);
        let is_anonymous = matches!(site.module.kind, ModuleKind::Anonymous { .. });
        (is_anonymous && site.kind == SiteKind::Exact).then_some(())?;
        let bytes = self.memory.current_code(frame.address, WINDOW_SIZE)?;
        let window = Window { address: frame.address.0, bytes, big_endian: self.memory.big_endian };
        let site = site.for_plugin(window.address);
        let query = RuleQuery { site, stage: Stage::WITHOUT_CFI, code: Code::GENERATED };
        let rules = abi.plugin.rules(&abi.sheet, &Image::new(&window), &query).ok()?;
        let rule = rules.iter().find(|rule| rule.evidence == Evidence::ANALYSIS)?;
        let rule = UnwindRule::from_rule(rule, &abi.sheet);
        let candidate = self.candidate(&rule, frame).ok()?;
        Some(self.accept(candidate))
    }
}
