//! The aggregated profile from which every view is made, so that all of them agree.
//!
//! The order of its stacks depends on threads' timing until [`Profile::sort`]. Nothing else does.

mod build;
mod collect;
mod order;
mod stacks;

pub use build::{ProfileBuilder, counts_same};
pub use stacks::{Cost, StackTable};

use crate::build_id::BuildId;
use crate::symbols::SourceLine;
use crate::unwind::Stop;
use std::ops::Range;
use std::sync::Arc;

/// The samples of one event. The numbers in its parts are indices into its lists.
#[derive(Default)]
pub struct Profile {
    /// Empty if there are no samples.
    pub event: String,
    pub threads: Vec<Thread>,
    pub modules: Vec<Module>,
    pub functions: Vec<Function>,
    pub locations: Vec<Location>,
    /// Until they are sorted, a stack may stand several times.
    pub stacks: Vec<Stack>,
    /// Every sample, if that was asked for.
    pub timeline: Vec<TimedSample>,
    /// In parts, as the threads collected them: joining them would be serial work.
    stack_locations: Vec<Vec<u32>>,
}

/// A thread under one of its names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Thread {
    /// Which of the merged recordings it is from.
    pub recording: u32,
    pub pid: u32,
    pub tid: u32,
    pub comm: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Module {
    /// Its path as recorded.
    pub name: Arc<str>,
    /// Its file name, which is the same on other machines; or its path, if its recording has another
    /// file of that name.
    pub label: Arc<str>,
    pub build_id: Option<BuildId>,
    pub is_kernel: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// Without a symbol, `[file+0xSTART]` if the CFI gives the bounds, else `[file]`.
    pub name: Arc<str>,
    pub module: u32,
}

/// An address in a module.
pub struct Location {
    pub module: u32,
    /// As the binary states it, or else the offset in the module. For a caller, inside the call.
    pub address: u64,
    /// Innermost first. The last is the real function, and the others were inlined into it.
    pub scopes: Box<[Scope]>,
}

pub struct Scope {
    pub function: u32,
    /// Only if the settings asked for lines.
    pub line: Option<SourceLine>,
}

pub struct Stack {
    pub thread: u32,
    pub stop: Stop,
    pub cost: Cost,
    part: usize,
    locations: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimedSample {
    /// In nanoseconds.
    pub time: u64,
    pub stack: u32,
    pub weight: u64,
}

/// A short list for each location, laid out so that walking a stack touches little memory.
pub struct PerLocation<T> {
    items: Vec<T>,
    starts: Vec<u32>,
}

impl<T> PerLocation<T> {
    #[inline]
    pub fn of(&self, location: u32) -> &[T] {
        let index = location as usize;
        &self.items[self.starts[index] as usize..self.starts[index + 1] as usize]
    }
}

impl Profile {
    /// `fill` appends a location's items.
    pub fn per_location<'a, T>(
        &'a self,
        mut fill: impl FnMut(&'a Location, &mut Vec<T>),
    ) -> PerLocation<T> {
        let (mut items, mut starts) = (Vec::new(), vec![0]);
        for location in &self.locations {
            fill(location, &mut items);
            starts.push(items.len() as u32);
        }
        PerLocation { items, starts }
    }

    /// An item for each scope, innermost first. `item` is told whether the scope is inlined.
    pub fn per_scope<'a, T>(
        &'a self,
        mut item: impl FnMut(&'a Scope, bool) -> T,
    ) -> PerLocation<T> {
        self.per_location(|Location { scopes, .. }, items| {
            items.extend(scopes.iter().zip(1..).map(|(it, count)| item(it, count < scopes.len())));
        })
    }

    pub fn total(&self) -> Cost {
        let mut total = Cost::default();
        self.stacks.iter().for_each(|stack| total += stack.cost);
        total
    }

    pub fn has_callers(&self) -> bool {
        self.stacks.iter().any(|stack| stack.locations.len() > 1)
    }

    /// Whether the weights are nanoseconds rather than a count of events.
    pub fn measures_time(&self) -> bool {
        ["cpu-clock", "offcpu-time"].iter().any(|clock| counts_same(&self.event, clock))
    }

    /// Innermost first.
    pub fn locations_of(&self, stack: &Stack) -> &[u32] {
        &self.stack_locations[stack.part][stack.locations.clone()]
    }

    /// Innermost first, inlined ones included.
    pub fn scopes_of(&self, stack: &Stack) -> impl DoubleEndedIterator<Item = &Scope> {
        self.locations_of(stack).iter().flat_map(|&index| &self.locations[index as usize].scopes)
    }
}
