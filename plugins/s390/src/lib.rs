//! The s390 architecture plugin of xunwind: s390x and the 31-bit ABI.

mod core_file;
mod decode;
mod facts;
mod sheet;
mod signal;
mod stubs;
mod switch;
#[cfg(test)]
mod tests;
mod vdso;

use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Code, Facts, Image, Instruction, Rule, RuleQuery, SampledState,
    Seed, Sheet, Site, Stage, Stub, export_plugin,
};
use xunwind_plugin_common::{InstructionSet, link};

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
        let (site, program) = (&query.site, Z.program(abi, image));
        match (query.stage, query.code) {
            (Stage::BEFORE_CFI, _) => signal::rule(abi, image, site)
                .or_else(|| program.where_cfi_lags(site))
                .into_iter()
                .collect(),
            (Stage::WITHOUT_CFI, Code::MISSING_VDSO) => vdso::rules(abi, site),
            (Stage::WITHOUT_CFI, _) => {
                let rule = stubs::rule(abi, image, site).or_else(|| program.analyse(site));
                // A leaf may have parked its caller's frame pointer in a floating-point register.
                let needs_no_other = rule.as_ref().is_none_or(|rule| rule.cfa.base() == sheet::SP);
                let second = (!needs_no_other).then(|| program.rule_by_entry(site));
                link::or_guesses(rule, abi, query).into_iter().chain(second.flatten()).collect()
            }
            _ => Vec::new(),
        }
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
}

export_plugin!("s390", S390);
