//! The aggregated profile, and the queries from which every report, export and screen is made.
//!
//! A [`Profile`] is read once. A [`View`] is the part of it that a [`Query`] selects, and can be
//! summed by function, split into a [`Tree`] or compared with another.
//!
//! The order of a profile's stacks depends on the timing of threads. No result does.

mod build;
mod calls;
mod caveats;
pub mod diff;
mod filter;
mod idle;
mod lazy;
mod lists;
mod merge;
mod metric;
pub mod names;
mod order;
mod own_code;
mod recursion;
mod site_filter;
mod stacks;
mod stalls;
mod tally;
mod timeline;
mod tree;
mod unsampled;
mod view;
mod waits;

#[cfg(all(feature = "recorder", feature = "viewer"))]
pub use build::GrowingProfile;
pub use build::{Keep, ProfileBuilder, WantedTimes};
pub use filter::{FrameFilter, Pattern};
pub use idle::IdleThreads;
pub use lists::Lists;
pub use metric::{Measure, Metric, MetricKind, TimeSpent, Unit, counts_same, percent};
pub use own_code::{OwnCode, is_own_frame};
pub use site_filter::{SiteFilter, shown_scopes};
pub use stacks::{Cost, StackTable};
pub use stalls::{Stall, Stalls};
pub use tally::{Counted, GroupTotals, Keys, Side, Totals};
pub use timeline::{Activity, TimedSample, Track};
pub use tree::{Direction, Label, Limits, NodeId, Subtree, Tree, TreeOptions};
pub use unsampled::UnsampledWeight;
pub use view::{Query, View, ViewStack};
pub use waits::{Waker, WakerKind};

use lazy::Lazy;
use stacks::Span;
use std::borrow::Cow;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;
use waits::Traits;
use xunwind_engine::processes;
use xunwind_engine::symbols::SourceLine;
use xunwind_model::build_id::BuildId;
use xunwind_model::stop::Stop;

pub type IndexSet<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;
pub type IndexMap<K, V> = indexmap::IndexMap<K, V, foldhash::fast::RandomState>;

/// The samples of some recordings. The numbers in its parts are indices into its lists.
#[derive(Default)]
pub struct Profile {
    pub recordings: Vec<Source>,
    pub metrics: Vec<Metric>,
    /// Sorted by recording, pid, tid and name.
    pub threads: Vec<Thread>,
    pub modules: Vec<Module>,
    pub functions: Vec<Function>,
    pub locations: Vec<Location>,
    pub frames: Vec<Frame>,
    /// The same stack may be listed several times.
    pub stacks: Vec<Stack>,
    /// If the recordings were read with their wake-ups.
    pub wakers: Vec<Waker>,
    /// Every sample in the order of time, under [`Keep::Timeline`].
    pub timeline: Lazy<Vec<TimedSample>>,
    /// The locations of all stacks, in one list for each worker thread that collected them. Joining
    /// the lists would be serial work.
    parts: Vec<Vec<u32>>,
    /// By location, and by thread. They are worked out when a view of waits needs them.
    wait_traits: OnceLock<Vec<Traits>>,
    idle_threads: OnceLock<Vec<bool>>,
}

/// One of the merged recordings.
pub struct Source {
    pub name: String,
    /// What it says about its machine and its making, as `--header` prints it.
    pub header: Vec<String>,
    /// The metrics that it has samples of.
    pub metrics: Vec<u16>,
    /// By pid, each process's command line where the recording tells it, or else its last name.
    pub commands: foldhash::HashMap<u32, Arc<str>>,
    /// Equal for the files of one rotation.
    run_id: Option<u64>,
    /// When the recording began, which may have been in an earlier file.
    pub start: u64,
    /// From the file's first sample to its end, and the parts of that which the filter has chosen.
    pub times: Range<u64>,
    pub chosen_times: Vec<Range<u64>>,
    /// One moment, on the wall clock and on the recording's.
    pub reference_time: Option<(SystemTime, u64)>,
    /// Whether a thread may have been off the CPU between two of the waits that the profile has.
    may_lack_waits: bool,
}

