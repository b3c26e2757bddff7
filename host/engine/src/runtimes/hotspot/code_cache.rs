//! The code cache: from an address to the blob that holds it.
//!
//! The memory of a compiled method is used again once that has been unloaded. So a blob serves a
//! sample only if it is still there afterwards, and has not replaced another since the sample.

use super::nmethod::{Nmethod, NmethodLayout};
use super::tables::{Field, Tables};
use crate::description::language_frames::{LanguageFrame, SourcePosition};
use crate::runtimes::language::Process;
use crate::runtimes::reader::Reader;
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use xunwind_model::text::printable;
use xunwind_plugin_api::Rule;

/// HotSpot has one heap, or three.
const MAX_HEAPS: u64 = 8;
/// In a segment map, the mark of a segment that is not in use. Any other byte leads back by so many.
const FREE_SEGMENT: u64 = 0xff;
const MAX_HOPS: usize = 4096;
/// Past this many, the blobs are read anew.
const MAX_KNOWN: usize = 32 << 10;
/// In nanoseconds. A blob that is first seen this long after a sample may not be the one that ran.
const MAX_DELAY: u64 = 2_000_000_000;

struct Heap {
    addresses: Range<u64>,
    segment_map: u64,
    log2_segment_size: u32,
}

struct Layout {
    block_is_used: Field,
    block_size: u64,
    name: Field,
    size: Field,
    frame_size: Field,
    frame_complete: Field,
    /// From JDK 23 on it is an offset, and before that an address.
    code_offset: Option<Field>,
    code_begin: Option<Field>,
    data_offset: Field,
    nmethod: NmethodLayout,
}

pub struct CodeCache {
    layout: Layout,
    heaps: Vec<Heap>,
    /// By their addresses. They do not overlap.
    blobs: BTreeMap<u64, Blob>,
}

pub struct Blob {
    end: u64,
    /// Its name's address, its size, and a compiled method's id.
    identity: [u64; 3],
    /// It serves the samples from the first of these times to the second.
    valid_from: u64,
    checked_at: u64,
    pub code: Range<u64>,
    /// In bytes, or 0 if it has no frame of a fixed size.
    pub frame_size: u64,
    /// From this address on, the frame has been built.
    pub frame_complete: Option<u64>,
    pub kind: BlobKind,
    /// By address, what the analysis of its instructions has found.
    pub analysed: HashMap<u64, Option<Arc<Rule>>>,
}

pub enum BlobKind {
    Nmethod(Box<Nmethod>),
    /// Any other code, with a frame that has HotSpot's name for it.
    Stub(Arc<LanguageFrame>),
}

impl CodeCache {
    pub fn new(tables: &Tables, bias: u8, memory: Reader<'_>) -> Option<Self> {
        let layout = Layout {
            block_is_used: tables.field(&["HeapBlock::Header::_used"])?,
            block_size: tables.size_of("HeapBlock")?,
            name: tables.field(&["CodeBlob::_name"])?,
            size: tables.field(&["CodeBlob::_size"])?,
            frame_size: tables.field(&["CodeBlob::_frame_size"])?,
            frame_complete: tables.field(&["CodeBlob::_frame_complete_offset"])?,
            code_offset: tables.field(&["CodeBlob::_code_offset"]),
            code_begin: tables.field(&["CodeBlob::_code_begin"]),
            data_offset: tables.field(&["CodeBlob::_data_offset"])?,
            nmethod: NmethodLayout::new(tables, bias, memory)?,
        };
        Some(Self { layout, heaps: heaps(tables, memory)?, blobs: BTreeMap::new() })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.addresses.contains(&address))
    }

    /// The blob whose code held an address at the sample.
    pub fn blob_at(&mut self, address: u64, process: &Process<'_>) -> Option<&mut Blob> {
        let known = self.blobs.range(..=address).next_back().filter(|(_, blob)| address < blob.end);
        let known = known.map(|(&start, blob)| (start, blob.checked_at));
        let start = match known {
            Some((start, checked_at)) if checked_at >= process.sample_time => start,
            Some((start, _)) if self.is_unchanged(start, process) => start,
            _ => self.read_new(address, process)?,
        };
        let blob = self.blobs.get_mut(&start)?;
        (blob.valid_from <= process.sample_time && blob.code.contains(&address)).then_some(blob)
    }

    /// A blob that cannot be read any more counts as unchanged, since its process has just ended.
    fn is_unchanged(&mut self, start: u64, process: &Process<'_>) -> bool {
        let Some(blob) = self.blobs.get_mut(&start) else { return false };
        let Some(block) = self.layout.block(start, process.later) else { return true };
        let has_nmethod = matches!(blob.kind, BlobKind::Nmethod(_));
        if self.layout.identity(&block, has_nmethod, process.later) != Some(blob.identity) {
            return false;
        }
        blob.checked_at = process.later_time;
        true
    }

    /// Returns the blob's address.
    fn read_new(&mut self, address: u64, process: &Process<'_>) -> Option<u64> {
        let start = self.block_start(address, process.later)? + self.layout.block_size;
        let mut blob = self.layout.blob(start, process).filter(|blob| address < blob.end)?;
        if self.blobs.len() >= MAX_KNOWN {
            self.blobs.clear();
        }
        while let Some((&replaced, _)) =
            self.blobs.range(..blob.end).next_back().filter(|(_, old)| old.end > start)
        {
            // It is not known when the one took the other's place.
            blob.valid_from = process.later_time;
            self.blobs.remove(&replaced);
        }
        self.blobs.insert(start, blob);
        Some(start)
    }

    fn block_start(&self, address: u64, memory: Reader<'_>) -> Option<u64> {
        let heap = self.heaps.iter().find(|heap| heap.addresses.contains(&address))?;
        let mut segment = (address - heap.addresses.start) >> heap.log2_segment_size;
        for _ in 0..MAX_HOPS {
            match memory.uint(heap.segment_map, segment, 1)? {
                FREE_SEGMENT => break,
                0 => return Some(heap.addresses.start + (segment << heap.log2_segment_size)),
                back => segment = segment.checked_sub(back)?,
            }
        }
        None
    }
}

