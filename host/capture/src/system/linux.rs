//! The running kernel.

use super::attr::{Attr, pmu, software};
use super::bpf::{BpfError, LoadedProgram};
use super::ring::MappedRing;
use super::stops::Tracer;
use super::syscalls::EventFd;
use super::{CopySettings, Event, Ring, Scope, StackCopy, StopRequest, Stops, System};
use crate::process::Process;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, WaitId, WaitIdOptions, getrlimit, pidfd_open, setrlimit,
    waitid,
};
use rustix::time::{ClockId, clock_getres, clock_gettime};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use xunwind_formats::perf::event::flag;

pub struct Linux {
    /// Has the rings and the command.
    epoll: OwnedFd,
    /// By how much our time namespace is ahead of the records' clock, in nanoseconds.
    clock_offset: i64,
    program: Arc<OnceLock<Arc<LoadedProgram>>>,
    /// With its pidfd, which kernels before 5.3 lack.
    command: OnceLock<(Pid, Option<OwnedFd>)>,
}

impl Linux {
    /// The limits that this raises for our process. A command should get them as they were.
    ///
    /// Each event on each CPU is an open file. Rings count as locked memory, and so do BPF maps
    /// before Linux 5.11, even root's.
    pub const RAISED_LIMITS: [Resource; 2] = [Resource::Nofile, Resource::Memlock];

    pub fn new() -> io::Result<Self> {
        for resource in Self::RAISED_LIMITS {
            // Only root may lift the hard limit.
            if setrlimit(resource, Rlimit { current: None, maximum: None }).is_err() {
                let maximum = getrlimit(resource).maximum;
                if let Err(error) = setrlimit(resource, Rlimit { current: maximum, maximum }) {
                    log::debug!("cannot raise the limit {resource:?}: {error}");
                }
            }
        }
        Ok(Self {
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            clock_offset: own_clock_offset().unwrap_or(0),
            program: Arc::default(),
            command: OnceLock::new(),
        })
    }

    fn wake_for(&self, file: impl AsFd) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, file, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?)
    }
}

/// A time namespace shifts what `clock_gettime` says, but not the times in perf's records.
fn own_clock_offset() -> Option<i64> {
    // In another pid namespace than that of `/proc`, our pid would name someone else.
    let pid = Path::new("/proc/self").read_link().ok()?.to_str()?.parse().ok()?;
    Process::open(pid).ok()?.monotonic_offset()
}

fn nanoseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn now(clock_offset: i64) -> u64 {
    nanoseconds(clock_gettime(ClockId::Monotonic)).saturating_add_signed(-clock_offset)
}

impl System for Linux {
    fn root(&self) -> &Path {
        Path::new("/")
    }

    fn now(&self) -> u64 {
        now(self.clock_offset)
    }

    fn tick(&self) -> u64 {
        nanoseconds(clock_getres(ClockId::MonotonicCoarse))
    }

    fn memory_size(&self) -> u64 {
        let info = rustix::system::sysinfo();
        #[allow(clippy::useless_conversion, reason = "it is a C `long`")]
        u64::from(info.totalram).saturating_mul(info.mem_unit.into())
    }

    fn try_event(&self, attr: &Attr, cpu: u32) -> io::Result<()> {
        let opened = EventFd::open(attr.to_bytes(), Scope::CallingThread, cpu);
        if let Err(error) = &opened {
            log::debug!("perf_event_open on CPU {cpu} refuses {attr:x?}: {error}");
        }
        opened.map(drop)
    }

    fn map_ring(&self, cpu: u32, size: usize) -> io::Result<Box<dyn Ring>> {
        let size = size.max(rustix::param::page_size());
        // A ring belongs to an event on our own process, which outlives any that we record.
        let attr = Attr { watermark: (size / 4) as u32, ..Attr::dummy().with(&[flag::WATERMARK]) };
        let owner = EventFd::open(attr.to_bytes(), Scope::Thread(std::process::id()), cpu)?;
        let mapped = MappedRing::new(&owner, size).inspect_err(|error| {
            log::debug!("cannot map a ring of {} KiB for CPU {cpu}: {error}", size >> 10);
        })?;
        self.wake_for(&owner.0)?;
        Ok(Box::new(LinuxRing { cpu, owner, mapped, program: self.program.clone() }))
    }

