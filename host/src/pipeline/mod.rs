//! Running the engine over a source's samples.

#[cfg(all(feature = "recorder", feature = "viewer"))]
mod growing;
#[cfg(feature = "program")]
mod ordered;
mod other_builds;
#[cfg(feature = "program")]
mod parallel;
mod recording;
mod settings;
mod snapshot;
mod summary;
mod worker;

#[cfg(all(feature = "recorder", feature = "viewer"))]
pub use growing::GrowingAnalysis;
pub use recording::RecordingSource;
pub use snapshot::SnapshotSource;
pub use summary::Summary;
pub use worker::{Tally, Unwound, Visitor, Worker};

use crate::description::EventInfo;
use crate::engine::Engine;
use crate::filter::Filter;
use crate::perf::metadata::{Metadata, feature};
use crate::perf::{Recording, Replay};
use crate::plugins::Plugins;
use anyhow::Result;
pub use settings::Settings;
use std::sync::Arc;
use xunwind_model::stop::Stop;

/// One input, and the engine that works on it.
pub struct Analysis {
    /// As messages call the input.
    pub name: String,
    pub events: Vec<EventInfo>,
    /// The `uname -m` that the input states.
    pub uname: Option<String>,
    pub engine: Engine,
    pub source: Source,
    /// Is told how many bytes of the input have been read.
    pub on_progress: Box<dyn Fn(u64) + Send + Sync>,
    pub filter: Filter,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each input")]
pub enum Source {
    Recording(RecordingSource),
    Snapshot(SnapshotSource),
}

impl Analysis {
    pub fn new(recording: Recording, plugins: Arc<Plugins>, settings: &Settings) -> Result<Self> {
        let mut description = recording.description();
        let Recording { name, metadata, mut records, .. } = recording;
        let (metadata, uname) = (Arc::new(metadata), description.uname.clone());
        if settings.engine.paths.has_copies() {
            Replay::prepare_pipe(&mut records, &metadata);
        }
        let replay = Replay::of(&mut records, metadata.clone());
        recording::offer_second_reading(&mut description, replay, &plugins, settings);
        let (engine, sequencer) =
            recording::start(description, records, &metadata, plugins, settings)?;
        let (sequencer, filter) = (sequencer.into(), settings.filter.clone());
        Ok(Self {
            name,
            events: metadata.events.iter().map(|event| event.info()).collect(),
            uname,
            engine,
            source: Source::Recording(RecordingSource { metadata, sequencer }),
            on_progress: Box::new(|_| ()),
            filter,
        })
    }

    /// What a perf.data says about itself, for the outputs that print or write its records.
    pub fn perf_metadata(&self) -> Result<&Metadata> {
        match &self.source {
            Source::Recording(recording) => Ok(&recording.metadata),
            Source::Snapshot(_) => anyhow::bail!(
                "{} is a core file and not a recording: `xunwind stack` prints its threads",
                self.name
            ),
        }
    }

    /// Whether `xunwind record` made the input, whose flags are not all perf's.
    pub fn is_own_recording(&self) -> bool {
        let version =
            self.perf_metadata().ok().and_then(|file| file.text_feature(feature::VERSION));
        version.is_some_and(|version| version.starts_with("xunwind "))
    }

    /// The warnings that the work has given rise to, one line each. Call it last.
    pub fn warnings(&self, summary: &Summary) -> Vec<String> {
        let name = &self.name;
        let mut lines = summary.input_warnings(name, &self.events, &self.filter);
        let lacks_binaries = summary.tally.incomplete.contains_key(&Stop::BinaryMissing);
        if self.engine.images().machine.is_unknown() && lacks_binaries {
            lines.push(format!(
                "{name} does not name its architecture, and no binary of it was found: give --arch or --symfs"
            ));
        }
        lines.extend(self.engine.take_warnings());
        lines.extend(summary.incomplete_line(name));
        lines
    }
}
