//! Spelling types and fields as their language does.

use super::catalog::{Catalog, dimension};
use super::entries::{Die, Entry};
use super::kinds::{Kind, Member, TypeId};
use gimli::constants as dw;
use xunwind_model::text::printable;

/// How many pointers, arrays and qualifiers are spelled out.
const MAX_LAYERS: usize = 12;

impl<'a> Catalog<'a> {
    /// Such as `struct account`, `class geo::Circle` or `long int`.
    pub fn name(&self, id: TypeId) -> String {
        let found = self.get(id);
        match found.kind {
            Kind::Record { alias: Some(alias), .. } => self.spell(Some(alias), 0),
            _ => self.spell(found.die, 0),
        }
    }

    /// A type as it is declared, typedefs included.
    pub(super) fn spell(&self, die: Option<Die>, layers: usize) -> String {
        let Some(entry) = die.and_then(|die| self.entries.get(die)).filter(|_| layers < MAX_LAYERS)
        else {
            return if die.is_none() { "void" } else { "?" }.into();
        };
        let target = || self.spell(entry.reference(dw::DW_AT_type), layers + 1);
        let suffixed = |mark| {
            let target = target();
            if target.ends_with('*') { target + mark } else { format!("{target} {mark}") }
        };
        let keyword = match entry.tag() {
            _ if entry.has(dw::DW_AT_signature) => {
                return self.spell(entry.reference(dw::DW_AT_signature), layers + 1);
            }
            dw::DW_TAG_structure_type
                if self
                    .entries
                    .children(&entry)
                    .any(|child| child.tag() == dw::DW_TAG_variant_part) =>
            {
                "enum "
            }
            dw::DW_TAG_structure_type => "struct ",
            dw::DW_TAG_class_type => "class ",
            dw::DW_TAG_union_type => "union ",
            dw::DW_TAG_enumeration_type => "enum ",
            _ if entry.name().is_some() => "",
            dw::DW_TAG_pointer_type => return suffixed("*"),
            dw::DW_TAG_reference_type => return suffixed("&"),
            dw::DW_TAG_rvalue_reference_type => return suffixed("&&"),
            dw::DW_TAG_subroutine_type => return suffixed("()"),
            dw::DW_TAG_array_type => {
                let counts = self.entries.children(&entry).map(|range| dimension(&range));
                let brackets =
                    counts.map(|count| count.map_or("[]".into(), |count| format!("[{count}]")));
                return brackets.fold(target(), |name, brackets| name + &brackets);
            }
            _ => return target(),
        };
        match entry.name() {
            Some(_) => format!("{keyword}{}", self.qualified_name(&entry)),
            None => {
                let mut names =
                    self.entries.children(&entry).filter_map(|child| child.name()).map(printable);
                let first: Vec<_> = names.by_ref().take(3).collect();
                format!(
                    "{keyword}{{{}{}}}",
                    first.join(", "),
                    if names.next().is_some() { ", ..." } else { "" }
                )
            }
        }
    }

    /// With the namespaces and classes that it is declared in.
    pub(super) fn qualified_name(&self, entry: &Entry<'a>) -> String {
        let declaration = entry.reference(dw::DW_AT_specification).unwrap_or(entry.die);
        let scopes = if entry.is_c() { Vec::new() } else { self.scopes_around(declaration) };
        let scopes = scopes.into_iter().rev().filter_map(|scope| Some(self.strip(scope)?.0));
        let names = scopes.map(|scope| scope.name()).chain([entry.name()]);
        names.map(|name| printable(name.unwrap_or(b"(anonymous)"))).collect::<Vec<_>>().join("::")
    }

    /// `path.member`, or `path.Base::` for the members of a base class to follow.
    pub(super) fn extend_path(&self, path: &str, member: &Member, id: TypeId) -> String {
        let entry = self.entries.get(member.die);
        let name = |entry: Option<Entry<'a>>| entry?.name().map(printable);
        let name = match member.is_base {
            true => {
                let class = name(self.get(id).die.and_then(|die| self.entries.get(die)))
                    .unwrap_or_default();
                format!("{}::", class.split('<').next().unwrap_or_default()).into()
            }
            false
                if entry.as_ref().is_some_and(|entry| {
                    entry.has(dw::DW_AT_artificial) && entry.name().is_none()
                }) =>
            {
                "(tag)".into()
            }
            false => {
                name(entry.filter(|entry| entry.tag() == dw::DW_TAG_member)).unwrap_or_default()
            }
        };
        // Of a chain of bases, only the one that declares the member is named.
        let path = match member.is_base && path.ends_with("::") {
            true => &path[..path.rfind('.').map_or(0, |dot| dot + 1)],
            false => path,
        };
        let is_joined = path.is_empty() || name.is_empty() || path.ends_with([':', '.']);
        format!("{path}{}{name}", if is_joined { "" } else { "." })
    }
}
