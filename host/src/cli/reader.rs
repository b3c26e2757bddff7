//! Opening recordings as the flags say, and printing what was wrong with them.

use super::chosen::{self, Input};
use super::progress::Progress;
use super::times::Times;
use super::warn;
use crate::pipeline::{Analysis, Settings, Summary};
use crate::profile::{Keep, Profile, ProfileBuilder};
use anyhow::Result;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::Arc;
use xunwind_engine::engine::Engine;
use xunwind_engine::plugins::Plugins;
use xunwind_formats::core_file::is_core;
use xunwind_formats::perf::Recording;

/// A finished analysis with fewer sites than this is not freed. It holds some tens of MiB at most.
const MAX_UNFREED_SITES: usize = 64 << 10;
/// The files of a day would each repeat the same warnings, so only this many files give theirs.
const MAX_WARNED_INPUTS: usize = 5;

pub struct Reader {
    pub plugins: Arc<Plugins>,
    pub settings: Settings,
    times: Vec<Times>,
    /// It is false while results stream to a terminal or a pager, which a bar would garble.
    pub shows_progress: bool,
    /// Freeing an analysis takes a while, so the last one is left to the program's end, unless
    /// it is so large that the output had better reuse its memory.
    finished: ManuallyDrop<Cell<Option<Analysis>>>,
    warned_inputs: Cell<usize>,
}

pub struct ProfileWithEngines {
    pub profile: Arc<Profile>,
    /// One for each recording.
    pub engines: Vec<Engine>,
    pub warnings: Vec<String>,
}

impl ProfileWithEngines {
    pub fn print_warnings(&self) {
        for warning in &self.warnings {
            warn(warning);
        }
    }
}

impl Reader {
    pub fn new(plugins: Arc<Plugins>, settings: Settings, times: Vec<Times>) -> Self {
        let (finished, warned_inputs) = Default::default();
        Self { plugins, settings, times, shows_progress: true, finished, warned_inputs }
    }

    /// A reader for use behind the viewer's screen.
    #[cfg(feature = "viewer")]
    pub fn without_progress(&self) -> Self {
        let (plugins, settings) = (self.plugins.clone(), self.settings.clone());
        Self { shows_progress: false, ..Self::new(plugins, settings, self.times.clone()) }
    }

    /// Uses this library's plugin in place of any registered one.
    pub fn prefer(&mut self, library: &Path) -> Result<()> {
        Arc::make_mut(&mut self.plugins).prefer(library)
    }

    /// The files to read, each with the times that `--time` means in it. There is at least one.
    pub fn choose(&self, paths: &[&Path]) -> Result<Vec<Input>> {
        chosen::inputs(paths, &self.times)
    }

    /// For a command that takes one file, and no folder of them.
    pub fn choose_one(&self, path: &Path) -> Result<Input> {
        chosen::single_input(path, &self.times)
    }

    /// Whether the times that `--time` means can be known before the recording is.
    #[cfg(all(feature = "recorder", feature = "viewer"))]
    pub fn has_fixed_times(&self) -> bool {
        self.times.iter().all(Times::is_fixed)
    }

    pub fn settings_for(&self, input: &Input) -> Settings {
        let mut settings = self.settings.clone();
        settings.filter.times.clone_from(&input.times);
        settings
    }

    /// The progress bar follows the reading until it is dropped.
    pub fn open(&self, input: &Input) -> Result<(Analysis, Option<Progress>)> {
        let (path, plugins) = (&input.path, self.plugins.clone());
        if is_core(path) {
            return Ok((Analysis::of_core(path, plugins, &self.settings)?, None));
        }
        let recording = Recording::open(path)?;
        let size = recording.size;
        let mut analysis = Analysis::new(recording, plugins, &self.settings_for(input))?;
        analysis.run_start = input.run_start;
        let progress = self.shows_progress.then(|| Progress::follow(&mut analysis, size));
        Ok((analysis, progress))
    }

    /// Lets `work` read one recording, then prints the warnings.
    pub fn analyse<T>(
        &self,
        input: &Input,
        work: impl FnOnce(&Analysis) -> Result<(T, Summary)>,
    ) -> Result<T> {
        self.finished.take();
        let (analysis, progress) = self.open(input)?;
        self.run_on(Some(input), analysis, |analysis| {
            let result = work(analysis);
            // The bar has to be cleared before the warnings are printed.
            drop(progress);
            result
        })
    }

    /// The same for an input that is open already.
    pub fn run<T>(
        &self,
        analysis: Analysis,
        work: impl FnOnce(&Analysis) -> Result<(T, Summary)>,
    ) -> Result<T> {
        self.run_on(None, analysis, work)
    }

    fn run_on<T>(
        &self,
        input: Option<&Input>,
        analysis: Analysis,
        work: impl FnOnce(&Analysis) -> Result<(T, Summary)>,
    ) -> Result<T> {
        let (result, summary) = work(&analysis)?;
        for line in &self.warnings(input, &analysis, &summary) {
            warn(line);
        }
        if analysis.engine.site_count() < MAX_UNFREED_SITES {
            self.finished.set(Some(analysis));
        } else {
            drop(analysis);
            self.finished.set(None);
            super::allocator::release_freed_memory();
        }
        Ok(result)
    }

    fn warnings(
        &self,
        input: Option<&Input>,
        analysis: &Analysis,
        summary: &Summary,
    ) -> Vec<String> {
        let mut lines = analysis.warnings(summary);
        lines.extend(input.and_then(|input| input.hint_on_times(analysis, summary)));
        let is_of_rotation = input.is_some_and(|input| input.run_start.is_some());
        if lines.is_empty() || !is_of_rotation || summary.damage.is_some() {
            return lines;
        }
        match self.warned_inputs.replace(self.warned_inputs.get() + 1) {
            ..MAX_WARNED_INPUTS => lines,
            MAX_WARNED_INPUTS => {
                vec!["more files have warnings, which each gives when it is read alone".into()]
            }
            _ => Vec::new(),
        }
    }

    /// One profile of all the recordings, whose binaries stay open. It prints no warning.
    pub fn profile_with_engines(&self, paths: &[&Path], keep: Keep) -> Result<ProfileWithEngines> {
        let mut builder = ProfileBuilder::new(keep);
        let (mut engines, mut warnings) = (Vec::new(), Vec::new());
        for input in self.choose(paths)? {
            let (analysis, _progress) = self.open(&input)?;
            let summary = builder.add(&analysis)?;
            warnings.extend(self.warnings(Some(&input), &analysis, &summary));
            engines.push(analysis.engine);
        }
        Ok(ProfileWithEngines { profile: builder.finish().into(), engines, warnings })
    }

    /// One profile of all the recordings.
    pub fn profile(&self, paths: &[&Path], keep: Keep) -> Result<Arc<Profile>> {
        let mut builder = ProfileBuilder::new(keep);
        for input in self.choose(paths)? {
            self.analyse(&input, |analysis| Ok(((), builder.add(analysis)?)))?;
        }
        Ok(builder.finish().into())
    }
}
