//! The records of a file that `record` has written, each of which can be checked by itself.
//!
//! There are three kinds: the end of a round, a piece of a stored file, and a compressed record. That
//! holds one zstd frame with a checksum, and the frame holds whole records. perf misplaces the output
//! of a second frame in one record, so there never is one.

use super::encode::ByteOrder;
use super::extension;
use super::record::{HEADER_SIZE, kind};
use bytes::Bytes;
use std::io;
use xunwind_model::wire::Cursor;
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe;

/// A frame takes records up to this size, or else one record. That much is lost with a damaged one.
pub const FRAME_SIZE: usize = 48 << 10;
/// The size of the largest record, packed or not.
pub const MAX_SIZE: usize = u16::MAX as usize;
pub const ZSTD_LEVEL: i32 = 1;
/// Where a frame has its Frame_Header_Descriptor, and that byte's Content_Checksum_flag.
const DESCRIPTOR: usize = 4;
const HAS_CHECKSUM: u8 = 1 << 2;

pub struct Packer {
    compressor: Compressor<'static>,
    order: ByteOrder,
}

impl Packer {
    pub fn new(order: ByteOrder) -> io::Result<Self> {
        let mut compressor = Compressor::new(ZSTD_LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(Self { compressor, order })
    }

    /// Appends a compressed record with as many of `records` as fit. Returns their size.
    pub fn pack(&mut self, records: &[u8], out: &mut Vec<u8>) -> io::Result<usize> {
        let mut taken = 0;
        while let Some((_, size)) = header_of(&records[taken..], self.order.big_endian)
            && (HEADER_SIZE..=records.len() - taken).contains(&size)
            && (taken == 0 || taken + size <= FRAME_SIZE)
        {
            taken += size;
        }
        let frame = self.compressor.compress(&records[..taken])?;
        // Only a call chain makes a record this large, and addresses always shrink.
        if taken == 0 || HEADER_SIZE + frame.len() > MAX_SIZE {
            return Err(io::Error::other("a record cannot be compressed"));
        }
        // perf 6.1 knows only this form, which has no padding.
        out.extend(self.order.record_header(
            kind::COMPRESSED,
            0,
            (HEADER_SIZE + frame.len()) as u16,
        ));
        out.extend(frame);
        Ok(taken)
    }
}

#[derive(Default)]
pub struct Unpacker {
    /// Records that have passed their check, and have not been taken yet.
    pub unread: Bytes,
    decompressor: Decompressor<'static>,
}

impl Unpacker {
    /// Makes what `record` holds the unread records. False if it is damaged.
    pub fn unpack(&mut self, record: &Bytes, big_endian: bool, skips_compressed: bool) -> bool {
        let records = match header_of(record, big_endian) {
            Some((kind::FINISHED_ROUND, HEADER_SIZE)) => Some(record.clone()),
            Some((kind::HEADER_EVENT_TYPE, _)) if extension::is_whole_piece(record, big_endian) => {
                Some(record.clone())
            }
            Some((kind::COMPRESSED, _)) => {
                self.open_frame(&record[HEADER_SIZE..], skips_compressed)
            }
            _ => None,
        };
        let is_whole = records.is_some();
        self.unread = records.unwrap_or_default();
        is_whole
    }

    fn open_frame(&mut self, frame: &[u8], is_skipped: bool) -> Option<Bytes> {
        let has_checksum = frame.get(DESCRIPTOR).is_some_and(|flags| flags & HAS_CHECKSUM != 0);
        let Ok(Some(size)) = zstd_safe::get_frame_content_size(frame) else { return None };
        // This shows cheaply that the record's size is right, so that it hides no later record.
        let fills_record = zstd_safe::find_frame_compressed_size(frame) == Ok(frame.len());
        if !has_checksum || !fills_record || size > MAX_SIZE as u64 {
            return None;
        }
        if is_skipped {
            return Some(Bytes::new());
        }
        self.decompressor.decompress(frame, size as usize).ok().map(Bytes::from)
    }
}

/// The size that the record at the start of `bytes` claims, if it is of one of the three kinds.
pub fn claimed_size(bytes: &[u8], big_endian: bool) -> Option<usize> {
    let (kind, size) = header_of(bytes, big_endian)?;
    let kinds = [kind::FINISHED_ROUND, kind::HEADER_EVENT_TYPE, kind::COMPRESSED];
    (kinds.contains(&kind) && size >= HEADER_SIZE).then_some(size)
}

/// A record's type and size.
fn header_of(bytes: &[u8], big_endian: bool) -> Option<(u32, usize)> {
    let mut header = Cursor::new(bytes, big_endian);
    let (kind, _misc, size) = (header.u32()?, header.u16()?, header.u16()?);
    Some((kind, size.into()))
}
