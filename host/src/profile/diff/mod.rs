//! What changed between two views, in absolute weight: code that took as long as before shows no
//! change, whatever became of its share.

mod causes;
mod change;
mod edits;
mod matching;
mod stacks;

pub use change::Change;
pub use stacks::StackChanges;

use super::{Cost, Counted, IndexMap, Keys, Totals, View};
use change::Noise;
use foldhash::HashSet;
use matching::Matcher;
use serde::Serialize;
use std::sync::Arc;

/// A function whose own part in its total's change is smaller than this only passes the change on.
const LEAST_OWN_PART: f64 = 0.1;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Order {
    /// The functions that caused a change come first, and sampling noise last
    #[value(alias = "impact")]
    Cause,
    /// By the change in self weight
    #[value(name = "self")]
    Own,
    /// By the change in total weight
    Total,
}

pub struct Comparison {
    pub weight: Change,
    /// In the order of [`Order::Cause`].
    pub rows: Vec<Row>,
    old: Arc<View>,
    noise: Noise,
    /// By profile and function. Functions that are compared with each other have the same key.
    key_of_function: [Vec<u32>; 2],
    row_of_key: Vec<Option<u32>>,
    /// The names of threads that both profiles have.
    shared_comms: HashSet<Arc<str>>,
    /// The largest size of any row's score.
    hottest: f64,
}

/// Its JSON form is documented, and must stay.
#[derive(Clone, Serialize)]
pub struct Row {
    pub function: String,
    pub module: String,
    #[serde(rename = "self")]
    pub own: Change,
    pub total: Change,
    /// The change, in its own code and in its callees, that is blamed on this function.
    pub cause: i128,
    #[serde(rename = "noise")]
    pub is_noise: bool,
    #[serde(rename = "passes_on")]
    pub only_passes_on: bool,
    /// The most that it grew beyond noise, leaving aside work that only moved between callers.
    #[serde(skip)]
    growth: u64,
    /// How much of the blame it gets, with the change's sign.
    #[serde(skip)]
    score: f64,
    #[serde(skip)]
    height: u32,
    /// Identifies the row, whatever the order.
    #[serde(skip)]
    pub key: u32,
}

impl Comparison {
    pub fn new(old_view: &Arc<View>, new_view: &View) -> Self {
        let views = [&**old_view, new_view];
        let profiles = views.map(|view| &*view.profile);
        let matcher = Matcher::new(profiles);
        let mut modules = IndexMap::default();
        let key_of_function = views.map(|View { profile, .. }| {
            let keys = profile.functions.iter().map(|function| {
                let label = &*profile.module_of(function).label;
                modules.insert_full(matcher.identity(profile, function), label).0 as u32
            });
            keys.collect::<Vec<_>>()
        });
        let count = modules.len() as u32;
        let keys = [0, 1].map(|side| {
            let of_runs =
                views[side].map_frames(|frame| key_of_function[side][frame.function as usize]);
            Keys::new(of_runs, count)
        });
        let mut totals = vec![[Totals::default(); 2]; count as usize + 1];
        for side in 0..2 {
            for sum in views[side].tally(&keys[side], Counted::All, |_| 0) {
                totals[sum.key as usize][side] = sum.totals;
            }
        }
        let noise = Noise::of(views);
        let code = edits::compare(profiles, &key_of_function, totals.len(), &matcher);
        let blames = causes::find(views, &keys, &code, noise);

        let no_frame = views[1].no_frame_name();
        let names = modules.into_iter().map(|(identity, module)| (identity.label(), module));
        let names = names.chain([(no_frame.into(), no_frame)]);
        let mut rows = Vec::new();
        for (key, (function, module)) in names.enumerate() {
            let [old, new] = totals[key];
            if old.total.samples + new.total.samples > 0 {
                rows.push(Row::new(
                    key as u32,
                    function,
                    module.into(),
                    [old, new],
                    blames[key],
                    noise,
                ));
            }
        }
        sort(&mut rows, Order::Cause);
        let mut row_of_key = vec![None; count as usize + 1];
        for (index, row) in (0..).zip(&rows) {
            row_of_key[row.key as usize] = Some(index);
        }
        let [old_comms, new_comms] = profiles.map(|profile| {
            profile.threads.iter().map(|thread| thread.comm.clone()).collect::<HashSet<_>>()
        });
        Self {
            weight: noise.change(views.map(|view| view.total)),
            old: old_view.clone(),
            noise,
            key_of_function,
            row_of_key,
            shared_comms: &old_comms & &new_comms,
            hottest: rows.iter().map(|row| row.score.abs()).fold(1.0, f64::max),
            rows,
        }
    }

