//! The memory that the BPF program has copied for one sample.

use crate::address::ProcessAddress;
use crate::sources::Memory;
use crate::stop::Stop;
use crate::wire::Cursor;
use bytes::{Bytes, BytesMut};
use std::ops::Range;

/// The pages of many samples are cut from a block of this size.
const BLOCK_SIZE: usize = 256 << 10;

/// Each run of adjacent memory: its address, and its place among the bytes.
type Runs = Vec<(u64, Range<usize>)>;

#[derive(Default)]
pub struct Pages {
    /// That of the sample.
    pub(super) stack_pointer: u64,
    runs: Runs,
    bytes: Bytes,
}

impl Pages {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

impl Memory for Pages {
    /// Runs may overlap, since a copy can reach past its stack into another.
    fn bytes_at(&self, address: ProcessAddress) -> &[u8] {
        let rest_of = |(start, place): &(u64, Range<usize>)| {
            let distance = usize::try_from(address.0.checked_sub(*start)?).ok()?;
            self.bytes[place.clone()].get(distance..).filter(|rest| !rest.is_empty())
        };
        self.runs.iter().find_map(rest_of).unwrap_or_default()
    }

    fn stop_at(&self, _: ProcessAddress) -> Stop {
        Stop::DumpExhausted
    }

    fn is_whole_process(&self) -> bool {
        false
    }
}

/// Gathers the records that the program writes into a ring before a sample.
#[derive(Default)]
pub struct PageCollector {
    stack_pointer: u64,
    runs: Runs,
    bytes: BytesMut,
}

impl PageCollector {
    /// `raw` is at the size of a record's raw data.
    pub fn add(&mut self, mut raw: Cursor<'_>) -> Option<()> {
        let (size, stack_pointer, address) = (raw.u32()?, raw.u64()?, raw.u64()?);
        // The kernel pads the data, so that with their size they fill whole words.
        let contents = raw.bytes(u64::from(size).checked_sub(16)? & !7)?;
        // Only a sample's first record has it.
        if stack_pointer != 0 {
            self.stack_pointer = stack_pointer;
            self.runs.clear();
            self.bytes.clear();
        }
        // Left to itself the buffer grows by little, and copies the sample's pages each time.
        if self.bytes.capacity() - self.bytes.len() < contents.len() {
            self.bytes.reserve(BLOCK_SIZE.max(self.bytes.len()));
        }
        let place = self.bytes.len()..self.bytes.len() + contents.len();
        self.bytes.extend_from_slice(contents);
        match self.runs.last_mut() {
            Some((start, run)) if start.wrapping_add(run.len() as u64) == address => {
                run.end = place.end;
            }
            _ => self.runs.push((address, place)),
        }
        Some(())
    }

    pub fn take(&mut self) -> Pages {
        let (runs, bytes) = (std::mem::take(&mut self.runs), self.bytes.split().freeze());
        Pages { stack_pointer: self.stack_pointer, runs, bytes }
    }
}
