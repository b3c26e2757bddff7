//! Where the rules come from, in the order in which they are tried.

use crate::{A64, Arm64, signal, stubs};
use xunwind_plugin_api::{Abi, Image, Rule, Site};
use xunwind_plugin_common::{RuleSources, link};

impl RuleSources for Arm64 {
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        signal::rule(image, site)
            .or_else(|| stubs::in_resolver(abi, image, site))
            .or_else(|| A64.program(abi, image).in_new_thread(site))
    }

    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        Vec::from_iter(
            stubs::rule(abi, image, site).or_else(|| A64.program(abi, image).analyse(site)),
        )
    }

    fn by_stack_pointer(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        A64.program(abi, image).in_fixed_frame(site)
    }

    fn in_jit_code(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        let program = A64.program(abi, image);
        let rule = program.by_jit_prologue(site).or_else(|| program.analyse(site));
        link::or_frameless(Vec::from_iter(rule), abi, site)
    }

    fn in_missing_vdso(abi: &Abi, _image: &Image<'_>, site: &Site) -> Vec<Rule> {
        [vec![signal::guarded_frame()], link::missing_vdso(abi, site)].concat()
    }

    fn to_other_stack(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        crate::context::rules(abi, image, site)
    }
}
