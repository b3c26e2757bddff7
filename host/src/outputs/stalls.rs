//! The longest stalls, as text and as JSON.

use super::clock::{WallClock, seconds};
use super::shorten::shorten;
use super::table::Look;
use crate::profile::{FrameKind, Profile, Stall, Stalls, Thread, Unit, View, Waker, WakerKind};
use anstyle::Style;
use serde::Serialize;
use std::io::{self, Write};
use xunwind_model::text::base_name;

const INDENT: &str = "    ";

/// Its JSON form is documented, and must stay.
#[derive(Serialize)]
pub struct StallList<'a> {
    stalls: Vec<Row<'a>>,
    /// The longest wait for work, if those are left out.
    longest_idle: Option<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    kind: &'static str,
    pid: i32,
    tid: i32,
    comm: &'a str,
    time_ns: u64,
    duration_ns: u64,
    /// The argument of `--time` that selects it.
    time: String,
    time_of_day: Option<String>,
    frames: Vec<FrameRow<'a>>,
    waker: Option<WakerRow<'a>>,
    #[serde(skip)]
    since_start: u64,
}

#[derive(Serialize)]
struct WakerRow<'a> {
    kind: &'static str,
    pid: Option<i32>,
    tid: Option<i32>,
    comm: Option<&'a str>,
    frames: Vec<FrameRow<'a>>,
    #[serde(skip)]
    name: String,
}

/// With the keys that `script` gives a frame.
#[derive(Serialize)]
struct FrameRow<'a> {
    sym: &'a str,
    dso: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    kernel: bool,
    inlined: bool,
    #[serde(skip)]
    module_label: &'a str,
}

impl<'a> StallList<'a> {
    /// The profile must have its timeline.
    pub fn new(view: &'a View, limit: usize, shows_idle: bool) -> Self {
        let all = Stalls::new(view);
        let row = |stall| Row::new(view, stall);
        let longest_idle = if shows_idle { None } else { all.idle().next().map(row) };
        Self { stalls: all.longest(shows_idle).take(limit).map(row).collect(), longest_idle }
    }

    pub fn write_text(&self, look: Look, out: &mut dyn Write) -> io::Result<()> {
        let (bold, faint) = (look.style(Style::new().bold()), look.style(Style::new().dimmed()));
        for (index, row) in self.stalls.iter().enumerate() {
            let Row { kind, comm, tid, time, .. } = row;
            let length = Unit::Nanoseconds.amount(row.duration_ns);
            let of_day =
                row.time_of_day.as_ref().map(|text| format!(" ({text})")).unwrap_or_default();
            let since_start = seconds(row.since_start, 3);
            if index > 0 {
                writeln!(out)?;
            }
            writeln!(
                out,
                "{bold}{length} {kind}{bold:#} in {comm} {tid}, at +{since_start}{of_day}"
            )?;
            write_frames(&row.frames, look, out)?;
            if let Some(waker) = &row.waker {
                let tid = waker.tid.map(|tid| format!(" {tid}")).unwrap_or_default();
                writeln!(out, "  woken by {}{tid}", waker.name)?;
                write_frames(&waker.frames, look, out)?;
            }
            writeln!(out, "  {faint}select it with --tid {tid} --time {time}{faint:#}")?;
        }
        if self.stalls.is_empty() {
            writeln!(out, "There are no stalls.")?;
        }
        if let Some(Row { duration_ns, comm, tid, .. }) = &self.longest_idle {
            let length = Unit::Nanoseconds.amount(*duration_ns);
            writeln!(
                out,
                "\n{faint}Waits for work are left out. The longest is {length} in {comm} {tid}; \
                 --show-idle lists them.{faint:#}"
            )?;
        }
        Ok(())
    }
}

fn write_frames(frames: &[FrameRow<'_>], look: Look, out: &mut dyn Write) -> io::Result<()> {
    let faint = look.style(Style::new().dimmed());
    for frame in frames {
        let place = match frame.file.zip(frame.line) {
            Some((file, line)) => format!("{}:{line}", base_name(file)),
            None => frame.module_label.into(),
        };
        let room =
            look.width.map(|width| width.saturating_sub(INDENT.len() + 2 + place.len()).max(24));
        let name = shorten(frame.sym, room.unwrap_or(usize::MAX));
        writeln!(out, "{INDENT}{name}  {faint}{place}{faint:#}")?;
    }
    Ok(())
}

impl<'a> Row<'a> {
    fn new(view: &'a View, Stall { kind, thread, times, frames, waker }: Stall<'a>) -> Self {
        let profile = &*view.profile;
        let Thread { recording, pid, tid, comm } = &profile.threads[thread as usize];
        let source = &profile.recordings[*recording as usize];
        // The file that has it knows best how the wall clock stood then.
        let file = profile
            .recordings
            .iter()
            .find(|file| file.start == source.start && file.times.contains(&times.start));
        let clock = WallClock::new(file.unwrap_or(source).reference_time);
        Self {
            kind: kind.state(),
            pid: *pid as i32,
            tid: *tid as i32,
            comm,
            time_ns: times.start,
            duration_ns: times.end - times.start,
            time: format!("{},{}", seconds(times.start, 6), seconds(times.end, 6)),
            time_of_day: clock.map(|clock| clock.text_at(times.start, 3)),
            frames: frames.into_iter().map(|frame| FrameRow::new(profile, frame)).collect(),
            waker: waker.map(|waker| WakerRow::new(view, waker)),
            since_start: times.start.saturating_sub(source.start),
        }
    }
}

impl<'a> WakerRow<'a> {
    fn new(view: &'a View, waker: &'a Waker) -> Self {
        let (kind, ids, comm) = match &waker.kind {
            WakerKind::Thread { pid, tid, comm } => ("thread", Some((*pid, *tid)), Some(&**comm)),
            // One in another pid namespace has no id in ours.
            WakerKind::Unrecorded { pid, tid } => {
                ("unrecorded", Some((*pid, *tid)).filter(|_| *tid != 0), None)
            }
            WakerKind::Timer => ("timer", None, None),
            WakerKind::Interrupt => ("interrupt", None, None),
        };
        let frames = waker.locations.iter().flat_map(|&location| view.runs.of(location));
        Self {
            kind,
            pid: ids.map(|(pid, _)| pid as i32),
            tid: ids.map(|(_, tid)| tid as i32),
            comm,
            frames: frames.map(|&frame| FrameRow::new(&view.profile, frame)).collect(),
            name: waker.kind.to_string(),
        }
    }
}

impl<'a> FrameRow<'a> {
    fn new(profile: &'a Profile, frame: u32) -> Self {
        let frame = &profile.frames[frame as usize];
        let module = &profile.modules[profile.locations[frame.location as usize].module as usize];
        Self {
            sym: &profile.functions[frame.function as usize].name,
            dso: &module.name,
            file: frame.line.as_ref().map(|line| &*line.file),
            line: frame.line.as_ref().map(|line| line.line),
            kernel: frame.kind == FrameKind::Kernel,
            inlined: frame.kind == FrameKind::Inlined,
            module_label: &module.label,
        }
    }
}
