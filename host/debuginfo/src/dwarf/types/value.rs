//! Writing a value as the users of its language read it.

use super::catalog::Catalog;
use super::kinds::{Kind, Member, TypeId};
use crate::dwarf::object::{Object, ObjectReader};
use crate::dwarf::{Die, DieId};
use gimli::constants as dw;
use xunwind_model::text::printable;

/// What lies deeper, or comes after so many elements or bytes of text, is written as `…`.
const MAX_DEPTH: usize = 5;
const MAX_ELEMENTS: u64 = 32;
const MAX_TEXT_SIZE: usize = 1000;
/// In bytes.
const MAX_STRING_SIZE: u64 = 200;
/// Base classes and anonymous members add no text, so the work is limited too.
const MAX_VALUES: u32 = 2000;

/// What writing a value needs of its type's entries. Thousands of values may share one type.
pub(super) struct Appearance<'d> {
    pub name: Option<&'d [u8]>,
    /// That of a base type, or of the one under an enumeration.
    encoding: Option<dw::DwAte>,
    is_enumeration: bool,
    /// The indices of a record's members in the order of the source, and their names.
    members: Vec<(usize, Option<String>)>,
}

impl<'d> Catalog<'d> {
    /// The type of a variable, unless it cannot be read.
    pub fn declared_type_of(&self, variable: DieId) -> Option<TypeId> {
        Some(self.type_of(&self.debug_info.die(variable)?)).filter(|&id| id != TypeId::VOID)
    }

    pub fn size_of(&self, id: TypeId) -> u64 {
        self.get(id).size
    }

    pub fn is_float(&self, id: TypeId) -> bool {
        self.encoding(id) == Some(dw::DW_ATE_float)
    }

    /// `None` if no part of it is known.
    pub fn format_value(
        &self,
        id: TypeId,
        object: &Object,
        reader: ObjectReader<'_>,
        is_rust: bool,
    ) -> Option<String> {
        let mut writer = Writer {
            types: self,
            reader,
            is_rust,
            text: String::new(),
            values: 0,
            is_any_known: false,
            is_any_unknown: false,
        };
        writer.value(id, object, Level { depth: 0, follows_pointers: true });
        (writer.is_any_known || !writer.is_any_unknown).then_some(writer.text)
    }

    fn encoding(&self, id: TypeId) -> Option<dw::DwAte> {
        self.appearance(id).encoding
    }

    pub(super) fn appearance(&self, id: TypeId) -> &Appearance<'d> {
        self.appearances.get(id.0, || self.read_appearance(id))
    }

    fn read_appearance(&self, id: TypeId) -> Appearance<'d> {
        let found = self.get(id);
        let entry = found.die.and_then(|die| self.debug_info.die(die));
        let encoding = |entry: &Die<'_>| {
            let underlying =
                || self.strip(entry.reference(dw::DW_AT_type)?)?.0.number(dw::DW_AT_encoding);
            Some(dw::DwAte(entry.number(dw::DW_AT_encoding).or_else(underlying)? as u8))
        };
        let mut members = Vec::new();
        if let Kind::Record { members: all, .. } = &found.kind {
            let name_of = |member: &Member| {
                Some(printable(self.debug_info.die(member.die)?.name()?).into_owned())
            };
            members.extend(all.iter().map(name_of).enumerate());
            // Rust reorders fields in memory, but their entries are in the order of the source.
            members.sort_by_key(|(index, _)| all[*index].die);
        }
        Appearance {
            name: entry.as_ref().and_then(Die::name),
            encoding: entry
                .as_ref()
                .filter(|_| matches!(found.kind, Kind::Scalar))
                .and_then(encoding),
            is_enumeration: entry.is_some_and(|entry| entry.tag() == dw::DW_TAG_enumeration_type),
            members,
        }
    }

    pub(super) fn is_character(&self, id: TypeId) -> bool {
        let encodings = [dw::DW_ATE_signed_char, dw::DW_ATE_unsigned_char, dw::DW_ATE_UTF];
        self.get(id).size == 1 && self.encoding(id).is_some_and(|own| encodings.contains(&own))
    }
}

