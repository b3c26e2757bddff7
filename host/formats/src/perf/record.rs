//! Records, and the bodies of those that are not samples.

use bytes::Bytes;
use xunwind_model::build_id::BuildId;
use xunwind_model::change::{Change, DeclaredBuildId, Inode, Mmap};
use xunwind_model::sample::Mode;
use xunwind_model::wire::{Cursor, Words};

pub const HEADER_SIZE: usize = 8;

/// Record types.
pub mod kind {
    /// No record has this type. It stands for those that a hole in the file has destroyed.
    pub const HOLE: u32 = 0;
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const UNTHROTTLE: u32 = 6;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const KSYMBOL: u32 = 17;
    pub const CALLCHAIN_DEFERRED: u32 = 22;
    /// From here up, records are perf's own and carry no time.
    pub const HEADER_ATTR: u32 = 64;
    pub const HEADER_EVENT_TYPE: u32 = 65;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const HEADER_FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const FINISHED_INIT: u32 = 82;
    pub const COMPRESSED2: u32 = 83;
    /// Above this, records are simpleperf's, and `misc` is the high half of their size.
    pub const SIMPLEPERF: u32 = 32768;
}

/// The meaning of this `misc` bit depends on the record: a data mapping, an exec, an old task.
pub const MISC_VARIANT: u16 = 0x2000;
/// In the record of a switch out: the thread could have run on.
pub const MISC_PREEMPTED: u16 = 0x4000;
pub const MISC_MMAP_BUILD_ID: u16 = 0x4000;
const MISC_BUILD_ID_SIZE: u16 = 0x8000;

#[inline]
pub(super) fn mode_of(misc: u16) -> Mode {
    match misc & 7 {
        1 => Mode::Kernel,
        0 | 2 => Mode::User,
        _ => Mode::Elsewhere,
    }
}

/// One record, in place in its file or buffer.
#[derive(Clone)]
pub struct Record {
    /// Its header, its body, and any payload that follows it.
    pub bytes: Bytes,
    pub kind: u32,
    pub misc: u16,
    /// The index of its event, once it has been through `Records`.
    pub event: u16,
}

/// The body of a CALLCHAIN_DEFERRED record.
pub struct DeferredChain<'a> {
    /// The same as in the samples that wait for it.
    pub cookie: u64,
    pub entries: Words<'a>,
    /// From the record's trailer.
    pub tid: Option<u32>,
}

impl Record {
    #[inline]
    pub fn body(&self, big_endian: bool) -> Cursor<'_> {
        Cursor::new(&self.bytes, big_endian).at(HEADER_SIZE)
    }

    #[inline]
    pub fn mode(&self) -> Mode {
        mode_of(self.misc)
    }

    /// `None` for a record that changes nothing, or is too short for its type.
    pub fn change(&self, big_endian: bool) -> Option<Change<'_>> {
        let mut body = self.body(big_endian);
        let variant = self.misc & MISC_VARIANT != 0;
        Some(match self.kind {
            kind::MMAP | kind::MMAP2 => Change::Mmap(self.mmap(body)?),
            kind::COMM => Change::Comm {
                pid: body.u32()?,
                tid: body.u32()?,
                name: body.c_string(),
                is_exec: variant,
            },
            kind::FORK => Change::Fork {
                pid: body.u32()?,
                parent_pid: body.u32()?,
                tid: body.u32()?,
                parent_tid: body.u32()?,
                was_running: variant,
            },
            kind::EXIT => Change::Exit { tid: body.at(8).u32()? },
            kind::KSYMBOL => Change::KernelSymbol {
                start: body.u64()?,
                size: body.u32()?.into(),
                is_removed: body.at(2).u16()? & 1 != 0,
                name: body.at(4).c_string(),
            },
            kind::BUILD_ID => {
                Change::BuildId(declared_build_id(Cursor::new(&self.bytes, big_endian))?)
            }
            kind::HOLE => Change::LostRecords(0),
            kind::LOST => Change::LostRecords(body.at(8).u64()?),
            kind::LOST_SAMPLES => Change::LostSamples(body.u64()?),
            _ => return None,
        })
    }

    fn mmap<'a>(&self, mut body: Cursor<'a>) -> Option<Mmap<'a>> {
        let (pid, _tid) = (body.u32()?, body.u32()?);
        let (start, size, offset) = (body.u64()?, body.u64()?, body.u64()?);
        const PROTECTION_SYMBOL_FILE: u32 = 0x4000;
        let (mut build_id, mut inode, mut is_symbol_file) = (None, Inode::default(), false);
        if self.kind == kind::MMAP2 {
            let identity = body.bytes(24)?;
            if self.misc & MISC_MMAP_BUILD_ID != 0 {
                build_id = BuildId::new(&identity[4..][..usize::from(identity[0]).min(20)]);
            } else {
                let mut identity = Cursor::new(identity, body.big_endian).at(8);
                inode = Inode { number: identity.u64()?, generation: identity.u64()? };
            }
            let (protection, _flags) = (body.u32()?, body.u32()?);
            is_symbol_file = protection & PROTECTION_SYMBOL_FILE != 0;
        }
        let is_code = self.misc & MISC_VARIANT == 0;
        let (mode, name) = (self.mode(), body.c_string());
        Some(Mmap {
            pid,
            mode,
            start,
            size,
            offset,
            is_code,
            build_id,
            inode,
            is_symbol_file,
            version: 0,
            name,
        })
    }

    pub fn deferred_chain(&self, big_endian: bool) -> Option<DeferredChain<'_>> {
        let mut body = self.body(big_endian);
        let (cookie, count) = (body.u64()?, body.u64()?);
        let entries = body.words(count)?;
        Some(DeferredChain { cookie, entries, tid: body.at(4).u32() })
    }
}

/// `entry` starts at the record's header.
pub fn declared_build_id(entry: Cursor<'_>) -> Option<DeclaredBuildId<'_>> {
    let misc = entry.at(4).u16()?;
    if mode_of(misc) == Mode::Elsewhere {
        return None;
    }
    let mut body = entry.at(HEADER_SIZE + 4);
    let id = body.bytes(24)?;
    let size = if misc & MISC_BUILD_ID_SIZE != 0 { usize::from(id[20]).min(20) } else { 20 };
    Some(DeclaredBuildId { build_id: BuildId::new(&id[..size])?, path: body.c_string() })
}
