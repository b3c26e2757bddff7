//! Threads for people: the cause and the signal first, and each distinct stack once.

use super::Options;
use crate::inspect::recursion::folded_runs;
use crate::inspect::{Cause, FrameVariables, Goroutines, Inspection, Thread};
use indexmap::{IndexMap, IndexSet};
use std::io::{self, Write};
use xunwind_debuginfo::dwarf::variables::Variable;
use xunwind_engine::symbols::Scope;
use xunwind_engine::unwind::{CallStack, Frame, Origin};
use xunwind_model::text::{base_name, printable};

/// How many names a heading or a folded recursion lists.
const LISTED_NAMES: usize = 6;

pub fn write(
    inspection: &Inspection<'_>,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    write_cause(inspection, out)?;
    let snapshot = inspection.snapshot;
    let (count, comm) = (snapshot.threads.len(), printable(&snapshot.comm));
    let plural = if count == 1 { "" } else { "s" };
    writeln!(out, "Process {} ({comm}), {count} thread{plural}", snapshot.pid)?;
    let is_cause = usize::from(matches!(inspection.cause, Some(Cause::Deadlock(_))));
    for cycle in &inspection.deadlocks[is_cause..] {
        writeln!(out, "Also: {}", Cause::Deadlock(cycle.clone()))?;
    }

    let variables = options.variables(inspection);
    let mut groups = IndexMap::<_, Vec<&Thread>>::new();
    for (index, thread @ Thread { stack, waits_for, holds_gil, .. }) in
        inspection.threads.iter().enumerate()
    {
        let frames = Vec::from_iter(stack.frames.iter().map(|frame| (frame.address, frame.site)));
        groups
            .entry((frames, stack.stop, waits_for, holds_gil, variables.get(index)))
            .or_default()
            .push(thread);
    }
    let printer = Printer { inspection, options };
    for ((.., variables), threads) in groups {
        write_heading(&threads, out)?;
        printer.write_stack(&threads[0].stack, variables, out)?;
    }
    for goroutines in inspection.goroutines() {
        printer.write_goroutines(&goroutines, out)?;
    }
    Ok(())
}

/// The cause, the signal and the failed thread's stack.
pub fn write_crash(
    inspection: &Inspection<'_>,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    write_cause(inspection, out)?;
    let Some((index, thread)) = inspection.failed_thread() else { return Ok(()) };
    Printer { inspection, options }.write_stack(
        &thread.stack,
        options.variables(inspection).get(index),
        out,
    )
}

fn write_cause(inspection: &Inspection<'_>, out: &mut dyn Write) -> io::Result<()> {
    if let Some(cause) = &inspection.cause {
        writeln!(out, "Cause: {cause}")?;
    }
    if let Some(signal) = &inspection.snapshot.signal {
        writeln!(out, "{signal} in thread {}", signal.tid)?;
    }
    Ok(())
}

fn write_heading(threads: &[&Thread], out: &mut dyn Write) -> io::Result<()> {
    let ids = Vec::from_iter(threads.iter().map(|thread| thread.task.tid.to_string())).join(", ");
    let names = listed(threads.iter().map(|thread| &*thread.task.comm));
    let waiting = |owner| format!(", waiting for a mutex that thread {owner} holds");
    let holding = if threads[0].holds_gil { ", holding the GIL" } else { "" };
    let waiting = format!("{holding}{}", threads[0].waits_for.map(waiting).unwrap_or_default());
    match threads.len() {
        1 => writeln!(out, "\nThread {ids} ({names}){waiting}:"),
        count => writeln!(out, "\n{count} threads {ids} ({names}){waiting}:"),
    }
}

/// The first few distinct names.
fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let names = IndexSet::<_>::from_iter(names);
    let mut shown = Vec::from_iter(names.iter().copied().take(LISTED_NAMES));
    if names.len() > LISTED_NAMES {
        shown.push("...");
    }
    shown.join(", ")
}

struct Printer<'a> {
    inspection: &'a Inspection<'a>,
    options: &'a Options,
}

