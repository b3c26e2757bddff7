//! The viewer's state, and what each action does to it. It knows no terminal.

use super::context::{Context, Subject};
use super::keys::{Action, PatternFilter, action_of};
use super::screens::{self, ANNOTATE, FUNCTIONS, Reply, Screen, TIMELINE};
use super::selection::Selection;
use super::widgets::{self, Edit, Pager, Prompt, take_bottom, take_top};
use super::{bars, help};
use crate::profile::Pattern;
use crate::text::printable;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyEvent;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::Widget;

pub struct App {
    context: Context,
    screens: Vec<Box<dyn Screen>>,
    /// By screen: whether it has yet to see the context's view. Only the current one is refreshed.
    is_stale: Vec<bool>,
    current: usize,
    /// The screen that led to the annotation.
    annotated_from: usize,
    tab_places: Vec<Rect>,
    /// The earlier selections, for undoing.
    history: Vec<Selection>,
    /// With the filter that it asks for; without one it is the search.
    prompt: Option<(Prompt, Option<PatternFilter>)>,
    help: Option<Pager>,
    /// Replaces the status line until the next key.
    message: Option<String>,
    pub liveness: Liveness,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Liveness {
    Recorded,
    Live,
    Frozen,
    /// What was being recorded has ended.
    Ended,
}

impl App {
    pub fn new(context: Context, liveness: Liveness) -> Self {
        let screens = screens::all(&context);
        let warning = context.subject.warnings.first().filter(|_| liveness == Liveness::Recorded);
        Self {
            message: warning.map(|warning| format!("! {warning}")),
            is_stale: vec![true; screens.len()],
            current: 0,
            annotated_from: FUNCTIONS,
            tab_places: Vec::new(),
            history: Vec::new(),
            prompt: None,
            help: None,
            context,
            screens,
            liveness,
        }
    }

    /// Shows a later state of a live profile.
    pub fn update(&mut self, subject: Subject) {
        self.context.subject = subject;
        self.select_again();
    }

    pub fn say(&mut self, message: impl Into<String>) {
        self.message = Some(message.into());
    }

    pub fn redraws_after(&self) -> Option<std::time::Duration> {
        self.screens[self.current].redraws_after()
    }

    fn select_again(&mut self) {
        self.context.select_again();
        self.is_stale.fill(true);
    }

    fn screen(&mut self) -> (&mut dyn Screen, &Context) {
        let screen = &mut *self.screens[self.current];
        if std::mem::take(&mut self.is_stale[self.current]) {
            screen.refresh(&self.context);
        }
        (screen, &self.context)
    }

    /// Returns the action if it is one for the terminal.
    pub fn press(&mut self, key: KeyEvent) -> Option<Action> {
        self.message = None;
        let Some((prompt, filter)) = &mut self.prompt else { return self.act(action_of(key)?) };
        let (edit, filter) = (prompt.edit(key), *filter);
        let (text, placeholder) = (prompt.text.clone(), prompt.placeholder.clone());
        if !matches!(edit, Edit::Changed) {
            self.prompt = None;
        }
        match (edit, filter) {
            (Edit::Changed, None) => self.context.search_for(&text),
            (Edit::Accepted, None) => self.report_search(),
            (Edit::Cancelled, None) => self.context.search = None,
            (Edit::Accepted, Some(filter)) => {
                self.add_filter(filter, if text.is_empty() { &placeholder } else { &text })
            }
            _ => {}
        }
        None
    }

    /// Returns the action if it is one for the terminal.
    pub fn act(&mut self, action: Action) -> Option<Action> {
        if action != Action::Release {
            self.message = None;
        }
        if matches!(action, Action::Suspend | Action::Redraw) {
            return Some(action);
        }
        if let Some(pager) = &mut self.help {
            self.help = pager.follow(action).is_none().then(|| std::mem::take(pager));
            return None;
        }
        let (screen, context) = self.screen();
        match screen.act(action, context) {
            Reply::Done => {}
            Reply::Pass(Action::Quit) => return Some(Action::Quit),
            Reply::Pass(action) => self.act_on_any_screen(action),
            Reply::Select(selection) => self.select(*selection),
            Reply::Say(message) => self.say(message),
        }
        None
    }

