//! Running a CFI row outside a walk, for the fuzzers.

use super::state::{Dump, FrameState};
use super::step::Step;
use crate::cfi::Row;
use xunwind_plugin_api::{Abi, Registers};

const STACK_BASE: u64 = 0x8000;

/// Compiles the row and evaluates all its expressions, with the first registers pointing at `stack`.
pub fn exercise_row(row: &Row<'_>, abi: &Abi, stack: &[u8]) {
    let (step, mut registers) = (Step::from_row(row, abi), Registers::default());
    (0..32).for_each(|column| registers.set(column, Some(STACK_BASE)));
    let dump = Dump::new(stack, STACK_BASE, false, abi);
    let state = FrameState { registers: &registers, dump: &dump, cfa: STACK_BASE };
    let recoveries = step.recoveries.iter().map(|(_, operand)| operand);
    let others = [&step.return_address, &step.stack_pointer].into_iter().chain(recoveries);
    others.flatten().chain([&step.cfa]).for_each(|operand| _ = state.evaluate(operand));
}
