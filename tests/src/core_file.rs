//! A writer of core files. Each ABI's layout is stated here again, apart from the plugins, so that a
//! mistake in a plugin fails a test.

use crate::perf_data::Bytes;
use crate::{Mapping, Step, Trace};
use object::{Object, ObjectSegment};
use std::path::Path;

pub const NT_PRSTATUS: u32 = 1;
pub const NT_PRPSINFO: u32 = 3;
pub const NT_AUXV: u32 = 6;
pub const NT_SIGINFO: u32 = 0x5349_4749;
pub const NT_FILE: u32 = 0x4649_4c45;
pub const PID: u32 = 100;
/// What stands where a trace has no value. It is no address of any fixture.
const FILLER: u64 = 0x5a5a_5a5a_5a5a_5a5a;
/// The first of the slots that stand for sparc's window, which a trace has on the stack.
const WINDOW: usize = 100;

/// A kernel's `struct elf_prstatus`.
struct Layout {
    size: usize,
    pid_offset: usize,
    registers_offset: usize,
    register_size: usize,
    /// The perf slot of each element of `pr_reg`, as numbers and ranges; `-` is none.
    slots: &'static str,
}

impl Layout {
    fn of(e_machine: u16, is_64: bool, e_flags: u32) -> Self {
        const X86_64: &str = "23 22 21 20 6 1 19 18 17 16 0 2 3 4 5 - 8 10 9 7";
        const MIPS: &str = "- 1-31 - - 0";
        const SPARC: &str = "0-15 100-115 16 17 18";
        let (size, register_size, slots) = match (e_machine, is_64) {
            (62, true) => (336, 8, X86_64),
            (62, false) => (296, 8, X86_64),
            (3, _) => (144, 4, "1 2 3 4 5 6 0 - - - - - 8 10 9 7"),
            (40, _) => (148, 4, "0-15"),
            (183, _) => (392, 8, "0-32"),
            (20, _) => (268, 4, "0-36"),
            (21, _) => (504, 8, "0-36"),
            (22, true) => (336, 8, "32 33 0-15"),
            (22, false) => (224, 4, "32 33 0-15"),
            (243, true) => (376, 8, "0-31"),
            (243, false) => (204, 4, "0-31"),
            (258, _) => (480, 8, "- 1-31 - 0"),
            (8, true) => (480, 8, MIPS),
            (8, false) if e_flags & 0x20 != 0 => (440, 8, MIPS),
            (8, false) => (256, 4, "- - - - - - - 1-31 - - 0"),
            (43, _) => (408, 8, SPARC),
            (2 | 18, _) => (228, 4, SPARC),
            (252, _) => (220, 4, "0-35"),
            (0x9026, _) => (384, 8, "0-30 32"),
            (15, _) => (396, 4, "0-31 - - - - - - - - 33 34"),
            (4, _) => (154, 4, "1-14 0 15 - 16 17"),
            _ => panic!("no layout for e_machine {e_machine}"),
        };
        let (pid_offset, registers_offset) = match (e_machine, is_64) {
            (4, _) => (22, 70),
            (_, false) => (24, 72),
            (_, true) => (32, 112),
        };
        Self { size, pid_offset, registers_offset, register_size, slots }
    }

    fn slots(&self) -> impl Iterator<Item = Option<usize>> {
        self.slots.split(' ').flat_map(|word| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            match first.parse().ok().zip(last.parse().ok()) {
                Some((first, last)) => (first..=last).map(Some).collect(),
                None => vec![None],
            }
        })
    }
}

/// A `PT_LOAD`.
#[derive(Clone)]
pub struct Load {
    pub address: u64,
    pub size: u64,
    /// `p_flags`.
    pub flags: u32,
    pub bytes: Vec<u8>,
}

#[derive(Clone)]
pub struct Core {
    pub e_machine: u16,
    pub is_64: bool,
    pub big_endian: bool,
    /// By type.
    pub notes: Vec<(u32, Vec<u8>)>,
    pub loads: Vec<Load>,
}

