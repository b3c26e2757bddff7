//! Where the rules come from, in the order in which they are tried.

use crate::{X86, epilogue, program, sheet::Mode, signal, stubs, vdso};
use xunwind_plugin_api::{Abi, Evidence, Image, Rule, Site};
use xunwind_plugin_common::RuleSources;

impl RuleSources for X86 {
    fn before_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        let mode = Mode::of(abi);
        if let Some(rule) =
            signal::rule(mode, image, site).or_else(|| stubs::rule(mode, image, site))
        {
            return Some(rule);
        }
        let is_cfi_wrong = epilogue::is_realigned_exit(mode, image, site)
            || epilogue::follows_popping_call(mode, image, site);
        if is_cfi_wrong { program(abi, image).analyse(site) } else { None }
    }

    fn without_cfi(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        // glibc gives no CFI to the instructions that a new thread shares with its parent.
        let program = program(abi, image);
        program.in_new_thread(site).into_iter().chain(program.analyse(site)).collect()
    }

    fn by_stack_pointer(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<Rule> {
        program(abi, image).in_fixed_frame(site)
    }

    fn in_missing_vdso(abi: &Abi, _image: &Image<'_>, site: &Site) -> Vec<Rule> {
        vdso::rules(Mode::of(abi), site)
    }

    fn in_jit_code(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        let (mode, program) = (Mode::of(abi), program(abi, image));
        match program.by_jit_prologue(site).or_else(|| program.analyse(site)) {
            Some(rule) => vec![rule],
            None if site.interrupted => {
                vec![mode.just_pushed(), mode.after_pushes(Evidence::LINK_REGISTER, 0)]
            }
            None if image.bytes_at(site.inside()).is_empty() => mode.in_trampoline(),
            None => Vec::new(),
        }
    }

    fn to_other_stack(abi: &Abi, image: &Image<'_>, site: &Site) -> Vec<Rule> {
        crate::context::rules(abi, image, site)
    }
}
