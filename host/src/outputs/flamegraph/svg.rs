//! Writing a flame graph as SVG. Names appear only as text, and never in the script.

use super::labels::Labels;
use super::{FlameGraph, Frame, Options};
use crate::profile::{IndexSet, Unit, percent};
use html_escape::encode_double_quoted_attribute as escape;
use std::io::{self, Write};

/// Defines `FlameGraph`, which zooms and searches.
pub const SCRIPT: &str = include_str!("flame_graph.js");

/// The outline keeps neighbours of one colour apart.
pub const STYLE: &str = "\
.flame text{font:12px 'DejaVu Sans Mono',Menlo,Consolas,monospace;white-space:pre}
.frames{cursor:pointer}
.frames text{fill:#111;pointer-events:none}
.frames rect{stroke:var(--paper,#fff);stroke-width:.7}
.frames g:hover rect{stroke:#111}
.frames .caller{opacity:.55}
.frames .outside{display:none}
.frames .found rect{fill:#f8f}
";

const EMPTY_GRAPH: &str = "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"300\" height=\"40\">\
    <text x=\"10\" y=\"25\">There are no samples to draw.</text></svg>\n";

/// In pixels. The script has the width of a column and the padding too.
const ROW_HEIGHT: u32 = 17;
const COLUMN_WIDTH: f64 = 7.25;
const PADDING: f64 = 3.0;
/// Labels are fitted to this width, until the script has seen the window's.
const USUAL_WIDTH: usize = 1200;
/// The room for a file's title, subtitle and legend, and for the line that describes a frame.
const HEADING_HEIGHT: u32 = 76;
const FOOTER_HEIGHT: u32 = 30;

impl FlameGraph {
    /// A file that a browser shows by itself. `subtitle` says what is weighed.
    pub fn write_file(
        &self,
        subtitle: &str,
        options: &Options,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        if self.weight == 0 {
            return out.write_all(EMPTY_GRAPH.as_bytes());
        }
        let height = HEADING_HEIGHT + self.height() + FOOTER_HEIGHT;
        let width = options.width.map_or("100%".into(), |width| width.to_string());
        let subtitle = [&[subtitle], &self.omissions[..]].concat().join("; ");
        let (title, subtitle) = (escape(&options.title), escape(&subtitle));
        let legend: String = (self.legend())
            .map(|(colour, meaning)| format!(r#"<tspan fill="{colour}">■</tspan> {meaning}  "#))
            .collect();
        // The line that describes a frame is at the base, where a reader starts.
        let (top, status) = if self.is_inverted {
            (HEADING_HEIGHT + FOOTER_HEIGHT, HEADING_HEIGHT + 18)
        } else {
            (HEADING_HEIGHT, height - 10)
        };
        write!(
            out,
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" class="flame" width="{width}" height="{height}">
<style>{STYLE}.flame .title{{font-size:17px}}.button{{cursor:pointer;fill:#05a}}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text class="title" x="50%" y="24" text-anchor="middle">{title}</text>
<text x="50%" y="45" text-anchor="middle" fill="#555">{subtitle}</text>
<text x="50%" y="65" text-anchor="middle" fill="#555">{legend}</text>
<text id="reset" class="button" x="1%" y="24"></text>
<text id="search" class="button" x="99%" y="24" text-anchor="end"></text>
<text id="status" x="1%" y="{status}"></text>
<svg x="1%" y="{top}" width="98%" height="{}">
"##,
            self.height()
        )?;
        self.write_frames(options.width.unwrap_or(USUAL_WIDTH) * 98 / 100, false, out)?;
        let start = include_str!("file.js");
        writeln!(out, "</svg>\n<script><![CDATA[\n{SCRIPT}{start}]]></script>\n</svg>")
    }

    /// An element for a page, which must also have [`STYLE`] and [`SCRIPT`]. Each frame states the
    /// number of its function, and its title has a shortened name.
    pub fn write_element(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, r#"<svg class="flame" width="100%" height="{}">"#, self.height())?;
        self.write_frames(USUAL_WIDTH, true, out)?;
        writeln!(out, "</svg>")
    }

    /// Each colour as CSS writes it, and what it means.
    pub fn legend(&self) -> impl Iterator<Item = (String, &'static str)> {
        self.legend.iter().map(|&(colour, meaning)| (css_colour(colour), meaning))
    }

    fn height(&self) -> u32 {
        (self.depth + 1) * ROW_HEIGHT
    }

    fn write_frames(&self, width: usize, is_in_page: bool, out: &mut dyn Write) -> io::Result<()> {
        let mut names = IndexSet::default();
        let numbers: Vec<_> =
            self.frames.iter().map(|frame| names.insert_full(&*frame.name).0).collect();
        let labels = Labels::of_all(&Vec::from_iter(names));
        let json = serde_json::to_string(&labels)?;
        writeln!(out, "<metadata>{}</metadata>", html_escape::encode_text(&json))?;
        writeln!(out, r#"<g class="frames" data-weight="{}">"#, self.weight)?;
        for (frame, number) in self.frames.iter().zip(numbers) {
            let labels = &labels[number];
            write!(out, r#"<g data-name="{number}" data-depth="{}""#, frame.depth)?;
            if let Some(function) = frame.function.filter(|_| is_in_page) {
                write!(out, r#" data-function="{function}""#)?;
            }
            let name = if is_in_page { labels.widest() } else { &frame.name };
            write!(out, "><title>{}</title>", escape(&self.title(frame, name)))?;

            let row = if self.is_inverted { frame.depth } else { self.depth - frame.depth };
            let [x, share] = [frame.start, frame.weight].map(|part| percent(part, self.weight));
            let (y, fill) = (row * ROW_HEIGHT, css_colour(frame.colour));
            let room = (share / 100.0 * width as f64 - 2.0 * PADDING) / COLUMN_WIDTH;
            write!(
                out,
                r#"<rect x="{x:.5}%" y="{y}" width="{share:.5}%" height="{ROW_HEIGHT}" fill="{fill}"/>"#
            )?;
            let (label, baseline) = (labels.fitting(room as usize), y + ROW_HEIGHT - 5);
            writeln!(
                out,
                r#"<text x="{x:.2}%" dx="{PADDING}" y="{baseline}">{}</text></g>"#,
                escape(&label)
            )?;
        }
        writeln!(out, "</g>")
    }

    /// `parse (+1.200 ms) (3,000,000 ns, 25.00%)`
    fn title(&self, frame: &Frame, name: &str) -> String {
        let change = frame.change.as_ref().map(|change| format!(" ({change})")).unwrap_or_default();
        let unit = if self.unit == Unit::Nanoseconds { "ns" } else { "events" };
        let share = percent(frame.weight, self.weight);
        format!("{name}{change} ({} {unit}, {share:.2}%)", with_commas(frame.weight))
    }
}

fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

/// A terminal's colour from 16 on: a cube with six levels of red, green and blue, then 24 greys.
fn css_colour(index: u8) -> String {
    let [red, green, blue] = match index.checked_sub(232) {
        Some(grey) => [8 + 10 * grey; 3],
        None => {
            [36, 6, 1].map(|step| [0, 95, 135, 175, 215, 255][usize::from((index - 16) / step % 6)])
        }
    };
    format!("rgb({red},{green},{blue})")
}
