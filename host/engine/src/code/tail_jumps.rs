//! The code that can run in the frame of one call: the callee, and whatever that jumps to.

use super::{Decoded, Decoder, Flow, calls_push};
use std::ops::Range;

/// Past this many bytes of code, a call is taken to lead anywhere.
const MAX_SEARCHED_SIZE: u64 = 64 << 10;

/// Functions are aligned to at most this many bytes.
const MAX_PADDING: u64 = 128;

/// Where a call leads by tail calls and jumps to cold parts, within its binary.
pub struct TailJumps {
    /// The callee comes first.
    functions: Vec<Range<u64>>,
    /// Whether it may also lead elsewhere, as by a jump through a pointer or a PLT entry.
    pub is_open: bool,
}

impl TailJumps {
    pub fn from_call_to(decoder: Decoder<'_>, callee: u64) -> Self {
        let mut found = Self { functions: Vec::new(), is_open: false };
        let entry_cfa = decoder.cfa(callee);
        // An indirect jump from a frame that still stands goes to a case of a switch, and is no tail
        // call. The CFI can tell only on machines whose calls push, as only there does it always
        // describe epilogues.
        let has_frame = |address| {
            let cfas = entry_cfa.zip(decoder.cfa(address));
            calls_push(&decoder.abi.sheet) && cfas.is_some_and(|(entry, here)| entry != here)
        };
        let mut targets = vec![callee];
        let mut room = MAX_SEARCHED_SIZE;
        while let Some(target) = targets.pop() {
            if found.contains(target) {
                continue;
            }
            let is_stub = decoder.binary.stub_at(target).is_some();
            let Some(function) = decoder.binary.function_at(target).filter(|_| !is_stub) else {
                found.is_open = true;
                continue;
            };
            let bounds = function.start..function.end;
            found.functions.push(bounds.clone());
            let size = function.end.saturating_sub(function.start);
            if size > room || !bounds.contains(&target) {
                found.is_open = true;
                break;
            }
            room -= size;
            let mut decoded_to = bounds.start;
            let mut runs_on = true;
            let mut is_delay_slot = false;
            for decoded in decoder.range(bounds.clone()) {
                match decoded.flow {
                    Flow::Jump(to) if !bounds.contains(&to) => targets.push(to),
                    Flow::IndirectJump if !has_frame(decoded.address) => found.is_open = true,
                    // A retpoline calls into itself, and then replaces the return address.
                    Flow::Call(Some(to)) if bounds.start < to && to < bounds.end => {
                        found.is_open = true;
                    }
                    _ => {}
                }
                decoded_to = decoded.end();
                if !is_delay_slot && (!decoded.is_padding() || decoded.always_leaves()) {
                    runs_on = runs_into_next(&decoded);
                }
                is_delay_slot = decoded.instruction.has_delay_slot;
            }
            // What follows an unknown instruction may jump anywhere.
            found.is_open |= decoded_to < bounds.end;
            // Assembly may run on into the next function, over the padding between the two.
            if runs_on {
                let mut after = decoder.range(bounds.end..bounds.end.saturating_add(MAX_PADDING));
                if let Some(next) = after.find(|decoded| !decoded.is_padding()) {
                    targets.push(next.address);
                }
            }
        }
        found
    }

    /// Whether the call is known to have a way to the function that holds `address`.
    pub fn contains(&self, address: u64) -> bool {
        self.functions.iter().any(|function| function.contains(&address))
    }
}

/// A call that ends a function does not come back.
fn runs_into_next(last: &Decoded) -> bool {
    !last.always_leaves() && !matches!(last.flow, Flow::Call(_))
}
