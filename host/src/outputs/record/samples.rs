//! Unwinding a captured sample.

use super::beyond_dump::{BeyondDump, UncopiedPages};
use crate::engine::Live;
use crate::sources::perf::chain;
use crate::sources::perf::event::Event;
use crate::sources::perf::sample::Sample as Fields;
use crate::sources::recorder::{Captured, Kernel, NATIVE, Walked};
use crate::sources::{Memory, RecordedChain, Sample, SlotRegisters, UserMemory, UserRegisters};
use crate::unwind::{CallStack, Stop};
use crate::wire::Cursor;

/// Unwinds samples one after another.
#[derive(Default)]
pub struct SampleUnwinder {
    /// Room for the addresses that came with a sample.
    chain: RecordedChain,
    uncopied: UncopiedPages,
}

impl SampleUnwinder {
    /// Leaves the sample's stack in `live`.
    pub fn unwind(
        &mut self,
        live: &mut Live,
        captured: &Captured,
        fields: &Fields<'_>,
        (event, kernel): (&Event, &Kernel),
    ) {
        let Self { chain, uncopied } = self;
        chain::read(fields, event, Default::default(), chain);
        // The kernel's chain goes by frame pointers, so by itself it would show callers that are none.
        if captured.stack.is_empty() {
            chain.user.truncate(1);
        }
        let mut registers = fields.registers;
        let values;
        if let Some([sp, pc]) = captured.sp_and_pc {
            let (sp_slot, pc_slot) = (kernel.layout.sp_slot, kernel.layout.pc_slot);
            values = NATIVE.words(if sp_slot < pc_slot { [sp, pc] } else { [pc, sp] });
            registers =
                Cursor::new(&values, NATIVE.big_endian).words(2).map(|values| SlotRegisters {
                    is_64: sp.max(pc) > u32::MAX.into(),
                    mask: 1 << sp_slot | 1 << pc_slot,
                    values,
                });
        }
        // A wait whose stack could not be read.
        if fields.ip == Some(0) && registers.is_none() {
            *chain = RecordedChain { stop: Stop::RegistersMissing, ..RecordedChain::EMPTY };
        }
        let rest: Option<&dyn Memory> = Some(&BeyondDump::new(captured, fields.pid, uncopied));
        let sample = Sample {
            event: captured.record.event,
            time: fields.time,
            cpu: fields.cpu,
            period: fields.period,
            data_address: None,
            weight: None,
            mode: fields.mode,
            registers: registers.map(UserRegisters::Slots),
            memory: (chain.stop != Stop::RegistersMissing)
                .then_some(UserMemory { stack: &captured.stack, rest }),
            chain,
        };
        live.unwind(fields.pid, &sample);
    }
}

/// What the BPF program can learn from a stack.
pub fn walked(stack: &CallStack, captured: &Captured) -> Option<Walked> {
    let mut pointers = stack.user_frames().iter().map(|frame| frame.sp).filter(|&sp| sp != 0);
    let innermost_sp = pointers.next()?;
    let outermost_sp = pointers.next_back().unwrap_or(innermost_sp);
    Some(Walked { stop: stack.stop, innermost_sp, outermost_sp, copied: captured.pages.size() })
}
