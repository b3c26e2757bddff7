//! What `record` and `inject` add to perf.data, in places that perf ignores.
//!
//! - The **version** is in `sample_regs_user` of each event whose stack dumps were replaced by call
//!   chains, below the letters `XUNW`. A version that we do not know is read as perf would.
//! - A sample's **stop reason** is in bits 3 to 11 of its `misc`.
//! - A **language's own frames** are entries of the user's call chain that no code can have. See
//!   [`language_frames`](xunwind_engine::description::language_frames).
//! - **Stored files** come in pieces, each in a record of the retired type `HEADER_EVENT_TYPE`. Its
//!   body has `XUNWFILE`, the piece's u64 offset in the file, the u32 sizes of the name and of the
//!   data, the name, and the data as a zstd frame. A piece replaces the file from its offset on.
//!   In a file with [checksums](super::checksums), the record ends with the CRC-32 of the rest of it.

use super::encode::ByteOrder;
use super::event::{Event, field};
use super::record::{HEADER_SIZE, Record, kind};
use xunwind_engine::description::StoredFiles;
use xunwind_engine::description::stored::{PIECE_SIZE, Piece};
use xunwind_model::stop::Stop;

const VERSION_1: u64 = u32::from_be_bytes(*b"XUNW") as u64 * (1 << 32) + 1;
/// Set beside the version if the recording has stored files, which takes a pass to find.
const HAS_STORED_FILES: u64 = 1 << 16;

const STOP_SHIFT: u16 = 3;
const STOP_MASK: u16 = 0x1ff;

const FILE_MAGIC: &[u8; 8] = b"XUNWFILE";
/// perf checks that the record could be what its type once was: an id and a name of 64 bytes.
const MIN_BODY_SIZE: usize = 72;
const CHECKSUM_SIZE: usize = 4;

/// Which additions a recording has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extension {
    StopReasons,
    StopReasonsAndStoredFiles,
}

impl Extension {
    #[inline]
    pub fn of(event: &Event) -> Option<Self> {
        let all = [Self::StopReasons, Self::StopReasonsAndStoredFiles];
        let marked = all.into_iter().find(|extension| extension.mark() == event.register_mask);
        marked.filter(|_| !event.has(field::REGS_USER))
    }

    /// The value for `sample_regs_user`.
    #[inline]
    pub fn mark(self) -> u64 {
        match self {
            Self::StopReasons => VERSION_1,
            Self::StopReasonsAndStoredFiles => VERSION_1 | HAS_STORED_FILES,
        }
    }
}

/// A sample's `misc`, with this reason.
pub fn with_stop(misc: u16, stop: Stop) -> u16 {
    misc & !(STOP_MASK << STOP_SHIFT) | stop.code() << STOP_SHIFT
}

#[inline]
pub fn stop_in(misc: u16) -> Stop {
    Stop::from_code(misc >> STOP_SHIFT & STOP_MASK)
}

/// The records that make `bytes` the contents of a stored file from `offset` on.
pub fn file_records(order: ByteOrder, name: &[u8], offset: u64, bytes: &[u8]) -> Vec<u8> {
    let pieces = bytes.chunks(PIECE_SIZE).zip((offset..).step_by(PIECE_SIZE));
    let records = pieces.filter_map(|(bytes, offset)| {
        piece_record(order, name, offset, &zstd::bulk::compress(bytes, 3).ok()?)
    });
    records.flatten().collect()
}

pub fn piece_record(order: ByteOrder, name: &[u8], offset: u64, packed: &[u8]) -> Option<Vec<u8>> {
    let sizes = [name, packed].map(|part| order.u32(part.len() as u32));
    let mut body = [FILE_MAGIC, &order.u64(offset), sizes.as_flattened(), name, packed].concat();
    body.resize((body.len() + CHECKSUM_SIZE).max(MIN_BODY_SIZE), 0);
    let mut record = order.record(kind::HEADER_EVENT_TYPE, 0, &[&body])?;
    let (checked, checksum) = record.split_last_chunk_mut()?;
    *checksum = order.u32(crc32fast::hash(checked));
    Some(record)
}

/// Whether the record of a piece agrees with its checksum.
pub fn is_whole_piece(record: &[u8], big_endian: bool) -> bool {
    let Some((checked, checksum)) = record.split_last_chunk::<CHECKSUM_SIZE>() else {
        return false;
    };
    checked.get(HEADER_SIZE..).is_some_and(|body| body.starts_with(FILE_MAGIC))
        && *checksum == ByteOrder { big_endian }.u32(crc32fast::hash(checked))
}

/// The name of a stored file and a piece of it, if the record is one of those.
pub fn piece_in(record: &Record, big_endian: bool) -> Option<(&[u8], Piece)> {
    let mut body = record.body(big_endian);
    if record.kind != kind::HEADER_EVENT_TYPE || body.bytes(8)? != FILE_MAGIC {
        return None;
    }
    let (offset, name_size, packed_size) = (body.u64()?, body.u32()?, body.u32()?);
    let name = body.bytes(name_size.into())?;
    // The piece is copied, so that it does not hold on to the window or buffer of the record.
    Some((name, Piece { offset, packed: body.bytes(packed_size.into())?.into() }))
}

pub fn take_piece(files: &mut StoredFiles, record: &Record, big_endian: bool) {
    if let Some((name, piece)) = piece_in(record, big_endian) {
        files.add_piece(name, piece);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use xunwind_model::stop::Unsampled;

    #[test]
    fn a_stop_reason_leaves_perf_s_bits_alone() {
        let stops = [Stop::Root, Stop::PluginFailed, Stop::RegisterUnknown(255), Stop::AsRecorded];
        for stop in stops.into_iter().chain(Unsampled::ALL.map(Stop::Unsampled)) {
            let misc = with_stop(with_stop(0xf007, Stop::RegisterUnknown(77)), stop);
            assert_eq!((stop_in(misc), misc & 0xf007), (stop, 0xf007));
        }
    }
}
