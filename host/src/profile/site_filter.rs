//! The filters on stacks and frames, for samples that are taken one by one and not summed into a profile.

use super::filter::{FrameFilter, Marks};
use xunwind_engine::engine::Engine;
use xunwind_engine::symbols::{Scope, Symbolized};
use xunwind_engine::unwind::{CallStack, SiteId};
use xunwind_model::memo::DenseMemo;

pub struct SiteFilter<'a> {
    engine: &'a Engine,
    filter: &'a FrameFilter,
    /// By site.
    marks: DenseMemo<Marks>,
}

impl<'a> SiteFilter<'a> {
    /// `None` if the filter passes everything.
    pub fn new(engine: &'a Engine, filter: &'a FrameFilter) -> Option<Self> {
        let is_needed = filter.drops_stacks() || filter.hides_frames();
        is_needed.then(|| Self { engine, filter, marks: DenseMemo::default() })
    }

    pub fn admits(&self, stack: &CallStack) -> bool {
        let mut marks = stack.frames.iter().map(|frame| {
            *self.marks.get(frame.site, || {
                let site = self.engine.symbolize(frame.site);
                let scopes = site.inlined.iter().chain([&site.function]);
                scopes.map(|scope| self.marks_of(frame.site, scope)).collect()
            })
        });
        let sampled = marks.next().unwrap_or_default();
        self.filter.admits(sampled, sampled | marks.collect())
    }

    fn marks_of(&self, site: SiteId, scope: &Scope) -> Marks {
        let (filter, module) = (self.filter, self.engine.module_of(site));
        filter.marks_of_function(scope.name.as_deref().unwrap_or("[unknown]"))
            | filter.marks_of_module(&module.name, module.short_name())
            | scope.line.iter().map(|line| filter.marks_of_path(&line.file)).collect()
    }
}

/// The scopes of a site that are shown, innermost first, each with whether it is inlined.
pub fn shown_scopes<'a>(
    filter: Option<&'a SiteFilter<'_>>,
    site: SiteId,
    symbolized: &'a Symbolized,
) -> impl Iterator<Item = (&'a Scope, bool)> {
    let inlined = symbolized.inlined.iter().map(|scope| (scope, true));
    inlined.chain([(&symbolized.function, false)]).filter(move |(scope, _)| {
        filter.is_none_or(|sites| sites.filter.shows(sites.marks_of(site, scope)))
    })
}
