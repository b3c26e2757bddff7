//! A machine for tests. Its kernel writes the records that a script tells it to, and its `proc` and
//! `sys` are ordinary folders.

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::{fs, io};
use tempfile::TempDir;
use xunwind_capture::system::attr::{Attr, NATIVE, format, pmu};
use xunwind_capture::system::{
    Bounds, BpfError, CopySettings, Event, Interpreter, Ring, Scope, StackCopy, StopRequest, Stops,
    System,
};
use xunwind_formats::perf::event::{field, flag};
use xunwind_formats::perf::record::{MISC_PREEMPTED, MISC_VARIANT, kind};
use xunwind_model::region::Region;
use xunwind_recorder::session::{Captured, Count, Stamp};

pub const MILLISECOND: u64 = 1_000_000;
/// The time between two ticks, as with a `CONFIG_HZ` of 250.
pub const TICK: u64 = 4 * MILLISECOND;
/// Its processors run at 2 GHz.
pub const CYCLES_PER_NANOSECOND: u64 = 2;
/// The least time between two records.
const STEP: u64 = 100;
const STACK_DUMP_SIZE: usize = 1024;
const MODE_USER: u16 = 2;

/// What happens while the recorder waits once.
type Step = Box<dyn FnOnce(&Canned) + Send>;
/// The error number with which an event is refused on a CPU and a thread, if it is.
pub type Refusal = fn(&Attr, u32, Option<u32>) -> Option<i32>;

pub struct Canned {
    folder: TempDir,
    state: Arc<Mutex<State>>,
    /// The command exits with the last step.
    script: Mutex<VecDeque<Step>>,
    itself: Weak<Self>,
    /// What happens when the next event is opened on a thread, and when the next ring is drained.
    while_attaching: Mutex<Option<Step>>,
    while_draining: Mutex<Option<Step>>,
}

pub struct State {
    pub now: u64,
    pub memory_size: u64,
    pub refusal: Refusal,
    /// What the BPF program was loaded with. There is one only if `has_bpf`.
    pub copy_settings: Option<CopySettings>,
    pub has_bpf: bool,
    pub page_limits: BTreeMap<u32, u64>,
    pub bounds: HashMap<u32, Bounds>,
    /// By id, those that are open.
    pub events: BTreeMap<u64, OpenEvent>,
    last_id: u64,
    rings: Vec<RingState>,
}

pub struct OpenEvent {
    pub attr: Attr,
    pub cpu: u32,
    /// `None` for the command's, and for a whole system's.
    pub tid: Option<u32>,
    pub has_ended: bool,
    ring: usize,
    is_enabled: bool,
    count: Count,
}

#[derive(Default)]
struct RingState {
    records: Vec<Vec<u8>>,
    free: usize,
    size: usize,
    unreported_losses: u64,
}

/// A machine without counters.
pub fn refuse_hardware(attr: &Attr, _: u32, _: Option<u32>) -> Option<i32> {
    attr.is_hardware().then_some(libc::ENOENT)
}

