//! Call frame information: `.eh_frame` and `.debug_frame`.
//!
//! gimli's reader stops at opcodes and augmentation letters that real compilers emit, and gives one
//! meaning to an opcode that has two. So the entries are read here, and plugins describe the rest.

mod entries;
mod expression;
mod row;
#[cfg(test)]
mod tests;

pub use entries::Fde;
pub use expression::{ExpressionFormat, load};
pub use row::{CfaRule, RegisterRule, Row};

use crate::search_index::SearchIndex;
use bytes::Bytes;
use gimli::constants::{
    DW_EH_PE_datarel, DW_EH_PE_pcrel, DW_EH_PE_sdata4, DW_EH_PE_udata4, DwEhPe,
};
use xunwind_model::wire::Cursor;

/// CFI that cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SectionKind {
    EhFrame,
    DebugFrame,
}

impl SectionKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::EhFrame => ".eh_frame",
            Self::DebugFrame => ".debug_frame",
        }
    }
}

/// Bytes, and the address of the first.
#[derive(Clone)]
pub struct Placed {
    pub address: u64,
    pub bytes: Bytes,
}

/// A section of CFI, indexed by address.
pub struct FrameSection {
    pub kind: SectionKind,
    data: Placed,
    big_endian: bool,
    address_size: u8,
    index: Index,
}

enum Index {
    /// The linker's table: pairs of a function's and its FDE's distance from `base`.
    Table { base: u64, pairs: Bytes, search: SearchIndex },
    /// Each function's start and its FDE's offset.
    Scanned(Vec<(u64, usize)>),
}

impl FrameSection {
    /// `header` is `.eh_frame_hdr`, which saves a scan.
    pub fn new(
        kind: SectionKind,
        data: Placed,
        header: Option<Placed>,
        big_endian: bool,
        address_size: u8,
    ) -> Self {
        let index = Index::Scanned(Vec::new());
        let mut section = Self { kind, data, big_endian, address_size, index };
        let table =
            header.and_then(|header| Some((header.address, linker_table(&header, big_endian)?)));
        let table = table.map(|(base, pairs)| {
            let search = SearchIndex::new(pairs.as_chunks().0, |pair| section.field(base, pair, 0));
            Index::Table { base, pairs, search }
        });
        section.index = table.unwrap_or_else(|| Index::Scanned(section.scan()));
        section
    }

    /// The address of `.eh_frame`, for a file whose section headers are gone.
    pub fn address_from_header(header: &Placed, big_endian: bool) -> Option<u64> {
        let start = Cursor::new(&header.bytes, big_endian);
        let encoding = DwEhPe(start.at(1).u8()?);
        let distance =
            start.at(4).u32().filter(|_| encoding == DW_EH_PE_pcrel | DW_EH_PE_sdata4)?;
        Some(header.address.wrapping_add(4).wrapping_add_signed((distance as i32).into()))
    }

    /// The last FDE that starts at or before `address`.
    pub fn fde_before(&self, address: u64) -> Result<Option<Fde<'_>>, Corrupt> {
        let offset = match &self.index {
            Index::Table { base, pairs, search } => {
                let field = |pair: &_, at| self.field(*base, pair, at);
                let before = search.up_to(pairs.as_chunks().0, address, |pair| field(pair, 0));
                before.last().map(|pair| field(pair, 4).wrapping_sub(self.data.address) as usize)
            }
            Index::Scanned(starts) => {
                let before = &starts[..starts.partition_point(|&(start, _)| start <= address)];
                before.last().map(|&(_, offset)| offset)
            }
        };
        offset.map(|offset| self.fde(offset).ok_or(Corrupt)).transpose()
    }

    pub fn fde_at(&self, address: u64) -> Result<Option<Fde<'_>>, Corrupt> {
        Ok(self.fde_before(address)?.filter(|fde| fde.range.contains(&address)))
    }

    /// One of the addresses in a pair of the linker's table.
    #[inline]
    fn field(&self, base: u64, pair: &[u8; 8], at: usize) -> u64 {
        let distance = Cursor::new(pair, self.big_endian).at(at).u32().unwrap_or(0);
        self.truncate(base.wrapping_add_signed((distance as i32).into()))
    }

    fn truncate(&self, address: u64) -> u64 {
        if self.address_size == 4 { address & u64::from(u32::MAX) } else { address }
    }
}

fn linker_table(header: &Placed, big_endian: bool) -> Option<Bytes> {
    let mut cursor = Cursor::new(&header.bytes, big_endian);
    let &[1, pointer, count, table] = cursor.bytes(4)? else { return None };
    let [pointer, count, table] = [pointer, count, table].map(DwEhPe);
    // Every linker writes these encodings. Any other table is ignored, and the section is scanned.
    if ![DW_EH_PE_udata4, DW_EH_PE_sdata4].contains(&pointer.format())
        || count != DW_EH_PE_udata4
        || table != DW_EH_PE_datarel | DW_EH_PE_sdata4
    {
        return None;
    }
    let (_section, count) = (cursor.u32()?, cursor.u32()?);
    let pairs = header.bytes.slice_ref(cursor.bytes(u64::from(count) * 8)?);
    (count > 0).then_some(pairs)
}
