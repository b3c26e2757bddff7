//! The template interpreter's code, which is a row of codelets: one for each bytecode, and the entries.

use super::tables::Tables;
use crate::runtimes::reader::{Reader, signed};
use std::ops::Range;

/// It has about 280.
const MAX_CODELETS: usize = 4096;

pub struct InterpreterCode {
    pub addresses: Range<u64>,
    /// The codelets that neither build a frame nor leave one, in the order of their addresses.
    within_frame: Vec<Range<u64>>,
}

impl InterpreterCode {
    /// `None` until it has been generated.
    pub fn new(tables: &Tables, memory: Reader<'_>) -> Option<Self> {
        let field = |name| tables.field(&[name]);
        let queue = field("AbstractInterpreter::_code")?.value(memory)?;
        let start = field("StubQueue::_stub_buffer")?.at(queue, memory)?;
        let end = start.checked_add(field("StubQueue::_queue_end")?.at(queue, memory)?)?;
        let (mut within_frame, mut next, mut is_complete) = (Vec::new(), start, false);
        for _ in 0..MAX_CODELETS {
            if next >= end {
                break;
            }
            let size =
                field("InterpreterCodelet::_size")?.at(next, memory).filter(|&size| size > 0)?;
            let is_template =
                signed(field("InterpreterCodelet::_bytecode")?.at(next, memory)?, 4) >= 0;
            let name =
                memory.c_string(field("InterpreterCodelet::_description")?.at(next, memory)?)?;
            let name = String::from_utf8_lossy(&name);
            let codelet = next..next.checked_add(size)?;
            next = codelet.end;
            // This one is generated last.
            is_complete = name == "deoptimization entry points";
            let keeps_frame =
                if is_template { !name.contains("return") } else { name.contains("return entry") };
            if keeps_frame {
                within_frame.push(codelet);
            }
        }
        is_complete.then_some(Self { addresses: start..end, within_frame })
    }

    /// Whether the frame is whole throughout the codelet at an address.
    pub fn is_within_frame(&self, address: u64) -> bool {
        let index = self.within_frame.partition_point(|codelet| codelet.end <= address);
        self.within_frame.get(index).is_some_and(|codelet| codelet.contains(&address))
    }
}
