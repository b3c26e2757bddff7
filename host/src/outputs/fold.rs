//! Folded stacks: `comm;root;...;leaf WEIGHT`.

use crate::profile::{Profile, Stack, StackTable, Thread};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use rayon::prelude::*;
use std::borrow::Cow;
use std::io::{self, Write};

const NO_MARKER: u32 = u32::MAX;

/// A profile's stacks as sequences of words, with equal sequences summed.
pub struct Folded<'a> {
    /// In order, so that sequences of their indices sort as the text does.
    pub words: Vec<Cow<'a, str>>,
    /// Outermost first.
    pub stacks: StackTable,
}

impl<'a> Folded<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let names = profile.functions.iter().map(|function| word(&function.name)).collect();
        Self::spelled(profile, names, |function, _| function, |thread| comm_word(&thread.comm))
    }

    /// With other words: `name_of` picks among `names` for a function, given whether it is inlined.
    pub fn spelled(
        profile: &'a Profile,
        names: Vec<Cow<'a, str>>,
        name_of: impl Fn(u32, bool) -> u32,
        thread_word: impl Fn(&'a Thread) -> Cow<'a, str>,
    ) -> Self {
        let mut stops: Vec<_> =
            profile.stacks.iter().map(|it| it.stop).filter(|it| it.is_incomplete()).collect();
        stops.sort_unstable();
        stops.dedup();
        let (name_count, comms) = (names.len(), profile.threads.iter().map(thread_word));
        let markers = stops.iter().filter_map(|stop| stop.marker()).map(Cow::from);
        let (words, ranks) = rank(names.into_iter().chain(comms).chain(markers).collect());
        let (names, rest) = ranks.split_at(name_count);
        let (comms, markers) = rest.split_at(profile.threads.len());

        // Many addresses have the same inlined functions. Stacks are summed by these runs of words
        // first, so that only the few distinct ones are spelled out.
        let by_location = profile
            .per_scope(|scope, is_inlined| names[name_of(scope.function, is_inlined) as usize]);
        let mut runs = IndexSet::<_, RandomState>::default();
        let run_of: Vec<_> = (0..profile.locations.len() as u32)
            .map(|location| runs.insert_full(by_location.of(location)).0 as u32)
            .collect();
        let sum_by_runs = |part: &[Stack]| {
            let (mut by_runs, mut sequence) = (StackTable::default(), Vec::new());
            for stack in part {
                let marker =
                    stops.binary_search(&stack.stop).map_or(NO_MARKER, |index| markers[index]);
                sequence.clear();
                sequence.extend([comms[stack.thread as usize], marker]);
                sequence.extend(profile.locations_of(stack).iter().map(|&it| run_of[it as usize]));
                by_runs.add(&sequence, stack.cost);
            }
            by_runs
        };
        let share = profile.stacks.len().div_ceil(rayon::current_num_threads()).max(1);
        let sums: Vec<_> = profile.stacks.par_chunks(share).map(sum_by_runs).collect();
        let (mut stacks, mut sequence) = (StackTable::default(), Vec::new());
        for (ids, cost) in sums.iter().flat_map(StackTable::iter) {
            let (roots, frames) = ids.split_at(2);
            sequence.clear();
            sequence.extend(roots.iter().filter(|&&word| word != NO_MARKER));
            for &run in frames.iter().rev() {
                sequence.extend(runs[run as usize].iter().rev());
            }
            stacks.add(&sequence, cost);
        }
        Self { words, stacks }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut stacks: Vec<_> = self.stacks.iter().collect();
        stacks.par_sort_unstable_by_key(|(words, _)| *words);
        // Sorted lines share long beginnings, so each is made by editing the one before.
        let (mut line, mut word_ends, mut previous) = (Vec::new(), Vec::new(), &[][..]);
        for (words, cost) in stacks {
            let shared = words.iter().zip(previous).take_while(|(a, b)| a == b).count();
            word_ends.truncate(shared);
            line.truncate(word_ends.last().copied().unwrap_or(0));
            for &word in &words[shared..] {
                line.extend(word_ends.first().map(|_| b';'));
                line.extend(self.words[word as usize].as_bytes());
                word_ends.push(line.len());
            }
            line.push(b' ');
            line.extend(itoa::Buffer::new().format(cost.weight).as_bytes());
            line.push(b'\n');
            out.write_all(&line)?;
            previous = words;
        }
        Ok(())
    }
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