/// How far inside a variable a value lies.
#[derive(Clone, Copy)]
pub(super) struct Level {
    depth: usize,
    /// Only one level of pointers is followed, and none in a union.
    follows_pointers: bool,
}

impl Level {
    fn inner(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

pub(super) struct Writer<'a, 'd> {
    pub types: &'a Catalog<'d>,
    pub reader: ObjectReader<'a>,
    pub is_rust: bool,
    pub text: String,
    values: u32,
    is_any_known: bool,
    is_any_unknown: bool,
}

impl<'d> Writer<'_, 'd> {
    fn is_full(&self) -> bool {
        self.text.len() > MAX_TEXT_SIZE || self.values > MAX_VALUES
    }

    fn known(&mut self, text: &str) {
        self.is_any_known = true;
        self.text += text;
    }

    fn unknown(&mut self, object: &Object) {
        self.is_any_unknown = true;
        self.text += match object {
            Object::At(_) => "<unavailable>",
            Object::Pieces(..) => "<optimized out>",
        };
    }

    pub(super) fn entry_of(&self, id: TypeId) -> Option<Die<'d>> {
        self.types.debug_info.die(self.types.get(id).die?)
    }

    fn value(&mut self, id: TypeId, object: &Object, level: Level) {
        self.values += 1;
        let found = self.types.get(id);
        match &found.kind {
            Kind::Scalar => self.scalar(id, object, 0, found.size.saturating_mul(8)),
            Kind::Pointer(target) => {
                self.pointer(self.types.follow(target), found.size, object, level);
            }
            _ if level.depth >= MAX_DEPTH => self.text += "…",
            &Kind::Array { element, count: Some(count) }
                if self.types.is_character(element) && !self.is_rust =>
            {
                self.characters(element, object, count, level);
            }
            &Kind::Array { element, count: Some(count) } => {
                self.elements(element, object, count, level);
            }
            Kind::Record { members, overlaps, .. } => {
                if self.container(id, object, level) {
                    return;
                }
                // Only Rust has variants, and a C++ class has many children to look through.
                let entry = self.is_rust.then(|| self.entry_of(id)).flatten();
                match entry.and_then(|entry| variant_part(&entry)) {
                    Some(part) => self.variant(&part, object, level),
                    None => {
                        let follows_pointers = level.follows_pointers && !overlaps;
                        self.record(id, members, object, Level { follows_pointers, ..level });
                    }
                }
            }
            // Rust's `()` has no size, and so no type here.
            Kind::Unknown if self.is_rust => self.text += "()",
            Kind::Unknown | Kind::Function(_) | Kind::Array { count: None, .. } => {
                self.is_any_unknown = true;
                self.text += "…";
            }
        }
    }

    fn scalar(&mut self, id: TypeId, object: &Object, first_bit: u64, width: u64) {
        let Some(bits) = self.reader.bit_field(object, first_bit, width).filter(|_| width > 0)
        else {
            return self.unknown(object);
        };
        let signed = (bits << (128 - width)) as i128 >> (128 - width);
        let encoding = self.types.encoding(id);
        let number = match encoding {
            Some(dw::DW_ATE_signed | dw::DW_ATE_signed_char) => signed.to_string(),
            _ => bits.to_string(),
        };
        let entry = self.types.appearance(id).is_enumeration.then(|| self.entry_of(id)).flatten();
        let letter = u32::try_from(bits).ok().and_then(char::from_u32);
        let text = match (entry, encoding) {
            (Some(enumeration), _) => enumerator(&enumeration, bits, width).unwrap_or(number),
            (_, Some(dw::DW_ATE_boolean)) if bits <= 1 => (bits == 1).to_string(),
            (_, Some(dw::DW_ATE_float)) if width == 32 => {
                format!("{:?}", f32::from_bits(bits as u32))
            }
            (_, Some(dw::DW_ATE_float)) if width == 64 => {
                format!("{:?}", f64::from_bits(bits as u64))
            }
            (_, Some(dw::DW_ATE_UTF)) if let Some(letter) = letter => format!("{letter:?}"),
            (_, Some(dw::DW_ATE_signed_char | dw::DW_ATE_unsigned_char)) if width == 8 => {
                match letter.filter(|letter| letter.is_ascii_graphic() || *letter == ' ') {
                    Some(letter) => format!("{number} {letter:?}"),
                    None => number,
                }
            }
            (
                _,
                Some(
                    dw::DW_ATE_signed
                    | dw::DW_ATE_unsigned
                    | dw::DW_ATE_boolean
                    | dw::DW_ATE_signed_char
                    | dw::DW_ATE_unsigned_char,
                ),
            ) => number,
            // The format of a `long double` differs between ABIs, and DWARF does not state it.
            _ => format!("<bits {bits:#x}>"),
        };
        self.known(&text);
    }

