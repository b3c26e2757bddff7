//! What changed between two profiles, in absolute weight: code that took as long as before shows
//! no change, whatever became of its share.

mod names;

pub use names::Matcher;

use super::table::{Cell, Look, Table, Unit, describe, write_omitted};
use super::tally::{Tally, Totals};
use crate::profile::Profile;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use std::borrow::Cow;
use std::io::{self, Write};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Order {
    /// Large changes that are also a large part of the function's own weight come first
    Impact,
    /// By the change in self weight
    #[value(name = "self")]
    Own,
    /// By the change in total weight
    Total,
}

/// Its JSON form is documented, and must stay.
#[derive(Serialize)]
pub struct Diff<'a> {
    event: &'a str,
    unit: Unit,
    weight: Change,
    samples: Change,
    rows: Vec<Row<'a>>,
    omitted_rows: usize,
    #[serde(skip)]
    profiles: [&'a Profile; 2],
}

#[derive(Serialize)]
struct Row<'a> {
    function: Cow<'a, str>,
    module: &'a str,
    #[serde(rename = "self")]
    own: Change,
    total: Change,
    #[serde(skip)]
    height: u32,
}

#[derive(Clone, Copy, Serialize)]
struct Change {
    old: u64,
    new: u64,
    change: i128,
}

impl Change {
    fn new([old, new]: [u64; 2]) -> Self {
        Self { old, new, change: i128::from(new) - i128::from(old) }
    }

    fn size(self) -> f64 {
        self.old.abs_diff(self.new) as f64
    }

    /// A slowed function, its callers and the helper that it now calls more all change by the same
    /// amount, but the others have more weight that stayed as it was.
    fn impact(self) -> f64 {
        self.size() * (self.size() / self.old.max(self.new).max(1) as f64).sqrt()
    }

    fn cell(self, unit: Unit) -> Cell {
        let amount = unit.amount(self.old.abs_diff(self.new));
        match self.change {
            0 => (amount, Style::new()),
            1.. => (format!("+{amount}"), AnsiColor::Red.on_default()),
            _ => (format!("-{amount}"), AnsiColor::Green.on_default()),
        }
    }

    fn relative(self) -> String {
        match (self.old, self.new) {
            (0, 1..) => "new".into(),
            (1.., 0) => "gone".into(),
            (old, _) => format!("{:+.1}%", 100.0 * self.change as f64 / old.max(1) as f64),
        }
    }
}

impl Row<'_> {
    fn score(&self, order: Order) -> f64 {
        /// Puts a function ahead of a caller that does nothing but call it.
        const SELF_BONUS: f64 = 0.05;
        let Self { own, total, .. } = self;
        match order {
            Order::Impact => own.impact().max(total.impact()) + SELF_BONUS * own.impact(),
            Order::Own => own.size(),
            Order::Total => total.size(),
        }
    }
}

impl<'a> Diff<'a> {
    /// `profiles` are the old and the new.
    pub fn new(profiles: [&'a Profile; 2], order: Order, max_rows: usize) -> Self {
        let mut rows = rows(profiles);
        rows.sort_by(|a, b| {
            b.score(order).total_cmp(&a.score(order)).then(a.height.cmp(&b.height))
        });
        let omitted_rows = rows.len().saturating_sub(max_rows);
        rows.truncate(max_rows);
        let sampled = profiles[usize::from(profiles[0].stacks.is_empty())];
        let totals = profiles.map(Profile::total);
        Self {
            event: &sampled.event,
            unit: Unit::of(sampled),
            weight: Change::new(totals.map(|it| it.weight)),
            samples: Change::new(totals.map(|it| it.samples)),
            rows,
            omitted_rows,
            profiles,
        }
    }

    pub fn write_text(&self, look: Look, out: &mut dyn Write) -> io::Result<()> {
        let ([old, new], unit) = (self.profiles.map(describe), self.unit);
        let (change, style) = self.weight.cell(unit);
        let (style, relative) = (look.style(style), self.weight.relative());
        writeln!(
            out,
            "old     {old}\nnew     {new}\nchange  {style}{change} ({relative}){style:#}\n"
        )?;
        let cells = |Row { function, module, own, total, .. }: &Row<'_>| {
            let [old, new] = [total.old, total.new].map(|weight| unit.amount(weight));
            let rest = [old, new, total.relative(), module.to_string(), function.to_string()];
            [own.cell(unit), total.cell(unit)]
                .into_iter()
                .chain(rest.map(|it| (it, Style::new())))
                .collect()
        };
        let headings =
            vec!["Self", "Total", "Old total", "New total", "Change", "Module", "Function"];
        Table { headings, figures: 5, rows: self.rows.iter().map(cells).collect() }
            .write(look, out)?;
        write_omitted(self.omitted_rows, look, out)
    }
}

fn rows(profiles: [&Profile; 2]) -> Vec<Row<'_>> {
    let matcher = Matcher::new(profiles);
    // The first entry is for samples without frames.
    let mut functions = indexmap::IndexMap::<_, _, foldhash::fast::RandomState>::default();
    functions.insert(("[unknown]".into(), Some("[unknown]")), "[unknown]");
    let [old_keys, new_keys] = profiles.map(|profile| {
        let keys: Vec<_> = (profile.functions.iter())
            .map(|function| {
                let module = &*profile.modules[function.module as usize].label;
                functions.insert_full(matcher.identity(profile, function), module).0 as u32
            })
            .collect();
        profile.per_scope(|scope, _| keys[scope.function as usize])
    });
    let tallied = |profile: &Profile, keys| {
        let (mut tally, mut by_key) =
            (Tally::new(functions.len()), vec![Totals::default(); functions.len()]);
        profile.stacks.iter().for_each(|stack| tally.add_stack(profile, stack, keys, 0));
        tally.take().for_each(|(key, totals)| by_key[key as usize] = totals);
        by_key
    };
    let (old, new) =
        rayon::join(|| tallied(profiles[0], &old_keys), || tallied(profiles[1], &new_keys));
    (functions.into_iter().zip(old.into_iter().zip(new)))
        .filter(|(_, (old, new))| old.total.samples + new.total.samples > 0)
        .map(|(((function, _), module), (old, new))| Row {
            function,
            module,
            own: Change::new([old.own.weight, new.own.weight]),
            total: Change::new([old.total.weight, new.total.weight]),
            height: old.height.max(new.height),
        })
        .collect()
}
