//! What would make a report more useful.

use crate::profile::{Function, View, percent};
use xunwind_engine::images::SearchPaths;
use xunwind_engine::processes::ModuleKind;

/// A module's unnamed code gets a hint only if it has this share of the weight.
const NOTABLE_PERCENT: f64 = 5.0;

/// Names the file whose missing symbols cost the report most, and how to supply them.
pub fn unnamed_code_hint(view: &View, paths: &SearchPaths) -> Option<String> {
    let profile = &*view.profile;
    let is_unnamed = |function: &Function| {
        function.name.starts_with('[')
            && profile.module_of(function).source.kind == ModuleKind::File
    };
    let mut counts = vec![(0, 0); profile.modules.len()];
    for function in &profile.functions {
        let (unnamed, all) = &mut counts[function.module as usize];
        *unnamed += usize::from(is_unnamed(function));
        *all += 1;
    }
    // A stripped program may spend all its time in libraries, so its callers' frames count too.
    let is_stripped_program = |module: usize| {
        let (unnamed, all) = counts[module];
        2 * unnamed > all && !profile.modules[module].label.contains(".so")
    };
    let marks = view.map_frames(|frame| {
        let function = &profile.functions[frame.function as usize];
        is_unnamed(function).then_some(function.module as usize)
    });
    let has_stripped_program = (0..counts.len()).any(is_stripped_program);
    let mut weights = vec![0u64; profile.modules.len()];
    for stack in &view.stacks {
        let mut frames = view.runs_of(stack).iter().flat_map(|&run| marks.of(run)).copied();
        let mut blamed = frames.next().flatten();
        if blamed.is_none() && has_stripped_program {
            blamed = frames.flatten().find(|&module| is_stripped_program(module));
        }
        if let Some(module) = blamed {
            weights[module] = weights[module].saturating_add(stack.cost.weight);
        }
    }
    let (module, &weight) =
        profile.modules.iter().zip(&weights).max_by_key(|(_, weight)| **weight)?;
    let share = percent(weight, view.total.weight);
    if share < NOTABLE_PERCENT {
        return None;
    }
    let cure = match &module.build_id {
        None => "it has no build id, so only --symfs can supply an unstripped copy; --binaries needs one".into(),
        Some(_) if paths.binaries.is_empty() => "give --binaries DIR with its unstripped build or debug file".into(),
        Some(id) => format!("no --binaries folder has symbols for its build id, {id}"),
    };
    let name = &module.name;
    Some(format!("{share:.0}% of the weight is under code of {name} that has no names: {cure}"))
}
