//! Types by weight, and the unresolved samples by reason.

use super::{Presentation, Tally, json_line, share};
use crate::outputs::table::{Format, Table, write_omitted};
use crate::types::{EventAccesses, Reason, TypeName};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// How many of a type's fields are named beside it.
const HOTTEST: usize = 3;

#[derive(Serialize)]
struct Line<'a> {
    event: &'a str,
    r#type: Option<&'a str>,
    size: Option<u64>,
    reason: Option<&'static str>,
    #[serde(flatten)]
    tally: Tally,
    fields: Vec<FieldLine<'a>>,
}

#[derive(Serialize)]
struct FieldLine<'a> {
    offset: u64,
    field: &'a str,
    #[serde(flatten)]
    tally: Tally,
}

pub fn write(event: &EventAccesses, how: Presentation, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = lines(event);
    let type_count = lines.partition_point(|line| line.reason.is_none());
    let omitted = lines.drain(how.max_rows.min(type_count)..type_count).count();
    if how.format == Format::Json {
        return lines.iter().try_for_each(|line| json_line(out, line));
    }
    let mut types =
        Table::new(&["Share", "Samples", "Loads", "Stores", "Size"], &["Type", "Hottest fields"]);
    let mut reasons = Table::new(&["Share", "Samples"], &["Unresolved"]);
    for Line { r#type, size, reason, tally, fields, .. } in &lines {
        let mut cells = vec![share(event, tally.weight), tally.samples.to_string()];
        if let (Some(name), Some(size)) = (r#type, size) {
            // A field that is reached at several offsets has a line for each.
            let names: IndexSet<_, RandomState> = fields.iter().map(|line| line.field).collect();
            let hottest: Vec<_> = names.into_iter().take(HOTTEST).collect();
            cells.extend([tally.loads, tally.stores, *size].map(|number| number.to_string()));
            cells.extend([name.to_string(), hottest.join(", ")]);
            types.add_plain(cells);
        } else {
            cells.extend(reason.map(String::from));
            reasons.add_plain(cells);
        }
    }
    for (table, omitted) in [(types, omitted), (reasons, 0)] {
        if !table.rows.is_empty() {
            writeln!(out)?;
            table.write(how.look, out)?;
            write_omitted(omitted, how.look, out)?;
        }
    }
    Ok(())
}

fn lines(event: &EventAccesses) -> Vec<Line<'_>> {
    type Fields<'a> = BTreeMap<(u64, &'a str), Tally>;
    let mut groups: BTreeMap<Result<&TypeName, Reason>, (Tally, Fields<'_>)> = BTreeMap::new();
    for (access, cost) in &event.accesses {
        let group = match &access.place {
            Ok(place) => Ok(&place.owner),
            Err(reason) => Err(*reason),
        };
        let (tally, fields) = groups.entry(group).or_default();
        tally.add(event, access, cost);
        if let Ok(place) = &access.place
            && !place.field.is_empty()
        {
            fields.entry((place.offset, &place.field)).or_default().add(event, access, cost);
        }
    }
    let mut lines = Vec::new();
    for (group, (tally, fields)) in groups {
        let mut fields: Vec<_> = fields
            .into_iter()
            .map(|((offset, field), tally)| FieldLine { offset, field, tally })
            .collect();
        fields.sort_by_key(|line| Reverse(line.tally.weight));
        let (r#type, size) = group.ok().map(|owner| (&*owner.name, owner.size)).unzip();
        lines.push(Line {
            event: &event.name,
            r#type,
            size,
            reason: group.err().map(Reason::text),
            tally,
            fields,
        });
    }
    lines.sort_by_key(|line| (line.reason.is_some(), Reverse(line.tally.weight)));
    lines
}
