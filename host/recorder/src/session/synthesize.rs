//! The records that the kernel would have written, had we been there: of running processes, of the
//! kernel itself, and of threads that wait.

use super::round::{Captured, SampleKind, Stamp};
use std::fs::File;
use std::io::{BufRead, BufReader};
use xunwind_capture::process::Process;
use xunwind_capture::system::System;
use xunwind_capture::system::attr::NATIVE;
use xunwind_debuginfo::perf_map::split_hex;
use xunwind_engine::images::running;
use xunwind_formats::perf::encode::padded_name;
use xunwind_formats::perf::record::{HEADER_SIZE, MISC_MMAP_BUILD_ID, MISC_VARIANT, Record, kind};
use xunwind_model::build_id::BuildId;
use xunwind_model::region::Region;

const MODE_KERNEL: u16 = 1;
const MODE_USER: u16 = 2;
/// Where an MMAP2 record has its file's build id, or else its device, inode and generation.
const FILE_IDENTITY: usize = HEADER_SIZE + 32;
/// Where a sample has its pid and tid, which follow its event's id and its address.
const SAMPLE_TASK: usize = HEADER_SIZE + 16;
pub const SAMPLE_TIME: usize = SAMPLE_TASK + 8;

impl Stamp {
    fn ids(self) -> Vec<u8> {
        [self.pid, self.tid].map(|id| NATIVE.u32(id)).concat()
    }

    fn id(self) -> u64 {
        u64::from(self.event) + 1
    }

    /// Any record but a sample.
    pub fn record(self, kind: u32, misc: u16, body: &[&[u8]]) -> Captured {
        let trailer = [self.ids_time_and_cpu(), NATIVE.words([self.id()])].concat();
        self.captured(kind, misc, &[&body.concat(), &trailer])
    }

    fn ids_time_and_cpu(self) -> Vec<u8> {
        [&self.ids()[..], &NATIVE.u64(self.time), &NATIVE.u32(self.cpu), &[0; 4]].concat()
    }

    fn captured(self, kind: u32, misc: u16, parts: &[&[u8]]) -> Captured {
        let bytes = NATIVE.record(kind, misc, parts).unwrap_or_default().into();
        Captured::new(self, Record { bytes, kind, misc, event: self.event })
    }

    pub fn lost_samples(self, count: u64) -> Captured {
        self.record(kind::LOST_SAMPLES, 0, &[&NATIVE.u64(count)])
    }

    pub fn lost_records(self, count: u64) -> Captured {
        self.record(kind::LOST, 0, &[&NATIVE.words([self.id(), count])])
    }

    pub fn switch_out(self) -> Captured {
        self.record(kind::SWITCH, MISC_VARIANT, &[])
    }

    pub fn switch_in(self) -> Captured {
        self.record(kind::SWITCH, 0, &[])
    }

    pub fn comm(self, name: &[u8], is_exec: bool) -> Captured {
        let misc = if is_exec { MISC_VARIANT } else { 0 };
        self.record(kind::COMM, misc, &[&self.ids(), &padded_name(name)])
    }

    pub fn exit(self) -> Captured {
        let ids = [self.pid, self.pid, self.tid, self.tid].map(|id| NATIVE.u32(id));
        self.record(kind::EXIT, 0, &[ids.as_flattened(), &NATIVE.u64(self.time)])
    }

    /// A sample without chain, registers or dump. `period` is `None` if its event's is fixed.
    pub fn sample(self, kind: SampleKind, period: Option<u64>) -> Captured {
        let ip = if let SampleKind::Blocked { pc, .. } | SampleKind::Stopped { pc } = kind {
            pc
        } else {
            0
        };
        let rest = NATIVE.words(period.into_iter().chain([0; 3]));
        let body = [NATIVE.words([self.id(), ip]), self.ids_time_and_cpu(), rest].concat();
        let captured = self.captured(kind::SAMPLE, MODE_USER, &[&body]);
        Captured { kind, period: period.unwrap_or(0), ..captured }
    }

    pub fn user_mapping(self, region: &Region) -> Captured {
        self.mapping(MODE_USER, region)
    }

