//! The strings, vectors and slices of the standard libraries of C++ and Rust, which are written by
//! their contents. They are recognised by their names and members, since layouts differ between
//! versions.

use super::kinds::{Kind, TypeId};
use super::value::{Level, Writer};
use crate::dwarf::object::Object;
use gimli::constants as dw;

/// The libraries wrap a container's pointer in this many bases and members at most.
const MAX_WRAPPERS: usize = 8;
/// A search for a member gives up after this many.
const MAX_MEMBERS: u32 = 200;

/// Elements that follow each other in memory.
struct Contents {
    element: TypeId,
    address: u64,
    count: u64,
}

/// A member at any depth of a record.
#[derive(Clone, Copy)]
struct Found {
    id: TypeId,
    offset: u64,
}

impl Writer<'_, '_> {
    /// Writes a container's contents. Returns false if it is none, or if they are not known.
    pub(super) fn container(&mut self, id: TypeId, object: &Object, level: Level) -> bool {
        let Some(name) = self.types.appearance(id).name else { return false };
        let contents = if self.is_rust {
            self.rust_contents(name, id, object)
        } else {
            self.cpp_contents(name, id, object)
        };
        let Some(Contents { element, address, count }) = contents else { return false };
        let is_text = if self.is_rust {
            name == b"String"
                || name.ends_with(b"&str")
                || name.ends_with(b" str")
                || name.starts_with(b"alloc::boxed::Box<str")
        } else {
            name.starts_with(b"basic_string") && self.types.is_character(element)
        };
        if is_text && self.types.size_of(element) == 1 {
            self.string(&Object::At(address), count);
        } else {
            self.elements(element, &Object::At(address), count, level);
        }
        true
    }

    fn cpp_contents(&self, name: &[u8], id: TypeId, object: &Object) -> Option<Contents> {
        let counted = |pointer, length| {
            self.counted(self.named(id, pointer)?, self.named(id, length)?, object)
        };
        if name.starts_with(b"basic_string<") {
            return counted("_M_p", "_M_string_length");
        }
        if name.starts_with(b"basic_string_view<") {
            return counted("_M_str", "_M_len").or_else(|| counted("__data_", "__size_"));
        }
        if !name.starts_with(b"vector<") {
            return None;
        }
        let bounds = |start, end| self.named(id, start).zip(self.named(id, end));
        let (start, end) =
            bounds("_M_start", "_M_finish").or_else(|| bounds("__begin_", "__end_"))?;
        let (element, address) = (self.types.pointee(start.id)?, self.read(start, object)?);
        let size = self.read(end, object)?.checked_sub(address)?;
        Some(Contents { element, address, count: size.checked_div(self.types.size_of(element))? })
    }

    fn rust_contents(&self, name: &[u8], id: TypeId, object: &Object) -> Option<Contents> {
        if name == b"String" {
            let vector = self.find(id, 0, &|name, _| name == b"vec")?;
            return self.rust_vector(vector.id, &object.part(vector.offset));
        }
        if name.starts_with(b"Vec<") {
            return self.rust_vector(id, object);
        }
        let direct = |wanted: &str| self.find(id, 0, &|name, _| name == wanted.as_bytes());
        let contents = self.counted(direct("data_ptr")?, direct("length")?, object)?;
        // A `&Path` and its like point to a struct that ends in the slice, and has no size.
        (self.types.size_of(contents.element) > 0).then_some(contents)
    }

    /// Its pointer is to bytes, so only its type parameter says what the elements are.
    fn rust_vector(&self, id: TypeId, object: &Object) -> Option<Contents> {
        let buffer = self.find(id, 0, &|name, _| name == b"buf")?;
        let pointer =
            self.find(buffer.id, MAX_WRAPPERS, &|_, id| self.types.pointee(id).is_some())?;
        let pointer = Found { offset: buffer.offset.checked_add(pointer.offset)?, ..pointer };
        let contents =
            self.counted(pointer, self.find(id, 0, &|name, _| name == b"len")?, object)?;
        let parameter = self
            .entry_of(id)?
            .children()
            .find(|child| child.tag() == dw::DW_TAG_template_type_parameter)?;
        Some(Contents { element: self.types.type_of(&parameter), ..contents })
    }

    fn counted(&self, pointer: Found, length: Found, object: &Object) -> Option<Contents> {
        let element = self.types.pointee(pointer.id)?;
        Some(Contents {
            element,
            address: self.read(pointer, object)?,
            count: self.read(length, object)?,
        })
    }

    fn read(&self, member: Found, record: &Object) -> Option<u64> {
        self.reader
            .integer(&record.part(member.offset), self.types.size_of(member.id))?
            .try_into()
            .ok()
    }

    fn named(&self, record: TypeId, wanted: &str) -> Option<Found> {
        self.find(record, MAX_WRAPPERS, &|name, _| name == wanted.as_bytes())
    }

    /// The first wanted member, by its name and type, that lies at most `max_depth` records further in.
    fn find(
        &self,
        record: TypeId,
        max_depth: usize,
        is_wanted: &dyn Fn(&[u8], TypeId) -> bool,
    ) -> Option<Found> {
        let mut pending = std::collections::VecDeque::from([(Found { id: record, offset: 0 }, 0)]);
        let mut count = 0;
        while let Some((outer, depth)) = pending.pop_front() {
            let Kind::Record { members, .. } = &self.types.get(outer.id).kind else { continue };
            for member in members {
                count += 1;
                let id = self.types.follow(&member.link);
                let found = Found {
                    id,
                    offset: outer
                        .offset
                        .checked_add(member.offset)
                        .filter(|_| count < MAX_MEMBERS)?,
                };
                let name = self.types.debug_info.die(member.die).and_then(|entry| entry.name());
                if is_wanted(name.unwrap_or_default(), id) {
                    return Some(found);
                }
                if depth < max_depth {
                    pending.push_back((found, depth + 1));
                }
            }
        }
        None
    }
}
