//! From a sample's slots to the DWARF registers that an unwind starts from.

use super::Stop;
use crate::images::{Machine, PluginAbi};
use crate::sources::UserRegisters;
use std::sync::Arc;
use xunwind_plugin_api::{Column, Layout, SampledState, Seed};

/// Where each register of one ABI lies among the values of one register mask.
pub struct Seeder {
    pub abi: Arc<PluginAbi>,
    pub mask: u64,
    layout: Layout,
    columns: Vec<(usize, Column)>,
    pc: Option<usize>,
    sp: Option<usize>,
}

impl Seeder {
    pub fn new(abi: Arc<PluginAbi>, mask: u64, machine: &Machine) -> Self {
        let index = |slot: u8| {
            let bit = 1u64.checked_shl(slot.into()).filter(|bit| mask & bit != 0)?;
            Some((mask & (bit - 1)).count_ones() as usize)
        };
        let index = |slot: u8| machine.kernel_slots(&abi.sheet, slot).find_map(index);
        let layout = abi.sheet.layout_for(mask).cloned().unwrap_or_default();
        let registers = layout.registers.iter();
        let columns = registers.filter_map(|it| Some((index(it.slot)?, it.column.into_option()?)));
        let (columns, pc, sp) = (columns.collect(), index(layout.pc_slot), index(layout.sp_slot));
        Self { abi, mask, layout, columns, pc, sp }
    }

    pub fn pc(&self, sampled: &UserRegisters<'_>) -> Option<u64> {
        Some(sampled.values.get(self.pc?)? & self.abi.pointer_mask())
    }

    pub fn sp(&self, sampled: &UserRegisters<'_>) -> Option<u64> {
        Some(sampled.values.get(self.sp?)? & self.abi.pointer_mask())
    }

    /// Sets the registers that were sampled, and no others.
    #[inline]
    pub fn load_registers(&self, sampled: &UserRegisters<'_>, seed: &mut Seed) {
        let width_mask = if self.abi.sheet.register_size == 8 { u64::MAX } else { u32::MAX.into() };
        seed.registers.clear();
        for &(index, column) in &self.columns {
            seed.registers.set(column, sampled.values.get(index).map(|value| value & width_mask));
        }
    }

    #[inline]
    pub fn seed(
        &self,
        sampled: &UserRegisters<'_>,
        stack: &[u8],
        big_endian: bool,
        in_kernel: bool,
        seed: &mut Seed,
    ) -> Result<(), Stop> {
        let PluginAbi { plugin, sheet, .. } = &*self.abi;
        self.load_registers(sampled, seed);
        seed.pc = self.pc(sampled).ok_or(Stop::RegistersMissing)?;
        let sp = self.sp(sampled).ok_or(Stop::RegistersMissing)?;
        seed.stack_base = sp.wrapping_add_signed(sheet.stack_bias);
        let state =
            SampledState { layout: &self.layout, stack: stack.into(), big_endian, in_kernel };
        plugin.initial_registers(sheet, &state, seed).map_err(|_| Stop::PluginFailed)
    }
}
