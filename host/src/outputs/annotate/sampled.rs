//! The locations at which a function has weight.

use super::Weights;
use crate::profile::{IndexMap, Location, View};
use std::hash::Hash;

/// A location that has the function among its frames.
pub struct Sampled<'a> {
    pub number: u32,
    pub location: &'a Location,
    /// The function's frame; of several, the outermost.
    pub frame: usize,
    pub weights: Weights,
}

pub fn sampled_in(view: &View, function: u32) -> Vec<Sampled<'_>> {
    let with_function = |(number, totals): (u32, _)| {
        let location = &view.profile.locations[number as usize];
        let frames = view.profile.frames_at(location);
        let frame = frames.iter().rposition(|frame| frame.function == function)?;
        Some(Sampled { number, location, frame, weights: Weights::of(&totals) })
    };
    view.locations().into_iter().filter_map(with_function).collect()
}

/// The places that have each key, with their weights together. In a recursion a sample has several
/// of those places, and counts once.
pub fn group_by<'a, Key: Hash + Eq>(
    view: &View,
    places: &'a [Sampled<'a>],
    key_of: impl Fn(&Sampled<'a>) -> Key,
) -> IndexMap<Key, (Vec<&'a Sampled<'a>>, Weights)> {
    let mut groups = IndexMap::<_, (Vec<_>, Weights)>::default();
    let no_group = places.len() as u32;
    let mut group_of = vec![no_group; view.profile.locations.len()];
    for place in places {
        let entry = groups.entry(key_of(place));
        group_of[place.number as usize] = entry.index() as u32;
        let (members, _) = entry.or_default();
        members.push(place);
    }
    let sums = view.by_location(places.len() + 1, |location, _| group_of[location as usize]);
    for (group, totals) in sums.into_iter().filter(|(group, _)| *group != no_group) {
        let (_, weights) = &mut groups[group as usize];
        *weights = Weights::of(&totals);
    }
    groups
}
