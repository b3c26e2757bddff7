//! Deciding which code counts as one function.
//!
//! Functions of one name in modules of one label are one, so that builds and machines can be
//! merged. They are kept apart if they were declared in different files.

use crate::profile::names::PathEnds;
use crate::profile::{FrameKind, Function, IndexMap, IndexSet, Module};
use foldhash::HashMap;
use std::sync::Arc;

/// A function as one module has it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Instance {
    pub name: Arc<str>,
    pub module: u32,
    /// Where it was declared, if it may have namesakes.
    pub file: Option<Arc<str>>,
    pub kind: FrameKind,
}

#[derive(Clone, Default)]
pub struct Functions {
    instances: IndexSet<Instance>,
}

impl Functions {
    /// Returns the instance's number.
    pub fn add(&mut self, instance: Instance) -> u32 {
        self.instances.insert_full(instance).0 as u32
    }

    /// The functions, and the function of each instance.
    pub fn merge(self, modules: &[Module]) -> (Vec<Function>, Vec<u32>) {
        let mut by_name = IndexMap::<_, Vec<usize>>::default();
        for (number, Instance { name, module, .. }) in self.instances.iter().enumerate() {
            by_name.entry((&**name, &*modules[*module as usize].label)).or_default().push(number);
        }
        let (mut functions, mut by_instance) = (Vec::new(), vec![0; self.instances.len()]);
        let mut by_file = HashMap::default();
        for numbers in by_name.into_values() {
            let instances = || numbers.iter().map(|&number| &self.instances[number]);
            let files = (numbers.len() > 1 && has_namesakes(instances())).then(|| {
                PathEnds::new(instances().filter_map(|instance| instance.file.as_deref()))
            });
            by_file.clear();
            for (&number, Instance { name, module, file, kind }) in numbers.iter().zip(instances())
            {
                let file = files.as_ref().zip(file.as_deref()).map(|(files, file)| files.of(file));
                by_instance[number] = *by_file.entry(file).or_insert_with(|| {
                    let (name, file) = (name.clone(), file.map(Into::into));
                    functions.push(Function { name, module: *module, file, kind: *kind });
                    functions.len() as u32 - 1
                });
            }
        }
        (functions, by_instance)
    }
}

/// Two builds may have one file under different paths, so native code is compared within a module.
fn has_namesakes<'a>(instances: impl Iterator<Item = &'a Instance>) -> bool {
    let mut first_files = HashMap::default();
    instances.into_iter().any(|Instance { module, file, kind, .. }| {
        let is_native = !matches!(kind, FrameKind::Jit | FrameKind::Interpreted);
        let Some(file) = file else { return false };
        *first_files.entry(is_native.then_some(*module)).or_insert(file) != file
    })
}
