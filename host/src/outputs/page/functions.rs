//! The page's table of functions: their weights or, in a comparison, their changes.

use super::{Anchors, MAX_FUNCTIONS_SIZE, Page, share, text};
use crate::outputs::diff::{relative, signed_amount};
use crate::outputs::shorten::shorten_apart;
use crate::profile::diff::{Change, Comparison};
use crate::profile::{Totals, View, percent};
use foldhash::HashMap;
use std::cmp::Reverse;

/// The others are shown when they are searched for, linked to or asked for.
const SHOWN_ROWS: usize = 25;
/// More than this never fit in [`MAX_FUNCTIONS_SIZE`].
const MAX_ROWS: usize = 3000;
const NAME_WIDTH: usize = 90;

struct Row<'a> {
    /// `None` if only the old profile has it.
    function: Option<u32>,
    name: String,
    module: &'a str,
    /// The cells before the names.
    figures: String,
    /// Whether it may be among the rows that are shown at first.
    is_notable: bool,
}

/// Notes in `anchors` the functions that got a row.
pub fn table(page: &Page<'_>, anchors: &mut Anchors) -> String {
    let (headings, mut rows): (&[_], _) = match page.comparison() {
        Some(comparison) => {
            (&["Self", "Total", "Old total", "New total", "Change"], changes(page.view, comparison))
        }
        None => (&["Self", "Total", "Self weight"], weights(page.view)),
    };
    let count = rows.len();
    // After the first rows, those that the other sections link to have the first claim on the room.
    let claim = |row: &Row<'_>| {
        let sections = [&anchors.in_source, &anchors.in_tree, &anchors.in_graph];
        let position = |function| sections.iter().position(|section| section.contains(&function));
        row.function.and_then(position).unwrap_or(sections.len())
    };
    let mut by_claim = Vec::from_iter(0..count);
    by_claim[SHOWN_ROWS.min(count)..].sort_by_key(|&index| claim(&rows[index]));
    by_claim.truncate(MAX_ROWS);
    for row in rows.iter_mut().skip(SHOWN_ROWS) {
        row.is_notable = false;
    }

    let names: Vec<_> = by_claim.iter().map(|&index| rows[index].name.as_str()).collect();
    let (mut written, mut size) = (vec![String::new(); count], 0);
    for (&index, short_name) in by_claim.iter().zip(shorten_apart(&names, NAME_WIDTH)) {
        if size > MAX_FUNCTIONS_SIZE {
            break;
        }
        written[index] = rows[index].html(&short_name, anchors);
        size += written[index].len();
        anchors.in_table.extend(rows[index].function);
    }

    let listed = written.iter().filter(|row| !row.is_empty()).count();
    let headings: String = headings.iter().map(|heading| format!("<th>{heading}")).collect();
    let mut html = format!(
        r#"<table><thead><tr>{headings}<th class="name">Module<th class="name">Function<th></thead><tbody>{}</tbody></table>"#,
        written.concat()
    );
    if !rows.iter().any(|row| row.is_notable) && page.baseline.is_some() {
        html += "<p>No function changed beyond sampling noise.</p>";
    }
    if rows.iter().any(|row| !row.is_notable) {
        let of_all = if listed < count { format!(" of {count}") } else { String::new() };
        html += &format!(
            r#"<p><label><input id="all" type="checkbox"> Show {listed}{of_all} functions</label></p>"#
        );
    }
    html
}

impl Row<'_> {
    fn html(&self, short_name: &str, anchors: &Anchors) -> String {
        let id = self.function.map(|function| format!(r#" id="function-{function}""#));
        let links = self.function.map(|function| anchors.links(function, "function"));
        let whole_name =
            (short_name != self.name).then(|| format!(r#" title="{}""#, text(&self.name)));
        let [id, links, whole_name] = [id, links, whole_name].map(Option::unwrap_or_default);
        let class = if self.is_notable { "" } else { r#" class="more""# };
        let (figures, module, name) = (&self.figures, text(self.module), text(short_name));
        format!(
            r#"<tr{id}{class}>{figures}<td class="module">{module}<td class="name"{whole_name}>{name}<td class="links">{links}"#
        )
    }
}

/// By self weight, as `report` lists them.
fn weights(view: &View) -> Vec<Row<'_>> {
    let mut functions = view.functions();
    functions.sort_by_key(|(_, totals)| {
        Reverse((totals.own.weight, totals.total.weight, totals.height))
    });
    let row = |(function, totals): (u32, Totals)| {
        let [own, total] =
            [totals.own, totals.total].map(|cost| share(percent(cost.weight, view.total.weight)));
        Row {
            function: Some(function),
            name: view.profile.functions[function as usize].label().into(),
            module: view.profile.module_label_of(function),
            figures: format!(
                "<td>{own}<td>{total}<td>{}",
                view.measure.unit.amount(totals.own.weight)
            ),
            is_notable: true,
        }
    };
    functions.into_iter().map(row).collect()
}

/// By cause, as `diff` lists them.
fn changes<'a>(view: &View, comparison: &'a Comparison) -> Vec<Row<'a>> {
    let unit = view.measure.unit;
    let mut function_of_key = HashMap::default();
    for function in heaviest_first(view) {
        if let Some(row) = comparison.row_of(function) {
            function_of_key.entry(row.key).or_insert(function);
        }
    }
    let cell = |change: Change| {
        format!(r#"<td class="{}">{}"#, class_of(change), signed_amount(unit, change))
    };
    let rows = comparison.rows.iter().map(|row| {
        let [old, new] = [row.total.old, row.total.new].map(|weight| unit.amount(weight));
        let verdict = if row.is_noise { "noise".into() } else { relative(row.total) };
        Row {
            function: function_of_key.get(&row.key).copied(),
            name: row.function.clone(),
            module: &row.module,
            figures: format!("{}{}<td>{old}<td>{new}<td>{verdict}", cell(row.own), cell(row.total)),
            is_notable: !row.is_noise && !row.only_passes_on,
        }
    });
    rows.collect()
}

/// The functions by total weight. Of several that a comparison takes for one, the first stands for all.
pub fn heaviest_first(view: &View) -> impl Iterator<Item = u32> {
    let mut functions = view.functions();
    functions.sort_by_key(|(_, totals)| Reverse(totals.total.weight));
    functions.into_iter().map(|(function, _)| function)
}

/// The class that gives a change its colour.
pub fn class_of(change: Change) -> &'static str {
    match change.change {
        _ if change.is_noise() => "faint",
        1.. => "grew",
        _ => "shrank",
    }
}
