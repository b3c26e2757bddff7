//! A report for people.

use super::{Neighbours, Report, Row, Rows, SortKey};
use crate::outputs::shorten::shorten_apart;
use crate::outputs::table::{Look, Table, share_cell, write_omitted};
use crate::profile::names::{PathEnds, label};
use crate::profile::{Unit, percent};
use anstyle::Style;
use std::io::{self, Write};

/// How many of the functions that a name matched are listed.
const LISTED: usize = 5;

/// A column of names: its heading, and its text in a row.
type Column = (&'static str, fn(&Row<'_>, &PathEnds<'_>) -> Option<String>);

impl Report<'_> {
    pub fn write_text(&self, look: Look, out: &mut dyn Write) -> io::Result<()> {
        self.write_heading(out)?;
        for tree in &self.trees {
            tree.write_text(self.view, look, out)?;
        }
        if let Some(rows) = &self.all {
            self.write_rows(rows, look, out)?;
        }
        for (title, neighbours) in [("Callers", &self.callers), ("Callees", &self.callees)] {
            let Some(Neighbours { of, own, total, rows }) = neighbours else { continue };
            let [own, total] = [own, total].map(|weight| percent(*weight, self.weight));
            writeln!(out, "\n{title} of ({own:.2}% self, {total:.2}% total)")?;
            let names: Vec<_> = of.iter().take(LISTED).map(String::as_str).collect();
            for name in shorten_apart(&names, look.width.unwrap_or(usize::MAX).saturating_sub(2)) {
                writeln!(out, "  {name}")?;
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
            let files = PathEnds::new(rows.rows.iter().filter_map(|row| row.place.file));
            let cells = |row: &Row<'_>| {
                let shares =
                    [row.own, row.total].map(|weight| share_cell(percent(weight, self.weight)));
                let names = columns.iter().map(|(_, text)| text(row, &files).unwrap_or("?".into()));
                let texts = [self.unit.amount(row.own)].into_iter().chain(names);
                shares.into_iter().chain(texts.map(|text| (text, Style::new()))).collect()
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
        let grouping = &self.grouping;
        let mut columns = Vec::<Column>::new();
        if grouping.has(SortKey::Thread) {
            columns
                .push(("Pid/Tid", |row, _| Some(format!("{}/{}", row.owner.pid?, row.owner.tid?))));
        } else if grouping.has(SortKey::Process) {
            columns.push(("Pid", |row, _| Some(row.owner.pid?.to_string())));
        }
        if grouping.has(SortKey::Thread) || grouping.has(SortKey::Comm) {
            columns.push(("Comm", |row, _| row.owner.comm.map(Into::into)));
        }
        if grouping.has(SortKey::Process) {
            columns.push(("Command", |row, _| row.owner.command.map(Into::into)));
        }
        if grouping.shows_modules() {
            columns.push(("Module", |row, _| row.place.module.map(Into::into)));
        }
        if grouping.has(SortKey::File) {
            columns.push(("File", |row, _| row.place.file.map(Into::into)));
        }
        if grouping.has(SortKey::Line) {
            columns.push(("Line", |row, files| {
                let file = files.of(row.place.file?);
                Some(row.place.line.map_or(file.into(), |line| format!("{file}:{line}")))
            }));
        }
        if grouping.shows_functions() {
            if grouping.needs_lines() {
                // Another column shows the file.
                columns.push(("Function", |row, _| row.place.function.map(Into::into)));
            } else {
                columns.push(("Function", |row, _| {
                    Some(label(row.place.function?, row.place.file).into())
                }));
            }
        }
        columns
    }

    /// The weight in all, and what a reader must know about it.
    fn write_heading(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", self.view.describe())?;
        for line in self.view.caveats() {
            writeln!(out, "{line}")?;
        }
        Ok(())
    }
}
