//! The consumer that feeds the live viewer: it hands the recording to another thread, part by part.

use super::names::Names;
use crate::engine::Engine;
use crate::outputs::perf_data::ChainWriter;
use crate::pipeline::Unwound;
use crate::pipeline::live::{Consumer, Part};
use crate::sources::kept;
use crate::sources::perf::SampleRecord;
use crate::sources::perf::record::Record;
use crate::sources::recorder::NATIVE;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

/// It never waits for the other thread, and that gets nothing which holds a binary.
pub struct Relay {
    part: Part,
    names: Names,
    chains: ChainWriter,
    /// `None` once nobody takes the parts.
    sender: Option<Sender<Part>>,
}

impl Relay {
    /// The parts end with the first log of JIT code. Such a log names samples that came before it,
    /// so from then on only the whole file gives the right profile.
    pub fn new() -> (Self, Receiver<Part>) {
        let (sender, parts) = mpsc::channel();
        let (part, names, chains) = (Part::default(), Names::default(), ChainWriter::new(NATIVE));
        (Self { part, names, chains, sender: Some(sender) }, parts)
    }
}

impl Consumer for Relay {
    fn sample(&mut self, engine: &Arc<Engine>, unwound: &Unwound<'_>) {
        if self.sender.is_some()
            && let Some(SampleRecord { record, fields, .. }) = unwound.perf
        {
            self.chains.write(engine, (record, fields), unwound.stack, &mut self.part.records);
            self.names.add_new_sites(engine);
        }
    }

    fn forget_sites(&mut self) {
        self.chains.forget_sites();
        self.names.forget_sites();
        self.part.has_renewal = true;
    }

    fn perf_record(&mut self, record: &Record) {
        if self.sender.is_some() {
            self.part.records.extend(&record.bytes);
        }
    }

    fn jit_log(&mut self, name: &Path, _offset: u64, _bytes: &[u8]) {
        if !name.ends_with(kept::CLOCK) {
            self.sender = None;
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut part = std::mem::take(&mut self.part);
        self.names
            .write(|name, offset, lines| part.names.push((name.into(), offset, lines.into())));
        self.names.jit_processes.clear();
        if self.sender.as_ref().is_some_and(|sender| sender.send(part).is_err()) {
            self.sender = None;
        }
        Ok(())
    }
}
