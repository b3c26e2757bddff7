//! Which of a unit's namespaces, classes and functions lie inside which.

use super::die::is_record;
use super::walk::Step;
use gimli::{DwTag, UnitOffset, constants as dw};
use xunwind_model::wire::Cursor;

/// Real scopes nest a dozen deep or so.
pub const MAX_DEPTH: usize = 64;

/// A unit's entries whose names qualify those of their children.
#[derive(Default)]
pub struct Scopes {
    /// By offset.
    all: Vec<Scope>,
    /// Those whose children the walk is among, outermost first.
    open: Vec<OpenScope>,
    /// Whether a scope is dropped at its end, unless it is needed.
    is_selective: bool,
    /// Whether functions are left out. Most scopes are the declarations of methods.
    skips_functions: bool,
    /// How many of `all` are needed, or lie around one that is.
    needed: usize,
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
    /// Scopes of which only those stay that [`Self::keep_open`] asks for.
    pub fn selective() -> Self {
        Self { is_selective: true, ..Self::default() }
    }

    pub fn without_functions() -> Self {
        Self { skips_functions: true, ..Self::default() }
    }

    /// Keeps the scopes around the last step, and that which it has begun.
    pub fn keep_open(&mut self) {
        self.needed = self.all.len();
    }

    /// Call it for each step of a walk through the unit.
    #[inline]
    pub fn note(&mut self, step: Step<'_>) {
        while let Some(ended) = self.open.pop_if(|scope| scope.depth >= step.depth) {
            self.all[ended.index as usize].end = step.offset;
            if self.is_selective {
                self.all.truncate(self.needed.max(ended.index as usize));
            }
        }
        let tag = step.tag();
        let is_scope = is_record(tag)
            || tag == dw::DW_TAG_namespace
            || (tag == dw::DW_TAG_subprogram && !self.skips_functions);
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

    pub fn write(&self, bytes: &mut Vec<u8>) {
        for Scope { tag, start, end, parent } in &self.all {
            bytes.extend(tag.0.to_le_bytes());
            bytes.extend([start, end].map(|offset| (offset.0 as u32).to_le_bytes()).as_flattened());
            bytes.extend(parent.map_or(0, |parent| parent + 1).to_le_bytes());
        }
    }

    /// The inverse of [`Self::write`], for a unit of less than 4 GiB.
    pub fn parse(mut input: Cursor<'_>) -> Option<Self> {
        let mut all = Vec::new();
        while let Some(tag) = input.u16() {
            let [start, end] = [input.u32()?, input.u32()?].map(|at| UnitOffset(at as usize));
            let parent = input.u32()?.checked_sub(1);
            if start >= end || parent.is_some_and(|parent| parent as usize >= all.len()) {
                return None;
            }
            all.push(Scope { tag: DwTag(tag), start, end, parent });
        }
        Some(Self { all, ..Self::default() })
    }
}
