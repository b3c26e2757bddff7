//! Making a `perf_event_attr`.
//!
//! No crate gives it for all the machines that record: perf-event-open-sys has no bindings for arm,
//! mips or csky, and perf-event-open keeps its own private.

use xunwind_formats::perf::encode::ByteOrder;
use xunwind_formats::perf::event::{field, flag};

/// The byte order of what the running kernel reads and writes.
pub const NATIVE: ByteOrder = ByteOrder { big_endian: cfg!(target_endian = "big") };

/// The fields that all our records have: in a sample, or at the end of any other.
pub const SAMPLE_ID: u64 = field::IDENTIFIER | field::TID | field::TIME | field::CPU;

/// The size as of Linux 4.8. Later fields are not needed.
const SIZE: usize = 112;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attr {
    pub pmu: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
    pub period_or_frequency: u64,
    pub sample_type: u64,
    pub read_format: u64,
    /// From bit 0, in the order of the header's bit field.
    pub flags: u64,
    /// `precise_ip`, from 0 to 3.
    pub precision: u8,
    /// How many bytes a ring gathers before it wakes us.
    pub watermark: u32,
    /// A breakpoint's `bp_type`. Its address and its length are the last two of `config`.
    pub breakpoint_type: u32,
    pub register_mask: u64,
    pub dump_size: u32,
    /// How many entries a call chain may have; 0 for the kernel's limit.
    pub max_stack: u16,
}

pub mod pmu {
    pub use xunwind_formats::perf::event::{
        TYPE_HARDWARE as HARDWARE, TYPE_SOFTWARE as SOFTWARE, TYPE_TRACEPOINT as TRACEPOINT,
    };
    pub const CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;
}

pub mod software {
    pub const CPU_CLOCK: u64 = 0;
    pub const TASK_CLOCK: u64 = 1;
    pub const CONTEXT_SWITCHES: u64 = 3;
    pub const DUMMY: u64 = 9;
    pub const BPF_OUTPUT: u64 = 10;
}

/// The bits of `read_format`.
pub mod format {
    pub const TIME_RUNNING: u64 = 1 << 1;
    pub const LOST: u64 = 1 << 4;
}

impl Attr {
    pub fn new(pmu: u32, config: u64) -> Self {
        let attr = Self { pmu, config: [config, 0, 0], sample_type: SAMPLE_ID, ..Self::default() };
        attr.with(&[flag::DISABLED, flag::SAMPLE_ID_ALL, flag::USE_CLOCKID])
    }

    /// An event that counts nothing, and that anyone may open who may use perf at all.
    pub fn dummy() -> Self {
        Self::new(pmu::SOFTWARE, software::DUMMY).with(&[flag::EXCLUDE_KERNEL, flag::EXCLUDE_HV])
    }

    pub fn with(self, flags: &[u32]) -> Self {
        Self { flags: flags.iter().fold(self.flags, |all, flag| all | 1 << flag), ..self }
    }

    pub fn has_flag(&self, flag: u32) -> bool {
        self.flags >> flag & 1 != 0
    }

    pub fn is(&self, pmu: u32, config: u64) -> bool {
        (self.pmu, self.config[0]) == (pmu, config)
    }

    /// A tracepoint takes only another kind of program, which would run for every process.
    pub fn takes_bpf(&self) -> bool {
        self.dump_size > 0 && self.pmu != pmu::TRACEPOINT
    }

    /// Whether it counts nanoseconds.
    pub fn is_clock(&self) -> bool {
        self.is(pmu::SOFTWARE, software::CPU_CLOCK) || self.is(pmu::SOFTWARE, software::TASK_CLOCK)
    }

    /// Whether its samples are taken in the interrupt of a processor's counter.
    pub fn is_hardware(&self) -> bool {
        ![pmu::SOFTWARE, pmu::TRACEPOINT].contains(&self.pmu)
    }

    pub fn to_bytes(self) -> [u8; SIZE] {
        let precision_shift =
            if NATIVE.big_endian { 62 - flag::PRECISE_IP } else { flag::PRECISE_IP };
        let flags = NATIVE.flags(self.flags) | u64::from(self.precision) << precision_shift;
        let words = [
            (8, self.config[0]),
            (16, self.period_or_frequency),
            (24, self.sample_type),
            (32, self.read_format),
            (40, flags),
            (56, self.config[1]),
            (64, self.config[2]),
            (80, self.register_mask),
        ];
        // Jitdumps have the monotonic clock's times.
        let clock = libc::CLOCK_MONOTONIC as u32;
        let halves = [
            (0, self.pmu),
            (4, SIZE as u32),
            (48, self.watermark),
            (52, self.breakpoint_type),
            (88, self.dump_size),
            (92, clock),
        ];
        let mut bytes = [0; SIZE];
        for (offset, word) in words {
            bytes[offset..][..8].copy_from_slice(&NATIVE.u64(word));
        }
        for (offset, half) in halves {
            bytes[offset..][..4].copy_from_slice(&NATIVE.u32(half));
        }
        bytes[108..110].copy_from_slice(&self.max_stack.to_ne_bytes());
        bytes
    }
}
