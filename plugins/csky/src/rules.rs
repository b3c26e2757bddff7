//! Where the rules come from, in the order in which they are tried.

use crate::{Csky, program, signal, stubs};
use xunwind_plugin_api::{Abi, Image, Rule, Site};
use xunwind_plugin_common::{RuleSources, link};

impl RuleSources for Csky {
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        signal::rule(abi, image, site)
            .or_else(|| program(abi, image).in_new_thread(site))
            .or_else(|| program(abi, image).where_cfi_lags(site))
    }

    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        Vec::from_iter(stubs::rule(abi, image, site).or_else(|| program(abi, image).analyse(site)))
    }

    fn by_stack_pointer(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        program(abi, image).in_fixed_frame(site)
    }

    fn in_missing_vdso(abi: &Abi, _image: &Image<'_>, site: &Site) -> Vec<Rule> {
        [vec![signal::guarded_frame(abi)], link::missing_vdso(abi, site)].concat()
    }
}
