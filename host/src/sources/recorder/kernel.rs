//! What the running kernel offers us, found by asking it for events that count nothing.

use super::attr::{Attr, NATIVE, pmu, software};
use super::refusal;
use super::sys::Scope;
use crate::images::{Machine, PluginAbi};
use crate::sources::Description;
use crate::sources::perf::event::{field, flag};
use anyhow::{Context, Result, bail};
use std::fs;
use std::sync::Arc;
use xunwind_plugin_api::Layout;

/// The most that the kernel copies of a stack.
pub const DUMP_SIZE: u32 = 65528;
const FORMAT_LOST: u64 = 1 << 4;

pub struct Kernel {
    pub cpus: Vec<u32>,
    pub abi: Arc<PluginAbi>,
    pub layout: Layout,
    pub register_mask: u64,
    /// Whether we may sample the kernel's own code.
    pub can_be_sampled: bool,
    /// The `read_format` that counts an event's lost samples, or 0 before Linux 6.0.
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
    /// CPUs have the numbers below this.
    pub fn cpu_limit(&self) -> u32 {
        self.cpus.last().map_or(1, |last| last + 1)
    }

    pub fn probe(machine: &Machine) -> Result<Self> {
        let cpus = online_cpus().context("cannot read /sys/devices/system/cpu/online")?;
        let try_open = |attr: Attr| attr.open(Scope::CallingThread, cpus[0]);
        let accepts = |attr: Attr| try_open(attr).is_ok();
        if let Err(error) = try_open(Attr::dummy()) {
            return Err(refusal::explain(&error, "anything", &Attr::dummy(), Scope::CallingThread));
        }

        let uname = description().uname.unwrap_or_default();
        let unknown =
            || format!("no plugin serves this machine, {uname}: see `xunwind plugins list`");
        let e_machine = machine.e_machine.with_context(unknown)?;
        machine.required_plugin(e_machine)?;
        // A 32-bit kernel either refuses the slots of its 64-bit sibling, or has the same.
        let widths: &[bool] = if is_32_bit() { &[false, true] } else { &[true, false] };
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

        let mut tracking =
            Attr::dummy().with(&[flag::MMAP, flag::MMAP2, flag::COMM, flag::COMM_EXEC, flag::TASK]);
        for newer in [flag::KSYMBOL, flag::BUILD_ID] {
            tracking =
                Some(tracking.with(&[newer])).filter(|attr| accepts(*attr)).unwrap_or(tracking);
        }
        let counts_losses = accepts(Attr { read_format: FORMAT_LOST, ..Attr::dummy() });
        Ok(Self {
            abi: Arc::clone(abi),
            layout: layout.clone(),
            register_mask,
            can_be_sampled: accepts(Attr::new(pmu::SOFTWARE, software::DUMMY)),
            read_format: if counts_losses { FORMAT_LOST } else { 0 },
            tracking,
            cpus,
        })
    }
}

/// We may be a 32-bit program on a 64-bit kernel, which shows in the width of its addresses.
fn is_32_bit() -> bool {
    let mut start = [0; 9];
    let read = fs::File::open("/proc/kallsyms")
        .and_then(|mut list| std::io::Read::read_exact(&mut list, &mut start));
    if read.is_ok() { start[8] == b' ' } else { usize::BITS == 32 }
}

fn online_cpus() -> Option<Vec<u32>> {
    let list = fs::read_to_string("/sys/devices/system/cpu/online").ok()?;
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(cpus).filter(|cpus| !cpus.is_empty())
}

/// The machine's memory, in bytes.
pub fn memory_size() -> u64 {
    let info = rustix::system::sysinfo();
    #[allow(clippy::useless_conversion, reason = "it is a C `long`")]
    u64::from(info.totalram).saturating_mul(info.mem_unit.into())
}

/// The time on the clock that our records have, in nanoseconds.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
