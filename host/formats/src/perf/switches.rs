//! Reading the records that tell when a thread is off the CPU.

use super::event::{Event, field, flag};
use super::metadata::Metadata;
use super::record::{MISC_PREEMPTED, MISC_VARIANT, Record, kind};
use xunwind_model::sample::FIRST_FAKE_TIME;
use xunwind_model::switches::{Switch, SwitchKind, Switches};

/// An empty list, if the recording has samples that switches would weigh.
pub fn expected_in(metadata: &Metadata) -> Option<Switches> {
    let events = || metadata.events.iter();
    let were_requested = events().any(|event| event.has_flag(flag::CONTEXT_SWITCH));
    let switches = Switches { were_requested, ..Switches::default() };
    events().any(Event::is_context_switch).then_some(switches)
}

/// Call it for every record, since the last one tells when the recording ends.
#[inline]
pub fn add(switches: &mut Switches, record: &Record, time: u64, metadata: &Metadata) {
    if time < FIRST_FAKE_TIME {
        switches.end = switches.end.max(time);
        switches.list.extend(read(record, time, metadata));
    }
}

/// `None` for a record that says nothing of the kind.
fn read(record: &Record, time: u64, metadata: &Metadata) -> Option<Switch> {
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
