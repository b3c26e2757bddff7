//! Writes recordings as perf does, in either byte order and either container.

mod bytes;
mod event;

pub use bytes::Bytes;
pub use event::{Event, Sample, context, field, flag};
use std::collections::BTreeMap;

/// Record types.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const ATTR: u32 = 64;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const FEATURE: u32 = 80;
}

/// Feature numbers.
pub mod feature {
    pub const BUILD_ID: u32 = 2;
    pub const HOSTNAME: u32 = 3;
    pub const OSRELEASE: u32 = 4;
    pub const ARCH: u32 = 6;
    pub const EVENT_DESC: u32 = 12;
    pub const E_MACHINE: u32 = 33;
}

/// The pid of the kernel's mappings.
pub const KERNEL_PID: u32 = u32::MAX;

const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
const MISC_KERNEL: u16 = 1;
const MISC_USER: u16 = 2;

/// A region of a process's memory.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub pid: u32,
    pub start: u64,
    pub size: u64,
    pub file_offset: u64,
    pub path: Vec<u8>,
    pub executable: bool,
    /// Written only by [`PerfData::mmap2`], and only if it is not empty.
    pub build_id: Vec<u8>,
    /// Takes the place of a build id that is empty.
    pub inode: u64,
}

impl Mapping {
    /// Executable memory, from the start of a file.
    pub fn code(pid: u32, start: u64, size: u64, path: impl Into<Vec<u8>>) -> Self {
        Self { pid, start, size, path: path.into(), executable: true, ..Self::default() }
    }

    fn misc(&self) -> u16 {
        const NOT_EXECUTABLE: u16 = 0x2000;
        let mode = if self.pid == KERNEL_PID { MISC_KERNEL } else { MISC_USER };
        mode | if self.executable { 0 } else { NOT_EXECUTABLE }
    }
}

/// A recording that is being written. Records stand in the order of the calls.
#[derive(Clone, Debug)]
pub struct PerfData {
    events: Vec<Event>,
    records: Bytes,
    features: BTreeMap<u32, Vec<u8>>,
    time: u64,
}

impl PerfData {
    /// A recording of one event, with a host name and no word of its architecture.
    pub fn new(big_endian: bool, event: Event) -> Self {
        let records = Bytes::new(big_endian);
        let mut recording =
            Self { events: Vec::new(), records, features: BTreeMap::new(), time: 0 };
        recording.event(event).string_feature(feature::HOSTNAME, "fixture");
        recording
    }

    /// An empty buffer in the recording's byte order.
    pub fn bytes(&self) -> Bytes {
        Bytes::new(self.records.big_endian)
    }

    /// Adds an event. Several need ids of their own, and samples with `ID` or `IDENTIFIER`.
    pub fn event(&mut self, event: Event) -> &mut Self {
        self.events.push(event);
        let mut body = self.bytes();
        body.u32(self.events.len() as u32).u32(Event::ATTR_SIZE);
        for event in &self.events {
            event.write_attr(&mut body);
            body.u32(event.ids.len() as u32).string(&event.name).u64s(&event.ids);
        }
        self.feature(feature::EVENT_DESC, &body.bytes)
    }

    pub fn feature(&mut self, number: u32, payload: &[u8]) -> &mut Self {
        self.features.insert(number, payload.to_vec());
        self
    }

    pub fn string_feature(&mut self, number: u32, text: &str) -> &mut Self {
        self.feature(number, &self.bytes().string(text).bytes)
    }

    /// The machine as `uname -m` spells it.
    pub fn arch(&mut self, uname: &str) -> &mut Self {
        self.string_feature(feature::ARCH, uname)
    }

    pub fn e_machine(&mut self, machine: u16, flags: u32) -> &mut Self {
        self.feature(feature::E_MACHINE, &self.bytes().u32(machine.into()).u32(flags).bytes)
    }

    /// Adds a file to the table of build ids, where perf 6.1 keeps them.
    pub fn build_id(&mut self, path: &str, id: &[u8]) -> &mut Self {
        const HAS_SIZE: u16 = 0x8000;
        let (mut body, mut record) = (self.bytes(), self.bytes());
        body.u32(u32::MAX).padded(id, 20).padded(&[id.len() as u8], 4);
        body.padded(path.as_bytes(), (path.len() + 1).next_multiple_of(64) + 4);
        let mode = if path.starts_with("[kernel") { MISC_KERNEL } else { MISC_USER };
        record.record(kind::BUILD_ID, mode | HAS_SIZE, &body.bytes);
        self.features.entry(feature::BUILD_ID).or_default().extend(record.bytes);
        self
    }

    /// Sets the time of the records that follow, other than samples. It starts as 0: "at once".
    pub fn at(&mut self, time: u64) -> &mut Self {
        self.time = time;
        self
    }

    pub fn mmap(&mut self, map: &Mapping) -> &mut Self {
        let mut body = self.bytes();
        body.u32(map.pid).u32(map.pid).u64s(&[map.start, map.size, map.file_offset]);
        self.kernel_record(kind::MMAP, map.misc(), map.pid, map.pid, body.name(&map.path))
    }

    pub fn mmap2(&mut self, map: &Mapping) -> &mut Self {
        const HAS_BUILD_ID: u16 = 0x4000;
        const PRIVATE: u32 = 2;
        let mut body = self.bytes();
        body.u32(map.pid).u32(map.pid).u64s(&[map.start, map.size, map.file_offset]);
        match map.build_id.len() {
            0 => body.u64s(&[0, map.inode, 0]),
            size => body.padded(&[size as u8], 4).padded(&map.build_id, 20),
        };
        body.u32(if map.executable { 0b101 } else { 0b011 }).u32(PRIVATE);
        let misc = map.misc() | if map.build_id.is_empty() { 0 } else { HAS_BUILD_ID };
        self.kernel_record(kind::MMAP2, misc, map.pid, map.pid, body.name(&map.path))
    }

