//! Which of a unit's namespaces, classes and functions lie inside which.

use gimli::{DwTag, UnitOffset, constants as dw};

/// Real scopes nest a dozen deep or so.
pub const MAX_DEPTH: usize = 64;

/// A unit's entries whose names qualify those of their children, by offset.
#[derive(Default)]
pub struct Scopes {
    all: Vec<Scope>,
    /// Those that the scan is in, with their depths.
    open: Vec<(isize, u32)>,
}

pub struct Scope {
    pub start: UnitOffset,
    end: UnitOffset,
    parent: Option<u32>,
}

impl Scopes {
    /// Call it for each entry in turn. `tag` is `None` for one without children.
    #[inline]
    pub fn note(&mut self, offset: UnitOffset, depth: isize, tag: Option<DwTag>) {
        while let Some((_, ended)) = self.open.pop_if(|(opened_at, _)| *opened_at >= depth) {
            self.all[ended as usize].end = offset;
        }
        if tag.is_some_and(|tag| {
            is_record(tag) || matches!(tag, dw::DW_TAG_namespace | dw::DW_TAG_subprogram)
        }) {
            let parent = self.open.last().map(|(_, index)| *index);
            self.open.push((depth, self.all.len() as u32));
            self.all.push(Scope { start: offset, end: UnitOffset(usize::MAX), parent });
        }
    }

    /// The scope that directly holds an entry.
    pub fn around(&self, entry: UnitOffset) -> Option<&Scope> {
        let before = self.all[..self.all.partition_point(|scope| scope.start < entry)].last();
        let outwards =
            std::iter::successors(before, |inner| Some(&self.all[inner.parent? as usize]));
        outwards.take(MAX_DEPTH).find(|scope| entry < scope.end)
    }

    /// The scopes directly in the one that holds `scope`, which is among them.
    pub fn siblings(&self, scope: &Scope) -> impl Iterator<Item = &Scope> {
        let first = scope.parent.map_or(0, |parent| parent as usize + 1);
        let next = |sibling: &&Scope| {
            self.all.get(self.all.partition_point(|next| next.start < sibling.end))
        };
        std::iter::successors(self.all.get(first), next)
            .take_while(|sibling| sibling.parent == scope.parent)
    }
}

/// Whether it is a struct, a class or a union.
pub fn is_record(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}
