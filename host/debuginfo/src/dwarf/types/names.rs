//! Spelling types and fields as their language does.

use super::catalog::{Catalog, dimension};
use super::kinds::{Kind, Member, TypeId};
use crate::dwarf::{Die, DieId};
use gimli::constants as dw;
use std::borrow::Cow;
use xunwind_model::text::printable;

/// Stands for the name of a scope that has none.
pub(super) const ANONYMOUS: &[u8] = b"(anonymous)";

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
    pub(super) fn spell(&self, die: Option<DieId>, layers: usize) -> String {
        let Some(entry) =
            die.and_then(|die| self.debug_info.die(die)).filter(|_| layers < MAX_LAYERS)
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
            dw::DW_TAG_structure_type if is_rust_enum(&entry) => "enum ",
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
                let mut name = target();
                for range in entry.children() {
                    match dimension(&range) {
                        Some(count) => name += &format!("[{count}]"),
                        None => name += "[]",
                    }
                }
                return name;
            }
            _ => return target(),
        };
        if entry.name().is_some() {
            return format!("{keyword}{}", self.qualified_name(&entry));
        }
        // A type without a name is shown by its first members.
        let mut names = entry.children().filter_map(|child| child.name()).map(printable);
        let first: Vec<_> = names.by_ref().take(3).collect();
        let more = if names.next().is_some() { ", ..." } else { "" };
        format!("{keyword}{{{}{more}}}", first.join(", "))
    }

    /// With the namespaces and classes that it is declared in.
    pub(super) fn qualified_name(&self, entry: &Die<'a>) -> String {
        let declaration = entry.reference(dw::DW_AT_specification).unwrap_or(entry.id);
        let scopes = if entry.is_c() { Vec::new() } else { self.scopes_around(declaration) };
        let scopes = scopes.into_iter().rev().filter_map(|scope| Some(self.strip(scope)?.0));
        let names = scopes.map(|scope| scope.name()).chain([entry.name()]);
        names.map(|name| printable(name.unwrap_or(ANONYMOUS))).collect::<Vec<_>>().join("::")
    }

    /// `path.member`, or `path.Base::` for the members of a base class to follow.
    pub(super) fn extend_path(&self, path: &str, member: &Member, id: TypeId) -> String {
        let name = if member.is_base { self.base_prefix(id) } else { self.member_name(member) };
        // Of a chain of bases, only the one that declares the member is named.
        let follows_base = member.is_base && path.ends_with("::");
        let path =
            if follows_base { &path[..path.rfind('.').map_or(0, |dot| dot + 1)] } else { path };
        let is_joined = path.is_empty() || name.is_empty() || path.ends_with([':', '.']);
        format!("{path}{}{name}", if is_joined { "" } else { "." })
    }

    /// `Base::`, without the arguments of a template.
    fn base_prefix(&self, base: TypeId) -> Cow<'a, str> {
        let name = self.get(base).die.and_then(|die| self.debug_info.die(die)?.name());
        let name = printable(name.unwrap_or_default());
        format!("{}::", name.split('<').next().unwrap_or_default()).into()
    }

    /// Empty for an anonymous member.
    fn member_name(&self, member: &Member) -> Cow<'a, str> {
        let Some(entry) = self.debug_info.die(member.die) else { return "".into() };
        match entry.name() {
            // This is the discriminant of a Rust enum.
            None if entry.has(dw::DW_AT_artificial) => "(tag)".into(),
            Some(name) if entry.tag() == dw::DW_TAG_member => printable(name),
            _ => "".into(),
        }
    }
}

fn is_rust_enum(record: &Die<'_>) -> bool {
    record.children().any(|child| child.tag() == dw::DW_TAG_variant_part)
}
