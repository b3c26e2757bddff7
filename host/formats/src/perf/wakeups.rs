//! Reading the samples of `sched:sched_waking`, which tell who ends a wait.

use super::tracing_data::Format;
use xunwind_model::switches::Wakeup;
use xunwind_model::wire::Cursor;

/// What `record --wall` calls the event. Its samples only serve the waits, and weigh nothing.
pub const OWN_EVENT_NAME: &str = "wakers";

/// The bits of `common_flags` for a hard interrupt, a soft interrupt and an NMI.
pub const INTERRUPT_FLAGS: u8 = 0x08 | 0x10 | 0x40;

/// Offsets in a sample's raw data. The thread ids there are those of the first pid namespace.
#[derive(Clone, Copy, Debug)]
pub struct WakeupFields {
    flags: usize,
    pub running_tid: usize,
    pub woken_tid: usize,
}

impl WakeupFields {
    /// `None` for any other tracepoint.
    pub fn of(format: &Format<'_>) -> Option<Self> {
        if format.name != "sched_waking" {
            return None;
        }
        Some(Self {
            flags: format.offset_of("common_flags")?,
            running_tid: format.offset_of("common_pid")?,
            woken_tid: format.offset_of("pid")?,
        })
    }

    pub fn read(&self, raw: Cursor<'_>) -> Option<Wakeup> {
        let is_in_interrupt = raw.at(self.flags).u8()? & INTERRUPT_FLAGS != 0;
        Some(Wakeup { tid: raw.at(self.woken_tid).u32()?, is_in_interrupt })
    }
}
