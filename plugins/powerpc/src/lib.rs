//! The PowerPC architecture plugin of xunwind: 32-bit, ELFv1 and ELFv2.

mod core_file;
mod decode;
mod facts;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Code, Evidence, Facts, Image, Instruction, Rule, RuleQuery, Sheet,
    Site, Stage, Stub, Value, export_plugin,
};
use xunwind_plugin_common::{InstructionSet, link};

const POWER: InstructionSet = InstructionSet::new(PowerPc::decode, &[4, 8])
    .with_system_calls(&[120, 435], &[1, 119, 172, 234]);

/// The PowerPC family.
pub struct PowerPc;

impl Architecture for PowerPc {
    fn sheet() -> Sheet {
        sheet::sheet()
    }

    fn facts(abi: &Abi) -> Facts {
        facts::of(abi)
    }

    fn rules(abi: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
        let site = &query.site;
        match (query.stage, query.code) {
            (Stage::BEFORE_CFI, _) => signal::rule(abi, image, site)
                .or_else(|| POWER.program(abi, image).where_cfi_lags(site))
                .into_iter()
                .collect(),
            (Stage::WITHOUT_CFI, Code::MISSING_VDSO) => missing_vdso(abi, site),
            (Stage::WITHOUT_CFI, _) => {
                let known =
                    stubs::in_resolver(abi, image, site).or_else(|| stubs::rule(abi, image, site));
                let known = known.or_else(|| POWER.program(abi, image).analyse(site));
                // Whatever has made a call has a frame, even in a file that is not at hand.
                let chain = sheet::back_chain(abi.elf.is_64, Evidence::FRAME_CHAIN);
                link::or_guesses(known, abi, query)
                    .into_iter()
                    .chain((!site.interrupted).then_some(chain))
                    .collect()
            }
            _ => Vec::new(),
        }
    }

    fn call_before(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
        POWER.program(abi, image).call_before(site)
    }

    fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
        stubs::named(&POWER.program(abi, image), abi, image)
    }

    fn decode(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
        decode::at(image, address)
    }
}

/// The vdso's functions are leaves, or wrappers that push two frames, save the link register in
/// the first, and call a leaf.
fn missing_vdso(abi: &Abi, site: &Site) -> Vec<Rule> {
    let first_frame = Value::register(sheet::SP).load();
    let saved_link = first_frame.plus(sheet::link_slot(abi.elf.is_64)).load();
    let wrapper = Rule::new(Evidence::FRAME_CHAIN, first_frame.load(), saved_link).losing_others();
    let mut rules = signal::guarded_frames(abi);
    if site.interrupted {
        rules.push(wrapper.only_if(saved_link, Value::register(sheet::LR), !0));
        rules.push(link::frameless(abi, Evidence::LINK_REGISTER));
    } else {
        rules.push(wrapper);
    }
    rules
}

export_plugin!("powerpc", PowerPc);