impl Printer<'_> {
    fn write_goroutines(&self, goroutines: &Goroutines, out: &mut dyn Write) -> io::Result<()> {
        let Goroutines { ids, state, tid, stack } = goroutines;
        let first = Vec::from_iter(ids.iter().take(LISTED_NAMES + 1).map(u64::to_string));
        let first = listed(first.iter().map(String::as_str));
        match ids.len() {
            1 => write!(out, "\nGoroutine {first} [{state}]")?,
            count => write!(out, "\n{count} goroutines {first} [{state}]")?,
        }
        match (stack, tid) {
            (Some(stack), _) => {
                writeln!(out, ":")?;
                self.write_stack(stack, None, out)
            }
            (None, Some(tid)) => writeln!(out, ": see thread {tid}"),
            (None, None) => writeln!(out, ": no stack is known"),
        }
    }

    fn write_stack(
        &self,
        stack: &CallStack,
        variables: Option<&FrameVariables>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let frames = &stack.frames;
        let width = frames.len().saturating_sub(1).to_string().len();
        let mut runs = folded_runs(frames.iter().map(|frame| frame.site)).into_iter().peekable();
        let mut number = 0;
        while let Some(frame) = frames.get(number) {
            if let Some(run) = runs.next_if(|run| run.start == number) {
                let functions = self.functions(&frames[run.clone()]);
                let (count, last) = (run.len(), run.end - 1);
                writeln!(out, "  ... {count} more frames of {functions} (#{number} to #{last})")?;
                number = run.end;
                continue;
            }
            if frame.origin == Origin::SignalFrame {
                writeln!(out, "  <signal handler called>")?;
            }
            let variables = variables.map_or(&[][..], |by_frame| &by_frame[number]);
            self.write_frame(&format!("#{number:<width$}"), frame, variables, out)?;
            number += 1;
        }
        if stack.stop.is_incomplete() {
            writeln!(out, "  [incomplete: {}]", stack.stop)?;
        }
        Ok(())
    }

    /// `variables` has a list for each function in the frame, innermost first, or is empty.
    fn write_frame(
        &self,
        number: &str,
        frame: &Frame,
        variables: &[Vec<Variable>],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let engine = self.inspection.engine;
        let (module, symbolized) = (engine.module_of(frame.site), engine.symbolize(frame.site));
        let width = 2 + 2 * usize::from(self.inspection.snapshot.abi.sheet.pointer_size());
        let address = (frame.address - engine.shown_adjustment(frame.site)).0;
        let address = match frame.origin {
            Origin::Interpreter => " ".repeat(width),
            _ => format!("{address:#0width$x}"),
        };
        let mut variables = variables.iter();
        let mut write = |scope: &Scope, place: &str| {
            let name = scope.name.as_deref().unwrap_or("[unknown]");
            write!(out, "  {number} {address} {name}")?;
            if let Some(line) = &scope.line {
                let file =
                    if self.options.has_full_paths { &line.file } else { base_name(&line.file) };
                write!(out, " at {file}:{}", line.line)?;
            }
            let note = if frame.origin == Origin::TailCall { " [tail call]" } else { "" };
            writeln!(out, " ({place}){note}")?;
            for Variable { name, value, .. } in variables.next().into_iter().flatten() {
                writeln!(out, "        {name} = {}", value.as_deref().unwrap_or("<unknown>"))?;
            }
            Ok(())
        };
        for scope in &symbolized.inlined {
            write(scope, "inlined")?;
        }
        // Without a line, the address in the file is what finds the place later.
        if symbolized.function.line.is_none() && engine.place(frame.site).is_some() {
            let place = format!("{}+{:#x}", module.short_name(), symbolized.address);
            write(&symbolized.function, &place)
        } else {
            write(&symbolized.function, module.short_name())
        }
    }

    fn functions(&self, frames: &[Frame]) -> String {
        listed(self.inspection.function_names(frames).iter().map(|name| &**name))
    }
}
