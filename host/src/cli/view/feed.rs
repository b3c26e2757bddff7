//! The states of a live profile, one after another.
//!
//! A refresh adds what the recorder has relayed since the last one. It reads the file instead where
//! the present changes the past: once JIT code has been described, under most forms of `--time`, and
//! when the recording has ended.

use super::{background_threads, diagnose_later, subject_of};
use crate::cli::reader::{ProfileWithEngines, Reader};
use crate::pipeline::GrowingAnalysis;
use crate::profile::{GrowingProfile, Keep, ProfileBuilder};
use crate::viewer::Subject;
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TryRecvError};
use std::time::{Duration, Instant};
use xunwind_debuginfo::mapped::guarded;
use xunwind_formats::perf::Recording;
use xunwind_recorder::record::Part;
use xunwind_recorder::record::Recorder;

const FIRST_UPDATE: Duration = Duration::from_millis(300);
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after a refresh is this many times as long, so that the viewer takes little time from
/// what it watches.
const PAUSE_FACTOR: u32 = 5;
/// Relayed parts pile up during a pause, and would make each refresh longer than the last.
const MAX_RELAYED_PAUSE: Duration = Duration::from_secs(3);

pub struct Feed<'a> {
    recorder: &'a Recorder,
    /// `None` once the file has to be read.
    relayed: Option<Relayed>,
    reader: Reader,
    path: &'a Path,
    name: String,
    folders: &'a [PathBuf],
}

struct Relayed {
    parts: Receiver<Part>,
    profile: GrowingProfile,
    threads: rayon::ThreadPool,
}

impl<'a> Feed<'a> {
    pub fn new(
        (recorder, parts): (&'a Recorder, Receiver<Part>),
        reader: Reader,
        path: &'a Path,
        name: String,
        folders: &'a [PathBuf],
    ) -> Result<Self> {
        let mut relayed = None;
        if reader.has_fixed_times() {
            let whole_file = recorder.pause_writes();
            let recording = Recording::open(path)?;
            drop(whole_file);
            let settings = reader.settings_for(&reader.choose_one(path)?);
            let plugins = reader.plugins.clone();
            let analysis = GrowingAnalysis::new(recording, plugins, settings)?;
            // The profile holds its binaries for long, and they may be overwritten meanwhile.
            let threads = background_threads().start_handler(|_| guarded::enable_in_this_thread());
            let profile = GrowingProfile::new(analysis);
            relayed = Some(Relayed { parts, profile, threads: threads.build()? });
        }
        Ok(Self { recorder, relayed, reader, path, name, folders })
    }

    pub fn run(mut self, updates: &SyncSender<Result<Subject>>, closed: &Receiver<()>) {
        let mut pause = FIRST_UPDATE;
        while closed.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let (is_last, start) = (self.recorder.has_ended(), Instant::now());
            let subject = self.refresh(is_last);
            pause = UPDATE_INTERVAL.max(start.elapsed() * PAUSE_FACTOR);
            if self.relayed.is_some() {
                // A frozen screen takes no update, but the parts must not pile up.
                _ = updates.try_send(subject);
                pause = pause.min(MAX_RELAYED_PAUSE);
            } else if updates.send(subject).is_err() || is_last {
                return;
            }
        }
    }

    pub fn refresh(&mut self, is_last: bool) -> Result<Subject> {
        if is_last {
            self.relayed = None;
        }
        let read = match self.add_relayed()? {
            Some(read) => read,
            None => self.read_file()?,
        };
        let diagnose = is_last.then(|| diagnose_later(&self.reader, &[self.path]));
        Ok(Subject { name: self.name.clone(), diagnose, ..subject_of(read, self.folders) })
    }

    /// `None` once the parts have ended. A failure ends them too, since some would be missing.
    fn add_relayed(&mut self) -> Result<Option<ProfileWithEngines>> {
        let Some(mut relayed) = self.relayed.take() else { return Ok(None) };
        let mut parts = Vec::new();
        loop {
            match relayed.parts.try_recv() {
                Ok(part) => parts.push(part),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Ok(None),
            }
        }
        let (profile, warnings) = relayed.threads.install(|| relayed.profile.update(parts))?;
        let engines = vec![relayed.profile.source.fresh_engine()?];
        self.relayed = Some(relayed);
        Ok(Some(ProfileWithEngines { profile: profile.into(), engines, warnings }))
    }

    fn read_file(&self) -> Result<ProfileWithEngines> {
        let whole_file = self.recorder.pause_writes();
        let (analysis, _) = self.reader.open(&self.reader.choose_one(self.path)?)?;
        drop(whole_file);
        let (profile, mut summary) = background_threads().build()?.install(|| {
            let mut builder = ProfileBuilder::new(Keep::Timeline);
            builder.add(&analysis).map(|summary| (builder.finish().into(), summary))
        })?;
        // That the file grew while it was being read is no damage.
        summary.damage = None;
        let warnings = analysis.warnings(&summary);
        Ok(ProfileWithEngines { profile, engines: vec![analysis.engine], warnings })
    }
}
