//! The x86 architecture plugin of xunwind: x86-64, x32 and i386.

mod context;
mod core_file;
mod decode;
#[cfg(feature = "disassembly")]
mod disassembly;
mod epilogue;
mod facts;
mod rules;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;
mod vdso;

use sheet::Mode;
use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Facts, Image, Instruction, Rule, RuleQuery, SampledState, Seed,
    Sheet, Site, Stub, export_plugin,
};
use xunwind_plugin_common::{InstructionSet, Program, RuleSources};

const ANY_MODE: InstructionSet =
    InstructionSet::new(X86::decode, &[1, 2, 3, 4, 5, 6, 7, 8]).with_return_on_stack();
const LONG_MODE: InstructionSet = ANY_MODE.with_system_calls(&[56, 435], &[15, 60, 231]);
const PROTECTED_MODE: InstructionSet = ANY_MODE.with_system_calls(&[120, 435], &[1, 119, 173, 252]);

fn program<'a, 'i>(abi: &'a Abi, image: &'a Image<'i>) -> Program<'a, 'i> {
    if Mode::of(abi).is_long() { &LONG_MODE } else { &PROTECTED_MODE }.program(abi, image)
}

/// The x86 family.
pub struct X86;

impl Architecture for X86 {
    fn sheet() -> Sheet {
        sheet::sheet()
    }

    fn facts(abi: &Abi) -> Facts {
        facts::of(abi)
    }

    fn initial_registers(abi: &Abi, sample: &SampledState<'_>, seed: &mut Seed) {
        // An NMI in the kernel cannot find these user registers, and reports them as all ones.
        let all_ones = u64::MAX >> (64 - 8 * u32::from(abi.register_size));
        let unsaved: &[_] = if Mode::of(abi).is_long() { &[3, 12, 13, 14, 15] } else { &[3] };
        let is_blank = |&column| seed.registers.get(column).is_none_or(|value| value == all_ones);
        if sample.in_kernel && unsaved.iter().all(is_blank) {
            unsaved.iter().for_each(|&column| seed.registers.set(column, None));
        }
    }

    fn rules(abi: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
        Self::answer(abi, image, query)
    }

    fn call_before(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
        decode::call_before(Mode::of(abi), image, site.address)
    }

    fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
        stubs::named(Mode::of(abi), &program(abi, image), image)
    }

    fn decode(abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
        decode::instruction(Mode::of(abi), image, address)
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

export_plugin!("x86", X86);
