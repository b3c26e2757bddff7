//! What all screens show: a profile, the part of it that the user has selected, and the search.

use super::selection::Selection;
use super::theme::Theme;
use crate::outputs::annotate::Annotator;
use crate::profile::diff::Comparison;
use crate::profile::{Function, Pattern, Profile, View, percent};
use anyhow::Result;
use std::sync::Arc;

/// Returns what `xunwind doctor` prints. It reads the recordings again.
pub type Diagnose = Arc<dyn Fn() -> Result<String> + Send + Sync>;

/// A profile, with all that is needed to look into it.
pub struct Subject {
    pub name: String,
    /// With source lines and its timeline.
    pub profile: Arc<Profile>,
    pub annotator: Annotator,
    pub warnings: Vec<String>,
    /// `None` for a recording that cannot be read twice.
    pub diagnose: Option<Diagnose>,
}

pub struct Context {
    pub subject: Subject,
    /// What the subject is compared with.
    pub baseline: Option<Subject>,
    pub selection: Selection,
    pub view: Arc<View>,
    pub comparison: Option<Comparison>,
    pub search: Option<Search>,
    pub theme: Theme,
}

pub struct Search {
    pub text: String,
    /// The functions that match, sorted by number.
    pub functions: Vec<u32>,
}

/// Names a function in any profile. A live profile numbers them anew with each update.
#[derive(Clone, PartialEq)]
pub struct FunctionName {
    pub name: Arc<str>,
    file: Option<Arc<str>>,
    module: Arc<str>,
}

impl FunctionName {
    pub fn of(profile: &Profile, function: u32) -> Self {
        let function @ Function { name, file, .. } = &profile.functions[function as usize];
        let module = profile.module_of(function).label.clone();
        Self { name: name.clone(), file: file.clone(), module }
    }

    pub fn find(&self, profile: &Profile) -> Option<u32> {
        let namesakes = (0..).zip(&profile.functions).filter(|(_, other)| other.name == self.name);
        namesakes.map(|(index, _)| index).find(|&index| Self::of(profile, index) == *self)
    }
}

impl Context {
    pub fn new(
        subject: Subject,
        baseline: Option<Subject>,
        selection: Selection,
        theme: Theme,
    ) -> Self {
        let (view, comparison) = views(&subject, baseline.as_ref(), &selection);
        Self { subject, baseline, selection, view, comparison, search: None, theme }
    }

    /// Call it when the subject or the selection has changed.
    pub fn select_again(&mut self) {
        (self.view, self.comparison) =
            views(&self.subject, self.baseline.as_ref(), &self.selection);
        let text = self.search.take().map(|search| search.text);
        self.search_for(&text.unwrap_or_default());
    }

    pub fn profile(&self) -> &Profile {
        &self.subject.profile
    }

    pub fn percent(&self, weight: u64) -> f64 {
        percent(weight, self.view.total.weight)
    }

    /// A text without capitals matches in any case, and one that is no regular expression matches
    /// as it stands.
    pub fn search_for(&mut self, text: &str) {
        self.search = None;
        if text.is_empty() {
            return;
        }
        let flags = if text.chars().any(char::is_uppercase) { "" } else { "(?i)" };
        let compile = |text: &str| Pattern::new(&format!("{flags}{text}"));
        let pattern = compile(text).or_else(|_| compile(&regex::escape(text)));
        let Ok(pattern) = pattern else { return };
        let all = (0..).zip(&self.profile().functions);
        let found = all.filter(|(_, function)| pattern.is_match(&function.name));
        let functions = found.map(|(index, _)| index).collect();
        self.search = Some(Search { text: text.into(), functions });
    }

    pub fn is_found(&self, function: u32) -> bool {
        self.search.as_ref().is_some_and(|search| search.functions.binary_search(&function).is_ok())
    }
}

fn views(
    subject: &Subject,
    baseline: Option<&Subject>,
    selection: &Selection,
) -> (Arc<View>, Option<Comparison>) {
    let view_of = |subject: &Subject, selection: &Selection| {
        View::new(&subject.profile, &selection.query(&subject.profile))
    };
    let view = view_of(subject, selection);
    let same_event = Selection { event: Some(view.measure.name.clone()), ..selection.clone() };
    let comparison = baseline.map(|old| Comparison::new(&view_of(old, &same_event).into(), &view));
    (Arc::new(view), comparison)
}
