//! Folded stacks: `comm;root;...;leaf WEIGHT`.

use crate::profile::{Cost, FrameKind, IndexSet, StackTable, View, ViewStack};
use rayon::prelude::*;
use std::borrow::Cow;
use std::io::{self, Write};
use std::ops::Range;

/// Takes the place of `[incomplete: ...]` in a stack that is not incomplete.
const NO_MARKER: u32 = u32::MAX;
/// A table of sums that grows past this size is turned into lines and emptied, so that a profile
/// whose stacks all differ is not held in memory a third time. Equal lines are merged after
/// sorting.
const MAX_SUMMED_IDS: usize = 1 << 20;

pub fn write(view: &View, out: &mut dyn Write) -> io::Result<()> {
    let (profile, stops) = (&*view.profile, view.incomplete_stops());
    let names = profile.functions.iter().map(|function| match function.kind {
        // Names such as `<module>` and `run` say little without their files.
        FrameKind::Jit | FrameKind::Interpreted if function.file.is_some() => {
            word(&function.label()).into_owned().into()
        }
        _ => word(&function.name),
    });
    let comms = profile.threads.iter().map(|thread| comm_word(&thread.comm));
    let markers = stops.iter().filter_map(|stop| stop.marker()).map(Cow::from);
    // Words are numbered in their order, so that sequences of numbers sort as the text does.
    let (words, ranks) = rank(names.chain(comms).chain(markers).collect());
    let (names, rest) = ranks.split_at(profile.functions.len());
    let (comms, markers) = rest.split_at(profile.threads.len());

    // Many addresses have the same list of inlined functions. Stacks are first summed as sequences
    // of such lists, so that only the few distinct stacks are expanded into words.
    let words_of_runs = view.map_frames(|frame| names[frame.function as usize]);
    let (inline_lists, list_of_run) = words_of_runs.distinct();
    let spell_chunk = |stacks: &[ViewStack]| {
        let (mut sums, mut sequence, mut parts) = (StackTable::default(), Vec::new(), Vec::new());
        for stack in stacks {
            let marker = stops.binary_search(&stack.stop).map_or(NO_MARKER, |index| markers[index]);
            sequence.clear();
            sequence.extend([comms[stack.thread as usize], marker]);
            sequence.extend(view.runs_of(stack).iter().map(|&run| list_of_run[run as usize]));
            sums.add(&sequence, stack.cost);
            if sums.id_count() > MAX_SUMMED_IDS {
                parts.push(spell(&sums, &inline_lists));
                sums.clear();
            }
        }
        parts.push(spell(&sums, &inline_lists));
        parts
    };
    let chunks: Vec<_> = view.par_chunks().flat_map_iter(spell_chunk).collect();
    let mut lines = Vec::with_capacity(chunks.iter().map(|(_, places)| places.len()).sum());
    for (words, places) in &chunks {
        lines.extend(places.iter().map(|(place, cost)| Line::new(&words[place.clone()], *cost)));
    }
    lines.par_sort_unstable_by(|a, b| (a.start, a.words).cmp(&(b.start, b.words)));
    write_lines(&lines, &words, out)
}

/// The words of all the sums in one list, outermost first, and the place of each sum in that.
fn spell(
    sums: &StackTable,
    inline_lists: &IndexSet<&[u32]>,
) -> (Vec<u32>, Vec<(Range<usize>, Cost)>) {
    let mut words = Vec::with_capacity(sums.id_count());
    let place = |(ids, cost): (&[u32], Cost)| {
        let start = words.len();
        // A sum begins with its thread's name and its marker.
        let (roots, frames) = ids.split_at(2);
        words.extend(roots.iter().filter(|&&word| word != NO_MARKER));
        for &list in frames.iter().rev() {
            words.extend(inline_lists[list as usize].iter().rev());
        }
        (start..words.len(), cost)
    };
    let places = sums.iter().map(place).collect();
    (words, places)
}

struct Line<'a> {
    /// Its first words, which decide many comparisons without a look at the others.
    start: u128,
    words: &'a [u32],
    cost: Cost,
}

impl<'a> Line<'a> {
    fn new(words: &'a [u32], cost: Cost) -> Self {
        let first = (0..4).map(|index| words.get(index).copied().unwrap_or(0));
        Self { start: first.fold(0, |start, word| start << 32 | u128::from(word)), words, cost }
    }
}

/// Sorted lines share long beginnings, so each is made by editing the one before.
fn write_lines(lines: &[Line<'_>], texts: &[Cow<'_, str>], out: &mut dyn Write) -> io::Result<()> {
    let (mut text, mut word_ends, mut previous) = (Vec::new(), Vec::new(), &[][..]);
    for equal in lines.chunk_by(|a, b| a.words == b.words) {
        let words = equal[0].words;
        let cost: Cost = equal.iter().map(|line| line.cost).sum();
        let shared = words.iter().zip(previous).take_while(|(a, b)| a == b).count();
        word_ends.truncate(shared);
        text.truncate(word_ends.last().copied().unwrap_or(0));
        for &word in &words[shared..] {
            if !word_ends.is_empty() {
                text.push(b';');
            }
            text.extend(texts[word as usize].as_bytes());
            word_ends.push(text.len());
        }
        text.push(b' ');
        text.extend(itoa::Buffer::new().format(cost.weight).as_bytes());
        text.push(b'\n');
        out.write_all(&text)?;
        previous = words;
    }
    Ok(())
}

/// The format has no escapes. Other collapsers make the same replacements.
pub fn word(name: &str) -> Cow<'_, str> {
    if name.contains(';') { name.replace(';', ":").into() } else { name.into() }
}

pub fn comm_word(comm: &str) -> Cow<'_, str> {
    if comm.is_empty() { "[unnamed]".into() } else { word(comm).replace(' ', "_").into() }
}

/// The distinct words in order, and the index among them of each given one.
fn rank(words: Vec<Cow<'_, str>>) -> (Vec<Cow<'_, str>>, Vec<u32>) {
    let mut ranks = vec![0; words.len()];
    let mut numbered: Vec<_> = words.into_iter().zip(0..).collect();
    numbered.par_sort_unstable();
    let mut distinct: Vec<Cow<'_, str>> = Vec::new();
    for (word, number) in numbered {
        if distinct.last() != Some(&word) {
            distinct.push(word);
        }
        ranks[number] = distinct.len() as u32 - 1;
    }
    (distinct, ranks)
}
