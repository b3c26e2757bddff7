//! Text in columns.

use std::io::{self, Write};

/// One long C++ name must not push every other row's next column out of sight.
const MAX_PADDING: usize = 48;

pub struct Table {
    /// The columns before this one hold numbers, and are aligned to the right.
    first_text: usize,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(numbers: &[&str], texts: &[&str]) -> Self {
        let headings = numbers.iter().chain(texts).map(|&heading| heading.into());
        Self { first_text: numbers.len(), rows: vec![headings.collect()] }
    }

    pub fn add(&mut self, cells: impl Into<Vec<String>>) {
        self.rows.push(cells.into());
    }

    /// A row's last cell is not padded, and does not widen a column of text.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let width = |column: usize| {
            let rows =
                self.rows.iter().filter(|row| column < self.first_text || column + 1 < row.len());
            rows.filter_map(|row| Some(row.get(column)?.chars().count()))
                .max()
                .unwrap_or(0)
                .min(MAX_PADDING)
        };
        let widths: Vec<_> = (0..self.rows[0].len()).map(width).collect();
        for row in &self.rows {
            let padded = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
                match column < self.first_text {
                    true => format!("{cell:>width$}"),
                    false => format!("{cell:<width$}"),
                }
            });
            writeln!(out, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}