    fn mapping(self, mode: u16, region: &Region) -> Captured {
        let place = NATIVE.words([region.range.start, region.size(), region.offset]);
        let device = [region.device.0, region.device.1].map(|number| NATIVE.u32(number));
        let inode = NATIVE.words([region.inode, 0]);
        let protection =
            libc::PROT_READ | libc::PROT_EXEC | (libc::PROT_WRITE * i32::from(region.is_writable));
        let access = [protection, libc::MAP_PRIVATE].map(i32::to_ne_bytes);
        let name = padded_name(if region.name.is_empty() { b"//anon" } else { &region.name });
        self.record(
            kind::MMAP2,
            mode,
            &[&self.ids(), &place, device.as_flattened(), &inode, access.as_flattened(), &name],
        )
    }
}

/// A running process's threads and code. `is_exec` says that these replace all that it had.
pub fn process(process: &Process, time: u64, is_exec: bool) -> Vec<Captured> {
    let stamp = |tid| Stamp::new(process.pid, tid, time);
    let comm = |tid| Some(stamp(tid).comm(&process.comm(tid)?, is_exec && tid == process.pid));
    let threads = process.threads().unwrap_or_default().into_iter().filter_map(comm);
    let regions = process.code_regions().unwrap_or_default();
    threads.chain(regions.iter().map(|region| stamp(process.pid).user_mapping(region))).collect()
}

/// The kernel's code, and then its modules'.
pub fn kernel(system: &dyn System) -> Vec<Captured> {
    let mapping = |name: String, range, offset, id: Option<BuildId>| {
        let region = Region { range, offset, name: name.into(), ..Region::default() };
        let mut captured = Stamp { tid: 0, ..Stamp::of_no_task(0) }.mapping(MODE_KERNEL, &region);
        if let Some(id) = id {
            set_build_id(&mut captured.record, &id);
        }
        captured
    };
    // Finding the end would take reading all the symbols. An address of 0 says that they are hidden.
    let (anchor, start) = text_start(system).unwrap_or(("_text", 0));
    let text = mapping(
        format!("[kernel.kallsyms]{anchor}"),
        start..u64::MAX,
        start,
        running::kernel_build_id(),
    );
    let list = system.read("proc/modules").unwrap_or_default();
    let modules = list.lines().filter_map(|line| {
        let [name, size, _, _, _, start, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let start =
            u64::from_str_radix(start.strip_prefix("0x")?, 16).ok().filter(|&start| start != 0)?;
        Some((start, size.parse::<u64>().ok()?, name))
    });
    // A module's size takes in data that may lie elsewhere, so a later one must map over an earlier.
    let mut modules: Vec<_> = modules.collect();
    modules.sort_unstable();
    let modules = modules.into_iter().map(|(start, size, name)| {
        mapping(format!("[{name}]"), start..start.saturating_add(size), 0, None)
    });
    [text].into_iter().chain(modules).collect()
}

fn text_start(system: &dyn System) -> Option<(&'static str, u64)> {
    let mut lines = BufReader::new(File::open(system.procfs().join("kallsyms")).ok()?)
        .split(b'\n')
        .map_while(Result::ok);
    lines.find_map(|line| {
        let (address, rest) = split_hex(&line)?;
        let anchor =
            ["_text", "_stext"].into_iter().find(|name| rest.get(2..) == Some(name.as_bytes()))?;
        Some((anchor, address))
    })
}

/// Has an MMAP2 record name its file by this id.
pub fn set_build_id(record: &mut Record, id: &BuildId) {
    let id = &id.as_bytes()[..id.as_bytes().len().min(20)];
    let mut identity = [&[id.len() as u8, 0, 0, 0], id].concat();
    identity.resize(24, 0);
    record.misc |= MISC_MMAP_BUILD_ID;
    patch(record, FILE_IDENTITY, &identity);
}

/// Has an MMAP2 record name a later file with the same inode.
pub fn set_generation(record: &mut Record, generation: u64) {
    patch(record, FILE_IDENTITY + 16, &NATIVE.u64(generation));
}

/// Has a sample name another thread.
pub fn set_task(sample: &mut Captured, pid: u32, tid: u32) {
    sample.stamp = Stamp { pid, tid, ..sample.stamp };
    patch(&mut sample.record, SAMPLE_TASK, &sample.stamp.ids());
}

pub fn patch(record: &mut Record, offset: usize, field: &[u8]) {
    let mut bytes = record.bytes.to_vec();
    bytes[..HEADER_SIZE].copy_from_slice(&NATIVE.record_header(
        record.kind,
        record.misc,
        record.bytes.len() as u16,
    ));
    bytes[offset..][..field.len()].copy_from_slice(field);
    record.bytes = bytes.into();
}
