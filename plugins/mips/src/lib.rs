//! The mips architecture plugin of xunwind: o32, n32 and n64, in both byte orders.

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
    Abi, Architecture, CallSite, Facts, Image, Instruction, Rule, RuleQuery, SampledState, Seed,
    Sheet, Site, Stub, export_plugin,
};
use xunwind_plugin_common::{InstructionSet, RuleSources};

/// Each ABI numbers its system calls from a thousand of its own, so one list serves them all.
const MIPS: InstructionSet = InstructionSet {
    clone_calls: &[4120, 4435, 5055, 5435, 6055, 6435],
    final_calls: &[4001, 4119, 4193, 4246, 5058, 5205, 5211, 6058, 6205, 6211],
    tail_call_register: Some(sheet::T9),
    ..InstructionSet::new(Mips::decode, &[4])
};

const SYSTEM_CALLS: std::ops::Range<u64> = 4000..7000;

/// The mips family.
pub struct Mips;

impl Architecture for Mips {
    fn sheet() -> Sheet {
        sheet::sheet()
    }

    fn facts(abi: &Abi) -> Facts {
        facts::of(abi)
    }

    fn initial_registers(_abi: &Abi, sample: &SampledState<'_>, seed: &mut Seed) {
        // A system call does not save the registers that the kernel's own code preserves, so the
        // sample has them from some earlier exception. Its number stays in `v0` while it runs.
        let number = seed.registers.get(sheet::V0);
        if sample.in_kernel && number.is_some_and(|number| SYSTEM_CALLS.contains(&number)) {
            sheet::static_registers().for_each(|column| seed.registers.set(column, None));
        }
    }

    fn rules(abi: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
        Self::answer(abi, image, query)
    }

    fn call_before(abi: &Abi, image: &Image<'_>, site: &Site) -> Option<CallSite> {
        MIPS.program(abi, image).call_before(site).filter(|_| !is_compressed(image, site))
    }

    fn stubs(abi: &Abi, image: &Image<'_>) -> Vec<Stub> {
        stubs::named(&MIPS.program(abi, image), image)
    }

    fn decode(_abi: &Abi, image: &Image<'_>, address: u64) -> Option<Instruction> {
        decode::instruction(image, address)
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

/// Whether a site may be in MIPS16 or microMIPS code, which is unwound by its CFI alone.
fn is_compressed(image: &Image<'_>, site: &Site) -> bool {
    const EF_MIPS_COMPRESSED_ASES: u32 = 0x0600_0000;
    const STO_COMPRESSED: u8 = 0x80;
    if !site.interrupted || image.flags() & EF_MIPS_COMPRESSED_ASES == 0 {
        return site.mode_bit;
    }
    let function = image.function_at(site.address).into_option();
    function.is_none_or(|function| {
        function.name.is_empty() || function.mode_bit || function.other & STO_COMPRESSED != 0
    })
}

export_plugin!("mips", Mips);