impl Canned {
    /// A virtual machine, on which we are root but have no BPF.
    pub fn new(cpu_count: u32) -> Arc<Self> {
        let state = State {
            now: 1000 * MILLISECOND,
            memory_size: 64 << 30,
            refusal: refuse_hardware,
            copy_settings: None,
            has_bpf: false,
            page_limits: BTreeMap::new(),
            bounds: HashMap::default(),
            events: BTreeMap::new(),
            last_id: 100,
            rings: Vec::new(),
        };
        let (folder, state) = (TempDir::new().unwrap(), Arc::new(Mutex::new(state)));
        let (script, while_attaching, while_draining) = Default::default();
        let canned = Arc::new_cyclic(|itself| Self {
            folder,
            state,
            script,
            itself: itself.clone(),
            while_attaching,
            while_draining,
        });
        for list in ["online", "present", "possible"] {
            canned
                .write(format!("sys/devices/system/cpu/{list}"), format!("0-{}\n", cpu_count - 1));
        }
        canned
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn then(&self, step: impl FnOnce(&Self) + Send + 'static) -> &Self {
        self.script.lock().push_back(Box::new(step));
        self
    }

    pub fn while_attaching(&self, step: impl FnOnce(&Self) + Send + 'static) {
        *self.while_attaching.lock() = Some(Box::new(step));
    }

    pub fn while_draining(&self, step: impl FnOnce(&Self) + Send + 'static) {
        *self.while_draining.lock() = Some(Box::new(step));
    }

    fn run(&self, step: &Mutex<Option<Step>>) {
        let step = step.lock().take();
        if let Some(step) = step {
            step(self);
        }
    }

    /// Nothing happens for this long.
    pub fn then_idle(&self, milliseconds: u64) -> &Self {
        self.then(move |canned| canned.state().now += milliseconds * MILLISECOND)
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// On CPU 0, with all the events that are open there.
    pub fn thread(&self, pid: u32, tid: u32) -> Thread<'_> {
        Thread { canned: self, pid, tid, cpu: 0, attached_tid: None }
    }
}

/// What a thread does. Each method returns it, for the next.
#[derive(Clone, Copy)]
pub struct Thread<'a> {
    canned: &'a Canned,
    pid: u32,
    tid: u32,
    cpu: u32,
    attached_tid: Option<u32>,
}

