//! The flags that choose what a view of a profile shows.

use super::input::ReadingArgs;
use super::reader::Reader;
use super::warn;
use crate::profile::{FrameFilter, OwnCode, Pattern, Profile, Query, TimeSpent, View};
use anyhow::Result;
use clap::Args;
use std::sync::Arc;
use xunwind_debuginfo::dwarf::Detail;

#[derive(Args, Clone)]
#[command(next_help_heading = "Filters")]
pub struct StackFilterArgs {
    /// Only stacks with a frame whose function or module matches
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    focus: Vec<Pattern>,
    /// Only stacks without such a frame
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    ignore: Vec<Pattern>,
    /// Only samples in these modules
    #[arg(short, long, value_name = "NAME,...", value_delimiter = ',')]
    dsos: Vec<String>,
    /// Only samples in these functions
    #[arg(short = 'S', long, value_name = "NAME,...")]
    symbols: Vec<String>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Filters")]
pub struct FrameFilterArgs {
    #[command(flatten)]
    stacks: StackFilterArgs,
    /// Leave out matching frames; their weight goes to the nearest caller that is shown
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    hide: Vec<Pattern>,
    /// Leave out all frames but those that match
    #[arg(long, value_name = "REGEX", value_parser = Pattern::new)]
    show: Vec<Pattern>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Filters")]
pub struct ViewArgs {
    #[command(flatten)]
    frames: FrameFilterArgs,
    /// Leave out the frames of the system, the toolchain and installed packages
    #[arg(long)]
    own_code: bool,
    /// As --own-code, where your code is that in files whose paths contain this; may be repeated
    #[arg(long, value_name = "TEXT")]
    own: Vec<String>,
    /// Leave out the repeats of recursive calls
    #[arg(long)]
    collapse_recursion: bool,
    /// Show an interpreter's own frames among its language's functions
    #[arg(long)]
    show_interpreter: bool,
    /// Continue each wait into the stack that ended it
    #[arg(long)]
    pub wakers: bool,
    /// Show a wait's frames inside the system call or the page fault, down to the scheduler
    #[arg(long)]
    show_scheduler: bool,
    /// The part of the threads' time to show [default: all that was recorded]
    #[arg(long, value_name = "TIME", ignore_case = true)]
    pub metric: Option<TimeSpent>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Filters")]
pub struct IdleArgs {
    /// Do not set apart the threads that only waited for work
    #[arg(long)]
    pub show_idle: bool,
}

impl StackFilterArgs {
    pub fn filter(&self) -> FrameFilter {
        let Self { focus, ignore, dsos, symbols } = self.clone();
        let dsos = dsos.iter().map(|name| name.trim().into()).collect();
        let symbols = symbols.iter().flat_map(|list| split_names(list)).map(Into::into).collect();
        FrameFilter { focus, ignore, dsos, symbols, ..FrameFilter::default() }
    }
}

impl FrameFilterArgs {
    pub fn filter(&self) -> FrameFilter {
        FrameFilter { hide: self.hide.clone(), show: self.show.clone(), ..self.stacks.filter() }
    }
}

/// Splits at the commas that are not among a function's arguments.
fn split_names(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |letter| {
        match letter {
            '(' | '<' => depth += 1,
            ')' | '>' => depth -= 1,
            _ => {}
        }
        letter == ',' && depth <= 0
    };
    list.split(is_separator).map(str::trim)
}

impl ViewArgs {
    pub fn own_code(&self) -> OwnCode {
        if self.own.is_empty() {
            OwnCode::AllButLibraries
        } else {
            OwnCode::Matching(self.own.clone())
        }
    }

    fn filter(&self) -> FrameFilter {
        FrameFilter {
            own_code: (self.own_code || !self.own.is_empty()).then(|| self.own_code()),
            collapses_recursion: self.collapse_recursion,
            shows_interpreter: self.show_interpreter,
            shows_scheduler: self.show_scheduler,
            shows_wakers: self.wakers,
            ..self.frames.filter()
        }
    }

    /// How much of the debug information the filters need.
    pub fn detail(&self) -> Detail {
        if self.filter().needs_lines() { Detail::Lines } else { Detail::Functions }
    }

    /// A reader of all that the view needs. See [`ReadingArgs::reader`].
    pub fn reader(&self, reading: &ReadingArgs, detail: Detail) -> Result<Reader> {
        let mut reader = reading.reader(detail)?;
        reader.settings.filter.needs_wakeups = self.wakers;
        Ok(reader)
    }

    pub fn query(&self, profile: &Profile) -> Result<Query> {
        let time = self.metric.filter(|_| !profile.stacks.is_empty());
        let measure = time.map(|time| profile.measure_of_time(time)).transpose()?;
        Ok(Query { measure, filter: self.filter(), ..Query::default() })
    }

    /// The view that the flags ask for.
    pub fn of(&self, profile: &Arc<Profile>) -> Result<View> {
        Self::apply(profile, &self.query(profile)?)
    }

    /// Makes a view, and warns of what it leaves out unasked.
    pub fn apply(profile: &Arc<Profile>, query: &Query) -> Result<View> {
        let view = View::new(profile, query);
        if query.measure.is_none() {
            for warning in &profile.left_out_by(&view.measure)? {
                warn(warning);
            }
        }
        if query.filter.shows_wakers && profile.wakers.is_empty() {
            warn(
                "--wakers: no wait has a waker; they are recorded by `xunwind record --wall` as root",
            );
        }
        if let Some(warning) = view.unsampled_warning() {
            warn(&warning);
        }
        if view.stacks.is_empty() && view.unfiltered.samples > 0 {
            warn(&format!(
                "no stack passes the filter; the hottest functions: {}",
                profile.hottest_names()
            ));
        }
        Ok(view)
    }
}
