//! The flags of the commands that print a table.

use super::output::Output;
use crate::outputs::table::{Format, Look};
use anyhow::{Result, ensure};
use clap::{Args, ColorChoice};
use std::io::{self, Write};

const USUAL_ROWS: usize = 30;
const WIDTH_WITHOUT_TERMINAL: usize = 132;

#[derive(Args)]
pub struct TableArgs {
    /// Show this many rows; 0 is all [default: 30, but all in JSON]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    look: LookArgs,
}

#[derive(Args)]
pub struct LookArgs {
    /// Shorten names to fit this many columns; 0 leaves them whole [default: the terminal's, or 132]
    #[arg(long, value_name = "N")]
    columns: Option<usize>,
    /// auto colours on a terminal, unless NO_COLOR is set
    #[arg(long, value_name = "WHEN", default_value = "auto", ignore_case = true)]
    color: ColorChoice,
}

impl TableArgs {
    pub fn max_rows(&self, format: Format) -> usize {
        self.limit().unwrap_or(match format {
            Format::Text => USUAL_ROWS,
            Format::Json => usize::MAX,
        })
    }

    /// The limit on rows, if one was given.
    pub fn limit(&self) -> Option<usize> {
        self.limit.map(|rows| if rows == 0 { usize::MAX } else { rows })
    }

    pub fn look(&self, output: &Output) -> Look {
        self.look.look(output)
    }
}

impl LookArgs {
    pub fn look(&self, output: &Output) -> Look {
        let file = &output.writer.get_ref().file;
        let of_terminal = || terminal_size::terminal_size_of(file).map(|(width, _)| width.0.into());
        let width = self.columns.or_else(of_terminal).unwrap_or(WIDTH_WITHOUT_TERMINAL);
        let is_coloured = match self.color {
            ColorChoice::Auto => anstream::AutoStream::choice(file) != anstream::ColorChoice::Never,
            choice => choice == ColorChoice::Always,
        };
        Look { width: (width > 0).then_some(width), is_coloured }
    }
}

pub fn write_json(value: &impl serde::Serialize, output: &mut Output) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut output.writer, value)?;
    writeln!(output.writer)
}

pub fn parse_percent(text: &str) -> Result<f64> {
    let percent = text.trim().trim_end_matches('%').parse()?;
    ensure!((0.0..=100.0).contains(&percent), "it is not between 0 and 100");
    Ok(percent)
}
