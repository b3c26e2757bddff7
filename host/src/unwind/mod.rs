//! From a sample to its frames.

mod footprints;
#[cfg(fuzzing)]
mod fuzzing;
mod generated;
mod leaf;
mod leap;
mod plain;
mod seed;
mod site;
mod sites;
mod state;
mod step;
mod stop;
mod walk;

#[cfg(fuzzing)]
pub use fuzzing::exercise_row;
pub use seed::Seeder;
pub use site::{Frame, SiteId, SiteKind};
pub use sites::Sites;
pub use stop::{Origin, Stop};

use crate::address::ProcessAddress;
use crate::images::{Images, PluginAbi};
use crate::processes::{AddressSpace, ModuleKind, Task};
use crate::sources::{ChainKind, Mode, Sample, UserRegisters};
use footprints::Footprints;
use sites::{SiteCache, SiteFinder};
use state::Dump;
use std::sync::Arc;
use walk::Walk;
use xunwind_plugin_api::{Column, Seed};

/// How many of a process's files are tried for its ABI when its executable is missing.
const ABI_WITNESSES: usize = 16;

/// One sample's frames, innermost first.
#[derive(Clone, Debug)]
pub struct CallStack {
    pub frames: Vec<Frame>,
    /// How many of the frames were not in the process: in the kernel, a hypervisor or a guest.
    pub kernel_depth: usize,
    pub stop: Stop,
    /// The stack pointer of the innermost and of the outermost frame that was unwound; else 0.
    pub innermost_sp: u64,
    pub outermost_sp: u64,
    /// If the dump was exhausted, the size that would have given one more frame.
    pub wanted_dump_size: Option<u64>,
}

impl Default for CallStack {
    fn default() -> Self {
        let (frames, stop) = (Vec::new(), Stop::AsRecorded);
        Self {
            frames,
            kernel_depth: 0,
            stop,
            innermost_sp: 0,
            outermost_sp: 0,
            wanted_dump_size: None,
        }
    }
}

/// What all threads unwind with.
#[derive(Clone, Copy)]
pub struct Unwinder<'a> {
    pub images: &'a Images,
    pub sites: &'a Sites,
    pub max_depth: usize,
}

/// One thread's caches and scratch space.
#[derive(Default)]
pub struct Walker {
    pub stack: CallStack,
    cache: SiteCache,
    footprints: Footprints,
    seeders: Vec<Seeder>,
    usual_abis: [Option<Option<Arc<PluginAbi>>>; 2],
    seed: Seed,
    recovered: Vec<(Column, Option<u64>)>,
    unsettled: Vec<(step::StepsId, u64)>,
}

impl Walker {
    #[inline]
    pub fn unwind(
        &mut self,
        unwinder: Unwinder<'_>,
        task: &Task,
        sample: &Sample<'_>,
    ) -> &CallStack {
        self.stack.frames.clear();
        self.stack =
            CallStack { frames: std::mem::take(&mut self.stack.frames), ..CallStack::default() };
        let chain = sample.chain;
        for frame in &chain.kernel {
            let kind = if frame.is_interrupted { SiteKind::Exact } else { SiteKind::Recorded };
            self.push_recorded(unwinder, task, frame.mode, frame.address, kind);
        }
        self.stack.kernel_depth = self.stack.frames.len();
        self.stack.stop = match (&sample.registers, sample.memory) {
            (Some(registers), Some(memory)) if chain.user.len() < 2 || !memory.stack.is_empty() => {
                self.walk(unwinder, &task.space, registers, memory.stack, sample.mode != Mode::User)
            }
            // A kernel thread has no user part.
            (None, Some(_)) if chain.user.is_empty() && !chain.stop.is_incomplete() => Stop::Root,
            _ => chain.stop,
        };
        if self.stack.frames.len() == self.stack.kernel_depth {
            self.push_user_chain(unwinder, task, sample);
        }
        if self.stack.frames.len() > unwinder.max_depth {
            self.stack.frames.truncate(unwinder.max_depth);
            self.stack.kernel_depth = self.stack.kernel_depth.min(unwinder.max_depth);
            self.stack.stop = Stop::DepthLimit;
        }
        &self.stack
    }

    /// Starts to fetch what the unwinding of a later sample will read. A wrong guess costs only time.
    #[inline]
    pub fn prefetch(&self, registers: &UserRegisters<'_>, stack: &[u8]) -> Option<()> {
        let seeder = self.seeders.iter().find(|seeder| seeder.mask == registers.mask)?;
        let (sp, abi) = (seeder.sp(registers)?, &seeder.abi.sheet);
        let dump = Dump::new(stack, sp.wrapping_add_signed(abi.stack_bias), false, abi);
        self.footprints.prefetch(&dump, sp);
        Some(())
    }

    fn push_recorded(
        &mut self,
        unwinder: Unwinder<'_>,
        task: &Task,
        mode: Mode,
        address: ProcessAddress,
        kind: SiteKind,
    ) {
        let nowhere = AddressSpace::default();
        let space = match mode {
            Mode::Kernel => &task.kernel,
            Mode::User => &task.space,
            Mode::Elsewhere => &nowhere,
        };
        let mut finder = SiteFinder::new(unwinder, &mut self.cache, space, None);
        let origin = if self.stack.frames.is_empty() { Origin::Sampled } else { Origin::Recorded };
        self.stack.frames.push(finder.recorded(address.0, kind, origin));
    }

