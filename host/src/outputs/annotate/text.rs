//! An annotation as text.

use super::Annotation;
use super::rows::{Layout, PercentType, Role, Row};
use crate::outputs::shorten::{clip, shorten};
use crate::outputs::table::Look;
use anstyle::{AnsiColor, Style};
use std::cmp::Reverse;
use std::io::{self, Write};
use unicode_width::UnicodeWidthStr;

const HOTTEST_SHOWN: usize = 3;
/// A listing of up to this many rows is shown whole.
const SHORT_LISTING: usize = 120;
/// In a longer one, this many rows are shown on each side of a row that has weight.
const CONTEXT: usize = 8;
const FIGURES_WIDTH: usize = 17;

pub struct TextOptions {
    pub layout: Layout,
    pub percent_type: PercentType,
    /// Whether a long listing keeps the rows that are far from any sample.
    pub is_whole: bool,
    pub look: Look,
}

pub fn write_text(
    annotation: &Annotation,
    options: &TextOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (look, rows) = (options.look, annotation.rows(options.layout));
    let (bold, faint) = (look.style(Style::new().bold()), look.style(Style::new().dimmed()));
    let room =
        look.width.map_or(usize::MAX, |width| width.saturating_sub(annotation.module.width() + 4));
    writeln!(
        out,
        "{bold}{}{bold:#} in {}",
        shorten(&annotation.function, room),
        annotation.module
    )?;
    writeln!(out, "{}", annotation.describe())?;
    let lists_instructions = rows.iter().any(|row| row.instruction.is_some());
    if !annotation.is_precise && annotation.weights.own > 0 && lists_instructions {
        writeln!(out, "{faint}Self lands just after the instruction that took the time.{faint:#}")?;
    }
    writeln!(out)?;

    let heading = format!("{bold}{:>7} {:>7}{bold:#}", "Self", "Callees");
    let mut hottest: Vec<_> = rows.iter().filter(|row| row.weights.total() > 0).collect();
    hottest.sort_by_key(|row| Reverse(row.weights.total()));
    if hottest.len() > 1 {
        writeln!(out, "{heading}  {bold}Hottest{bold:#}")?;
        for row in hottest.iter().take(HOTTEST_SHOWN) {
            write_row(annotation, row, options, out)?;
        }
        writeln!(out)?;
    }

    writeln!(out, "{heading}")?;
    let is_whole = options.is_whole || rows.len() <= SHORT_LISTING;
    let is_shown = |index: usize| {
        let near = &rows[index.saturating_sub(CONTEXT)..rows.len().min(index + CONTEXT + 1)];
        is_whole || rows[index].is_heading() || near.iter().any(|row| row.weights.total() > 0)
    };
    let marked: Vec<_> =
        rows.iter().enumerate().map(|(index, row)| (row, is_shown(index))).collect();
    for run in marked.chunk_by(|(_, one), (_, other)| one == other) {
        let (_, is_run_shown) = run[0];
        if is_run_shown || run.len() < CONTEXT {
            for (row, _) in run {
                write_row(annotation, row, options, out)?;
            }
        } else {
            let count = run.len();
            writeln!(
                out,
                "{:FIGURES_WIDTH$}{faint}⋮ {count} rows without samples; --all shows them{faint:#}",
                ""
            )?;
        }
    }
    Ok(())
}

fn write_row(
    annotation: &Annotation,
    row: &Row,
    options: &TextOptions,
    out: &mut dyn Write,
) -> io::Result<()> {
    if row.pieces.is_empty() {
        return writeln!(out);
    }
    let look = options.look;
    for weight in [row.weights.own, row.weights.callees] {
        let percent = annotation.percent_in(row, weight, options.percent_type);
        let style = look.style(style_of_share(percent));
        if weight == 0 {
            write!(out, "{:8}", "")?;
        } else {
            write!(out, "{style}{percent:6.2}%{style:#} ")?;
        }
    }
    let mut room = look.width.map_or(usize::MAX, |width| width.saturating_sub(FIGURES_WIDTH));
    let mut line = String::from(" ");
    for (text, role) in row.pieces.iter().filter(|(text, _)| !text.is_empty()) {
        let (shown, style) = (clip(text, room), look.style(style_of(*role)));
        line += &format!("{style}{shown}{style:#}");
        room = room.saturating_sub(shown.width());
    }
    writeln!(out, "{}", line.trim_end())
}

/// The colours change at the same percentages as in perf.
fn style_of_share(percent: f64) -> Style {
    match percent {
        5.0.. => AnsiColor::Red.on_default().bold(),
        0.5.. => AnsiColor::Green.on_default(),
        _ => Style::new(),
    }
}

fn style_of(role: Role) -> Style {
    match role {
        Role::Code => Style::new(),
        Role::Heading => Style::new().bold(),
        Role::Faint => Style::new().dimmed(),
        Role::Source => AnsiColor::Cyan.on_default(),
        Role::Target => AnsiColor::Yellow.on_default(),
        Role::Field => AnsiColor::Magenta.on_default(),
    }
}
