//! The hottest functions, modules, lines or threads, a function's callers and callees, and call trees.

mod hints;
mod keys;
mod text;
mod tree;

pub use hints::unnamed_code_hint;
pub use keys::{Grouping, SortKey};
pub use tree::CallTree;

use crate::profile::{Counted, GroupTotals, Keys, Side, Totals, Unit, View, percent};
use anyhow::Result;
use keys::{Owner, Place};
use serde::Serialize;
use std::cmp::Reverse;

pub struct Options<'a> {
    pub grouping: Grouping,
    /// Whether rows are ordered by total rather than self weight.
    pub by_total: bool,
    pub max_rows: usize,
    /// Rows under this percentage are left out.
    pub least_percent: f64,
    pub callers_of: Option<&'a str>,
    pub callees_of: Option<&'a str>,
    /// Whether each row says how much of it is from threads that only idled. The rest then orders
    /// the rows.
    pub tells_idle_weight: bool,
}

/// Its JSON form is documented, and must stay.
#[derive(Serialize)]
pub struct Report<'a> {
    event: &'a str,
    unit: Unit,
    weight: u64,
    samples: u64,
    incomplete_samples: u64,
    #[serde(flatten)]
    all: Option<Rows<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callers: Option<Neighbours<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callees: Option<Neighbours<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    trees: Vec<CallTree>,
    #[serde(skip)]
    view: &'a View,
    #[serde(skip)]
    grouping: Grouping,
}

#[derive(Serialize)]
struct Neighbours<'a> {
    /// The functions that the name matched, and their weight together.
    of: Vec<String>,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    #[serde(flatten)]
    rows: Rows<'a>,
}

#[derive(Serialize)]
struct Rows<'a> {
    rows: Vec<Row<'a>>,
    omitted_rows: usize,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    owner: Owner<'a>,
    #[serde(flatten)]
    place: Place<'a>,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    self_samples: u64,
    total_samples: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_self: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_total: Option<u64>,
    #[serde(skip)]
    height: u32,
    /// Whether it stands for the samples whose frames are all hidden.
    #[serde(skip)]
    is_hidden: bool,
}

impl<'a> Report<'a> {
    pub fn of_trees(view: &'a View, trees: Vec<CallTree>) -> Self {
        Self {
            event: &view.measure.name,
            unit: view.measure.unit,
            weight: view.total.weight,
            samples: view.total.samples,
            incomplete_samples: view.incomplete().samples,
            all: None,
            callers: None,
            callees: None,
            trees,
            view,
            grouping: Grouping { keys: Vec::new() },
        }
    }

    pub fn of_rows(view: &'a View, options: Options<'_>) -> Result<Self> {
        let Options { callers_of, callees_of, .. } = options;
        let (places, keys) = options.grouping.places(view);
        let maker = RowMaker { view, options: &options, places, keys };
        let neighbours =
            |name: Option<&str>, side| name.map(|name| maker.neighbours(name, side)).transpose();
        Ok(Self {
            all: (callers_of.is_none() && callees_of.is_none()).then(|| maker.rows(Counted::All)),
            callers: neighbours(callers_of, Side::Callers)?,
            callees: neighbours(callees_of, Side::Callees)?,
            grouping: options.grouping,
            ..Self::of_trees(view, Vec::new())
        })
    }
}

struct RowMaker<'a, 'b> {
    view: &'a View,
    options: &'b Options<'b>,
    places: Vec<Place<'a>>,
    keys: Keys,
}

impl<'a> RowMaker<'a, '_> {
    fn neighbours(&self, name: &str, side: Side) -> Result<Neighbours<'a>> {
        let profile = &self.view.profile;
        let functions = profile.find_functions(name)?;
        let label = |&function: &u32| profile.functions[function as usize].label().into_owned();
        let mut names: Vec<_> = functions.iter().map(label).collect();
        names.sort_unstable();
        names.dedup();
        let Totals { own, total, .. } = self.view.totals_of(&functions);
        let rows = self.rows(Counted::Neighbours(&functions, side));
        Ok(Neighbours { of: names, own: own.weight, total: total.weight, rows })
    }

    fn rows(&self, counted: Counted<'_>) -> Rows<'a> {
        let Self { view, options, places, keys } = self;
        let (owners, owner_of_thread) = options.grouping.owners(&view.profile);
        let sums = view.tally(keys, counted, |stack| owner_of_thread[stack.thread as usize]);
        let count = sums.len();
        let idle_sums = options.tells_idle_weight.then(|| {
            let busy_group = owners.len() as u32;
            view.tally(keys, counted, |stack| {
                let is_idle = view.profile.is_idle(stack.thread);
                if is_idle { owner_of_thread[stack.thread as usize] } else { busy_group }
            })
        });
        let row_of = |GroupTotals { group, key, totals }| {
            let place = places[key as usize];
            let idle = idle_sums.as_ref().map(|sums| {
                let found = sums.binary_search_by_key(&(group, key), |sum| (sum.group, sum.key));
                found.map(|index| sums[index].totals).unwrap_or_default()
            });
            Row {
                owner: owners[group as usize],
                place,
                own: totals.own.weight,
                total: totals.total.weight,
                self_samples: totals.own.samples,
                total_samples: totals.total.samples,
                idle_self: idle.map(|idle| idle.own.weight),
                idle_total: idle.map(|idle| idle.total.weight),
                height: totals.height,
                is_hidden: view.hides_frames && key == keys.no_frame && place != Place::default(),
            }
        };
        let mut rows: Vec<_> = sums.into_iter().map(row_of).collect();
        let by_total = options.by_total || matches!(counted, Counted::Neighbours(..));
        // The weight that orders the rows, and the one that breaks ties.
        let weights = |row: &Row| if by_total { (row.total, 0) } else { (row.own, row.total) };
        rows.retain(|row| percent(weights(row).0, view.total.weight) >= options.least_percent);
        let order = |row: &Row<'a>| {
            let idle_weight = if by_total { row.idle_total } else { row.idle_self };
            let busy_weight = weights(row).0 - idle_weight.unwrap_or(0);
            (row.is_hidden, Reverse((busy_weight, weights(row), row.height)), row.owner, row.place)
        };
        if options.max_rows < rows.len() {
            rows.select_nth_unstable_by_key(options.max_rows, order);
            rows.truncate(options.max_rows);
        }
        rows.sort_unstable_by_key(order);
        Rows { omitted_rows: count - rows.len(), rows }
    }
}
