//! What is kept of the units that have been scanned.

use super::entries::Die;
use super::kinds::Link;
use crate::symbols::dwarf::UnitId;
use foldhash::{HashMap, HashSet};
use gimli::UnitOffset;
use std::sync::OnceLock;
use xunwind_model::memo::Memo;

/// Where a variable's address counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Space {
    File,
    ThreadBlock,
}

/// A global or thread-local variable, or a piece that a compiler has split off one.
pub(super) struct Variable {
    pub place: (Space, u64),
    pub position: u64,
    pub size: Option<u64>,
    pub die: Die,
    pub link: OnceLock<Link>,
}

/// A namespace or a type, and the entries up to `end` that are declared in it.
pub(super) struct Scope {
    pub die: Die,
    pub end: UnitOffset,
    pub parent: Option<usize>,
}

#[derive(Default)]
pub(super) struct UnitIndex<'a> {
    /// By place.
    pub variables: Vec<Variable>,
    /// Variables that are defined elsewhere, by their symbols' names.
    pub declared: HashMap<&'a [u8], Die>,
    pub records: Vec<(&'a [u8], Die)>,
    /// By start.
    pub scopes: Vec<Scope>,
    /// The units that hold the rest of its entries.
    pub imports: Vec<UnitId>,
    pub parts: OnceLock<Parts<'a>>,
}

/// What a unit's structs are made of.
#[derive(Default)]
pub(super) struct Parts<'a> {
    /// The names of the types that are part of another.
    pub embedded: HashSet<&'a [u8]>,
    /// Each run of names that a struct's members start with and go on from, hashed.
    pub heads: HashSet<u64>,
}

#[derive(Default)]
pub(super) struct WholeIndex<'a> {
    /// Each variable's place, and its unit.
    pub variables: Vec<((Space, u64), UnitId)>,
    pub records: HashMap<&'a [u8], Vec<Die>>,
}

#[derive(Default)]
pub(super) struct Index<'a> {
    pub units: Memo<UnitId, UnitIndex<'a>>,
    pub whole: OnceLock<WholeIndex<'a>>,
}
