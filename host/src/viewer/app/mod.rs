//! The viewer's state, and what each action does to it. It knows no terminal.

mod draw;
mod filters;

use super::context::{Context, FunctionName, Subject};
use super::keys::{Action, PatternFilter, action_of};
use super::screens::{self, ANNOTATE, Deferred, FUNCTIONS, Reply, Screen, TIMELINE};
use super::selection::Selection;
use super::widgets::{Edit, Pager, Prompt};
use ratatui::crossterm::event::KeyEvent;
use ratatui::layout::Rect;
use std::time::Duration;

pub struct App {
    context: Context,
    screens: Vec<Box<dyn Screen>>,
    /// By screen: whether it has yet to see the context's view. Only the current one is refreshed.
    is_stale: Vec<bool>,
    /// Whether that view has yet to follow the selection.
    is_view_stale: bool,
    /// The function that the annotation has yet to show.
    opened: Option<FunctionName>,
    /// In a large profile, a key is answered on screen before those catch up.
    deferred: Deferred,
    current: usize,
    /// The screen that led to the annotation.
    annotated_from: usize,
    tab_places: Vec<Rect>,
    /// The earlier selections, for undoing.
    history: Vec<Selection>,
    /// The line that is being typed, and the filter that it is for. Without a filter, it is a search.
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
            is_view_stale: false,
            opened: None,
            deferred: Deferred::Filled,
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
        self.follow_subject();
    }

    pub fn say(&mut self, message: impl Into<String>) {
        self.message = Some(message.into());
    }

    pub fn redraws_after(&self) -> Option<Duration> {
        self.deferred.redraws_after().or_else(|| self.screens[self.current].redraws_after())
    }

    fn select_again(&mut self) {
        self.is_view_stale = true;
        self.is_stale.fill(true);
    }

    /// Even the bars cannot be drawn from the view of another subject.
    fn follow_subject(&mut self) {
        self.select_again();
        self.refresh_view();
    }

    fn refresh_view(&mut self) {
        if std::mem::take(&mut self.is_view_stale) {
            self.context.select_again();
        }
    }

    /// Call it after each input.
    fn defer_if_stale(&mut self) {
        self.deferred =
            if self.is_stale[self.current] { Deferred::Waiting } else { Deferred::Filled };
    }

    fn screen(&mut self) -> (&mut dyn Screen, &Context) {
        self.refresh_view();
        let screen = &mut *self.screens[self.current];
        let is_stale = std::mem::take(&mut self.is_stale[self.current]);
        if let Some(function) = self.opened.take() {
            screen.open(function, &self.context);
        } else if is_stale {
            screen.refresh(&self.context);
        }
        (screen, &self.context)
    }

    /// Returns the action if the terminal has to carry it out: quitting, suspending or redrawing.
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
                self.add_filter(filter, if text.is_empty() { &placeholder } else { &text });
                self.defer_if_stale();
            }
            _ => {}
        }
        None
    }

    /// Returns the action if the terminal has to carry it out: quitting, suspending or redrawing.
    pub fn act(&mut self, action: Action) -> Option<Action> {
        if action != Action::Release {
            self.message = None;
        }
        if matches!(action, Action::Suspend | Action::Redraw) {
            return Some(action);
        }
        if let Some(pager) = &mut self.help {
            // Any key that does not scroll the help closes it.
            if pager.follow(action).is_some() {
                self.help = None;
            }
            return None;
        }
        let (screen, context) = self.screen();
        match screen.act(action, context) {
            Reply::Done => {}
            Reply::Stale => self.is_stale[self.current] = true,
            Reply::Pass(Action::Quit) => return Some(Action::Quit),
            Reply::Pass(action) => self.act_on_any_screen(action),
            Reply::Select(selection) => self.select(*selection),
            Reply::Say(message) => self.say(message),
        }
        self.defer_if_stale();
        None
    }

    fn act_on_any_screen(&mut self, action: Action) {
        let count = self.screens.len();
        let selected = self.screens[self.current].selected_function();
        let name =
            selected.map(|function| &self.context.profile().functions[function as usize].name);
        let exact_pattern =
            name.map(|name| format!("^{}$", regex::escape(name))).unwrap_or_default();
        match action {
            Action::Screen(index) if index < count => self.current = index,
            Action::NextScreen => self.current = (self.current + 1) % count,
            Action::PreviousScreen => self.current = (self.current + count - 1) % count,
            Action::Click(place) => {
                if let Some(tab) = self.tab_places.iter().position(|tab| tab.contains(place)) {
                    self.current = tab;
                }
            }
            Action::Annotate if self.current != ANNOTATE => {
                let Some(function) = selected else { return self.say("select a function first") };
                self.annotated_from = std::mem::replace(&mut self.current, ANNOTATE);
                self.opened = Some(FunctionName::of(self.context.profile(), function));
                self.is_stale[ANNOTATE] = true;
            }
            Action::Back if self.context.search.is_some() && self.current != ANNOTATE => {
                self.context.search = None;
            }
            Action::Back if self.current == ANNOTATE => self.current = self.annotated_from,
            Action::Search => self.prompt = Some((Prompt::default(), None)),
            Action::SearchSelected => {
                self.context.search_for(&exact_pattern);
                self.report_search();
            }
            Action::Filter(filter) => {
                let placeholder = match &self.context.search {
                    Some(search) => search.text.clone(),
                    None => exact_pattern,
                };
                self.prompt = Some((Prompt { placeholder, ..Prompt::default() }, Some(filter)));
            }
            Action::Thread if self.context.selection.thread.is_none() => {
                self.current = TIMELINE;
                self.say("choose a thread, and press Enter");
            }
            Action::NextStall | Action::PreviousStall if self.current != TIMELINE => {
                self.current = TIMELINE;
                self.act(action);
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
                    self.follow_subject();
                }
            }
            Action::Help => self.help = Some(Pager::default()),
            _ => self.toggle_filter(action, selected),
        }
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
}
