//! The namespaces, classes and functions around a function that has no linkage name.
//!
//! GCC gives none to lambdas and to what lies in an anonymous namespace, and a bare `operator()`
//! would stand for all of them.

use super::die::is_record;
use super::scopes::{MAX_DEPTH, Scope, Scopes};
use super::{DebugInfo, DieId, UnitId};
use gimli::constants as dw;

/// One part of a qualified name.
pub enum Qualifier<'a> {
    /// A linkage name stands for all the parts before it too.
    Name(&'a [u8]),
    AnonymousNamespace,
    /// A class without a name, with its rank from 1 among those in its scope.
    Unnamed(usize),
}

impl DebugInfo {
    /// What qualifies the name of the function that `declaration` declares, innermost first.
    pub fn qualifiers(&self, declaration: DieId) -> Vec<Qualifier<'_>> {
        // The scopes around a linkage name are not kept, even if it cannot be read.
        let is_kept = self.die(declaration).is_some_and(|die| !die.has(dw::DW_AT_linkage_name));
        let (mut found, mut next) = (Vec::new(), is_kept.then_some(declaration));
        while found.len() < MAX_DEPTH
            && let Some(inner) = next
            && let Some((qualifier, outer)) = self.qualifier_around(inner)
        {
            found.push(qualifier);
            next = outer;
        }
        found
    }

    /// Also gives the entry whose scopes come next.
    fn qualifier_around(&self, inner: DieId) -> Option<(Qualifier<'_>, Option<DieId>)> {
        let scopes = &self.functions(inner.unit)?.scopes;
        let scope = scopes.around(inner.offset).next()?;
        let outer = DieId { offset: scope.start, ..inner };
        if scope.tag == dw::DW_TAG_subprogram {
            let identity = self.identify(outer);
            return Some((Qualifier::Name(identity.name?), identity.unqualified));
        }
        let qualifier = match self.die(outer)?.name() {
            Some(name) => Qualifier::Name(name),
            None if scope.tag == dw::DW_TAG_namespace => Qualifier::AnonymousNamespace,
            None => Qualifier::Unnamed(self.rank_of_unnamed(inner.unit, scopes, scope)?),
        };
        Some((qualifier, Some(outer)))
    }

    /// Unlike a line number, a rank mostly stays the same in the next build.
    fn rank_of_unnamed(&self, unit: UnitId, scopes: &Scopes, class: &Scope) -> Option<usize> {
        let source_order = |scope: &Scope| {
            let entry = self.die(DieId { unit, offset: scope.start })?;
            if !is_record(scope.tag) || entry.has(dw::DW_AT_name) {
                return None;
            }
            let line = entry.number(dw::DW_AT_decl_line);
            Some((line, entry.number(dw::DW_AT_decl_column), scope.start))
        };
        let own = source_order(class)?;
        Some(scopes.siblings(class).filter_map(source_order).filter(|other| *other <= own).count())
    }
}