    /// A thread takes a name.
    pub fn comm(&mut self, pid: u32, tid: u32, name: impl AsRef<[u8]>) -> &mut Self {
        self.name_thread(0, pid, tid, name.as_ref())
    }

    /// A process starts a new program.
    pub fn exec(&mut self, pid: u32, name: impl AsRef<[u8]>) -> &mut Self {
        const EXEC: u16 = 0x2000;
        self.name_thread(EXEC, pid, pid, name.as_ref())
    }

    fn name_thread(&mut self, misc: u16, pid: u32, tid: u32, name: &[u8]) -> &mut Self {
        self.kernel_record(kind::COMM, misc, pid, tid, self.bytes().u32(pid).u32(tid).name(name))
    }

    /// The main thread of `parent` starts a process, or a thread if `pid` is `parent`.
    pub fn fork(&mut self, parent: u32, pid: u32, tid: u32) -> &mut Self {
        self.task(kind::FORK, parent, pid, tid)
    }

    pub fn exit(&mut self, pid: u32, tid: u32) -> &mut Self {
        self.task(kind::EXIT, pid, pid, tid)
    }

    fn task(&mut self, kind: u32, parent: u32, pid: u32, tid: u32) -> &mut Self {
        let mut body = self.bytes();
        body.u32(pid).u32(parent).u32(tid).u32(parent).u64(self.time);
        self.kernel_record(kind, 0, pid, tid, &mut body)
    }

    pub fn lost(&mut self, count: u64) -> &mut Self {
        let id = self.events[0].ids.first().copied().unwrap_or(0);
        self.kernel_record(kind::LOST, 0, 0, 0, self.bytes().u64(id).u64(count))
    }

    pub fn sample(&mut self, sample: &Sample) -> &mut Self {
        let mut body = self.bytes();
        self.events[sample.event].write_fields(&mut body, sample, &Sample::WIRE_ORDER);
        let misc = if sample.in_kernel { MISC_KERNEL } else { MISC_USER };
        self.record(kind::SAMPLE, misc, &body.bytes)
    }

    pub fn finished_round(&mut self) -> &mut Self {
        self.record(kind::FINISHED_ROUND, 0, &[])
    }

    /// Any record that the kernel writes: `body`, then the fields of `sample_id_all`.
    pub fn kernel_record(
        &mut self,
        kind: u32,
        misc: u16,
        pid: u32,
        tid: u32,
        body: &mut Bytes,
    ) -> &mut Self {
        use field::{CPU, ID, IDENTIFIER, STREAM_ID, TID, TIME};
        let event = &self.events[0];
        if event.flags & flag::SAMPLE_ID_ALL != 0 {
            let owner = Sample { tid, ..Sample::new(pid, self.time, 0) };
            event.write_fields(body, &owner, &[TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER]);
        }
        self.record(kind, misc, &body.bytes)
    }

    /// Any record: a header, then `body` as it is.
    pub fn record(&mut self, kind: u32, misc: u16, body: &[u8]) -> &mut Self {
        self.records.record(kind, misc, body);
        self
    }

    /// Bytes among the records, with no header.
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.records.raw(bytes);
        self
    }

    /// Removes and returns the records so far, to be compressed or put in a file of their own.
    pub fn take_records(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.records.bytes)
    }

    /// What `perf record -o FILE` writes.
    pub fn to_file(&self) -> Vec<u8> {
        const HEADER_SIZE: u64 = 104;
        let size = |part: &Bytes| part.bytes.len() as u64;
        let (mut ids, mut attrs) = (self.bytes(), self.bytes());
        for event in &self.events {
            event.write_attr(&mut attrs);
            attrs.u64(HEADER_SIZE + size(&ids)).u64(8 * event.ids.len() as u64);
            ids.u64s(&event.ids);
        }
        let attrs_start = HEADER_SIZE + size(&ids);
        let data_start = attrs_start + size(&attrs);
        let mut bitmap = [0; 4];
        for &number in self.features.keys() {
            bitmap[number as usize / 64] |= 1 << (number % 64);
        }

        let mut out = self.bytes();
        out.u64s(&[MAGIC, HEADER_SIZE, u64::from(Event::ATTR_SIZE) + 16]);
        out.u64s(&[attrs_start, size(&attrs), data_start, size(&self.records), 0, 0]);
        out.u64s(&bitmap).raw(&ids.bytes).raw(&attrs.bytes).raw(&self.records.bytes);
        let mut offset = size(&out) + 16 * self.features.len() as u64;
        for payload in self.features.values() {
            out.u64(offset).u64(payload.len() as u64);
            offset += payload.len() as u64;
        }
        out.bytes.extend(self.features.values().flatten());
        out.bytes
    }

    /// What `perf record -o -` writes.
    pub fn to_pipe(&self) -> Vec<u8> {
        const END_OF_FEATURES: u64 = 35;
        let mut out = self.bytes();
        out.u64(MAGIC).u64(16);
        for event in &self.events {
            let mut body = self.bytes();
            event.write_attr(&mut body);
            out.record(kind::ATTR, 0, &body.u64s(&event.ids).bytes);
        }
        for (&number, payload) in &self.features {
            if number == feature::BUILD_ID {
                out.raw(payload);
            } else {
                out.record(kind::FEATURE, 0, &self.bytes().u64(number.into()).raw(payload).bytes);
            }
        }
        out.record(kind::FEATURE, 0, &self.bytes().u64(END_OF_FEATURES).bytes);
        out.raw(&self.records.bytes);
        out.bytes
    }
}
