//! Finding the field at an offset into a type.

use super::catalog::{Catalog, MAX_DEPTH};
use super::kinds::{Kind, Member, TypeId};

/// The most types that one search looks into. Nested unions could make it exponential.
const MAX_VISITS: usize = 2000;
/// How many overlapping members are named.
const MAX_NAMES: usize = 4;
/// Stands for the offset into a scalar of an access that starts in the hole before it.
const STARTS_BEFORE: u64 = u64::MAX;

/// How much an answer says, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    Byte,
    Scalar,
    /// A struct's array of bytes, which may be storage for something else.
    Buffer,
    /// One of several members that overlap.
    Overlap,
    Member,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The outermost type that is no array.
    pub owner: TypeId,
    pub offset: u64,
    /// What the constant parts of unknown indices have added to the address.
    pub skipped: u64,
    /// Such as `a.b[2].c`. An unknown index is `[]`, and then counts as 0 in `offset`.
    pub path: String,
    /// Of the access, or 0 if that is not known.
    pub size: u16,
    pub precision: Precision,
    /// What the field points to.
    pub pointee: Option<TypeId>,
    /// Whether the access starts where the field does, and takes no less than all of it.
    pub is_aligned: bool,
    pub is_unambiguous: bool,
}

impl Field {
    /// Whether the two differ at most in their indices.
    pub fn is_like(&self, other: &Self) -> bool {
        fn names(path: &str) -> impl Iterator<Item = &str> {
            path.split(['[', ']']).step_by(2)
        }
        names(&self.path).eq(names(&other.path))
    }
}

/// A scalar that an access may start in.
#[derive(Clone)]
struct Leaf {
    id: TypeId,
    path: String,
    /// How far into it the access starts.
    into: u64,
    /// What unknown indices added to the offset.
    folded: u64,
    in_array: bool,
    is_bitfield: bool,
}

/// How the paths of the leaves are spelled.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    /// They are left empty.
    None,
    Exact,
    /// As if no index were known.
    Folded,
}

/// Where a member lies in the outermost value. Only the last may run on past its type's size.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Inner,
    Last,
}

/// Where in an array an access lies.
struct InElement {
    index: u64,
    /// From the start of the element.
    offset: u64,
    /// The stride that is still to be accounted for: 0 if this array's index does that.
    stride: u64,
}

/// A search for the scalars that an access of `size` bytes may start in.
struct Search<'c, 'a> {
    types: &'c Catalog<'a>,
    size: u64,
    naming: Naming,
    visits: usize,
    leaves: Vec<Leaf>,
}

impl<'a> Catalog<'a> {
    /// The field that an access of `size` bytes starts in, at `offset` plus any multiple of
    /// `stride`. `None` unless an array on the way has elements that account for the stride.
    pub fn field(&self, owner: TypeId, offset: i64, stride: u64, size: u16) -> Option<Field> {
        self.find_field(owner, offset, stride, size, Naming::Exact)
    }

    /// The field at an offset, with every index left out.
    pub fn field_of_any_element(&self, owner: TypeId, offset: i64) -> Option<Field> {
        self.find_field(owner, offset, 0, 0, Naming::Folded)
    }

    fn find_field(
        &self,
        mut owner: TypeId,
        offset: i64,
        mut stride: u64,
        size: u16,
        naming: Naming,
    ) -> Option<Field> {
        let mut offset = u64::try_from(offset).ok()?;
        while let Kind::Array { element, count } = self.get(owner).kind {
            let inside = self.step_into(element, count, offset, stride)?;
            (owner, offset, stride) = (element, inside.offset, inside.stride);
        }
        let mut leaves = self.leaves(owner, offset, stride, size.into(), naming);
        let fits = |leaf: &Leaf| leaf.into == 0 && self.get(leaf.id).size == u64::from(size);
        if leaves.iter().any(fits) {
            leaves.retain(|leaf| fits(leaf) || leaf.is_bitfield);
        }
        let first = leaves.first()?;
        let is_unambiguous = leaves.len() == 1;
        let overlapping = leaves.iter().filter(|leaf| !leaf.is_bitfield).count();
        let is_raw = self.is_raw(first.id);
        let precision = if !self.get(owner).is_aggregate() {
            if is_raw { Precision::Byte } else { Precision::Scalar }
        } else if is_raw && first.in_array {
            Precision::Buffer
        } else if overlapping <= 1 {
            Precision::Member
        } else {
            Precision::Overlap
        };
        let mut names: Vec<_> =
            leaves.iter().take(MAX_NAMES).map(|leaf| leaf.path.as_str()).collect();
        if leaves.len() > MAX_NAMES {
            names.push("...");
        }
        Some(Field {
            owner,
            offset: offset - first.folded,
            skipped: first.folded,
            path: names.join("|"),
            size,
            precision,
            pointee: self.common_pointee(&leaves),
            is_aligned: first.into == 0
                && (size == 0 || self.get(first.id).size <= size.into() || first.is_bitfield),
            is_unambiguous,
        })
    }

