//! Keeping what was read from an overwritten binary out of the stacks.
//!
//! A site's rules are worked out when it is first seen, so those from before the change stay good.

use foldhash::{HashMap, HashSet};
use xunwind_engine::engine::{Engine, Live};
use xunwind_engine::images::Binary;
use xunwind_engine::processes::{Module, ModuleKind};
use xunwind_engine::unwind::{CallStack, Frame, Origin, SiteId};
use xunwind_model::stop::Stop;

/// Whether the module's file has changed since it was opened. Ask after reading from it.
pub fn has_changed(engine: &Engine, module: &Module) -> bool {
    module.kind == ModuleKind::File
        && engine.images().is_open(module)
        && engine.images().binary(module).is_ok_and(Binary::has_changed)
}

#[derive(Default)]
pub struct ChangedBinaries {
    checked_sites: usize,
    /// The sites whose rules may have come from the new contents.
    late_sites: HashSet<SiteId>,
    shortened: CallStack,
}

impl ChangedBinaries {
    /// The last sample's stack, up to the first frame whose caller may have come from a changed file.
    /// Call it after each sample.
    pub fn reliable_stack<'a>(&'a mut self, live: &'a Live) -> &'a CallStack {
        let (engine, stack) = (live.engine(), live.stack());
        // Each answer takes a system call.
        let mut answers = HashMap::default();
        let mut is_in_changed_file = |site: SiteId| {
            let module = engine.module_of(site);
            *answers.entry(module.id).or_insert_with(|| has_changed(engine, module))
        };
        let new_sites = self.checked_sites as SiteId..engine.site_count() as SiteId;
        self.late_sites.extend(new_sites.filter(|&site| is_in_changed_file(site)));
        self.checked_sites = engine.site_count();

        let frames = stack.user_frames();
        let ends_stack = |(index, frame): (usize, &Frame)| match frames.get(index + 1) {
            Some(caller) if caller.origin == Origin::Recorded => false,
            _ if self.late_sites.contains(&frame.site) => true,
            // Without CFI, the code of both is read only when it is needed.
            Some(caller) if caller.origin != Origin::Cfi => {
                is_in_changed_file(frame.site) || is_in_changed_file(caller.site)
            }
            _ => false,
        };
        let Some(last) = frames.iter().enumerate().position(ends_stack) else { return stack };
        self.shortened.clone_from(stack);
        self.shortened.frames.truncate(stack.kernel_depth + last + 1);
        (self.shortened.stop, self.shortened.wanted_dump_size) = (Stop::BinaryMissing, None);
        &self.shortened
    }
}
