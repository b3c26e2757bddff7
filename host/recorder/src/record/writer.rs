//! The consumer that writes perf.data: each sample with its call chain, and the names that those need.

use super::file::GrowingFile;
use super::names::Names;
use crate::live::Consumer;
use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use xunwind_capture::system::attr::NATIVE;
use xunwind_engine::description::stored;
use xunwind_engine::engine::Engine;
use xunwind_engine::unwind::CallStack;
use xunwind_formats::perf::SampleRecord;
use xunwind_formats::perf::record::Record;
use xunwind_formats::perf_data::ChainWriter;

pub struct Writer {
    pub file: GrowingFile,
    names: Names,
    chains: ChainWriter,
    has_jit_logs: bool,
}

impl Writer {
    pub fn new(file: GrowingFile, names: Names) -> Self {
        Self { file, names, chains: ChainWriter::new(NATIVE), has_jit_logs: false }
    }

    /// The runtimes that had frames, if none of them described its JIT code.
    pub fn silent_runtimes(&self) -> Vec<&'static str> {
        self.names.runtimes.iter().copied().filter(|_| !self.has_jit_logs).collect()
    }
}

impl Consumer for Writer {
    fn sample(&mut self, engine: &Engine, sample: SampleRecord<'_>, stack: &CallStack) {
        self.chains.write(engine, (sample.record, sample.fields), stack, &mut self.file.records);
        self.names.add_new_sites(engine);
    }

    fn forget_sites(&mut self) {
        self.chains.forget_sites();
        self.names.forget_sites();
    }

    fn perf_record(&mut self, record: &Record) {
        self.file.records.extend(&record.bytes);
    }

    fn want_jit_logs(&mut self, pids: &mut BTreeSet<u32>) {
        pids.extend(std::mem::take(&mut self.names.jit_processes));
    }

    fn jit_log(&mut self, name: &Path, offset: u64, bytes: &[u8]) {
        self.has_jit_logs |= !name.ends_with(stored::CLOCK);
        self.file.store(name, offset, bytes);
    }

    fn end_round(&mut self) -> io::Result<()> {
        self.file.compress_if_due()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.names.write(|name, offset, lines| self.file.store(name, offset, lines));
        self.file.flush()
    }
}
