//! The system calls that no safe library offers: `perf_event_open`, its ioctls, and `bpf`.
#![allow(unsafe_code)]

use super::Scope;
use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// An open perf event.
pub struct EventFd(pub File);

impl EventFd {
    /// `attr` must state its own size. Without a CPU, the event follows its thread to all of them.
    pub fn open<const SIZE: usize>(
        mut attr: [u8; SIZE],
        scope: Scope<'_>,
        cpu: impl Into<Option<u32>>,
    ) -> io::Result<Self> {
        const PID_CGROUP: libc::c_ulong = 4;
        const CLOSE_ON_EXEC: libc::c_ulong = 8;
        let (pid, flags) = match scope {
            Scope::CallingThread => (0, CLOSE_ON_EXEC),
            Scope::Thread(tid) => (tid as i32, CLOSE_ON_EXEC),
            Scope::Everything => (-1, CLOSE_ON_EXEC),
            Scope::Cgroup(folder) => (folder.as_raw_fd(), CLOSE_ON_EXEC | PID_CGROUP),
        };
        assert_eq!(attr[4..8], (SIZE as u32).to_ne_bytes());
        let cpu = cpu.into().map_or(-1, |cpu| cpu as libc::c_long);
        let (pid, no_group) = (pid as libc::c_long, -1 as libc::c_long);
        // SAFETY: the kernel touches only as many bytes of the attr as it states.
        let result = unsafe {
            libc::syscall(libc::SYS_perf_event_open, attr.as_mut_ptr(), pid, cpu, no_group, flags)
        };
        // SAFETY: the call returns a new descriptor.
        Ok(Self(unsafe { File::from_raw_fd(checked(result)?) }))
    }

    pub fn enable(&self) -> io::Result<()> {
        self.control(libc::_IO(b'$'.into(), 0), 0)
    }

    pub fn disable(&self) -> io::Result<()> {
        self.control(libc::_IO(b'$'.into(), 1), 0)
    }

    /// Sends its records to the ring of `owner`, which is on the same CPU.
    pub fn set_output(&self, owner: &Self) -> io::Result<()> {
        self.control(libc::_IO(b'$'.into(), 5), owner.0.as_raw_fd())
    }

    /// Has the kernel send a signal to a thread whenever a sample is due.
    pub fn send_signal(&self, signal: i32, tid: u32) -> io::Result<()> {
        const F_SETSIG: i32 = 10;
        const F_SETOWN_EX: i32 = 15;
        const F_OWNER_TID: i32 = 0;
        let (file, owner) = (self.0.as_raw_fd(), [F_OWNER_TID, tid as i32]);
        // SAFETY: the first call reads a `struct f_owner_ex`, which is two ints. The others take numbers.
        unsafe {
            checked(libc::fcntl(file, F_SETOWN_EX, owner.as_ptr()).into())?;
            checked(libc::fcntl(file, F_SETSIG, signal).into())?;
            checked(libc::fcntl(file, libc::F_SETFL, libc::O_ASYNC).into()).map(drop)
        }
    }

    /// Has `program` run just before each sample is written.
    pub fn set_bpf(&self, program: &OwnedFd) -> io::Result<()> {
        self.control(libc::_IOW::<u32>(b'$'.into(), 8), program.as_raw_fd())
    }

    /// Has a tracepoint skip the hits that do not match an expression.
    pub fn set_filter(&self, filter: &CStr) -> io::Result<()> {
        let request = libc::_IOW::<*const libc::c_char>(b'$'.into(), 6);
        // SAFETY: this request reads a string up to its NUL.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, filter.as_ptr()) }.into())
            .map(drop)
    }

    /// The id in its records, and in those of the events that inherit from it.
    pub fn id(&self) -> io::Result<u64> {
        let (request, mut id) = (libc::_IOR::<*mut u64>(b'$'.into(), 7), 0u64);
        // SAFETY: this request writes one u64.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut id) }.into())?;
        Ok(id)
    }

    fn control(&self, request: libc::Ioctl, argument: i32) -> io::Result<()> {
        // SAFETY: the requests above take a number, and touch no memory of ours.
        let result = unsafe { libc::ioctl(self.0.as_raw_fd(), request, argument as libc::c_ulong) };
        checked(result.into()).map(drop)
    }
}

