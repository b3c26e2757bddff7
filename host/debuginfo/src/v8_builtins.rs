//! V8's builtins in a Node.js that has been stripped, as Debian's `libnode` is.
//!
//! They are one blob of code without CFI, and only their names tell how to unwind them. V8 has two
//! tables of its own with an entry for each: one with its name, and one with its place in the blob.

use crate::elf::ElfFile;
use crate::pointers::Words;
use memchr::memmem;
use std::ops::Range;
use xunwind_model::wire::until_nul;
use xunwind_plugin_api::Function;

const FIRST_NAME: &[u8] = b"DeoptimizationEntry_Eager\0";
/// An entry of `builtin_metadata` has this many words, of which the first points to the name.
const METADATA_WORDS: u64 = 3;
/// An entry of the blob's layout table starts with an offset and a size, of 32 bits each. What follows
/// varies between releases.
const LAYOUT_ENTRY_SIZES: [usize; 4] = [12, 16, 28, 32];
/// Each builtin is followed by this byte, up to the next multiple of one of the alignments.
const FILLER: u8 = 0xcc;
const ALIGNMENTS: [u64; 2] = [32, 64];
/// V8 has about 2,000, and no other data looks like so many entries by chance.
const MIN_COUNT: usize = 1000;

/// In the order of their addresses.
#[derive(Default)]
pub struct Builtins(Vec<(Range<u64>, Box<[u8]>)>);

impl Builtins {
    /// `gaps` are the stretches of code that no symbol covers.
    pub fn find(file: &ElfFile, gaps: impl Iterator<Item = Range<u64>>) -> Option<Self> {
        if !file.path.to_string_lossy().contains("node") {
            return None;
        }
        file.defined_symbols("v8dbg_").next()?;
        let places = layout_table(file)?;
        let size = places.last()?.end;
        let mut starts = gaps.flat_map(|gap| {
            (gap.start.next_multiple_of(ALIGNMENTS[0])..gap.end.saturating_sub(size))
                .step_by(ALIGNMENTS[0] as usize)
        });
        let blob = starts.find(|&start| has_fillers(file.bytes_at(start), &places))?;
        let named = places.iter().zip(names(file, places.len())?);
        let builtin = |(place, name): (&Range<u64>, &[u8])| {
            (blob + place.start..blob + place.end, [b"Builtins_", name].concat().into())
        };
        Some(Self(named.map(builtin).collect()))
    }

    pub fn at(&self, address: u64) -> Option<Function<'_>> {
        let (code, name) = self.0.get(self.0.partition_point(|(code, _)| code.end <= address))?;
        let Range { start, end } = *code;
        (start <= address).then(|| Function {
            start,
            end,
            name: name[..].into(),
            mode_bit: false,
            other: 0,
        })
    }
}

/// Each builtin's offsets in the blob.
fn layout_table(file: &ElfFile) -> Option<Vec<Range<u64>>> {
    let data = file.section(".rodata")?.bytes();
    let table_at = |start: usize, entry_size: usize, alignment: u64| {
        let mut next = 0;
        let place = move |entry: &[u8]| {
            let mut fields = file.cursor(entry);
            let (offset, size) = (u64::from(fields.u32()?), u64::from(fields.u32()?));
            let is_next = offset == next && size > 0;
            next = (offset + size + 1).next_multiple_of(alignment);
            is_next.then_some(offset..offset + size)
        };
        let places = data[start..].chunks_exact(entry_size).map_while(place);
        places.clone().nth(MIN_COUNT).map(|_| places.collect())
    };
    let (words, _) = data.as_chunks::<4>();
    let starts =
        (1..words.len()).filter(|&index| words[index - 1] == [0; 4] && words[index] != [0; 4]);
    let forms = LAYOUT_ENTRY_SIZES.map(|size| ALIGNMENTS.map(|alignment| (size, alignment)));
    starts.into_iter().find_map(|index| {
        forms
            .as_flattened()
            .iter()
            .find_map(|&(size, alignment)| table_at(4 * (index - 1), size, alignment))
    })
}

fn has_fillers(code: &[u8], places: &[Range<u64>]) -> bool {
    let is_filler = |offset: u64| code.get(offset as usize) == Some(&FILLER);
    places.iter().all(|place| is_filler(place.end))
        && !places.iter().all(|place| is_filler(place.end - 1))
}

fn names(file: &ElfFile, count: usize) -> Option<Vec<&[u8]>> {
    let (words, strings) = (Words::new(file), file.section(".rodata")?);
    let name = |table: u64, index: u64| {
        let name = until_nul(file.bytes_at(words.get(table, index * METADATA_WORDS)?));
        name.first().is_some_and(u8::is_ascii_uppercase).then_some(name)
    };
    let firsts = memmem::find_iter(strings.bytes(), FIRST_NAME);
    let mut tables = firsts.flat_map(|offset| {
        words.pointers_to(strings.address.wrapping_add(offset as u64), &[".data.rel.ro", ".rodata"])
    });
    tables.find_map(|table| (0..count as u64).map(|index| name(table, index)).collect())
}
