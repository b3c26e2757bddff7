//! Tables for people: aligned, fitted to a width, and coloured if that is wanted.

use super::shorten::shorten_apart;
use anstyle::{AnsiColor, Style};
use std::io::{self, Write};
use unicode_width::UnicodeWidthStr;

const GAP: &str = "  ";
/// Names are never shortened to less, even if the table then overflows.
const NARROWEST_NAME: usize = 16;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy)]
pub struct Look {
    /// In columns. `None` leaves names whole.
    pub width: Option<usize>,
    pub is_coloured: bool,
}

impl Look {
    pub fn style(&self, style: Style) -> Style {
        if self.is_coloured { style } else { Style::new() }
    }
}

pub type Cell = (String, Style);

/// The first `figures` columns are aligned right. The others hold names.
pub struct Table {
    pub headings: Vec<&'static str>,
    pub figures: usize,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(figures: &[&'static str], names: &[&'static str]) -> Self {
        Self { headings: [figures, names].concat(), figures: figures.len(), rows: Vec::new() }
    }

    pub fn add_plain(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|text| (text, Style::new())).collect());
    }

    pub fn write(&self, look: Look, out: &mut dyn Write) -> io::Result<()> {
        let headings = self
            .headings
            .iter()
            .map(|heading| (heading.to_string(), Style::new().bold()))
            .collect();
        let rows = || [&headings].into_iter().chain(&self.rows);
        let widest = |column: usize| rows().map(|row: &Vec<Cell>| row[column].0.width()).max();
        let mut widths: Vec<_> = (0..self.headings.len()).filter_map(widest).collect();
        if let Some(width) = look.width {
            let (figures, names) = widths.split_at_mut(self.figures);
            let taken = figures.iter().sum::<usize>() + GAP.len() * (self.headings.len() - 1);
            fit(names, width.saturating_sub(taken));
        }
        let shorten = |(column, &width): (usize, &usize)| {
            shorten_apart(&rows().map(|row| row[column].0.as_str()).collect::<Vec<_>>(), width)
        };
        let columns: Vec<_> = widths.iter().enumerate().map(shorten).collect();
        for (index, row) in rows().enumerate() {
            let last = row.iter().rposition(|(text, _)| !text.is_empty()).unwrap_or(0);
            // Empty cells at the end are dropped, so that no line ends in spaces.
            let row = &row[..=last.max(self.figures).min(row.len() - 1)];
            for (column, ((_, style), &width)) in row.iter().zip(&widths).enumerate() {
                let (text, style) = (&columns[column][index], look.style(*style));
                let padding = " ".repeat(width.saturating_sub(text.width()));
                if column < self.figures {
                    write!(out, "{padding}{style}{text}{style:#}{GAP}")?;
                } else if column + 1 < row.len() {
                    write!(out, "{style}{text}{style:#}{padding}{GAP}")?;
                } else {
                    writeln!(out, "{style}{text}{style:#}")?;
                }
            }
        }
        Ok(())
    }
}

/// Narrows the widest columns until all fit in `room`.
fn fit(widths: &mut [usize], room: usize) {
    let fits = |cap: &usize| widths.iter().map(|width| width.min(cap)).sum::<usize>() <= room;
    let widest = widths.iter().copied().max().unwrap_or(0);
    let cap = (NARROWEST_NAME..=widest.min(room)).rfind(fits).unwrap_or(NARROWEST_NAME);
    for width in widths {
        *width = cap.min(*width);
    }
}

/// A percentage, in the colours that perf gives to such shares.
pub fn share_cell(share: f64) -> Cell {
    let style = match share {
        5.0.. => AnsiColor::Red.on_default(),
        0.5.. => AnsiColor::Green.on_default(),
        _ => Style::new(),
    };
    (format!("{share:.2}%"), style)
}

/// The line under a table that leaves out `count` rows.
pub fn write_omitted(count: usize, look: Look, out: &mut dyn Write) -> io::Result<()> {
    let style = look.style(Style::new().dimmed());
    if count > 0 {
        writeln!(out, "{style}and {count} more; --limit 0 shows all{style:#}")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_may_be_wider_than_format_can_pad() {
        let (long, mut out) = ("x".repeat(70_000), Vec::new());
        let mut table = Table::new(&[""], &["A", "B"]);
        table.add_plain([String::new(), long.clone(), String::new()]);
        table.write(Look { width: None, is_coloured: false }, &mut out).unwrap();
        let padding = " ".repeat(long.len() - 1);
        assert!(out == format!("  A{padding}  B\n  {long}\n").as_bytes());
    }
}
