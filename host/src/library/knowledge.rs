//! What a live unwinder has worked out. It outlives processes, so it is dropped when it has grown.

use super::Stack;
use super::stack::Locations;
use crate::engine::{Engine, Settings};
use crate::plugins::Plugins;
use crate::processes::{ModuleKind, Processes};
use crate::sources::Description;
use crate::unwind::Walker;
use anyhow::Result;
use std::sync::Arc;

/// About 200 MiB, which is reached only by generated code that keeps moving.
const MAX_SITES: usize = 1 << 19;
/// So many modules may come after a renewal, and as many again as it kept.
const MAX_NEW_MODULES: usize = 256;
const MAX_OUTDATED_BYTES: u64 = 32 << 20;

/// What stays the same for the life of an unwinder.
pub struct Setup {
    pub description: Description,
    pub settings: Settings,
    pub plugins: Arc<Plugins>,
}

pub struct Knowledge {
    pub engine: Engine,
    pub walker: Walker,
    locations: Locations,
    /// How many modules there may be before it is renewed.
    module_limit: usize,
    /// Of the perf maps that have since been read again.
    pub outdated_bytes: u64,
}

impl Knowledge {
    pub fn new(setup: &Setup, processes: &mut Processes) -> Result<Self> {
        let Setup { description, settings, plugins } = setup;
        let engine = Engine::new(description.clone(), processes, plugins.clone(), settings)?;
        let (walker, locations) = Default::default();
        let module_limit = 2 * processes.modules.list.count() + MAX_NEW_MODULES;
        Ok(Self { engine, walker, locations, module_limit, outdated_bytes: 0 })
    }

    /// Keeps only the files that are still mapped: what is at their paths now may be others.
    pub fn renew_if_large(&mut self, setup: &Setup, processes: &mut Processes) {
        let images = &self.engine.images;
        if images.modules.count() <= self.module_limit
            && self.engine.site_count() <= MAX_SITES
            && self.outdated_bytes <= MAX_OUTDATED_BYTES
        {
            return;
        }
        let heirs = processes.drop_unmapped_modules();
        let Ok(renewed) = Self::new(setup, processes) else { return };
        for (&old, heir) in &heirs {
            let file = images.binary(&images.modules[old as usize]).map(|it| it.file.clone());
            renewed.engine.images.provide(heir, file.map_err(Clone::clone));
        }
        *self = renewed;
    }

    /// Whether the last stack has a frame that only a perf map can name.
    pub fn has_generated_frame(&self) -> bool {
        let kind = |site| &self.engine.module_of(site).kind;
        self.walker
            .stack
            .frames
            .iter()
            .any(|it| matches!(kind(it.site), ModuleKind::Generated { .. }))
    }

    pub fn last_stack(&mut self) -> Stack {
        self.locations.stack(&self.walker.stack, &self.engine)
    }
}
