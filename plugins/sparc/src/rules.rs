//! Where the rules come from, in the order in which they are tried.

use crate::{SPARC, Sparc, decode, signal, stubs, window};
use xunwind_plugin_api::{Abi, Image, Rule, Site};
use xunwind_plugin_common::RuleSources;

impl RuleSources for Sparc {
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        signal::rule(abi, image, site)
            .or_else(|| stubs::rule(abi, image, site))
            .or_else(|| SPARC.program(abi, image).in_epilogue(site))
    }

    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        if !site.interrupted && !calls_thunk(abi, image, site) {
            return window::rules_of_caller(abi);
        }
        let rule = stubs::after_rewritten_call(abi, image, site);
        Vec::from_iter(rule.or_else(|| SPARC.program(abi, image).analyse(site)))
    }

    fn in_missing_vdso(abi: &Abi, _image: &Image<'_>, site: &Site) -> Vec<Rule> {
        if site.interrupted {
            window::rules_in_missing_vdso(abi, site)
        } else {
            window::rules_of_caller(abi)
        }
    }
}

/// Whether a caller waits for a thunk that fetches its address. Nothing else is called by a
/// function that has no window of its own.
fn calls_thunk(abi: &Abi, image: &Image<'_>, site: &Site) -> bool {
    let callee =
        SPARC.program(abi, image).call_before(site).and_then(|call| call.target.into_option());
    callee.is_some_and(|callee| decode::is_thunk(image, callee))
}
