//! Running the engine over a source's samples.

#[cfg(all(feature = "recorder", feature = "viewer"))]
mod growing;
#[cfg(feature = "program")]
mod ordered;
mod other_builds;
#[cfg(feature = "program")]
mod parallel;
mod pass;
#[cfg(feature = "program")]
mod perf_records;
mod recording;
mod settings;
mod snapshot;
mod summary;
mod worker;

#[cfg(all(feature = "recorder", feature = "viewer"))]
pub use growing::GrowingAnalysis;
pub use pass::Pass;
#[cfg(feature = "program")]
pub use perf_records::{PerfRecords, RecordVisitor};
pub use settings::Settings;
pub use snapshot::{CoreReader, MAX_TOTAL_FRAMES, SnapshotSource};
pub use summary::Summary;
pub use worker::{CountingUnwinder, Tally, Unwound, Visitor, Worker};

use anyhow::Result;
use recording::RecordingSource;
use std::sync::Arc;
use xunwind_engine::description::EventInfo;
use xunwind_engine::description::header::Header;
use xunwind_engine::engine::Engine;
use xunwind_engine::plugins::Plugins;
use xunwind_engine::processes::Processes;
use xunwind_formats::filter::Filter;
use xunwind_formats::perf::Recording;
use xunwind_model::stop::Stop;

/// One input, and the engine that works on it.
pub struct Analysis {
    /// As messages call the input.
    pub name: String,
    pub events: Vec<EventInfo>,
    /// The `uname -m` that the input states.
    pub uname: Option<String>,
    pub header: Header,
    /// When the recording began, if that was in an earlier file.
    pub run_start: Option<u64>,
    pub engine: Engine,
    source: Source,
    /// Is told how many bytes of the input have been read.
    pub on_progress: Box<dyn Fn(u64) + Send + Sync>,
    pub filter: Filter,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each input")]
enum Source {
    Recording(RecordingSource),
    Snapshot(SnapshotSource),
}

impl Analysis {
    pub fn new(
        mut recording: Recording,
        plugins: Arc<Plugins>,
        settings: &Settings,
    ) -> Result<Self> {
        let description = recording::describe(&mut recording, &plugins, settings);
        let uname = description.uname.clone();
        let mut processes = Processes::default();
        let engine = Engine::new(description, &mut processes, plugins, &settings.engine)?;
        let (name, events, header) =
            (recording.name.clone(), recording.events(), recording.header());
        let filter = settings.filter.clone();
        let locator = engine.images().locator.clone();
        #[cfg(feature = "program")]
        let replay = recording.size.map(|_| xunwind_formats::perf::Replay::of(&mut recording));
        let sequencer = recording.into_sequencer(processes, locator, filter.clone());
        Ok(Self {
            name,
            events,
            uname,
            header,
            run_start: None,
            engine,
            source: Source::Recording(RecordingSource {
                sequencer: sequencer.into(),
                #[cfg(feature = "program")]
                replay,
            }),
            on_progress: Box::new(|_| ()),
            filter,
        })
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
