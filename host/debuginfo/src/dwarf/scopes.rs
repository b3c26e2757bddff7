//! Which of a unit's namespaces, classes and functions lie inside which.

use super::die::is_record;
use super::walk::Step;
use gimli::{DwTag, UnitOffset, constants as dw};

/// Real scopes nest a dozen deep or so.
pub const MAX_DEPTH: usize = 64;

/// A unit's entries whose names qualify those of their children.
#[derive(Default)]
pub struct Scopes {
    /// By offset.
    all: Vec<Scope>,
    /// Those whose children the walk is among, outermost first.
    open: Vec<OpenScope>,
}

pub struct Scope {
    pub tag: DwTag,
    /// The offset of its own entry.
    pub start: UnitOffset,
    /// The offset of the first entry after its children.
    end: UnitOffset,
    parent: Option<u32>,
}

struct OpenScope {
    depth: isize,
    index: u32,
}

impl Scopes {
    /// Call it for each step of a walk through the unit.
    #[inline]
    pub fn note(&mut self, step: Step<'_>) {
        while let Some(ended) = self.open.pop_if(|scope| scope.depth >= step.depth) {
            self.all[ended.index as usize].end = step.offset;
        }
        let tag = step.tag();
        let is_scope =
            is_record(tag) || matches!(tag, dw::DW_TAG_namespace | dw::DW_TAG_subprogram);
        if is_scope && step.has_children() {
            let parent = self.open.last().map(|scope| scope.index);
            self.open.push(OpenScope { depth: step.depth, index: self.all.len() as u32 });
            self.all.push(Scope { tag, start: step.offset, end: UnitOffset(usize::MAX), parent });
        }
    }

    /// The scopes that hold an entry, innermost first.
    pub fn around(&self, entry: UnitOffset) -> impl Iterator<Item = &Scope> {
        let before = self.all[..self.all.partition_point(|scope| scope.start < entry)].last();
        let outwards =
            std::iter::successors(before, |inner| Some(&self.all[inner.parent? as usize]));
        outwards.take(MAX_DEPTH).filter(move |scope| entry < scope.end)
    }

    /// The scopes that have the same parent as `scope`, including itself.
    pub fn siblings(&self, scope: &Scope) -> impl Iterator<Item = &Scope> {
        let first = scope.parent.map_or(0, |parent| parent as usize + 1);
        let next = |sibling: &&Scope| {
            self.all.get(self.all.partition_point(|next| next.start < sibling.end))
        };
        std::iter::successors(self.all.get(first), next)
            .take_while(|sibling| sibling.parent == scope.parent)
    }
}
