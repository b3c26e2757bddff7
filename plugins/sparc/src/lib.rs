//! The sparc architecture plugin of xunwind: 64-bit (v9) and 32-bit (v8 and v8+).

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
mod window;

use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Facts, Image, Instruction, Rule, RuleQuery, SampledState, Seed,
    Sheet, Site, Stub, export_plugin,
};
use xunwind_plugin_common::{InstructionSet, RuleSources};

const SPARC: InstructionSet =
    InstructionSet::new(Sparc::decode, &[4]).with_system_calls(&[217, 435], &[1, 101, 188, 216]);

/// The sparc family.
pub struct Sparc;

impl Architecture for Sparc {
    fn sheet() -> Sheet {
        sheet::sheet()
    }

    fn facts(abi: &Abi) -> Facts {
        facts::of(abi)
    }

    fn initial_registers(abi: &Abi, sample: &SampledState<'_>, seed: &mut Seed) {
        window::seed(abi, sample, seed);
    }

    fn rules(abi: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
        Self::answer(abi, image, query)
    }

    fn call_before(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
        SPARC.program(abi, image).call_before(site)
    }

    fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
        stubs::named(abi, image)
    }

    fn decode(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
        decode::instruction(abi, image, address)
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

export_plugin!("sparc", Sparc);
