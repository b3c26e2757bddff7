//! What each thread did when, on the CPU and off it. A thread or a range of time can be selected.

mod draw;
mod stalls;

use super::deferred::Deferred;
use super::{Hint, Reply, Screen};
use crate::profile::{Activity, Profile, Thread, Totals, Track, Unit};
use crate::viewer::context::Context;
use crate::viewer::keys::Action;
use crate::viewer::selection::Selection;
use crate::viewer::widgets::{Cursor, function_status};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use ratatui::text::Line;
use stalls::MarkedStall;
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

#[derive(Default)]
pub struct Timeline {
    profile: Option<Arc<Profile>>,
    tracks: Vec<Track>,
    /// From the first sample to the last.
    span: Range<u64>,
    /// The time from which seconds are counted.
    origin: u64,
    /// `None` until they are needed.
    stalls: Option<Vec<MarkedStall>>,
    /// The rank of the stall that the user has last gone to.
    stall_rank: Option<usize>,
    /// The times that are drawn, if not all are.
    zoom: Option<Range<u64>>,
    overview: Overview,
    /// The activity in each column of the first tracks, for the same times as the overview.
    first_tracks: Vec<Vec<Activity>>,
    hottest: Vec<(u32, Totals)>,
    hottest_pane: Deferred,
    cursor: Cursor,
    /// Where the columns of time were drawn, over the whole height.
    strip: Rect,
    column: u16,
    /// The column at which a range is being begun.
    mark: Option<u16>,
    /// The column at which the mouse button went down.
    pressed: Option<u16>,
}

#[derive(Default)]
struct Overview {
    times: Range<u64>,
    /// The sum of all threads in each column.
    columns: Vec<Activity>,
}

impl Overview {
    fn peak(&self) -> u64 {
        self.columns.iter().map(|cell| cell.running).max().unwrap_or(0)
    }
}

impl Timeline {
    fn times(&self) -> Range<u64> {
        self.zoom.clone().unwrap_or(self.span.clone())
    }

    /// In nanoseconds.
    fn column_length(&self) -> u64 {
        Track::column_length(&self.times(), self.strip.width.into())
    }

    fn time_at(&self, column: u16) -> u64 {
        self.times().start.saturating_add(u64::from(column).saturating_mul(self.column_length()))
    }

    fn marked_times(&self) -> Option<Range<u64>> {
        let mark = self.mark?;
        Some(self.time_at(mark.min(self.column))..self.time_at(mark.max(self.column) + 1))
    }

    /// A track's thread, under the last name that it had.
    fn thread<'a>(&self, track: usize, context: &'a Context) -> Option<&'a Thread> {
        Some(&context.profile().threads[self.tracks.get(track)?.threads.end as usize - 1])
    }

    fn column_at(&self, place: Position) -> u16 {
        place.x.saturating_sub(self.strip.x).min(self.strip.width.saturating_sub(1))
    }

    fn select_marked(&mut self, context: &Context) -> Reply {
        let times = self.marked_times();
        self.mark = None;
        Reply::Select(Box::new(Selection { times, ..context.selection.clone() }))
    }

    /// Selects the next longest stall, or the one before, so that every tab shows it.
    fn go_to_stall(&mut self, action: Action, context: &Context) -> Reply {
        let stalls = self.stalls.get_or_insert_with(|| stalls::longest(context));
        let count = stalls.len();
        if count == 0 {
            return Reply::Say("there are no stalls; they need `xunwind record --wall`".into());
        }
        let step = if action == Action::NextStall { 1 } else { count - 1 };
        let rank = self.stall_rank.map_or(0, |rank| (rank + step) % count);
        let (thread, times) = (stalls[rank].thread, stalls[rank].times.clone());
        self.stall_rank = Some(rank);
        self.cursor.index =
            self.tracks.iter().position(|track| track.threads.contains(&thread)).unwrap_or(0);
        self.zoom.take_if(|zoom| !zoom.contains(&times.start));
        self.mark = None;
        self.column =
            (times.start.saturating_sub(self.times().start) / self.column_length()) as u16;
        let thread = Some(context.profile().threads[thread as usize].clone());
        Reply::Select(Box::new(Selection {
            thread,
            times: Some(times),
            ..context.selection.clone()
        }))
    }

    /// The stall that is selected, with its rank.
    fn selected_stall(&self, context: &Context) -> Option<(usize, &MarkedStall)> {
        let rank = self.stall_rank?;
        let stall = self.stalls.as_ref()?.get(rank)?;
        (context.selection.times.as_ref() == Some(&stall.times)).then_some((rank, stall))
    }

    fn toggle_thread(&self, context: &Context) -> Reply {
        let selection = &context.selection;
        let is_new = |thread: &&Thread| selection.thread.is_none() || !selection.has_thread(thread);
        let thread = self.thread(self.cursor.index, context).filter(is_new).cloned();
        Reply::Select(Box::new(Selection { thread, ..selection.clone() }))
    }
}

