//! The code that is mapped in one address space.

use super::tree::{Mapping, MappingTree};
use crate::images::module::{Module, ModuleId};
use crate::runtimes::jit::JitRuntime;
use crate::runtimes::jit_runtime_in;
use foldhash::HashMap;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;
use xunwind_model::address::ProcessAddress;

/// Samples keep the space that they were taken in, so each change works on a copy.
#[derive(Clone, Default)]
pub struct AddressSpace {
    mappings: MappingTree,
    /// The functions from jitdumps. They lie over the mappings, and outlast changes of protection.
    jitdump_functions: MappingTree,
    version: u64,
    jit_runtimes: Vec<&'static JitRuntime>,
    /// The first file that was mapped: the executable, unless records were lost.
    pub program: Option<Arc<Module>>,
}

impl AddressSpace {
    /// Spaces of one version have the same mappings.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }

    #[inline]
    pub fn find(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.jitdump_functions.find(address).or_else(|| self.mappings.find(address))
    }

    /// The mapping that holds `address`, or else the nearest below it.
    pub fn last_starting_by(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.mappings.last_starting_by(address)
    }

    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.mappings.iter()
    }

    /// The parts of mappings that lie in a range.
    pub fn within(&self, range: &Range<ProcessAddress>) -> impl Iterator<Item = Mapping> {
        self.mappings.within(range)
    }

    /// The JIT compilers that have been mapped.
    pub fn jit_runtimes(&self) -> &[&'static JitRuntime] {
        &self.jit_runtimes
    }

    pub fn is_program(&self, module: &Module) -> bool {
        self.program.as_ref().is_some_and(|program| program.id == module.id)
    }

    /// Maps over whatever was there.
    pub fn insert(&mut self, mapping: Mapping) {
        self.bump_version();
        if !mapping.module.is_jit
            && let Some(runtime) = jit_runtime_in(mapping.module.short_name())
            && self.jit_runtimes.iter().all(|known| known.name != runtime.name)
        {
            self.jit_runtimes.push(runtime);
        }
        self.mappings.insert(mapping);
    }

    pub fn remove(&mut self, hole: &Range<ProcessAddress>) {
        self.bump_version();
        self.mappings.remove(hole);
    }

    pub fn jitdump_functions_mut(&mut self) -> &mut MappingTree {
        self.bump_version();
        &mut self.jitdump_functions
    }

    /// A copy whose modules are replaced by those that have their ids in `modules`. It has none of
    /// the functions from jitdumps.
    pub(super) fn with_modules(&self, modules: &HashMap<ModuleId, Arc<Module>>) -> Self {
        let mut space = Self {
            program: self.program.as_ref().map(|program| modules[&program.id].clone()),
            ..Self::default()
        };
        for mapping in self.mappings() {
            let module = modules[&mapping.module.id].clone();
            space.insert(Mapping { module, ..mapping.clone() });
        }
        space
    }

    /// Gives it a version that no other space has had, since caches tell spaces apart by that alone.
    fn bump_version(&mut self) {
        static VERSIONS: Mutex<u64> = Mutex::new(0);
        let mut latest = VERSIONS.lock();
        *latest += 1;
        self.version = *latest;
    }
}
