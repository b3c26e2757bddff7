//! The PowerPC architecture plugin of xunwind: 32-bit, ELFv1 and ELFv2.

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
        Self::answer(abi, image, query)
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

    #[cfg(feature = "disassembly")]
    fn disassemble(
        abi: &Abi,
        image: &Image<'_>,
        address: u64,
    ) -> Option<xunwind_plugin_api::Disassembly> {
        disassembly::at(abi, image, address)
    }
}

export_plugin!("powerpc", PowerPc);
