//! Data-type profiling: which type and field each sampled instruction accessed.
//!
//! Samples are counted by instruction first. Then each function that has some is decoded by its
//! plugin and followed by the `tracker`, once, with what DWARF says of its variables.

mod attribute;
mod binary;
mod collect;
mod fields;
mod linkage;
mod module;
mod namer;
mod selection;
mod tracker;

pub use fields::accessed_fields;
pub use selection::Selection;
pub use xunwind_debuginfo::dwarf::types::{LayoutMember, TypeLayout};

use crate::pipeline::{Analysis, Summary};
use crate::profile::{FrameFilter, UnsampledWeight};
use attribute::Attribution;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use xunwind_engine::symbols::SourceLine;

/// The instruction that bears a sample's cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Charge {
    /// The one at the sampled address.
    #[default]
    Sampled,
    /// The one that ran just before it.
    Previous,
}

/// Why an instruction has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    NoMemoryAccess,
    UnknownPrevious,
    SavedRegister,
    BinaryMissing,
    NoDecoder,
    NoDebugInfo,
    UnnamedStackSlot,
    UnnamedGlobal,
    UntypedPointer,
    UntracedPointer,
    OutsideType,
    TooComplex,
    Unsampled,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::NoMemoryAccess => "no memory access",
            Self::UnknownPrevious => "previous instruction unknown",
            Self::SavedRegister => "saved register",
            Self::BinaryMissing => "binary missing",
            Self::NoDecoder => "not decoded",
            Self::NoDebugInfo => "no debug information",
            Self::UnnamedStackSlot => "stack slot of no variable",
            Self::UnnamedGlobal => "static data of no variable",
            Self::UntypedPointer => "pointer to void or bytes",
            Self::UntracedPointer => "pointer of unknown type",
            Self::OutsideType => "offset on no field",
            Self::TooComplex => "function too complex",
            Self::Unsampled => "unsampled",
        }
    }
}

/// How the instruction reaches the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Storage {
    Stack,
    Global,
    ThreadLocal,
    /// Through a pointer, which may lead anywhere.
    Indirect,
}

impl Storage {
    pub fn text(self) -> &'static str {
        match self {
            Self::Stack => "stack",
            Self::Global => "global",
            Self::ThreadLocal => "thread-local",
            Self::Indirect => "pointer",
        }
    }
}

/// A type, as it is known across units and binaries.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TypeName {
    pub name: Arc<str>,
    pub size: u64,
    /// A struct, a class or a union. A scalar behind a pointer may be a field of any of those.
    pub has_fields: bool,
    /// Tells apart two types of one name and size.
    fingerprint: u64,
}

/// A field of a type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The outermost type that is no array.
    pub owner: TypeName,
    /// An unknown index counts as 0.
    pub offset: u64,
    /// Such as `a.b[].c`. Members that overlap are joined by `|`. Empty for a scalar.
    pub field: String,
    pub storage: Storage,
}

/// Such as `struct node.at.y`, or `double`.
impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dot = if self.field.is_empty() { "" } else { "." };
        write!(out, "{}{dot}{}", self.owner.name, self.field)
    }
}

/// An instruction and what it accessed. Sampled data addresses may give one several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Access {
    /// As recorded.
    pub module: Arc<str>,
    /// As the binary states it; without a binary, the offset in the module.
    pub address: u64,
    pub function: Option<Arc<str>>,
    /// Only for the functions that were selected.
    pub line: Option<SourceLine>,
    pub loads: bool,
    pub stores: bool,
    pub place: Result<Place, Reason>,
}

impl Access {
    fn unresolved(module: &Arc<str>, address: u64, reason: Reason) -> Self {
        let (module, place) = (module.clone(), Err(reason));
        Self { module, address, function: None, line: None, loads: false, stores: false, place }
    }

    fn is_of_memory(&self) -> bool {
        self.loads || self.stores
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub samples: u64,
    pub period: u64,
    /// What the hardware measured, such as the latency of loads.
    pub measured: u64,
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.period = self.period.saturating_add(other.period);
        self.measured = self.measured.saturating_add(other.measured);
    }
}

/// The samples of one event.
#[derive(Debug, Default)]
pub struct EventAccesses {
    pub name: String,
    pub charge: Charge,
    /// The cost of all its samples, selected or not.
    pub total: Cost,
    pub accesses: BTreeMap<Access, Cost>,
}

impl EventAccesses {
    /// The measured weight where the event has one, else the period.
    pub fn weight(&self, cost: &Cost) -> u64 {
        if self.total.measured > 0 { cost.measured } else { cost.period }
    }
}

/// What the samples of some recordings accessed.
#[derive(Debug, Default)]
pub struct TypeProfile {
    pub selection: Selection,
    /// How the samples of events that are not precise are charged.
    imprecise: Charge,
    pub events: Vec<EventAccesses>,
    /// The layouts of the types that were selected.
    pub layouts: BTreeMap<TypeName, TypeLayout>,
}

impl TypeProfile {
    /// `imprecise` says how the samples of events that are not precise are charged.
    pub fn new(selection: Selection, imprecise: Charge) -> Self {
        Self { selection, imprecise, ..Self::default() }
    }

    /// Adds a recording. The analysis must have been opened with `Detail::Variables`.
    pub fn add(&mut self, analysis: &Analysis, filter: &FrameFilter) -> std::io::Result<Summary> {
        let (samples, summary) = collect::samples(analysis, filter)?;
        let imprecise = self.imprecise;
        let charge_of = |event: u16| {
            if analysis.events[usize::from(event)].is_precise { Charge::Sampled } else { imprecise }
        };
        let keys = samples.keys().map(|&key| (key, charge_of(key.event)));
        let attributed = Attribution::new(&analysis.engine, keys, &self.selection);
        let mut numbers: Vec<_> = samples.keys().map(|key| key.event).collect();
        numbers.sort_unstable();
        numbers.dedup();
        for number in numbers {
            let (name, charge) = (&analysis.events[usize::from(number)].name, charge_of(number));
            let event = event_named(&mut self.events, name, charge);
            let mut weight = UnsampledWeight::default();
            for (key, &cost) in samples.iter().filter(|(key, _)| key.event == number) {
                weight.add(key.unsampled, cost.period);
                event.total += cost;
                if let Some(access) = attributed.access(key, charge) {
                    *event.accesses.entry(access).or_default() += cost;
                }
            }
            if let Some(warning) = weight.warning(&[&analysis.name]) {
                analysis.engine.warnings().add(warning);
            }
            let sampled: BTreeSet<_> = event
                .accesses
                .keys()
                .map(|access| (access.module.clone(), access.address))
                .collect();
            let unsampled = attributed
                .listed()
                .filter(|access| !sampled.contains(&(access.module.clone(), access.address)));
            event.accesses.extend(unsampled.map(|access| (access.clone(), Cost::default())));
        }
        self.layouts.extend(attributed.layouts);
        Ok(summary)
    }
}

/// The event of an earlier recording that has this name and charge, or else a new one.
fn event_named<'a>(
    events: &'a mut Vec<EventAccesses>,
    name: &str,
    charge: Charge,
) -> &'a mut EventAccesses {
    let known = events.iter().position(|event| event.name == name && event.charge == charge);
    let index = known.unwrap_or(events.len());
    if known.is_none() {
        events.push(EventAccesses { name: name.into(), charge, ..EventAccesses::default() });
    }
    &mut events[index]
}