    fn act_on_any_screen(&mut self, action: Action) {
        let (count, selected) =
            (self.screens.len(), self.screens[self.current].selected_function());
        let name =
            selected.map(|function| &self.context.profile().functions[function as usize].name);
        let exact_pattern =
            name.map(|name| format!("^{}$", regex::escape(name))).unwrap_or_default();
        match action {
            Action::Screen(index) if index < count => self.current = index,
            Action::NextScreen => self.current = (self.current + 1) % count,
            Action::PreviousScreen => self.current = (self.current + count - 1) % count,
            Action::Click(place) => {
                self.current = self
                    .tab_places
                    .iter()
                    .position(|tab| tab.contains(place))
                    .unwrap_or(self.current);
            }
            Action::Annotate if self.current != ANNOTATE => {
                let Some(function) = selected else { return self.say("select a function first") };
                self.annotated_from = std::mem::replace(&mut self.current, ANNOTATE);
                self.screens[ANNOTATE].open(function, &self.context);
                self.is_stale[ANNOTATE] = false;
            }
            Action::Back if self.context.search.is_some() && self.current != ANNOTATE => {
                self.context.search = None
            }
            Action::Back if self.current == ANNOTATE => self.current = self.annotated_from,
            Action::Search => self.prompt = Some((Prompt::default(), None)),
            Action::SearchSelected => {
                self.context.search_for(&exact_pattern);
                self.report_search();
            }
            Action::Filter(filter) => {
                let placeholder = self
                    .context
                    .search
                    .as_ref()
                    .map_or(exact_pattern, |search| search.text.clone());
                self.prompt = Some((Prompt { placeholder, ..Prompt::default() }, Some(filter)));
            }
            Action::Thread if self.context.selection.thread.is_none() => {
                self.current = TIMELINE;
                self.say("choose a thread, and press Enter");
            }
            Action::Tab | Action::BackTab => self.change_event(action),
            Action::Undo | Action::Back => {
                if let Some(earlier) = self.history.pop() {
                    self.context.selection =
                        Selection { event: self.context.selection.event.take(), ..earlier };
                    self.select_again();
                }
            }
            Action::Freeze if self.liveness == Liveness::Live => self.liveness = Liveness::Frozen,
            Action::Freeze if self.liveness == Liveness::Frozen => self.liveness = Liveness::Live,
            Action::Swap => {
                if let Some(old) = &mut self.context.baseline {
                    std::mem::swap(old, &mut self.context.subject);
                    self.select_again();
                }
            }
            Action::Help => self.help = Some(Pager::default()),
            _ => self.toggle_filter(action, selected),
        }
    }

    fn toggle_filter(&mut self, action: Action, selected: Option<u32>) {
        let (mut selection, profile) = (self.context.selection.clone(), self.context.profile());
        let filter = &mut selection.filter;
        match (action, selected) {
            (Action::OwnCode, _) => {
                filter.own_code = filter.own_code.take().xor(Some(selection.own_code.clone()))
            }
            (Action::Recursion, _) => filter.collapses_recursion ^= true,
            (Action::Module, _) if !filter.dsos.is_empty() => filter.dsos.clear(),
            (Action::Module, Some(function)) => {
                filter.dsos.push(
                    profile.module_of(&profile.functions[function as usize]).label.to_string(),
                );
            }
            (Action::Thread, _) => selection.thread = None,
            (Action::Reset, _) => {
                selection = selection.without_filters();
                self.context.search = None;
            }
            _ => return,
        }
        self.select(selection);
    }

    fn select(&mut self, selection: Selection) {
        if self.context.baseline.is_some()
            && (selection.thread.is_some() || selection.times.is_some())
        {
            return self
                .say("two recordings share no thread or time; --comms and --time select in both");
        }
        self.history.push(std::mem::replace(&mut self.context.selection, selection));
        self.select_again();
    }

