//! The hottest functions, and the callers and callees of the selected one.

use super::deferred::{Deferred, PLACEHOLDER};
use super::{Hint, Reply, Screen, next_match};
use crate::profile::{Side, Totals};
use crate::viewer::context::{Context, FunctionName};
use crate::viewer::keys::Action;
use crate::viewer::widgets::{
    self, Columns, Cursor, figure, function_status, names_apart, take_bottom, take_left, take_top,
};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use std::cmp::Reverse;
use std::time::Duration;

/// From this width on, the callers and callees are beside the functions, rather than under them.
const WIDE_SCREEN: u16 = 150;

/// The indices of the three panes.
const FUNCTIONS: usize = 0;
const CALLERS: usize = 1;
const CALLEES: usize = 2;

#[derive(Default)]
pub struct Functions {
    /// Every function of the view, before the search narrows the list.
    all: Vec<(u32, Totals)>,
    searched: Option<String>,
    panes: [Pane; 3],
    /// The pane that keys go to.
    active: usize,
    by_total: bool,
    /// The function whose callers and callees are listed.
    centre: Option<u32>,
    neighbours: Deferred,
    /// The row that the user has chosen. Until then, the cursor stays on the hottest.
    chosen: Option<FunctionName>,
}

#[derive(Default)]
struct Pane {
    rows: Vec<(u32, Totals)>,
    cursor: Cursor,
}

impl Pane {
    fn selected(&self) -> Option<(u32, Totals)> {
        self.rows.get(self.cursor.index).copied()
    }
}

impl Functions {
    /// As in perf, a search leaves only the matching rows.
    fn list(&mut self, context: &Context) {
        self.searched = context.search.as_ref().map(|search| search.text.clone());
        let chosen = self.chosen.as_ref().and_then(|name| name.find(context.profile()));
        let Pane { rows, cursor } = &mut self.panes[FUNCTIONS];
        *rows = self.all.clone();
        rows.retain(|&(function, _)| {
            context.search.is_none()
                || context.is_found(function)
                || (Some(function) == chosen && self.active != FUNCTIONS)
        });
        rows.sort_by_key(|(_, Totals { own, total, height })| {
            if self.by_total {
                Reverse((total.weight, u64::from(*height)))
            } else {
                Reverse((own.weight, total.weight))
            }
        });
        let index = rows.iter().position(|&(function, _)| Some(function) == chosen);
        cursor.jump_to(index.unwrap_or(0), usize::from(cursor.area().height / 2));
    }

    fn list_neighbours(&mut self, context: &Context) {
        let centre = self.panes[FUNCTIONS].selected().map(|(function, _)| function);
        if self.centre != centre {
            self.centre = centre;
            self.neighbours = Deferred::Waiting;
        }
        if self.neighbours == Deferred::Filled && centre.is_some() {
            return;
        }
        let is_filled_now = self.neighbours.advance(context);
        let centre = centre.filter(|_| is_filled_now);
        for (pane, side) in [(CALLERS, Side::Callers), (CALLEES, Side::Callees)] {
            let rows = &mut self.panes[pane].rows;
            *rows =
                centre.map(|centre| context.view.neighbours(&[centre], side)).unwrap_or_default();
            rows.sort_by_key(|(_, totals)| Reverse(totals.total.weight));
            if self.active != pane {
                self.panes[pane].cursor = Cursor::default();
            }
        }
    }

    fn draw_neighbours(
        &mut self,
        index: usize,
        title: &str,
        mut area: Rect,
        buffer: &mut Buffer,
        context: &Context,
    ) {
        let (theme, Pane { rows, cursor }) = (context.theme, &mut self.panes[index]);
        let style = if self.active == index { theme.accent() } else { theme.faint() };
        widgets::rule(Span::styled(title, style), take_top(&mut area, 1), theme, buffer);
        if rows.is_empty() {
            let text = if self.neighbours == Deferred::Filled { "   none" } else { PLACEHOLDER };
            Line::styled(text, theme.faint()).render(area, buffer);
        }
        let places = cursor.lay_out(area, rows.len());
        let functions = places.iter().map(|&(row, _)| rows[row].0);
        let names = names_apart(functions, area.width.saturating_sub(10).into(), context);
        for ((row, place), name) in places.into_iter().zip(names) {
            let share = [figure(context.percent(rows[row].1.total.weight), theme), Span::raw("  ")];
            Line::from_iter(share.into_iter().chain(name)).render(place, buffer);
        }
        if self.active == index {
            cursor.draw_selection(rows.len(), theme, buffer);
        }
        cursor.draw_scroll_bar(rows.len(), theme, buffer);
    }
}

