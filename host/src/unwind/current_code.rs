//! Unwinding JIT code that no jitdump has, by the code that its running process has now.

use super::call_stack::Frame;
use super::rule::UnwindRule;
use super::site::{SiteId, SiteKind};
use super::walk::Walk;
use crate::processes::ModuleKind;
use foldhash::HashMap;
use std::sync::Arc;
use xunwind_model::address::ProcessAddress;
use xunwind_plugin_api::{Code, Evidence, Image, ImageView, RSlice, RuleQuery, Stage};

/// How much is read on each side of a site. The analysis needs one way from there to a return.
const REACH: u64 = 4 << 10;
/// This much of a site's code is compared, to see whether other code has taken its place.
const COMPARED_SIZE: u64 = 48;
/// The rules of this many sites take about 10 MiB. Past that, they are worked out anew.
const MAX_KEPT_RULES: usize = 32 << 10;

/// By site: the start of its code, and the rule that holds for as long as that is there.
pub type CurrentRules = HashMap<SiteId, (Vec<u8>, Option<Arc<UnwindRule>>)>;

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
    /// The caller of `frame`, if the frame pointer might skip it and the instructions show it.
    pub(super) fn step_by_current_code(&mut self, frame: Frame) -> Option<Frame> {
        let site = self.finder.sites.get(frame.site);
        let ModuleKind::Anonymous { .. } = site.module.kind else { return None };
        let is_sampled = site.kind == SiteKind::Exact;
        (is_sampled || self.finder.has_jit_runtime(|runtime| runtime.frameless_size > 0))
            .then_some(())?;
        if self.scratch.current_rules.len() >= MAX_KEPT_RULES {
            self.scratch.current_rules.clear();
        }
        let known = self.scratch.current_rules.get(&frame.site);
        // Callers are too many to compare, and the runtimes that need them here seldom free code.
        let read = || self.memory.current_code(frame.address, COMPARED_SIZE);
        let start = (is_sampled || known.is_none()).then(read).flatten();
        let rule = match (known, start) {
            (Some((known_start, rule)), start)
                if start.as_ref().is_none_or(|start| start == known_start) =>
            {
                rule.clone()
            }
            (_, start) => {
                let entry = (start?, self.analyse_current_code(frame).map(Arc::new));
                self.scratch.current_rules.entry(frame.site).insert_entry(entry).get().1.clone()
            }
        }?;
        let candidate = self.candidate(&rule, frame).ok()?;
        Some(self.accept(candidate))
    }

    fn analyse_current_code(&self, frame: Frame) -> Option<UnwindRule> {
        let (abi, mapping) = (self.abi, self.finder.space.find(frame.address)?);
        let address = frame.address.0.saturating_sub(REACH).max(mapping.range.start.0);
        let bytes = self.memory.current_code(ProcessAddress(address), 2 * REACH)?;
        let window = Window { address, bytes, big_endian: self.memory.big_endian };
        let site = self.finder.sites.get(frame.site).for_plugin(frame.address.0);
        let query = RuleQuery { site, stage: Stage::WITHOUT_CFI, code: Code::GENERATED };
        let rules = abi.plugin.rules(&abi.sheet, &Image::new(&window), &query).ok()?;
        let rule = rules.iter().find(|rule| rule.evidence == Evidence::ANALYSIS)?;
        Some(UnwindRule::from_rule(rule, &abi.sheet))
    }
}
