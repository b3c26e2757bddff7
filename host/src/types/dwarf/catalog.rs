//! Types, without their typedefs and qualifiers. Each is read once, and what it refers to only when
//! that is needed.

use super::entries::{Die, Entries, Entry};
use super::kinds::{Kind, Link, Member, Type, TypeId};
use super::tables::Index;
use foldhash::HashMap;
use foldhash::fast::FixedState;
use gimli::constants as dw;
use parking_lot::Mutex;
use std::hash::BuildHasher;

/// How deeply types may nest, and how long a chain of typedefs may be. Only a cycle is deeper.
pub(super) const MAX_DEPTH: usize = 64;

pub struct Catalog<'a> {
    pub entries: Entries<'a>,
    pub(super) index: Index<'a>,
    pub(super) pointer_size: u64,
    types: boxcar::Vec<Type>,
    ids: Mutex<HashMap<Die, TypeId>>,
}

impl<'a> Catalog<'a> {
    pub fn new(entries: Entries<'a>, pointer_size: u8) -> Self {
        let types = boxcar::Vec::new();
        types.push(Type { size: 0, kind: Kind::Unknown, die: None, fingerprint: 0 });
        Self {
            entries,
            index: Index::default(),
            pointer_size: pointer_size.into(),
            types,
            ids: Mutex::default(),
        }
    }

    pub fn get(&self, id: TypeId) -> &Type {
        &self.types[id.0 as usize]
    }

    pub fn same(&self, one: TypeId, other: TypeId) -> bool {
        self.get(one).fingerprint == self.get(other).fingerprint
    }

    /// Whether a pointer to it says nothing of what lies there: `void`, a byte, an empty struct.
    pub fn is_raw(&self, id: TypeId) -> bool {
        let found = self.get(id);
        match &found.kind {
            Kind::Unknown => true,
            Kind::Scalar => found.size <= 1,
            Kind::Record { members, .. } => members.is_empty() || found.size <= 1,
            Kind::Array { element, .. } => self.is_raw(*element),
            Kind::Pointer(_) | Kind::Function(_) => false,
        }
    }

    /// What an array, of any number of dimensions, is made of. Any other type is itself.
    pub fn element(&self, id: TypeId) -> TypeId {
        match self.get(id).kind {
            Kind::Array { element, .. } => self.element(element),
            _ => id,
        }
    }

    /// What a function of this type returns a pointer to.
    pub fn result_pointee(&self, function: TypeId) -> Option<TypeId> {
        let Kind::Function(result) = &self.get(function).kind else { return None };
        self.pointee(self.follow(result))
    }

    pub(super) fn pointee(&self, pointer: TypeId) -> Option<TypeId> {
        let Kind::Pointer(target) = &self.get(pointer).kind else { return None };
        Some(self.follow(target))
    }

    pub(super) fn follow(&self, link: &Link) -> TypeId {
        // No lock is held while reading, because a cycle would come back to it.
        link.followed.get().copied().unwrap_or_else(|| {
            let id = self.read(link.die, 0);
            *link.followed.get_or_init(|| id)
        })
    }

    /// The type of a variable or the result of a function.
    pub(super) fn type_of(&self, entry: &Entry<'a>) -> TypeId {
        self.read(
            self.entries
                .inherited(entry, dw::DW_AT_type)
                .and_then(|owner| owner.reference(dw::DW_AT_type)),
            0,
        )
    }

    /// The entry behind typedefs and qualifiers, and the last typedef on the way.
    pub(super) fn strip(&self, mut die: Die) -> Option<(Entry<'a>, Option<Die>)> {
        let mut alias = None;
        for _ in 0..MAX_DEPTH {
            let entry = self.entries.get(die)?;
            if entry.tag() == dw::DW_TAG_typedef {
                alias = Some(die);
            }
            die = match entry.tag() {
                dw::DW_TAG_typedef
                | dw::DW_TAG_const_type
                | dw::DW_TAG_volatile_type
                | dw::DW_TAG_restrict_type
                | dw::DW_TAG_atomic_type
                | dw::DW_TAG_immutable_type
                | dw::DW_TAG_template_alias => entry.reference(dw::DW_AT_type)?,
                _ if entry.has(dw::DW_AT_signature) => entry.reference(dw::DW_AT_signature)?,
                _ => return Some((entry, alias)),
            };
        }
        None
    }

    fn read(&self, die: Option<Die>, depth: usize) -> TypeId {
        let Some(die) = die.filter(|_| depth < MAX_DEPTH) else { return TypeId::VOID };
        if let Some(&id) = self.ids.lock().get(&die) {
            return id;
        }
        let id = match self.strip(die) {
            None => TypeId::VOID,
            Some((entry, _)) if entry.has(dw::DW_AT_declaration) => {
                self.read(self.definition(&entry), depth + 1)
            }
            // A struct without a name goes by its typedef's, so it is kept under that.
            Some((entry, alias))
                if entry.die == die || entry.name().is_none() && alias == Some(die) =>
            {
                self.build(&entry, alias, depth)
            }
            Some((entry, alias)) => {
                self.read(alias.filter(|_| entry.name().is_none()).or(Some(entry.die)), depth + 1)
            }
        };
        *self.ids.lock().entry(die).or_insert(id)
    }

