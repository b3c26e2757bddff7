//! Unwinding a captured sample.

use crate::address::ProcessAddress;
use crate::engine::Live;
use crate::sources::perf::chain;
use crate::sources::perf::event::Event;
use crate::sources::perf::sample::Sample as Fields;
use crate::sources::process::{Process, ProcessMemory};
use crate::sources::recorder::{Captured, Kernel, NATIVE, Walked, now};
use crate::sources::{Memory, RecordedChain, Sample, SlotRegisters, UserMemory, UserRegisters};
use crate::unwind::{CallStack, Stop};
use crate::wire::Cursor;
use std::cell::OnceCell;

/// In nanoseconds. Code that has just run is not collected and replaced this soon.
const MAX_CODE_DELAY: u64 = 250_000_000;

/// What is at hand of a process besides the kernel's dump.
struct BeyondDump<'a> {
    captured: &'a Captured,
    pid: u32,
    /// It is opened for the first frame that needs code.
    memory: OnceCell<Option<ProcessMemory>>,
}

impl Memory for BeyondDump<'_> {
    fn bytes_at(&self, address: ProcessAddress) -> &[u8] {
        self.captured.pages.bytes_at(address)
    }

    fn stop_at(&self, _: ProcessAddress) -> Stop {
        Stop::DumpExhausted
    }

    fn current_code(&self, address: ProcessAddress, size: u64) -> Option<Vec<u8>> {
        let is_recent = now().saturating_sub(self.captured.time) < MAX_CODE_DELAY;
        let open = || Process::open(self.pid).ok().filter(|_| is_recent)?.memory().ok();
        let code = self.memory.get_or_init(open).as_ref()?.read(address.0, size);
        (!code.is_empty()).then_some(code)
    }

    fn is_whole_process(&self) -> bool {
        false
    }
}

/// Leaves the sample's stack in `live`. `chain` is room for the addresses that came with it.
pub fn unwind(
    live: &mut Live,
    captured: &Captured,
    fields: &Fields<'_>,
    (event, kernel): (&Event, &Kernel),
    chain: &mut RecordedChain,
) {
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
        registers = Cursor::new(&values, NATIVE.big_endian).words(2).map(|values| SlotRegisters {
            is_64: sp.max(pc) > u32::MAX.into(),
            mask: 1 << sp_slot | 1 << pc_slot,
            values,
        });
    }
    // A wait whose stack could not be read.
    if fields.ip == Some(0) && registers.is_none() {
        *chain = RecordedChain { stop: Stop::RegistersMissing, ..RecordedChain::EMPTY };
    }
    let rest: Option<&dyn Memory> =
        Some(&BeyondDump { captured, pid: fields.pid, memory: OnceCell::new() });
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

/// What the BPF program can learn from a stack.
pub fn walked(stack: &CallStack, captured: &Captured) -> Option<Walked> {
    let mut pointers = stack.user_frames().iter().map(|frame| frame.sp).filter(|&sp| sp != 0);
    let innermost_sp = pointers.next()?;
    let outermost_sp = pointers.next_back().unwrap_or(innermost_sp);
    Some(Walked { stop: stack.stop, innermost_sp, outermost_sp, copied: captured.pages.size() })
}
