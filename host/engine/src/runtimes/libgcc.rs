//! The routines that raise exceptions, in libgcc and in its equivalents. They end by replacing their
//! own return address with that of a landing pad, and then return.

use super::native_code::NativeCode;
use super::runtime::{Boundary, Runtime};
use crate::code::Flow;
use crate::images::Binary;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::Stage;

const RAISE_ROUTINES: [&str; 3] =
    ["_Unwind_RaiseException", "_Unwind_Resume", "_Unwind_ForcedUnwind"];

/// Their last calls may jump to an epilogue that they share with other paths.
const MAX_FINAL_BLOCKS: usize = 3;
const MAX_BLOCK_SIZE: u64 = 1024;

struct Libgcc;

/// Any binary may have it linked in.
pub fn recognise(_: &Binary) -> Option<Box<dyn Runtime>> {
    Some(Box::new(Libgcc))
}

impl Runtime for Libgcc {
    fn boundary(&self, code: &NativeCode<'_>, _: Stage) -> Option<Boundary> {
        may_have_installed_landing_pad(code).then_some(Boundary::Stop(Stop::ImplausibleCaller))
    }

    fn raises_exception(&self, code: &NativeCode<'_>) -> bool {
        is_raise_routine(code.name())
    }
}

fn is_raise_routine(name: &[u8]) -> bool {
    RAISE_ROUTINES.iter().any(|routine| name.starts_with(routine.as_bytes()))
}

/// Whether a call to `target` reaches such a routine. `None` if nothing names the code there.
pub fn is_raise_routine_at(binary: &Binary, target: u64) -> Option<bool> {
    let stub = binary.stub_at(target).map(|stub| stub.name.as_bytes());
    let name = stub.or_else(|| Some(binary.function_at(target)?.name.as_slice()))?;
    if name.is_empty() {
        return None;
    }
    // A linker's veneers have their target's name within their own.
    Some((0..name.len()).any(|start| is_raise_routine(&name[start..])))
}

/// Whether a routine may have replaced its return address by now. It does so in its last calls, from
/// which the code runs to the return without a conditional branch.
fn may_have_installed_landing_pad(code: &NativeCode<'_>) -> bool {
    let (name, site, facts) = (code.name(), code.site, &code.abi.facts);
    // `_Unwind_Resume_or_Rethrow` mostly passes the exception on, in a call that never returns.
    if !is_raise_routine(name) || name.starts_with(b"_Unwind_Resume_or_Rethrow") {
        return false;
    }
    if !matches!(code.binary.fde_at(site.inside()), Ok(Some(_))) {
        return facts.resume_overwrites_saved_registers && name.starts_with(b"_Unwind_Resume");
    }
    let before = site.address.saturating_sub(facts.delayed_branch_size.into())..site.address;
    let delayed = code.decoder().range(before).find(|decoded| decoded.instruction.has_delay_slot);
    let mut address = delayed.map_or(site.address, |branch| branch.address);
    for _ in 0..MAX_FINAL_BLOCKS {
        let mut block = code.decoder().range(address..address.saturating_add(MAX_BLOCK_SIZE));
        let Some(last) = block.find(|decoded| decoded.flow.leaves()) else { return false };
        if !last.always_leaves() {
            return false;
        }
        let Flow::Jump(target) = last.flow else { return true };
        address = target;
    }
    false
}
