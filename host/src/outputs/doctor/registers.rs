//! What to do about stacks that end for want of a register.

use super::Reason;
use super::advice;
use super::survey::{Ending, SampledRegisters};
use xunwind_engine::images::{PluginAbi, register_name};

use crate::pipeline::Analysis;
use std::collections::BTreeSet;
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Column, InferredRegister};

const WAIT_CURE: &str = "of a thread that is already asleep, /proc shows only the stack pointer and \
    the program counter. Start recording before it sleeps, as root or with the sysctl \
    `kernel.perf_event_paranoid` at 1";
const UNREAD_WAIT_CURE: &str = "the stacks of these waits could not be read. Record as root, or set \
    the sysctl `kernel.perf_event_paranoid` to 1. An ordinary user's `-p` also needs \
    `kernel.yama.ptrace_scope` at 0";

pub fn cure(analysis: &Analysis, endings: &[(Ending, u64)], reason: &mut Reason) {
    let (mut left_out, mut inferred, mut cures) =
        (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let is_own = analysis.header.is_own_recording;
    for (ending, _) in endings {
        let is_own_wait = is_own && analysis.events[usize::from(ending.event)].is_context_switch;
        let missing = missing_registers(analysis, ending).unwrap_or_default();
        if let Some(site) = ending.missing_vdso {
            let (images, vdso) = (analysis.engine.images(), analysis.engine.module_of(site));
            cures.extend(advice::for_stacks(images, Stop::BinaryMissing, vdso));
        } else if !missing.is_empty() {
            left_out.extend(missing);
        } else if let Some((abi, register)) = inferred_register(analysis, ending) {
            inferred.insert(register.name.to_string());
            cures.insert(for_inferred(abi, register));
        } else if ending.stop == Stop::RegistersMissing {
            if is_own_wait {
                cures.insert(UNREAD_WAIT_CURE.into());
            } else if !is_own {
                cures.insert("run `perf record` without `--user-regs`".into());
            }
        } else if is_own_wait {
            cures.insert(WAIT_CURE.into());
        } else {
            let name = lost_register(analysis, ending)
                .map_or("the register".into(), |(abi, column)| register_name(&abi.sheet, column));
            cures.insert(format!(
                "where {name} was sampled, a callee's unwind information does not say where it was \
                 saved: correct the CFI of the functions that these frames call"
            ));
        }
    }
    if !left_out.is_empty() {
        let names = Vec::from_iter(left_out.iter().map(String::as_str)).join(",");
        reason
            .cures
            .push(format!("add {names} to `--user-regs`, or run `perf record` without that flag"));
    }
    reason.registers = left_out.union(&inferred).cloned().collect();
    reason.cures.extend(cures);
}

fn lost_register<'a>(analysis: &'a Analysis, ending: &Ending) -> Option<(&'a PluginAbi, Column)> {
    let Stop::RegisterUnknown(column) = ending.stop else { return None };
    let place = ending.site.and_then(|site| analysis.engine.place(site));
    let of_binary = place.and_then(|(binary, ..)| binary.abi.as_ref());
    let abi = of_binary.or_else(|| analysis.engine.images().machine.usual_abi(true))?;
    Some((abi, column))
}

/// The register that was needed, if it is one like a vector length, which no function saves.
fn inferred_register<'a>(
    analysis: &'a Analysis,
    ending: &Ending,
) -> Option<(&'a PluginAbi, &'a InferredRegister)> {
    let (abi, _) = lost_register(analysis, ending)?;
    let is_needed = |register: &&InferredRegister| {
        let stop = Stop::RegisterUnknown(register.column);
        // A stop reason that was stored in a file has room for only the low register numbers.
        let stored = Stop::from_code(stop.code());
        ending.stop == if ending.is_from_file { stored } else { stop }
    };
    let register = abi.facts.inferred_registers.iter().find(is_needed)?;
    Some((abi, register))
}

fn for_inferred(
    abi: &PluginAbi,
    InferredRegister { name, column, .. }: &InferredRegister,
) -> String {
    let mut slots = abi.sheet.layouts.iter().flat_map(|layout| &layout.registers);
    let has_slot = slots.any(|register| register.column.into_option() == Some(*column));
    let why = if has_slot {
        "which perf cannot sample unless it and the kernel are recent"
    } else {
        "which perf cannot sample"
    };
    format!(
        "the size of these frames depends on the register {name}, {why}, and the stack does not \
         show its value. Build the code with -fno-omit-frame-pointer"
    )
}

/// The names of the register that was needed and of the others that frames commonly need, as far as
/// they were not sampled. `None` if the needed one was sampled, or cannot be.
fn missing_registers(analysis: &Analysis, ending: &Ending) -> Option<Vec<String>> {
    let images = analysis.engine.images();
    let SampledRegisters { is_64, mask } = ending.registers?;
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
        let slot = kernel_slot(register.slot)?;
        if has(mask, slot) {
            return None;
        }
        needed = Some(slot);
    }
    let is_wanted = |slot| has(kernel_layout.minimal_mask & !mask, slot) || needed == Some(slot);
    let wanted = kernel_layout.registers.iter().filter(|register| is_wanted(register.slot));
    Some(wanted.map(|register| register.name.to_string()).collect())
}
