//! One function's source and instructions.

use super::{Hint, Reply, Screen, next_match};
use crate::outputs::annotate::rows::{Layout, PercentType, Role, Row};
use crate::outputs::annotate::{Annotation, Branch, BranchKind, Instruction};
use crate::viewer::context::{Context, FunctionName};
use crate::viewer::keys::Action;
use crate::viewer::theme::Theme;
use crate::viewer::widgets::{self, Cursor, figure, function_status, take_bottom, take_top};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Widget;
use std::cmp::Reverse;

const MAX_LISTINGS: usize = 12;
const NOTES_SHOWN: usize = 2;

#[derive(Default)]
pub struct Annotate {
    name: Option<FunctionName>,
    shown: Option<Shown>,
    layout: Layout,
    percent_type: PercentType,
    rows: Vec<Row>,
    cursor: Cursor,
    /// The branches that were followed: each one's function and address.
    history: Vec<(FunctionName, u64)>,
}

struct Shown {
    /// Its number in the current profile.
    function: u32,
    annotation: Annotation,
}

impl Annotate {
    fn show(&mut self, name: FunctionName, context: &Context) {
        self.shown = name.find(context.profile()).map(|function| {
            let annotation =
                context.subject.annotator.annotate(&context.view, function, MAX_LISTINGS);
            Shown { function, annotation }
        });
        self.name = Some(name);
        self.lay_out();
    }

    /// Makes the rows, and selects the hottest.
    fn lay_out(&mut self) {
        self.rows = match &self.shown {
            Some(shown) => shown.annotation.rows(self.layout),
            None => Vec::new(),
        };
        self.select(self.by_weight().first().copied().or(Some(0)));
    }

    fn select(&mut self, row: Option<usize>) {
        if let Some(row) = row {
            self.cursor.jump_to(row, usize::from(self.cursor.area().height / 2).max(8));
        }
    }

    /// The rows that have weight, the heaviest first.
    fn by_weight(&self) -> Vec<usize> {
        let mut rows: Vec<_> =
            (0..self.rows.len()).filter(|&row| self.rows[row].weights.total() > 0).collect();
        rows.sort_by_key(|&row| Reverse(self.rows[row].weights.total()));
        rows
    }

    fn instruction_at(&self, row: usize) -> Option<&Instruction> {
        let (listing, index) = self.rows.get(row)?.instruction?;
        Some(&self.shown.as_ref()?.annotation.listings[listing].instructions[index])
    }

    fn row_of(&self, address: u64) -> Option<usize> {
        (0..self.rows.len())
            .find(|&row| self.instruction_at(row).is_some_and(|found| found.address == address))
    }

    /// The row that the selected jump goes to.
    fn jump_target(&self) -> Option<usize> {
        let branch = self.instruction_at(self.cursor.index)?.branch.as_ref()?;
        if branch.kind != BranchKind::Jump {
            return None;
        }
        self.row_of(branch.target?)
    }

    /// Goes to the target of the selected branch. `None` if the row has none.
    fn follow(&mut self, context: &Context) -> Option<Reply> {
        let instruction = self.instruction_at(self.cursor.index)?;
        let origin = (self.name.clone()?, instruction.address);
        let Branch { functions, .. } = instruction.branch.as_ref()?;
        if let Some(row) = self.jump_target() {
            self.select(Some(row));
        } else {
            let (callee, profile) = (functions.first()?, context.profile());
            let Some(function) = profile
                .functions
                .iter()
                .position(|function| *function.name == **callee || function.label() == *callee)
            else {
                return Some(Reply::Say(format!("no samples in {callee}")));
            };
            self.show(FunctionName::of(profile, function as u32), context);
        }
        self.history.push(origin);
        Some(Reply::Done)
    }

    fn step_by_weight(&mut self, action: Action) {
        let rows = self.by_weight();
        let rank = rows
            .iter()
            .position(|&row| row == self.cursor.index)
            .filter(|_| action != Action::Hottest);
        let direction =
            if action == Action::BackTab { Action::PreviousMatch } else { Action::NextMatch };
        let next = rank.and_then(|rank| next_match(direction, rank, rows.len(), |_| true));
        self.select(rows.get(next.unwrap_or(0)).copied());
    }

    fn is_found(&self, row: usize, context: &Context) -> bool {
        let has = |text: &str| self.rows[row].pieces.iter().any(|(piece, _)| piece.contains(text));
        context.search.as_ref().is_some_and(|search| has(&search.text))
    }

    /// The part of the selected jump's arrow that is in this row.
    fn arrow(&self, row: usize, target: Option<usize>) -> &'static str {
        let Some(target) = target else { return "  " };
        let source = self.cursor.index;
        let jumps_down = source < target;
        if row == source && row == target {
            " ↺"
        } else if row == source {
            if jumps_down { "╭─" } else { "╰─" }
        } else if row == target {
            if jumps_down { "╰▶" } else { "╭▶" }
        } else if (source.min(target)..source.max(target)).contains(&row) {
            "│ "
        } else {
            "  "
        }
    }
}

