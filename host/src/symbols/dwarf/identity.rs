//! A function's name and declaration, which its entry may leave to the entries that it refers to.

use super::{EntryId, Index, UnitId};
use gimli::{AttributeValue, constants as dw};

/// Real chains of origins and specifications are two or three entries long.
pub const MAX_REFERENCES: usize = 16;

#[derive(Default)]
pub struct Identity<'a> {
    /// The linkage name, or else the name in the source.
    pub name: Option<&'a [u8]>,
    /// Its declaration, if the name is no linkage name and so lacks its scopes.
    pub unqualified: Option<EntryId>,
    pub is_external: bool,
    /// The number of the file that declares it, in the unit that says so.
    pub file: Option<(UnitId, u64)>,
    pub line: Option<u64>,
    pub column: Option<u64>,
    has_linkage_name: bool,
}

impl Identity<'_> {
    /// Whether a symbol is this function's, or that of a clone or a part of it.
    pub fn has_symbol(&self, symbol: &[u8]) -> bool {
        let Some(name) = self.name else { return false };
        if !self.has_linkage_name && symbol.starts_with(b"_Z") {
            let mangled = [name.len().to_string().as_bytes(), name].concat();
            return memchr::memmem::find(symbol, &mangled).is_some();
        }
        matches!(symbol.strip_prefix(name), Some([] | [b'.', ..]))
    }
}

impl<'a> Index<'a> {
    pub fn identify(&self, entry: EntryId) -> Identity<'a> {
        let mut identity = Identity::default();
        let mut next = Some(entry);
        for _ in 0..MAX_REFERENCES {
            let Some(entry) = next else { break };
            next = self.read_identity(entry, &mut identity);
        }
        identity
    }

    /// Returns the entry to go on with, if there is more to learn.
    fn read_identity(&self, (id, offset): EntryId, identity: &mut Identity<'a>) -> Option<EntryId> {
        let unit = self.unit(id)?;
        let mut entries = unit.entries_raw(Some(offset)).ok()?;
        let mut reference = None;
        for &specification in entries.read_abbreviation().ok()??.attributes() {
            let attribute = entries.read_attribute(specification).ok()?;
            let text = || Some(unit.attr_string(attribute.value()).ok()?.slice());
            match attribute.name() {
                dw::DW_AT_linkage_name | dw::DW_AT_MIPS_linkage_name => {
                    if !identity.has_linkage_name
                        && let Some(name) = text()
                    {
                        (identity.name, identity.has_linkage_name) = (Some(name), true);
                    }
                }
                dw::DW_AT_name => identity.name = identity.name.or_else(text),
                dw::DW_AT_external => {
                    identity.is_external = attribute.value() != AttributeValue::Flag(false)
                }
                dw::DW_AT_decl_file => {
                    identity.file = identity.file.or(Some(id).zip(attribute.udata_value()))
                }
                dw::DW_AT_decl_line => identity.line = identity.line.or(attribute.udata_value()),
                dw::DW_AT_decl_column => {
                    identity.column = identity.column.or(attribute.udata_value())
                }
                dw::DW_AT_abstract_origin | dw::DW_AT_specification => {
                    reference = Some(attribute.value())
                }
                _ => {}
            }
        }
        identity.unqualified = (!identity.has_linkage_name).then_some((id, offset));
        self.follow(id, reference.filter(|_| !(identity.has_linkage_name && identity.is_external))?)
    }
}
