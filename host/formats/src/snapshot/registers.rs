//! Reading a thread's registers from its notes, as its plugin lays them out.

use super::{ElfIdentity, Thread};
use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeSet;
use std::sync::Arc;
use xunwind_engine::images::{Machine, PluginAbi};
use xunwind_engine::plugins::Feature;
use xunwind_model::sample::DwarfRegisters;
use xunwind_plugin_api::{Abi, CoreLayout, NoteField, Registers};

pub struct RegisterLayout {
    pub abi: Arc<PluginAbi>,
    pub notes: CoreLayout,
    elf: ElfIdentity,
}

impl RegisterLayout {
    /// `prstatus_size` is a core's. It counts for more than `e_flags`, which many writers leave 0.
    pub fn choose(
        machine: &Machine,
        elf: ElfIdentity,
        prstatus_size: Option<usize>,
    ) -> Result<Self> {
        let plugin = machine.required_plugin(elf.machine)?;
        let (name, bits) = (&plugin.sheet().name, 8 * elf.pointer_size());
        let is_of_class =
            |abi: &Abi| abi.elf.machines.contains(&elf.machine) && abi.elf.is_64 == elf.is_64;
        let abis = plugin.abis().filter(|(abi, _)| is_of_class(abi));
        let mut layouts: Vec<_> = abis
            .flat_map(|(abi, facts)| facts.core_layouts.iter().map(move |layout| (abi, layout)))
            .collect();
        ensure!(!layouts.is_empty(), plugin.lacks(Feature::ThreadRegisters));
        layouts.sort_by_key(|(abi, _)| !abi.elf.matches(elf.machine, elf.is_64, elf.flags));
        let fits = |layout: &CoreLayout| {
            prstatus_size.is_none_or(|size| size == usize::from(layout.prstatus_size))
        };
        let Some(&(abi, layout)) = layouts.iter().find(|(_, layout)| fits(layout)) else {
            let size = prstatus_size.unwrap_or(0);
            bail!("the {name} plugin has no {bits}-bit layout for an NT_PRSTATUS of {size} bytes");
        };
        let abi = machine.pick(elf.machine, |other| other.name == abi.name).context("no ABI")?;
        Ok(Self { abi: abi.clone(), notes: layout.clone(), elf })
    }

    /// The types of the notes that hold the registers which unwinding needs.
    pub fn general_note_types(&self) -> Vec<u32> {
        let fields = self.notes.registers.iter().map(|register| register.field);
        let types: BTreeSet<_> = fields.chain([self.notes.pc]).map(|field| field.note).collect();
        types.into_iter().collect()
    }

    /// Those, and the ones with floating-point and vector registers.
    pub fn note_types(&self) -> Vec<u32> {
        let mut types = self.general_note_types();
        types.extend(self.abi.facts.float_registers.iter().map(|register| register.note));
        types.sort_unstable();
        types.dedup();
        types
    }

    /// `note` gives a note by its type, and `pr_reg` for `NT_PRSTATUS`.
    pub fn thread<'a>(&self, tid: u32, note: impl Fn(u32) -> Option<&'a [u8]>) -> Thread {
        let read = |field: NoteField| {
            self.elf.cursor(note(field.note)?).at(field.offset.into()).uint(field.size)
        };
        let mut values = Registers::default();
        for register in &self.notes.registers {
            values.set(register.column, read(register.field));
        }
        let mut types =
            Vec::from_iter(self.abi.facts.float_registers.iter().map(|register| register.note));
        types.dedup();
        let float_notes = types.into_iter().filter_map(|kind| Some((kind, note(kind)?.to_vec())));
        let mut others = self.abi.facts.other_program_counters.iter();
        let other = others.find(|other| {
            read(other.status).is_some_and(|status| status & other.mask == other.value)
        });
        let pc = read(other.map_or(self.notes.pc, |other| other.pc));
        Thread { float_notes: float_notes.collect(), ..self.with_registers(tid, pc, values) }
    }

    /// A thread of which at most the program counter and the stack pointer are known.
    pub fn unstopped_thread(&self, tid: u32, pc: Option<u64>, sp: Option<u64>) -> Thread {
        let mut values = Registers::default();
        values.set(self.abi.sheet.sp_column, sp);
        Thread { was_stopped: false, ..self.with_registers(tid, pc, values) }
    }

    fn with_registers(&self, tid: u32, pc: Option<u64>, values: Registers) -> Thread {
        let sheet = &self.abi.sheet;
        let sp = values.get(sheet.sp_column);
        let stack_top =
            sp.map(|sp| sp.wrapping_add_signed(sheet.stack_bias) & self.abi.pointer_mask());
        let registers = pc.map(|pc| DwarfRegisters { is_64: sheet.register_size == 8, pc, values });
        Thread { tid, comm: None, registers, stack_top, was_stopped: true, float_notes: Vec::new() }
    }
}
