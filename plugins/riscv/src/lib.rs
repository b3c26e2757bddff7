//! The RISC-V architecture plugin of xunwind: RV64 and RV32.

mod decode;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Code, Image, Instruction, Rule, RuleQuery, Sheet, Site, Stage,
    Stub, export_plugin,
};
use xunwind_plugin_common::{InstructionSet, link};

const RV: InstructionSet = InstructionSet::new(decode::at, &[2, 4]);

/// RISC-V.
pub struct RiscV;

impl Architecture for RiscV {
    fn sheet() -> Sheet {
        sheet::sheet()
    }

    fn rules(abi: &Abi, image: &Image<'_>, query: &RuleQuery) -> Vec<Rule> {
        let (site, program) = (&query.site, RV.program(abi, image));
        match (query.stage, query.code) {
            (Stage::BEFORE_CFI, _) => signal::rule(abi, image, site)
                .or_else(|| program.where_cfi_lags(site))
                .into_iter()
                .collect(),
            (Stage::WITHOUT_CFI, Code::MISSING_VDSO) => {
                [vec![signal::guarded_frame(abi)], link::missing_vdso(abi, site)].concat()
            }
            (Stage::WITHOUT_CFI, _) => stubs::rule(abi, image, site)
                .or_else(|| program.analyse(site))
                .into_iter()
                .collect(),
            _ => Vec::new(),
        }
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
}

export_plugin!("riscv", RiscV);
