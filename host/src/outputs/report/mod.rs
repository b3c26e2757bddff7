//! The hottest functions, modules, lines or threads, and a function's callers and callees.

mod keys;
mod neighbours;
mod text;

pub use keys::{Grouping, OwnCode, SortKey};

use super::table::{Unit, percent};
use super::tally::{Tally, Totals};
use crate::profile::{Cost, Profile, Stack};
use anyhow::Result;
use keys::{Owner, Place, Places};
use neighbours::{Chosen, Side};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

pub struct Options {
    pub grouping: Grouping,
    /// Whether rows are ordered by total rather than self weight.
    pub by_total: bool,
    pub max_rows: usize,
    /// Rows under this percentage are left out.
    pub least_percent: f64,
    pub callers_of: Option<String>,
    pub callees_of: Option<String>,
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
    #[serde(skip)]
    profile: &'a Profile,
    #[serde(skip)]
    grouping: &'a Grouping,
}

#[derive(Serialize)]
struct Neighbours<'a> {
    /// The functions that the name matched, and their weight together.
    of: Vec<&'a str>,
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
    #[serde(skip)]
    height: u32,
}

impl<'a> Report<'a> {
    pub fn new(profile: &'a Profile, options: &'a Options) -> Result<Self> {
        let Options { grouping, callers_of, callees_of, .. } = options;
        let Cost { weight, samples } = profile.total();
        let maker = RowMaker { profile, options, places: grouping.places(profile), weight };
        let all = (callers_of.is_none() && callees_of.is_none()).then(|| {
            let Places { by_location, unknown, .. } = &maker.places;
            maker.rows(options.by_total, |tally, stack| {
                tally.add_stack(profile, stack, by_location, *unknown)
            })
        });
        let neighbours = |name: &Option<String>, side| {
            name.as_deref().map(|name| maker.neighbours(name, side)).transpose()
        };
        let incomplete = profile.stacks.iter().filter(|stack| stack.stop.is_incomplete());
        Ok(Self {
            event: &profile.event,
            unit: Unit::of(profile),
            weight,
            samples,
            incomplete_samples: incomplete.map(|stack| stack.cost.samples).sum(),
            all,
            callers: neighbours(callers_of, Side::Callers)?,
            callees: neighbours(callees_of, Side::Callees)?,
            profile,
            grouping,
        })
    }
}

struct RowMaker<'a> {
    profile: &'a Profile,
    options: &'a Options,
    places: Places<'a>,
    weight: u64,
}

impl<'a> RowMaker<'a> {
    fn neighbours(&self, name: &str, side: Side) -> Result<Neighbours<'a>> {
        let mut chosen = Chosen::new(self.profile, &self.options.grouping, name)?;
        let keys = &self.places.by_location;
        let rows = self.rows(true, |tally, stack| chosen.add_neighbours(side, stack, keys, tally));
        Ok(Neighbours {
            of: chosen.names,
            own: chosen.own.weight,
            total: chosen.total.weight,
            rows,
        })
    }

    fn rows(&self, by_total: bool, mut add: impl FnMut(&mut Tally, &Stack)) -> Rows<'a> {
        let Self { profile, options, places, weight } = self;
        let mut by_thread = vec![Vec::new(); profile.threads.len()];
        profile.stacks.iter().for_each(|stack| by_thread[stack.thread as usize].push(stack));
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for (thread, stacks) in profile.threads.iter().zip(by_thread) {
            by_owner.entry(options.grouping.owner(thread)).or_default().push(stacks);
        }
        let (mut tally, mut rows) = (Tally::new(places.places.len()), Vec::new());
        for (owner, stacks) in by_owner {
            stacks.into_iter().flatten().for_each(|stack| add(&mut tally, stack));
            rows.extend(tally.take().map(|(key, Totals { own, total, height })| Row {
                owner,
                place: places.places[key as usize],
                own: own.weight,
                total: total.weight,
                self_samples: own.samples,
                total_samples: total.samples,
                height,
            }));
        }
        let weights = |row: &Row| if by_total { (row.total, 0) } else { (row.own, row.total) };
        let count = rows.len();
        rows.retain(|row| percent(weights(row).0, *weight) >= options.least_percent);
        let order = |row: &Row<'a>| (Reverse((weights(row), row.height)), row.owner, row.place);
        if options.max_rows < rows.len() {
            rows.select_nth_unstable_by_key(options.max_rows, order);
            rows.truncate(options.max_rows);
        }
        rows.sort_unstable_by_key(order);
        Rows { omitted_rows: count - rows.len(), rows }
    }
}
