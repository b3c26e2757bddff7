//! A diagnosis for people to read.

use super::{Diagnosis, ModuleFacts, Reason, Source, UnsampledFacts};
use std::cmp::Reverse;
use std::io::{self, Write};

const WIDTH: usize = 100;
/// The JSON has all the modules of a reason.
const LISTED_CULPRITS: usize = 8;

pub fn write(diagnosis: &Diagnosis, out: &mut dyn Write) -> io::Result<()> {
    write_overview(diagnosis, out)?;
    for reason in &diagnosis.reasons {
        write_reason(reason, diagnosis.complete + diagnosis.incomplete, out)?;
    }
    for unsampled in &diagnosis.unsampled {
        write_unsampled(unsampled, out)?;
    }
    if !diagnosis.modules.is_empty() {
        writeln!(out, "\nModules")?;
    }
    for module in &diagnosis.modules {
        write_module(module, out)?;
    }
    Ok(())
}

fn write_overview(diagnosis: &Diagnosis, out: &mut dyn Write) -> io::Result<()> {
    let Diagnosis { recording, samples, complete, incomplete, as_recorded, .. } = diagnosis;
    let architecture = diagnosis.architecture.as_deref().unwrap_or("unknown architecture");
    writeln!(out, "{recording}: {architecture}, {}", counted(*samples, "sample"))?;
    for event in &diagnosis.events {
        let graph = event.call_graph.as_deref().unwrap_or("none");
        writeln!(
            out,
            "  {}: {}, call graph {graph}",
            event.name,
            counted(event.samples, "sample")
        )?;
    }
    writeln!(out)?;
    let unwound = complete + incomplete;
    if unwound > 0 {
        let share = percent(*complete, unwound);
        writeln!(out, "{share} of stacks are complete ({complete} of {unwound}).")?;
    }
    if *as_recorded > 0 {
        let text = format!(
            "No stack dump in {}: nothing tells whether the recorded frames reach a root. \
             `perf record --call-graph dwarf` takes dumps.",
            counted(*as_recorded, "sample")
        );
        paragraph("", &text, out)?;
    }
    if let Some(damage) = &diagnosis.damage {
        paragraph("", &format!("The file is {damage}."), out)?;
    }
    if diagnosis.damaged_samples > 0 {
        writeln!(out, "Skipped as damaged: {}.", counted(diagnosis.damaged_samples, "sample"))?;
    }
    if diagnosis.lost_records == 0 {
        return writeln!(out, "No records were lost.");
    }
    writeln!(out, "The kernel lost {}.", counted(diagnosis.lost_records, "record"))?;
    let cure = if diagnosis.is_own_recording {
        "record with a larger `-m` or a lower `-F`"
    } else {
        "record with a larger `-m`, a lower `-F` or smaller dumps"
    };
    paragraph("  cure: ", cure, out)
}

fn write_reason(reason: &Reason, unwound: u64, out: &mut dyn Write) -> io::Result<()> {
    let (stacks, share) = (counted(reason.count, "stack"), percent(reason.count, unwound));
    writeln!(out, "\n{stacks} ({share}): {} [{}]", reason.description, reason.reason)?;
    let width = reason.count.to_string().len();
    for culprit in reason.modules.iter().take(LISTED_CULPRITS) {
        write!(out, "  {:>width$} in {}", culprit.count, culprit.name)?;
        match &culprit.mostly_at {
            Some(place) => writeln!(out, ", most often at {place}")?,
            None => writeln!(out)?,
        }
    }
    let more = reason.modules.len().saturating_sub(LISTED_CULPRITS);
    if more > 0 {
        writeln!(out, "  and in {}", counted(more as u64, "more module"))?;
    }
    write_cures(&reason.cures, out)
}

fn write_unsampled(unsampled: &UnsampledFacts, out: &mut dyn Write) -> io::Result<()> {
    let UnsampledFacts { cause, description, event, weight, event_weight, cures, .. } = unsampled;
    let share = percent(*weight, *event_weight);
    writeln!(out, "\n{share} of the weight of {event}: {description} [unsampled: {cause}]")?;
    write_cures(cures, out)
}

fn write_cures(cures: &[String], out: &mut dyn Write) -> io::Result<()> {
    for cure in cures {
        paragraph("  cure: ", cure, out)?;
    }
    Ok(())
}

fn write_module(module: &ModuleFacts, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "\n{}: {}", module.name, counted(module.frames, "frame"))?;
    match module.unnamed_frames {
        0 => writeln!(out)?,
        unnamed => writeln!(out, ", {} without a name", percent(unnamed, module.frames))?,
    }
    let is_binary = |file: &String| module.binary.as_ref() == Some(file);
    let list = |sources: &[Source]| {
        let describe = |Source { kind, file }: &Source| {
            if is_binary(file) { kind.clone() } else { format!("{kind} in {file}") }
        };
        if sources.is_empty() {
            return "none".into();
        }
        sources.iter().map(describe).collect::<Vec<_>>().join(", ")
    };
    let has_cfi_row = !module.cfi.is_empty() || module.binary.is_some();
    let binary = match (&module.binary, module.checked_by) {
        (Some(path), Some(proof)) => Some(format!("{path} (its {proof} matches)")),
        (Some(path), None) => Some(format!("{path} (nothing recorded can confirm it)")),
        (None, _) => module.problem.as_ref().map(|problem| format!("none: {problem}")),
    };
    let debug_info = module
        .debug_info
        .as_ref()
        .map(|file| if is_binary(file) { "in the binary".into() } else { file.clone() });
    let without_debug_info =
        || "none, so no lines or inlined frames; -g or a debug file gives them".into();
    let debug_info = debug_info.or_else(|| module.binary.is_some().then(without_debug_info));
    let mut ways: Vec<_> = module.unwound_by.iter().collect();
    ways.sort_by_key(|(_, count)| Reverse(**count));
    let ways: Vec<_> = ways.iter().map(|(way, count)| format!("{way} {count}")).collect();
    let rows = [
        ("build id", module.build_id.clone()),
        ("binary", binary),
        ("CFI", has_cfi_row.then(|| list(&module.cfi))),
        ("symbols", Some(list(&module.symbols))),
        ("DWARF", debug_info),
        ("for names", module.cure.clone()),
        ("unwound by", Some(ways.join(", ")).filter(|text| !text.is_empty())),
    ];
    for (label, value) in rows {
        if let Some(value) = value {
            writeln!(out, "  {label:<10}  {value}")?;
        }
    }
    Ok(())
}

/// Wraps under the end of `label`, but never inside a `command`, which is there to be copied.
fn paragraph(label: &str, text: &str, out: &mut dyn Write) -> io::Result<()> {
    let (mut line, mut is_quoted) = (label.to_owned(), false);
    let words = text.split_inclusive(|character| {
        is_quoted ^= character == '`';
        character == ' ' && !is_quoted
    });
    for word in words {
        if line.len() > label.len() && line.len() + word.len() > WIDTH {
            writeln!(out, "{}", line.trim_end())?;
            line = " ".repeat(label.len());
        }
        line.push_str(word);
    }
    writeln!(out, "{line}")
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A share is never rounded to 0% or to 100%.
fn percent(part: u64, whole: u64) -> String {
    let share = 100.0 * part as f64 / whole as f64;
    if part == 0 || part == whole {
        format!("{share}%")
    } else if share < 0.05 {
        "under 0.1%".into()
    } else {
        format!("{:.1}%", share.min(99.9))
    }
}
