//! Deciding which code counts as one function.
//!
//! Functions of one name in modules of one label are one, so that builds and machines can be
//! merged. They are kept apart if they were declared in different files.

use crate::profile::names::PathEnds;
use crate::profile::{FrameKind, Function, IndexSet, Module};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use hashbrown::HashTable;
use std::hash::BuildHasher;
use std::sync::Arc;

/// A function as one module has it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Instance {
    pub name: Arc<str>,
    pub module: u32,
    /// Where it was declared, if it may have namesakes.
    pub file: Option<Arc<str>>,
    /// The line there, if one file may have several functions of its name; else 0.
    pub line: u32,
    pub kind: FrameKind,
}

#[derive(Clone, Default)]
pub struct Functions {
    instances: IndexSet<Instance>,
}

impl Functions {
    pub fn reserve(&mut self, count: usize) {
        self.instances.reserve(count);
    }

    /// Returns the instance's number.
    pub fn add(&mut self, instance: Instance) -> u32 {
        self.instances.insert_full(instance).0 as u32
    }

    pub fn name_of(&self, instance: u32) -> &str {
        &self.instances[instance as usize].name
    }

    /// The functions, and the function of each instance.
    pub fn merge(self, modules: &[Module]) -> (Vec<Function>, Vec<u32>) {
        let first_of_name = self.first_of_each_name(modules);
        let mut by_name = Vec::from_iter(0..self.instances.len());
        by_name.sort_by_key(|&number| first_of_name[number]);
        let mut functions = Vec::with_capacity(self.instances.len());
        let mut by_instance = vec![0; self.instances.len()];
        let mut by_place = HashMap::default();
        for numbers in by_name.chunk_by(|&a, &b| first_of_name[a] == first_of_name[b]) {
            let instances = || numbers.iter().map(|&number| &self.instances[number]);
            let needs_places = numbers.len() > 1 && has_namesakes(instances());
            let places = if needs_places { short_places(instances()) } else { Vec::new() };
            let mut places = places.into_iter();
            // Clearing takes time in proportion to a map's capacity, so the map is kept small.
            by_place.clear();
            by_place.shrink_to(8);
            for (&number, Instance { name, module, kind, .. }) in numbers.iter().zip(instances()) {
                let place = places.next().flatten();
                let function = by_place.entry(place).or_insert_with_key(|file| {
                    let (name, file) = (name.clone(), file.clone());
                    functions.push(Function { name, module: *module, file, kind: *kind });
                    functions.len() as u32 - 1
                });
                by_instance[number] = *function;
            }
        }
        (functions, by_instance)
    }

    /// For each instance, the first that has its name and its module's label. The table holds only
    /// numbers, since a JIT compiler can make a million functions.
    fn first_of_each_name(&self, modules: &[Module]) -> Vec<u32> {
        let key = |&number: &u32| {
            let Instance { name, module, .. } = &self.instances[number as usize];
            (&**name, &*modules[*module as usize].label)
        };
        let hash = |number: &u32| FixedState::default().hash_one(key(number));
        let mut firsts = HashTable::with_capacity(self.instances.len());
        let first = |number: u32| {
            let entry = firsts.entry(hash(&number), |other| key(other) == key(&number), hash);
            *entry.or_insert(number).get()
        };
        (0..self.instances.len() as u32).map(first).collect()
    }
}

/// Whether some instances of one name were declared in different places. Two builds may have one
/// file under different paths, so native code is compared only within a module.
fn has_namesakes<'a>(mut instances: impl Iterator<Item = &'a Instance>) -> bool {
    let mut first_places = HashMap::default();
    instances.any(|Instance { module, file, line, kind, .. }| {
        let is_native = !matches!(kind, FrameKind::Jit | FrameKind::Interpreted);
        let Some(file) = file else { return false };
        let scope = is_native.then_some(*module);
        let first_place = first_places.entry(scope).or_insert((file, line));
        *first_place != (file, line)
    })
}

/// As much of each one's path as tells it from the others, and its line if that is needed too.
fn short_places<'a>(
    instances: impl Iterator<Item = &'a Instance> + Clone,
) -> Vec<Option<Arc<str>>> {
    let files = PathEnds::new(instances.clone().filter_map(|instance| instance.file.as_deref()));
    // By file, the line of its instances if they all have the same.
    let mut only_lines = HashMap::default();
    for Instance { file, line, .. } in instances.clone() {
        let only = only_lines.entry(file).or_insert(Some(line));
        if *only != Some(line) {
            *only = None;
        }
    }
    let place = |instance: &Instance| {
        let file = files.of(instance.file.as_deref()?);
        Some(match only_lines[&instance.file] {
            Some(_) => file.into(),
            None => format!("{file}:{}", instance.line).into(),
        })
    };
    instances.map(place).collect()
}
