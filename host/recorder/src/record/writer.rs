//! The consumer that writes perf.data: each sample with its call chain, and the names that those need.

use super::carry_over::CarryOver;
use super::file::{Destination, GrowingFile};
use super::is_disk_full;
use super::names::Names;
use super::rotation::Rotator;
use crate::live::Consumer;
use crate::session::Captured;
use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;
use xunwind_capture::system::System;
use xunwind_capture::system::attr::NATIVE;
use xunwind_engine::description::stored;
use xunwind_engine::engine::Engine;
use xunwind_engine::unwind::CallStack;
use xunwind_formats::perf::SampleRecord;
use xunwind_formats::perf::metadata::Metadata;
use xunwind_formats::perf_data::ChainWriter;

pub struct Writer {
    pub file: GrowingFile,
    names: Names,
    chains: ChainWriter,
    has_jit_logs: bool,
    /// The time of the file's first sample, or the end of the file before it.
    first_time: Option<u64>,
    rotating: Option<Rotating>,
    /// Of the files that are finished.
    earlier_size: u64,
}

/// What it takes to go on in another file.
pub struct Rotating {
    rotator: Rotator,
    system: Arc<dyn System>,
    metadata: Arc<Metadata>,
    carry_over: CarryOver,
    state: FileState,
}

#[derive(Clone, Copy, PartialEq)]
enum FileState {
    Growing,
    /// The disk is full, and no older file is left to delete.
    Stuck,
    /// There was no room to begin one, so the records are dropped.
    Missing,
}

impl Rotating {
    pub fn new(rotator: Rotator, system: Arc<dyn System>, metadata: Arc<Metadata>) -> Self {
        let (carry_over, state) = (CarryOver::default(), FileState::Growing);
        Self { rotator, system, metadata, carry_over, state }
    }

    /// Repeats `write` while deleting a file may make room for it. `None` if there is no room.
    fn making_room<T>(
        &mut self,
        names: &mut Names,
        mut write: impl FnMut(&Self) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        loop {
            match write(self) {
                Err(error) if is_disk_full(&error) => {}
                other => return other.map(Some),
            }
            if !self.rotator.delete_oldest(names.cache.as_mut()) {
                return Ok(None);
            }
        }
    }
}

impl Writer {
    pub fn new(file: GrowingFile, names: Names, rotating: Option<Rotating>) -> Self {
        let chains = ChainWriter::new(NATIVE);
        Self {
            file,
            names,
            chains,
            has_jit_logs: false,
            first_time: None,
            rotating,
            earlier_size: 0,
        }
    }

    /// The runtimes that had frames, if none of them described its JIT code.
    pub fn silent_runtimes(&self) -> Vec<&'static str> {
        self.names.runtimes.iter().copied().filter(|_| !self.has_jit_logs).collect()
    }

    /// Of all that has been written, in bytes.
    pub fn size(&self) -> u64 {
        self.earlier_size + self.file.size()
    }

    /// Gives the last file of a rotation its timestamp too.
    pub fn close(&mut self) -> io::Result<()> {
        match &mut self.rotating {
            Some(rotating) if rotating.state != FileState::Missing => {
                rotating.rotator.finish_file(self.names.cache.as_mut())
            }
            _ => Ok(()),
        }
    }
}

impl Consumer for Writer {
    fn sample(&mut self, engine: &Engine, sample: SampleRecord<'_>, stack: &CallStack) {
        let (records, fields) = (&mut self.file.records, sample.fields);
        let start = records.len();
        self.chains.write(engine, (sample.record, fields), stack, records);
        self.names.add_stack(engine, stack);
        if let Some(time) = fields.time
            && self.first_time.is_none_or(|first| time < first)
        {
            self.first_time = Some(time);
        }
        if let Some(Rotating { carry_over, .. }) = &mut self.rotating
            && sample.event.is_context_switch()
        {
            let lines = self.names.lines_of(stack).collect();
            carry_over.note_wait(fields.pid, fields.tid, &records[start..], lines);
        }
    }

    fn forget_sites(&mut self) {
        self.chains.forget_sites();
        self.names.forget_sites();
    }

    fn perf_record(&mut self, captured: &Captured) {
        self.file.records.extend(&captured.record.bytes);
        if let Some(rotating) = &mut self.rotating {
            rotating.carry_over.note_record(captured);
        }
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

    fn flush(&mut self, now: u64) -> io::Result<()> {
        let Self { file, names, .. } = self;
        names.write(|name, offset, lines| file.store(name, offset, lines));
        if let Some(first) = self.first_time {
            file.set_times(first, now.max(first));
        }
        let Some(rotating) = &mut self.rotating else { return file.flush() };
        rotating.carry_over.forget_exited(now);
        if rotating.making_room(names, |_| file.flush())?.is_none() {
            rotating.state = FileState::Stuck;
        }
        Ok(())
    }

    fn switch_output(&mut self, now: u64) -> io::Result<bool> {
        let Some(rotating) = &mut self.rotating else { return Ok(false) };
        let state = rotating.state;
        if !rotating.rotator.is_due(now, self.file.size()) && state == FileState::Growing {
            return Ok(false);
        }
        // A deleted file keeps its room for as long as it is open.
        let nowhere = GrowingFile::create(Destination::nowhere()?, &rotating.metadata)?;
        let size = std::mem::replace(&mut self.file, nowhere).size();
        if state != FileState::Missing {
            self.earlier_size += size;
            rotating.rotator.finish_file(self.names.cache.as_mut())?;
        }
        let created = rotating.making_room(&mut self.names, |rotating| {
            GrowingFile::create(rotating.rotator.next_destination()?, &rotating.metadata)
        })?;
        let Some(file) = created else {
            if state != FileState::Missing {
                let warning = "there is no room for a file, so samples are dropped until there is";
                rotating.rotator.warn(warning.into());
            }
            rotating.state = FileState::Missing;
            return Ok(false);
        };
        (self.file, rotating.state, self.first_time) = (file, FileState::Growing, Some(now));
        self.file.set_clock(&rotating.metadata, rotating.system.now());
        self.names.begin_file();
        rotating.carry_over.write(now, &mut self.names, &mut self.file.records);
        Ok(true)
    }
}
