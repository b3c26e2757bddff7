//! What a live unwinder has worked out. It outlives processes, so it is dropped when it has grown.

use super::Stack;
use super::stack::Locations;
use crate::images::{Images, Locator, Machine};
use crate::pipeline::Settings;
use crate::plugins::Plugins;
use crate::processes::{ModuleKind, Processes};
use crate::symbols::Symbolizer;
use crate::unwind::{Sites, Unwinder, Walker};
use crate::warnings::Warnings;
use std::sync::Arc;

/// About 200 MiB, which is reached only by generated code that keeps moving.
const MAX_SITES: usize = 1 << 19;
/// So many modules may come after a renewal, and as many again as it kept.
const MAX_NEW_MODULES: usize = 256;
const MAX_OUTDATED_BYTES: u64 = 32 << 20;

/// What stays the same for the life of an unwinder.
pub struct Setup {
    pub e_machine: u16,
    pub big_endian: bool,
    pub settings: Settings,
    pub plugins: Arc<Plugins>,
    pub warnings: Arc<Warnings>,
}

pub struct Knowledge {
    pub unwinder: Unwinder,
    pub walker: Walker,
    symbolizer: Symbolizer,
    locations: Locations,
    /// How many modules there may be before it is renewed.
    module_limit: usize,
    /// Of the perf maps that have since been read again.
    pub outdated_bytes: u64,
}

impl Knowledge {
    pub fn new(setup: &Setup, processes: &mut Processes) -> Self {
        let Setup { e_machine, big_endian, settings, plugins, warnings } = setup;
        let mut machine = Machine::undeclared(plugins.clone(), warnings.clone());
        machine.e_machine = Some(*e_machine);
        let locator =
            Locator::for_recording(settings.paths.clone(), Default::default(), warnings.clone());
        let unwinder = Unwinder {
            images: Images::new(machine, locator.into(), processes.modules.list.clone()),
            sites: Sites::new(processes.modules.unknown(), *big_endian),
            max_depth: settings.max_depth,
        };
        let symbolizer = Symbolizer::new(settings.symbols, warnings.clone());
        let (walker, locations) = Default::default();
        let module_limit = 2 * processes.modules.list.count() + MAX_NEW_MODULES;
        Self { unwinder, walker, symbolizer, locations, module_limit, outdated_bytes: 0 }
    }

    /// Keeps only the files that are still mapped: what is at their paths now may be others.
    pub fn renew_if_large(&mut self, setup: &Setup, processes: &mut Processes) {
        let Unwinder { images, sites, .. } = &self.unwinder;
        if images.modules.count() <= self.module_limit
            && sites.count() <= MAX_SITES
            && self.outdated_bytes <= MAX_OUTDATED_BYTES
        {
            return;
        }
        let heirs = processes.drop_unmapped_modules();
        let renewed = Self::new(setup, processes);
        for (&old, heir) in &heirs {
            let file = images.binary(&images.modules[old as usize]).map(|it| it.file.clone());
            renewed.unwinder.images.provide(heir, file.map_err(Clone::clone));
        }
        *self = renewed;
    }

    /// Whether the last stack has a frame that only a perf map can name.
    pub fn has_generated_frame(&self) -> bool {
        let kind = |site| &self.unwinder.sites.get(site).module.kind;
        self.walker
            .stack
            .frames
            .iter()
            .any(|it| matches!(kind(it.site), ModuleKind::Generated { .. }))
    }

    pub fn last_stack(&mut self) -> Stack {
        self.locations.stack(&self.walker.stack, &self.unwinder, &self.symbolizer)
    }
}
