//! Perf maps that grow while their processes run. Each version of one is another module.

use super::process::ProcessKey;
use super::{Mapping, Module, ModuleKind, Modules, Processes};
use foldhash::HashMap;
use std::sync::Arc;

impl Processes {
    /// Gives a process's anonymous code the latest versions of its own map and of those that it has
    /// inherited. `version_of` has that of a pid's map, if there is one. Returns whether any is new.
    pub fn update_perf_maps(&mut self, pid: u32, version_of: impl Fn(u32) -> Option<u64>) -> bool {
        let Some(process) = self.processes.get(&pid) else { return false };
        // The pid of an ancestor that has ended may be another process's by now.
        let current_version = |ProcessKey { pid, start_time }| {
            let is_running = self.processes.get(&pid)?.start_time == start_time;
            if is_running { version_of(pid) } else { None }
        };
        let own = ProcessKey { pid, start_time: process.start_time };
        let mut latest = HashMap::default();
        let mut changed = Vec::new();
        for mapping in process.space.mappings() {
            let ModuleKind::Anonymous { pid: owner, start_time, .. } = mapping.module.kind else {
                continue;
            };
            let module = latest.entry(mapping.module.id).or_insert_with(|| {
                let module = updated(&mut self.modules, &mapping.module, &current_version);
                // A child may have begun a map of its own since its fork.
                let is_inherited = ProcessKey { pid: owner, start_time } != own;
                match current_version(own).filter(|_| is_inherited) {
                    Some(version) => self.modules.jit_code(own, Some(module.id), version),
                    None => module,
                }
            });
            if module.id != mapping.module.id {
                changed.push(Mapping { module: module.clone(), ..mapping.clone() });
            }
        }
        let has_changed = !changed.is_empty();
        if let Some(process) = self.processes.get_mut(&pid) {
            for mapping in changed {
                Arc::make_mut(&mut process.space).insert(mapping);
            }
        }
        has_changed
    }
}

/// The module for the latest versions of a module's map and of its ancestors' maps. One whose map
/// has gone stays as it is, and so keeps the names that were read.
fn updated(
    modules: &mut Modules,
    module: &Arc<Module>,
    version_of: &impl Fn(ProcessKey) -> Option<u64>,
) -> Arc<Module> {
    let ModuleKind::Anonymous { pid, start_time, parent } = module.kind else {
        return module.clone();
    };
    let parent = parent.and_then(|id| modules.list.get(id as usize).cloned());
    let parent = parent.map(|parent| updated(modules, &parent, version_of).id);
    let owner = ProcessKey { pid, start_time };
    let version = version_of(owner).unwrap_or(module.part.version);
    modules.jit_code(owner, parent, version)
}