impl Screen for Functions {
    fn title(&self) -> &'static str {
        "Functions"
    }

    fn hints(&self, _: &Context) -> Vec<Hint> {
        let open =
            if self.active == FUNCTIONS { ("Enter", "annotate") } else { ("Enter", "go to it") };
        let order = if self.by_total { ("s", "by self") } else { ("s", "by total") };
        vec![
            open,
            ("←→", "callers, callees"),
            order,
            ("/", "search"),
            ("o", "own code"),
            ("F", "focus"),
            ("d", "module"),
        ]
    }

    fn refresh(&mut self, context: &Context) {
        self.all = context.view.functions();
        self.centre = None;
        self.neighbours = Deferred::Filled;
        self.list(context);
    }

    fn act(&mut self, action: Action, context: &Context) -> Reply {
        if let Action::Click(place) = action {
            let clicked = self.panes.iter().position(|pane| pane.cursor.area().contains(place));
            self.active = clicked.unwrap_or(self.active);
        }
        let Pane { rows, cursor } = &mut self.panes[self.active];
        match cursor.follow(action, rows.len()) {
            None => {}
            Some(Action::NextMatch | Action::PreviousMatch) if context.search.is_some() => {
                let found = next_match(action, cursor.index, rows.len(), |row| {
                    context.is_found(rows[row].0)
                });
                cursor.jump_to(found.unwrap_or(cursor.index), 0);
            }
            Some(Action::Right) => self.active = (self.active + 1) % self.panes.len(),
            Some(Action::Left) => {
                self.active = (self.active + self.panes.len() - 1) % self.panes.len();
            }
            Some(Action::Back) if self.active != FUNCTIONS => self.active = FUNCTIONS,
            Some(Action::Open) if self.active == FUNCTIONS => return Reply::Pass(Action::Annotate),
            Some(Action::Open) => {
                let Some(function) = self.selected_function() else { return Reply::Done };
                self.chosen = Some(FunctionName::of(context.profile(), function));
                self.list(context);
                self.panes[self.active].cursor.index = 0;
            }
            Some(Action::Arrange) => {
                self.by_total = !self.by_total;
                self.chosen = None;
                self.list(context);
                return Reply::Done;
            }
            Some(other) => return Reply::Pass(other),
        }
        self.chosen = self.panes[FUNCTIONS]
            .selected()
            .map(|(function, _)| FunctionName::of(context.profile(), function));
        Reply::Done
    }

    fn draw(&mut self, mut area: Rect, buffer: &mut Buffer, context: &Context) {
        if self.searched.as_ref() != context.search.as_ref().map(|search| &search.text) {
            // A new search starts at its hottest match. An ended one keeps the user's place.
            if context.search.is_some() {
                self.chosen = None;
            }
            self.list(context);
        }
        self.list_neighbours(context);
        let (callers, callees) = if area.width >= WIDE_SCREEN {
            let mut side = area;
            area = take_left(&mut side, area.width * 3 / 5);
            take_left(&mut side, 1);
            (take_top(&mut side, area.height / 2), side)
        } else {
            let height = area.height / 3;
            let mut bottom = take_bottom(&mut area, height);
            let left = take_left(&mut bottom, area.width / 2);
            take_left(&mut bottom, 1);
            (left, bottom)
        };
        self.draw_neighbours(CALLERS, "Callers", callers, buffer, context);
        self.draw_neighbours(CALLEES, "Callees", callees, buffer, context);

        let (columns, theme) = (Columns::new(area.width), context.theme);
        let order = if self.by_total {
            [theme.faint(), theme.accent()]
        } else {
            [theme.accent(), theme.faint()]
        };
        columns.heading(order, "Function", context).render(take_top(&mut area, 1), buffer);
        let Pane { rows, cursor } = &mut self.panes[FUNCTIONS];
        let first =
            rows.first().map(|(_, totals)| if self.by_total { totals.total } else { totals.own });
        let columns = columns.scaled_to(first, context);
        if rows.is_empty() {
            widgets::notice("No function matches", area, theme, buffer);
        }
        let places = cursor.lay_out(area, rows.len()).into_iter();
        columns.draw_functions(
            &Vec::from_iter(places.map(|(row, place)| (rows[row], place))),
            buffer,
            context,
        );
        cursor.draw_selection(rows.len(), theme, buffer);
        cursor.draw_scroll_bar(rows.len(), theme, buffer);
    }

    fn status(&self, width: u16, context: &Context) -> Line<'static> {
        let Some((function, totals)) = self.panes[self.active].selected() else {
            return Line::default();
        };

        let function = &context.profile().functions[function as usize];
        let module = &context.profile().module_of(function).label;
        let facts = format!("{module} · {}", context.view.measure.unit.amount(totals.total.weight));
        function_status(&function.label(), facts, width, context)
    }

    fn redraws_after(&self) -> Option<Duration> {
        self.neighbours.redraws_after()
    }

    fn selected_function(&self) -> Option<u32> {
        self.panes[self.active].selected().map(|(function, _)| function)
    }
}
