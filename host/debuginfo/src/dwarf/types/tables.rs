//! The variables and records that a scan of a unit finds.

use super::kinds::Link;
use crate::dwarf::DieId;
use crate::dwarf::UnitId;
use crate::dwarf::scopes::Scopes;
use foldhash::{HashMap, HashSet};
use std::sync::OnceLock;

/// Where a variable's address counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Space {
    File,
    ThreadBlock,
}

/// The address of a global or thread-local variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub space: Space,
    pub address: u64,
}

/// A global or thread-local variable, or a piece that a compiler has split off one.
pub(super) struct Variable {
    pub place: Place,
    /// Where the piece lies in the variable.
    pub position: u64,
    /// `None` for the whole variable.
    pub size: Option<u64>,
    pub die: DieId,
    pub link: OnceLock<Link>,
}

#[derive(Default)]
pub(super) struct UnitIndex<'a> {
    /// By place.
    pub variables: Vec<Variable>,
    /// Variables that are defined elsewhere, by the hashes of their symbols' names.
    pub declared: HashMap<u64, DieId>,
    /// The definitions of structs, classes and unions, with the hashes of their names.
    pub records: Vec<(u64, DieId)>,
    pub scopes: Scopes,
    /// The units that hold the rest of its entries.
    pub imports: Vec<UnitId>,
    pub parts: OnceLock<Parts<'a>>,
}

/// What a unit's structs are made of.
#[derive(Default)]
pub(super) struct Parts<'a> {
    /// The names of the types that are part of another.
    pub embedded: HashSet<&'a [u8]>,
    /// For each C struct, a hash of the names of its first member, of its first two, and so on up
    /// to all but the last.
    pub prefixes: HashSet<u64>,
}
