//! Where the rules come from, in the order in which they are tried.

use crate::decode::is_compressed;
use crate::{MIPS, Mips, signal, stubs};
use xunwind_plugin_api::{Abi, Image, Rule, Site};
use xunwind_plugin_common::{RuleSources, link};

/// The largest frame that is looked for in a missing vdso.
const VDSO_FRAME_WORDS: i64 = 12;

impl RuleSources for Mips {
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        if is_compressed(image, site) {
            return None;
        }
        signal::rule(abi, image, site)
            .or_else(|| stubs::rule(abi, image, site))
            .or_else(|| MIPS.program(abi, image).in_new_thread(site))
            .or_else(|| MIPS.program(abi, image).where_cfi_lags(site))
    }

    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        if is_compressed(image, site) {
            return Vec::new();
        }
        Vec::from_iter(MIPS.program(abi, image).analyse(site))
    }

    fn by_stack_pointer(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        if is_compressed(image, site) {
            return None;
        }
        MIPS.program(abi, image).in_fixed_frame(site)
    }

    /// The vdso finds its data with a call, so `ra` alone is no guide there.
    fn in_missing_vdso(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        if is_compressed(image, site) {
            return Vec::new();
        }
        let mut rules: Vec<_> = signal::candidates(abi, image).collect();
        if site.interrupted {
            rules.extend(link::pushed_link(abi, VDSO_FRAME_WORDS));
        }
        rules
    }

    /// There is no frame record that could show whether `ra` is stale.
    fn in_jit_code(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        Self::without_cfi(abi, image, site)
    }
}
