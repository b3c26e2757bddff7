//! Samples as JSON: one object on each line.

use super::{Field, Fields, Options, Plan, Times};
use crate::pipeline::{Analysis, PerfRecords, RecordVisitor, Summary, Unwound};
use crate::profile::{SiteFilter, shown_scopes};
use serde::Serialize;
use serde_json::Map;
use std::io::{self, Write};
use xunwind_engine::processes::ModuleKind;
use xunwind_engine::symbols::Scope;
use xunwind_engine::unwind::{CallStack, SiteId};
use xunwind_formats::perf::SampleRecord;
use xunwind_model::memo::DenseMemo;

/// What separates the samples.
#[derive(Clone, Copy)]
pub enum Framing {
    /// JSON Lines.
    Lines,
    /// The elements of one array, to be written through an [`Array`].
    Array,
}

pub fn write(
    analysis: &Analysis,
    options: &Options,
    framing: Framing,
    out: &mut (dyn Write + Send),
) -> anyhow::Result<Summary> {
    let records = PerfRecords::of(analysis)?;
    let plans = &super::plans(&records, &options.fields, |_| usual_fields());
    let (before, after) = match framing {
        Framing::Lines => ("", "\n"),
        Framing::Array => (",\n", ""),
    };
    let filter = SiteFilter::new(&analysis.engine, &options.filter);
    let stacks = &StackPrinter { filter, ..StackPrinter::new(analysis) };
    let times = &Times::new(&records, &options.fields, plans);
    let printer = || Printer { analysis, plans, times, before, after, stacks };
    Ok(records.run(out, printer)?)
}

fn usual_fields() -> Fields {
    Fields::all_but(&[Field::Tod, Field::Srcline, Field::Uregs])
}

/// Elements are made in parallel, each after a comma. This makes the first comma a bracket.
pub struct Array<W> {
    out: W,
    is_open: bool,
}

impl<W: Write> Array<W> {
    pub fn new(out: W) -> Self {
        Self { out, is_open: false }
    }

    pub fn close(mut self) -> io::Result<()> {
        self.out.write_all(if self.is_open { b"\n]\n" } else { b"[]\n" })
    }
}

impl<W: Write> Write for Array<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_open || bytes.is_empty() {
            return self.out.write(bytes);
        }
        self.is_open = true;
        self.out.write_all(b"[")?;
        Ok(1)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

struct Printer<'a> {
    analysis: &'a Analysis,
    plans: &'a [Plan],
    times: &'a Times<'a>,
    before: &'a str,
    after: &'a str,
    stacks: &'a StackPrinter<'a>,
}

/// Writes the members that describe a stack.
pub struct StackPrinter<'a> {
    analysis: &'a Analysis,
    filter: Option<SiteFilter<'a>>,
    /// Whether each frame has its file's build id and its address in that file.
    has_files: bool,
    /// By site.
    rendered: DenseMemo<Rendered>,
}

impl<'a> StackPrinter<'a> {
    pub fn new(analysis: &'a Analysis) -> Self {
        Self { analysis, filter: None, has_files: false, rendered: DenseMemo::default() }
    }

    /// Its frames can be named later, from the build id and the address that each has.
    pub fn with_files(analysis: &'a Analysis) -> Self {
        Self { has_files: true, ..Self::new(analysis) }
    }

    #[inline]
    pub fn write(&self, stack: &CallStack, fields: Fields, out: &mut Vec<u8>) {
        self.write_with(stack, fields, out, |_, _, _| {});
    }

    /// `add_members` is called with the index of each frame, and of each function in that.
    #[inline]
    pub fn write_with(
        &self,
        stack: &CallStack,
        fields: Fields,
        out: &mut Vec<u8>,
        add_members: impl Fn(usize, usize, &mut Vec<u8>),
    ) {
        member(out, "stop", Some(stack.stop.name()));
        member(out, "incomplete", Some(stack.stop.is_incomplete()));
        out.extend(b"\"frames\":[");
        for (number, frame) in stack.frames.iter().enumerate() {
            let Rendered { step_back, frames } =
                self.rendered.get(frame.site, || render(self, fields, frame.site));
            if frames.is_empty() {
                continue;
            }
            let start = out.len();
            out.push(b'{');
            member(out, "ip", Some(Hex((frame.address - *step_back).0)));
            member(out, "origin", Some(frame.origin.name()));
            let opening = start..out.len();
            for (index, rest) in frames.iter().enumerate() {
                if index > 0 {
                    out.extend_from_within(opening.clone());
                }
                out.extend_from_slice(rest);
                add_members(number, index, out);
                close(out, b"},");
            }
        }
        close(out, b"],");
    }
}

/// The members of a site's frames that are the same in every sample, innermost first.
struct Rendered {
    /// Subtracted from the frame's address.
    step_back: u64,
    frames: Box<[Vec<u8>]>,
}