impl Thread<'_> {
    pub fn on_cpu(self, cpu: u32) -> Self {
        Self { cpu, ..self }
    }

    /// It has only the events that were opened on that thread.
    pub fn with_events_of(self, tid: u32) -> Self {
        Self { attached_tid: Some(tid), ..self }
    }

    /// Has `/proc` show it. `state` is the letter that `ps` shows.
    pub fn show(self, name: &str, state: char, parent: u32, cpu_milliseconds: u64) -> Self {
        let Self { canned, pid, tid, .. } = self;
        let ticks = cpu_milliseconds * rustix::param::clock_ticks_per_second() / 1000;
        let stat =
            format!("{tid} ({name}) {state} {parent} 0 0 0 0 0 0 0 0 0 {ticks} 0 0 0 0 0 0 0 1");
        canned.write(format!("proc/{tid}/status"), format!("State:\t{state}\nTgid:\t{pid}\n"));
        canned.write(format!("proc/{tid}/stat"), &stat);
        canned.write(format!("proc/{pid}/task/{tid}/stat"), &stat);
        canned.write(format!("proc/{pid}/task/{tid}/comm"), name);
        self
    }

    /// Has `/proc` show these files as its code, and give it some memory.
    pub fn show_code(self, files: &[(Range<u64>, &str)]) -> Self {
        let line = |(Range { start, end }, name): &(_, _)| {
            format!("{start:x}-{end:x} r-xp 0 00:00 0 {name}\n")
        };
        self.canned
            .write(format!("proc/{}/maps", self.pid), String::from_iter(files.iter().map(line)));
        self.canned.write(format!("proc/{}/mem", self.pid), [0; 8192]);
        self
    }

    /// Has `/proc` show it blocked at this address.
    pub fn show_blocked_at(self, pc: u64) -> Self {
        let path = format!("proc/{}/task/{}/syscall", self.pid, self.tid);
        self.canned.write(path, format!("7 0x0 0x1000 {pc:#x}\n"));
        self
    }

    pub fn hide(self) -> Self {
        fs::remove_dir_all(self.canned.root().join(format!("proc/{}", self.pid))).unwrap();
        self
    }

    pub fn exec(self, name: &str) -> Self {
        self.track(|stamp| stamp.comm(name.as_bytes(), true))
    }

    pub fn rename(self, name: &str) -> Self {
        self.track(|stamp| stamp.comm(name.as_bytes(), false))
    }

    pub fn map(self, range: Range<u64>, name: &str) -> Self {
        let region = Region { range, name: name.into(), ..Region::default() };
        self.track(|stamp| stamp.user_mapping(&region))
    }

    /// Returns the new thread.
    pub fn fork(self, pid: u32, tid: u32) -> Self {
        let ids = [pid, self.pid, tid, self.tid].map(|id| NATIVE.u32(id));
        self.track(|stamp| stamp.record(kind::FORK, 0, &[ids.as_flattened(), &[0; 8]]));
        Self { pid, tid, ..self }
    }

    pub fn exit(self) -> Self {
        self.track(Stamp::exit)
    }

    /// Its events count, and take no sample.
    pub fn run_unsampled(self, nanoseconds: u64) -> Self {
        self.count(nanoseconds, nanoseconds * CYCLES_PER_NANOSECOND)
    }

    /// It is sampled at this address each millisecond.
    pub fn run(self, milliseconds: u64, ip: u64) -> Self {
        for _ in 0..milliseconds {
            self.run_unsampled(MILLISECOND).end_period(ip);
        }
        self
    }

    /// It has a sample, which weighs a millisecond.
    pub fn end_period(self, ip: u64) -> Self {
        self.sample(ip, is_timer)
    }

    /// It has one sample, and is then throttled until the next tick. That stops a counter.
    pub fn run_throttled_tick(self, ip: u64) -> Self {
        let note = |kind| {
            self.write_with_each(|event, stamp| {
                is_timer(&event.attr).then(|| bytes_of(stamp.record(kind, 0, &[&[0; 24]])))
            })
        };
        self.run(1, ip);
        note(kind::THROTTLE).count(TICK - MILLISECOND, 0);
        note(kind::UNTHROTTLE)
    }

    /// It leaves the CPU at this address, to wait.
    pub fn block(self, ip: u64) -> Self {
        self.sample(ip, |attr| !is_timer(attr)).switch(MISC_VARIANT)
    }

    /// The same without a sample.
    pub fn block_unsampled(self) -> Self {
        self.switch(MISC_VARIANT)
    }

    pub fn preempt_unsampled(self) -> Self {
        self.switch(MISC_VARIANT | MISC_PREEMPTED)
    }

    pub fn wake(self) -> Self {
        self.switch(0)
    }

    pub fn pass(self, milliseconds: u64) -> Self {
        self.canned.state().now += milliseconds * MILLISECOND;
        self
    }

    /// The BPF program writes this many pages, for the next sample.
    pub fn copy_pages(self, count: u64) -> Self {
        for address in (0..count).map(|page| page << 12) {
            self.write_with_each(|event, _| {
                let header = [&[0; 8][..], &NATIVE.u32(16 + 4096 + 4), &NATIVE.words([0, address])];
                let record = NATIVE.record(kind::SAMPLE, 0, &[&header.concat(), &[0; 4096 + 4]]);
                record.filter(|_| event.attr.sample_type == field::IDENTIFIER | field::RAW)
            });
        }
        self
    }

    fn switch(self, misc: u16) -> Self {
        self.write_with_each(|event, stamp| {
            let record = bytes_of(stamp.record(kind::SWITCH, misc, &[]));
            event.attr.has_flag(flag::CONTEXT_SWITCH).then_some(record)
        })
    }

    fn count(self, time_running: u64, cycles: u64) -> Self {
        self.canned.state().now += time_running;
        self.write_with_each(|event, _| {
            if is_timer(&event.attr) {
                let value = if event.attr.is_clock() { time_running } else { cycles };
                event.count += Count { value, time_running, lost: 0 };
            }
            None
        })
    }

    fn sample(self, ip: u64, is_due: fn(&Attr) -> bool) -> Self {
        self.write_with_each(|OpenEvent { attr, .. }, stamp| {
            let period = match attr {
                _ if attr.is_clock() => MILLISECOND,
                _ if attr.is_hardware() => MILLISECOND * CYCLES_PER_NANOSECOND,
                _ => 1,
            };
            let period = (attr.sample_type & field::PERIOD != 0).then_some(period);
            let ids = [stamp.pid, stamp.tid].map(|id| NATIVE.u32(id));
            // It has no chain and no registers, so its stack is its own address alone.
            let size = STACK_DUMP_SIZE as u64;
            let parts: [&[u8]; 8] = [
                &NATIVE.words([0, ip]),
                ids.as_flattened(),
                &NATIVE.u64(stamp.time),
                &NATIVE.u32(stamp.cpu),
                &[0; 4],
                &NATIVE.words(period.into_iter().chain([0, 0, size])),
                &[0; STACK_DUMP_SIZE],
                &NATIVE.u64(size),
            ];
            NATIVE
                .record(kind::SAMPLE, MODE_USER, &parts)
                .filter(|_| attr.dump_size > 0 && is_due(attr))
        })
    }

    fn track(self, record: impl Fn(Stamp) -> Captured) -> Self {
        self.write_with_each(|event, stamp| {
            event.attr.has_flag(flag::TASK).then(|| bytes_of(record(stamp)))
        })
    }

    /// Lets each of its enabled events on this CPU write a record.
    fn write_with_each(
        self,
        mut record: impl FnMut(&mut OpenEvent, Stamp) -> Option<Vec<u8>>,
    ) -> Self {
        let State { now, events, rings, .. } = &mut *self.canned.state();
        *now += STEP;
        let stamp = Stamp { cpu: self.cpu, ..Stamp::new(self.pid, self.tid, *now) };
        for (&id, event) in events {
            let is_own = self.attached_tid.is_none() || self.attached_tid == event.tid;
            if event.is_enabled
                && event.cpu == self.cpu
                && is_own
                && let Some(record) = record(event, stamp)
                && !rings[event.ring].write(record, id, stamp)
            {
                event.count.lost += 1;
            }
        }
        self
    }
}