fn heaps(tables: &Tables, memory: Reader<'_>) -> Option<Vec<Heap>> {
    let field = |name| tables.field(&[name]);
    let list = field("CodeCache::_heaps")?.value(memory)?;
    let count = tables.field(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"])?;
    let entries = field("GrowableArray<int>::_data")?.at(list, memory)?;
    let (low, high) =
        (field("VirtualSpace::_low_boundary")?, field("VirtualSpace::_high_boundary")?);
    let heap = |index: u64| {
        let heap = memory.pointer(entries, index * u64::from(memory.word_size))?;
        let space = |name| Some(heap.wrapping_add(field(name)?.offset));
        let (code, map) = (space("CodeHeap::_memory")?, space("CodeHeap::_segmap")?);
        let log2_segment_size = field("CodeHeap::_log2_segment_size")?.at(heap, memory)?;
        Some(Heap {
            addresses: low.at(code, memory)?..high.at(code, memory)?.min(i64::MAX as u64),
            segment_map: low.at(map, memory)?,
            log2_segment_size: u32::try_from(log2_segment_size).ok().filter(|&bits| bits < 32)?,
        })
    };
    (0..count.at(list, memory)?.min(MAX_HEAPS)).map(heap).collect()
}

impl Layout {
    /// The header of the heap's block, and then that of the blob at `start`.
    fn block(&self, start: u64, memory: Reader<'_>) -> Option<Vec<u8>> {
        memory.bytes(start - self.block_size, 0, self.block_size.saturating_add(self.nmethod.size))
    }

    /// `None` if the block is free.
    fn identity(&self, block: &[u8], has_nmethod: bool, memory: Reader<'_>) -> Option<[u64; 3]> {
        self.block_is_used.of(block, memory).filter(|&is_used| is_used != 0)?;
        let header = block.get(self.block_size as usize..)?;
        let id = if has_nmethod { self.nmethod.compile_id.of(header, memory)? } else { 0 };
        Some([self.name.of(header, memory)?, self.size.of(header, memory)?, id])
    }

    fn blob(&self, start: u64, process: &Process<'_>) -> Option<Blob> {
        let memory = process.later;
        let block = self.block(start, memory)?;
        let header = block.get(self.block_size as usize..)?;
        let past_start = |field: Field| start.checked_add(field.of(header, memory)?);
        let code_start = match self.code_offset {
            Some(offset) => past_start(offset)?,
            None => self.code_begin?.of(header, memory)?,
        };
        let name = memory.c_string(self.name.of(header, memory)?)?;
        let kind = match &name[..] {
            b"nmethod" | b"native nmethod" => {
                BlobKind::Nmethod(self.nmethod.read(start, code_start, header, memory)?.into())
            }
            _ => BlobKind::Stub(LanguageFrame::new(vec![SourcePosition::named(&printable(&name))])),
        };
        let frame_words = u64::try_from(self.frame_size.signed_of(header, memory)?).unwrap_or(0);
        let frame_complete = u64::try_from(self.frame_complete.signed_of(header, memory)?).ok();
        Some(Blob {
            end: past_start(self.size)?,
            identity: self.identity(&block, matches!(kind, BlobKind::Nmethod(_)), memory)?,
            valid_from: process.later_time.saturating_sub(MAX_DELAY),
            checked_at: process.later_time,
            code: code_start..past_start(self.data_offset)?,
            frame_size: frame_words.checked_mul(memory.word_size.into())?,
            frame_complete: frame_complete.and_then(|offset| code_start.checked_add(offset)),
            kind,
            analysed: HashMap::default(),
        })
    }
}
