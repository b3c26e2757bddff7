//! The text layout of `perf script`.

use super::{Field, Fields, Options, Plan, Times};
use crate::pipeline::{Analysis, PerfRecords, RecordVisitor, Summary, Unwound};
use crate::profile::{SiteFilter, Unit, shown_scopes};
use std::io::Write;
use xunwind_engine::description::EventInfo;
use xunwind_engine::symbols::Scope;
use xunwind_engine::unwind::{Frame, SiteId};
use xunwind_formats::perf::SampleRecord;
use xunwind_formats::perf::event::Event;
use xunwind_model::memo::DenseMemo;

pub fn write(
    analysis: &Analysis,
    options: &Options,
    out: &mut (dyn Write + Send),
) -> anyhow::Result<Summary> {
    let records = PerfRecords::of(analysis)?;
    // The text of perf's own recordings stays as perf prints it.
    let absent: &[_] = if analysis.header.is_own_recording { &[] } else { &[Field::Wait] };
    let plans =
        super::plans(&records, &options.fields, |event| usual_fields(event).without(absent));
    let times = Times::new(&records, &options.fields, &plans);
    let event_width = analysis.events.iter().map(|event| event.name.len()).max().unwrap_or(0);
    let frame_fields = options.fields.applied_to(Fields::all_but(&[Field::Srcline]));
    let layout = &Layout {
        analysis,
        options,
        plans,
        times,
        event_width,
        frame_fields,
        filter: SiteFilter::new(&analysis.engine, &options.filter),
        rendered: DenseMemo::default(),
    };
    let shows_frames = layout.plans.iter().any(|plan| plan.fields.has(Field::Ip));
    let needs_stacks = shows_frames || layout.filter.is_some();
    let summary = if needs_stacks {
        records.run(out, || Printer::<true> { layout })?
    } else {
        records.run(out, || Printer::<false> { layout })?
    };
    Ok(summary)
}

fn usual_fields(event: &Event) -> Fields {
    let fields =
        Fields::all_but(&[Field::Pid, Field::Tod, Field::Addr, Field::Srcline, Field::Uregs]);
    if !event.is_tracepoint() {
        fields
    } else if event.has_stacks() {
        fields.without(&[Field::Period])
    } else {
        fields.without(&[Field::Period, Field::Ip])
    }
}

struct Layout<'a> {
    analysis: &'a Analysis,
    options: &'a Options,
    /// By event.
    plans: Vec<Plan>,
    times: Times<'a>,
    event_width: usize,
    /// Frames look the same whatever their event.
    frame_fields: Fields,
    filter: Option<SiteFilter<'a>>,
    /// By site.
    rendered: DenseMemo<Rendered>,
}

struct Printer<'a, const UNWINDS: bool> {
    layout: &'a Layout<'a>,
}

/// A site's lines, all but the address, which differs between processes.
struct Rendered {
    /// Subtracted from the frame's address.
    step_back: u64,
    /// Innermost first.
    lines: Box<[Box<str>]>,
}

impl<const UNWINDS: bool> RecordVisitor for Printer<'_, UNWINDS> {
    const NEEDS_STACKS: bool = UNWINDS;
    const NEEDS_SYMBOLS: bool = UNWINDS;

    fn sample(&mut self, unwound: &Unwound<'_>, record: SampleRecord<'_>, out: &mut Vec<u8>) {
        if self.layout.filter.as_ref().is_some_and(|filter| !filter.admits(unwound.stack)) {
            return;
        }
        let plan = &self.layout.plans[usize::from(unwound.sample.event)];
        self.layout.heading(plan, unwound, record.fields.raw, out);
        if plan.fields.has(Field::Ip) {
            let frames = &unwound.stack.frames;
            if self.layout.event_of(unwound).call_graph.is_some() {
                self.stack(frames, out);
            } else if let Some(frame) = frames.first() {
                self.flat_frame(frame, out);
            }
        }
        if plan.fields.has(Field::Uregs) {
            self.layout.registers(unwound, out);
        }
        out.push(b'\n');
    }
}

impl<const UNWINDS: bool> Printer<'_, UNWINDS> {
    #[inline]
    fn stack(&self, frames: &[Frame], out: &mut Vec<u8>) {
        out.push(b'\n');
        for frame in frames {
            let Rendered { step_back, lines } = self.rendered(frame.site);
            let address = hex_column((frame.address - *step_back).0);
            for line in lines {
                out.push(b'\t');
                out.extend_from_slice(&address);
                out.extend_from_slice(line.as_bytes());
            }
        }
    }

    fn flat_frame(&self, frame: &Frame, out: &mut Vec<u8>) {
        out.push(b' ');
        out.extend(hex_column(frame.address.0));
        let line = self.rendered(frame.site).lines.last();
        out.extend(line.map_or("", |line| line.trim_end_matches('\n')).as_bytes());
    }

    #[inline]
    fn rendered(&self, site: SiteId) -> &Rendered {
        self.layout.rendered.get(site, || self.layout.render(site))
    }
}

