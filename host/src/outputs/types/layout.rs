//! A type's members, with their loads and stores.

use super::{Presentation, Tally, json_line, share};
use crate::outputs::table::{Format, Look, Table};
use crate::types::{EventAccesses, LayoutMember, TypeLayout, TypeName, TypeProfile};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use std::cmp::Reverse;
use std::io::{self, Write};

#[derive(Serialize)]
struct Line<'a> {
    event: &'a str,
    r#type: &'a str,
    size: u64,
    #[serde(flatten)]
    tally: Tally,
    members: Vec<MemberLine<'a>>,
}

#[derive(Serialize)]
struct MemberLine<'a> {
    #[serde(flatten, serialize_with = "serialize_member")]
    member: &'a LayoutMember,
    #[serde(flatten)]
    tally: Tally,
}

fn serialize_member<S: Serializer>(member: &LayoutMember, out: S) -> Result<S::Ok, S::Error> {
    let mut fields = out.serialize_struct("LayoutMember", 9)?;
    fields.serialize_field("depth", &member.depth)?;
    fields.serialize_field("offset", &member.offset)?;
    fields.serialize_field("size", &member.size)?;
    fields.serialize_field("bits", &member.bits)?;
    fields.serialize_field("type", &member.type_name)?;
    fields.serialize_field("name", &member.name)?;
    fields.serialize_field("path", &member.path)?;
    fields.serialize_field("is_base", &member.is_base)?;
    fields.serialize_field("hole", &member.hole)?;
    fields.end()
}

pub fn write(
    profile: &TypeProfile,
    event: &EventAccesses,
    cache_line: u64,
    how: Presentation,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut lines: Vec<_> =
        profile.layouts.iter().map(|(name, layout)| count(event, name, layout)).collect();
    lines.retain(|line| line.tally.samples > 0);
    lines.sort_by_key(|line| Reverse(line.tally.weight));
    for line in &lines {
        match how.format {
            Format::Json => json_line(out, line)?,
            Format::Text => write_text(event, line, cache_line, how.look, out)?,
        }
    }
    Ok(())
}

/// A sample counts for each member that it may have touched, and once for each member around those.
fn count<'a>(event: &'a EventAccesses, name: &'a TypeName, layout: &'a TypeLayout) -> Line<'a> {
    let members = layout
        .members
        .iter()
        .map(|member| MemberLine { member, tally: Tally::default() })
        .collect();
    let mut line = Line {
        event: &event.name,
        r#type: &name.name,
        size: layout.size,
        tally: Tally::default(),
        members,
    };
    for (access, cost) in &event.accesses {
        let Some(place) = access.place.as_ref().ok().filter(|place| place.owner == *name) else {
            continue;
        };
        line.tally.add(event, access, cost);
        let paths = without_indices(&place.field);
        // From the end, a member's parent is the next one that is less deep.
        let mut marked_depth = 0;
        for MemberLine { member, tally } in line.members.iter_mut().rev() {
            let is_parent = member.depth < marked_depth;
            let is_named =
                !member.name.is_empty() && paths.split('|').any(|path| path == member.path);
            if is_parent || is_named {
                tally.add(event, access, cost);
                marked_depth = member.depth;
            }
        }
    }
    line
}

/// Turns `a[3].b` into `a[].b`.
fn without_indices(path: &str) -> String {
    let mut parts = path.split('[');
    let mut bare = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        bare.push('[');
        bare += part.trim_start_matches(|character: char| character.is_ascii_digit());
    }
    bare
}

fn write_text(
    event: &EventAccesses,
    line: &Line<'_>,
    cache_line: u64,
    look: Look,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Line { r#type, size, tally, members, .. } = line;
    writeln!(
        out,
        "\n{type}: {size} bytes, {} samples ({})",
        tally.samples,
        share(event, tally.weight)
    )?;
    let mut table = Table::new(&["Share", "Loads", "Stores", "Offset", "Size"], &["Member"]);
    let mut add = |tally: Tally, offset: String, size: String, depth: usize, text: &str| {
        let count = |number: u64| if number == 0 { String::new() } else { number.to_string() };
        let share = if tally.samples == 0 { String::new() } else { share(event, tally.weight) };
        table.add_plain([
            share,
            count(tally.loads),
            count(tally.stores),
            offset,
            size,
            format!("{}{text}", "  ".repeat(depth)),
        ]);
    };
    let mut current_line = 0;
    // A member's hole is shown after its own members.
    let mut open: Vec<&LayoutMember> = Vec::new();
    for next in members.iter().map(Some).chain([None]) {
        while let Some(ended) =
            open.pop_if(|last| next.is_none_or(|next| next.member.depth <= last.depth))
        {
            if ended.hole > 0 {
                let is_last = next.is_none_or(|next| next.member.depth < ended.depth);
                let text = if is_last { "(padding)" } else { "(hole)" };
                add(
                    Tally::default(),
                    ended.hole_offset.to_string(),
                    ended.hole.to_string(),
                    ended.depth,
                    text,
                );
            }
        }
        let Some(&MemberLine { member, tally }) = next else { break };
        if member.offset / cache_line > current_line {
            current_line = member.offset / cache_line;
            let mark = format!("---- cache line {current_line} ----");
            add(Tally::default(), (current_line * cache_line).to_string(), String::new(), 0, &mark);
        }
        let (offset, size) = match member.bits {
            Some((first, width)) => (format!("{}:{first}", member.offset), format!(":{width}")),
            None => (member.offset.to_string(), member.size.to_string()),
        };
        let crosses = member.size > cache_line - member.offset % cache_line;
        let note = if crosses { "  (crosses a cache line)" } else { "" };
        add(tally, offset, size, member.depth, &format!("{}{note}", declaration(member)));
        open.push(member);
    }
    // A declaration ends in the name that matters, so it is never shortened.
    table.write(Look { width: None, ..look }, out)
}

fn declaration(member: &LayoutMember) -> String {
    let LayoutMember { type_name, name, .. } = member;
    if member.is_base {
        return format!("{type_name} (base)");
    }
    // An array's counts follow its name. Rust's names for slices have brackets too, but are no arrays.
    let is_array = member.path.ends_with("[]");
    let counts_start = if is_array { type_name.find('[') } else { None };
    let (element, counts) = type_name.split_at(counts_start.unwrap_or(type_name.len()));
    let space = if element.ends_with('*') || name.is_empty() { "" } else { " " };
    format!("{element}{space}{name}{counts}")
}
