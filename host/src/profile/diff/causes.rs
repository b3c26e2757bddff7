//! Finding the function that is to blame for each change in self weight.
//!
//! A function's self weight grows because it has become slower, or because some function above it
//! calls it more. The second shows as a caller that carries most of the change, and whose own total
//! has changed by a larger share than the function's self weight has, or that is new. Totals alone
//! cannot tell this, since they also change when the same work runs under other callers, as it does
//! in a thread pool.

use super::change::{Change, Noise};
use crate::profile::{Cost, Counted, GroupTotals, Keys, Totals, View, ViewStack};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Only the functions whose self weight changed most are traced to their callers.
const TRACED: usize = 200;
/// A caller can be blamed if it carries this much of a function's change.
const MOST: f64 = 0.75;
/// How much better a caller must explain a change than the function itself does. Chance can shift
/// a function's samples among its callers.
const MARGIN_OVER_CALLEE: f64 = 1.5;
/// How much better a caller must explain it than another caller further in.
const MARGIN: f64 = 1.1;
/// A new function of the user's brings many of a library's with it, which seem just as new.
const OWN_CODE_FAVOUR: f64 = 1.25;

#[derive(Clone, Copy, Default)]
pub struct Blame {
    /// The changes in self weight that are blamed on the function.
    pub cause: Change,
    /// The changes in self weight that happened in the function or under it.
    pub carried: Change,
}

impl Blame {
    /// Records that `change` happened under the function, but no more of it than lies within
    /// `whole`.
    fn carry(&mut self, change: i128, whole: Change) {
        let change = within(change, whole);
        if change != 0 {
            self.carried += Change { change, ..whole };
        }
    }
}

