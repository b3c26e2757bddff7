//! The weight of each source line of a function.

use super::Weights;
use crate::profile::{IndexMap, Location, Profile, View};
use crate::skid;
use foldhash::HashSet;
use xunwind_engine::engine::Engine;
use xunwind_engine::symbols::{SourceLine, Symbolized};

pub struct WeighedLine {
    pub line: SourceLine,
    pub weights: Weights,
    /// A location in the real function that has this line's code.
    pub location: u32,
}

/// The lines of `function` that have weight. A sample with skid counts for the line of the
/// instruction that took the time, where only one can have. `engine_of` gives a recording's engine.
pub fn weigh_lines<'a>(
    view: &View,
    function: u32,
    engine_of: impl Fn(u32) -> &'a Engine,
) -> Vec<WeighedLine> {
    const NO_LINE: u32 = 0;
    let profile = &*view.profile;
    // Each line's key is its index plus one.
    let mut lines = IndexMap::<SourceLine, u32>::default();
    let mut key_of = |line: Option<SourceLine>, location: u32| {
        let Some(line) = line else { return NO_LINE };
        let entry = lines.entry(line);
        let key = entry.index() as u32 + 1;
        entry.or_insert(location);
        key
    };
    let mut exact_keys = vec![NO_LINE; profile.locations.len()];
    let mut real_functions = HashSet::default();
    for (number, location) in (0..).zip(&profile.locations) {
        let frames = profile.frames_at(location);
        if let Some(frame) = frames.iter().rfind(|frame| frame.function == function) {
            exact_keys[number as usize] = key_of(frame.line.clone(), number);
            real_functions.insert((location.module, location.function_start));
        }
    }

    // A sample just after inlined code lies outside it, so all of the real function is looked at.
    let mut by_module = IndexMap::<u32, Vec<u32>>::default();
    if view.measure.metrics.iter().any(|&metric| profile.metrics[usize::from(metric)].has_skid()) {
        for (number, location) in (0..).zip(&profile.locations) {
            if real_functions.contains(&(location.module, location.function_start)) {
                by_module.entry(location.module).or_default().push(number);
            }
        }
    }
    let mut keys_after_skid = exact_keys.clone();
    for (module, numbers) in by_module {
        let module = &profile.modules[module as usize];
        let location_of = |number: u32| &profile.locations[number as usize];
        let addresses: Vec<_> = numbers.iter().map(|&number| location_of(number).address).collect();
        let previous =
            skid::resolve_previous(engine_of(module.recording), &module.source, &addresses);
        for (number, symbolized) in numbers.into_iter().zip(previous) {
            if let Some(symbolized) = symbolized {
                let line = line_in(profile, function, location_of(number), symbolized);
                keys_after_skid[number as usize] = key_of(line, number);
            }
        }
    }

    let sums = view.by_location(lines.len() + 1, |location, has_skid| {
        let keys = if has_skid { &keys_after_skid } else { &exact_keys };
        keys[location as usize]
    });
    let weighed = |(key, totals): (u32, _)| {
        let (line, &location) = lines.get_index(key.checked_sub(1)? as usize)?;
        Some(WeighedLine { line: line.clone(), weights: Weights::of(&totals), location })
    };
    sums.into_iter().filter_map(weighed).collect()
}

/// The line that `function` is at in `previous`, an instruction in the real function of `sampled`.
fn line_in(
    profile: &Profile,
    function: u32,
    sampled: &Location,
    previous: Symbolized,
) -> Option<SourceLine> {
    if profile.frames_at(sampled).last()?.function == function {
        return previous.function.line;
    }
    let name = &profile.functions[function as usize].name;
    previous.inlined.into_iter().rfind(|scope| scope.name.as_ref() == Some(name))?.line
}
