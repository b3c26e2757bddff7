//! The header of a file-mode recording, and the sections that it points to.

use super::checksums::CheckedStart;
use super::event::{Event, FIRST_ATTR_SIZE, MAX_EVENTS};
use super::metadata::Metadata;
use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use xunwind_debuginfo::mapped::Window;
use xunwind_model::wire::Cursor;

pub const FILE_HEADER_SIZE: u64 = 104;
const HEADER_SIZE_WITHOUT_FEATURES: u64 = 72;
const SECTION_ENTRY_SIZE: u64 = 16;
/// Offsets in the header.
const ATTR_ENTRY_SIZE_FIELD: usize = 16;
const ATTRS_SECTION_FIELD: usize = 24;
const DATA_OFFSET_FIELD: usize = 40;
const DATA_SIZE_FIELD: usize = 48;
/// An event has one id for each CPU and thread.
const MAX_IDS: u64 = 1 << 24;

/// The first 16 bytes of any recording.
#[derive(Clone, Copy)]
pub struct Magic {
    pub bytes: [u8; Self::SIZE],
    pub big_endian: bool,
    header_size: u64,
}

impl Magic {
    pub const SIZE: usize = 16;

    pub fn read(reader: &mut impl Read) -> Result<Self> {
        let mut bytes = [0; Self::SIZE];
        match reader.read_exact(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                bail!("not a perf recording: it is empty or shorter than a header")
            }
            other => other?,
        }
        let big_endian = match &bytes[..8] {
            b"PERFILE2" => false,
            b"2ELIFREP" => true,
            b"PERFFILE" => {
                bail!("this recording is from perf 3.1 or older, which is not supported")
            }
            _ => bail!("not a perf recording: it does not start with PERFILE2"),
        };
        let header_size = Cursor::new(&bytes[8..], big_endian).u64().unwrap_or(0);
        ensure!(
            header_size == Self::SIZE as u64 || header_size >= HEADER_SIZE_WITHOUT_FEATURES,
            "the header is damaged: it gives its own size as {header_size}"
        );
        Ok(Self { bytes, big_endian, header_size })
    }

    pub fn is_pipe(&self) -> bool {
        self.header_size == Self::SIZE as u64
    }
}

pub struct FileHeader {
    pub metadata: Metadata,
    pub data: Range<u64>,
    /// Whether the file ends before its features do.
    pub is_cut: bool,
    /// What a checksum has shown to be wrong with the header or the features.
    pub damage: Vec<String>,
}

struct Sections<'a> {
    file: &'a File,
    size: u64,
    big_endian: bool,
    /// The parts that have passed a check, after their offsets. They stand in for the file.
    checked: Vec<(u64, Bytes)>,
}

impl Sections<'_> {
    fn read(&self, offset: u64, size: u64) -> Option<Bytes> {
        let end = offset.checked_add(size).filter(|&end| end <= self.size)?;
        for (start, part) in &self.checked {
            if *start <= offset && end - start <= part.len() as u64 {
                return Some(part.slice((offset - start) as usize..(end - start) as usize));
            }
        }
        match Window::map(self.file, offset, size.try_into().ok()?) {
            Ok(window) => Some(window.bytes()),
            Err(error) => {
                log::debug!("cannot map {size} bytes at byte {offset} of the recording: {error}");
                None
            }
        }
    }

    /// Where the last of the features ends, by their table.
    fn end_of_features(&self, table: &[u8]) -> Option<u64> {
        let last = table.len().checked_sub(SECTION_ENTRY_SIZE as usize)?;
        let mut entry = Cursor::new(table, self.big_endian).at(last);
        entry.u64()?.checked_add(entry.u64()?)
    }

    /// The section that the next {offset, size} pair describes.
    fn follow(&self, entry: &mut Cursor<'_>) -> Option<Bytes> {
        self.read(entry.u64()?, entry.u64()?)
    }
}