    fn build(&self, entry: &Entry<'a>, alias: Option<Die>, depth: usize) -> TypeId {
        let target = entry.reference(dw::DW_AT_type);
        let stated_size = entry.number(dw::DW_AT_byte_size);
        let (size, kind, shape) = match entry.tag() {
            dw::DW_TAG_pointer_type
            | dw::DW_TAG_reference_type
            | dw::DW_TAG_rvalue_reference_type => {
                let named = target.and_then(|die| self.strip(die)).and_then(|(target, alias)| {
                    target.name().or_else(|| self.entries.get(alias?)?.name())
                });
                let shape = FixedState::default().hash_one(named);
                return self.add(
                    stated_size.unwrap_or(self.pointer_size),
                    Kind::Pointer(Link::new(target)),
                    entry,
                    shape,
                );
            }
            dw::DW_TAG_array_type => return self.build_array(entry, self.read(target, depth + 1)),
            dw::DW_TAG_subroutine_type => {
                (0, Kind::Function(Link::new(target)), FixedState::default().hash_one(entry.die))
            }
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
                let (mut members, mut overlaps) =
                    (Vec::new(), entry.tag() == dw::DW_TAG_union_type);
                match self.stored_value(entry) {
                    Some(value) => members.push(value),
                    None => self.read_members(entry, &mut members, &mut overlaps, 0),
                }
                members.sort_by_key(|member| (member.offset, member.bits));
                let name = |member: &Member| self.entries.get(member.die)?.name();
                let outline = (
                    members.len(),
                    members.first().and_then(name),
                    members.last().map(|last| (last.offset, name(last))),
                );
                let shape = FixedState::default().hash_one(outline);
                (stated_size.unwrap_or(0), Kind::Record { members, overlaps, alias }, shape)
            }
            dw::DW_TAG_ptr_to_member_type => {
                (stated_size.unwrap_or(self.pointer_size), Kind::Scalar, 0)
            }
            _ => match stated_size.or_else(|| Some(self.get(self.read(target, depth + 1)).size)) {
                Some(size @ 1..) => (size, Kind::Scalar, 0),
                _ => return TypeId::VOID,
            },
        };
        self.add(size, kind, entry, FixedState::default().hash_one((entry.name(), shape)))
    }

    fn add(&self, size: u64, kind: Kind, entry: &Entry<'a>, shape: u64) -> TypeId {
        let fingerprint =
            FixedState::default().hash_one((size, std::mem::discriminant(&kind), shape));
        // Offsets are signed, and are added to sizes.
        let size = size.min(1 << 60);
        TypeId(self.types.push(Type { size, kind, die: Some(entry.die), fingerprint }) as u32)
    }

    fn build_array(&self, entry: &Entry<'a>, element: TypeId) -> TypeId {
        let mut counts: Vec<_> =
            self.entries.children(entry).take(8).map(|range| dimension(&range)).collect();
        counts.resize(counts.len().max(1), None);
        counts.into_iter().rev().fold(element, |element, count| {
            let Type { size, fingerprint, .. } = *self.get(element);
            self.add(
                size.saturating_mul(count.unwrap_or(0)),
                Kind::Array { element, count },
                entry,
                fingerprint,
            )
        })
    }

    /// libstdc++'s lists and maps keep each value in bytes, and name its type only as a template's argument.
    fn stored_value(&self, record: &Entry<'a>) -> Option<Member> {
        let name = record.name()?.split(|&byte| byte == b'<').next()?;
        matches!(name, b"__aligned_membuf" | b"__aligned_buffer").then_some(())?;
        let mut children = self.entries.children(record);
        self.member(&children.find(|child| child.tag() == dw::DW_TAG_template_type_parameter)?)
    }

    /// The variants of a Rust enum overlap like the members of a union.
    fn read_members(
        &self,
        parent: &Entry<'a>,
        members: &mut Vec<Member>,
        overlaps: &mut bool,
        depth: usize,
    ) {
        for child in self.entries.children(parent) {
            match child.tag() {
                dw::DW_TAG_member | dw::DW_TAG_inheritance if !child.has(dw::DW_AT_declaration) => {
                    members.extend(self.member(&child));
                }
                dw::DW_TAG_variant_part | dw::DW_TAG_variant if depth < 4 => {
                    *overlaps = true;
                    self.read_members(&child, members, overlaps, depth + 1);
                }
                _ => {}
            }
        }
    }

    /// `None` for a virtual base, whose place only the object knows.
    fn member(&self, entry: &Entry<'a>) -> Option<Member> {
        let offset = match entry.has(dw::DW_AT_data_member_location) {
            true => entry.member_offset()?,
            false => 0,
        };
        let width = entry.number(dw::DW_AT_bit_size);
        let first_bit =
            match (entry.number(dw::DW_AT_data_bit_offset), entry.signed(dw::DW_AT_bit_offset)) {
                (Some(first), _) => first,
                // Before DWARF 4, bits count from the most significant of their storage unit.
                (_, Some(high)) if entry.is_big_endian() => high as u64,
                (_, Some(high)) => entry
                    .number(dw::DW_AT_byte_size)?
                    .checked_mul(8)?
                    .checked_sub(width?)?
                    .checked_add_signed(high.checked_neg()?)?,
                _ => 0,
            };
        Some(Member {
            die: entry.die,
            offset: offset.checked_add(first_bit / 8).filter(|&offset| offset < 1 << 60)?,
            link: Link::new(entry.reference(dw::DW_AT_type)),
            is_base: entry.tag() == dw::DW_TAG_inheritance,
            bits: width.map(|width| (first_bit % 8, width.min(128))),
        })
    }
}

/// The number of elements in one dimension of an array.
pub(super) fn dimension(range: &Entry<'_>) -> Option<u64> {
    let lower = range.number(dw::DW_AT_lower_bound).unwrap_or(u64::from(range.counts_from_one()));
    let bounded = || range.number(dw::DW_AT_upper_bound)?.checked_add(1)?.checked_sub(lower);
    range.number(dw::DW_AT_count).or_else(bounded).filter(|&count| count < 1 << 48)
}