    /// What the word at an offset into a value points to.
    pub(super) fn pointee_at(&self, id: TypeId, offset: u64) -> Option<TypeId> {
        self.common_pointee(&self.leaves(id, offset, 0, self.pointer_size, Naming::None))
    }

    /// The type that all the pointers among the leaves point to. Other leaves do not count, since
    /// code loads through none of them.
    fn common_pointee(&self, leaves: &[Leaf]) -> Option<TypeId> {
        let mut pointees =
            leaves.iter().filter(|leaf| leaf.into == 0).filter_map(|leaf| self.pointee(leaf.id));
        let first = pointees.next()?;
        pointees.all(|other| self.same(first, other)).then_some(first)
    }

    fn leaves(&self, id: TypeId, offset: u64, stride: u64, size: u64, naming: Naming) -> Vec<Leaf> {
        let mut search = Search { types: self, size, naming, visits: 0, leaves: Vec::new() };
        let root = Leaf {
            id,
            path: String::new(),
            into: offset,
            folded: 0,
            in_array: false,
            is_bitfield: false,
        };
        search.descend(root, stride, Position::Last, 0);
        if search.visits > MAX_VISITS { Vec::new() } else { search.leaves }
    }

    /// `None` if the offset lies past the end of the array.
    fn step_into(
        &self,
        element: TypeId,
        count: Option<u64>,
        offset: u64,
        stride: u64,
    ) -> Option<InElement> {
        let element = self.get(element);
        let index = offset
            .checked_div(element.size)
            .filter(|&index| count.is_none_or(|count| index < count))?;
        let stays_inside = count.is_none_or(|count| stride < count.saturating_mul(element.size));
        let is_index = stride.is_multiple_of(element.size)
            || !element.is_aggregate() && element.size.is_multiple_of(stride);
        let stride = if is_index && stays_inside { 0 } else { stride };
        Some(InElement { index, offset: offset % element.size, stride })
    }

    /// Whether a value may be longer than its type: it ends in an array of no stated length, or of
    /// the length 0 or 1 that older C stands in with.
    pub fn is_open_ended(&self, mut id: TypeId) -> bool {
        for _ in 0..MAX_DEPTH {
            match &self.get(id).kind {
                Kind::Array { count, .. } => return count.is_none_or(|count| count <= 1),
                Kind::Record { members, overlaps: false, .. }
                    if let Some(last) = members.last() =>
                {
                    id = self.follow(&last.link);
                }
                _ => break,
            }
        }
        false
    }

    /// Whether a value of type `inner` starts at an offset into one of type `outer`, or into an
    /// array of those.
    pub fn holds(&self, outer: TypeId, offset: i64, inner: TypeId) -> bool {
        let size = self.get(outer).size as i64;
        let offset =
            if size == 0 || self.is_open_ended(outer) { offset } else { offset.rem_euclid(size) };
        let starts_inner = |id, offset| offset == 0 && self.same(id, inner);
        u64::try_from(offset)
            .is_ok_and(|offset| self.part_at(outer, offset, starts_inner).is_some())
    }

    /// Of the nested values that hold the byte at `offset`, the outermost that is wanted, and the
    /// offset into it.
    pub fn part_at(
        &self,
        whole: TypeId,
        offset: u64,
        is_wanted: impl Fn(TypeId, u64) -> bool,
    ) -> Option<(TypeId, u64)> {
        let mut pending = vec![(whole, offset)];
        for _ in 0..MAX_VISITS {
            let (id, offset) = pending.pop()?;
            if is_wanted(id, offset) {
                return Some((id, offset));
            }
            match &self.get(id).kind {
                Kind::Array { element, .. } => {
                    if let Some(rest) = offset.checked_rem(self.get(*element).size) {
                        pending.push((*element, rest));
                    }
                }
                Kind::Record { members, overlaps, .. } => {
                    let holding = self.members_at(members, *overlaps, offset, Position::Last);
                    pending.extend(holding.map(|(member, id)| (id, offset - member.offset)));
                }
                _ => {}
            }
        }
        None
    }

