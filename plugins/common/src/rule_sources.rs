//! Which rules a plugin offers, by the stage at which it is asked and the code that the host has.

use crate::link;
use xunwind_plugin_api::{Abi, Code, Image, Rule, RuleQuery, Site, Stage};

/// An architecture's sources of rules. [`Self::answer`] chooses among them.
pub trait RuleSources {
    /// The rule where CFI would mislead: in signal trampolines, and in frames that it lags behind.
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule>;

    /// The rules that linker stubs, the architecture's own tables or the instructions give.
    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule>;

    /// The rule for a sample that lacks the frame pointer: [`crate::Program::in_fixed_frame`].
    fn by_stack_pointer(_abi: &Abi, _image: &Image<'_>, _site: &Site) -> Option<Rule> {
        None
    }

    /// The candidates in a vdso or a signal page of which no copy was found.
    fn in_missing_vdso(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule>;

    /// The rules in JIT code without CFI. By default those of any code, or else the candidates for
    /// a sample that may have no frame. The host adds the frame pointer.
    fn in_jit_code(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        link::or_frameless(Self::without_cfi(abi, image, site), abi, site)
    }

    /// The rules that lead from a coroutine's first frame to the stack that it would return to.
    fn to_other_stack(_abi: &Abi, _image: &Image<'_>, _site: &Site) -> Vec<Rule> {
        Vec::new()
    }

    /// The answer to [`xunwind_plugin_api::Architecture::rules`].
    fn answer(abi: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
        let source = match (query.stage, query.code) {
            (Stage::BEFORE_CFI, _) => {
                return Vec::from_iter(Self::before_cfi(abi, image, &query.site));
            }
            (Stage::WITHOUT_CFI, Code::AT_HAND) => {
                let mut rules = Self::without_cfi(abi, image, &query.site);
                let is_by_sp =
                    |rule: &Rule| rule.cfa.base() == abi.sp_column && rule.guards.is_empty();
                if !rules.iter().any(is_by_sp) {
                    rules.extend(Self::by_stack_pointer(abi, image, &query.site));
                }
                return rules;
            }
            (Stage::WITHOUT_CFI, Code::MISSING_FILE) => Self::without_cfi,
            (Stage::WITHOUT_CFI, Code::MISSING_VDSO) => Self::in_missing_vdso,
            (Stage::WITHOUT_CFI, Code::GENERATED) => Self::in_jit_code,
            (Stage::OTHER_STACK, _) => Self::to_other_stack,
            _ => return Vec::new(),
        };
        source(abi, image, &query.site)
    }
}
