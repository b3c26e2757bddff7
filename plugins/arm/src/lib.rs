//! The arm architecture plugin of xunwind: A32 and Thumb.

mod context;
mod core_file;
mod decode;
#[cfg(feature = "disassembly")]
mod disassembly;
mod exidx;
mod facts;
mod inline_data;
mod mode;
mod rules;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use mode::{A32, Mode};
use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Facts, Image, Instruction, Rule, RuleQuery, Sheet, Site, Stub,
    export_plugin,
};
use xunwind_plugin_common::RuleSources;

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
        Self::answer(abi, image, query)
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

    #[cfg(feature = "disassembly")]
    fn disassemble(
        abi: &Abi,
        image: &Image<'_>,
        address: u64,
    ) -> Option<xunwind_plugin_api::Disassembly> {
        disassembly::at(abi, image, address)
    }
}

export_plugin!("arm", Arm);
