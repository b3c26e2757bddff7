//! A report for people.

use super::{Neighbours, Report, Row, Rows, SortKey};
use crate::outputs::shorten::shorten;
use crate::outputs::table::{Cell, Look, Table, Unit, describe, percent, write_omitted};
use crate::text::ShortNames;
use anstyle::{AnsiColor, Style};
use std::io::{self, Write};

/// How many of the functions that a name matched are listed.
const LISTED: usize = 5;

/// A column of names: its heading, and its text in a row.
type Column = (&'static str, fn(&Row<'_>, &ShortNames<'_>) -> Option<String>);

impl Report<'_> {
    pub fn write_text(&self, look: Look, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", describe(self.profile))?;
        if let Some(rows) = &self.all {
            self.write_rows(rows, look, out)?;
        }
        for (title, neighbours) in [("Callers", &self.callers), ("Callees", &self.callees)] {
            let Some(Neighbours { of, own, total, rows }) = neighbours else { continue };
            let [own, total] = [own, total].map(|weight| percent(*weight, self.weight));
            writeln!(out, "\n{title} of ({own:.2}% self, {total:.2}% total)")?;
            for name in of.iter().take(LISTED) {
                writeln!(
                    out,
                    "  {}",
                    shorten(name, look.width.unwrap_or(usize::MAX).saturating_sub(2))
                )?;
            }
            if of.len() > LISTED {
                writeln!(out, "  and {} more functions", of.len() - LISTED)?;
            }
            self.write_rows(rows, look, out)?;
        }
        Ok(())
    }

    fn write_rows(&self, rows: &Rows<'_>, look: Look, out: &mut dyn Write) -> io::Result<()> {
        if !rows.rows.is_empty() {
            let columns = self.columns();
            let files = ShortNames::new(rows.rows.iter().filter_map(|row| row.place.file));
            let cells = |row: &Row<'_>| {
                let figures =
                    [self.share(row.own), self.share(row.total), plain(self.unit.amount(row.own))];
                let names =
                    columns.iter().map(|(_, text)| plain(text(row, &files).unwrap_or("?".into())));
                figures.into_iter().chain(names).collect()
            };
            let amount = if self.unit == Unit::Nanoseconds { "Self time" } else { "Self count" };
            let mut headings = vec!["Self", "Total", amount];
            headings.extend(columns.iter().map(|(heading, _)| heading));
            writeln!(out)?;
            Table { headings, figures: 3, rows: rows.rows.iter().map(cells).collect() }
                .write(look, out)?;
        }
        write_omitted(rows.omitted_rows, look, out)
    }

    fn columns(&self) -> Vec<Column> {
        let grouping = self.grouping;
        let columns: [(bool, Column); 6] = [
            (
                grouping.has(SortKey::Thread),
                ("Pid/Tid", |row, _| Some(format!("{}/{}", row.owner.pid?, row.owner.tid?))),
            ),
            (
                grouping.has(SortKey::Thread) || grouping.has(SortKey::Comm),
                ("Comm", |row, _| row.owner.comm.map(Into::into)),
            ),
            (grouping.shows_modules(), ("Module", |row, _| row.place.module.map(Into::into))),
            (grouping.has(SortKey::File), ("File", |row, _| row.place.file.map(Into::into))),
            (
                grouping.has(SortKey::Line),
                ("Line", |row, files| {
                    Some(format!("{}:{}", files.of(row.place.file?), row.place.line?))
                }),
            ),
            (grouping.shows_functions(), ("Function", |row, _| row.place.function.map(Into::into))),
        ];
        columns.into_iter().filter_map(|(is_shown, column)| is_shown.then_some(column)).collect()
    }

    /// In the colours that perf gives to such shares.
    fn share(&self, weight: u64) -> Cell {
        let share = percent(weight, self.weight);
        let style = match share {
            5.0.. => AnsiColor::Red.on_default(),
            0.5.. => AnsiColor::Green.on_default(),
            _ => Style::new(),
        };
        (format!("{share:.2}%"), style)
    }
}

fn plain(text: String) -> Cell {
    (text, Style::new())
}