    /// Says what grew beyond noise by more than `limit` percent of the old total, if anything did.
    pub fn growth_above(&self, limit: f64) -> Option<String> {
        let total = u64::try_from(self.weight.change).ok().filter(|_| !self.weight.is_noise());
        let functions = self.rows.iter().map(|row| (row.function.as_str(), row.growth));
        let share = |growth: u64| 100.0 * growth as f64 / self.weight.old.max(1) as f64;
        let mut growths = functions.chain(total.map(|growth| ("the total", growth)));
        let (name, growth) = growths.find(|&(_, growth)| share(growth) > limit)?;
        Some(format!(
            "{name} grew by {:.1}% of the old total, which is above {limit}%",
            share(growth)
        ))
    }

    /// Says how many samples it takes to see growth of `limit` percent, if there are too few.
    pub fn too_few_samples_for(&self, limit: f64) -> Option<String> {
        let old = self.old.total;
        let grown = |count: u64| (count as f64 * (1.0 + limit / 100.0)).round() as u64;
        let new = Cost { weight: grown(old.weight), samples: grown(old.samples) };
        let change = self.noise.change([old, new]);
        if change.change == 0 || !change.is_noise() {
            return None;
        }
        let needed = (old.samples as f64 * change.sampling_needed()).ceil();
        Some(format!(
            "with {} samples, growth of {limit}% may pass for noise; it takes {needed} in each \
             recording to be seen in the total: record for longer, or with a higher -F",
            old.samples
        ))
    }

    /// The row of one of the new profile's functions.
    pub fn row_of(&self, function: u32) -> Option<&Row> {
        let index = self.row_of_key[self.key_of_function[1][function as usize] as usize]?;
        Some(&self.rows[index as usize])
    }

    /// A change as a heat from -1 to 1. The square root makes a cause that is spread over
    /// several stacks still stand out in each.
    fn heat(&self, change: i128) -> f64 {
        (change.abs() as f64 / self.hottest).min(1.0).sqrt() * change.signum() as f64
    }
}

impl Row {
    fn new(
        key: u32,
        function: String,
        module: String,
        [old, new]: [Totals; 2],
        blame: causes::Blame,
        noise: Noise,
    ) -> Self {
        /// A function whose change was blamed on a caller still ranks, but below that caller.
        const MOVED: f64 = 0.5;
        let (own, total) = (noise.change([old.own, new.own]), noise.change([old.total, new.total]));
        let (cause, own_part) = (blame.cause, MOVED * own.change as f64);
        let score = if cause.change.abs() as f64 >= own_part.abs() {
            cause.change as f64
        } else {
            own_part
        };
        let has_own_change = !own.is_noise() || !cause.is_noise();
        let through = Change { change: blame.carried.change.min(total.change), ..blame.carried };
        let growths = [own, cause, through].into_iter().filter(|change| !change.is_noise());
        Self {
            function,
            module,
            own,
            total,
            cause: cause.change,
            is_noise: !has_own_change && total.is_noise(),
            only_passes_on: score.abs() < LEAST_OWN_PART * total.size()
                || (!has_own_change && !total.is_noise()),
            growth: growths.map(|change| change.change.try_into().unwrap_or(0)).max().unwrap_or(0),
            score,
            height: old.height.max(new.height),
            key,
        }
    }
}

pub fn sort(rows: &mut [Row], order: Order) {
    let larger_first = |a: f64, b: f64| b.total_cmp(&a);
    // Causes come first, then the callers that pass a change on, then noise.
    let class = |row: &Row| if row.is_noise { 2 } else { u8::from(row.only_passes_on) };
    rows.sort_by(|a, b| {
        let by_total = || larger_first(a.total.size(), b.total.size());
        let ordering = match order {
            Order::Cause => class(a)
                .cmp(&class(b))
                .then(larger_first(a.score.abs(), b.score.abs()))
                .then_with(by_total),
            Order::Own => larger_first(a.own.size(), b.own.size()),
            Order::Total => by_total(),
        };
        ordering.then(a.height.cmp(&b.height))
    });
}