impl Layout<'_> {
    #[inline]
    fn event_of(&self, unwound: &Unwound<'_>) -> &EventInfo {
        &self.analysis.events[usize::from(unwound.sample.event)]
    }

    /// `raw` is the sample's tracepoint data.
    #[inline]
    fn heading(&self, plan: &Plan, unwound: &Unwound<'_>, raw: &[u8], out: &mut Vec<u8>) {
        let Unwound { sample, task, .. } = unwound;
        let event = self.event_of(unwound);
        let (number, has) = (&mut itoa::Buffer::new(), |field| plan.fields.has(field));
        if has(Field::Comm) {
            let width = if has(Field::Ip) && event.call_graph.is_some() { 0 } else { 16 };
            padded(out, &task.comm, width, b' ', " ");
        }
        if has(Field::Pid) && has(Field::Tid) {
            _ = write!(out, "{:7}/{:<7} ", task.pid as i32, task.tid as i32);
        } else if has(Field::Pid) {
            padded(out, number.format(task.pid as i32), 7, b' ', " ");
        } else if has(Field::Tid) {
            padded(out, number.format(task.tid as i32), 7, b' ', " ");
        }
        if let Some(cpu) = sample.cpu
            && has(Field::Cpu)
        {
            out.push(b'[');
            padded(out, number.format(cpu as i32), 3, b'0', "] ");
        }
        if let Some((clock, time)) = self.times.clock.as_ref().zip(sample.time) {
            let decimals = if self.options.nanoseconds { 9 } else { 6 };
            padded(out, &clock.text_at(time, decimals), 0, b' ', " ");
        }
        if let Some(time) = sample.time
            && has(Field::Time)
        {
            padded(out, number.format(time / 1_000_000_000), 5, b' ', ".");
            let nanoseconds = time % 1_000_000_000;
            if self.options.nanoseconds {
                padded(out, number.format(nanoseconds), 9, b'0', ": ");
            } else {
                padded(out, number.format(nanoseconds / 1000), 6, b'0', ": ");
            }
        }
        if has(Field::Period) {
            padded(out, number.format(sample.period), 10, b' ', " ");
        }
        if has(Field::Event) {
            padded(out, &event.name, self.event_width, b' ', ": ");
        }
        if let Some((state, length)) = self.times.wait_after(unwound) {
            _ = write!(out, "{state} {} ", Unit::Nanoseconds.amount(length));
        }
        if let Some(tracepoint) = &plan.tracepoint {
            out.extend(tracepoint.text(raw).as_bytes());
        }
        if let Some(address) = sample.data_address
            && has(Field::Addr)
        {
            out.extend(hex_column(address.0));
        }
    }

    fn registers(&self, unwound: &Unwound<'_>, out: &mut Vec<u8>) {
        let Some(registers) = unwound.sample.registers else { return };
        _ = write!(out, " ABI:{} ", 1 + u8::from(registers.is_64()));
        for (name, value) in super::named_registers(self.analysis, unwound) {
            _ = write!(out, "{name:>5}:{value:#x} ");
        }
    }

    #[cold]
    fn render(&self, site: SiteId) -> Rendered {
        let Self { analysis, options, .. } = *self;
        let has = |field| self.frame_fields.has(field);
        let (module, symbolized) =
            (analysis.engine.module_of(site), analysis.engine.symbolize(site));
        let offset =
            super::shown_offset(analysis, site, symbolized.address, symbolized.function_start);
        let line = |scope: &Scope, is_inlined: bool| {
            let mut text = match &scope.name {
                _ if !has(Field::Sym) => String::new(),
                Some(name) if has(Field::Symoff) => format!(" {name}+{offset:#x}"),
                Some(name) => format!(" {name}"),
                None => " [unknown]".into(),
            };
            if has(Field::Dso) && !is_inlined {
                text += &format!(" ({})", module.name);
            }
            text += &match &scope.line {
                _ if !has(Field::Srcline) => String::new(),
                Some(place) if options.full_source_path => {
                    format!("\n  {}:{}", place.file, place.line)
                }
                Some(place) => {
                    format!("\n  {}:{}", xunwind_model::text::base_name(&place.file), place.line)
                }
                None => format!("\n  {}[{:x}]", module.short_name(), symbolized.address),
            };
            (text + if is_inlined { " (inlined)\n" } else { "\n" }).into()
        };
        let scopes = shown_scopes(self.filter.as_ref(), site, &symbolized);
        Rendered {
            step_back: analysis.engine.shown_adjustment(site),
            lines: scopes.map(|(scope, is_inlined)| line(scope, is_inlined)).collect(),
        }
    }
}

#[inline]
fn padded(out: &mut Vec<u8>, text: &str, width: usize, fill: u8, suffix: &str) {
    out.resize(out.len() + width.saturating_sub(text.len()), fill);
    out.extend_from_slice(text.as_bytes());
    out.extend_from_slice(suffix.as_bytes());
}

/// `%16x`, which `format!` would spend most of the run on.
#[inline]
fn hex_column(mut value: u64) -> [u8; 16] {
    let mut text = [b' '; 16];
    for digit in text.iter_mut().rev() {
        *digit = b"0123456789abcdef"[value as usize & 15];
        value >>= 4;
        if value == 0 {
            break;
        }
    }
    text
}
