//! The arm64 architecture plugin of xunwind.

mod core_file;
mod decode;
mod facts;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Code, Facts, Image, Instruction, Rule, RuleQuery, Sheet, Site,
    Stage, Stub, export_plugin,
};
use xunwind_plugin_common::{InstructionSet, link};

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
        let site = &query.site;
        match (query.stage, query.code) {
            (Stage::BEFORE_CFI, _) => signal::rule(image, site)
                .or_else(|| stubs::in_resolver(abi, image, site))
                .into_iter()
                .collect(),
            (Stage::WITHOUT_CFI, Code::MISSING_VDSO) => {
                [signal::guarded_frame()].into_iter().chain(link::missing_vdso(abi, site)).collect()
            }
            (Stage::WITHOUT_CFI, _) => {
                let rule =
                    stubs::rule(abi, image, site).or_else(|| A64.program(abi, image).analyse(site));
                link::or_guesses(rule, abi, query)
            }
            _ => Vec::new(),
        }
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
}

export_plugin!("arm64", Arm64);
