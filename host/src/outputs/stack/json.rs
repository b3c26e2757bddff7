//! Threads as one JSON object, with every frame.

use super::Threads;
use crate::outputs::script::Fields;
use crate::outputs::script::json::{Hex, StackPrinter, close, member};
use serde::Serialize;
use std::io::{self, Write};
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

pub fn write(threads: &Threads<'_>, out: &mut impl Write) -> io::Result<()> {
    let snapshot = threads.snapshot;
    let signal = snapshot.signal.as_ref().map(|signal| Signal {
        tid: signal.tid,
        number: signal.number,
        name: &signal.name,
        code: signal.code,
        address: signal.fault_address.map(Hex),
        sender: signal.sender,
    });
    let mut text = b"{".to_vec();
    member(&mut text, "pid", Some(snapshot.pid));
    member(&mut text, "comm", Some(printable(&snapshot.comm)));
    member(&mut text, "signal", signal);
    text.extend(b"\"threads\":[");
    out.write_all(&text)?;
    let printer = StackPrinter::new(threads.analysis);
    for (index, (task, stack)) in threads.stacks.iter().enumerate() {
        text.clear();
        text.extend(if index == 0 { &b"\n{"[..] } else { b",\n{" });
        member(&mut text, "tid", Some(task.tid));
        member(&mut text, "comm", Some(&*task.comm));
        printer.write(stack, Fields::all_but(&[]), &mut text);
        close(&mut text, b"}");
        out.write_all(&text)?;
    }
    out.write_all(b"\n]}\n")
}
