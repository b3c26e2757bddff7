//! Where the rules come from, in the order in which they are tried.

use crate::sheet::T9;
use crate::{ALPHA, Alpha, decode, signal, stubs};
use xunwind_plugin_api::{Abi, Image, Rule, Site};
use xunwind_plugin_common::{RuleSources, link};

impl RuleSources for Alpha {
    /// The CFI that the assembler makes of `.frame` and `.mask` describes only a function's body.
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        let program = ALPHA.program(abi, image);
        signal::rule(image, site)
            .or_else(|| program.in_new_thread(site))
            .or_else(|| program.where_cfi_lags(site))
    }

    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        // A division routine leaves the link register alone, as a signal does.
        let call = decode::link_before(image, site.address);
        let interrupted = site.interrupted || call.is_some_and(|(link, _)| link == T9);
        let by_code = || ALPHA.program(abi, image).analyse(&Site { interrupted, ..*site });
        Vec::from_iter(stubs::rule(abi, image, site).or_else(by_code))
    }

    fn in_missing_vdso(abi: &Abi, _: &Image<'_>, site: &Site) -> Vec<Rule> {
        link::missing_vdso(abi, site)
    }
}