impl RecordVisitor for Printer<'_> {
    const NEEDS_SYMBOLS: bool = true;

    fn sample(&mut self, unwound: &Unwound<'_>, record: SampleRecord<'_>, out: &mut Vec<u8>) {
        let Unwound { sample, task, stack } = unwound;
        if self.stacks.filter.as_ref().is_some_and(|filter| !filter.admits(stack)) {
            return;
        }
        let event = &self.analysis.events[usize::from(sample.event)];
        let Plan { fields, tracepoint } = &self.plans[usize::from(unwound.sample.event)];
        let has = |field| fields.has(field);
        out.extend(self.before.as_bytes());
        out.push(b'{');
        member(out, "comm", has(Field::Comm).then_some(&*task.comm));
        member(out, "pid", has(Field::Pid).then_some(task.pid as i32));
        member(out, "tid", has(Field::Tid).then_some(task.tid as i32));
        member(out, "cpu", sample.cpu.filter(|_| has(Field::Cpu)));
        member(out, "time_ns", sample.time.filter(|_| has(Field::Time)));
        let tod = self.times.clock.as_ref().zip(sample.time).map(|(clock, time)| clock.at(time));
        member(out, "tod", tod.map(|tod| tod.strftime("%FT%T%.9f%:z").to_string()));
        member(out, "event", has(Field::Event).then_some(&event.name));
        member(out, "period", has(Field::Period).then_some(sample.period));
        let (state, length) = self.times.wait_after(unwound).unzip();
        member(out, "state", state);
        member(out, "wait_ns", length);
        member(
            out,
            "addr",
            sample.data_address.filter(|_| has(Field::Addr)).map(|address| Hex(address.0)),
        );
        let trace = tracepoint.as_ref().map(|tracepoint| tracepoint.values(record.fields.raw));
        member(out, "trace", trace);
        if has(Field::Uregs) && sample.registers.is_some() {
            let named = super::named_registers(self.analysis, unwound).into_iter();
            let named = named.map(|(name, value)| (name.into(), format!("{value:#x}").into()));
            member(out, "uregs", Some(named.collect::<Map<_, _>>()));
        }
        if has(Field::Ip) {
            self.stacks.write(stack, *fields, out);
        }
        close(out, b"}");
        out.extend(self.after.as_bytes());
    }
}

#[cold]
fn render(
    StackPrinter { analysis, filter, has_files, .. }: &StackPrinter<'_>,
    fields: Fields,
    site: SiteId,
) -> Rendered {
    let (module, symbolized) = (analysis.engine.module_of(site), analysis.engine.symbolize(site));
    let start = symbolized.function_start;
    let offset = start.map(|_| super::shown_offset(analysis, site, symbolized.address, start));
    let frame = |scope: &Scope, is_inlined: bool| {
        let (mut out, line) =
            (Vec::new(), scope.line.as_ref().filter(|_| fields.has(Field::Srcline)));
        member(&mut out, "sym", fields.has(Field::Sym).then_some(scope.name.as_deref()));
        member(&mut out, "symoff", offset.filter(|_| fields.has(Field::Symoff)));
        member(&mut out, "dso", fields.has(Field::Dso).then_some(&module.name));
        member(&mut out, "file", line.map(|place| &*place.file));
        member(&mut out, "line", line.map(|place| place.line));
        member(&mut out, "kernel", Some(module.is_kernel()));
        member(&mut out, "inlined", Some(is_inlined));
        if *has_files {
            member(&mut out, "build_id", analysis.engine.build_id(site).map(ToString::to_string));
            // Without the binary, only the offset in it is known.
            let key =
                if analysis.engine.place(site).is_some() { "file_address" } else { "file_offset" };
            let is_in_file = matches!(module.kind, ModuleKind::File | ModuleKind::Vdso { .. });
            member(&mut out, key, is_in_file.then_some(Hex(symbolized.address)));
        }
        out
    };
    let scopes = shown_scopes(filter.as_ref(), site, &symbolized);
    Rendered {
        step_back: analysis.engine.shown_adjustment(site),
        frames: scopes.map(|(scope, is_inlined)| frame(scope, is_inlined)).collect(),
    }
}

/// Addresses are strings, since many readers of JSON keep only 53 bits of a number.
pub struct Hex(pub u64);

impl Serialize for Hex {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:#x}", self.0))
    }
}

/// Appends `"key":value,` if there is a value.
#[inline]
pub fn member(out: &mut Vec<u8>, key: &str, value: Option<impl Serialize>) {
    let Some(value) = value else { return };
    out.push(b'"');
    out.extend(key.as_bytes());
    out.extend(b"\":");
    // Writing to memory cannot fail.
    _ = serde_json::to_writer(&mut *out, &value);
    out.push(b',');
}

/// Ends an object or an array, without the comma after its last member.
pub fn close(out: &mut Vec<u8>, ending: &[u8]) {
    out.pop_if(|last| *last == b',');
    out.extend(ending);
}
