//! Inflating chunks, of which only the most recently used stay in memory.

use super::index::{Index, Stream, Windows};
use super::inflate;
use crate::compression::decompress_section;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

/// For all sections together. It is what a JVM's or Ceph's profile leaves of 256 MiB.
const MAX_RECENT_SIZE: usize = 72 << 20;
/// A chunk that has been inflated this often stays, so that no order of reads can take very long.
const MAX_INFLATIONS: u8 = 4;

/// The last was used last.
static RECENT: Mutex<VecDeque<Arc<Vec<u8>>>> = Mutex::new(VecDeque::new());

pub struct IndexedStream {
    pub stream: Stream,
    pub index: Index,
    states: Vec<Mutex<ChunkState>>,
    /// Made anew once a window from the cache has proved damaged.
    remade_index: OnceLock<Option<Index>>,
    /// All of the section, once a chunk has failed its check even so.
    whole: OnceLock<Vec<u8>>,
}

#[derive(Default)]
struct ChunkState {
    bytes: Weak<Vec<u8>>,
    inflations: u8,
    kept: Option<Arc<Vec<u8>>>,
}

impl IndexedStream {
    pub fn new(stream: Stream, index: Index) -> Self {
        let states = index.chunks.iter().map(|_| Mutex::default()).collect();
        Self { stream, index, states, remade_index: OnceLock::new(), whole: OnceLock::new() }
    }

    /// The bytes of a range within the section. `None` if the stream is damaged.
    pub fn read(&self, range: Range<u32>) -> Option<Vec<u8>> {
        let chunks = &self.index.chunks;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(range.len()).ok()?;
        let first = chunks.partition_point(|chunk| chunk.range.end <= range.start);
        let touched = chunks[first..].iter().take_while(|chunk| chunk.range.start < range.end);
        for (position, chunk) in (first..).zip(touched) {
            let Some(inflated) = self.chunk(position) else {
                return Some(self.whole().get(range.start as usize..range.end as usize)?.into());
            };
            let Range { start, end } = chunk.range;
            let [from, to] = [range.start, range.end].map(|at| at.clamp(start, end) - start);
            bytes.extend(&inflated[from as usize..to as usize]);
        }
        Some(bytes)
    }

    #[cfg(all(test, feature = "restart-points"))]
    pub fn is_inflated_whole(&self) -> bool {
        self.whole.get().is_some()
    }

    /// Empty if the stream is damaged.
    pub fn whole(&self) -> &[u8] {
        let (format, size) = (object::elf::ELFCOMPRESS_ZLIB, self.stream.inflated_size.into());
        let inflate = || decompress_section(&self.stream.bytes, format, size).unwrap_or_default();
        self.whole.get_or_init(inflate)
    }

    fn chunk(&self, position: usize) -> Option<Arc<Vec<u8>>> {
        if self.whole.get().is_some() {
            return None;
        }
        let mut state = self.states[position].lock();
        if let Some(bytes) = state.bytes.upgrade() {
            note_use(&bytes);
            return Some(bytes);
        }
        let bytes = Arc::new(self.inflate(position)?);
        state.bytes = Arc::downgrade(&bytes);
        state.inflations += 1;
        if state.inflations == MAX_INFLATIONS {
            state.kept = Some(bytes.clone());
        }
        note_use(&bytes);
        Some(bytes)
    }

    fn inflate(&self, position: usize) -> Option<Vec<u8>> {
        let log = |error: &_| log::debug!("cannot inflate from a restart point: {error}");
        let by = |index: &Index| {
            let wanted = &self.index.chunks[position].range;
            let chunk = index.chunks.get(position).filter(|chunk| chunk.range == *wanted)?;
            inflate::chunk(&self.stream, &index.windows, chunk).inspect_err(log).ok()
        };
        by(&self.index).or_else(|| {
            let Windows::Cached(appendix) = &self.index.windows else { return None };
            let remake = || {
                appendix.discard();
                inflate::index(&self.stream).inspect_err(log).ok()
            };
            by(self.remade_index.get_or_init(remake).as_ref()?)
        })
    }
}

impl Drop for IndexedStream {
    fn drop(&mut self) {
        for bytes in self.states.iter_mut().filter_map(|state| state.get_mut().bytes.upgrade()) {
            RECENT.lock().retain(|recent| !Arc::ptr_eq(recent, &bytes));
        }
    }
}

fn note_use(bytes: &Arc<Vec<u8>>) {
    let mut recent = RECENT.lock();
    let position = recent.iter().rposition(|other| Arc::ptr_eq(other, bytes));
    if let Some(own) = position.and_then(|position| recent.remove(position)) {
        return recent.push_back(own);
    }
    let mut size: usize = recent.iter().chain([bytes]).map(|chunk| chunk.len()).sum();
    while size > MAX_RECENT_SIZE
        && let Some(oldest) = recent.pop_front()
    {
        size -= oldest.len();
    }
    recent.push_back(bytes.clone());
}