    fn pointer(&mut self, target: TypeId, size: u64, object: &Object, level: Level) {
        let Some(address) = self.reader.integer(object, size) else { return self.unknown(object) };
        let pointee = Object::At(address as u64);
        self.known(&format!("{address:#x}"));
        let has_value = !matches!(self.types.get(target).kind, Kind::Unknown | Kind::Function(_));
        if address == 0 || !has_value {
            return;
        }
        if self.types.is_character(target) && !self.is_rust {
            self.text.push(' ');
            self.c_string(&pointee, u64::MAX);
        } else if level.follows_pointers && self.types.get(target).size > 0 {
            self.text += " → ";
            if self.reader.bytes(&pointee, 1).is_empty() {
                return self.unknown(&pointee);
            }
            self.value(target, &pointee, Level { follows_pointers: false, ..level });
        }
    }

    /// An array of characters may as well hold bytes, which are written as numbers.
    fn characters(&mut self, element: TypeId, object: &Object, count: u64, level: Level) {
        let bytes = self.reader.bytes(object, count.min(MAX_STRING_SIZE) as usize);
        let text = xunwind_model::wire::until_nul(&bytes);
        let is_control =
            |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace() && *byte != 0x1b;
        let is_empty_text = text.is_empty() && bytes.iter().all(|&byte| byte == 0);
        if is_empty_text || (!text.is_empty() && !text.iter().any(is_control)) {
            self.c_string(object, count);
        } else {
            self.elements(element, object, count, level);
        }
    }

    /// Writes the text that ends at a NUL, or after `max_size` bytes.
    fn c_string(&mut self, object: &Object, max_size: u64) {
        let wanted = max_size.min(MAX_STRING_SIZE + 1) as usize;
        let bytes = self.reader.bytes(object, wanted);
        match memchr::memchr(0, &bytes) {
            Some(size) => self.string(object, size as u64),
            None => self.string(object, wanted as u64),
        }
    }

    pub(super) fn string(&mut self, object: &Object, size: u64) {
        let bytes = self.reader.bytes(object, size.min(MAX_STRING_SIZE) as usize);
        if bytes.is_empty() && size > 0 {
            return self.unknown(object);
        }
        let mut text = String::from('"');
        for chunk in bytes.utf8_chunks() {
            text += &printable(chunk.valid().replace('\\', "\\\\").replace('"', "\\\"").as_bytes());
            text.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
        }
        text += if (bytes.len() as u64) < size { "\"…" } else { "\"" };
        self.known(&text);
    }

    pub(super) fn elements(&mut self, element: TypeId, first: &Object, count: u64, level: Level) {
        let (open, close) = if self.is_rust { ('[', ']') } else { ('{', '}') };
        let size = self.types.get(element).size;
        self.text.push(open);
        self.is_any_known |= count == 0;
        for index in 0..count {
            if index > 0 {
                self.text += ", ";
            }
            if index == MAX_ELEMENTS || self.is_full() {
                self.text += &format!("… {count} in all");
                break;
            }
            self.value(element, &first.part(index.wrapping_mul(size)), level.inner());
        }
        self.text.push(close);
    }