    fn load_stack_copy(&self, settings: &CopySettings) -> Result<Arc<dyn StackCopy>, BpfError> {
        let loaded = LoadedProgram::load(settings);
        let loaded =
            Arc::new(loaded.inspect_err(|error| log::debug!("no BPF program: {error:?}"))?);
        Ok(self.program.get_or_init(|| loaded).clone())
    }

    fn stop_at_samples(&self, request: StopRequest) -> io::Result<Box<dyn Stops>> {
        let clock_offset = self.clock_offset;
        Ok(Box::new(Tracer::start(request, move || now(clock_offset))?))
    }

    fn watch_command(&self, pid: u32) {
        if let Some(pid) = Pid::from_raw(pid as i32) {
            // Without a pidfd, its exit is seen when the wait times out.
            let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok();
            _ = self.command.set((pid, pidfd.filter(|pidfd| self.wake_for(pidfd).is_ok())));
        }
    }

    fn has_command_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        self.command.get().is_some_and(|&(pid, _)| match waitid(WaitId::Pid(pid), options) {
            // The stops of a command that we trace are reported too.
            Ok(status) => status.is_some_and(|status| !status.trapped() && !status.stopped()),
            Err(_) => true,
        })
    }

    fn wait(&self, nanoseconds: u64) {
        let timeout = Timespec { tv_sec: 0, tv_nsec: nanoseconds as _ };
        // Every ring is drained afterwards, so it does not matter what woke us. A signal may.
        _ = epoll::wait(&self.epoll, &mut [MaybeUninit::uninit(); 256], Some(&timeout));
    }
}

struct LinuxRing {
    cpu: u32,
    owner: EventFd,
    mapped: MappedRing,
    program: Arc<OnceLock<Arc<LoadedProgram>>>,
}

impl Ring for LinuxRing {
    fn open_event(&self, attr: &Attr, scope: Scope<'_>) -> io::Result<Box<dyn Event>> {
        let file = EventFd::open(attr.to_bytes(), scope, self.cpu)?;
        file.set_output(&self.owner)?;
        if let Some(program) = self.program.get() {
            if attr.takes_bpf() {
                program.attach_to(&file)?;
            } else if attr.is(pmu::SOFTWARE, software::BPF_OUTPUT) {
                program.set_output(self.cpu, &file)?;
            }
        }
        Ok(Box::new(LinuxEvent { id: file.id()?, file }))
    }

    fn drain(&mut self, each: &mut dyn FnMut(&[u8])) -> usize {
        self.mapped.drain(each)
    }
}

struct LinuxEvent {
    file: EventFd,
    id: u64,
}

impl Event for LinuxEvent {
    fn id(&self) -> u64 {
        self.id
    }

    fn set_enabled(&self, is_enabled: bool) {
        // An event whose thread has exited refuses, which does no harm.
        _ = if is_enabled { self.file.enable() } else { self.file.disable() };
    }

    fn set_filter(&self, filter: &str) -> io::Result<()> {
        self.file.set_filter(&std::ffi::CString::new(filter)?)
    }

    fn read(&self) -> io::Result<Vec<u64>> {
        let mut words = [[0; 8]; 4];
        let size = (&self.file.0).read(words.as_flattened_mut())?;
        Ok(words[..size / 8].iter().map(|&word| u64::from_ne_bytes(word)).collect())
    }

    fn has_ended(&self) -> bool {
        let mut files = [PollFd::new(&self.file.0, PollFlags::empty())];
        poll(&mut files, Some(&Timespec::default())).is_ok()
            && files[0].revents().contains(PollFlags::HUP)
    }
}
