//! Unwinding JIT code that no jitdump has, by the code that its running process has now.

use super::call_stack::Frame;
use super::rule::UnwindRule;
use super::site::{SiteId, SiteKind};
use super::walk::Walk;
use crate::code::analyse_generated;
use crate::processes::ModuleKind;
use foldhash::HashMap;
use std::sync::Arc;
use xunwind_model::address::ProcessAddress;

/// How much is read on each side of a site. The analysis needs one way from there to a return.
const REACH: u64 = 4 << 10;
/// This much of a site's code is compared, to see whether other code has taken its place.
const COMPARED_SIZE: u64 = 48;
/// The rules of this many sites take about 10 MiB. Past that, they are worked out anew.
const MAX_CACHED_RULES: usize = 32 << 10;

/// The rules that were worked out from a running process's code.
pub type CurrentRules = HashMap<SiteId, CurrentRule>;

pub struct CurrentRule {
    /// The first bytes at the site. The rule holds for as long as they are there.
    code: Vec<u8>,
    /// `None` if the analysis found none.
    rule: Option<Arc<UnwindRule>>,
}

impl Walk<'_> {
    /// The caller of `frame`, if the frame pointer might skip it and the instructions show it.
    pub(super) fn step_by_current_code(&mut self, frame: Frame) -> Option<Frame> {
        let site = self.finder.sites.get(frame.site);
        let ModuleKind::Anonymous { .. } = site.module.kind else { return None };
        let is_sampled = site.kind == SiteKind::Exact;
        if !is_sampled && !self.finder.has_jit_runtime(|runtime| runtime.frameless_size > 0) {
            return None;
        }
        let rule = self.current_rule(frame, is_sampled)?;
        let candidate = self.candidate(&rule, frame).ok()?;
        Some(self.accept(candidate))
    }

    /// The cached rule of a frame's site, or a new one if the code there has changed.
    fn current_rule(&mut self, frame: Frame, is_sampled: bool) -> Option<Arc<UnwindRule>> {
        if self.scratch.current_rules.len() >= MAX_CACHED_RULES {
            self.scratch.current_rules.clear();
        }
        let cached = self.scratch.current_rules.get(&frame.site);
        // Reading each caller's code again would cost too much, and the runtimes whose callers get
        // here seldom free code.
        let must_read = is_sampled || cached.is_none();
        let code =
            if must_read { self.memory.current_code(frame.address, COMPARED_SIZE) } else { None };
        if let Some(cached) = cached
            && code.as_ref().is_none_or(|code| *code == cached.code)
        {
            return cached.rule.clone();
        }
        let code = code?;
        let rule = self.analyse_current_code(frame).map(Arc::new);
        self.scratch.current_rules.insert(frame.site, CurrentRule { code, rule: rule.clone() });
        rule
    }

    fn analyse_current_code(&self, frame: Frame) -> Option<UnwindRule> {
        let (abi, mapping) = (self.abi, self.finder.space.find(frame.address)?);
        let address = frame.address.0.saturating_sub(REACH).max(mapping.range.start.0);
        let bytes = self.memory.current_code(ProcessAddress(address), 2 * REACH)?;
        let site = self.finder.sites.get(frame.site).for_plugin(frame.address.0);
        let rule = analyse_generated(abi, (address, bytes), self.memory.big_endian, site)?;
        Some(UnwindRule::from_rule(&rule, &abi.sheet))
    }
}