    fn push_user_chain(&mut self, unwinder: Unwinder<'_>, task: &Task, sample: &Sample<'_>) {
        let Some((leaf, callers)) = sample.chain.user.split_first() else { return };
        if sample.chain.kind == ChainKind::Calls {
            for &address in &sample.chain.user {
                self.push_recorded(unwinder, task, Mode::User, address, SiteKind::Exact);
            }
            return;
        }
        let images = &unwinder.images;
        let (is_64, mask) = sample.registers.map_or((None, 0), |it| (Some(it.is_64), it.mask));
        let seeder =
            self.seeder(images, &task.space, is_64, mask).map(|index| &self.seeders[index]);
        let abi = seeder.map(|seeder| &seeder.abi);
        let mut finder = SiteFinder::new(unwinder, &mut self.cache, &task.space, abi);
        let CallStack { frames, kernel_depth, .. } = &mut self.stack;
        let origin = if frames.is_empty() { Origin::Sampled } else { Origin::Recorded };
        frames.push(finder.recorded(leaf.0, SiteKind::Exact, origin));
        frames.extend(
            callers.iter().map(|it| finder.recorded(it.0, SiteKind::Recorded, Origin::Recorded)),
        );

        let Some(seeder) = seeder else { return };
        match &sample.registers {
            Some(registers) => seeder.load_registers(registers, &mut self.seed),
            None if seeder.abi.sheet.recorded_chain_has_link => {}
            None => return,
        }
        leaf::mend(frames, *kernel_depth, &self.seed.registers, &seeder.abi.sheet, &mut finder);
    }

    /// Appends the user frames that the registers and the dump lead to.
    fn walk(
        &mut self,
        unwinder: Unwinder<'_>,
        space: &AddressSpace,
        registers: &UserRegisters<'_>,
        dump: &[u8],
        in_kernel: bool,
    ) -> Stop {
        let Unwinder { images, sites, max_depth } = unwinder;
        let Some(index) = self.seeder(images, space, Some(registers.is_64), registers.mask) else {
            // A recording that does not name its architecture leaves that to the binaries.
            let has_binary = space.mappings().any(|it| images.binary(&it.module).is_ok());
            let is_named = has_binary || images.machine.e_machine.is_some();
            return if is_named { Stop::PluginMissing } else { Stop::BinaryMissing };
        };
        let seeder = &self.seeders[index];
        if let Err(stop) =
            seeder.seed(registers, dump, sites.big_endian(), in_kernel, &mut self.seed)
        {
            return stop;
        }
        // In an exec, the old program's code and stack are gone while its registers remain.
        if in_kernel && dump.is_empty() && space.find(ProcessAddress(self.seed.pc)).is_none() {
            return Stop::Root;
        }
        let abi = &seeder.abi.sheet;
        let sp = self.seed.registers.get(abi.sp_column).unwrap_or(0);
        (self.stack.innermost_sp, self.stack.outermost_sp) = (sp, sp);
        let dump = Dump::new(dump, self.seed.stack_base, sites.big_endian(), abi);
        let mut walk = Walk {
            footprint: self.footprints.start(sp),
            finder: SiteFinder::new(unwinder, &mut self.cache, space, Some(&seeder.abi)),
            abi,
            dump,
            registers: &mut self.seed.registers,
            recovered: &mut self.recovered,
            unsettled: &mut self.unsettled,
            stack: &mut self.stack,
        };
        walk.run(self.seed.pc, max_depth)
    }

    pub fn seeder_for(
        &mut self,
        images: &Images,
        space: &AddressSpace,
        registers: &UserRegisters<'_>,
    ) -> Option<&Seeder> {
        let index = self.seeder(images, space, Some(registers.is_64), registers.mask)?;
        Some(&self.seeders[index])
    }

    /// The index of the seeder for a task, given what its sample says about its width.
    fn seeder(
        &mut self,
        images: &Images,
        space: &AddressSpace,
        is_64: Option<bool>,
        mask: u64,
    ) -> Option<usize> {
        let abi = abi_by_binaries(images, space, is_64).or_else(|| {
            let usual = &mut self.usual_abis[usize::from(is_64?)];
            usual.get_or_insert_with(|| images.machine.usual_abi(is_64?).cloned()).as_ref()
        })?;
        let known = self.seeders.iter().position(|it| it.abi.id == abi.id && it.mask == mask);
        known.or_else(|| {
            self.seeders.push(Seeder::new(abi.clone(), mask, &images.machine));
            Some(self.seeders.len() - 1)
        })
    }
}

/// The ABI that a process's own files state.
#[inline]
pub fn abi_by_binaries<'a>(
    images: &'a Images,
    space: &AddressSpace,
    is_64: Option<bool>,
) -> Option<&'a Arc<PluginAbi>> {
    let files =
        space.mappings().map(|mapping| &mapping.module).filter(|it| it.kind == ModuleKind::File);
    let mut witnesses = space.program.iter().chain(files.take(ABI_WITNESSES));
    let abi = witnesses.find_map(|module| images.binary(module).ok())?.abi.as_ref()?;
    // During an exec the registers are still the old program's. Some kernels call every task 64-bit.
    (is_64 != Some(false) || abi.sheet.register_size == 4).then_some(abi)
}