/// The change in those samples of one innermost function that have the function `key` on their
/// stack.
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
    is_own_code: &[bool],
    noise: Noise,
) -> Vec<Blame> {
    let own: Vec<_> = totals.iter().map(|[old, new]| noise.change([old.own, new.own])).collect();
    let mut traced: Vec<_> = (0..own.len()).filter(|&key| own[key].change != 0).collect();
    traced.sort_by_key(|&key| Reverse(own[key].change.abs()));
    let mut blames = vec![Blame::default(); own.len()];
    let untraced = traced.split_off(TRACED.min(traced.len()));
    for &key in &untraced {
        blames[key].cause = own[key];
    }
    let (above, rest) = functions_above(views, keys, &traced, noise);
    // Changes that are noise one by one are pooled, so that they cancel out.
    let mut pool = Change::default();
    for &change in own.iter().filter(|change| change.is_noise()) {
        pool += change;
    }
    for &key in untraced.iter().filter(|&&key| !own[key].is_noise()) {
        pool += own[key];
    }
    // By key, the part of the pool that happened under it.
    let mut pooled = vec![0; own.len()];
    for function in &rest {
        pooled[function.key] += function.change.change;
    }
    for (&key, above) in traced.iter().zip(&above) {
        for function in above {
            if own[key].is_noise() {
                pooled[function.key] += function.change.change;
            } else {
                blames[function.key].carry(function.change.change, own[key]);
            }
        }
    }
    for (blame, change) in blames.iter_mut().zip(pooled) {
        blame.carry(change, pool);
    }

    for (&key, above) in traced.iter().zip(&above) {
        let suspects = Suspects { key, own: own[key], above, blames: &blames, totals, is_own_code };
        let (blamed, part) = match suspects.added_or_removed() {
            Some(caller) => {
                let change = within(caller.change.change, own[key]);
                (caller.key, Change { change, ..caller.change })
            }
            None => (suspects.most_changed().unwrap_or(key), own[key]),
        };
        blames[blamed].cause += part;
        // What the caller does not explain stays with the function itself.
        if part.change != own[key].change {
            blames[key].cause += Change { change: own[key].change - part.change, ..own[key] };
        }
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
    for (group, &key) in (0..).zip(traced) {
        group_of_key[key] = group;
    }
    let mut pairs = BTreeMap::new();
    for (side, (view, keys)) in views.into_iter().zip(keys).enumerate() {
        let group_of = |stack: &ViewStack| {
            let innermost =
                view.runs_of(stack).iter().find_map(|&run| keys.of_runs.of(run).first());
            group_of_key[*innermost.unwrap_or(&keys.no_frame) as usize]
        };
        for GroupTotals { group, key, totals } in view.tally(keys, Counted::All, group_of) {
            let (costs, height) =
                pairs.entry((group, key)).or_insert(([Cost::default(); 2], u32::MAX));
            costs[side] = totals.total;
            *height = totals.height.min(*height);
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
    for group in &mut groups {
        group.sort_by_key(|function| function.height);
    }
    (groups, rest)
}

/// Whether one profile has a function and the other next to none of it.
pub fn is_added_or_removed([old, new]: &[Totals; 2]) -> bool {
    let (old, new) = (old.total.weight, new.total.weight);
    old.min(new) <= old.max(new) / 10
}

/// Clamps `change` to the range from 0 to `whole`, which may be negative.
fn within(change: i128, whole: Change) -> i128 {
    change.clamp(whole.change.min(0), whole.change.max(0))
}

/// The functions that may be to blame for the change `own` in the self weight of `key`.
struct Suspects<'a> {
    key: usize,
    own: Change,
    above: &'a [Above],
    blames: &'a [Blame],
    totals: &'a [[Totals; 2]],
    is_own_code: &'a [bool],
}

impl<'a> Suspects<'a> {
    /// `change` as a fraction of the change in the function's self weight.
    fn part_of(&self, change: i128) -> f64 {
        change as f64 / self.own.change as f64
    }

    /// The callers, innermost first, up to the height at which some caller changed the other way.
    /// Above that height the work only moved between call paths, so nothing there is blamed.
    fn steady_callers(&self) -> impl Iterator<Item = &'a Above> {
        let goes_against = |caller: &&Above| self.part_of(caller.change.change) < MOST - 1.0;
        let varying_height =
            self.above.iter().find(goes_against).map_or(u32::MAX, |caller| caller.height);
        self.above.iter().filter(move |caller| (1..varying_height).contains(&caller.height))
    }

    /// The share of a function's total that has come or gone with the changes under it.
    fn changed_share(&self, key: usize) -> f64 {
        let [old, new] = self.totals[key].map(|totals| totals.total.weight);
        self.blames[key].carried.size() / old.max(new) as f64
    }

    /// Of the callers that only one profile has, the one that brought the most work.
    fn added_or_removed(&self) -> Option<&'a Above> {
        let breadth = |key: usize| {
            let is_candidate =
                is_added_or_removed(&self.totals[key]) && self.changed_share(key) >= 0.5;
            let favour = if self.is_own_code[key] { OWN_CODE_FAVOUR } else { 1.0 };
            if is_candidate { favour * self.part_of(self.blames[key].carried.change) } else { 0.0 }
        };
        let (mut blamed, mut best) = (None, breadth(self.key).max(0.0));
        for caller in
            self.steady_callers().filter(|caller| self.part_of(caller.change.change) > 0.0)
        {
            if breadth(caller.key) > best * MARGIN {
                (blamed, best) = (Some(caller), breadth(caller.key));
            }
        }
        blamed
    }

    /// The caller that carries most of the change, if its calls changed far more than the others'.
    fn most_changed(&self) -> Option<usize> {
        let share = |change: Change| change.size() / change.old.max(change.new) as f64;
        let (mut blamed, mut needed) = (None, share(self.own) * MARGIN_OVER_CALLEE);
        for caller in
            self.steady_callers().filter(|caller| self.part_of(caller.change.change) >= MOST)
        {
            let merit = share(caller.change).min(self.changed_share(caller.key));
            if merit > needed {
                (blamed, needed) = (Some(caller.key), merit * MARGIN);
            }
        }
        blamed
    }
}
