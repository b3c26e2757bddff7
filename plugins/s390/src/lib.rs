//! The s390 architecture plugin of xunwind: s390x and the 31-bit ABI.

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
mod switch;
#[cfg(test)]
mod tests;
mod vdso;

use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Facts, Image, Instruction, Rule, RuleQuery, SampledState, Seed,
    Sheet, Site, Stub, export_plugin,
};
use xunwind_plugin_common::{InstructionSet, RuleSources};

const Z: InstructionSet = InstructionSet {
    inline_cases: switch::cases,
    ..InstructionSet::new(decode::at, &[2, 4, 6])
        .with_system_calls(&[120, 435], &[1, 119, 173, 248])
};

/// IBM Z.
pub struct S390;

impl Architecture for S390 {
    fn sheet() -> Sheet {
        sheet::sheet()
    }

    fn facts(abi: &Abi) -> Facts {
        facts::of(abi)
    }

    fn initial_registers(abi: &Abi, _sample: &SampledState<'_>, seed: &mut Seed) {
        if !abi.elf.is_64 {
            seed.pc &= sheet::ADDRESS_BITS_31;
        }
    }

    fn rules(abi: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
        Self::answer(abi, image, query)
    }

    fn call_before(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
        Z.program(abi, image).call_before(site)
    }

    fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
        stubs::named(abi, image)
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

export_plugin!("s390", S390);