    /// `{a = 1, b = 2}`, or in Rust `Name {a: 1}`, `Name(1)` and `(1, 2)`.
    fn record(&mut self, id: TypeId, members: &[Member], object: &Object, level: Level) {
        let appearance = self.types.appearance(id);
        let first_name = appearance.members.first().and_then(|(_, name)| name.as_deref());
        let is_tuple = self.is_rust && first_name == Some("__0");
        if self.is_rust {
            let name = appearance.name.map(printable).unwrap_or_default();
            self.text += name.split(['<', '(']).next().unwrap_or_default();
            if members.is_empty() {
                return;
            }
            self.text += if is_tuple { "" } else { " " };
        }
        self.text += if is_tuple { "(" } else { "{" };
        for (index, (place, name)) in appearance.members.iter().enumerate() {
            let member = &members[*place];
            if index > 0 {
                self.text += ", ";
            }
            if self.is_full() {
                self.text += "…";
                break;
            }
            if let Some(name) = name.as_ref().filter(|_| !is_tuple && !member.is_base) {
                self.text += name;
                self.text += if self.is_rust { ": " } else { " = " };
            }
            self.member(member, object, level.inner());
        }
        self.text += if is_tuple { ")" } else { "}" };
    }

    fn member(&mut self, member: &Member, record: &Object, level: Level) {
        let (id, object) = (self.types.follow(&member.link), record.part(member.offset));
        match member.bits {
            Some((first, width)) => self.scalar(id, &object, first, width),
            None => self.value(id, &object, level),
        }
    }

    /// The variant of a Rust enum that its discriminant selects.
    fn variant(&mut self, part: &Die<'d>, object: &Object, level: Level) {
        let discriminant = part.reference(dw::DW_AT_discr).map(|entry| {
            let member = self.types.member(&self.types.debug_info.die(entry)?)?;
            let width = self.types.get(self.types.follow(&member.link)).size.checked_mul(8)?;
            Some((self.reader.bit_field(&object.part(member.offset), 0, width)?, width))
        });
        let variants = || part.children().filter(|child| child.tag() == dw::DW_TAG_variant);
        let default = || variants().find(|variant| !variant.has(dw::DW_AT_discr_value));
        let chosen = match discriminant {
            Some(Some((bits, width))) => {
                let is_chosen =
                    |variant: &Die<'_>| has_value(variant, dw::DW_AT_discr_value, bits, width);
                variants().find(is_chosen).or_else(default)
            }
            Some(None) => None,
            None => variants().next(),
        };
        match chosen.and_then(|variant| self.types.member(&variant.children().next()?)) {
            Some(member) if self.values < MAX_VALUES => {
                self.is_any_known = true;
                self.member(&member, object, level.inner());
            }
            _ => self.unknown(object),
        }
    }
}

fn variant_part<'d>(record: &Die<'d>) -> Option<Die<'d>> {
    record.children().find(|child| child.tag() == dw::DW_TAG_variant_part)
}

/// Whether an attribute has these `width` bits. A producer may state it as signed or as unsigned.
fn has_value(entry: &Die<'_>, name: dw::DwAt, bits: u128, width: u64) -> bool {
    let mask = u128::MAX >> (128 - width.clamp(1, 128));
    let stated = match entry.value(name) {
        // A value of 128 bits is stated as its bytes.
        Some(gimli::AttributeValue::Block(mut bytes)) => gimli::Reader::read_u128(&mut bytes).ok(),
        Some(gimli::AttributeValue::Data16(value)) => Some(value),
        _ => entry.signed(name).map(|value| i128::from(value) as u128),
    };
    stated.is_some_and(|value| value & mask == bits)
}

/// The enumerator that has a value, or else the flags that it is made of.
fn enumerator(enumeration: &Die<'_>, bits: u128, width: u64) -> Option<String> {
    let name = |entry: &Die<'_>| Some(printable(entry.name()?).into_owned());
    let all = || enumeration.children().filter(|child| child.tag() == dw::DW_TAG_enumerator);
    if let Some(equal) = all().find(|entry| has_value(entry, dw::DW_AT_const_value, bits, width)) {
        return name(&equal);
    }
    let (mut flags, mut covered) = (Vec::new(), 0);
    for entry in all() {
        let value = u128::from(entry.number(dw::DW_AT_const_value)?);
        if value.count_ones() > 1 {
            return None;
        }
        if value & bits & !covered != 0 {
            flags.push(name(&entry)?);
            covered |= value;
        }
    }
    (covered == bits && bits != 0).then(|| flags.join(" | "))
}
