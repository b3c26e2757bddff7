//! Where the rules come from, in the order in which they are tried.

use crate::{POWER, PowerPc, sheet, signal, stubs};
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, Site, Value};
use xunwind_plugin_common::{RuleSources, link};

impl RuleSources for PowerPc {
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        signal::rule(abi, image, site)
            .or_else(|| POWER.program(abi, image).in_new_thread(site))
            .or_else(|| POWER.program(abi, image).where_cfi_lags(site))
    }

    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        let known = stubs::in_resolver(abi, image, site)
            .or_else(|| stubs::rule(abi, image, site))
            .or_else(|| POWER.program(abi, image).analyse(site));
        let mut rules = Vec::from_iter(known);
        // Whatever has made a call has a frame, even in a file that is not at hand.
        if !site.interrupted {
            rules.push(sheet::back_chain(abi.elf.is_64, Evidence::FRAME_CHAIN));
        }
        rules
    }

    fn by_stack_pointer(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        POWER.program(abi, image).in_fixed_frame(site)
    }

    /// The vdso's functions are leaves, or wrappers that push two frames, save the link register in
    /// the first, and call a leaf.
    fn in_missing_vdso(abi: &Abi, _image: &Image<'_>, site: &Site) -> Vec<Rule> {
        let first_frame = Value::register(sheet::SP).load();
        let saved_link = first_frame.plus(sheet::link_slot(abi.elf.is_64)).load();
        let wrapper =
            Rule::new(Evidence::FRAME_CHAIN, first_frame.load(), saved_link).losing_others();
        let mut rules = signal::guarded_frames(abi);
        if site.interrupted {
            rules.push(wrapper.only_if(saved_link, Value::register(sheet::LR), !0));
            rules.push(link::frameless(abi, Evidence::LINK_REGISTER));
        } else {
            rules.push(wrapper);
        }
        rules
    }
}