impl Core {
    /// What a kernel would dump at one step of a trace, for a SIGSEGV at the address 0x1234. Like
    /// most kernels, it leaves `e_flags` 0.
    pub fn at(trace: &Trace, step: &Step, sysroot: &Path) -> Self {
        let read =
            |map: &Mapping| std::fs::read(sysroot.join(str::from_utf8(&map.path[1..]).ok()?)).ok();
        let program = read(&trace.maps[0]).expect("the program");
        let header = object::File::parse(&*program).expect("an ELF file");
        let object::FileFlags::Elf { e_flags, .. } = header.flags() else { unreachable!() };
        let e_machine = [program[18], program[19]];
        let (is_64, big_endian) = (header.is_64(), trace.big_endian);
        let e_machine =
            if big_endian { u16::from_be_bytes(e_machine) } else { u16::from_le_bytes(e_machine) };
        let mut core = Self { e_machine, is_64, big_endian, notes: Vec::new(), loads: Vec::new() };

        let layout = Layout::of(e_machine, is_64, e_flags.0);
        let status = core.status(&layout, step);
        let mut info = core.bytes();
        info.padded(&[], 12).u32(PID).padded(&[], 12).padded(b"walk", 16).padded(b"./walk", 80);
        let mut siginfo = core.bytes();
        let [second, third] = if e_machine == 8 { [1, 0] } else { [0, 1] };
        siginfo
            .u32(11)
            .u32(second)
            .u32(third)
            .padded(&[], core.word() - 4)
            .uint(0x1234, core.word());
        let first = &trace.maps[0];
        let code = header.segments().find(|segment| {
            (segment.address()..segment.address() + segment.size()).contains(&header.entry())
        });
        let entry = code.map_or(0, |code| {
            first
                .start
                .wrapping_add(header.entry() - code.address() + code.file_range().0)
                .wrapping_sub(first.file_offset)
        });
        core.notes = vec![
            (NT_PRSTATUS, status),
            (NT_PRPSINFO, info.bytes),
            (NT_SIGINFO, siginfo.bytes),
            (NT_AUXV, core.words(&[9, entry, 0, 0]).bytes),
        ];

        // A trace has only the code, which a page of headers may precede.
        let headers = trace.maps.iter().filter(|map| map.file_offset > 0).map(|map| Mapping {
            start: map.start - map.file_offset,
            size: 4096,
            file_offset: 0,
            executable: false,
            ..map.clone()
        });
        let maps = Vec::from_iter(headers.chain(trace.maps.iter().cloned()));
        let files: Vec<_> = maps.iter().filter(|map| map.path.starts_with(b"/")).collect();
        let mut list = core.words(&[files.len() as u64, 1]);
        for map in &files {
            list.raw(&core.words(&[map.start, map.start + map.size, map.file_offset]).bytes);
        }
        for map in files.iter() {
            list.raw(&map.path).raw(&[0]);
        }
        core.notes.push((NT_FILE, list.bytes));
        for map in &maps {
            let mut bytes = read(map).filter(|_| map.file_offset == 0).unwrap_or_default();
            bytes.truncate(map.size.min(4096) as usize);
            core.loads.push(Load {
                address: map.start,
                size: map.size,
                flags: 4 | u32::from(map.executable),
                bytes,
            });
            if map.path == b"[vdso]" {
                let vdso = core.words(&[33, map.start]).bytes;
                core.notes[3].1.splice(..0, vdso);
            }
        }
        let (address, bytes) = trace.stack_in_memory(step);
        let address = address & (u64::MAX >> (64 - 8 * core.word()));
        core.loads.push(Load { address, size: bytes.len() as u64, flags: 6, bytes });
        core
    }

    fn status(&self, layout: &Layout, step: &Step) -> Vec<u8> {
        let (mut status, word) = (self.bytes(), layout.register_size);
        status.padded(&[], 12).u16(11).padded(&[], layout.pid_offset - 14).u32(PID);
        status.bytes.resize(layout.registers_offset, 0);
        for slot in layout.slots() {
            match slot {
                Some(slot @ WINDOW..) => status.raw(&step.stack[(slot - WINDOW) * word..][..word]),
                // The top bit of a 31-bit s390's address tells its mode.
                Some(33) if self.e_machine == 22 && !self.is_64 => {
                    status.u32(step.registers[33] as u32 | 1 << 31)
                }
                slot => status.uint(slot.map_or(FILLER, |slot| step.registers[slot]), word),
            };
        }
        status.bytes.resize(layout.size, FILLER as u8);
        status.bytes
    }

    pub fn to_file(&self) -> Vec<u8> {
        let mut notes = self.bytes();
        for (kind, contents) in &self.notes {
            notes.u32(5).u32(contents.len() as u32).u32(*kind).padded(b"CORE", 8);
            notes.padded(contents, contents.len().next_multiple_of(4));
        }
        let notes = Load { address: 0, size: 0, flags: 0, bytes: notes.bytes };
        let (header_size, entry_size) = if self.is_64 { (64, 56) } else { (52, 32) };
        let count = 1 + self.loads.len() as u16;
        let mut file = self.bytes();
        let identity =
            [0x7f, b'E', b'L', b'F', 1 + u8::from(self.is_64), 1 + u8::from(self.big_endian), 1];
        file.padded(&identity, 16).u16(4).u16(self.e_machine).u32(1);
        file.raw(&self.words(&[0, header_size.into(), 0]).bytes).u32(0);
        file.u16(header_size).u16(entry_size).u16(count).padded(&[], 6);
        let segments = || [(4, &notes)].into_iter().chain(self.loads.iter().map(|load| (1, load)));
        let mut offset = u64::from(header_size + count * entry_size);
        for (kind, load) in segments() {
            let place = self.words(&[offset, load.address, 0, load.bytes.len() as u64, load.size]);
            if self.is_64 {
                file.u32(kind).u32(load.flags).raw(&place.bytes).u64(1);
            } else {
                file.u32(kind).raw(&place.bytes).u32(load.flags).u32(1);
            }
            offset += load.bytes.len() as u64;
        }
        for (_, load) in segments() {
            file.raw(&load.bytes);
        }
        file.bytes
    }

    fn word(&self) -> usize {
        if self.is_64 { 8 } else { 4 }
    }

    fn bytes(&self) -> Bytes {
        Bytes::new(self.big_endian)
    }

    fn words(&self, values: &[u64]) -> Bytes {
        let mut bytes = self.bytes();
        for &value in values.iter() {
            bytes.uint(value, self.word());
        }
        bytes
    }
}
