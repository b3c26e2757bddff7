//! From a captured sample to one that the engine can unwind.

use crate::session::{Captured, SampleKind, Walked};
use xunwind_capture::system::attr::NATIVE;
use xunwind_engine::unwind::CallStack;
use xunwind_formats::perf::chain;
use xunwind_formats::perf::event::Event;
use xunwind_formats::perf::metadata::Metadata;
use xunwind_formats::perf::sample::Sample as Fields;
use xunwind_model::sample::{
    Memory, RecordedChain, Sample, SlotRegisters, UserMemory, UserRegisters,
};
use xunwind_model::stop::Stop;
use xunwind_model::wire::Cursor;
use xunwind_plugin_api::Layout;

/// A sample's fields, and its event.
#[inline]
pub fn fields_of<'a>(
    captured: &'a Captured,
    metadata: &'a Metadata,
) -> Option<(Fields<'a>, &'a Event)> {
    let event = &metadata.events[usize::from(captured.record.event)];
    Some((Fields::parse(&captured.record, event, NATIVE.big_endian)?, event))
}

/// Has room for what a sample borrows.
#[derive(Default)]
pub struct SampleReader {
    chain: RecordedChain,
    register_values: Vec<u8>,
}

impl SampleReader {
    /// `rest` has the memory that the dump lacks.
    pub fn read<'a>(
        &'a mut self,
        captured: &'a Captured,
        (fields, event): (&Fields<'a>, &Event),
        layout: &Layout,
        rest: &'a dyn Memory,
    ) -> Sample<'a> {
        let Self { chain, register_values } = self;
        chain::read(fields, event, Default::default(), chain);
        // The kernel's chain goes by frame pointers, so by itself it would show callers that are none.
        if captured.stack.is_empty() {
            chain.user.truncate(1);
        }
        let mut registers = fields.registers;
        let mut memory = Some(UserMemory { stack: &captured.stack, rest: Some(rest) });
        match captured.kind {
            SampleKind::Taken | SampleKind::Stopped { .. } => {}
            SampleKind::KernelOnly => {
                chain.user.clear();
                (registers, memory) = (None, None);
            }
            SampleKind::Blocked { sp, pc } => {
                let (sp_slot, pc_slot) = (layout.sp_slot, layout.pc_slot);
                *register_values =
                    NATIVE.words(if sp_slot < pc_slot { [sp, pc] } else { [pc, sp] });
                let values = Cursor::new(register_values, NATIVE.big_endian).words(2);
                let (is_64, mask) = (sp.max(pc) > u32::MAX.into(), 1 << sp_slot | 1 << pc_slot);
                registers = values.map(|values| SlotRegisters { is_64, mask, values });
            }
            SampleKind::Unsampled(cause) => {
                *chain = RecordedChain { stop: Stop::Unsampled(cause), ..RecordedChain::EMPTY };
                memory = None;
            }
        }
        Sample {
            event: captured.record.event,
            time: fields.time,
            cpu: fields.cpu,
            period: fields.period,
            data_address: None,
            weight: None,
            mode: fields.mode,
            may_skid: event.may_skid(fields.misc),
            registers: captured
                .registers
                .as_deref()
                .map(UserRegisters::Dwarf)
                .or(registers.map(UserRegisters::Slots)),
            memory,
            chain,
        }
    }
}

/// What a stack tells about how much to copy of the next.
pub fn walked(stack: &CallStack, captured: &Captured) -> Option<Walked> {
    let mut pointers = stack.user_frames().iter().map(|frame| frame.sp).filter(|&sp| sp != 0);
    let innermost_sp = pointers.next()?;
    let outermost_sp = pointers.next_back().unwrap_or(innermost_sp);
    let (copied, ends_in_chain) = (captured.pages.size(), stack.frames.last()?.sp == 0);
    Some(Walked { stop: stack.stop, innermost_sp, outermost_sp, copied, ends_in_chain })
}
