//! A comparison of two profiles, as a table or as JSON.

use super::table::{Cell, Look, Table, write_omitted};
use crate::profile::diff::{self, Change, Comparison, Order, Row};
use crate::profile::{Unit, View};
use anstyle::{AnsiColor, Style};
use serde::Serialize;
use std::io::{self, Write};

/// Its JSON form is documented, and must stay.
#[derive(Serialize)]
pub struct Diff<'a> {
    event: &'a str,
    unit: Unit,
    weight: Change,
    samples: Change,
    /// Whether the change in weight is within sampling noise.
    noise: bool,
    rows: Vec<Row>,
    omitted_rows: usize,
    #[serde(skip)]
    folded: Folded,
    #[serde(skip)]
    order: Order,
    #[serde(skip)]
    views: [&'a View; 2],
}

/// The rows that take one line together.
#[derive(Default)]
struct Folded {
    passing_on: usize,
    noise: usize,
    /// The change in the self weight of the rows that are noise.
    noise_change: Change,
}

impl<'a> Diff<'a> {
    /// `views` are the old and the new.
    pub fn new(views: [&'a View; 2], comparison: &Comparison, order: Order) -> Self {
        let (weight, mut rows) = (comparison.weight, comparison.rows.clone());
        diff::sort(&mut rows, order);
        let [old, new] = views;
        let measure = if old.stacks.is_empty() { &new.measure } else { &old.measure };
        Self {
            event: &measure.name,
            unit: measure.unit,
            weight,
            samples: Change::exact(views.map(|view| view.total.samples)),
            noise: weight.is_noise(),
            rows,
            omitted_rows: 0,
            folded: Folded::default(),
            order,
            views,
        }
    }

    /// Without the rows that are noise and, if the order is by cause, without the callers that only
    /// pass a change on.
    pub fn folded(mut self) -> Self {
        let Self { rows, folded, order, .. } = &mut self;
        for row in rows.extract_if(.., |row| row.is_noise) {
            folded.noise += 1;
            folded.noise_change += row.own;
        }
        if *order == Order::Cause {
            folded.passing_on = rows.extract_if(.., |row| row.only_passes_on).count();
        }
        self
    }

    pub fn limited(mut self, max_rows: usize) -> Self {
        self.omitted_rows = self.rows.len().saturating_sub(max_rows);
        self.rows.truncate(max_rows);
        self
    }

    pub fn write_text(&self, look: Look, out: &mut dyn Write) -> io::Result<()> {
        let [old, new] = self.views.map(View::describe);
        let dimmed = Style::new().dimmed();
        let (change, style) = self.cell(self.weight);
        let (style, relative) = (look.style(style), relative(self.weight));
        let noise = if self.noise { ", within sampling noise" } else { "" };
        writeln!(out, "old     {old}\nnew     {new}")?;
        writeln!(out, "change  {style}{change} ({relative}){style:#}{noise}")?;
        let cells = |row: &Row| {
            let Row { function, module, own, total, is_noise, .. } = row;
            let [old, new] = [total.old, total.new].map(|weight| self.unit.amount(weight));
            let change = if !is_noise {
                self::relative(*total)
            } else if total.change == 0 {
                "0".into()
            } else if total.old == 0 || total.new == 0 {
                format!("{}, noise", self::relative(*total))
            } else {
                "noise".into()
            };
            let style = if *is_noise { dimmed } else { Style::new() };
            let rest =
                [old, new, change, module.clone(), function.clone()].map(|text| (text, style));
            [self.cell(*own), self.cell(*total)].into_iter().chain(rest).collect()
        };
        let headings =
            vec!["Self", "Total", "Old total", "New total", "Change", "Module", "Function"];
        if !self.rows.is_empty() {
            writeln!(out)?;
            Table { headings, figures: 5, rows: self.rows.iter().map(cells).collect() }
                .write(look, out)?;
        }
        write_omitted(self.omitted_rows, look, out)?;
        let (style, Folded { passing_on, noise, noise_change }) =
            (look.style(dimmed), &self.folded);
        if *passing_on > 0 {
            writeln!(
                out,
                "{style}and {passing_on} that only pass a change on; --by total shows them{style:#}"
            )?;
        }
        if *noise > 0 {
            let together = signed_amount(self.unit, *noise_change);
            writeln!(
                out,
                "{style}and {noise} within sampling noise, {together} together; --limit 0 shows them{style:#}"
            )?;
        }
        Ok(())
    }

    fn cell(&self, change: Change) -> Cell {
        let text = signed_amount(self.unit, change);
        let colour = match change.change {
            0 => return (text, Style::new()),
            1.. => AnsiColor::Red,
            _ => AnsiColor::Green,
        };
        (text, if change.is_noise() { Style::new().dimmed() } else { colour.on_default() })
    }
}

pub fn signed_amount(unit: Unit, change: Change) -> String {
    let sign = match change.change {
        ..0 => "-",
        0 => "",
        1.. => "+",
    };
    format!("{sign}{}", unit.amount(change.old.abs_diff(change.new)))
}

pub fn relative(change: Change) -> String {
    match (change.old, change.new) {
        (0, 1..) => "new".into(),
        (1.., 0) => "gone".into(),
        (old, _) => format!("{:+.1}%", 100.0 * change.change as f64 / old.max(1) as f64),
    }
}