impl FileHeader {
    pub fn read(
        file: &File,
        magic: Magic,
        size: u64,
        checked: Option<&CheckedStart>,
    ) -> Result<Self> {
        let big_endian = magic.big_endian;
        let mut sections = Sections { file, size, big_endian, checked: Vec::new() };
        if let Some(start) = checked {
            sections.checked.push((0, start.bytes.clone()));
        }
        let mut damage = Vec::new();
        if checked.is_some_and(|start| start.is_copy) {
            damage.push("damaged in its header, whose copy was used".into());
        }
        let header = sections.read(0, magic.header_size.min(FILE_HEADER_SIZE));
        let header = header.context("the file ends inside its header")?;
        let start = Cursor::new(&header, big_endian);
        let word = |offset| start.at(offset).u64().unwrap_or(0);

        let mut metadata = Metadata::new(big_endian);
        let attrs = sections
            .follow(&mut start.at(ATTRS_SECTION_FIELD))
            .context("the file ends before its events")?;
        metadata.events = read_events(&sections, &attrs, word(ATTR_ENTRY_SIZE_FIELD))?;

        // A writer that was killed leaves the data's size at 0, and no features.
        let (data_start, data_size) = (word(DATA_OFFSET_FIELD).min(size), word(DATA_SIZE_FIELD));
        let stated_end = data_start.saturating_add(data_size);
        let bitmap = start.at(HEADER_SIZE_WITHOUT_FEATURES as usize);
        let features = feature_numbers(bitmap);
        let table = sections.read(stated_end, features.len() as u64 * SECTION_ENTRY_SIZE);
        let mut table =
            table.filter(|table| data_size > 0 || is_feature_table(table, stated_end, &sections));
        let mut is_cut = table.is_none();
        let data_end = if is_cut && data_size == 0 { size } else { stated_end.min(size) };
        if let (Some(checked), Some(entries)) = (checked, &table) {
            let end = sections.end_of_features(entries).unwrap_or(stated_end);
            if let Some(whole) = checked.features(file, stated_end..end) {
                sections.checked.push((stated_end, whole));
            } else {
                table = None;
                damage.push(format!(
                    "damaged or cut short after byte {stated_end}, where it names its events and its machine"
                ));
            }
        }
        if let Some(table) = table {
            let mut entries = Cursor::new(&table, big_endian);
            for number in features {
                match sections.follow(&mut entries) {
                    Some(payload) => metadata.add_feature(number, payload),
                    None => is_cut = true,
                }
            }
        }
        metadata.finish();
        Ok(Self { metadata, data: data_start..data_end, is_cut, damage })
    }
}

/// Tells a whole recording without records from one whose writer was killed.
fn is_feature_table(table: &[u8], offset: u64, sections: &Sections<'_>) -> bool {
    match Cursor::new(table, sections.big_endian).u64() {
        Some(first) => (offset + table.len() as u64..=sections.size).contains(&first),
        None => offset == sections.size,
    }
}

fn read_events(sections: &Sections<'_>, attrs: &Bytes, entry_size: u64) -> Result<Vec<Event>> {
    let attr_size =
        entry_size.checked_sub(SECTION_ENTRY_SIZE).and_then(|size| size.try_into().ok());
    let attr_size: usize = attr_size
        .filter(|size| (FIRST_ATTR_SIZE..=u16::MAX.into()).contains(size))
        .with_context(|| format!("the header is damaged: an event takes {entry_size} bytes"))?;
    let entries = attrs.chunks_exact(entry_size as usize);
    ensure!(entries.len() <= MAX_EVENTS, "it has more than {MAX_EVENTS} events");
    let (mut events, mut id_count) = (Vec::new(), 0);
    for entry in entries {
        let (attr, id_section) = entry.split_at(attr_size);
        let ids = sections.follow(&mut Cursor::new(id_section, sections.big_endian));
        let ids = ids.unwrap_or_default();
        let count = ids.len() as u64 / 8;
        id_count += count;
        ensure!(id_count <= MAX_IDS, "its events have more than {MAX_IDS} ids");
        let ids = Cursor::new(&ids, sections.big_endian).words(count).unwrap_or_default();
        events.push(Event::parse(attrs.slice_ref(attr), ids.iter().collect(), sections.big_endian));
    }
    Ok(events)
}

/// The bitmap is an array of the writer's `long`, whose size a big-endian file does not state.
/// Low features are many and high ones few, so the busier half of the first word is the low half.
fn feature_numbers(mut bitmap: Cursor<'_>) -> Vec<u64> {
    let mut halves: Vec<u32> = std::iter::from_fn(|| bitmap.u32()).collect();
    if let [first, second, ..] = halves[..]
        && bitmap.big_endian
        && second.count_ones() >= first.count_ones()
    {
        for pair in halves.as_chunks_mut::<2>().0 {
            pair.reverse();
        }
    }
    let bits = 0..32 * halves.len() as u64;
    bits.filter(|bit| halves[*bit as usize / 32] >> (bit % 32) & 1 != 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn big_endian_bitmaps_of_either_word_size() {
        let (low, high): (u32, u32) = (1 << 3 | 1 << 6 | 1 << 12, 1 << 1 | 1 << 3);
        for halves in [[low, high], [high, low]] {
            let bytes = halves.map(u32::to_be_bytes).concat();
            assert_eq!(feature_numbers(Cursor::new(&bytes, true)), [3, 6, 12, 33, 35]);
        }
    }
}
