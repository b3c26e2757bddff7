//! The page's source: the lines of the hottest functions, with their weights.

use super::functions::heaviest_first;
use super::{Anchors, MAX_LISTED, MAX_SOURCE_SIZE, Page, share, text};
use crate::outputs::annotate::{Annotator, Line};
use crate::outputs::shorten::shorten;
use crate::profile::{Counted, IndexSet, Keys, View, percent};
use std::cmp::Reverse;

/// How many functions are taken from each ranking. Each costs a pass over the stacks.
const RANKED: usize = 20;
/// Of a function with more lines, only the heaviest are listed.
const MAX_LINES: usize = 300;
const NAME_WIDTH: usize = 140;
/// The share of the function at which a line's background is strongest.
const HOTTEST_PERCENT: f64 = 40.0;

pub struct Excerpts {
    /// Each function with the table of its lines.
    tables: Vec<(u32, String)>,
    /// Which files are missing or doubtful.
    notes: IndexSet<String>,
}

pub fn excerpts(page: &Page<'_>, annotator: &Annotator) -> Excerpts {
    let is_own = page.graph.own_code.functions(&page.view.profile);
    let mut excerpts = Excerpts { tables: Vec::new(), notes: IndexSet::default() };
    let mut size = 0;
    for function in hottest_functions(page, &is_own) {
        let excerpt = annotator.excerpt(page.view, function);
        // A library's sources are seldom installed.
        if is_own[function as usize] {
            excerpts.notes.extend(excerpt.notes);
        }
        let table = table(page.view, excerpt.lines);
        if !table.is_empty() && size + table.len() <= MAX_SOURCE_SIZE {
            size += table.len();
            excerpts.tables.push((function, table));
        }
    }
    excerpts
}

/// The causes of a change; then the user's functions, by their time and that of the libraries that
/// they call; then any functions, by self weight.
fn hottest_functions(page: &Page<'_>, is_own: &[bool]) -> IndexSet<u32> {
    let view = &**page.view;
    let mut hottest = IndexSet::default();
    if let Some(comparison) = page.comparison() {
        let functions: Vec<_> = heaviest_first(view).collect();
        let causes = comparison.rows.iter().filter(|row| !row.is_noise && !row.only_passes_on);
        for cause in causes.take(RANKED) {
            let has_row = |&&function: &&u32| {
                comparison.row_of(function).is_some_and(|row| row.key == cause.key)
            };
            hottest.extend(functions.iter().find(has_row));
        }
    }
    let by_self_weight = |keys: &Keys| {
        let mut sums = view.tally(keys, Counted::All, |_| 0);
        sums.retain(|sum| sum.key != keys.no_frame);
        sums.sort_by_key(|sum| Reverse((sum.totals.own.weight, sum.totals.total.weight)));
        sums.into_iter().take(RANKED).map(|sum| sum.key)
    };
    let keys = view.function_keys();
    hottest.extend(by_self_weight(&keys.only(|function| is_own[function as usize])));
    hottest.extend(by_self_weight(&keys));
    hottest
}

/// It is empty if there are no lines.
fn table(view: &View, mut lines: Vec<Line>) -> String {
    if lines.len() > MAX_LINES {
        let mut weights: Vec<_> = lines.iter().map(|line| line.weights.total()).collect();
        let (_, &mut too_light, _) =
            weights.select_nth_unstable_by_key(MAX_LINES, |&weight| Reverse(weight));
        lines.retain(|line| line.weights.total() > too_light);
    }
    let in_function = lines.iter().map(|line| line.weights.total()).fold(0, u64::saturating_add);
    let mut html = String::new();
    let mut previous: Option<&Line> = None;
    for line in &lines {
        match previous {
            Some(previous) if previous.file == line.file => {
                if previous.line + 1 < line.line {
                    html += r#"<tr><td><td><td class="faint">⋮<td>"#;
                }
            }
            _ => {
                html +=
                    &format!(r#"<tr><th>Self<th>Callees<th><th class="name">{}"#, text(&line.file));
            }
        }
        let [own, callees] = [line.weights.own, line.weights.callees]
            .map(|weight| share(percent(weight, view.total.weight)));
        let heat = (percent(line.weights.total(), in_function) / HOTTEST_PERCENT).min(1.0);
        let style =
            if heat > 0.0 { format!(r#" style="--heat:{heat:.2}""#) } else { String::new() };
        let source = text(line.source.as_deref().unwrap_or_default());
        html += &format!(
            r#"<tr{style}><td>{own}<td>{callees}<td class="faint">{}<td class="code">{source}"#,
            line.line
        );
        previous = Some(line);
    }
    html
}

impl Excerpts {
    pub fn functions(&self) -> impl Iterator<Item = u32> {
        self.tables.iter().map(|(function, _)| *function)
    }

    pub fn html(&self, page: &Page<'_>, anchors: &Anchors) -> String {
        let mut html = String::from(if self.tables.is_empty() {
            "<p>No source was found for the hottest functions.</p>"
        } else {
            r#"<p class="faint">Percentages are of the whole profile.</p>"#
        });
        for note in self.notes.iter().take(MAX_LISTED) {
            html += &format!(r#"<p class="warning">{}</p>"#, text(note));
        }
        for (function, table) in &self.tables {
            let name = text(&shorten(
                &page.view.profile.functions[*function as usize].label(),
                NAME_WIDTH,
            ));
            let links = anchors.links(*function, "source");
            html += &format!(
                r#"<article id="source-{function}"><h3>{name} <span class="links">{links}</span></h3><table>{table}</table></article>"#
            );
        }
        html
    }
}
