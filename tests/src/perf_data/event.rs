//! An event's attributes, and the samples that they describe.

use super::Bytes;

/// The bits of [`Event::sample_type`].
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
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const TRANSACTION: u64 = 1 << 17;
    pub const REGS_INTR: u64 = 1 << 18;
    pub const PHYS_ADDR: u64 = 1 << 19;
    pub const AUX: u64 = 1 << 20;
    pub const CGROUP: u64 = 1 << 21;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
    pub const CODE_PAGE_SIZE: u64 = 1 << 23;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;
}

/// The bits of [`Event::flags`], as a little-endian machine numbers them.
pub mod flag {
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
    pub const MMAP2: u64 = 1 << 23;
    pub const USE_CLOCKID: u64 = 1 << 25;
    pub const DEFER_CALLCHAIN: u64 = 1 << 38;
}

/// The entries of a call chain that say whose addresses follow.
pub mod context {
    pub const KERNEL: u64 = -128i64 as u64;
    pub const USER: u64 = -512i64 as u64;
    pub const USER_DEFERRED: u64 = -640i64 as u64;
}

/// A `perf_event_attr`, with the event's name and ids.
#[derive(Clone, Debug)]
pub struct Event {
    pub name: String,
    pub ids: Vec<u64>,
    pub kind: u32,
    pub config: u64,
    pub period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    pub branch_sample_type: u64,
    pub regs_user: u64,
    pub stack_user: u32,
    pub regs_intr: u64,
    /// Whether every dump takes `stack_user` bytes. Otherwise it takes only the room that it needs.
    pub pads_dumps: bool,
}

/// `cpu-clock`, sampling the address, thread, time and period.
impl Default for Event {
    fn default() -> Self {
        Self {
            name: "cpu-clock".into(),
            ids: vec![1],
            kind: 1,
            config: 0,
            period: 1,
            sample_type: field::IP | field::TID | field::TIME | field::PERIOD,
            read_format: 0,
            flags: flag::SAMPLE_ID_ALL | flag::MMAP2,
            branch_sample_type: 0,
            regs_user: 0,
            stack_user: 0,
            regs_intr: 0,
            pads_dumps: true,
        }
    }
}

impl Event {
    pub(super) const ATTR_SIZE: u32 = 136;

    /// The event of `--call-graph fp`.
    pub fn frame_pointer() -> Self {
        Self::default().sampling(field::CALLCHAIN)
    }

    /// The event of `--call-graph dwarf,STACK_USER` with this register mask.
    pub fn dwarf(regs_user: u64, stack_user: u32) -> Self {
        let event = Self::frame_pointer().sampling(field::REGS_USER | field::STACK_USER);
        Self { regs_user, stack_user, flags: event.flags | flag::EXCLUDE_CALLCHAIN_USER, ..event }
    }

    /// Adds fields to the samples.
    pub fn sampling(self, fields: u64) -> Self {
        Self { sample_type: self.sample_type | fields, ..self }
    }

    /// The event of `-k mono`.
    pub fn monotonic(self) -> Self {
        Self { flags: self.flags | flag::USE_CLOCKID, ..self }
    }

    pub(super) fn write_attr(&self, out: &mut Bytes) {
        let flags = if out.big_endian { self.flags.reverse_bits() } else { self.flags };
        out.u32(self.kind).u32(Self::ATTR_SIZE);
        out.u64s(&[self.config, self.period, self.sample_type, self.read_format, flags, 0, 0, 0]);
        let clock = u32::from(self.flags & flag::USE_CLOCKID != 0);
        out.u64(self.branch_sample_type).u64(self.regs_user).u32(self.stack_user).u32(clock);
        out.u64s(&[self.regs_intr, 0, 0, 0, 0]);
    }

