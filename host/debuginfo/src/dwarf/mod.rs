//! DWARF debug information, read one unit and one function at a time, as addresses ask for them.
//!
//! A [`DebugInfo`] holds the opened units of one binary, which all threads and all uses share. A
//! [`Die`] is one debugging information entry, in whichever unit or file it lies. Everything else is
//! built on those two: functions, inlined calls and call sites, source lines, the
//! [locations](location) of variables, their [values](variables), and [`types`].
//!
//! The `addr2line` crate cannot share its index between threads, nor leave the line tables closed
//! until lines are wanted, so the lookups are built here on gimli.

mod call_sites;
mod debug_info;
mod die;
mod files;
mod functions;
mod header;
mod identity;
mod inlined;
mod lines;
pub mod location;
pub mod object;
mod qualifiers;
mod ranges;
mod scopes;
mod split;
pub mod types;
mod unit_scan;
mod units;
pub mod variables;
mod walk;

pub use crate::chunks::Reader;
pub use call_sites::{CallSite, CallSites, Definition};
pub use debug_info::DebugInfo;
pub use die::{Die, DieId, FunctionCode};
pub use files::{Detail, Files, SplitFileFinder};
pub use identity::Identity;
pub use inlined::{InlinedCall, SourcePosition};
pub use lines::Line;
pub use qualifiers::Qualifier;
pub use units::UnitId;

/// An opened unit, with the sections that it refers to.
pub type UnitRef<'a> = gimli::UnitRef<'a, Reader<'a>>;
