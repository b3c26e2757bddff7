//! Finding the function that is to blame for each change in self weight.
//!
//! A function's self weight grows because it has become slower, or because some function above it
//! calls it more. The second shows as a caller that carries most of the change, and whose own total
//! has changed by a larger share than the function's self weight has, or that is new. Totals alone
//! cannot tell this, since they also change when the same work runs under other callers, as it does
//! in a thread pool.
//!
//! Nobody has edited a library between the recordings, so the time in it counts as the self weight of
//! the user's function that called it. And code that has not changed passes its blame on to the
//! nearest caller whose code has.

use super::change::{Change, Noise, within};
use super::edits::Code;
use crate::profile::{Cost, GroupTotals, Keys, Totals, View, ViewStack};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// Only the functions whose self weight changed most are traced to their callers.
const TRACED: usize = 200;
/// A caller can be blamed if it carries this much of a function's change.
const MOST: f64 = 0.75;
/// How much better a caller must explain a change than the function itself does. Chance can shift
/// a function's samples among its callers.
const MARGIN_OVER_CALLEE: f64 = 1.5;
/// The other callers must have this much of a function's weight to show that it is no slower.
const LEAST_PART_OF_SIBLINGS: f64 = 0.1;
/// How much better a caller must explain it than another caller further in.
const MARGIN: f64 = 1.1;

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
        let change = within(change, whole.change);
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

/// Some of the stacks of the old and the new view, and the frames of them that can be blamed.
struct Stacks<'a> {
    views: [&'a View; 2],
    keys: &'a [Keys; 2],
    /// By view and by the stack's index in its profile.
    is_counted: [Vec<bool>; 2],
}

impl Stacks<'_> {
    /// The totals of each key in each group of one view's stacks.
    fn tally(&self, side: usize, group_of: impl Fn(&ViewStack) -> u32 + Sync) -> Vec<GroupTotals> {
        let is_counted = |stack: &ViewStack| self.is_counted[side][stack.number as usize];
        self.views[side].tally_where(&self.keys[side], is_counted, group_of)
    }
}

/// The blame of each key. `code` is by key too.
pub fn find(views: [&View; 2], keys: &[Keys; 2], code: &[Code], noise: Noise) -> Vec<Blame> {
    let editable_keys = keys.each_ref().map(|keys| keys.only(|key| code[key as usize].is_editable));
    let has_editable = [0, 1].map(|side| {
        let (view, keys) = (views[side], &editable_keys[side]);
        let mut has_editable = vec![false; view.profile.stacks.len()];
        for stack in &view.stacks {
            has_editable[stack.number as usize] = keys.innermost(view, stack).is_some();
        }
        has_editable
    });
    // The other stacks, such as those of a library's own threads, keep all their frames.
    let others = has_editable.each_ref().map(|has| has.iter().map(|has| !has).collect());
    let with_editable = Stacks { views, keys: &editable_keys, is_counted: has_editable };
    let mut blames = find_in(&with_editable, code, noise);
    let more = find_in(&Stacks { views, keys, is_counted: others }, code, noise);
    for (blame, more) in blames.iter_mut().zip(more) {
        blame.cause += more.cause;
        blame.carried += more.carried;
    }
    blames
}

