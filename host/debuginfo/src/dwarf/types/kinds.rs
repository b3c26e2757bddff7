//! A type as the catalog keeps it.

use crate::dwarf::DieId;
use std::sync::OnceLock;

/// A type of one binary. Its value depends on the order in which threads asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeId(pub(super) u32);

impl TypeId {
    /// `void`, and whatever cannot be read.
    pub(super) const VOID: Self = Self(0);
}

pub struct Type {
    pub size: u64,
    pub(super) kind: Kind,
    pub(super) die: Option<DieId>,
    /// The same for one type's copies in several units.
    pub fingerprint: u64,
}

pub(super) enum Kind {
    Unknown,
    Scalar,
    Pointer(Link),
    /// The link is to the type of its result.
    Function(Link),
    /// The count is `None` if it is not stated.
    Array {
        element: TypeId,
        count: Option<u64>,
    },
    /// The members are in the order of their offsets.
    Record {
        members: Vec<Member>,
        /// Whether it is a union, or has the variants of a Rust enum.
        overlaps: bool,
        /// The typedef that names it, if it has no name of its own.
        alias: Option<DieId>,
    },
}

pub(super) struct Member {
    pub die: DieId,
    pub offset: u64,
    pub link: Link,
    pub is_base: bool,
    /// A bitfield's first bit within the byte at `offset`, and its width.
    pub bits: Option<(u64, u64)>,
}

/// A reference to a type, which is followed on first use.
#[derive(Default)]
pub(super) struct Link {
    pub die: Option<DieId>,
    pub followed: OnceLock<TypeId>,
}

impl Link {
    pub fn new(die: Option<DieId>) -> Self {
        Self { die, followed: OnceLock::new() }
    }
}

impl Type {
    pub fn is_aggregate(&self) -> bool {
        matches!(self.kind, Kind::Record { .. } | Kind::Array { .. })
    }
}

impl Member {
    /// The bytes that a bitfield touches.
    pub fn bitfield_size(&self) -> Option<u64> {
        self.bits.map(|(first, width)| first.saturating_add(width).div_ceil(8))
    }
}
