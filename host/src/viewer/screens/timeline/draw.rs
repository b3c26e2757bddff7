//! Drawing the timeline: an overview, an axis, a track for each thread, and the hottest functions.

use super::{Overview, Timeline};
use crate::outputs::shorten::clip;
use crate::profile::{Activity, MetricKind, Track, Unit};
use crate::viewer::context::Context;
use crate::viewer::screens::deferred::{Deferred, PLACEHOLDER};
use crate::viewer::theme::Theme;
use crate::viewer::widgets::{self, Columns, take_bottom, take_left, take_top};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use rayon::prelude::*;
use unicode_width::UnicodeWidthStr;

const LEVELS: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
const WAITING: &str = "─";
const PREEMPTED: &str = "═";
const STALL: &str = "!";
const OVERVIEW_HEIGHT: u16 = 3;
/// The activity of this many tracks is cached. Any further track has few samples, and is worked out
/// whenever it is drawn.
const CACHED_TRACKS: usize = 512;
const LEAST_TICK_DISTANCE: u64 = 10;
/// The hottest functions get the rows that the threads leave, and at least this many.
const LEAST_FUNCTION_ROWS: u16 = 4;

impl Timeline {
    pub(super) fn draw_all(&mut self, mut area: Rect, buffer: &mut Buffer, context: &Context) {
        let theme = context.theme;
        let needed = (self.tracks.len().min(1000) as u16) + OVERVIEW_HEIGHT + 2;
        let spare = area
            .height
            .saturating_sub(needed)
            .max(LEAST_FUNCTION_ROWS)
            .min(area.height.saturating_sub(8));
        self.draw_hottest(take_bottom(&mut area, spare), buffer, context);

        let label_width = if area.width < 100 { 21 } else { 26 }.min(area.width / 2);
        self.strip = Rect { width: area.width.saturating_sub(1), ..area };
        take_left(&mut self.strip, label_width);
        self.column = self.column.min(self.strip.width.saturating_sub(1));
        if self.strip.is_empty() {
            return;
        }
        self.draw_overview(take_top(&mut area, OVERVIEW_HEIGHT), buffer, context);
        self.draw_axis(take_top(&mut area, 1), theme, buffer);

        let full = if counts_time(context) { self.column_length() } else { self.overview.peak() };
        for (index, mut place) in self.cursor.lay_out(area, self.tracks.len()) {
            let Some(thread) = self.thread(index, context) else { continue };
            let is_left_out = context.selection.leaves_out_idle()
                && context.profile().is_idle(self.tracks[index].threads.start);
            let is_chosen = context.selection.has_thread(thread) && !is_left_out;
            let tid = format!(" {} ", thread.tid as i32);
            let room = usize::from(label_width).saturating_sub(tid.len() + 1);
            let name = clip(&thread.comm, room);
            let name = format!(" {name}{}", " ".repeat(room.saturating_sub(name.width())));
            let label = Line::from(vec![
                Span::styled(name, if is_chosen { Style::new() } else { theme.faint() }),
                Span::styled(tid, theme.faint()),
            ]);
            let label_style =
                if index == self.cursor.index { theme.selection() } else { Style::new() };
            label.style(label_style).render(take_left(&mut place, label_width), buffer);
            let activity =
                || self.tracks[index].activity(context.profile(), self.times(), place.width.into());
            let cells = self.first_tracks.get(index).cloned().unwrap_or_else(activity);
            let cells = cells.iter().map(|cell| {
                let (symbol, style) = symbol_of(cell, full, theme);
                Span::styled(symbol, if is_chosen { style } else { theme.rule() })
            });
            Line::from_iter(cells).render(place, buffer);
            self.mark_stalls(&self.tracks[index], place, theme, buffer);
        }
        self.cursor.draw_scroll_bar(self.tracks.len(), theme, buffer);
        self.shade_range(
            self.tracks.len().min(area.height.into()) as u16 + OVERVIEW_HEIGHT + 1,
            buffer,
            context,
        );
    }

    fn mark_stalls(&self, track: &Track, place: Rect, theme: Theme, buffer: &mut Buffer) {
        let times = self.times();
        for stall in
            self.stalls.iter().flatten().filter(|stall| track.threads.contains(&stall.thread))
        {
            if stall.times.start < times.end && times.start < stall.times.end {
                let column = stall.times.start.saturating_sub(times.start) / self.column_length();
                if let Some(cell) = buffer.cell_mut((place.x + column as u16, place.y)) {
                    cell.set_symbol(STALL).set_style(theme.warning());
                }
            }
        }
    }

