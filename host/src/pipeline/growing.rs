//! Analysing a recording part by part while it is made, with the reader's settings and on its threads.

use super::Settings;
use crate::pipeline::{Analysis, RecordingSource, Source, Summary, Tally, Visitor};
use anyhow::Result;
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use xunwind_engine::description::Description;
use xunwind_engine::description::stored::{PIECE_SIZE, Piece};
use xunwind_engine::engine::Engine;
use xunwind_engine::plugins::Plugins;
use xunwind_formats::perf::Recording;
use xunwind_recorder::record::Part;

/// The recording's end is put this far ahead, so that no program is taken to be built after it.
const LONGEST_RECORDING: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub struct GrowingAnalysis {
    pub analysis: Analysis,
    /// It covers all parts so far, except that its switches are those of the last run.
    pub summary: Summary,
    /// An engine gives each warning only once, so they are remembered for later refreshes.
    past_warnings: BTreeSet<String>,
    description: Description,
    plugins: Arc<Plugins>,
    settings: Settings,
}

impl GrowingAnalysis {
    /// Of `recording`, only what it says about itself is used.
    pub fn new(
        mut recording: Recording,
        plugins: Arc<Plugins>,
        settings: Settings,
    ) -> Result<Self> {
        recording.attachments.stored = Arc::default();
        recording.attachments.written = Some(SystemTime::now() + LONGEST_RECORDING);
        recording.drop_records();
        let description = recording.description();
        let analysis = Analysis::new(recording, plugins.clone(), &settings)?;
        let summary = analysis.summary(Tally::default());
        let past_warnings = BTreeSet::new();
        let mut growing = Self { analysis, summary, past_warnings, description, plugins, settings };
        // The first engine would read the file a second time, and that is still being written.
        growing.reset_engine()?;
        Ok(growing)
    }

    /// Puts the next parts in place for [`Self::run`]. Returns whether the ids of sites start again.
    /// Those of modules never do.
    pub fn load(&mut self, parts: Vec<Part>) -> Result<bool> {
        let has_changed_binary =
            self.analysis.engine.images().opened().any(|(_, binary)| binary.has_changed());
        let needs_reset = has_changed_binary || parts.iter().any(|part| part.has_reset);
        if needs_reset {
            self.reset_engine()?;
        }
        let mut records = Vec::new();
        for part in parts {
            records.extend(part.records);
            for (name, offset, lines) in part.names {
                let files = self.analysis.engine.later_stored_files();
                for (bytes, offset) in lines.chunks(PIECE_SIZE).zip((offset..).step_by(PIECE_SIZE))
                {
                    let packed = zstd::bulk::compress(bytes, 1)?.into();
                    files.add_piece(name.as_os_str().as_encoded_bytes(), Piece { offset, packed });
                }
            }
        }
        source_of(&self.analysis).sequencer.lock().continue_with(records);
        Ok(needs_reset)
    }

    /// Visits the samples of the loaded parts. See [`Analysis::run`].
    pub fn run<V: Visitor + Send>(
        &mut self,
        new_visitor: impl Fn() -> V + Sync,
    ) -> io::Result<Vec<V>> {
        let census = std::mem::take(&mut self.summary.census);
        source_of(&self.analysis).sequencer.lock().census = census;
        let (visitors, mut summary) = self.analysis.run(&mut io::sink(), new_visitor)?;
        summary.tally.add(&self.summary.tally);
        self.summary = summary;
        Ok(visitors)
    }

    /// See [`Analysis::warnings`].
    pub fn warnings(&mut self) -> Vec<String> {
        let warnings = self.analysis.engine.warnings();
        self.past_warnings.extend(warnings.take());
        for warning in &self.past_warnings {
            warnings.add(warning);
        }
        self.analysis.warnings(&self.summary)
    }

    /// An engine that knows the same modules, and has opened none of them.
    pub fn fresh_engine(&self) -> Result<Engine> {
        let processes = &mut source_of(&self.analysis).sequencer.lock().processes;
        Engine::new(
            self.description.clone(),
            processes,
            self.plugins.clone(),
            &self.settings.engine,
        )
    }

    /// Replaces the engine, which drops its caches and closes its binaries.
    fn reset_engine(&mut self) -> Result<()> {
        let fresh = self.fresh_engine()?;
        let mut old = std::mem::replace(&mut self.analysis.engine, fresh);
        let files = self.analysis.engine.later_stored_files();
        std::mem::swap(files, old.later_stored_files());
        self.past_warnings.extend(old.warnings().take());
        Ok(())
    }
}

fn source_of(analysis: &Analysis) -> &RecordingSource {
    match &analysis.source {
        Source::Recording(source) => source,
        Source::Snapshot(_) => unreachable!("it was made of a recording"),
    }
}
