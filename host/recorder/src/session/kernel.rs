//! What the running kernel offers us, found by asking it for events that count nothing.

use super::cpus::{self, CpuSet};
use super::refusal;
use anyhow::{Context, Result, bail};
use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use xunwind_capture::system::attr::{Attr, NATIVE, format, pmu, software};
use xunwind_capture::system::{Scope, System};
use xunwind_engine::description::Description;
use xunwind_engine::images::{Machine, PluginAbi};
use xunwind_formats::perf::event::{field, flag};
use xunwind_plugin_api::Layout;

/// The most that the kernel copies of a stack.
pub const DUMP_SIZE: u32 = 65528;

pub struct Kernel {
    /// At the start of the recording.
    pub online_cpus: CpuSet,
    /// With those that are offline, and may come online at any time.
    pub present_cpus: CpuSet,
    /// CPUs have the numbers below this, even those that are plugged in later.
    pub cpu_limit: u32,
    pub abi: Arc<PluginAbi>,
    pub layout: Layout,
    pub register_mask: u64,
    /// Whether we may sample the kernel's own code.
    pub can_be_sampled: bool,
    /// What is read from an event. Its lost records are counted from Linux 6.0 on.
    pub read_format: u64,
    /// The event that reports mappings, names, forks and exits.
    pub tracking: Attr,
}

/// The running machine, as any other input describes its own.
pub fn description() -> Description {
    Description {
        uname: Some(rustix::system::uname().machine().to_string_lossy().into()),
        big_endian: NATIVE.big_endian,
        has_monotonic_times: true,
        ..Description::default()
    }
}

impl Kernel {
    pub fn probe(system: &dyn System, machine: &Machine) -> Result<Self> {
        let online_cpus = cpus::cpus(system, "online").unwrap_or_default();
        let first_cpu =
            *online_cpus.first().context("cannot read /sys/devices/system/cpu/online")?;
        let with_online = |state| &cpus::cpus(system, state).unwrap_or_default() | &online_cpus;
        let accepts = |attr: Attr| system.try_event(&attr, first_cpu).is_ok();
        if let Err(error) = system.try_event(&Attr::dummy(), first_cpu) {
            let scope = Scope::CallingThread;
            return Err(refusal::explain(system, &error, "anything", &Attr::dummy(), scope));
        }

        let uname = description().uname.unwrap_or_default();
        let unknown =
            || format!("no plugin serves this machine, {uname}: see `xunwind plugins list`");
        let e_machine = machine.e_machine.with_context(unknown)?;
        machine.required_plugin(e_machine)?;
        // A 32-bit kernel either refuses the slots of its 64-bit sibling, or has the same.
        let widths: &[bool] = if is_32_bit(system) { &[false, true] } else { &[true, false] };
        let abis = widths.iter().filter_map(|&is_64| machine.usual_abi(is_64));
        let layouts =
            abis.flat_map(|abi| abi.sheet.layouts.iter().map(move |layout| (abi, layout)));
        let mut choices = layouts.flat_map(|(abi, layout)| {
            [layout.full_mask, layout.minimal_mask].map(|mask| (abi, layout, mask))
        });
        let sample_type = field::REGS_USER | field::STACK_USER;
        let dumping = Attr { sample_type, dump_size: DUMP_SIZE, ..Attr::dummy() };
        let chosen =
            choices.find(|&(.., register_mask)| accepts(Attr { register_mask, ..dumping }));
        let Some((abi, layout, register_mask)) = chosen else {
            bail!(
                "this kernel cannot dump user stacks on {uname}: it needs \
                 CONFIG_HAVE_PERF_USER_STACK_DUMP; `perf record -g` records frame pointers instead"
            );
        };

        let mut read_format = format::TIME_RUNNING;
        if accepts(Attr { read_format: format::LOST, ..Attr::dummy() }) {
            read_format |= format::LOST;
        }
        let mut tracking = Attr { read_format, ..Attr::dummy() }.with(&[
            flag::MMAP,
            flag::MMAP2,
            flag::COMM,
            flag::COMM_EXEC,
            flag::TASK,
        ]);
        for newer in [flag::KSYMBOL, flag::BUILD_ID] {
            if accepts(tracking.with(&[newer])) {
                tracking = tracking.with(&[newer]);
            }
        }
        Ok(Self {
            abi: Arc::clone(abi),
            layout: layout.clone(),
            register_mask,
            can_be_sampled: accepts(Attr::new(pmu::SOFTWARE, software::DUMMY)),
            read_format,
            tracking,
            present_cpus: with_online("present"),
            cpu_limit: with_online("possible").last().map_or(1, |last| last + 1),
            online_cpus,
        })
    }
}

/// We may be a 32-bit program on a 64-bit kernel, which shows in the width of its addresses.
fn is_32_bit(system: &dyn System) -> bool {
    let mut start = [0; 9];
    let list = File::open(system.procfs().join("kallsyms"));
    let read = list.and_then(|mut list| list.read_exact(&mut start));
    if read.is_ok() { start[8] == b' ' } else { usize::BITS == 32 }
}