    fn draw_overview(&mut self, area: Rect, buffer: &mut Buffer, context: &Context) {
        let (theme, width) = (context.theme, usize::from(self.strip.width));
        if self.overview.times != self.times() || self.overview.columns.len() != width {
            let mut sums = vec![Activity::default(); width];
            let (profile, times) = (context.profile(), self.times());
            for (batch, tracks) in self.tracks.chunks(CACHED_TRACKS).enumerate() {
                let activity = |track: &Track| track.activity(profile, times.clone(), width);
                let rows: Vec<_> = tracks.par_iter().map(activity).collect();
                for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
                    sums[column].running = sums[column].running.saturating_add(cell.running);
                }
                if batch == 0 {
                    self.first_tracks = rows;
                }
            }
            self.overview = Overview { times: self.times(), columns: sums };
        }
        let peak = self.overview.peak();
        let peak_text = if counts_time(context) {
            format!(" peak {:.1} CPUs", peak as f64 / self.column_length() as f64)
        } else {
            String::new()
        };
        let labels = [
            Line::styled(" All threads", Style::new().bold()),
            Line::styled(peak_text, theme.faint()),
        ];
        for (label, place) in labels.into_iter().zip(area.rows()) {
            label.render(place, buffer);
        }
        for (row, place) in area.rows().enumerate() {
            let below = 8 * (usize::from(area.height) - 1 - row);
            let level = |cell: &Activity| {
                eighths(cell.running, peak, area.height.into()).saturating_sub(below).min(8)
            };
            let text: String =
                self.overview.columns.iter().map(|cell| LEVELS[level(cell)]).collect();
            Line::styled(text, theme.own_bar()).render(place.intersection(self.strip), buffer);
        }
    }

    /// Ticks at round times since the first sample, and the cursor.
    fn draw_axis(&self, area: Rect, theme: Theme, buffer: &mut Buffer) {
        let (place, length) = (area.intersection(self.strip), self.column_length());
        let round_steps = (0..18).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let step = round_steps.into_iter().find(|step| step / length >= LEAST_TICK_DISTANCE);
        let start = self.times().start.saturating_sub(self.origin);
        let ticks = step.into_iter().flat_map(|step| {
            (start.div_ceil(step)..).map_while(move |count| count.checked_mul(step))
        });
        for time in ticks.take_while(|time| (time - start) / length < place.width.into()) {
            let (mut rest, amount) = (place, Unit::Nanoseconds.amount(time));
            take_left(&mut rest, ((time - start) / length) as u16);
            let (number, unit) = amount.split_once(' ').unwrap_or((&amount, ""));
            let number = if number.contains('.') {
                number.trim_end_matches('0').trim_end_matches('.')
            } else {
                number
            };
            let label = Span::styled(format!("▏{number} {unit}"), theme.faint());
            if label.width() <= rest.width.into() {
                label.render(rest, buffer);
            }
        }
        if let Some(cell) =
            buffer.cell_mut((place.x + self.column, place.y)).filter(|_| !place.is_empty())
        {
            cell.set_symbol("▲").set_style(theme.accent());
        }
    }

    fn shade_range(&self, height: u16, buffer: &mut Buffer, context: &Context) {
        let Some(times) = self.marked_times().or(context.selection.times.clone()) else { return };
        for (column, place) in
            (0..).zip(Rect { height: height.min(self.strip.height), ..self.strip }.columns())
        {
            if self.time_at(column) < times.end && times.start < self.time_at(column + 1) {
                buffer.set_style(place, context.theme.time_range());
            }
        }
    }

    fn draw_hottest(&self, mut area: Rect, buffer: &mut Buffer, context: &Context) {
        let (theme, heading) = (context.theme, take_top(&mut area, 1));
        let is_narrowed = context.selection.times.is_some() || context.selection.thread.is_some();
        let title =
            if is_narrowed { "Hottest in the selection" } else { "Hottest, with self and total" };
        widgets::rule(Span::styled(title, theme.faint()), heading, theme, buffer);
        if context.profile().metrics.iter().any(|metric| metric.kind.is_off_cpu()) {
            let entries = [
                ("▇", theme.running(), "on CPU"),
                (WAITING, theme.waiting(), "waiting"),
                (PREEMPTED, theme.preempted(), "preempted"),
                (STALL, theme.warning(), "stall"),
            ];
            let spans = entries.into_iter().flat_map(|(symbol, style, name)| {
                [
                    Span::styled(format!(" {symbol}"), style),
                    Span::styled(format!(" {name} "), theme.faint()),
                ]
            });
            Line::from_iter(spans).right_aligned().render(heading, buffer);
        }
        if self.hottest_pane != Deferred::Filled {
            Line::styled(PLACEHOLDER, theme.faint()).render(area, buffer);
        }
        let rows: Vec<_> = self.hottest.iter().copied().zip(area.rows()).collect();
        let first = self.hottest.first().map(|(_, totals)| totals.own);
        Columns::new(area.width).scaled_to(first, context).draw_functions(&rows, buffer, context);
    }
}

/// Whether [`Activity::running`] is in nanoseconds.
fn counts_time(context: &Context) -> bool {
    let on_cpu = context.profile().metrics.iter().find(|metric| !metric.kind.is_off_cpu());
    on_cpu.is_none_or(|metric| metric.kind == MetricKind::Cpu)
}

/// The height of a bar in eighths of a row. Any weight shows.
fn eighths(weight: u64, full: u64, rows: usize) -> usize {
    ((weight as f64 / full.max(1) as f64).min(1.0) * (8 * rows) as f64).ceil() as usize
}

/// A bar is the time on the CPU, and the tallest leaves a gap under the track above. The colour is
/// that of what the thread did for longest.
fn symbol_of(cell: &Activity, full: u64, theme: Theme) -> (&'static str, Style) {
    let Activity { running, waiting, preempted } = *cell;
    let (line, style) = match waiting.max(preempted) {
        longest if longest <= running => (" ", theme.running()),
        longest if longest == waiting => (WAITING, theme.waiting()),
        _ => (PREEMPTED, theme.preempted()),
    };
    (if running > 0 { LEVELS[(eighths(running, full, 1) * 7).div_ceil(8)] } else { line }, style)
}
