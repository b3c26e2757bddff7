//! Each reason for incomplete stacks, with the modules concerned and what to do.

use super::advice;
use super::depths::{Depths, LARGEST_DUMP};
use super::survey::{Ending, Survey};
use super::{Culprit, Reason};
use crate::images::register_name;
use crate::pipeline::Analysis;
use crate::processes::Module;
use crate::stop::Stop;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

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
    let (stop, images) = (endings[0].0.stop, &survey.analysis.engine.images);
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
    match stop {
        Stop::DumpExhausted => cure_dumps(&survey.depths, &mut reason),
        Stop::RegisterUnknown(_) | Stop::RegistersMissing => {
            cure_registers(survey.analysis, endings, &mut reason);
        }
        _ => {
            let mut seen = BTreeSet::new();
            let at_fault = modules_at_fault(survey.analysis, endings).into_iter();
            let mut cures = Vec::from_iter(
                at_fault.flat_map(|module| advice::for_stacks(images, stop, module)),
            );
            cures.extend(advice::in_general(images, stop).map(String::from));
            cures.retain(|cure| seen.insert(cure.clone()));
            reason.cures = cures;
        }
    }
    reason
}

/// The one with most stacks first.
fn modules_at_fault<'a>(analysis: &'a Analysis, endings: &[(Ending, u64)]) -> Vec<&'a Module> {
    let mut counts = BTreeMap::new();
    for (ending, count) in endings {
        if let Some(site) = ending.missing_vdso.or(ending.site) {
            let module = &**analysis.engine.module_of(site);
            counts.entry(module.id).or_insert((module, 0)).1 += count;
        }
    }
    let mut counts = Vec::from_iter(counts.into_values());
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts.into_iter().map(|(module, _)| module).collect()
}

fn groups<'a>(analysis: &'a Analysis, endings: &[(Ending, u64)]) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::new();
    for (site, count) in endings.iter().filter_map(|(ending, count)| Some((ending.site?, count))) {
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
    if let count @ 1.. = depths.cut_by_kernel {
        reason.cures.push(format!(
            "for {count} of them no larger dump would help: the kernel stopped copying at a page \
             that was not in memory, as happens while a stack grows and during exec"
        ));
    }
    if let count @ 1.. = depths.past_largest {
        reason.cures.push(format!("{count} of them already have perf's largest dump: {DEEP_CURE}"));
    }
}

fn cure_registers(analysis: &Analysis, endings: &[(Ending, u64)], reason: &mut Reason) {
    let (mut names, mut cures) = (BTreeSet::new(), BTreeSet::new());
    for (ending, _) in endings {
        if let Some(site) = ending.missing_vdso {
            let (images, vdso) = (&analysis.engine.images, analysis.engine.module_of(site));
            cures.extend(advice::for_stacks(images, Stop::BinaryMissing, vdso));
            continue;
        }
        cures.insert(match missing_registers(analysis, ending) {
            Some(missing) if !missing.is_empty() => {
                names.extend(missing);
                continue;
            }
            // `record --wall` has had to read these waits from /proc.
            _ if ending.registers.is_none() && analysis.events.iter().any(|event| event.name == "context-switches:u") => {
                "waits get all their registers and stacks from root, or with kernel.perf_event_paranoid at 1".into()
            }
            _ if ending.stop == Stop::RegistersMissing => "record without `--user-regs`".into(),
            _ => format!(
                "where {} was sampled, a callee's unwind information does not say where it was \
                 saved: correct the CFI of the functions that these frames call",
                lost_register(analysis, ending).unwrap_or("the register".into())
            ),
        });
    }
    reason.registers = names.into_iter().collect();
    if !reason.registers.is_empty() {
        let names = reason.registers.join(",");
        reason.cures.push(format!("add {names} to `--user-regs`, or record without that flag"));
    }
    reason.cures.extend(cures);
}

fn lost_register(analysis: &Analysis, ending: &Ending) -> Option<String> {
    let Stop::RegisterUnknown(column) = ending.stop else { return None };
    let abi = analysis.engine.place(ending.site?)?.0.abi.as_ref()?;
    Some(register_name(&abi.sheet, column))
}

/// If the register that was needed was not sampled: it, and the others that frames commonly need.
fn missing_registers(analysis: &Analysis, ending: &Ending) -> Option<Vec<String>> {
    let (images, (is_64, mask)) = (&analysis.engine.images, ending.registers?);
    let module = ending.site.map(|site| analysis.engine.module_of(site));
    let own = module.and_then(|module| images.binary(module).ok()?.abi.as_ref());
    let abi = &own.or_else(|| images.machine.usual_abi(is_64))?.sheet;
    let layout = abi.layout_for(mask)?;
    // `--user-regs` takes the kernel's names.
    let kernel_layout = match images.machine.compat_for(abi) {
        Some(_) => images.machine.usual_abi(true)?.sheet.layout_for(mask)?,
        None => layout,
    };
    let kernel_slot = |slot| images.machine.kernel_slots(abi, slot).next();
    let has = |mask: u64, slot: u8| mask.checked_shr(slot.into()).is_some_and(|bits| bits & 1 != 0);
    let mut needed = None;
    if let Stop::RegisterUnknown(column) = ending.stop {
        let register = layout
            .registers
            .iter()
            .find(|register| register.column.into_option() == Some(column))?;
        needed = Some(kernel_slot(register.slot).filter(|&slot| !has(mask, slot))?);
    }
    let is_wanted = |slot| has(kernel_layout.minimal_mask & !mask, slot) || needed == Some(slot);
    let wanted = kernel_layout.registers.iter().filter(|register| is_wanted(register.slot));
    Some(wanted.map(|register| register.name.to_string()).collect())
}
