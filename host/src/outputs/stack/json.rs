//! Threads as one JSON object, with every frame.

use super::Options;
use crate::inspect::{FrameVariables, Inspection};
use crate::outputs::script::Fields;
use crate::outputs::script::json::{Hex, StackPrinter, close, member};
use crate::pipeline::Analysis;
use serde::Serialize;
use std::io::{self, Write};
use xunwind_engine::unwind::CallStack;
use xunwind_model::text::printable;

#[derive(Serialize)]
struct Signal<'a> {
    tid: u32,
    number: u16,
    name: &'a str,
    code: Option<i32>,
    address: Option<Hex>,
    sender: Option<u32>,
}

#[derive(Serialize)]
struct Variable<'a> {
    name: &'a str,
    value: Option<&'a str>,
    argument: bool,
}

pub fn write(
    analysis: &Analysis,
    inspection: &Inspection<'_>,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let snapshot = inspection.snapshot;
    let mut text = b"{".to_vec();
    member(&mut text, "pid", Some(snapshot.pid));
    member(&mut text, "comm", Some(printable(&snapshot.comm)));
    add_cause(inspection, &mut text);
    text.extend(b"\"threads\":[");
    out.write_all(&text)?;
    let (printer, variables) = (StackPrinter::with_files(analysis), options.variables(inspection));
    for (index, thread) in inspection.threads.iter().enumerate() {
        text.clear();
        text.extend(if index == 0 { &b"\n{"[..] } else { b",\n{" });
        member(&mut text, "tid", Some(thread.task.tid));
        member(&mut text, "comm", Some(&*thread.task.comm));
        member(&mut text, "waits_for", thread.waits_for);
        member(&mut text, "holds_gil", thread.holds_gil.then_some(true));
        add_stack(&printer, &thread.stack, variables.get(index), &mut text);
        close(&mut text, b"}");
        out.write_all(&text)?;
    }
    for (index, goroutines) in inspection.goroutines().iter().enumerate() {
        text.clear();
        text.extend(if index == 0 { &b"\n],\"goroutines\":[\n{"[..] } else { b",\n{" });
        member(&mut text, "ids", Some(&goroutines.ids));
        member(&mut text, "state", Some(&goroutines.state));
        member(&mut text, "tid", goroutines.tid);
        if let Some(stack) = &goroutines.stack {
            add_stack(&printer, stack, None, &mut text);
        }
        close(&mut text, b"}");
        out.write_all(&text)?;
    }
    out.write_all(b"\n]}\n")
}

/// The members for the cause, the signal and the failed thread's stack, each followed by a comma.
pub fn crash_members(
    analysis: &Analysis,
    inspection: &Inspection<'_>,
    options: &Options,
) -> Vec<u8> {
    let mut text = Vec::new();
    add_cause(inspection, &mut text);
    if let Some((index, thread)) = inspection.failed_thread() {
        let variables = options.variables(inspection);
        add_stack(
            &StackPrinter::with_files(analysis),
            &thread.stack,
            variables.get(index),
            &mut text,
        );
    }
    text
}

fn add_cause(inspection: &Inspection<'_>, text: &mut Vec<u8>) {
    let signal = inspection.snapshot.signal.as_ref().map(|signal| Signal {
        tid: signal.tid,
        number: signal.number,
        name: &signal.name,
        code: signal.code,
        address: signal.fault_address.map(Hex),
        sender: signal.sender,
    });
    member(text, "cause", Some(inspection.cause.as_ref().map(ToString::to_string)));
    member(text, "signal", signal);
}

fn add_stack(
    printer: &StackPrinter<'_>,
    stack: &CallStack,
    variables: Option<&FrameVariables>,
    text: &mut Vec<u8>,
) {
    printer.write_with(stack, Fields::all_but(&[]), text, |frame, scope, text| {
        let Some(variables) = variables else { return };
        let list = variables[frame].get(scope).into_iter().flatten().map(|variable| Variable {
            name: &variable.name,
            value: variable.value.as_deref(),
            argument: variable.is_argument,
        });
        member(text, "variables", Some(Vec::from_iter(list)));
    });
}
