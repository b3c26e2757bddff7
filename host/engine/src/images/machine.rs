//! Which plugin and which of its ABIs serve a recording and each of its binaries.

use crate::description::Description;
use crate::plugins::{Plugin, Plugins};
use anyhow::{Context, Result};
use std::cmp;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use xunwind_debuginfo::elf::ElfFile;
use xunwind_debuginfo::limits;
use xunwind_model::memo::Memo;
use xunwind_model::warnings::Warnings;
use xunwind_plugin_api::{Abi, Column, Compat, Facts};

/// One ABI of a loaded plugin.
pub struct PluginAbi {
    /// Distinct for each ABI in use, and never 0.
    pub id: u16,
    pub plugin: Arc<Plugin>,
    pub sheet: Abi,
    pub facts: Facts,
}

impl PluginAbi {
    /// The bits of an address that count.
    pub fn pointer_mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * u32::from(self.sheet.pointer_size()))
    }

    /// Orders two addresses on one stack. The one that is nearer to the outermost frame is greater.
    #[inline(always)]
    pub fn compare_on_stack(&self, left: u64, right: u64) -> cmp::Ordering {
        if self.facts.stack_grows_up { right.cmp(&left) } else { left.cmp(&right) }
    }

    /// The addresses of a frame, from its own stack pointer and its caller's.
    pub fn frame_extent(&self, sp: u64, callers_sp: u64) -> Range<u64> {
        if self.facts.stack_grows_up { callers_sp..sp } else { sp..callers_sp }
    }

    /// The address that lies `distance` bytes from `address` in the direction in which stacks grow.
    pub fn deeper_by(&self, address: u64, distance: u64) -> u64 {
        if self.facts.stack_grows_up {
            address.saturating_add(distance)
        } else {
            address.saturating_sub(distance)
        }
    }
}

/// The machine that recorded. Nothing here looks at the one that we run on.
pub struct Machine {
    plugins: Arc<Plugins>,
    pub(crate) warnings: Arc<Warnings>,
    /// The kernel's family lays out the registers. `None` leaves that to each task's binaries.
    pub e_machine: Option<u16>,
    e_flags: Option<u32>,
    loaded: Memo<u16, Option<Arc<Plugin>>>,
    /// By the names of the plugin and of the ABI.
    abis: Memo<(String, String), Arc<PluginAbi>>,
    abi_count: AtomicU16,
}

impl Machine {
    /// A machine that only its binaries describe.
    pub fn undeclared(plugins: Arc<Plugins>, warnings: Arc<Warnings>) -> Self {
        Self {
            plugins,
            warnings,
            e_machine: None,
            e_flags: None,
            loaded: Memo::default(),
            abis: Memo::default(),
            abi_count: AtomicU16::new(0),
        }
    }

    /// Takes the machine from the recording. `arch` counts only where the recording is silent.
    pub fn declare(&mut self, input: &Description, arch: Option<&str>) -> Result<()> {
        let asked = arch.map(|name| {
            let known = self.plugins.names();
            let problem = || format!("--arch {name}: not one of {}", known.join(", "));
            self.plugins.machine_named(name).with_context(problem)
        });
        let asked = asked.transpose()?;
        let uname = input.uname.clone();
        let named = uname.as_deref().and_then(|name| self.plugins.machine_named(name));
        (self.e_machine, self.e_flags) = match (input.elf_machine, named) {
            // The number is that of perf's own binary, which may be a compat task.
            (Some((own, _)), Some(kernel)) if self.compat(kernel, own).is_some() => (named, None),
            (Some((machine, flags)), _) => (Some(machine), Some(flags)),
            (None, _) => (named.or(asked), None),
        };
        match (self.e_machine, asked, uname) {
            (Some(machine), Some(asked), _) if !self.is_same_family(machine, asked) => {
                self.warnings.add("--arch was ignored: the recording names another architecture");
            }
            (None, _, Some(uname)) => self.warnings.add(format!(
                "no registry knows the architecture {uname}; its binaries will decide on the plugin"
            )),
            _ => {}
        }
        Ok(())
    }

    /// A plugin that cannot be had is reported once, and the work goes on without it.
    pub fn plugin(&self, e_machine: u16) -> Option<&Arc<Plugin>> {
        let load = || match self.plugins.for_machine(e_machine) {
            Ok(plugin) => Some(plugin),
            Err(error) => {
                // A library also fails to load when memory has run out, which is then the real cause.
                let cause = limits::check_headroom().err().map_or(error, Into::into);
                self.warnings.add(format!("{cause:#}"));
                None
            }
        };
        self.loaded.get(e_machine, load).as_ref()
    }

    /// For an input that is of no use without the plugin.
    pub fn required_plugin(&self, e_machine: u16) -> Result<Arc<Plugin>> {
        match self.plugin(e_machine) {
            Some(plugin) => Ok(plugin.clone()),
            // Asking again gives the error.
            None => self.plugins.for_machine(e_machine),
        }
    }

