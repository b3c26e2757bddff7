//! The event, threads, times and filters that the user has chosen.

use super::keys::PatternFilter;
use crate::profile::{
    FrameFilter, IdleThreads, Measure, OwnCode, Pattern, Profile, Query, Thread, Unit, counts_same,
};
use std::ops::Range;

/// Unlike a query, it holds no index into a profile, so it outlasts the updates of a live one.
#[derive(Clone, Default)]
pub struct Selection {
    /// The name of a measure.
    pub event: Option<String>,
    /// The thread is selected under every name that it has had.
    pub thread: Option<Thread>,
    pub times: Option<Range<u64>>,
    /// Whether the threads that only idled are left out, unless one of them is selected.
    pub hides_idle: bool,
    pub filter: FrameFilter,
    /// What counts as the user's own code, whether or not the filter leaves out the rest.
    pub own_code: OwnCode,
}

impl Selection {
    /// What the flags ask for.
    pub fn new(query: Query, own_code: OwnCode) -> Self {
        let event = query.measure.map(|measure| measure.name);
        Self { event, filter: query.filter, own_code, ..Self::default() }
    }

    pub fn query(&self, profile: &Profile) -> Query {
        let threads = (0..).zip(&profile.threads).filter(|(_, thread)| self.has_thread(thread));
        Query {
            measure: self.event.as_ref().map(|event| measure_named(profile, event)),
            threads: self.thread.is_some().then(|| threads.map(|(index, _)| index).collect()),
            idle: if self.leaves_out_idle() {
                IdleThreads::Excluded
            } else {
                IdleThreads::Included
            },
            times: self.times.clone(),
            filter: self.filter.clone(),
        }
    }

    pub fn leaves_out_idle(&self) -> bool {
        self.hides_idle && self.thread.is_none()
    }

    pub fn has_thread(&self, thread: &Thread) -> bool {
        self.thread.as_ref().is_none_or(|chosen| chosen.is_same_thread(thread))
    }

    pub fn patterns(&mut self, kind: PatternFilter) -> &mut Vec<Pattern> {
        match kind {
            PatternFilter::Focus => &mut self.filter.focus,
            PatternFilter::Ignore => &mut self.filter.ignore,
            PatternFilter::Hide => &mut self.filter.hide,
            PatternFilter::Show => &mut self.filter.show,
        }
    }

    /// The same event, with nothing left out.
    pub fn without_filters(&self) -> Self {
        let FrameFilter { shows_interpreter, shows_scheduler, .. } = self.filter;
        let filter = FrameFilter { shows_interpreter, shows_scheduler, ..FrameFilter::default() };
        Self { thread: None, times: None, filter, ..self.clone() }
    }

    /// A few words for each filter.
    pub fn describe(&self, profile: &Profile) -> Vec<String> {
        let FrameFilter { focus, ignore, hide, show, dsos, symbols, own_code, .. } = &self.filter;
        let mut words = Vec::new();
        if let Some(thread) = &self.thread {
            words.push(format!("thread {} {}", thread.comm, thread.tid));
        }
        if let Some(times) = &self.times {
            let start = profile.start_time();
            let since_start = |time: u64| Unit::Nanoseconds.amount(time.saturating_sub(start));
            words.push(format!("{} to {}", since_start(times.start), since_start(times.end)));
        }
        for (name, patterns) in
            [("focus", focus), ("ignore", ignore), ("hide", hide), ("show", show)]
        {
            words.extend(patterns.iter().map(|pattern| format!("{name} {pattern}")));
        }
        words.extend(dsos.iter().map(|module| format!("module {module}")));
        words.extend(symbols.iter().map(|symbol| format!("symbol {symbol}")));
        match own_code {
            Some(OwnCode::Matching(parts)) => words.push(format!("own code {}", parts.join(" "))),
            Some(_) => words.push("own code".into()),
            None => {}
        }
        if self.filter.shows_wakers {
            words.push("wakers".into());
        }
        let measure = self.query(profile).measure.unwrap_or_else(|| profile.default_measure());
        if self.leaves_out_idle() && profile.has_waits_in(&measure) {
            match profile.idle_thread_count() {
                0 => {}
                1 => words.push("without 1 idle thread (T)".into()),
                count => words.push(format!("without {count} idle threads (T)")),
            }
        }
        if self.filter.collapses_recursion {
            words.push("no recursion".into());
        }
        words.iter().map(|text| xunwind_model::text::printable(text.as_bytes()).into()).collect()
    }
}

/// The measure of that name. If the profile has no such event, it is a measure without samples.
fn measure_named(profile: &Profile, name: &str) -> Measure {
    let measures = profile.measures();
    let exact = measures.iter().find(|measure| measure.name == name);
    let alike = || measures.iter().find(|measure| counts_same(&measure.name, name));
    exact
        .or_else(alike)
        .cloned()
        .unwrap_or_else(|| Measure { name: name.into(), ..Measure::default() })
}
