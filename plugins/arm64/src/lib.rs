//! The arm64 architecture plugin of xunwind.

mod context;
mod core_file;
mod decode;
#[cfg(feature = "disassembly")]
mod disassembly;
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

const A64: InstructionSet = InstructionSet::new(Arm64::decode, &[4]);

/// The 64-bit Arm architecture.
pub struct Arm64;

impl Architecture for Arm64 {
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
        A64.program(abi, image).call_before(site)
    }

    fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
        stubs::named(&A64.program(abi, image))
    }

    fn decode(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
        decode::at(image, address)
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

export_plugin!("arm64", Arm64);
