//! Finding the function that is to blame for each change in self weight.
//!
//! A function's self weight grows because it has become slower, or because some function above it
//! calls it more. The second shows as a caller that carries most of the change, and whose own total
//! has changed by a larger share than the function's self weight has. Totals alone cannot tell this,
//! since they also change when the same work runs under other callers, as it does in a thread pool.

use super::change::{Change, Noise};
use crate::profile::{Cost, Counted, Keys, Totals, View, ViewStack};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Only the functions whose self weight changed most are traced to their callers.
const TRACED: usize = 200;
/// A caller can be blamed if it carries this much of a function's change.
const MOST: f64 = 0.75;
/// How much better a caller must explain a change than a function under it does.
const MARGIN: f64 = 1.1;
/// The same if the function has other callers, among which chance can shift its samples.
const MARGIN_IF_SHARED: f64 = 1.5;
/// Favours a caller that explains the changes of several functions at once.
const BREADTH_EXPONENT: f64 = 0.15;

#[derive(Clone, Copy, Default)]
pub struct Blame {
    /// The changes in self weight that are blamed on the function.
    pub cause: Change,
    /// The changes in self weight that happened in the function or under it.
    pub carried: Change,
}

impl Blame {
    /// Takes in as much of `whole` as the function's own part of it, `change`, accounts for.
    fn carry(&mut self, change: i128, whole: Change) {
        let change = change.clamp(whole.change.min(0), whole.change.max(0));
        if change != 0 {
            self.carried += Change { change, ..whole };
        }
    }
}

/// A function's part in the samples of one innermost function.
struct Above {
    key: usize,
    change: Change,
    height: u32,
}

/// The blame of each key. `totals` has the old and the new totals of each.
pub fn find(
    views: [&View; 2],
    keys: &[Keys; 2],
    totals: &[[Totals; 2]],
    noise: Noise,
) -> Vec<Blame> {
    let own: Vec<_> = totals.iter().map(|[old, new]| noise.change([old.own, new.own])).collect();
    let mut traced: Vec<_> = (0..own.len()).filter(|&key| own[key].change != 0).collect();
    traced.sort_by_key(|&key| Reverse(own[key].change.abs()));
    let mut blames = vec![Blame::default(); own.len()];
    let untraced = traced.split_off(TRACED.min(traced.len()));
    untraced.iter().for_each(|&key| blames[key].cause = own[key]);
    let (above, rest) = functions_above(views, keys, &traced, noise);
    // Changes that are noise one by one are pooled, so that they cancel out.
    let (mut pooled, mut pool) = (vec![0; own.len()], Change::default());
    own.iter().filter(|change| change.is_noise()).for_each(|change| pool += *change);
    untraced.iter().filter(|&&key| !own[key].is_noise()).for_each(|&key| pool += own[key]);
    rest.iter().for_each(|function| pooled[function.key] += function.change.change);
    for (&key, above) in traced.iter().zip(&above) {
        for function in above {
            match own[key].is_noise() {
                true => pooled[function.key] += function.change.change,
                false => blames[function.key].carry(function.change.change, own[key]),
            }
        }
    }
    blames.iter_mut().zip(pooled).for_each(|(blame, change)| blame.carry(change, pool));
    for (&key, above) in traced.iter().zip(&above) {
        let blamed = blamed_caller(own[key], above, &blames, totals).unwrap_or(key);
        blames[blamed].cause += own[key];
    }
    blames
}

/// The functions in the samples of each traced function, innermost first; then in those of all others.
fn functions_above(
    views: [&View; 2],
    keys: &[Keys; 2],
    traced: &[usize],
    noise: Noise,
) -> (Vec<Vec<Above>>, Vec<Above>) {
    let mut group_of_key = vec![traced.len() as u32; keys[0].count as usize];
    (0..).zip(traced).for_each(|(group, &key)| group_of_key[key] = group);
    let mut pairs = BTreeMap::new();
    for (side, (view, keys)) in views.into_iter().zip(keys).enumerate() {
        let group_of = |stack: &ViewStack| {
            let innermost =
                view.runs_of(stack).iter().find_map(|&run| keys.of_runs.of(run).first());
            group_of_key[*innermost.unwrap_or(&keys.no_frame) as usize]
        };
        for (group, key, totals) in view.tally(keys, Counted::All, group_of) {
            let (costs, height) =
                pairs.entry((group, key)).or_insert(([Cost::default(); 2], u32::MAX));
            (costs[side], *height) = (totals.total, totals.height.min(*height));
        }
    }
    let mut groups: Vec<_> = (0..=traced.len()).map(|_| Vec::new()).collect();
    for ((group, key), (costs, height)) in pairs {
        groups[group as usize].push(Above {
            key: key as usize,
            change: noise.change(costs),
            height,
        });
    }
    let rest = groups.pop().unwrap_or_default();
    groups.iter_mut().for_each(|group| group.sort_by_key(|function| function.height));
    (groups, rest)
}

/// The caller that is to blame for the change `own` in a function's self weight, if there is one.
fn blamed_caller(
    own: Change,
    above: &[Above],
    blames: &[Blame],
    totals: &[[Totals; 2]],
) -> Option<usize> {
    let part_of = |change: i128| change as f64 / own.change as f64;
    // From the height at which some caller changed the other way, the call paths vary.
    let goes_against = |caller: &&Above| part_of(caller.change.change) < MOST - 1.0;
    let varying_height = above.iter().find(goes_against).map_or(u32::MAX, |caller| caller.height);
    let (mut blamed, mut best) = (None, own.size() / own.old.max(own.new) as f64);
    for caller in above.iter().filter(|caller| (1..varying_height).contains(&caller.height)) {
        let (carried, [old, new]) = (blames[caller.key].carried.change, totals[caller.key]);
        if part_of(caller.change.change) < MOST || part_of(carried) < MOST {
            continue;
        }
        let share = carried.abs() as f64 / old.total.weight.max(new.total.weight) as f64;
        let merit = share * part_of(carried).powf(BREADTH_EXPONENT);
        let is_shared = blamed.is_none() && (caller.change.old as f64) < MOST * own.old as f64;
        if merit > best * if is_shared { MARGIN_IF_SHARED } else { MARGIN } {
            (blamed, best) = (Some(caller.key), merit);
        }
    }
    blamed
}
