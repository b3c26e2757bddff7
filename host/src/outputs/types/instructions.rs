//! One line for each instruction.

use super::{Presentation, json_line, share};
use crate::outputs::table::{Format, Table, write_omitted};
use crate::types::{Access, Cost, EventAccesses};
use serde::Serialize;
use std::cmp::Reverse;
use std::io::{self, Write};
use xunwind_model::text::base_name;

#[derive(Serialize)]
struct Line<'a> {
    module: &'a str,
    address: u64,
    samples: u64,
    r#type: Option<&'a str>,
    offset: Option<u64>,
    field: Option<&'a str>,
    scalar: Option<&'a str>,
    storage: Option<&'static str>,
    reason: Option<&'static str>,
    access: Option<&'static str>,
    function: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    event: &'a str,
    weight: u64,
}

impl<'a> Line<'a> {
    fn new(event: &'a EventAccesses, access: &'a Access, cost: &Cost) -> Self {
        let place = access.place.as_ref().ok();
        let member = place.filter(|place| place.owner.has_fields);
        Self {
            module: &access.module,
            address: access.address,
            samples: cost.samples,
            r#type: member.map(|place| &*place.owner.name),
            offset: member.map(|place| place.offset),
            field: member.map(|place| &*place.field),
            scalar: place.filter(|_| member.is_none()).map(|place| &*place.owner.name),
            storage: place.map(|place| place.storage.text()),
            reason: access.place.as_ref().err().map(|reason| reason.text()),
            access: match (access.loads, access.stores) {
                (true, true) => Some("update"),
                (true, false) => Some("load"),
                (false, true) => Some("store"),
                (false, false) => None,
            },
            function: access.function.as_deref(),
            source: access.line.as_ref().map(|line| format!("{}:{}", line.file, line.line)),
            event: &event.name,
            weight: event.weight(cost),
        }
    }

    /// The cells of a row, with `location` between the address and the access.
    fn cells(&self, event: &EventAccesses, location: String) -> Vec<String> {
        let counts = if self.samples == 0 {
            Default::default()
        } else {
            [share(event, self.weight), self.samples.to_string()]
        };
        let target = match self.r#type.zip(self.offset) {
            Some((name, offset)) => {
                [format!("{name} +{offset}"), self.field.unwrap_or_default().into()]
            }
            None if let Some(scalar) = self.scalar => [scalar.into(), String::new()],
            None => [format!("({})", self.reason.unwrap_or_default()), String::new()],
        };
        let instruction =
            [format!("{:x}", self.address), location, self.access.unwrap_or_default().into()];
        counts.into_iter().chain(instruction).chain(target).collect()
    }
}

fn table(location: &'static str) -> Table {
    Table::new(&["Share", "Samples", "Address"], &[location, "Access", "Type", "Field"])
}

pub fn by_weight(event: &EventAccesses, how: Presentation, out: &mut dyn Write) -> io::Result<()> {
    let sampled = event.accesses.iter().filter(|(_, cost)| cost.samples > 0);
    let mut lines: Vec<_> = sampled.map(|(access, cost)| Line::new(event, access, cost)).collect();
    lines.sort_by_key(|line| Reverse(line.weight));
    let omitted = lines.drain(how.max_rows.min(lines.len())..).count();
    if how.format == Format::Json {
        return lines.iter().try_for_each(|line| json_line(out, line));
    }
    let mut table = table("Function");
    for line in &lines {
        let function = line.function.unwrap_or("[unknown]");
        table.add_plain(line.cells(event, format!("{function} ({})", base_name(line.module))));
    }
    writeln!(out)?;
    table.write(how.look, out)?;
    write_omitted(omitted, how.look, out)
}

pub fn by_function(
    event: &EventAccesses,
    how: Presentation,
    out: &mut dyn Write,
) -> io::Result<()> {
    let lines: Vec<_> =
        event.accesses.iter().map(|(access, cost)| Line::new(event, access, cost)).collect();
    let is_listed = |line: &&Line<'_>| line.access.is_some() || line.storage.is_some();
    if how.format == Format::Json {
        return lines.iter().filter(is_listed).try_for_each(|line| json_line(out, line));
    }
    for lines in
        lines.chunk_by(|one, next| (one.module, one.function) == (next.module, next.function))
    {
        let all: u64 = lines.iter().map(|line| line.samples).sum();
        let listed: u64 = lines.iter().filter(is_listed).map(|line| line.samples).sum();
        let (function, module) = (lines[0].function.unwrap_or("[unknown]"), lines[0].module);
        writeln!(
            out,
            "\n{function} ({module}): {all} samples, {listed} of them on memory instructions"
        )?;
        let mut table = table("Source");
        for line in lines.iter().filter(is_listed) {
            table.add_plain(
                line.cells(event, base_name(line.source.as_deref().unwrap_or_default()).into()),
            );
        }
        table.write(how.look, out)?;
    }
    Ok(())
}
