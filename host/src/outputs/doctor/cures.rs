//! Each reason for incomplete stacks, with the modules concerned and what to do.

use super::depths::{Depths, LARGEST_DUMP};
use super::survey::{Ending, Survey};
use super::{Culprit, Reason, advice, registers};
use crate::pipeline::Analysis;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use xunwind_engine::processes::Module;
use xunwind_model::stop::Stop;

/// The stacks of one reason that end in one module.
struct Group<'a> {
    module: &'a Module,
    places: BTreeMap<String, u64>,
}

impl Group<'_> {
    fn count(&self) -> u64 {
        self.places.values().sum()
    }

    fn culprit(&self) -> Culprit {
        let commonest = self.places.iter().min_by_key(|(_, count)| Reverse(**count));
        Culprit {
            name: self.module.name.clone(),
            build_id: self.module.build_id().map(ToString::to_string),
            count: self.count(),
            mostly_at: commonest.map(|(place, _)| place.clone()),
        }
    }
}

pub fn reasons(survey: &Survey<'_>) -> Vec<Reason> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (ending, count) in &survey.endings {
        by_name.entry(ending.stop.name()).or_default().push((*ending, *count));
    }
    let mut reasons: Vec<_> = by_name.values().map(|endings| reason(survey, endings)).collect();
    reasons.sort_by_key(|reason| Reverse(reason.count));
    reasons
}

fn reason(survey: &Survey<'_>, endings: &[(Ending, u64)]) -> Reason {
    let (Ending { stop, .. }, _) = endings[0];
    let images = survey.analysis.engine.images();
    let groups = groups(survey.analysis, endings);
    let mut reason = Reason {
        reason: stop.name(),
        description: stop.to_string(),
        count: endings.iter().map(|(_, count)| count).sum(),
        modules: groups.iter().map(Group::culprit).collect(),
        cures: Vec::new(),
        dump_size: None,
        registers: Vec::new(),
    };
    let is_own = survey.analysis.header.is_own_recording;
    let is_from_file = endings.iter().all(|(ending, _)| ending.is_from_file);
    match stop {
        Stop::DumpExhausted => {
            cure_dumps(&survey.depths, &mut reason);
            if is_own && has_hardware_event(survey.analysis, endings) {
                reason.cures.push(HARDWARE_CURE.into());
            }
        }
        Stop::DepthLimit if is_from_file => reason.cures.push(CUT_IN_FILE_CURE.into()),
        Stop::BinaryMissing | Stop::BuildIdDiffers if is_own && is_from_file => {
            reason.cures.push(UNREAD_BINARY_CURE.into());
        }
        Stop::RegisterUnknown(_) | Stop::RegistersMissing => {
            registers::cure(survey.analysis, endings, &mut reason);
        }
        _ => {
            let mut seen = BTreeSet::new();
            let at_fault = modules_at_fault(survey.analysis, endings).into_iter();
            let mut cures = Vec::from_iter(
                at_fault.flat_map(|module| advice::for_stacks(images, stop, module)),
            );
            cures.extend(advice::in_general(images, stop).map(String::from));
            cures.retain(|cure| seen.insert(cure.clone()));
            let is_cured_by_files = advice::is_about_module(stop) || stop == Stop::PluginMissing;
            let has_cure = cures.iter().any(|cure| !cure.starts_with(advice::NO_CURE));
            if is_from_file && is_cured_by_files && has_cure {
                let again = if is_own { "record again" } else { "run `xunwind inject` again" };
                cures.push(format!("then {again}: this file has no stack dumps left to unwind"));
            }
            reason.cures = cures;
        }
    }
    reason
}

/// The modules that the stacks are blamed on, the one with most stacks first.
fn modules_at_fault<'a>(analysis: &'a Analysis, endings: &[(Ending, u64)]) -> Vec<&'a Module> {
    let mut counts = BTreeMap::new();
    for (ending, count) in endings {
        if let Some(site) = ending.missing_vdso.or(ending.site) {
            let module = &**analysis.engine.module_of(site);
            let (_, total) = counts.entry(module.id).or_insert((module, 0));
            *total += count;
        }
    }
    let mut counts = Vec::from_iter(counts.into_values());
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts.into_iter().map(|(module, _)| module).collect()
}

fn groups<'a>(analysis: &'a Analysis, endings: &[(Ending, u64)]) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::new();
    for (ending, count) in endings {
        let Some(site) = ending.site else { continue };
        let module = &**analysis.engine.module_of(site);
        let group = groups.entry((&module.name, module.build_id()));
        let group = group.or_insert_with(|| Group { module, places: BTreeMap::new() });
        if module.id < group.module.id {
            group.module = module;
        }
        let symbolized = analysis.engine.symbolize(site);
        let address = symbolized.function_start.unwrap_or(symbolized.address);
        let name = symbolized.function.name.as_deref();
        let place = name.map_or_else(|| format!("{address:#x}"), Into::into);
        *group.places.entry(place).or_default() += count;
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.count()));
    groups
}

const DEEP_CURE: &str = "as root, `xunwind record` follows a stack for 4 MiB";
const HARDWARE_CURE: &str = "on a hardware event, `xunwind record` bounds the time that it spends \
    copying deep stacks: `-e cpu-clock` lifts that bound";
const CUT_IN_FILE_CURE: &str = "these were cut when the file was written, so `--max-stack` cannot \
    lengthen them now. A sample has room for about 8,000 frames";
const UNREAD_BINARY_CURE: &str = "`xunwind record` unwinds as it runs, and could not read these \
    files: keep them in place and readable, and record again";

fn has_hardware_event(analysis: &Analysis, endings: &[(Ending, u64)]) -> bool {
    endings.iter().any(|(ending, _)| analysis.events[usize::from(ending.event)].is_hardware)
}

fn cure_dumps(depths: &Depths, reason: &mut Reason) {
    if let Some(needs) = depths.needs() {
        let flag = format!("`--call-graph dwarf,{}`", needs.size.bytes);
        reason.dump_size = Some(needs.size);
        reason.cures.push(match (needs.too_deep, needs.size.is_lower_bound) {
            (0, false) => format!("record with {flag}, which holds all of these stacks"),
            (0, true) => format!("record with {flag} or more; some stacks' depth is not known"),
            (count, _) => format!(
                "record with {flag}. {count} of these stacks are deeper even than that, and \
                 {LARGEST_DUMP} is perf's limit: {DEEP_CURE}"
            ),
        });
    }
    if depths.cut_earlier > 0 {
        reason.cures.push(format!("{DEEP_CURE}; for an ordinary user it takes 64 KiB"));
    }
    if depths.cut_by_kernel > 0 {
        let count = depths.cut_by_kernel;
        reason.cures.push(format!(
            "for {count} of them no larger dump would help: the kernel stopped copying at a page \
             that was not in memory, as happens while a stack grows and during exec"
        ));
    }
    if depths.past_largest > 0 {
        let count = depths.past_largest;
        reason.cures.push(format!("{count} of them already have perf's largest dump: {DEEP_CURE}"));
    }
}
