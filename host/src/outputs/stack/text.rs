//! Threads for people: the signal first, and each distinct stack once.

use super::Threads;
use super::recursion::folded_runs;
use indexmap::{IndexMap, IndexSet};
use std::io::{self, Write};
use xunwind_engine::processes::Task;
use xunwind_engine::symbols::Scope;
use xunwind_engine::unwind::{CallStack, Frame, Origin};
use xunwind_model::text::{base_name, printable};

/// How many names a heading or a folded recursion lists.
const LISTED_NAMES: usize = 6;

#[derive(Clone, Copy)]
pub enum SourcePaths {
    Full,
    FileNames,
}

pub fn write(threads: &Threads<'_>, paths: SourcePaths, out: &mut impl Write) -> io::Result<()> {
    let snapshot = threads.snapshot;
    if let Some(signal) = &snapshot.signal {
        writeln!(out, "{signal} in thread {}", signal.tid)?;
    }
    let (count, comm) = (snapshot.threads.len(), printable(&snapshot.comm));
    let plural = if count == 1 { "" } else { "s" };
    writeln!(out, "Process {} ({comm}), {count} thread{plural}", snapshot.pid)?;

    let mut groups = IndexMap::<_, (Vec<&Task>, &CallStack)>::new();
    for (task, stack) in &threads.stacks {
        let frames = stack.frames.iter().map(|frame| (frame.address, frame.site));
        let group = groups.entry((Vec::from_iter(frames), stack.stop));
        let (tasks, _) = group.or_insert((Vec::new(), stack));
        tasks.push(task);
    }
    let printer = Printer { threads, paths };
    for (tasks, stack) in groups.values() {
        write_heading(tasks, out)?;
        printer.write_stack(stack, out)?;
    }
    Ok(())
}

fn write_heading(tasks: &[&Task], out: &mut impl Write) -> io::Result<()> {
    let ids = Vec::from_iter(tasks.iter().map(|task| task.tid.to_string())).join(", ");
    let names = listed(tasks.iter().map(|task| &*task.comm));
    match tasks.len() {
        1 => writeln!(out, "\nThread {ids} ({names}):"),
        count => writeln!(out, "\n{count} threads {ids} ({names}):"),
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
    threads: &'a Threads<'a>,
    paths: SourcePaths,
}

impl Printer<'_> {
    fn write_stack(&self, stack: &CallStack, out: &mut impl Write) -> io::Result<()> {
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
            self.write_frame(&format!("#{number:<width$}"), frame, out)?;
            number += 1;
        }
        if stack.stop.is_incomplete() {
            writeln!(out, "  [incomplete: {}]", stack.stop)?;
        }
        Ok(())
    }

    fn write_frame(&self, number: &str, frame: &Frame, out: &mut impl Write) -> io::Result<()> {
        let engine = &self.threads.analysis.engine;
        let (module, symbolized) = (engine.module_of(frame.site), engine.symbolize(frame.site));
        let width = 2 + 2 * usize::from(self.threads.snapshot.abi.sheet.pointer_size());
        let address = (frame.address - engine.shown_adjustment(frame.site)).0;
        let mut write = |scope: &Scope, place: &str| {
            let name = scope.name.as_deref().unwrap_or("[unknown]");
            write!(out, "  {number} {address:#0width$x} {name}")?;
            if let Some(line) = &scope.line {
                let file = match self.paths {
                    SourcePaths::Full => &line.file,
                    SourcePaths::FileNames => base_name(&line.file),
                };
                write!(out, " at {file}:{}", line.line)?;
            }
            let note = if frame.origin == Origin::TailCall { " [tail call]" } else { "" };
            writeln!(out, " ({place}){note}")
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
        let sites = IndexSet::<_>::from_iter(frames.iter().map(|frame| frame.site));
        let name = |&site| self.threads.analysis.engine.symbolize(site).function.name;
        let names = Vec::from_iter(sites.iter().map(name));
        listed(names.iter().map(|name| name.as_deref().unwrap_or("[unknown]")))
    }
}
