//! Types, without their typedefs and qualifiers. Each is read once, and what it refers to only when
//! that is needed.

use super::kinds::{Kind, Link, Member, Type, TypeId};
use super::tables::UnitIndex;
use super::value::Appearance;
use super::whole::WholeIndex;
use crate::dwarf::UnitId;
use crate::dwarf::{DebugInfo, Die, DieId};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use gimli::constants as dw;
use parking_lot::Mutex;
use std::hash::{BuildHasher, Hash};
use std::sync::OnceLock;
use xunwind_model::memo::{DenseMemo, Memo};

/// How deeply types may nest, and how long a chain of typedefs may be. Only a cycle is deeper.
pub(super) const MAX_DEPTH: usize = 64;

/// The types and variables of one binary that have been read so far.
pub struct Catalog<'a> {
    pub debug_info: &'a DebugInfo,
    pub(super) units: Memo<UnitId, UnitIndex<'a>>,
    pub(super) whole: OnceLock<WholeIndex>,
    /// By name, the variables of any unit that may be thread-local.
    pub(super) thread_locals_anywhere: Memo<String, Vec<DieId>>,
    /// How many threads may scan the units, when all of them are needed.
    pub(super) threads: usize,
    pub(super) pointer_size: u64,
    /// By type, for those whose values have been written.
    pub(super) appearances: DenseMemo<Appearance<'a>>,
    types: boxcar::Vec<Type>,
    ids: Mutex<HashMap<DieId, TypeId>>,
}