impl Screen for Timeline {
    fn title(&self) -> &'static str {
        "Timeline"
    }

    fn hints(&self, context: &Context) -> Vec<Hint> {
        if self.mark.is_some() {
            return vec![("←→", "extend the range"), ("Enter", "select it"), ("Esc", "cancel")];
        }
        let mut hints =
            vec![("Enter", "this thread"), ("v", "start a range"), ("←→", "move in time")];
        if self.stalls.as_ref().is_some_and(|stalls| !stalls.is_empty()) {
            hints.insert(1, (">", "next stall"));
        }
        match (&self.zoom, &context.selection.times) {
            (Some(_), _) => hints.push(("Esc", "zoom out")),
            (None, Some(_)) => hints.push(("+", "zoom in")),
            (None, None) => {}
        }
        hints
    }

    fn refresh(&mut self, context: &Context) {
        let profile = &context.subject.profile;
        let is_same_profile =
            self.profile.as_ref().is_some_and(|known| Arc::ptr_eq(known, profile));
        if !is_same_profile {
            self.tracks = profile.tracks();
            self.tracks.sort_by_key(|track| profile.is_idle(track.threads.start));
            self.span = profile.time_span();
            self.origin = profile.start_time();
            self.profile = Some(profile.clone());
            self.overview = Overview::default();
        }
        if self.selected_stall(context).is_none() || !is_same_profile {
            self.stalls = None;
        }
        self.hottest = Vec::new();
        self.hottest_pane = Deferred::Waiting;
    }

    fn act(&mut self, action: Action, context: &Context) -> Reply {
        let last = self.strip.width.saturating_sub(1);
        if let Action::Click(place) = action
            && self.strip.contains(place)
        {
            self.column = self.column_at(place);
            self.mark = None;
            self.pressed = Some(self.column);
            self.cursor.follow(action, self.tracks.len());
            return Reply::Done;
        }
        let Some(action) = self.cursor.follow(action, self.tracks.len()) else {
            return Reply::Done;
        };
        match action {
            Action::Left => self.column = self.column.saturating_sub(1),
            Action::Right => self.column = (self.column + 1).min(last),
            Action::Drag(place) if self.pressed.is_some() => {
                self.mark = self.pressed;
                self.column = self.column_at(place);
            }
            Action::Release if self.pressed.take().is_some() && self.mark.is_some() => {
                return self.select_marked(context);
            }
            Action::Mark | Action::Open if self.mark.is_some() => {
                return self.select_marked(context);
            }
            Action::NextStall | Action::PreviousStall => return self.go_to_stall(action, context),
            Action::Mark => self.mark = Some(self.column),
            Action::Back if self.mark.is_some() => self.mark = None,
            Action::Back if self.zoom.is_some() => self.zoom = None,
            Action::Toggle if self.zoom == context.selection.times => self.zoom = None,
            Action::Toggle => self.zoom.clone_from(&context.selection.times),
            Action::Open | Action::Thread => return self.toggle_thread(context),
            other => return Reply::Pass(other),
        }
        Reply::Done
    }

    fn draw(&mut self, area: Rect, buffer: &mut Buffer, context: &Context) {
        if self.hottest_pane.advance(context) {
            self.stalls.get_or_insert_with(|| stalls::longest(context));
            self.hottest = context.view.functions();
            self.hottest
                .sort_by_key(|(_, totals)| Reverse((totals.own.weight, totals.total.weight)));
        }
        self.draw_all(area, buffer, context);
    }

    fn redraws_after(&self) -> Option<Duration> {
        self.hottest_pane.redraws_after()
    }

    fn status(&self, width: u16, context: &Context) -> Line<'static> {
        let Some(Thread { comm, pid, tid, .. }) = self.thread(self.cursor.index, context) else {
            return Line::default();
        };
        let since_start = |time: u64| Unit::Nanoseconds.amount(time.saturating_sub(self.origin));
        if let Some((rank, stall)) = self.selected_stall(context) {
            let place = format!(
                "stall {} · {comm} {tid} · at {}",
                rank + 1,
                since_start(stall.times.start)
            );
            return function_status(&stall.description, place, width, context);
        }
        let time = match self.marked_times() {
            Some(times) => format!("{} to {}", since_start(times.start), since_start(times.end)),
            None => format!("at {}", since_start(self.time_at(self.column))),
        };
        let (pid, tid) = (*pid as i32, *tid as i32);
        function_status(comm, format!("pid {pid} · tid {tid} · {time}"), width, context)
    }
}
