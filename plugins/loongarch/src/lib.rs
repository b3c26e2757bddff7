//! The LoongArch architecture plugin of xunwind: LA64 and LA32.

mod core_file;
mod decode;
mod facts;
mod rules;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Facts, Image, Instruction, Rule, RuleQuery, Sheet, Site, Stub,
    export_plugin,
};
use xunwind_plugin_common::{InstructionSet, RuleSources};

const LA: InstructionSet = InstructionSet::new(decode::at, &[4]);

/// LoongArch.
pub struct LoongArch;

impl Architecture for LoongArch {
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
        LA.program(abi, image).call_before(site)
    }

    fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
        stubs::named(&LA.program(abi, image))
    }

    fn decode(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
        decode::at(abi, image, address)
    }
}

export_plugin!("loongarch", LoongArch);