    /// Whether neither the recording nor any binary has led to a plugin so far.
    pub fn is_unknown(&self) -> bool {
        self.e_machine.is_none() && self.loaded.values().next().is_none()
    }

    /// The plugins that were loaded.
    pub fn plugins_in_use(&self) -> impl Iterator<Item = &Arc<Plugin>> {
        self.loaded.values().flatten()
    }

    pub fn is_same_family(&self, one: u16, other: u16) -> bool {
        let family = self.plugins.family_of(one);
        one == other || (family.is_some() && family == self.plugins.family_of(other))
    }

    /// How the kernel runs tasks of another family, if it does.
    fn compat(&self, kernel: u16, task: u16) -> Option<&Compat> {
        if self.is_same_family(kernel, task) {
            return None;
        }
        self.plugin(kernel)?.sheet().compat.iter().find(|compat| compat.machine == task)
    }

    /// Where the registers of a task lie, if it belongs to another family than the kernel.
    pub fn compat_for(&self, abi: &Abi) -> Option<&Compat> {
        abi.elf.machines.iter().find_map(|&task| self.compat(self.e_machine?, task))
    }

    /// Whether the recorded machine can have run this file.
    pub fn can_run(&self, file: &ElfFile) -> bool {
        self.e_machine.is_none_or(|kernel| {
            self.is_same_family(kernel, file.machine) || self.compat(kernel, file.machine).is_some()
        })
    }

    /// The slots in which this kernel keeps a task's register, which differ for a compat task.
    pub fn kernel_slots(&self, abi: &Abi, task_slot: u8) -> impl Iterator<Item = u8> {
        let compat = self.compat_for(abi);
        let aliases = compat.into_iter().flat_map(|compat| &compat.slots);
        let copies = aliases.filter(move |alias| alias.task_slot == task_slot);
        copies.map(|alias| alias.kernel_slot).chain(compat.is_none().then_some(task_slot))
    }

    /// The `sample_regs_user` that asks this kernel for some of a task's registers.
    pub fn kernel_mask(&self, abi: &Abi, task_mask: u64) -> u64 {
        let mut mask = 0;
        for task_slot in (0..64).filter(|slot| (task_mask >> slot) & 1 != 0) {
            for slot in self.kernel_slots(abi, task_slot) {
                mask |= 1u64.checked_shl(slot.into()).unwrap_or(0);
            }
        }
        mask
    }

    pub fn abi_of(&self, file: &ElfFile) -> Option<&Arc<PluginAbi>> {
        let abi =
            self.pick(file.machine, |abi| abi.elf.matches(file.machine, file.is_64, file.flags));
        if abi.is_none()
            && let Some(plugin) = self.plugin(file.machine)
        {
            let (name, bits) = (&plugin.sheet().name, 8 * file.pointer_size());
            self.warnings.add(format!(
                "the {name} plugin has no ABI for {bits}-bit files with e_machine {} and e_flags {:#x}",
                file.machine, file.flags
            ));
        }
        abi
    }

    /// The ABI of a task none of whose binaries is at hand.
    pub fn usual_abi(&self, is_64: bool) -> Option<&Arc<PluginAbi>> {
        let kernel = self.e_machine?;
        let fits = |abi: &Abi| (abi.register_size == 8) == is_64;
        let fits_flags = |abi: &Abi| {
            let flags = self.e_flags.map(|flags| flags & abi.elf.flags_mask);
            fits(abi) && abi.elf.is_64 == is_64 && flags.is_none_or(|flags| flags == abi.elf.flags)
        };
        let guests = &self.plugin(kernel)?.sheet().compat;
        let native = self.pick(kernel, fits_flags).or_else(|| self.pick(kernel, fits));
        native.or_else(|| guests.iter().find_map(|guest| self.pick(guest.machine, fits)))
    }

    /// The first ABI of a machine's plugin that `fits`.
    pub fn pick(&self, e_machine: u16, fits: impl Fn(&Abi) -> bool) -> Option<&Arc<PluginAbi>> {
        let plugin = self.plugin(e_machine)?;
        let (abi, facts) = plugin.abis().find(|(abi, _)| fits(abi))?;
        Some(self.abis.get((plugin.sheet().name.to_string(), abi.name.to_string()), || {
            let id = self.abi_count.fetch_add(1, Ordering::Relaxed) + 1;
            Arc::new(PluginAbi {
                id,
                plugin: plugin.clone(),
                sheet: abi.clone(),
                facts: facts.clone(),
            })
        }))
    }
}

/// perf's name for the register with a DWARF number.
pub fn register_name(abi: &Abi, column: Column) -> String {
    let mut registers = abi.layouts.iter().flat_map(|layout| &layout.registers);
    let register = registers.find(|register| register.column.into_option() == Some(column));
    register.map_or_else(|| format!("r{column}"), |register| register.name.to_string())
}
