//! The namespaces, classes and functions around a function that has no linkage name.
//!
//! GCC gives none to lambdas and to what lies in an anonymous namespace, and a bare `operator()`
//! would stand for all of them.

use super::{Index, UnitId};
use gimli::{DwTag, UnitOffset, constants as dw};

/// Real scopes nest a dozen deep or so.
const MAX_DEPTH: usize = 64;

/// A unit's entries that lend their names to those inside, by offset.
#[derive(Default)]
pub struct Scopes {
    all: Vec<Scope>,
    /// Those that the scan is in, with their depths.
    open: Vec<(isize, u32)>,
}

struct Scope {
    start: UnitOffset,
    end: UnitOffset,
    parent: Option<u32>,
}

/// One part of a qualified name.
pub enum Qualifier<'a> {
    /// A linkage name stands for all the parts before it too.
    Name(&'a [u8]),
    AnonymousNamespace,
    /// A class without a name, with its rank from 1 among those in its scope.
    Unnamed(usize),
}

impl Scopes {
    /// Call it for each entry in turn. `tag` is `None` for one without children.
    #[inline]
    pub fn note(&mut self, offset: UnitOffset, depth: isize, tag: Option<DwTag>) {
        while let Some((_, ended)) = self.open.pop_if(|(opened_at, _)| *opened_at >= depth) {
            self.all[ended as usize].end = offset;
        }
        if tag.is_some_and(|tag| {
            is_class(tag) || matches!(tag, dw::DW_TAG_namespace | dw::DW_TAG_subprogram)
        }) {
            let parent = self.open.last().map(|(_, index)| *index);
            self.open.push((depth, self.all.len() as u32));
            self.all.push(Scope { start: offset, end: UnitOffset(usize::MAX), parent });
        }
    }

    /// The scope that directly holds an entry.
    fn around(&self, entry: UnitOffset) -> Option<&Scope> {
        let before = self.all[..self.all.partition_point(|scope| scope.start < entry)].last();
        let outwards = std::iter::successors(before, |it| Some(&self.all[it.parent? as usize]));
        outwards.take(MAX_DEPTH).find(|scope| entry < scope.end)
    }

    /// The scopes directly in the one that holds `scope`, which is among them.
    fn beside(&self, scope: &Scope) -> impl Iterator<Item = &Scope> {
        let first = scope.parent.map_or(0, |parent| parent as usize + 1);
        let next = |it: &&Scope| self.all.get(self.all.partition_point(|next| next.start < it.end));
        std::iter::successors(self.all.get(first), next).take_while(|it| it.parent == scope.parent)
    }
}

fn is_class(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

impl<'a> Index<'a> {
    /// What qualifies the name of the function that `declaration` declares, innermost first.
    pub fn qualifiers(&self, declaration: (UnitId, UnitOffset)) -> Vec<Qualifier<'a>> {
        let (mut found, mut next) = (Vec::new(), Some(declaration));
        while let Some(inner) = next.filter(|_| found.len() < MAX_DEPTH) {
            let Some((qualifier, outer)) = self.qualifier_around(inner) else { break };
            found.push(qualifier);
            next = outer;
        }
        found
    }

    /// Also gives the entry whose scopes come next.
    fn qualifier_around(
        &self,
        (id, inner): (UnitId, UnitOffset),
    ) -> Option<(Qualifier<'a>, Option<(UnitId, UnitOffset)>)> {
        let (unit, scopes) = (self.unit(id)?, &self.functions(id)?.scopes);
        let scope = scopes.around(inner)?;
        let entry = unit.entry(scope.start).ok()?;
        if entry.tag() == dw::DW_TAG_subprogram {
            let identity = self.identify((id, scope.start));
            return Some((Qualifier::Name(identity.name?), identity.unqualified));
        }
        let name = entry.attr_value(dw::DW_AT_name).and_then(|it| unit.attr_string(it).ok());
        let qualifier = match name {
            Some(name) => Qualifier::Name(name.slice()),
            None if entry.tag() == dw::DW_TAG_namespace => Qualifier::AnonymousNamespace,
            None => {
                // Unlike a line number, a rank mostly stays the same in the next build.
                let position = |scope: &Scope| {
                    let entry = unit.entry(scope.start).ok()?;
                    let number = |name| entry.attr(name).and_then(|it| it.udata_value());
                    (is_class(entry.tag()) && entry.attr(dw::DW_AT_name).is_none()).then(|| {
                        (number(dw::DW_AT_decl_line), number(dw::DW_AT_decl_column), scope.start)
                    })
                };
                let own = position(scope)?;
                Qualifier::Unnamed(
                    scopes.beside(scope).filter_map(position).filter(|it| *it <= own).count(),
                )
            }
        };
        Some((qualifier, Some((id, scope.start))))
    }
}
