//! Running the engine over a source's samples.

#[cfg(feature = "cli")]
mod ordered;
#[cfg(feature = "cli")]
mod parallel;
mod recording;
mod summary;
mod worker;

pub use recording::RecordingSource;
pub use summary::Summary;
pub use worker::{Tally, Unwound, Visitor, Worker};

use crate::engine::{Engine, Settings};
use crate::plugins::Plugins;
use crate::processes::Processes;
use crate::sources::EventInfo;
use crate::sources::filter::Filter;
use crate::sources::perf::metadata::Metadata;
use crate::sources::perf::{Recording, Sequencer};
use crate::unwind::Stop;
use anyhow::Result;
use std::sync::Arc;

/// For the threads that analyse: demangling and expression evaluation recurse.
pub const THREAD_STACK_SIZE: usize = 16 << 20;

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
    filter: Filter,
}

pub enum Source {
    Recording(RecordingSource),
}

impl Analysis {
    pub fn new(recording: Recording, plugins: Arc<Plugins>, settings: &Settings) -> Result<Self> {
        let (description, mut processes) = (recording.description(), Processes::default());
        let uname = description.uname.clone();
        let engine = Engine::new(description, &mut processes, plugins, settings)?;
        let Recording { name, metadata, records, .. } = recording;
        metadata.build_ids().for_each(|declared| processes.modules.declare(declared));
        let (metadata, filter) = (Arc::new(metadata), settings.filter.clone());
        let locator = engine.images.locator.clone();
        let sequencer =
            Sequencer::new(records, processes, metadata.clone(), locator, filter.clone()).into();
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
        }
    }

    /// The warnings that the work has given rise to, one line each. Call it last.
    pub fn warnings(&self, summary: &Summary) -> Vec<String> {
        let name = &self.name;
        let mut lines = summary.input_warnings(name, &self.events, &self.filter);
        let lacks_binaries = summary.tally.incomplete.contains_key(&Stop::BinaryMissing);
        if self.engine.images.machine.is_unknown() && lacks_binaries {
            lines.push(format!(
                "{name} does not name its architecture, and no binary of it was found: give --arch or --symfs"
            ));
        }
        lines.extend(self.engine.take_warnings());
        lines.extend(summary.incomplete_line());
        lines
    }
}