    fn add_filter(&mut self, kind: PatternFilter, text: &str) {
        match Pattern::new(text) {
            _ if text.is_empty() => {}
            Ok(pattern) => {
                let mut selection = self.context.selection.clone();
                selection.patterns(kind).push(pattern);
                self.context.search = None;
                self.select(selection);
            }
            Err(error) => {
                let cause =
                    error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                self.say(format!("not a regular expression: {cause}"));
            }
        }
    }

    fn change_event(&mut self, action: Action) {
        let measures = self.context.profile().measures();
        if measures.len() < 2 {
            return self.say("there is only one event; 1 to 7 choose a tab");
        }
        let current = measures.iter().position(|measure| *measure == self.context.view.measure);
        let step = if action == Action::Tab { 1 } else { measures.len() - 1 };
        let next = current.map_or(0, |current| (current + step) % measures.len());
        self.context.selection.event = Some(measures[next].name.clone());
        self.select_again();
    }

    fn report_search(&mut self) {
        let Some(search) = &self.context.search else { return };
        if self.current == ANNOTATE {
            self.act(Action::NextMatch);
            return;
        }
        let share =
            self.context.percent(self.context.view.totals_of(&search.functions).total.weight);
        self.say(match search.functions.len() {
            0 => "no function matches".into(),
            1 => format!("1 function matches, with {share:.1}% of the weight; n goes to it"),
            count => format!(
                "{count} functions match, with {share:.1}% of the weight; n goes to the next"
            ),
        });
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        let (mut area, theme) = (buffer.area, self.context.theme);
        let state = match self.liveness {
            Liveness::Recorded => None,
            Liveness::Live => Some("● live"),
            Liveness::Frozen => Some("frozen"),
            Liveness::Ended => Some("ended"),
        };
        bars::title(state, take_top(&mut area, 1), buffer, &self.context);
        self.tab_places =
            bars::tabs(&self.screens, self.current, take_top(&mut area, 1), buffer, &self.context);
        let (hint_row, status_row) = (take_bottom(&mut area, 1), take_bottom(&mut area, 1));
        if let Some(filters) = bars::filters(area.width, &self.context) {
            filters.render(take_top(&mut area, 1), buffer);
        }

        let is_waiting =
            self.liveness == Liveness::Live && self.context.profile().stacks.is_empty();
        let needs_samples = self.current < TIMELINE;
        let (screen, context) = self.screen();
        match context.view.total.samples {
            0 if is_waiting => {
                widgets::notice("Waiting for the first samples", area, theme, buffer)
            }
            0 if needs_samples && !context.profile().stacks.is_empty() => {
                widgets::notice(
                    "No samples pass the filters: u undoes the last, r removes all",
                    area,
                    theme,
                    buffer,
                );
            }
            0 if needs_samples => widgets::notice("There are no samples", area, theme, buffer),
            _ => screen.draw(area, buffer, context),
        }
        let (mut status, mut hints) = (screen.status(area.width, context), screen.hints(context));
        if let Some(message) = &self.message {
            let message =
                Line::styled(format!(" {}", printable(message.as_bytes())), theme.warning());
            status = widgets::clipped(message.spans, area.width).style(theme.warning());
        }
        let extra = [
            (self.context.profile().measures().len() > 1 && self.current != ANNOTATE)
                .then_some(("Tab", "event")),
            (!self.history.is_empty()).then_some(("u", "undo")),
            matches!(self.liveness, Liveness::Live | Liveness::Frozen).then_some(("z", "freeze")),
            self.context.baseline.as_ref().map(|_| ("x", "swap")),
        ];
        hints.splice(hints.len().min(2)..hints.len().min(2), extra.into_iter().flatten());
        if let Some((prompt, filter)) = &self.prompt {
            status = prompt.line(filter.map_or("search", PatternFilter::name), area.width, theme);
            hints = vec![("Enter", "apply"), ("Esc", "cancel"), ("", "a regular expression")];
        }
        buffer.set_style(status_row, theme.title_bar());
        status.render(status_row, buffer);
        bars::hints(&hints, hint_row, theme, buffer);
        if let Some(pager) = &mut self.help {
            help::draw(pager, buffer.area, theme, buffer);
        }
    }
}