/// Whether an event counts a thread's time on the CPU.
fn is_timer(attr: &Attr) -> bool {
    attr.is_clock() || attr.pmu != pmu::SOFTWARE
}

fn bytes_of(captured: Captured) -> Vec<u8> {
    captured.record.bytes.to_vec()
}

fn words_of(count: Count, attr: &Attr) -> Vec<u64> {
    let has = |bit| attr.read_format & bit != 0;
    let rest = [
        has(format::TIME_RUNNING).then_some(count.time_running),
        has(format::LOST).then_some(count.lost),
    ];
    [count.value].into_iter().chain(rest.into_iter().flatten()).collect()
}

impl RingState {
    /// As the kernel does, it tells of earlier losses only when a record fits again.
    fn write(&mut self, mut record: Vec<u8>, id: u64, stamp: Stamp) -> bool {
        let is_sample = record[..4] == NATIVE.u32(kind::SAMPLE);
        let id_offset = if is_sample { 8 } else { record.len() - 8 };
        record[id_offset..][..8].copy_from_slice(&NATIVE.u64(id));
        let lost = (self.unreported_losses > 0)
            .then(|| bytes_of(stamp.lost_records(self.unreported_losses)));
        let Some(free) = self.free.checked_sub(record.len() + lost.as_ref().map_or(0, Vec::len))
        else {
            self.unreported_losses += 1;
            return false;
        };
        (self.free, self.unreported_losses) = (free, 0);
        self.records.extend(lost.into_iter().chain([record]));
        true
    }
}

impl System for Canned {
    fn root(&self) -> &Path {
        self.folder.path()
    }

    fn now(&self) -> u64 {
        let mut state = self.state();
        state.now += STEP;
        state.now
    }

    fn tick(&self) -> u64 {
        TICK
    }

    fn memory_size(&self) -> u64 {
        self.state().memory_size
    }

    fn try_event(&self, attr: &Attr, cpu: u32) -> io::Result<()> {
        self.state().check(attr, cpu, None)
    }

    fn map_ring(&self, cpu: u32, size: usize) -> io::Result<Box<dyn Ring>> {
        let rings = &mut self.state().rings;
        rings.push(RingState { free: size, size, ..RingState::default() });
        Ok(Box::new(CannedRing {
            canned: self.itself.upgrade().unwrap(),
            index: rings.len() - 1,
            cpu,
        }))
    }

