//! The C-SKY architecture plugin of xunwind: ABI versions 2 and 1.

mod core_file;
mod decode;
mod facts;
mod rules;
mod sheet;
mod signal;
mod stubs;
#[cfg(test)]
mod tests;

use xunwind_plugin_api::{Abi, Image};
use xunwind_plugin_common::{HookTable, InstructionSet, Program, RuleSources, export_hooks};

/// C-SKY.
pub struct Csky;

const V1: InstructionSet = InstructionSet::new(decode::v1::at, &[2]);
const V2: InstructionSet = InstructionSet::new(decode::v2::at, &[2, 4]);

const HOOKS: HookTable = HookTable {
    facts: facts::of,
    rules: Csky::answer,
    call_before: |abi, image, site| program(abi, image).call_before(site),
    stubs: stubs::named,
    decode: |abi, image, address| program(abi, image).decode(address),
    ..HookTable::with_sheet(sheet::sheet)
};

export_hooks!("csky", Csky, HOOKS);

/// A binary's code, in the instruction set of its ABI.
fn program<'a, 'i>(abi: &'a Abi, image: &'a Image<'i>) -> Program<'a, 'i> {
    if sheet::is_v1(abi) { V1.program(abi, image) } else { V2.program(abi, image) }
}
