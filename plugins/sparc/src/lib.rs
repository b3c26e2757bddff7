//! The sparc architecture plugin of xunwind: 64-bit (v9) and 32-bit (v8 and v8+).

mod core_file;
mod decode;
mod facts;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;
mod window;

use xunwind_plugin_api::{
    Abi, Architecture, CallSite, Code, Facts, Image, Instruction, Rule, RuleQuery, SampledState,
    Seed, Sheet, Site, Stage, Stub, export_plugin,
};
use xunwind_plugin_common::{InstructionSet, link};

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
        let (site, program) = (&query.site, SPARC.program(abi, image));
        let rule = match (query.stage, query.code) {
            (Stage::BEFORE_CFI, _) => signal::rule(abi, image, site)
                .or_else(|| stubs::rule(abi, image, site))
                .or_else(|| program.in_epilogue(site)),
            (Stage::WITHOUT_CFI, _) if !site.interrupted && !calls_thunk(abi, image, site) => {
                return window::rules_of_caller(abi);
            }
            (Stage::WITHOUT_CFI, Code::MISSING_VDSO) => {
                return window::rules_in_missing_vdso(abi, site);
            }
            (Stage::WITHOUT_CFI, _) => {
                stubs::after_rewritten_call(abi, image, site).or_else(|| program.analyse(site))
            }
            _ => None,
        };
        link::or_guesses(rule, abi, query)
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
}

/// Whether a caller waits for a thunk that fetches its address. Nothing else is called by a
/// function that has no window of its own.
fn calls_thunk(abi: &Abi, image: &Image<'_>, site: &Site) -> bool {
    let callee = Sparc::call_before(abi, image, site).and_then(|call| call.target.into_option());
    callee.is_some_and(|callee| decode::is_thunk(image, callee))
}

export_plugin!("sparc", Sparc);
