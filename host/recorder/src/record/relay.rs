//! The consumer that feeds the live viewer: it hands the recording to another thread, part by part.

use super::names::Names;
use crate::live::Consumer;
use crate::session::Captured;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use xunwind_capture::system::attr::NATIVE;
use xunwind_engine::description::stored;
use xunwind_engine::engine::Engine;
use xunwind_engine::unwind::CallStack;
use xunwind_formats::perf::SampleRecord;
use xunwind_formats::perf_data::ChainWriter;

/// What a recording has gained between two flushes.
#[derive(Default)]
pub struct Part {
    /// As the file has them.
    pub records: Vec<u8>,
    /// New lines of the lists of sampled functions, each after the list's name and their offset.
    pub names: Vec<(PathBuf, u64, Vec<u8>)>,
    /// Whether the recorder has replaced its engine, and so let go of binaries.
    pub has_reset: bool,
}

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
    fn sample(&mut self, engine: &Engine, sample: SampleRecord<'_>, stack: &CallStack) {
        if self.sender.is_some() {
            self.chains.write(
                engine,
                (sample.record, sample.fields),
                stack,
                &mut self.part.records,
            );
            self.names.add_stack(engine, stack);
        }
    }

    fn forget_sites(&mut self) {
        self.chains.forget_sites();
        self.names.forget_sites();
        self.part.has_reset = true;
    }

    fn perf_record(&mut self, captured: &Captured) {
        if self.sender.is_some() {
            self.part.records.extend(&captured.record.bytes);
        }
    }

    fn jit_log(&mut self, name: &Path, _offset: u64, _bytes: &[u8]) {
        if !name.ends_with(stored::CLOCK) {
            self.sender = None;
        }
    }

    fn flush(&mut self, _now: u64) -> io::Result<()> {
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
