//! Finding the function that is to blame for each change in self weight.
//!
//! A function's self weight grows because it has become slower, or because some function above it
//! calls it more. The second shows as a caller that carries most of the change, and whose own total
//! has changed by a larger share than the function's self weight has, or that is new. Totals alone
//! cannot tell this, since they also change when the same work runs under other callers, as it does
//! in a thread pool.

use super::change::{Change, Noise};
use crate::profile::{Cost, Counted, Keys, Totals, View, ViewStack};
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
    /// Takes in as much of `whole` as the function's own part of it, `change`, accounts for.
    fn carry(&mut self, change: i128, whole: Change) {
        let change = within(change, whole);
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
    is_own_code: &[bool],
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
        let suspects = Suspects { key, own: own[key], above, blames: &blames, totals, is_own_code };
        let (blamed, part) = match suspects.added_or_removed() {
            Some(caller) => (
                caller.key,
                Change { change: within(caller.change.change, own[key]), ..caller.change },
            ),
            None => (suspects.most_changed().unwrap_or(key), own[key]),
        };
        blames[blamed].cause += part;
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

/// Whether one profile has a function and the other next to none of it.
pub fn is_added_or_removed([old, new]: &[Totals; 2]) -> bool {
    let (old, new) = (old.total.weight, new.total.weight);
    old.min(new) <= old.max(new) / 10
}

/// As much of `change` as lies between nothing and `whole`.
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
    fn part_of(&self, change: i128) -> f64 {
        change as f64 / self.own.change as f64
    }

    /// Innermost first, up to the height at which some caller changed the other way. From there on
    /// the call paths vary.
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
