//! Which functions can have been edited between two recordings.

use super::matching::Matcher;
use crate::profile::{OwnCode, Profile};
use foldhash::{HashMap, HashSet};

/// What is known of a function's code.
#[derive(Clone, Copy, Default)]
pub struct Code {
    /// Whether it is the user's, or in a library of which the recordings have different builds.
    pub is_editable: bool,
    /// Whether it is known to have changed, since it has another size.
    pub is_resized: bool,
    /// Whether it is resized, or was inlined into code that is. Any one of the functions in that code
    /// may be the edited one.
    pub may_have_changed: bool,
}

/// By key. `key_of_function` is by profile and function, and its keys are below `key_count`.
pub fn compare(
    profiles: [&Profile; 2],
    key_of_function: &[Vec<u32>; 2],
    key_count: usize,
    matcher: &Matcher<'_>,
) -> Vec<Code> {
    let resized = resized(profiles, key_of_function);
    let mut code = vec![Code::default(); key_count];
    for &key in &resized {
        code[key as usize].is_resized = true;
    }
    for (profile, keys) in profiles.into_iter().zip(key_of_function) {
        let is_own = OwnCode::AllButLibraries.functions(profile);
        let is_upgraded: Vec<_> = (profile.modules.iter())
            .map(|module| module.is_system() && matcher.was_rebuilt(&module.label))
            .collect();
        for ((function, &key), is_own) in profile.functions.iter().zip(keys).zip(is_own) {
            code[key as usize].is_editable |= is_own || is_upgraded[function.module as usize];
        }
        for location in &profile.locations {
            let frames = profile.frames_at(location);
            if frames.last().is_some_and(|real| resized.contains(&keys[real.function as usize])) {
                for frame in frames {
                    code[keys[frame.function as usize] as usize].may_have_changed = true;
                }
            }
        }
    }
    code
}

/// The keys of the real functions that both profiles have, but never with the same size. One key may
/// have several sizes in a profile, since a function's clones and its cold part share it.
fn resized(profiles: [&Profile; 2], key_of_function: &[Vec<u32>; 2]) -> HashSet<u32> {
    let mut sizes = HashMap::<u32, [Vec<u32>; 2]>::default();
    for (side, profile) in profiles.into_iter().enumerate() {
        for location in &profile.locations {
            let Some((real, size)) = profile.frames_at(location).last().zip(location.function_size)
            else {
                continue;
            };
            let known =
                &mut sizes.entry(key_of_function[side][real.function as usize]).or_default()[side];
            if !known.contains(&size.get()) {
                known.push(size.get());
            }
        }
    }
    let differs = |[old, new]: &[Vec<u32>; 2]| {
        !old.is_empty() && !new.is_empty() && !old.iter().any(|size| new.contains(size))
    };
    sizes.into_iter().filter(|(_, sizes)| differs(sizes)).map(|(key, _)| key).collect()
}
