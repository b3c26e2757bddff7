//! Going through the entries below an entry.

use super::{Die, DieId, Reader, UnitRef};
use gimli::{
    Abbreviation, AttributeSpecification, DebuggingInformationEntry, DwAt, DwTag, EntriesRaw,
    Reader as _, Unit, UnitHeader, UnitOffset,
};

/// Visits the descendants of an entry in the order of the file. Most entries are of no interest to
/// a caller, so the attributes of one are skipped unless [`Walk::read`] asks for them.
///
/// A walk ends at damage, and what came before that still holds.
pub struct Walk<'a> {
    /// `None` after damage.
    input: Option<EntriesRaw<'a, Reader<'a>>>,
    /// Whether it goes on to the end of the unit, even if the entry's children have ended.
    covers_unit: bool,
    /// The attributes that lie between the input and the next entry.
    unread: &'a [AttributeSpecification],
    /// The entry that was read last. Its memory is used again for the next.
    current: Die<'a>,
}

/// What is known of an entry before its attributes are read.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub offset: UnitOffset,
    /// The children of the entry that the walk started at have depth 1.
    pub depth: isize,
    abbreviation: &'a Abbreviation,
}

impl Step<'_> {
    pub fn tag(&self) -> DwTag {
        self.abbreviation.tag()
    }

    pub fn has_children(&self) -> bool {
        self.abbreviation.has_children()
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.abbreviation.attributes().iter().any(|attribute| attribute.name() == name)
    }
}

impl<'a> Die<'a> {
    pub(super) fn descendants(&self) -> Walk<'a> {
        let mut walk = Walk {
            input: None,
            covers_unit: false,
            unread: &[],
            current: Die { raw: DebuggingInformationEntry::null(), ..*self },
        };
        if let Ok(mut input) = self.unit.unit.entries_raw(Some(self.id.offset))
            && let Ok(Some(own)) = input.read_abbreviation()
        {
            walk.unread = own.attributes();
            walk.input = Some(input);
        }
        walk
    }

    /// For a root: also the entries that a stray null entry has cut off from it.
    pub(super) fn rest_of_unit(&self) -> Walk<'a> {
        Walk { covers_unit: true, ..self.descendants() }
    }

    /// For a root: the bytes of all its unit's entries.
    pub(super) fn unit_entries(&self) -> Option<Reader<'a>> {
        self.unit.header.range_from(self.id.offset..).ok()
    }

    /// For a root, and a `read` that goes through its whole unit. If the section is in chunks, that
    /// gets the root of a copy, so that the unit's pages do not stay in memory.
    pub(super) fn read_from_copy<T>(&self, read: impl FnOnce(&Die<'_>) -> T) -> T {
        let Some(entries) = self.unit_entries() else { return read(self) };
        let Some(copy) = entries.copy() else { return read(self) };
        let (own, header) = (self.unit.unit, &self.unit.header);
        let header = UnitHeader::new(
            header.encoding(),
            header.unit_length(),
            header.type_(),
            header.debug_abbrev_offset(),
            header.section(),
            header.offset(),
            Reader::new(&copy, entries.endian()),
        );
        let abbreviations = own.abbreviations.clone();
        let unit = Unit { header, abbreviations, line_program: None, ..*own };
        let Ok(raw) = unit.entry(self.id.offset) else { return read(self) };
        let unit = UnitRef::new(self.unit.dwarf, &unit);
        read(&Die { id: self.id, unit, debug_info: self.debug_info, raw })
    }

    /// Unlike a walk, this can leap over a child's own children by `DW_AT_sibling`.
    pub fn children(&self) -> impl Iterator<Item = Self> + use<'a> {
        let (id, unit, debug_info) = (self.id, self.unit, self.debug_info);
        let mut cursor = unit.unit.entries_at_offset(id.offset).ok();
        // The first step leads to the parent, and the second to its first child.
        let has_first = self.raw.has_children()
            && cursor.as_mut().is_some_and(|cursor| {
                matches!(cursor.next_entry(), Ok(true)) && matches!(cursor.next_entry(), Ok(true))
            });
        let mut cursor = cursor.filter(|_| has_first);
        let mut is_first = true;
        let children = std::iter::from_fn(move || {
            let cursor = cursor.as_mut()?;
            let child = if is_first { cursor.current() } else { cursor.next_sibling().ok()? };
            is_first = false;
            let raw = child?.clone();
            Some(Die { id: DieId { offset: raw.offset(), ..id }, unit, debug_info, raw })
        });
        children.fuse()
    }
}

impl<'a> Walk<'a> {
    /// Goes to the next entry.
    #[inline]
    pub fn step(&mut self) -> Option<Step<'a>> {
        let input = self.input.as_mut()?;
        if input.skip_attributes(std::mem::take(&mut self.unread)).is_ok() {
            loop {
                let (offset, depth) = (input.next_offset(), input.next_depth());
                let is_at_end = if self.covers_unit { input.is_empty() } else { depth <= 0 };
                if is_at_end {
                    return None;
                }
                match input.read_abbreviation() {
                    Ok(Some(abbreviation)) => {
                        self.unread = abbreviation.attributes();
                        return Some(Step { offset, depth, abbreviation });
                    }
                    // A null entry ends a list of children.
                    Ok(None) => {}
                    Err(_) => break,
                }
            }
        }
        self.input = None;
        None
    }

    /// Reads the attributes of the entry that the last step led to.
    #[inline]
    pub fn read(&mut self, step: Step<'a>) -> Option<&Die<'a>> {
        let (input, raw) = (self.input.as_mut()?, &mut self.current.raw);
        if input.read_attributes(std::mem::take(&mut self.unread), &mut raw.attrs).is_err() {
            self.input = None;
            return None;
        }
        raw.tag = step.tag();
        raw.has_children = step.has_children();
        self.current.id.offset = step.offset;
        Some(&self.current)
    }

    pub fn has_met_damage(&self) -> bool {
        self.input.is_none()
    }
}