    /// Writes those of `fields` that the event samples, in the order given.
    pub(super) fn write_fields(&self, out: &mut Bytes, sample: &Sample, fields: &[u64]) {
        let id = sample.id.or(self.ids.first().copied()).unwrap_or(0);
        for &bit in fields.iter().filter(|&bit| self.sample_type & bit != 0) {
            match bit {
                field::IDENTIFIER | field::ID | field::STREAM_ID => out.u64(id),
                field::IP => out.u64(sample.ip),
                field::TID => out.u32(sample.pid).u32(sample.tid),
                field::TIME => out.u64(sample.time),
                field::ADDR => out.u64(sample.addr),
                field::CPU => out.u32(sample.cpu).u32(0),
                field::PERIOD => out.u64(sample.period),
                field::READ => out.u64s(&sample.read),
                field::CALLCHAIN => out.u64(sample.callchain.len() as u64).u64s(&sample.callchain),
                field::RAW => {
                    let size = (sample.raw.len() + 4).next_multiple_of(8) - 4;
                    out.u32(size as u32).padded(&sample.raw, size)
                }
                field::BRANCH_STACK if sample.branch_stack.is_empty() => out.u64(0),
                field::BRANCH_STACK => out.u64s(&sample.branch_stack),
                field::REGS_USER => sample.write_registers(out, self.regs_user),
                field::REGS_INTR => sample.write_registers(out, self.regs_intr),
                field::STACK_USER if sample.abi == 0 => out.u64(0),
                field::STACK_USER => {
                    let size = self.stack_user as usize;
                    let valid = &sample.stack[..sample.stack.len().min(size)];
                    let size =
                        if self.pads_dumps { size } else { valid.len().max(1).next_multiple_of(8) };
                    out.u64(size as u64).padded(valid, size).u64(valid.len() as u64)
                }
                field::WEIGHT | field::WEIGHT_STRUCT => out.u64(sample.weight),
                field::DATA_SRC => out.u64(sample.data_src),
                // AUX is among these: its size is 0.
                _ => out.u64(0),
            };
        }
    }
}

/// A sample. Only the fields that its event asks for are written.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// The event's index, in the order in which the events were added.
    pub event: usize,
    /// In place of the event's first id.
    pub id: Option<u64>,
    pub in_kernel: bool,
    pub ip: u64,
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub addr: u64,
    pub cpu: u32,
    pub period: u64,
    /// The words of the READ field, as the event's `read_format` lays them out.
    pub read: Vec<u64>,
    pub callchain: Vec<u64>,
    pub raw: Vec<u8>,
    /// All the words of the BRANCH_STACK field, its count included.
    pub branch_stack: Vec<u64>,
    /// 0 for no user context, 1 for a 32-bit task, 2 for a 64-bit one.
    pub abi: u64,
    /// Indexed by slot, whatever the mask. Slots past the end are 0.
    pub registers: Vec<u64>,
    /// The valid bytes of the dump. They are cut or padded to the event's `stack_user`.
    pub stack: Vec<u8>,
    pub weight: u64,
    pub data_src: u64,
}

impl Sample {
    pub(super) const WIRE_ORDER: [u64; 25] = {
        use field::*;
        [
            IDENTIFIER,
            IP,
            TID,
            TIME,
            ADDR,
            ID,
            STREAM_ID,
            CPU,
            PERIOD,
            READ,
            CALLCHAIN,
            RAW,
            BRANCH_STACK,
            REGS_USER,
            STACK_USER,
            WEIGHT,
            WEIGHT_STRUCT,
            DATA_SRC,
            TRANSACTION,
            REGS_INTR,
            PHYS_ADDR,
            CGROUP,
            DATA_PAGE_SIZE,
            CODE_PAGE_SIZE,
            AUX,
        ]
    };

    /// A user-mode sample of a process's main thread, with period 1.
    pub fn new(pid: u32, time: u64, ip: u64) -> Self {
        Self { pid, tid: pid, time, ip, period: 1, ..Self::default() }
    }

    fn write_registers<'a>(&self, out: &'a mut Bytes, mask: u64) -> &'a mut Bytes {
        let slots = (0..64).filter(|slot| self.abi != 0 && mask >> slot & 1 != 0);
        slots.fold(out.u64(self.abi), |out, slot| {
            out.u64(self.registers.get(slot).copied().unwrap_or(0))
        })
    }
}
