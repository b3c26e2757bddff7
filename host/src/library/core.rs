//! The threads of a core file.

use super::{Options, Recording, Sample};
use crate::pipeline::Analysis;
use std::path::Path;
use xunwind_engine::api::{Error, invalid_data};
use xunwind_formats::snapshot::Signal;

/// What a core file says about its process, as `xunwind stack` prints it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Core {
    /// The signal that it was dumped for. A debugger's core may have none.
    pub signal: Option<Signal>,
    /// A sample for each thread. The one that took the signal comes first.
    pub threads: Vec<Sample>,
    /// What the command line would warn of, such as a truncated file or a binary of another build.
    pub warnings: Vec<String>,
}

impl Core {
    /// Reads a core file, which may be compressed, or standard input for `-`.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let warning = options.check_paths()?;
        let analysis = Analysis::of_core(path.as_ref(), options.plugins()?, &options.settings());
        let analysis = analysis.map_err(invalid_data)?;
        let signal = analysis.snapshot().map_err(invalid_data)?.signal.clone();
        let mut samples = Recording::of(analysis, warning);
        let threads = samples.by_ref().collect();
        Ok(Self { signal, threads, warnings: samples.finish() })
    }
}
