//! From a sample's registers to the ABI and the DWARF registers that an unwind starts from.

use crate::images::{Images, Machine, PluginAbi};
use crate::processes::{AddressSpace, ModuleKind};
use std::sync::Arc;
use xunwind_model::sample::{SlotRegisters, UserRegisters};
use xunwind_model::stop::Stop;
use xunwind_plugin_api::{Column, Layout, SampledState, Seed};

/// How many of a process's files are tried for its ABI when its executable is missing.
const MAX_FILES_TRIED: usize = 16;

/// Where each register of one ABI lies among the values of one register mask.
pub struct SlotMap {
    pub abi: Arc<PluginAbi>,
    mask: u64,
    layout: Layout,
    columns: Vec<(usize, Column)>,
    pc: Option<usize>,
    sp: Option<usize>,
}

impl SlotMap {
    fn new(abi: Arc<PluginAbi>, mask: u64, machine: &Machine) -> Self {
        let index = |slot: u8| {
            let bit = 1u64.checked_shl(slot.into()).filter(|bit| mask & bit != 0)?;
            Some((mask & (bit - 1)).count_ones() as usize)
        };
        let index = |slot: u8| machine.kernel_slots(&abi.sheet, slot).find_map(index);
        let layout = abi.sheet.layout_for(mask).cloned().unwrap_or_default();
        let columns = (layout.registers.iter())
            .filter_map(|register| Some((index(register.slot)?, register.column.into_option()?)));
        let (columns, pc, sp) = (columns.collect(), index(layout.pc_slot), index(layout.sp_slot));
        Self { abi, mask, layout, columns, pc, sp }
    }

    #[inline]
    pub fn pc(&self, registers: &UserRegisters<'_>) -> Option<u64> {
        let pc = match registers {
            UserRegisters::Slots(slots) => slots.values.get(self.pc?)?,
            UserRegisters::Dwarf(dwarf) => dwarf.pc,
        };
        Some(pc & self.abi.pointer_mask())
    }

    #[inline]
    pub fn sp(&self, registers: &UserRegisters<'_>) -> Option<u64> {
        let sp = match registers {
            UserRegisters::Slots(slots) => slots.values.get(self.sp?)?,
            UserRegisters::Dwarf(dwarf) => dwarf.values.get(self.abi.sheet.sp_column)?,
        };
        Some(sp & self.abi.pointer_mask())
    }

    /// Fills `seed` with the registers that were sampled, and no others.
    #[inline]
    pub fn load(&self, registers: &UserRegisters<'_>, seed: &mut Seed) -> Result<(), Stop> {
        let sheet = &self.abi.sheet;
        match registers {
            UserRegisters::Slots(SlotRegisters { values, .. }) => {
                let width_mask = if sheet.register_size == 8 { u64::MAX } else { u32::MAX.into() };
                seed.registers.clear();
                for &(index, column) in &self.columns {
                    seed.registers.set(column, values.get(index).map(|value| value & width_mask));
                }
            }
            UserRegisters::Dwarf(dwarf) => seed.registers.clone_from(&dwarf.values),
        }
        seed.pc = self.pc(registers).ok_or(Stop::RegistersMissing)?;
        let sp = self.sp(registers).ok_or(Stop::RegistersMissing)?;
        seed.stack_base = sp.wrapping_add_signed(sheet.stack_bias);
        Ok(())
    }

    /// Starts `seed` at another instruction than the sampled one.
    pub fn move_pc(&self, pc: u64, seed: &mut Seed) {
        seed.pc = pc;
        if let Some(&(_, column)) = self.columns.iter().find(|(index, _)| Some(*index) == self.pc) {
            seed.registers.set(column, Some(pc));
        }
    }

    /// Lets the plugin make up for what a kernel leaves out of its samples.
    #[inline]
    pub fn correct(&self, sampled: Sampled<'_>, seed: &mut Seed) -> Result<(), Stop> {
        let (PluginAbi { plugin, sheet, .. }, layout) = (&*self.abi, &self.layout);
        let Sampled { stack, big_endian, in_kernel } = sampled;
        let state = SampledState { layout, stack: stack.into(), big_endian, in_kernel };
        plugin.initial_registers(sheet, &state, seed).map_err(|_| Stop::PluginFailed)
    }
}

/// What the plugin is told about a sample, besides its registers.
pub struct Sampled<'a> {
    pub stack: &'a [u8],
    pub big_endian: bool,
    pub in_kernel: bool,
}

/// The maps that one thread has needed so far.
#[derive(Default)]
pub struct SlotMaps {
    all: Vec<SlotMap>,
    /// The last question and its answer. Samples that follow each other mostly ask the same.
    last: Option<(Question, usize)>,
}

/// An address space's version, whether the task is 64-bit, and the register mask.
type Question = (u64, Option<bool>, u64);

impl SlotMaps {
    /// The map for a task. `None` without a plugin for it.
    #[inline]
    pub fn find(
        &mut self,
        images: &Images,
        space: &AddressSpace,
        registers: Option<&UserRegisters<'_>>,
    ) -> Option<&SlotMap> {
        let (is_64, mask) =
            (registers.map(UserRegisters::is_64), registers.map_or(0, UserRegisters::mask));
        let question = (space.version(), is_64, mask);
        if self.last.is_none_or(|(last, _)| last != question) {
            let abi = abi_by_binaries(images, space, is_64);
            let usual = |is_64| images.machine.usual_abi(is_64);
            // Registers that are given by number need not say their width.
            let is_by_number = matches!(registers, Some(UserRegisters::Dwarf(_)));
            let abi =
                abi.or_else(|| usual(is_64?)).or_else(|| usual(false).filter(|_| is_by_number))?;
            let known = self.all.iter().position(|map| map.abi.id == abi.id && map.mask == mask);
            let index = known.unwrap_or_else(|| {
                self.all.push(SlotMap::new(abi.clone(), mask, &images.machine));
                self.all.len() - 1
            });
            self.last = Some((question, index));
        }
        self.last.map(|(_, index)| &self.all[index])
    }

    /// Some map for this mask, which need not be of the right ABI.
    #[inline]
    pub fn any_with(&self, mask: u64) -> Option<&SlotMap> {
        self.all.iter().find(|map| map.mask == mask)
    }
}

/// The ABI that a process's own files state. `is_64` is what the kernel says of the task.
#[inline]
pub fn abi_by_binaries<'a>(
    images: &'a Images,
    space: &AddressSpace,
    is_64: Option<bool>,
) -> Option<&'a Arc<PluginAbi>> {
    let modules = space.mappings().map(|mapping| &mapping.module);
    let files = modules.filter(|module| module.kind == ModuleKind::File).take(MAX_FILES_TRIED);
    let mut tried = space.program.iter().chain(files);
    let abi = tried.find_map(|module| images.binary(module).ok())?.abi.as_ref()?;
    // During an exec the registers are still the old program's. Some kernels call every task 64-bit.
    (is_64 != Some(false) || abi.sheet.register_size == 4).then_some(abi)
}
