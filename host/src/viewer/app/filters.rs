//! The actions that change which part of the profile is shown.

use super::App;
use crate::profile::Pattern;
use crate::viewer::keys::{Action, PatternFilter};
use crate::viewer::selection::Selection;

impl App {
    pub(super) fn toggle_filter(&mut self, action: Action, selected: Option<u32>) {
        let (mut selection, profile) = (self.context.selection.clone(), self.context.profile());
        let filter = &mut selection.filter;
        match (action, selected) {
            (Action::OwnCode, _) if filter.own_code.is_some() => filter.own_code = None,
            (Action::OwnCode, _) => filter.own_code = Some(selection.own_code.clone()),
            (Action::Recursion, _) => filter.collapses_recursion = !filter.collapses_recursion,
            (Action::Wakers, _) if profile.wakers.is_empty() && !filter.shows_wakers => {
                return self
                    .say("no wait has a waker; `xunwind record --wall` records them as root");
            }
            (Action::Wakers, _) => filter.shows_wakers = !filter.shows_wakers,
            (Action::IdleThreads, _) => selection.hides_idle = !selection.hides_idle,
            (Action::Module, _) if !filter.dsos.is_empty() => filter.dsos.clear(),
            (Action::Module, Some(function)) => {
                filter.dsos.push(profile.module_label_of(function).into());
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

    pub(super) fn select(&mut self, selection: Selection) {
        if self.context.baseline.is_some()
            && (selection.thread.is_some() || selection.times.is_some())
        {
            return self
                .say("two recordings share no thread or time; --comms and --time select in both");
        }
        self.history.push(std::mem::replace(&mut self.context.selection, selection));
        self.select_again();
    }

    pub(super) fn add_filter(&mut self, kind: PatternFilter, text: &str) {
        if text.is_empty() {
            return;
        }
        match Pattern::new(text) {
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

    pub(super) fn change_event(&mut self, action: Action) {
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
}
