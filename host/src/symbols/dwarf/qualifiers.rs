//! The namespaces, classes and functions around a function that has no linkage name.
//!
//! GCC gives none to lambdas and to what lies in an anonymous namespace, and a bare `operator()`
//! would stand for all of them.

use super::scopes::{MAX_DEPTH, Scope, is_record};
use super::{EntryId, Index};
use gimli::constants as dw;

/// One part of a qualified name.
pub enum Qualifier<'a> {
    /// A linkage name stands for all the parts before it too.
    Name(&'a [u8]),
    AnonymousNamespace,
    /// A class without a name, with its rank from 1 among those in its scope.
    Unnamed(usize),
}

impl<'a> Index<'a> {
    /// What qualifies the name of the function that `declaration` declares, innermost first.
    pub fn qualifiers(&self, declaration: EntryId) -> Vec<Qualifier<'a>> {
        let (mut found, mut next) = (Vec::new(), Some(declaration));
        while let Some(inner) = next.filter(|_| found.len() < MAX_DEPTH) {
            let Some((qualifier, outer)) = self.qualifier_around(inner) else { break };
            found.push(qualifier);
            next = outer;
        }
        found
    }

    /// Also gives the entry whose scopes come next.
    fn qualifier_around(&self, (id, inner): EntryId) -> Option<(Qualifier<'a>, Option<EntryId>)> {
        let (unit, scopes) = (self.unit(id)?, &self.functions(id)?.scopes);
        let scope = scopes.around(inner)?;
        let entry = unit.entry(scope.start).ok()?;
        if entry.tag() == dw::DW_TAG_subprogram {
            let identity = self.identify((id, scope.start));
            return Some((Qualifier::Name(identity.name?), identity.unqualified));
        }
        let name = entry.attr_value(dw::DW_AT_name).and_then(|name| unit.attr_string(name).ok());
        let qualifier = match name {
            Some(name) => Qualifier::Name(name.slice()),
            None if entry.tag() == dw::DW_TAG_namespace => Qualifier::AnonymousNamespace,
            None => {
                // Unlike a line number, a rank mostly stays the same in the next build.
                let position = |scope: &Scope| {
                    let entry = unit.entry(scope.start).ok()?;
                    let number =
                        |name| entry.attr(name).and_then(|attribute| attribute.udata_value());
                    (is_record(entry.tag()) && entry.attr(dw::DW_AT_name).is_none()).then(|| {
                        (number(dw::DW_AT_decl_line), number(dw::DW_AT_decl_column), scope.start)
                    })
                };
                let own = position(scope)?;
                Qualifier::Unnamed(
                    scopes
                        .siblings(scope)
                        .filter_map(position)
                        .filter(|other| *other <= own)
                        .count(),
                )
            }
        };
        Some((qualifier, Some((id, scope.start))))
    }
}
