//! Writing what threads produce in the order of their batches.

use parking_lot::{Condvar, Mutex};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// A thread that has run this far ahead of a slow batch waits for it.
const MAX_PARKED_BYTES: usize = 12 << 20;

pub struct OrderedWriter<'a> {
    state: Mutex<State<'a>>,
    progressed: Condvar,
}

struct State<'a> {
    out: &'a mut (dyn Write + Send),
    /// The number of the batch whose turn it is.
    next: u64,
    /// The output of later batches, by their numbers.
    parked: BTreeMap<u64, Vec<u8>>,
    parked_bytes: usize,
    /// Written buffers, whose pages are cheaper to fill again than new ones.
    spare: Vec<Vec<u8>>,
    is_abandoned: bool,
}

impl<'a> OrderedWriter<'a> {
    pub fn new(out: &'a mut (dyn Write + Send)) -> Self {
        let state = State {
            out,
            next: 0,
            parked: BTreeMap::new(),
            parked_bytes: 0,
            spare: Vec::new(),
            is_abandoned: false,
        };
        Self { state: Mutex::new(state), progressed: Condvar::new() }
    }

    /// Takes the output of batch `number`, and leaves `bytes` empty. False once writing has failed.
    pub fn write(&self, number: u64, bytes: &mut Vec<u8>) -> io::Result<bool> {
        let mut state = self.state.lock();
        self.progressed.wait_while(&mut state, |state| {
            number != state.next && state.parked_bytes > MAX_PARKED_BYTES && !state.is_abandoned
        });
        if state.is_abandoned {
            return Ok(false);
        }
        if number != state.next {
            state.parked_bytes += bytes.len();
            // Most visitors write nothing, and so need no spare buffer.
            let spare = if bytes.is_empty() { None } else { state.spare.pop() };
            state.parked.insert(number, std::mem::replace(bytes, spare.unwrap_or_default()));
        } else {
            let written = state.write_from(bytes);
            state.is_abandoned = written.is_err();
            self.progressed.notify_all();
            written?;
        }
        bytes.clear();
        Ok(true)
    }

    /// Wakes the threads that wait for a batch that will never come.
    pub fn abandon(&self) {
        self.state.lock().is_abandoned = true;
        self.progressed.notify_all();
    }
}

impl State<'_> {
    fn write_from(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.out.write_all(bytes)?;
        self.next += 1;
        while let Some(parked) = self.parked.remove(&self.next) {
            self.parked_bytes -= parked.len();
            self.out.write_all(&parked)?;
            if parked.capacity() > 0 {
                self.spare.push(parked);
            }
            self.next += 1;
        }
        Ok(())
    }
}
