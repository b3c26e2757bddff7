//! The C-SKY architecture plugin of xunwind: ABI versions 2 and 1.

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
use xunwind_plugin_common::{InstructionSet, Program, RuleSources};

const V1: InstructionSet = InstructionSet::new(decode::v1::at, &[2]);
const V2: InstructionSet = InstructionSet::new(decode::v2::at, &[2, 4]);

/// C-SKY.
pub struct Csky;

fn program<'a, 'i>(abi: &'a Abi, image: &'a Image<'i>) -> Program<'a, 'i> {
    if sheet::is_v1(abi) { V1.program(abi, image) } else { V2.program(abi, image) }
}

impl Architecture for Csky {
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
        program(abi, image).call_before(site)
    }

    fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
        stubs::named(abi, image)
    }

    fn decode(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
        program(abi, image).decode(address)
    }
}

export_plugin!("csky", Csky);