fn find_in(stacks: &Stacks<'_>, code: &[Code], noise: Noise) -> Vec<Blame> {
    let mut totals = vec![[Totals::default(); 2]; code.len()];
    for side in [0, 1] {
        for sum in stacks.tally(side, |_| 0) {
            totals[sum.key as usize][side] = sum.totals;
        }
    }
    let totals = &totals[..];
    let own: Vec<_> = totals.iter().map(|[old, new]| noise.change([old.own, new.own])).collect();
    let mut traced: Vec<_> = (0..own.len()).filter(|&key| own[key].change != 0).collect();
    traced.sort_by_key(|&key| Reverse(own[key].change.abs()));
    let mut blames = vec![Blame::default(); own.len()];
    let untraced = traced.split_off(TRACED.min(traced.len()));
    for &key in &untraced {
        blames[key].cause = own[key];
    }
    let (above, rest) = functions_above(stacks, &traced, noise);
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
        let suspects = Suspects { key, own: own[key], above, blames: &blames, totals, code };
        let (blamed, part) = match suspects.added_or_removed() {
            Some(caller) => {
                let change = within(caller.change.change, own[key].change);
                (caller.key, Change { change, ..caller.change })
            }
            None => (suspects.most_changed().unwrap_or(key), own[key]),
        };
        let blamed = suspects.changed_caller_of(blamed, part).unwrap_or(blamed);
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
    stacks: &Stacks<'_>,
    traced: &[usize],
    noise: Noise,
) -> (Vec<Vec<Above>>, Vec<Above>) {
    let Stacks { views, keys, .. } = stacks;
    let mut group_of_key = vec![traced.len() as u32; keys[0].count as usize];
    for (group, &key) in (0..).zip(traced) {
        group_of_key[key] = group;
    }
    let mut pairs = BTreeMap::new();
    for (side, (view, keys)) in views.iter().zip(*keys).enumerate() {
        let group_of = |stack: &ViewStack| {
            group_of_key[keys.innermost(view, stack).unwrap_or(keys.no_frame) as usize]
        };
        for GroupTotals { group, key, totals } in stacks.tally(side, group_of) {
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
fn is_added_or_removed([old, new]: &[Totals; 2]) -> bool {
    let (old, new) = (old.total.weight, new.total.weight);
    old.min(new) <= old.max(new) / 10
}

/// The functions that may be to blame for the change `own` in the self weight of `key`.
struct Suspects<'a> {
    key: usize,
    own: Change,
    above: &'a [Above],
    blames: &'a [Blame],
    totals: &'a [[Totals; 2]],
    code: &'a [Code],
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

    fn is_in_both(&self, key: usize) -> bool {
        self.totals[key].iter().all(|totals| totals.total.samples > 0)
    }

    /// Of the callers that only one profile has, the one that brought the most work.
    fn added_or_removed(&self) -> Option<&'a Above> {
        let breadth = |key: usize| {
            let is_candidate =
                is_added_or_removed(&self.totals[key]) && self.changed_share(key) >= 0.5;
            if is_candidate { self.part_of(self.blames[key].carried.change) } else { 0.0 }
        };
        let (mut blamed, mut best) = (None, breadth(self.key).max(0.0));
        for caller in
            self.steady_callers().filter(|caller| self.part_of(caller.change.change) > 0.0)
        {
            // A caller that was there before, with the same code, has only grown with its callee.
            let is_bystander = self.code[blamed.map_or(self.key, |inner: &Above| inner.key)]
                .is_resized
                && !self.code[caller.key].may_have_changed
                && self.is_in_both(caller.key);
            if breadth(caller.key) > best * MARGIN && !is_bystander {
                (blamed, best) = (Some(caller), breadth(caller.key));
            }
        }
        blamed
    }

    /// If the code of `blamed` has not changed, the nearest caller that both profiles have, whose
    /// code has, and that carries most of `change`.
    fn changed_caller_of(&self, blamed: usize, change: Change) -> Option<usize> {
        if self.code[blamed].may_have_changed || change.is_noise() {
            return None;
        }
        let height = self.above.iter().find(|function| function.key == blamed)?.height;
        let is_cause = |caller: &&Above| {
            caller.height > height
                && self.code[caller.key].may_have_changed
                && self.is_in_both(caller.key)
                && caller.change.change as f64 / change.change as f64 >= MOST
        };
        self.steady_callers().find(is_cause).map(|caller| caller.key)
    }

    /// Whether the function's weight under its other callers stood still. Had the function itself
    /// become slower, they would show it too, unless it was edited in a part that they do not use.
    fn has_flat_siblings(&self, caller: &Above) -> bool {
        let (own, under) = (self.own, caller.change);
        let siblings =
            Change::exact([own.old.saturating_sub(under.old), own.new.saturating_sub(under.new)]);
        let least_weight = LEAST_PART_OF_SIBLINGS * own.old.min(own.new) as f64;
        !self.code[self.key].is_resized
            && siblings.old.min(siblings.new) as f64 >= least_weight
            && siblings.share() < under.share() / 2.0
            && own.has_shifted(under)
    }

    /// The caller that carries most of the change, if its calls changed far more than the others'.
    fn most_changed(&self) -> Option<usize> {
        let (mut blamed, mut needed) = (None, self.own.share() * MARGIN_OVER_CALLEE);
        for caller in
            self.steady_callers().filter(|caller| self.part_of(caller.change.change) >= MOST)
        {
            let merit = caller.change.share().min(self.changed_share(caller.key));
            // No share is above 1, so the margin is out of reach once the function has tripled. It
            // guards against chance, which flat siblings rule out.
            let needs_no_margin = blamed.is_none() && self.has_flat_siblings(caller);
            if merit > if needs_no_margin { self.own.share() } else { needed } {
                (blamed, needed) = (Some(caller.key), merit * MARGIN);
            }
        }
        blamed
    }
}