/// A BPF map from u32 keys to values of `SIZE` bytes.
pub struct BpfMap<const SIZE: usize>(pub OwnedFd);

/// The part of `bpf_attr` that names an element of a map.
#[repr(C)]
struct Element {
    map: u32,
    padding: u32,
    key: u64,
    value: u64,
    flags: u64,
}

impl<const SIZE: usize> BpfMap<SIZE> {
    pub const HASH: u32 = 1;
    pub const ARRAY: u32 = 2;
    pub const PROG_ARRAY: u32 = 3;
    pub const PERF_EVENT_ARRAY: u32 = 4;
    pub const PERCPU_ARRAY: u32 = 6;

    pub fn new(kind: u32, entries: u32) -> io::Result<Self> {
        const MAP_CREATE: libc::c_long = 0;
        // SAFETY: these attributes hold no pointer, and the call returns a new descriptor.
        unsafe {
            Ok(Self(OwnedFd::from_raw_fd(bpf(MAP_CREATE, &[kind, 4, SIZE as u32, entries])?)))
        }
    }

    /// Sets an element, or with `None` deletes it. Not for a map that has a value for each CPU.
    pub fn set(&self, key: u32, value: Option<[u8; SIZE]>) -> io::Result<()> {
        const MAP_UPDATE_ELEM: libc::c_long = 2;
        const MAP_DELETE_ELEM: libc::c_long = 3;
        let element = self.element(&key, value.as_ref().map_or(0, pointer));
        let command = if value.is_some() { MAP_UPDATE_ELEM } else { MAP_DELETE_ELEM };
        // SAFETY: the kernel only reads the key and the value, which outlive the call.
        unsafe { bpf(command, &element) }.map(drop)
    }

    /// Not for a map that has a value for each CPU.
    pub fn contains(&self, key: u32) -> bool {
        const MAP_LOOKUP_ELEM: libc::c_long = 1;
        let mut value = [0u8; SIZE];
        let element = self.element(&key, value.as_mut_ptr().expose_provenance() as u64);
        // SAFETY: the kernel reads the key, and writes one value, for which there is room.
        unsafe { bpf(MAP_LOOKUP_ELEM, &element) }.is_ok()
    }

    fn element(&self, key: &u32, value: u64) -> Element {
        Element { map: self.0.as_raw_fd() as u32, padding: 0, key: pointer(key), value, flags: 0 }
    }
}

/// Loads a program for perf events. Unless `log` is empty, the verifier writes to it.
pub fn load_bpf(instructions: &[[u8; 8]], log: &mut [u8]) -> io::Result<OwnedFd> {
    const PROG_LOAD: libc::c_long = 5;
    const TYPE_PERF_EVENT: u32 = 7;
    #[repr(C)]
    struct Load {
        kind: u32,
        count: u32,
        instructions: u64,
        licence: u64,
        log_level: u32,
        log_size: u32,
        log: u64,
    }
    let load = Load {
        kind: TYPE_PERF_EVENT,
        count: instructions.len() as u32,
        instructions: pointer(instructions),
        // The helpers that read memory serve only programs that may be used under the GPL, as any
        // under the MIT licence may.
        licence: pointer(c"Dual MIT/GPL"),
        log_level: u32::from(!log.is_empty()),
        log_size: log.len() as u32,
        log: if log.is_empty() { 0 } else { log.as_mut_ptr().expose_provenance() as u64 },
    };
    // SAFETY: the kernel reads the instructions and the licence, writes no more than the log's size,
    // and returns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(PROG_LOAD, &load)?)) }
}

/// # Safety
/// Any pointer in `attributes` must be valid for what `command` does with it.
unsafe fn bpf<T>(command: libc::c_long, attributes: &T) -> io::Result<i32> {
    // SAFETY: the caller answers for the pointers, and the kernel takes the missing fields as 0.
    checked(unsafe {
        libc::syscall(libc::SYS_bpf, command, &raw const *attributes, size_of::<T>())
    })
}

fn pointer<T: ?Sized>(value: &T) -> u64 {
    (&raw const *value).cast::<u8>().expose_provenance() as u64
}

fn checked(result: libc::c_long) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}
