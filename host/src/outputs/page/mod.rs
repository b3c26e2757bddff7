//! One HTML file that has a profile's summary, flame graph, functions, call tree and source.
//!
//! It loads nothing, and its script only shows, hides and zooms what is written here. Each section
//! has a limit on its size, so that the page of any profile stays under 3 MB.

mod call_tree;
mod functions;
mod source;
mod style;

use super::annotate::Annotator;
use super::diff::{relative, signed_amount};
use super::flamegraph::{self, FlameGraph};
use super::shorten::clip;
use crate::profile::View;
use crate::profile::diff::Comparison;
use anyhow::Result;
use foldhash::HashSet;
use std::io::{self, Write};
use std::sync::Arc;

/// In bytes. The last row of a section may go past its limit.
const MAX_GRAPH_SIZE: usize = 1_200_000;
const MAX_FUNCTIONS_SIZE: usize = 600_000;
const MAX_TREE_SIZE: usize = 350_000;
const MAX_SOURCE_SIZE: usize = 450_000;
/// With short names, this many frames fill [`MAX_GRAPH_SIZE`].
const MAX_FRAMES: usize = 5000;
/// A longer name, line or message is cut to this many columns.
const LONGEST_TEXT: usize = 400;
/// How many warnings, and how many lines about the recordings, are listed.
const MAX_LISTED: usize = 40;

pub struct Page<'a> {
    pub view: &'a Arc<View>,
    /// The old view, and how `view` differs from it.
    pub baseline: Option<(&'a View, &'a Comparison)>,
    /// `None` leaves source out.
    pub annotator: Option<&'a Annotator>,
    pub graph: flamegraph::Options,
    /// The command that makes the page, which shows its filters.
    pub command: String,
    pub warnings: &'a [String],
}

/// The functions that each section has an anchor for.
#[derive(Default)]
struct Anchors {
    in_graph: HashSet<u32>,
    in_table: HashSet<u32>,
    in_tree: HashSet<u32>,
    in_source: HashSet<u32>,
}

