//! The arm architecture plugin of xunwind: A32 and Thumb.

mod core_file;
mod decode;
mod exidx;
mod facts;
mod inline_data;
mod mode;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use mode::{A32, Mode};
use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Code, Evidence, Facts, Image, Instruction, Rule, RuleQuery, Sheet,
    Site, Stage, Stub, export_plugin,
};
use xunwind_plugin_common::link;

/// The largest frame that is looked for in a missing vdso.
const VDSO_FRAME_WORDS: i64 = 32;

/// The arm family.
pub struct Arm;

impl Architecture for Arm {
    fn sheet() -> Sheet {
        sheet::sheet()
    }

    fn facts(abi: &Abi) -> Facts {
        facts::of(abi)
    }

    fn rules(abi: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
        let site = &query.site;
        let program = || Mode::at_site(image, site).map(|mode| mode.set().program(abi, image));
        let rule = match (query.stage, query.code) {
            (Stage::BEFORE_CFI, _) => signal::rule(image, site)
                .or_else(|| stubs::rule(abi, image, site))
                .or_else(|| program()?.where_cfi_lags(site)),
            (Stage::WITHOUT_CFI, Code::MISSING_VDSO) => return in_missing_vdso(abi, site),
            // The table describes only a function's body, which is where all its calls are.
            (Stage::WITHOUT_CFI, _) if !site.interrupted => {
                exidx::rule(image, site.inside()).or_else(|| program()?.analyse(site))
            }
            (Stage::WITHOUT_CFI, _) => program().and_then(|program| {
                let in_body = || program.is_in_body(site);
                program
                    .analyse(site)
                    .or_else(|| exidx::rule(image, site.address).filter(|_| in_body()))
            }),
            _ => None,
        };
        link::or_guesses(rule, abi, query)
    }

    fn call_before(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
        Mode::at_site(image, site)?.set().program(abi, image).call_before(site)
    }

    fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
        stubs::named(&A32.program(abi, image), image)
    }

    fn decode(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
        Mode::at(image, address)?.set().program(abi, image).decode(address)
    }
}

/// The kernel maps a signal page and a page of helpers, which have no frames, beside the vdso.
fn in_missing_vdso(abi: &Abi, site: &Site) -> Vec<Rule> {
    let mut rules = signal::candidates();
    if site.interrupted {
        rules.extend(link::pushed_link(abi, VDSO_FRAME_WORDS));
        rules.push(link::frameless(abi, Evidence::LINK_REGISTER));
    }
    rules
}

export_plugin!("arm", Arm);