    /// The members that hold a byte, in order, but no bitfields. If the record is the last thing
    /// in its value, an open-ended member holds all that follows.
    fn members_at<'m>(
        &'m self,
        members: &'m [Member],
        overlaps: bool,
        offset: u64,
        position: Position,
    ) -> impl Iterator<Item = (&'m Member, TypeId)> {
        /// How many members before the byte are tried. Members may lie in the padding of a base, and
        /// empty ones anywhere, so the nearest is not always the one that holds it.
        const REACH: usize = 6;
        let end = members.partition_point(|member| member.offset <= offset);
        let start = if overlaps { 0 } else { end.saturating_sub(REACH) };
        (start..end).filter_map(move |n| {
            let member = &members[n];
            if member.bits.is_some() {
                return None;
            }
            let id = self.follow(&member.link);
            let is_open = || {
                position == Position::Last
                    && !overlaps
                    && n + 1 == members.len()
                    && self.is_open_ended(id)
            };
            (offset - member.offset < self.get(id).size || is_open()).then_some((member, id))
        })
    }
}

impl Search<'_, '_> {
    fn descend(&mut self, at: Leaf, stride: u64, position: Position, depth: usize) {
        let types = self.types;
        self.visits += 1;
        if self.visits > MAX_VISITS || depth > MAX_DEPTH {
            return;
        }
        let found = types.get(at.id);
        match &found.kind {
            &Kind::Array { element, count } => {
                // An array of at most one element at the very end stands for one of any length.
                let count = count.filter(|&count| position == Position::Inner || count > 1);
                let Some(inside) = types.step_into(element, count, at.into, stride) else { return };
                let is_index_known = inside.stride == stride && self.naming == Naming::Exact;
                let (path, folded) = if is_index_known {
                    (format!("{}[{}]", at.path, inside.index), at.folded)
                } else {
                    (format!("{}[]", at.path), at.folded + (at.into - inside.offset))
                };
                let leaf =
                    Leaf { id: element, path, into: inside.offset, folded, in_array: true, ..at };
                self.descend(leaf, inside.stride, Position::Inner, depth + 1);
            }
            Kind::Record { members, overlaps, .. } => {
                let before = self.leaves.len();
                for (member, id) in types.members_at(members, *overlaps, at.into, position) {
                    let is_last =
                        !overlaps && members.last().is_some_and(|last| last.die == member.die);
                    let position = if is_last { position } else { Position::Inner };
                    self.descend(self.enter(&at, member, id), stride, position, depth + 1);
                }
                // Compilers reach a bitfield through a word that may start at an earlier member.
                if stride == 0 && (self.size <= 8 || *overlaps || self.leaves.len() == before) {
                    self.add_bitfields(&at, members);
                }
                // A wide access may start in a hole.
                let next = members.get(members.partition_point(|member| member.offset <= at.into));
                if self.leaves.len() == before
                    && let Some(next) = next
                    && next.offset - at.into < self.size
                {
                    let leaf = self.enter(&at, next, types.follow(&next.link));
                    self.descend(leaf, stride, Position::Inner, depth + 1);
                    for leaf in &mut self.leaves[before..] {
                        leaf.into = STARTS_BEFORE;
                    }
                }
            }
            _ if stride == 0 && at.into < found.size => self.leaves.push(at),
            _ => {}
        }
    }

    /// Which of the bitfields in the bytes of an access is meant, only later instructions show.
    fn add_bitfields(&mut self, at: &Leaf, members: &[Member]) {
        let end = at.into + self.size.max(1);
        for member in members {
            if member
                .bitfield_size()
                .is_some_and(|size| member.offset < end && at.into < member.offset + size)
            {
                let leaf = self.enter(at, member, self.types.follow(&member.link));
                self.leaves.push(Leaf { into: 0, is_bitfield: true, ..leaf });
            }
        }
    }

    fn enter(&self, at: &Leaf, member: &Member, id: TypeId) -> Leaf {
        let path = if self.naming == Naming::None {
            String::new()
        } else {
            self.types.extend_path(&at.path, member, id)
        };
        Leaf { id, path, into: at.into.saturating_sub(member.offset), in_array: false, ..*at }
    }
}
