//! A type's members, nested ones included, for showing.

use super::catalog::Catalog;
use super::kinds::{Kind, TypeId};
use gimli::constants as dw;

/// The most members that are listed, and how deeply they are nested.
const MAX_MEMBERS: usize = 5000;
const MAX_NESTING: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeLayout {
    pub size: u64,
    /// Each is followed by its own members. An array stands for its first element.
    pub members: Vec<LayoutMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayoutMember {
    pub depth: usize,
    /// From the start of the outermost type.
    pub offset: u64,
    pub size: u64,
    /// A bitfield's first bit within the byte at `offset`, and its width.
    pub bits: Option<(u64, u64)>,
    pub type_name: String,
    /// Empty for a base class and for an anonymous member.
    pub name: String,
    /// As in `Field::path`, with every index left out.
    pub path: String,
    pub is_base: bool,
    /// The unused bytes that follow it in its parent.
    pub hole: u64,
    /// Where those bytes start.
    pub hole_offset: u64,
}

impl Catalog<'_> {
    pub fn layout(&self, id: TypeId) -> TypeLayout {
        let mut members = Vec::new();
        self.list_members(id, 0, "", 0, &mut members);
        TypeLayout { size: self.get(id).size, members }
    }

    fn has_virtual_base(&self, class: TypeId) -> bool {
        let mut pending = Vec::from_iter(self.get(class).die);
        for _ in 0..MAX_MEMBERS {
            let Some((class, _)) = pending.pop().and_then(|die| self.strip(die)) else { break };
            for base in class.children().filter(|child| child.tag() == dw::DW_TAG_inheritance) {
                if base.has(dw::DW_AT_virtuality) {
                    return true;
                }
                pending.extend(base.reference(dw::DW_AT_type));
            }
        }
        false
    }

    fn list_members(
        &self,
        parent: TypeId,
        start: u64,
        path: &str,
        depth: usize,
        list: &mut Vec<LayoutMember>,
    ) {
        let Kind::Record { members, .. } = &self.get(parent).kind else { return };
        if depth >= MAX_NESTING {
            return;
        }
        // Virtual bases follow the members, so those bytes are no padding.
        let end = if self.has_virtual_base(parent) { 0 } else { self.get(parent).size };
        let mut used_to = 0;
        for (n, member) in members.iter().enumerate() {
            if list.len() >= MAX_MEMBERS {
                return;
            }
            let id = self.follow(&member.link);
            let size = member.bitfield_size().unwrap_or(self.get(id).size);
            used_to = used_to.max(member.offset.saturating_add(size));
            let (mut path, mut element) = (self.extend_path(path, member, id), id);
            while let Kind::Array { element: inner, .. } = self.get(element).kind {
                (path, element) = (path + "[]", inner);
            }
            let offset = start.saturating_add(member.offset);
            list.push(LayoutMember {
                depth,
                offset,
                size,
                bits: member.bits,
                type_name: self.spell(member.link.die, 0),
                name: if member.is_base { String::new() } else { self.extend_path("", member, id) },
                path: path.clone(),
                is_base: member.is_base,
                hole: members.get(n + 1).map_or(end, |next| next.offset).saturating_sub(used_to),
                hole_offset: start.saturating_add(used_to),
            });
            self.list_members(element, offset, &path, depth + 1, list);
        }
    }
}
