//! The locations at which a function has weight.

use super::Weights;
use crate::profile::{Location, View};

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

pub fn sum<'a>(places: impl IntoIterator<Item = &'a Sampled<'a>>) -> Weights {
    let mut weights = Weights::default();
    places.into_iter().for_each(|place| weights += place.weights);
    weights
}
