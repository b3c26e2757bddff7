//! Reading the records that tell when a thread is off the CPU.

use super::event::field;
use super::metadata::Metadata;
use super::record::{MISC_PREEMPTED, MISC_VARIANT, Record, kind};
use xunwind_model::switches::{Switch, SwitchKind};

/// `None` for a record that says nothing of the kind.
pub fn read(record: &Record, time: u64, metadata: &Metadata) -> Option<Switch> {
    let body = record.body(metadata.big_endian);
    let (kind, tid) = match record.kind {
        kind::FORK => (SwitchKind::Start, body.at(8).u32()?),
        // A thread that executes a program takes the id of the main thread, which has just exited.
        kind::COMM if record.misc & MISC_VARIANT != 0 => (SwitchKind::Start, body.at(4).u32()?),
        kind::EXIT => (SwitchKind::Exit, body.at(8).u32()?),
        kind::SWITCH | kind::SWITCH_CPU_WIDE => {
            let kind = match (record.misc & MISC_VARIANT, record.misc & MISC_PREEMPTED) {
                (0, _) => SwitchKind::In,
                (_, 0) => SwitchKind::Blocked,
                _ => SwitchKind::Preempted,
            };
            // A CPU-wide record starts with the other thread's ids. Its own are in its trailer.
            let trailer = body.at(if record.kind == kind::SWITCH { 0 } else { 8 });
            let has_ids = metadata.events[usize::from(record.event)].has(field::TID);
            if !has_ids {
                return None;
            }
            (kind, trailer.at(4).u32()?)
        }
        _ => return None,
    };
    (time != 0).then_some(Switch { time, tid, kind })
}
