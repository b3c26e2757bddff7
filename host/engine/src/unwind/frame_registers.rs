//! The registers that are known to be each frame's, for reading its variables.
//!
//! A walk keeps whatever no rule has changed, which is enough to find callers. But a callee may have
//! overwritten any register that the ABI does not have it preserve, and only a table says where it
//! saved the others.

use super::Origin;
use super::call_stack::Frame;
use super::rule::UnwindRule;
use xunwind_model::address::ProcessAddress;
use xunwind_plugin_api::{Abi, Column, Registers};

/// Only a runaway recursion is deeper. The frames beyond have no registers.
const MAX_FRAMES: usize = 256 << 10;

pub struct FrameRegisters {
    pub address: ProcessAddress,
    pub sp: u64,
    /// Its CFA, if CFI has led from it to its caller.
    pub cfa: Option<u64>,
    pub values: Box<[(Column, u64)]>,
}

impl FrameRegisters {
    pub fn get(&self, column: Column) -> Option<u64> {
        self.values.iter().find(|(known, _)| *known == column).map(|(_, value)| *value)
    }
}

/// Is told of each step of a walk.
#[derive(Default)]
pub struct Observer {
    pub frames: Vec<FrameRegisters>,
    last_step: Option<Step>,
}

struct Step {
    cfa: u64,
    restored: Vec<Column>,
    keeps_others: bool,
}

impl Observer {
    /// `rule` has led from the last frame to its caller.
    #[cold]
    pub(super) fn note_step(&mut self, rule: &UnwindRule, cfa: u64) {
        let saved = rule.saves.iter().flat_map(|run| run.first..run.first + run.count);
        let recovered = rule.recoveries.iter().map(|(column, _)| *column);
        let restored = saved.chain(recovered).collect();
        self.last_step = Some(Step { cfa, restored, keeps_others: rule.keeps_others });
    }

    /// `registers` are the walk's, at `frame`.
    #[cold]
    pub(super) fn note_frame(&mut self, frame: &Frame, registers: &Registers, abi: &Abi) {
        if self.frames.len() == MAX_FRAMES {
            return;
        }
        let step = self.last_step.take().filter(|_| frame.origin != Origin::SavedContext);
        let mut columns = vec![abi.sp_column];
        match (self.frames.last_mut(), step) {
            (None, _) => columns.extend(0..Registers::COLUMNS as Column),
            (Some(callee), Some(step)) => {
                callee.cfa = (frame.origin == Origin::Cfi).then_some(step.cfa);
                columns.extend(step.restored);
                if step.keeps_others && tells_all_saves(frame.origin) {
                    let preserved = abi.calls.preserved.iter();
                    columns.extend(preserved.filter(|&&column| callee.get(column).is_some()));
                }
            }
            (Some(_), None) => {}
        }
        columns.sort_unstable();
        columns.dedup();
        let values =
            columns.into_iter().filter_map(|column| Some((column, registers.get(column)?)));
        let (address, sp) = (frame.address, frame.sp);
        self.frames.push(FrameRegisters { address, sp, cfa: None, values: values.collect() });
    }
}

/// Whether a rule of this origin names every register that the callee has saved.
fn tells_all_saves(origin: Origin) -> bool {
    matches!(origin, Origin::Cfi | Origin::UnwindTable | Origin::Stub)
}
