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
    columns: Vec<SampledColumn>,
    /// The index of the program counter among the values.
    pc: Option<usize>,
    /// The index of the stack pointer among the values.
    sp: Option<usize>,
}

/// A sampled register that has a DWARF number.
#[derive(Clone, Copy)]
struct SampledColumn {
    /// Its index among the values.
    index: usize,
    column: Column,
}

impl SlotMap {
    fn new(abi: Arc<PluginAbi>, mask: u64, machine: &Machine) -> Self {
        // A sample has one value for each bit of the mask, from the lowest up.
        let index_in_mask = |slot: u8| {
            let bit = 1u64.checked_shl(slot.into()).filter(|bit| mask & bit != 0)?;
            Some((mask & (bit - 1)).count_ones() as usize)
        };
        let index_of = |slot: u8| machine.kernel_slots(&abi.sheet, slot).find_map(index_in_mask);
        let layout = abi.sheet.layout_for(mask).cloned().unwrap_or_default();
        let mut columns = Vec::new();
        for register in &layout.registers {
            if let Some(index) = index_of(register.slot)
                && let Some(column) = register.column.into_option()
            {
                columns.push(SampledColumn { index, column });
            }
        }
        let (pc, sp) = (index_of(layout.pc_slot), index_of(layout.sp_slot));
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
                for &SampledColumn { index, column } in &self.columns {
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
        if let Some(sampled) = self.columns.iter().find(|sampled| Some(sampled.index) == self.pc) {
            seed.registers.set(sampled.column, Some(pc));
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
    /// The last key and the index of its map. Samples that follow each other mostly have the same.
    last: Option<(MapKey, usize)>,
}

/// All that the choice of a map depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct MapKey {
    space_version: u64,
    is_64: Option<bool>,
    mask: u64,
}

impl SlotMaps {
    /// The map for a task. `None` without a plugin for it.
    #[inline]
    pub fn find(
        &mut self,
        images: &Images,
        space: &AddressSpace,
        registers: Option<&UserRegisters<'_>>,
    ) -> Option<&SlotMap> {
        let is_64 = registers.map(UserRegisters::is_64);
        let mask = registers.map_or(0, UserRegisters::mask);
        let key = MapKey { space_version: space.version(), is_64, mask };
        if self.last.is_none_or(|(last, _)| last != key) {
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
            self.last = Some((key, index));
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
    // During an exec the registers are still the old program's, so a 32-bit task may have 64-bit
    // files. The reverse proves nothing, since some kernels call every task 64-bit.
    if is_64 == Some(false) && abi.sheet.register_size != 4 {
        return None;
    }
    Some(abi)
}
