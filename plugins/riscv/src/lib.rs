//! The RISC-V architecture plugin of xunwind: RV64 and RV32.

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

const RV: InstructionSet = InstructionSet::new(decode::at, &[2, 4]);

/// RISC-V.
pub struct RiscV;

impl Architecture for RiscV {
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
        RV.program(abi, image).call_before(site)
    }

    fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
        stubs::named(&RV.program(abi, image))
    }

    fn decode(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
        decode::at(abi, image, address)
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

export_plugin!("riscv", RiscV);
