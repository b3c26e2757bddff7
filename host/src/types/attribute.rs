//! Attributes a recording's samples to types and fields, module by module.

use super::collect::Key;
use super::module::{Resolved, Resolver, Sampled};
use super::{Access, Charge, Reason, Selection, TypeName};
use rayon::prelude::*;
use std::collections::{BTreeMap, BTreeSet};
use xunwind_debuginfo::dwarf::types::{Precision, TypeLayout};
use xunwind_engine::engine::Engine;
use xunwind_engine::processes::ModuleId;

/// How many binaries a warning names.
const MAX_NAMED: usize = 5;

pub struct Attribution<'a> {
    engine: &'a Engine,
    selection: &'a Selection,
    modules: BTreeMap<ModuleId, Resolved>,
    pub layouts: BTreeMap<TypeName, TypeLayout>,
}

impl<'a> Attribution<'a> {
    pub fn new(
        engine: &'a Engine,
        keys: impl Iterator<Item = (Key, Charge)>,
        selection: &'a Selection,
    ) -> Self {
        let mut sampled: BTreeMap<ModuleId, Sampled> = BTreeMap::new();
        for (key, charge) in keys {
            if let Some(site) = key.site {
                let module = sampled.entry(engine.module_of(site).id).or_default();
                module.instructions.insert((engine.offset_of(site), charge));
            }
            if let Some((module, address)) = key.data {
                sampled.entry(module).or_default().data.insert(address);
            }
        }
        let resolve = |(id, sampled): (ModuleId, Sampled)| {
            let module = &engine.images().modules[id as usize];
            (id, Resolver::new(engine, module, selection).resolve(&sampled))
        };
        let mut modules: BTreeMap<_, _> = sampled.into_par_iter().map(resolve).collect();
        warn_of_problems(engine, &modules);
        let layouts =
            modules.values_mut().flat_map(|module| std::mem::take(&mut module.layouts)).collect();
        Self { engine, selection, modules, layouts }
    }

    /// What the samples of a key accessed, if they are selected. A data address that names a single
    /// member is believed over the instruction.
    pub fn access(&self, key: &Key, charge: Charge) -> Option<Access> {
        let mut access = match key.site {
            Some(site) => {
                let module = &self.modules[&self.engine.module_of(site).id];
                module.instructions.get(&(self.engine.offset_of(site), charge))?.clone()
            }
            None if self.selection.function.is_some() => return None,
            None if key.unsampled.is_some() => {
                Access::unresolved(&"[unsampled]".into(), 0, Reason::Unsampled)
            }
            None => Access::unresolved(&"[unknown]".into(), 0, Reason::BinaryMissing),
        };
        if let Some((place, precision)) =
            key.data.and_then(|(module, address)| self.modules[&module].data.get(&address))
            && (*precision == Precision::Member || access.place.is_err())
        {
            access.place = Ok(place.clone()?);
        }
        self.is_selected(&access).then_some(access)
    }

    /// The selected functions' memory instructions, sampled or not.
    pub fn listed(&self) -> impl Iterator<Item = &Access> {
        let all = self.modules.values().flat_map(|module| &module.listed);
        all.filter(|access| self.is_selected(access))
    }

    fn is_selected(&self, access: &Access) -> bool {
        self.selection.type_name.is_none()
            || access.place.as_ref().is_ok_and(|place| self.layouts.contains_key(&place.owner))
    }
}

fn warn_of_problems(engine: &Engine, modules: &BTreeMap<ModuleId, Resolved>) {
    for (reason, problem) in [
        (Reason::BinaryMissing, "no binary (see --symfs and --vmlinux)"),
        (Reason::NoDecoder, "no plugin with a decoder"),
        (Reason::NoDebugInfo, "no debug information (build with -g)"),
    ] {
        let affected = modules.iter().filter(|(_, module)| module.problem == Some(reason));
        let names: BTreeSet<_> =
            affected.map(|(&id, _)| &*engine.images().modules[id as usize].name).collect();
        let named: Vec<_> = names.iter().copied().take(MAX_NAMED).collect();
        let rest = match names.len() - named.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        if !names.is_empty() {
            engine
                .warnings()
                .add(format!("{problem}, so no types, for {}{rest}", named.join(", ")));
        }
    }
}