impl<'a> Catalog<'a> {
    pub fn new(debug_info: &'a DebugInfo, pointer_size: u8, threads: usize) -> Self {
        let types = boxcar::Vec::new();
        types.push(Type { size: 0, kind: Kind::Unknown, die: None, fingerprint: 0 });
        Self {
            debug_info,
            units: Memo::default(),
            whole: OnceLock::new(),
            thread_locals_anywhere: Memo::default(),
            threads,
            pointer_size: pointer_size.into(),
            appearances: DenseMemo::default(),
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
        if let Some(&id) = link.followed.get() {
            return id;
        }
        let id = self.read(link.die, 0);
        *link.followed.get_or_init(|| id)
    }

    /// The type of a variable or the result of a function.
    pub(super) fn type_of(&self, entry: &Die<'a>) -> TypeId {
        self.read(entry.declared_type(), 0)
    }

    /// The entry behind typedefs and qualifiers, and the last typedef on the way.
    pub(super) fn strip(&self, mut die: DieId) -> Option<(Die<'a>, Option<DieId>)> {
        let mut alias = None;
        for _ in 0..MAX_DEPTH {
            let entry = self.debug_info.die(die)?;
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

    fn read(&self, die: Option<DieId>, depth: usize) -> TypeId {
        let Some(die) = die.filter(|_| depth < MAX_DEPTH) else { return TypeId::VOID };
        if let Some(&id) = self.ids.lock().get(&die) {
            return id;
        }
        let id = match self.strip(die) {
            None => TypeId::VOID,
            Some((entry, _)) if entry.has(dw::DW_AT_declaration) => {
                self.read(self.definition(&entry), depth + 1)
            }
            Some((entry, alias)) => {
                // A struct without a name goes by its typedef's, so the typedef stands for it.
                let representative = alias.filter(|_| entry.name().is_none()).unwrap_or(entry.id);
                if die == representative || die == entry.id {
                    self.build(&entry, alias, depth)
                } else {
                    self.read(Some(representative), depth + 1)
                }
            }
        };
        *self.ids.lock().entry(die).or_insert(id)
    }

    fn build(&self, entry: &Die<'a>, alias: Option<DieId>, depth: usize) -> TypeId {
        let target = entry.reference(dw::DW_AT_type);
        let stated_size = entry.number(dw::DW_AT_byte_size);
        let (size, kind, shape) = match entry.tag() {
            dw::DW_TAG_pointer_type
            | dw::DW_TAG_reference_type
            | dw::DW_TAG_rvalue_reference_type => {
                let size = stated_size.unwrap_or(self.pointer_size);
                let shape = hash(target.and_then(|target| self.plain_name(target)));
                return self.add(size, Kind::Pointer(Link::new(target)), entry, shape);
            }
            dw::DW_TAG_array_type => return self.build_array(entry, self.read(target, depth + 1)),
            dw::DW_TAG_subroutine_type => (0, Kind::Function(Link::new(target)), hash(entry.id)),
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
                let (kind, shape) = self.build_record(entry, alias);
                (stated_size.unwrap_or(0), kind, shape)
            }
            dw::DW_TAG_ptr_to_member_type => {
                (stated_size.unwrap_or(self.pointer_size), Kind::Scalar, 0)
            }
            _ => {
                // An enumeration may leave its size to its underlying type.
                let size =
                    stated_size.unwrap_or_else(|| self.get(self.read(target, depth + 1)).size);
                if size == 0 {
                    return TypeId::VOID;
                }
                (size, Kind::Scalar, 0)
            }
        };
        self.add(size, kind, entry, hash((entry.name(), shape)))
    }

    /// The name of the type behind typedefs and qualifiers, or else that of its typedef.
    fn plain_name(&self, die: DieId) -> Option<&'a [u8]> {
        let (entry, alias) = self.strip(die)?;
        entry.name().or_else(|| self.debug_info.die(alias?)?.name())
    }

    /// Also returns a hash of the record's outline.
    fn build_record(&self, entry: &Die<'a>, alias: Option<DieId>) -> (Kind, u64) {
        let mut members = Vec::new();
        let mut overlaps = entry.tag() == dw::DW_TAG_union_type;
        match self.stored_value(entry) {
            Some(value) => members.push(value),
            None => self.read_members(entry, &mut members, &mut overlaps, 0),
        }
        members.sort_by_key(|member| (member.offset, member.bits));
        let name = |member: &Member| self.debug_info.die(member.die)?.name();
        let first = members.first().and_then(name);
        let last = members.last().map(|last| (last.offset, name(last)));
        let shape = hash((members.len(), first, last));
        (Kind::Record { members, overlaps, alias }, shape)
    }

    /// `shape` is a hash of what tells the type from others of its kind and size.
    fn add(&self, size: u64, kind: Kind, entry: &Die<'a>, shape: u64) -> TypeId {
        let fingerprint = hash((size, std::mem::discriminant(&kind), shape));
        // Offsets are signed, and are added to sizes.
        let size = size.min(1 << 60);
        TypeId(self.types.push(Type { size, kind, die: Some(entry.id), fingerprint }) as u32)
    }

    fn build_array(&self, entry: &Die<'a>, element: TypeId) -> TypeId {
        let mut counts: Vec<_> = entry.children().take(8).map(|range| dimension(&range)).collect();
        if counts.is_empty() {
            counts.push(None);
        }
        // An array of several dimensions is an array of arrays, built from the last dimension outwards.
        let mut array = element;
        for count in counts.into_iter().rev() {
            let inner = self.get(array);
            let size = inner.size.saturating_mul(count.unwrap_or(0));
            array = self.add(size, Kind::Array { element: array, count }, entry, inner.fingerprint);
        }
        array
    }

    /// libstdc++'s lists and maps keep each value in bytes, and name its type only as a template's argument.
    fn stored_value(&self, record: &Die<'a>) -> Option<Member> {
        let name = record.name()?.split(|&byte| byte == b'<').next()?;
        if !matches!(name, b"__aligned_membuf" | b"__aligned_buffer") {
            return None;
        }
        let mut children = record.children();
        self.member(&children.find(|child| child.tag() == dw::DW_TAG_template_type_parameter)?)
    }

    /// The variants of a Rust enum overlap like the members of a union.
    fn read_members(
        &self,
        parent: &Die<'a>,
        members: &mut Vec<Member>,
        overlaps: &mut bool,
        depth: usize,
    ) {
        for child in parent.children() {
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
    pub(super) fn member(&self, entry: &Die<'a>) -> Option<Member> {
        let has_offset = entry.has(dw::DW_AT_data_member_location);
        let offset = if has_offset { entry.member_offset()? } else { 0 };
        let width = entry.number(dw::DW_AT_bit_size);
        let first_bit = first_bit(entry)?;
        Some(Member {
            die: entry.id,
            offset: offset.checked_add(first_bit / 8).filter(|&offset| offset < 1 << 60)?,
            link: Link::new(entry.reference(dw::DW_AT_type)),
            is_base: entry.tag() == dw::DW_TAG_inheritance,
            bits: width.map(|width| (first_bit % 8, width.min(128))),
        })
    }
}

/// How many bits lie between a member's stated offset and its value. Only a bitfield has any.
fn first_bit(member: &Die<'_>) -> Option<u64> {
    if let Some(first) = member.number(dw::DW_AT_data_bit_offset) {
        return Some(first);
    }
    // Before DWARF 4, bits count from the most significant of their storage unit.
    let Some(from_top) = member.signed(dw::DW_AT_bit_offset) else { return Some(0) };
    if member.is_big_endian() {
        return Some(from_top as u64);
    }
    let storage_bits = member.number(dw::DW_AT_byte_size)?.checked_mul(8)?;
    let other_bits = storage_bits.checked_sub(member.number(dw::DW_AT_bit_size)?)?;
    other_bits.checked_sub_signed(from_top)
}

/// A hash that is the same in every run.
pub(super) fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// The number of elements in one dimension of an array.
pub(super) fn dimension(range: &Die<'_>) -> Option<u64> {
    let lower = range.number(dw::DW_AT_lower_bound).unwrap_or(u64::from(range.counts_from_one()));
    let bounded = || range.number(dw::DW_AT_upper_bound)?.checked_add(1)?.checked_sub(lower);
    range.number(dw::DW_AT_count).or_else(bounded).filter(|&count| count < 1 << 48)
}
