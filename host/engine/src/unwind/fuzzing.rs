//! Running a CFI row outside a walk, for the fuzzers.

use super::memory::StackMemory;
use super::operand::FrameState;
use super::rule::UnwindRule;
use xunwind_debuginfo::cfi::Row;
use xunwind_model::sample::UserMemory;
use xunwind_plugin_api::{Abi, Registers};

const STACK_BASE: u64 = 0x8000;

/// Compiles the row and evaluates all its expressions, with the first registers pointing at `stack`.
pub fn exercise_row(row: &Row<'_>, abi: &Abi, stack: &[u8]) {
    let (rule, mut registers) = (UnwindRule::from_row(row, abi), Registers::default());
    for column in 0..32 {
        registers.set(column, Some(STACK_BASE));
    }
    let memory = StackMemory::new(UserMemory { stack, rest: None }, STACK_BASE, false, abi);
    let state = FrameState { registers: &registers, memory: &memory, cfa: STACK_BASE };
    let recoveries = rule.recoveries.iter().map(|(_, operand)| operand);
    let others = [&rule.return_address, &rule.stack_pointer].into_iter().chain(recoveries);
    for operand in others.flatten().chain([&rule.cfa]) {
        _ = state.evaluate(operand);
    }
}
