//! Where the rules come from, in the order in which they are tried.

use crate::{S390, Z, signal, stubs, vdso};
use xunwind_plugin_api::{Abi, Image, Rule, Site};
use xunwind_plugin_common::RuleSources;

impl RuleSources for S390 {
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        signal::rule(abi, image, site)
            .or_else(|| Z.program(abi, image).in_new_thread(site))
            .or_else(|| Z.program(abi, image).where_cfi_lags(site))
    }

    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        Vec::from_iter(
            stubs::rule(abi, image, site).or_else(|| Z.program(abi, image).analyse(site)),
        )
    }

    /// A leaf may also have saved its caller's frame pointer in a floating-point register.
    fn by_stack_pointer(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        Z.program(abi, image).in_fixed_frame(site)
    }

    fn in_missing_vdso(abi: &Abi, _image: &Image<'_>, site: &Site) -> Vec<Rule> {
        vdso::rules(abi, site)
    }

    fn to_other_stack(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        Vec::from_iter(crate::context::rule(abi, image, site))
    }
}
