//! Where the rules come from, in the order in which they are tried.

use crate::{S390, Z, sheet, signal, stubs, vdso};
use xunwind_plugin_api::{Abi, Image, Rule, Site};
use xunwind_plugin_common::RuleSources;

impl RuleSources for S390 {
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        signal::rule(abi, image, site)
            .or_else(|| Z.program(abi, image).in_new_thread(site))
            .or_else(|| Z.program(abi, image).where_cfi_lags(site))
    }

    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        let program = Z.program(abi, image);
        let rule = stubs::rule(abi, image, site).or_else(|| program.analyse(site));
        // A leaf may have parked its caller's frame pointer in a floating-point register.
        let by_frame_pointer = rule.as_ref().filter(|rule| rule.cfa.base() != sheet::SP);
        let by_stack_pointer = by_frame_pointer.and_then(|_| program.rule_by_entry(site));
        rule.into_iter().chain(by_stack_pointer).collect()
    }

    fn in_missing_vdso(abi: &Abi, _image: &Image<'_>, site: &Site) -> Vec<Rule> {
        vdso::rules(abi, site)
    }

    fn to_other_stack(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        Vec::from_iter(crate::context::rule(abi, image, site))
    }
}
