//! A recording's events, as `perf_event_attr` describes them.

use super::encode::ByteOrder;
use super::wakeups::{self, WakeupFields};
use bytes::Bytes;
use xunwind_engine::description::{CallGraph, EventInfo};
use xunwind_model::wire::Cursor;

/// The bits of `sample_type`.
pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;
}

/// Positions in the attr's word of flags.
pub mod flag {
    pub const DISABLED: u32 = 0;
    pub const INHERIT: u32 = 1;
    pub const PINNED: u32 = 2;
    pub const EXCLUDE_USER: u32 = 4;
    pub const EXCLUDE_KERNEL: u32 = 5;
    pub const EXCLUDE_HV: u32 = 6;
    pub const EXCLUDE_IDLE: u32 = 7;
    pub const MMAP: u32 = 8;
    pub const COMM: u32 = 9;
    pub const FREQUENCY: u32 = 10;
    pub const ENABLE_ON_EXEC: u32 = 12;
    pub const TASK: u32 = 13;
    pub const WATERMARK: u32 = 14;
    /// Two bits.
    pub const PRECISE_IP: u32 = 15;
    pub const SAMPLE_ID_ALL: u32 = 18;
    pub const EXCLUDE_HOST: u32 = 19;
    pub const EXCLUDE_GUEST: u32 = 20;
    pub const EXCLUDE_CALLCHAIN_KERNEL: u32 = 21;
    pub const EXCLUDE_CALLCHAIN_USER: u32 = 22;
    pub const MMAP2: u32 = 23;
    pub const COMM_EXEC: u32 = 24;
    pub const USE_CLOCKID: u32 = 25;
    pub const CONTEXT_SWITCH: u32 = 26;
    pub const KSYMBOL: u32 = 29;
    pub const BUILD_ID: u32 = 34;
    pub const DEFER_CALLCHAIN: u32 = 38;
}

pub const TYPE_HARDWARE: u32 = 0;
pub const TYPE_SOFTWARE: u32 = 1;
pub const TYPE_TRACEPOINT: u32 = 2;
const TYPE_BREAKPOINT: u32 = 5;
/// `task-clock`, which follows `cpu-clock` at the start of the software events.
const LAST_CLOCK: u64 = 1;

/// In a sample's `misc`: its address is the one that the hardware recorded.
const MISC_EXACT_IP: u16 = 1 << 14;

/// The size of the first `perf_event_attr`, which a size of 0 stands for.
pub const FIRST_ATTR_SIZE: usize = 64;

/// Real recordings have at most a few thousand events.
pub const MAX_EVENTS: usize = u16::MAX as usize;

/// The bits of `branch_sample_type` that matter for reading a sample.
pub mod branch {
    pub const CALL_STACK: u64 = 1 << 11;
    pub const HW_INDEX: u64 = 1 << 17;
    pub const COUNTERS: u64 = 1 << 19;
}

#[derive(Clone, Debug, Default)]
pub struct Event {
    pub name: String,
    /// The attr as it was recorded.
    pub attr: Bytes,
    /// The ids that its records carry.
    pub ids: Vec<u64>,
    pub pmu: u32,
    pub config: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_type: u64,
    /// Whether its branch stacks are followed by counters, as any member of its group may ask.
    pub has_branch_counters: bool,
    /// The slots of the user registers in each sample.
    pub register_mask: u64,
    /// The size asked for each stack dump.
    pub dump_size: u32,
    /// Whether its samples tell time spent off the CPU, in their raw data.
    pub is_off_cpu: bool,
    /// If it is the tracepoint `sched_waking`.
    pub wakeup: Option<WakeupFields>,
    period_or_frequency: u64,
    /// How many entries a call chain may have; 0 for `kernel.perf_event_max_stack`.
    pub max_stack: u16,
    clock: u32,
    flags: u64,
}

impl Event {
    /// Fields that an older, shorter attr lacks are zero.
    pub fn parse(attr: Bytes, ids: Vec<u64>, big_endian: bool) -> Self {
        let start = Cursor::new(&attr, big_endian);
        let word = |offset| start.at(offset).u64().unwrap_or(0);
        let half = |offset| start.at(offset).u32().unwrap_or(0);
        Self {
            name: String::new(),
            pmu: half(0),
            config: word(8),
            period_or_frequency: word(16),
            sample_type: word(24),
            read_format: word(32),
            flags: ByteOrder { big_endian }.flags(word(40)),
            branch_type: word(72),
            has_branch_counters: word(72) & branch::COUNTERS != 0,
            register_mask: word(80),
            dump_size: half(88),
            clock: half(92),
            max_stack: start.at(108).u16().unwrap_or(0),
            is_off_cpu: false,
            wakeup: None,
            attr,
            ids,
        }
    }