    fn load_stack_copy(&self, settings: &CopySettings) -> Result<Arc<dyn StackCopy>, BpfError> {
        let mut state = self.state();
        state.copy_settings = Some(*settings);
        if !state.has_bpf {
            return Err(BpfError::OldKernel);
        }
        Ok(Arc::new(CannedStackCopy(self.state.clone())))
    }

    fn stop_at_samples(&self, _: StopRequest) -> io::Result<Box<dyn Stops>> {
        Err(io::ErrorKind::PermissionDenied.into())
    }

    fn watch_command(&self, _: u32) {}

    fn has_command_exited(&self) -> bool {
        self.script.lock().is_empty()
    }

    fn wait(&self, _: u64) {
        let step = self.script.lock().pop_front();
        if let Some(step) = step {
            step(self);
        }
    }
}

impl State {
    fn check(&self, attr: &Attr, cpu: u32, tid: Option<u32>) -> io::Result<()> {
        (self.refusal)(attr, cpu, tid)
            .map_or(Ok(()), |code| Err(io::Error::from_raw_os_error(code)))
    }
}

/// Stands in for the BPF program, and keeps what the recorder tells it.
struct CannedStackCopy(Arc<Mutex<State>>);

impl StackCopy for CannedStackCopy {
    fn dump_size(&self) -> u32 {
        16 << 10
    }

    fn set_bounds(&self, tid: u32, bounds: Option<Bounds>) {
        let all = &mut self.0.lock().bounds;
        all.remove(&tid);
        all.extend(bounds.map(|bounds| (tid, bounds)));
    }

    fn has_bounds(&self, tid: u32) -> bool {
        self.0.lock().bounds.contains_key(&tid)
    }

    fn set_interpreter(&self, _: u32, _: Option<Interpreter>) -> Result<(), BpfError> {
        Ok(())
    }

    fn set_page_limit(&self, cpu: u32, limit: u64) {
        self.0.lock().page_limits.insert(cpu, limit);
    }
}

struct CannedRing {
    canned: Arc<Canned>,
    index: usize,
    cpu: u32,
}

impl Ring for CannedRing {
    fn open_event(&self, attr: &Attr, scope: Scope<'_>) -> io::Result<Box<dyn Event>> {
        let tid = if let Scope::Thread(tid) = scope { Some(tid) } else { None };
        if tid.is_some() {
            self.canned.run(&self.canned.while_attaching);
        }
        let state = &mut *self.canned.state();
        state.check(attr, self.cpu, tid)?;
        let event = OpenEvent {
            attr: *attr,
            cpu: self.cpu,
            tid,
            has_ended: false,
            ring: self.index,
            is_enabled: attr.has_flag(flag::ENABLE_ON_EXEC),
            count: Count::default(),
        };
        state.last_id += 1;
        state.events.insert(state.last_id, event);
        Ok(Box::new(CannedEvent { state: self.canned.state.clone(), id: state.last_id }))
    }

    fn drain(&mut self, each: &mut dyn FnMut(&[u8])) -> usize {
        self.canned.run(&self.canned.while_draining);
        let (records, free) = {
            let ring = &mut self.canned.state().rings[self.index];
            (std::mem::take(&mut ring.records), std::mem::replace(&mut ring.free, ring.size))
        };
        for record in records.iter() {
            each(record);
        }
        free
    }
}

struct CannedEvent {
    state: Arc<Mutex<State>>,
    id: u64,
}

impl Event for CannedEvent {
    fn id(&self) -> u64 {
        self.id
    }

    fn set_enabled(&self, is_enabled: bool) {
        self.state.lock().events.entry(self.id).and_modify(|event| event.is_enabled = is_enabled);
    }

    fn set_filter(&self, _filter: &str) -> io::Result<()> {
        Ok(())
    }

    fn read(&self) -> io::Result<Vec<u64>> {
        let event = &self.state.lock().events[&self.id];
        Ok(words_of(event.count, &event.attr))
    }

    fn has_ended(&self) -> bool {
        self.state.lock().events[&self.id].has_ended
    }
}

impl Drop for CannedEvent {
    fn drop(&mut self) {
        self.state.lock().events.remove(&self.id);
    }
}
