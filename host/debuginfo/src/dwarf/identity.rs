//! A function's name and declaration, which its entry may leave to the entries that it refers to.

use super::die::MAX_ORIGINS;
use super::{DebugInfo, Die, DieId, UnitId};
use gimli::constants as dw;

#[derive(Default)]
pub struct Identity<'a> {
    /// The linkage name, or else the name in the source.
    pub name: Option<&'a [u8]>,
    /// Its declaration, if the name is no linkage name and so lacks its scopes.
    pub unqualified: Option<DieId>,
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

impl<'a> Identity<'a> {
    /// Takes from an entry what the entries before it have not said.
    fn add(&mut self, entry: &Die<'a>) {
        if !self.has_linkage_name {
            let linkage_name = entry.linkage_name();
            self.has_linkage_name = linkage_name.is_some();
            self.name = linkage_name.or(self.name).or_else(|| entry.name());
            self.unqualified = if self.has_linkage_name { None } else { Some(entry.id) };
        }
        if entry.has(dw::DW_AT_external) {
            self.is_external = entry.flag(dw::DW_AT_external);
        }
        self.file = self.file.or_else(|| Some((entry.id.unit, entry.number(dw::DW_AT_decl_file)?)));
        self.line = self.line.or_else(|| entry.number(dw::DW_AT_decl_line));
        self.column = self.column.or_else(|| entry.number(dw::DW_AT_decl_column));
    }
}

impl DebugInfo {
    pub fn identify(&self, function: DieId) -> Identity<'_> {
        let mut identity = Identity::default();
        let mut next = self.die(function);
        for _ in 0..MAX_ORIGINS {
            let Some(entry) = next else { break };
            identity.add(&entry);
            // Such a name is unique in the program, so nothing more is needed to tell it apart.
            if identity.has_linkage_name && identity.is_external {
                break;
            }
            next = entry.origin();
        }
        identity
    }
}
