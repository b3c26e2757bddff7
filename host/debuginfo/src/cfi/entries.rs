//! CIEs and FDEs.
#![allow(non_upper_case_globals, reason = "the specification's names")]

use super::{FrameSection, SectionKind};
use gimli::constants::*;
use std::ops::Range;
use xunwind_model::wire::Cursor;
use xunwind_plugin_api::Column;

/// A signed number of the size of an address, for which gimli has no name.
const DW_EH_PE_signed: DwEhPe = DwEhPe(0x08);

#[derive(Clone)]
pub struct Cie<'a> {
    pub code_alignment: u64,
    pub data_alignment: i64,
    pub return_column: Column,
    pub is_signal_frame: bool,
    pub pointer_encoding: DwEhPe,
    has_augmentation_data: bool,
    pub instructions: Cursor<'a>,
}

pub struct Fde<'a> {
    /// The addresses that it covers.
    pub range: Range<u64>,
    pub(super) section: &'a FrameSection,
    pub(super) cie: Cie<'a>,
    pub(super) instructions: Cursor<'a>,
}

struct CieOrFde<'a> {
    /// For an FDE, the offset of its CIE.
    cie_offset: Option<usize>,
    /// What follows its id.
    body: Cursor<'a>,
    /// The offset of the next entry.
    end: usize,
}

impl FrameSection {
    /// The start and offset of every FDE that can be read, by start.
    pub(super) fn scan(&self) -> Vec<(u64, usize)> {
        let mut starts = Vec::new();
        // FDEs mostly share their CIE with the one before, so that is read only when it changes.
        let (mut last_cie_offset, mut cie) = (None, None);
        let mut offset = 0;
        while let Some(mut entry) = self.entry(offset) {
            if let Some(cie_offset) = entry.cie_offset {
                if last_cie_offset != Some(cie_offset) {
                    last_cie_offset = Some(cie_offset);
                    cie = self.cie(cie_offset);
                }
                // Linkers leave the entries of discarded functions at address 0.
                if let Some(cie) = &cie
                    && let Some(range) = self.range(&mut entry.body, cie)
                    && range.start != 0
                    && !range.is_empty()
                {
                    starts.push((range.start, offset));
                }
            }
            offset = entry.end;
        }
        starts.sort_unstable();
        starts.dedup_by_key(|(start, _)| *start);
        starts
    }

    pub(super) fn fde(&self, offset: usize) -> Option<Fde<'_>> {
        let CieOrFde { cie_offset, mut body, .. } = self.entry(offset)?;
        let cie = self.cie(cie_offset?)?;
        let range = self.range(&mut body, &cie)?;
        if cie.has_augmentation_data {
            let size = body.uleb()?;
            body.bytes(size)?;
        }
        Some(Fde { range, section: self, cie, instructions: body })
    }

    fn entry(&self, offset: usize) -> Option<CieOrFde<'_>> {
        let mut cursor = Cursor::new(&self.data.bytes, self.big_endian).at(offset);
        let (size, is_wide) = match cursor.u32()? {
            u32::MAX => (cursor.u64()?, true),
            size => (size.into(), false),
        };
        let mut body = Cursor::new(cursor.bytes(size)?, self.big_endian);
        let end = self.data.bytes.len() - cursor.rest.len();
        let id_offset = end - body.rest.len();
        let cie_offset = match self.kind {
            SectionKind::EhFrame => match body.u32()? {
                0 => None,
                distance => Some(id_offset.wrapping_sub(distance as usize)),
            },
            SectionKind::DebugFrame if size == 0 => None,
            SectionKind::DebugFrame if is_wide => {
                Some(body.u64()?).filter(|&id| id != u64::MAX).map(|id| id as usize)
            }
            SectionKind::DebugFrame => {
                Some(body.u32()?).filter(|&id| id != u32::MAX).map(|id| id as usize)
            }
        };
        Some(CieOrFde { cie_offset, body, end })
    }

    fn cie(&self, offset: usize) -> Option<Cie<'_>> {
        let mut body = self.entry(offset).filter(|entry| entry.cie_offset.is_none())?.body;
        let version = body.u8().filter(|version| matches!(version, 1 | 3 | 4))?;
        let augmentation = body.c_string();
        if version == 4 && body.bytes(2)? != [self.address_size, 0] {
            return None;
        }
        let mut cie = Cie {
            code_alignment: body.uleb()?,
            data_alignment: body.sleb()?,
            return_column: match version {
                1 => body.u8()?.into(),
                _ => body.uleb()?.try_into().ok()?,
            },
            is_signal_frame: augmentation.contains(&b'S'),
            pointer_encoding: DW_EH_PE_absptr,
            has_augmentation_data: augmentation.starts_with(b"z"),
            instructions: body,
        };
        let size = if cie.has_augmentation_data { body.uleb()? } else { 0 };
        let mut data = Cursor::new(body.bytes(size)?, self.big_endian);
        for letter in augmentation {
            match letter {
                b'R' => cie.pointer_encoding = DwEhPe(data.u8()?),
                b'L' => _ = data.u8()?,
                b'P' => {
                    let encoding = DwEhPe(data.u8()?);
                    self.number(&mut data, encoding)?;
                }
                // Vendors' letters carry no data, and `z` says where the data ends if they do.
                _ if cie.has_augmentation_data || *letter == b'S' => {}
                _ => return None,
            }
        }
        cie.instructions = body;
        Some(cie)
    }

    fn range(&self, body: &mut Cursor<'_>, cie: &Cie<'_>) -> Option<Range<u64>> {
        let start = self.pointer(body, cie.pointer_encoding)?;
        Some(start..start.checked_add(self.number(body, cie.pointer_encoding)?)?)
    }

    /// `cursor` must be inside the section, since a relative pointer counts from its own address.
    pub(super) fn pointer(&self, cursor: &mut Cursor<'_>, encoding: DwEhPe) -> Option<u64> {
        let offset = cursor.rest.as_ptr().addr().wrapping_sub(self.data.bytes.as_ptr().addr());
        let base = match encoding.application() {
            _ if encoding.is_indirect() => return None,
            DW_EH_PE_absptr => 0,
            DW_EH_PE_pcrel => self.data.address.wrapping_add(offset as u64),
            _ => return None,
        };
        Some(self.truncate(base.wrapping_add(self.number(cursor, encoding)?)))
    }

    fn number(&self, cursor: &mut Cursor<'_>, encoding: DwEhPe) -> Option<u64> {
        Some(match encoding.format() {
            _ if encoding.is_absent() => 0,
            DW_EH_PE_absptr | DW_EH_PE_signed => cursor.uint(self.address_size)?,
            DW_EH_PE_uleb128 => cursor.uleb()?,
            DW_EH_PE_udata2 => cursor.u16()?.into(),
            DW_EH_PE_udata4 => cursor.u32()?.into(),
            DW_EH_PE_udata8 | DW_EH_PE_sdata8 => cursor.u64()?,
            DW_EH_PE_sleb128 => cursor.sleb()? as u64,
            DW_EH_PE_sdata2 => cursor.u16()? as i16 as u64,
            DW_EH_PE_sdata4 => cursor.u32()? as i32 as u64,
            _ => return None,
        })
    }
}
