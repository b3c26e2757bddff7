//! Where the rules come from, in the order in which they are tried.

use crate::mode::program_at;
use crate::{Arm, exidx, signal, stubs};
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, Site};
use xunwind_plugin_common::{RuleSources, link};

/// The largest frame that is looked for in a missing vdso.
const VDSO_FRAME_WORDS: i64 = 32;

impl RuleSources for Arm {
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        signal::rule(image, site)
            .or_else(|| stubs::rule(abi, image, site))
            .or_else(|| program_at(abi, image, site)?.in_new_thread(site))
            .or_else(|| program_at(abi, image, site)?.where_cfi_lags(site))
    }

    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        let rule = if site.interrupted {
            rule_of_sample(abi, image, site)
        } else {
            rule_of_caller(abi, image, site)
        };
        Vec::from_iter(rule)
    }

    fn by_stack_pointer(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        program_at(abi, image, site)?.in_fixed_frame(site)
    }

    /// The kernel maps a signal page and a page of helpers, which have no frames, beside the vdso.
    fn in_missing_vdso(abi: &Abi, _image: &Image<'_>, site: &Site) -> Vec<Rule> {
        let mut rules = signal::candidates();
        if site.interrupted {
            rules.extend(link::pushed_link(abi, VDSO_FRAME_WORDS));
            rules.push(link::frameless(abi, Evidence::LINK_REGISTER));
        }
        rules
    }

    fn to_other_stack(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        Vec::from_iter(crate::context::rule(abi, image, site))
    }
}

/// The table describes only a function's body, which is where all its calls are.
fn rule_of_caller(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    exidx::rule(image, site.inside()).or_else(|| program_at(abi, image, site)?.analyse(site))
}

/// A sample may stand in a prologue or an epilogue, where the table is wrong.
fn rule_of_sample(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
    let program = program_at(abi, image, site)?;
    let by_table = || exidx::rule(image, site.address).filter(|_| program.is_in_body(site));
    program.analyse(site).or_else(by_table)
}