/// A thread under one of its names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Thread {
    /// Of the files of a rotation, the first.
    pub recording: u32,
    pub pid: u32,
    pub tid: u32,
    pub comm: Arc<str>,
}

impl Thread {
    /// Merged recordings may have used the same pids.
    pub fn is_same_process(&self, other: &Self) -> bool {
        (self.recording, self.pid) == (other.recording, other.pid)
    }

    /// A thread that changed its name is still the same thread.
    pub fn is_same_thread(&self, other: &Self) -> bool {
        self.is_same_process(other) && self.tid == other.tid
    }
}

#[derive(Clone)]
pub struct Module {
    /// Its path as recorded.
    pub name: Arc<str>,
    /// Its file name, which is the same on other machines; or its path, if its recording has another
    /// file of that name.
    pub label: Arc<str>,
    pub build_id: Option<BuildId>,
    /// The first recording that has it.
    pub recording: u32,
    /// The same module in that recording's engine.
    pub source: Arc<processes::Module>,
    /// The crates from a registry that its `.rodata` names, if its file was found.
    registry_crates: Lazy<foldhash::HashSet<String>>,
}

/// What users take for one function, in however many processes, builds and compiled forms.
#[derive(Clone, Debug)]
pub struct Function {
    /// Without a symbol, `[file+0xSTART]` if the CFI gives the bounds, else `[file]`.
    pub name: Arc<str>,
    /// The first module that has the function. Any others have the same label.
    pub module: u32,
    /// The end of its source file's path, if that is needed to tell it from another function of its
    /// name.
    pub file: Option<Arc<str>>,
    /// The kind of its frames, unless they are inlined or left by a tail call.
    pub kind: FrameKind,
}

impl Function {
    /// The name, and the file if it has a namesake.
    pub fn label(&self) -> Cow<'_, str> {
        names::label(&self.name, self.file.as_deref())
    }
}

/// An address in a module.
#[derive(Clone)]
pub struct Location {
    pub module: u32,
    /// As the binary states it, or else the offset in the module. For a caller, inside the call.
    pub address: u64,
    /// The start of the real function, in the same terms.
    pub function_start: Option<u64>,
    /// The size of the real function's code, if its binary tells it.
    pub function_size: Option<NonZeroU32>,
    /// Innermost first. The last is the real function's, and the others were inlined into it.
    pub frames: Range<u32>,
}

/// One of the functions that are running at a location.
#[derive(Clone)]
pub struct Frame {
    pub function: u32,
    pub location: u32,
    pub kind: FrameKind,
    /// Only if the settings asked for lines.
    pub line: Option<SourceLine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FrameKind {
    Native,
    Kernel,
    /// Code that a JIT compiler wrote.
    Jit,
    /// A function of an interpreted language.
    Interpreted,
    /// The native code of an interpreter.
    Interpreter,
    /// A function that had left by a tail call.
    TailCall,
    Inlined,
}

/// The samples of one thread and metric that have the same frames.
#[derive(Clone, Copy)]
pub struct Stack {
    pub thread: u32,
    pub metric: u16,
    pub stop: Stop,
    /// Who ended its waits, as an index into the profile's wakers.
    pub waker: Option<u32>,
    pub cost: Cost,
    locations: Span,
}

impl Profile {
    /// Innermost first.
    #[inline]
    pub fn locations_of(&self, stack: &Stack) -> &[u32] {
        stack.locations.of(&self.parts)
    }

    /// Innermost first.
    pub fn frames_at(&self, location: &Location) -> &[Frame] {
        &self.frames[location.frames.start as usize..location.frames.end as usize]
    }

    pub fn module_of(&self, function: &Function) -> &Module {
        &self.modules[function.module as usize]
    }

    pub fn module_label_of(&self, function: u32) -> &str {
        &self.module_of(&self.functions[function as usize]).label
    }
}