fn style_of(role: Role, theme: Theme) -> Style {
    match role {
        Role::Code => Style::new(),
        Role::Heading => Style::new().bold(),
        Role::Faint => theme.faint(),
        Role::Source => theme.source(),
        Role::Target => theme.target(),
        Role::Field => theme.field(),
    }
}

impl Screen for Annotate {
    fn title(&self) -> &'static str {
        "Annotate"
    }

    fn hints(&self, _: &Context) -> Vec<Hint> {
        let layout = match self.layout {
            Layout::Mixed => "source only",
            Layout::Source => "code only",
            Layout::Assembly => "both",
        };
        vec![
            ("Tab", "next hottest"),
            ("Enter", "follow"),
            ("Esc", "back"),
            ("s", layout),
            ("p", "percent"),
            ("H", "hottest"),
            ("/", "search"),
        ]
    }

    fn refresh(&mut self, context: &Context) {
        let Some(name) = self.name.clone() else { return };
        let (cursor, had_rows) = (self.cursor, !self.rows.is_empty());
        self.show(name, context);
        if had_rows {
            self.cursor = cursor;
        }
    }

    fn open(&mut self, function: FunctionName, context: &Context) {
        self.history.clear();
        self.show(function, context);
    }

    fn act(&mut self, action: Action, context: &Context) -> Reply {
        let Some(action) = self.cursor.follow(action, self.rows.len()) else { return Reply::Done };
        match action {
            Action::Hottest | Action::Tab | Action::BackTab => self.step_by_weight(action),
            Action::Open | Action::Right => return self.follow(context).unwrap_or(Reply::Done),
            Action::Back | Action::Left => {
                let Some((name, address)) = self.history.pop() else {
                    return Reply::Pass(Action::Back);
                };
                if self.name.as_ref() != Some(&name) {
                    self.show(name, context);
                }
                self.select(self.row_of(address));
            }
            Action::Arrange => {
                self.layout = match self.layout {
                    Layout::Mixed => Layout::Source,
                    Layout::Source => Layout::Assembly,
                    Layout::Assembly => Layout::Mixed,
                };
                self.lay_out();
            }
            Action::PercentType if self.percent_type == PercentType::Local => {
                self.percent_type = PercentType::Global;
            }
            Action::PercentType => self.percent_type = PercentType::Local,
            Action::NextMatch | Action::PreviousMatch if context.search.is_some() => {
                let is_found = |row| self.is_found(row, context);
                let found = next_match(action, self.cursor.index, self.rows.len(), is_found);
                if found.is_none() {
                    return Reply::Say("no row has that text".into());
                }
                self.select(found);
            }
            other => return Reply::Pass(other),
        }
        Reply::Done
    }

    fn draw(&mut self, mut area: Rect, buffer: &mut Buffer, context: &Context) {
        if self.name.is_none()
            && let Some(hottest) = context.view.hottest_real_function()
        {
            self.open(FunctionName::of(context.profile(), hottest), context);
        }
        let theme = context.theme;
        let Some(Shown { annotation, .. }) = self.shown.as_ref().filter(|_| !self.rows.is_empty())
        else {
            return widgets::notice(
                "The function has no samples in this selection",
                area,
                theme,
                buffer,
            );
        };
        let whole = if self.percent_type == PercentType::Local { "function" } else { "profile" };
        let heading = format!("   Self Callees    as shares of the {whole}");
        Line::styled(heading, theme.faint()).render(take_top(&mut area, 1), buffer);
        for note in annotation.notes.iter().take(NOTES_SHOWN).rev() {
            // The end of a note says what is wrong, and its start is mostly a path.
            let text = widgets::end_of(note, usize::from(area.width).saturating_sub(3));
            Line::styled(format!(" ! {text}"), theme.warning())
                .render(take_bottom(&mut area, 1), buffer);
        }
        let target = self.jump_target();
        for (index, place) in self.cursor.lay_out(area, self.rows.len()) {
            let row @ Row { weights, pieces, .. } = &self.rows[index];
            let share =
                |weight| figure(annotation.percent_in(row, weight, self.percent_type), theme);
            let arrow = Span::styled(self.arrow(index, target), theme.accent());
            let figures =
                [share(weights.own), Span::raw(" "), share(weights.callees), Span::raw(" "), arrow];
            let found = if self.is_found(index, context) { theme.found() } else { Style::new() };
            let text = pieces
                .iter()
                .map(|(text, role)| Span::styled(text, style_of(*role, theme).patch(found)));
            widgets::clipped(figures.into_iter().chain(text), place.width).render(place, buffer);
        }
        self.cursor.draw_selection(self.rows.len(), theme, buffer);
        self.cursor.draw_scroll_bar(self.rows.len(), theme, buffer);
    }

    fn status(&self, width: u16, context: &Context) -> Line<'static> {
        let Some(Shown { annotation, .. }) = &self.shown else { return Line::default() };
        let field =
            self.instruction_at(self.cursor.index).and_then(|selected| selected.field.clone());
        let facts = field.unwrap_or_else(|| {
            context.describe_weights(annotation.weights.own, annotation.weights.total())
        });
        function_status(&annotation.function, facts, width, context)
    }

    fn selected_function(&self) -> Option<u32> {
        self.shown.as_ref().map(|shown| shown.function)
    }
}