    #[inline]
    pub fn has(&self, fields: u64) -> bool {
        self.sample_type & fields != 0
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        self.flags >> flag & 1 != 0
    }

    /// Whether its times are `CLOCK_MONOTONIC`, as `-k mono` asks.
    pub fn has_monotonic_times(&self) -> bool {
        self.has(field::TIME) && self.has_flag(flag::USE_CLOCKID) && self.clock == 1
    }

    pub fn is_tracepoint(&self) -> bool {
        self.pmu == TYPE_TRACEPOINT
    }

    /// Whether its branch records are the hardware's call stack (`--call-graph lbr`).
    pub fn has_branch_call_stack(&self) -> bool {
        self.has(field::BRANCH_STACK) && self.branch_type & branch::CALL_STACK != 0
    }

    /// Whether its chains come from an unwinder. Injection leaves the size of the dumps that it removed.
    pub fn has_unwound_chains(&self) -> bool {
        self.dump_size != 0
    }

    /// Whether its samples say more about the stack than their own address.
    pub fn has_stacks(&self) -> bool {
        self.has(field::CALLCHAIN | field::STACK_USER) || self.is_off_cpu
    }

    /// A timer is never precise, whatever was asked of it. Hardware that weighs its samples, and
    /// AMD's IBS, tags single instructions without being asked.
    fn is_precise(&self) -> bool {
        match self.pmu {
            TYPE_SOFTWARE => self.config > LAST_CLOCK,
            TYPE_TRACEPOINT | TYPE_BREAKPOINT => true,
            _ => {
                self.flags >> flag::PRECISE_IP & 3 != 0
                    || self.has(field::WEIGHT | field::WEIGHT_STRUCT)
                    || self.name.starts_with("ibs_")
            }
        }
    }

    /// Whether a processor's counter raises it.
    #[inline]
    pub fn is_hardware(&self) -> bool {
        ![TYPE_SOFTWARE, TYPE_TRACEPOINT, TYPE_BREAKPOINT].contains(&self.pmu)
    }

    /// Whether the kernel may have put the address that the hardware recorded among the registers
    /// of the interrupt, which came later. `misc` is the sample's.
    #[inline]
    pub fn may_skid(&self, misc: u16) -> bool {
        misc & MISC_EXACT_IP != 0 || self.is_hardware() && self.is_precise()
    }

    pub fn info(&self) -> EventInfo {
        let call_graph = if self.has(field::STACK_USER) {
            Some(CallGraph::Dwarf { dump_size: self.dump_size })
        } else if self.has_branch_call_stack() {
            Some(CallGraph::BranchRecords)
        } else if self.has_unwound_chains() {
            Some(CallGraph::Unwound)
        } else {
            self.has_stacks().then_some(CallGraph::FramePointers)
        };
        EventInfo {
            name: self.name.clone(),
            call_graph,
            is_precise: self.is_precise(),
            is_context_switch: self.is_context_switch(),
            is_hardware: self.is_hardware(),
        }
    }

    pub fn is_context_switch(&self) -> bool {
        const CONTEXT_SWITCHES: u64 = 3;
        (self.pmu, self.config) == (TYPE_SOFTWARE, CONTEXT_SWITCHES)
            || self.is_tracepoint() && self.name.starts_with("sched:sched_switch")
    }

    /// Whether `record --wall` has added it, only to tell who ended each wait.
    pub fn is_for_wakers(&self) -> bool {
        self.wakeup.is_some() && self.name == wakeups::OWN_EVENT_NAME
    }

    /// The weight of a sample that carries no period.
    pub fn default_period(&self) -> u64 {
        if self.has_flag(flag::FREQUENCY) { 1 } else { self.period_or_frequency.max(1) }
    }

    /// The bytes that those of `fields` that are present take, at one word each.
    #[inline]
    pub fn size_of(&self, fields: u64) -> usize {
        8 * (self.sample_type & fields).count_ones() as usize
    }

    /// A name for an event that the recording does not name.
    pub fn generic_name(&self) -> String {
        let known = usize::try_from(self.config).ok().and_then(|n| generic_names(self.pmu).nth(n));
        known.map_or_else(|| format!("type{}/{:#x}", self.pmu, self.config), Into::into)
    }
}

/// The names of the events that every kernel has, in the order of their numbers.
pub fn generic_names(pmu: u32) -> impl Iterator<Item = &'static str> {
    let names = match pmu {
        TYPE_HARDWARE => {
            "cycles instructions cache-references cache-misses branches branch-misses \
                 bus-cycles stalled-cycles-frontend stalled-cycles-backend ref-cycles"
        }
        TYPE_SOFTWARE => {
            "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults \
                 major-faults alignment-faults emulation-faults dummy bpf-output cgroup-switches"
        }
        _ => "",
    };
    names.split_whitespace()
}