impl Page<'_> {
    /// Returns whether the page holds any source.
    pub fn write(&self, out: &mut dyn Write) -> Result<bool> {
        let (graph, svg) = self.flame_graph()?;
        let excerpts = self.annotator.map(|annotator| source::excerpts(self, annotator));
        let mut anchors = Anchors { in_graph: graph.functions().collect(), ..Anchors::default() };
        let tree = call_tree::CallTree::new(self, &mut anchors);
        anchors.in_source = excerpts.iter().flat_map(source::Excerpts::functions).collect();
        let table = functions::table(self, &mut anchors);

        self.write_head(out)?;
        self.write_summary(out)?;
        write_graph(&graph, &svg, out)?;
        writeln!(out, r#"<section id="functions"><h2>Functions</h2>{table}</section>"#)?;
        writeln!(out, r#"<section id="tree"><h2>Call tree</h2>{}</section>"#, tree.html(&anchors))?;
        if let Some(excerpts) = &excerpts {
            writeln!(
                out,
                r#"<section id="source"><h2>Source</h2>{}</section>"#,
                excerpts.html(self, &anchors)
            )?;
        }
        let (library, script) = (flamegraph::SCRIPT, include_str!("page.js"));
        writeln!(out, "</main>\n<script>\n{library}{script}</script>\n</body>\n</html>")?;
        Ok(!anchors.in_source.is_empty())
    }

    fn comparison(&self) -> Option<&Comparison> {
        self.baseline.map(|(_, comparison)| comparison)
    }

    /// The graph with as many frames as fit, and its element.
    fn flame_graph(&self) -> Result<(FlameGraph, Vec<u8>)> {
        let is_inverted = self.graph.is_inverted.or(Some(true));
        let mut options =
            flamegraph::Options { max_frames: MAX_FRAMES, is_inverted, ..self.graph.clone() };
        loop {
            let graph = FlameGraph::new(self.view, self.comparison(), &options)?;
            let mut svg = Vec::new();
            graph.write_element(&mut svg)?;
            if svg.len() <= MAX_GRAPH_SIZE {
                return Ok((graph, svg));
            }
            // Fewer frames share fewer labels, so each takes a little more.
            options.max_frames = graph.frame_count() * (MAX_GRAPH_SIZE * 9 / 10) / svg.len();
        }
    }

    fn write_head(&self, out: &mut dyn Write) -> io::Result<()> {
        let names = |view: &View| {
            let names = view.profile.recordings.iter().map(|recording| recording.name.as_str());
            names.collect::<Vec<_>>().join(", ")
        };
        let title = match self.baseline {
            Some((old, _)) => format!("{} against {}", names(self.view), names(old)),
            None => names(self.view),
        };
        let (title, styles) = (text(&title), [style::STYLE, flamegraph::STYLE].concat());
        let source =
            if self.annotator.is_some() { r##"<a href="#source">Source</a>"## } else { "" };
        write!(
            out,
            r##"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} – xunwind</title>
<style>{styles}</style>
</head>
<body>
<nav><a href="#summary">Summary</a><a href="#graph">Flame graph</a><a href="#functions">Functions</a><a href="#tree">Call tree</a>{source}
<output id="found"></output><input id="search" type="search" placeholder="Search functions" aria-label="Search functions"></nav>
<main>
<h1 id="summary">{title}</h1>
"##
        )
    }

    fn write_summary(&self, out: &mut dyn Write) -> io::Result<()> {
        let view = &**self.view;
        let mut facts = Vec::new();
        if let Some((old, Comparison { weight, .. })) = self.baseline {
            let amount = signed_amount(view.measure.unit, *weight);
            let noise = if weight.is_noise() { ", within sampling noise" } else { "" };
            let change = format!("{amount} ({}){noise}", relative(*weight));
            facts.extend([("Old", old.describe()), ("New", view.describe()), ("Change", change)]);
        } else {
            facts.push(("Weight", view.describe()));
        }
        let whole = view.total.samples - view.incomplete().samples;
        facts.push(("Whole stacks", format!("{whole} of {}", view.total.samples)));
        facts.extend(view.caveats().into_iter().map(|caveat| ("Note", caveat)));
        let warnings = self.warnings.iter().take(MAX_LISTED);
        facts.extend(warnings.map(|warning| ("Warning", warning.clone())));
        facts.push(("Made by", self.command.clone()));
        writeln!(out, "<dl>")?;
        for (term, fact) in facts {
            writeln!(out, "<dt>{term}</dt><dd>{}</dd>", text(&fact))?;
        }
        writeln!(out, "</dl>\n<details><summary>What was recorded</summary><pre>")?;
        let views = self.baseline.map(|(old, _)| old).into_iter().chain([view]);
        for view in views {
            let recordings = view.profile.recordings.iter();
            let lines = recordings
                .flat_map(|recording| [&recording.name].into_iter().chain(&recording.header));
            for line in lines.take(MAX_LISTED) {
                writeln!(out, "{}", text(line))?;
            }
        }
        writeln!(out, "</pre></details>")
    }
}

fn write_graph(graph: &FlameGraph, svg: &[u8], out: &mut dyn Write) -> io::Result<()> {
    write!(out, r#"<section id="graph"><h2>Flame graph</h2><p class="faint">"#)?;
    for (colour, meaning) in graph.legend() {
        write!(out, r#"<span style="color:{colour}">■</span> {meaning} &ensp;"#)?;
    }
    let notes = [&["Click a frame to zoom"], &graph.omissions[..]].concat().join("; ");
    writeln!(
        out,
        r#"{notes}.</p>
<p id="zoomed" class="unused"><span id="zoomed-title"></span><a id="to-table">function</a><a id="to-tree">call tree</a><a id="to-source">source</a><button id="reset">Reset zoom</button></p>"#
    )?;
    out.write_all(svg)?;
    writeln!(out, "</section>")
}

impl Anchors {
    /// Links to what the sections other than `section` have of a function.
    fn links(&self, function: u32, section: &str) -> String {
        let mut links = String::new();
        for (name, functions, label) in [
            ("function", &self.in_table, "function"),
            ("graph", &self.in_graph, "graph"),
            ("tree", &self.in_tree, "call tree"),
            ("source", &self.in_source, "source"),
        ] {
            if name != section && functions.contains(&function) {
                links += &format!(r##"<a href="#{name}-{function}">{label}</a>"##);
            }
        }
        links
    }
}

/// Any text from an input, made safe for an element or a quoted attribute.
fn text(text: &str) -> String {
    // Characters without width do not count as columns, so bytes are limited too.
    let start = &text[..text.floor_char_boundary(4 * LONGEST_TEXT)];
    html_escape::encode_double_quoted_attribute(&clip(start, LONGEST_TEXT)).into()
}

/// A percentage, or nothing for 0.
fn share(percent: f64) -> String {
    if percent == 0.0 { String::new() } else { format!("{percent:.2}%") }
}
