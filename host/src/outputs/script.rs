//! Samples and their stacks, in the text layout of `perf script`.

use crate::pipeline::{Analysis, Summary, Unwound, Visitor};
use crate::symbols::Scope;
use crate::unwind::{Frame, SiteId, SiteKind};
use std::io::{self, Write};

pub fn write(analysis: &Analysis, out: &mut (dyn Write + Send)) -> io::Result<Summary> {
    let event_width = analysis.metadata.events.iter().map(|it| it.name.len()).max().unwrap_or(0);
    let printer = || Printer { analysis, event_width, rendered: Vec::new() };
    Ok(analysis.run(out, printer)?.1)
}

struct Printer<'a> {
    analysis: &'a Analysis,
    event_width: usize,
    /// By site.
    rendered: Vec<Option<Rendered>>,
}

/// A site's lines, all but the address, which differs between processes.
struct Rendered {
    /// Subtracted from the frame's address.
    step_back: u64,
    /// Innermost first.
    lines: Box<[Box<str>]>,
}

impl Visitor for Printer<'_> {
    fn sample(&mut self, unwound: &Unwound<'_>, out: &mut Vec<u8>) {
        self.heading(unwound, out);
        let frames = &unwound.stack.frames;
        if !unwound.event.has_stacks() {
            match frames.first() {
                Some(frame) => self.flat_frame(frame, out),
                None => out.push(b'\n'),
            }
            return;
        }
        out.push(b'\n');
        for frame in frames {
            let Rendered { step_back, lines } = self.rendered(frame.site);
            let address = hex_column(frame.address.wrapping_sub(*step_back));
            for line in lines {
                out.push(b'\t');
                out.extend(address);
                out.extend(line.as_bytes());
            }
        }
        out.push(b'\n');
    }
}

impl Printer<'_> {
    fn heading(&self, unwound: &Unwound<'_>, out: &mut Vec<u8>) {
        let Unwound { sample, event, task, .. } = unwound;
        let number = &mut itoa::Buffer::new();
        padded(out, &task.comm, if event.has_stacks() { 0 } else { 16 }, b' ', " ");
        padded(out, number.format(task.tid as i32), 7, b' ', " ");
        if let Some(cpu) = sample.cpu {
            out.push(b'[');
            padded(out, number.format(cpu as i32), 3, b'0', "] ");
        }
        if let Some(time) = sample.time {
            padded(out, number.format(time / 1_000_000_000), 5, b' ', ".");
            padded(out, number.format(time % 1_000_000_000 / 1000), 6, b'0', ": ");
        }
        if !event.is_tracepoint() {
            padded(out, number.format(sample.period), 10, b' ', " ");
        }
        padded(out, &event.name, self.event_width, b' ', ": ");
    }

    fn flat_frame(&mut self, frame: &Frame, out: &mut Vec<u8>) {
        out.push(b' ');
        out.extend(hex_column(frame.address));
        out.extend(self.rendered(frame.site).lines.last().map_or("\n", |line| line).as_bytes());
    }

    #[inline]
    fn rendered(&mut self, site: SiteId) -> &Rendered {
        if self.rendered.len() <= site as usize {
            self.rendered.resize_with(site as usize + 1, || None);
        }
        self.rendered[site as usize].get_or_insert_with(|| render(self.analysis, site))
    }
}

#[cold]
fn render(analysis: &Analysis, id: SiteId) -> Rendered {
    let (site, symbolized) = (analysis.unwinder.sites.get(id), analysis.symbolize(id));
    // As in perf, a recorded address is printed as it is, and an unwound one inside its call.
    let looked_back = site.step_back(&analysis.unwinder.images);
    let step_back = if site.kind == SiteKind::Recorded { 0 } else { looked_back };
    let printed = symbolized.address.wrapping_add(looked_back - step_back);
    let offset = printed.wrapping_sub(symbolized.function_start.unwrap_or(printed));
    let line = |scope: &Scope, place: &str| match &scope.name {
        Some(name) => format!(" {name}+{offset:#x} ({place})\n").into(),
        None => format!(" [unknown] ({place})\n").into(),
    };
    let inlined = symbolized.inlined.iter().map(|scope| line(scope, "inlined"));
    Rendered {
        step_back,
        lines: inlined.chain([line(&symbolized.function, &site.module.name)]).collect(),
    }
}

#[inline]
fn padded(out: &mut Vec<u8>, text: &str, width: usize, fill: u8, suffix: &str) {
    out.resize(out.len() + width.saturating_sub(text.len()), fill);
    out.extend(text.as_bytes());
    out.extend(suffix.as_bytes());
}

/// `%16x`, which `format!` would spend most of the run on.
#[inline]
fn hex_column(value: u64) -> [u8; 16] {
    std::array::from_fn(|column| match value >> (60 - 4 * column) {
        0 if column < 15 => b' ',
        rest => b"0123456789abcdef"[rest as usize & 15],
    })
}
