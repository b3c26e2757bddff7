//! The frames next to those of a function that the user names.

use super::keys::Grouping;
use crate::outputs::shorten::{bare, shorten};
use crate::outputs::tally::Tally;
use crate::profile::{Cost, PerLocation, Profile, Stack};
use anyhow::{Result, bail};
use std::cmp::Reverse;

/// How many functions the message about an unknown name lists, and how wide each may be.
const LISTED: usize = 10;
const LISTED_WIDTH: usize = 60;

#[derive(Clone, Copy)]
pub enum Side {
    Callers,
    Callees,
}

pub struct Chosen<'a> {
    pub names: Vec<&'a str>,
    /// Of the stacks added so far.
    pub own: Cost,
    pub total: Cost,
    profile: &'a Profile,
    is_chosen: PerLocation<bool>,
    frames: Vec<(u32, bool)>,
}

impl<'a> Chosen<'a> {
    pub fn new(profile: &'a Profile, grouping: &Grouping, name: &str) -> Result<Self> {
        let functions = matching(profile, name.trim());
        if functions.is_empty() && !profile.functions.is_empty() {
            bail!("no sampled function matches {name}; the hottest: {}", hottest(profile));
        }
        let mut names: Vec<_> =
            functions.iter().map(|&it| &*profile.functions[it as usize].name).collect();
        names.sort_unstable();
        names.dedup();
        let is_chosen = profile.per_location(|location, flags| {
            let scopes = grouping.charged(location).iter();
            flags.extend(scopes.map(|scope| functions.binary_search(&scope.function).is_ok()));
        });
        let (own, total, frames) = Default::default();
        Ok(Self { names, own, total, profile, is_chosen, frames })
    }

    /// A call's self weight is that of the samples in which its callee is innermost.
    pub fn add_neighbours(
        &mut self,
        side: Side,
        stack: &Stack,
        keys: &PerLocation<u32>,
        tally: &mut Tally,
    ) {
        let locations = self.profile.locations_of(stack);
        if !locations.iter().any(|&location| self.is_chosen.of(location).contains(&true)) {
            return;
        }
        self.frames.clear();
        for &location in locations {
            let is_chosen = self.is_chosen.of(location).iter().copied();
            self.frames.extend(keys.of(location).iter().copied().zip(is_chosen));
        }
        self.total += stack.cost;
        if self.frames[0].1 {
            self.own += stack.cost;
        }
        tally.start_stack();
        for (&[callee, caller], height) in self.frames.array_windows().zip(0..) {
            if let (Side::Callers, (_, true), (key, _)) | (Side::Callees, (key, _), (_, true)) =
                (side, callee, caller)
            {
                tally.add_frame(key, height, stack.cost);
            }
        }
    }
}

/// The functions with just this name; else with it apart from their arguments and namespaces; else
/// with it anywhere in theirs.
fn matching(profile: &Profile, wanted: &str) -> Vec<u32> {
    let is_bare = |name: &str| {
        bare(name).strip_suffix(wanted).is_some_and(|it| it.is_empty() || it.ends_with([':', ' ']))
    };
    let last_word = wanted.rsplit(':').next().unwrap_or(wanted);
    let tests: [&dyn Fn(&str) -> bool; 3] =
        [&|name| name == wanted, &|name| name.contains(last_word) && is_bare(name), &|name| {
            name.contains(wanted)
        }];
    let passing = |test: &&dyn Fn(&str) -> bool| {
        let functions = (0..).zip(&profile.functions);
        functions.filter_map(|(index, it)| test(&it.name).then_some(index)).collect::<Vec<_>>()
    };
    tests.iter().map(passing).find(|found| !found.is_empty()).unwrap_or_default()
}

fn hottest(profile: &Profile) -> String {
    let mut costs: Vec<_> =
        profile.functions.iter().map(|it| (Cost::default(), &it.name)).collect();
    for stack in &profile.stacks {
        if let Some(scope) = profile.scopes_of(stack).next() {
            costs[scope.function as usize].0 += stack.cost;
        }
    }
    costs.sort_by_key(|(cost, _)| Reverse(cost.weight));
    let names = costs.iter().take(LISTED).map(|(_, name)| shorten(name, LISTED_WIDTH));
    names.collect::<Vec<_>>().join(", ")
}
