//! The open events: which are opened on which threads and CPUs, and what they have counted.

use super::cpus::{self, CpuSet};
use super::kernel::Kernel;
use super::plan::Plan;
use super::refusal;
use super::rings::Rings;
use super::round::Count;
use super::target::{self, Target};
use anyhow::Result;
use foldhash::{HashMap, HashSet};
use std::collections::BTreeMap;
use std::sync::Arc;
use xunwind_capture::system::attr::{Attr, pmu, software};
use xunwind_capture::system::{Event, Scope, StackCopy, System};
use xunwind_formats::perf::event::{field, flag};
use xunwind_formats::perf::sample::NO_TASK;
use xunwind_model::warnings::Warnings;

/// How often the threads are listed again, for those that started while we attached.
const ATTACH_PASSES: usize = 4;

/// Stands for the thread of the events that are opened on whole CPUs beside the target's own.
pub const CPU_WIDE: u32 = 0;

/// What an event is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// With its index in the recording.
    Sampling(u16),
    Tracking,
    /// It takes the pages of our BPF program.
    Pages,
}

/// The event that has written a record.
#[derive(Clone, Copy)]
pub struct Writer {
    pub role: Role,
    /// The thread on which it was opened.
    pub attached_tid: u32,
}

pub struct Counters {
    pub rings: Rings,
    /// By the id in their records.
    pub writers: HashMap<u64, Writer>,
    system: Arc<dyn System>,
    pub plan: Arc<Plan>,
    target: Target,
    pub stack_copy: Option<Arc<dyn StackCopy>>,
    warnings: Arc<Warnings>,
    /// When we last looked, and at the start.
    online_cpus: CpuSet,
    first_online_cpus: CpuSet,
    /// One for each thread that we attached to, or for each CPU of a whole system.
    groups: Vec<Group>,
    page_outputs: BTreeMap<u32, Box<dyn Event>>,
    /// By the thread that they were opened on, the last readings of groups.
    open_counts: Vec<(u32, Counts)>,
    newly_closed_counts: Vec<(u32, Counts)>,
    /// What the events that are closed had counted.
    closed_counts: Counts,
    /// Their ids are known for one more pass, since their last records are still in the rings.
    closed_ids: Vec<u64>,
}

/// Events that end together.
struct Group {
    attached_tid: u32,
    /// For a whole system.
    cpu: Option<u32>,
    events: Vec<(Role, Box<dyn Event>)>,
}

#[derive(Clone)]
pub struct Counts {
    pub sampling: Vec<Count>,
    pub tracking: Count,
}

/// What came of attaching.
#[derive(Default)]
pub struct Attached {
    pub pids: Vec<u32>,
    /// These started while we attached, so they may have inherited the events that they also got.
    pub late_tids: Vec<u32>,
}

impl Counters {
    pub fn new(
        system: Arc<dyn System>,
        kernel: &Kernel,
        (plan, target): (Arc<Plan>, Target),
        rings: Rings,
        stack_copy: Option<Arc<dyn StackCopy>>,
        warnings: Arc<Warnings>,
    ) -> Self {
        let closed_counts = Counts::new(plan.events.len());
        Self {
            rings,
            writers: HashMap::default(),
            system,
            plan,
            target,
            stack_copy,
            warnings,
            online_cpus: kernel.online_cpus.clone(),
            first_online_cpus: kernel.online_cpus.clone(),
            groups: Vec::new(),
            page_outputs: BTreeMap::new(),
            closed_counts,
            open_counts: Vec::new(),
            newly_closed_counts: Vec::new(),
            closed_ids: Vec::new(),
        }
    }

    /// Opens the events, and returns the threads that may have them twice.
    ///
    /// For a command, they are opened on the calling thread: its next child inherits them, and its
    /// exec enables them. The others are enabled at once.
    pub fn open(&mut self) -> Result<Vec<u32>> {
        let online_cpus = self.online_cpus.clone();
        for &cpu in online_cpus.iter() {
            self.open_page_output(cpu);
            self.open_cpu_wide(cpu);
        }
        self.enable_from(0);
        match self.target.clone() {
            Target::Command => {
                let group = self.open_on_thread(Scope::CallingThread, None, "the command")?;
                self.groups.push(group);
            }
            Target::Processes(pids) => return Ok(self.attach(&pids)?.late_tids),
            Target::AllCpus | Target::Cgroup(_) => {
                online_cpus.iter().try_for_each(|&cpu| self.open_on_cpu(cpu))?;
                self.enable_from(0);
            }
        }
        Ok(Vec::new())
    }

    /// Opens and enables events on running processes and their descendants. Only future threads
    /// inherit an event, so each that exists needs its own.
    pub fn attach(&mut self, pids: &[u32]) -> Result<Attached> {
        let (first_group, mut attached) = (self.groups.len(), Attached::default());
        let mut seen_tids = HashSet::default();
        for pass in 0..ATTACH_PASSES {
            let mut new_threads = Vec::new();
            for process in target::with_descendants(&*self.system, pids) {
                let mut tids = process.threads().unwrap_or_default();
                tids.retain(|&tid| seen_tids.insert(tid));
                new_threads.extend(tids.into_iter().map(|tid| (process.pid, tid)));
            }
            if new_threads.is_empty() {
                break;
            }
            for (pid, tid) in new_threads {
                match self.open_on_thread(Scope::Thread(tid), None, &format!("process {pid}")) {
                    Ok(group) => self.groups.push(group),
                    Err(error) if pids.contains(&pid) => {
                        self.close(first_group, |_| true);
                        return Err(error);
                    }
                    Err(error) => {
                        self.warnings.add(format!("a descendant is left out: {error}"));
                        continue;
                    }
                }
                attached.pids.extend((pid == tid).then_some(pid));
                attached.late_tids.extend((pass > 0).then_some(tid));
            }
        }
        self.enable_from(first_group);
        Ok(attached)
    }

    /// On every CPU that has rings, unless `only_cpu` is given. The kernel takes a thread's events
    /// on a CPU that is offline too.
    fn open_on_thread(
        &mut self,
        scope: Scope<'_>,
        only_cpu: Option<u32>,
        what: &str,
    ) -> Result<Group> {
        let attached_tid = if let Scope::Thread(tid) = scope { tid } else { NO_TASK };
        let mut group = Group { attached_tid, cpu: None, events: Vec::new() };
        let cpus =
            only_cpu.map_or_else(|| self.rings.by_cpu.keys().copied().collect(), |cpu| vec![cpu]);
        for cpu in cpus {
            self.open_into(&mut group, scope, cpu, what)?;
        }
        Ok(self.register(group))
    }

    fn open_on_cpu(&mut self, cpu: u32) -> Result<()> {
        let mut group = Group { attached_tid: NO_TASK, cpu: Some(cpu), events: Vec::new() };
        if let Target::Cgroup(path) = &self.target {
            let folder = target::open_cgroup(&*self.system, path)?;
            self.open_into(&mut group, Scope::Cgroup(&folder), cpu, "a cgroup")?;
        } else {
            self.open_into(&mut group, Scope::Everything, cpu, "all CPUs")?;
        }
        let group = self.register(group);
        self.groups.push(group);
        Ok(())
    }

    /// They only add to what the target's own events tell, so the recording goes on without them.
    fn open_cpu_wide(&mut self, cpu: u32) {
        let mut group = Group { attached_tid: CPU_WIDE, cpu: Some(cpu), events: Vec::new() };
        match self.open_into(&mut group, Scope::Everything, cpu, "all CPUs") {
            Ok(()) if group.events.is_empty() => {}
            Ok(()) => {
                let group = self.register(group);
                self.groups.push(group);
            }
            Err(error) => {
                self.warnings.add(format!("only recorded threads are seen as wakers: {error}"));
            }
        }
    }

    /// Opens the plan's events on one CPU, disabled. `what` is the subject of a refusal.
    fn open_into(&self, group: &mut Group, scope: Scope<'_>, cpu: u32, what: &str) -> Result<()> {
        let rings = &self.rings.by_cpu[&cpu];
        // Which PMU a CPU has is known only once it has been online, so there we try them all.
        let is_known = self.first_online_cpus.contains(&cpu);
        let is_cpu_wide = group.attached_tid == CPU_WIDE;
        let mut wanted = Vec::new();
        if !is_cpu_wide {
            wanted.push((Role::Tracking, self.plan.tracking, None));
        }
        for (event, index) in self.plan.events.iter().zip(0..) {
            let parts = event.parts.iter().filter(|part| part.is_cpu_wide == is_cpu_wide);
            let parts = parts.filter(|part| part.serves(cpu) || !is_known);
            wanted
                .extend(parts.map(|part| (Role::Sampling(index), part.attr, part.filter.as_ref())));
        }
        for (role, attr, filter) in wanted {
            let attr = for_scope(attr, scope);
            let ring = if role == Role::Tracking { &rings.tracking } else { &rings.samples };
            let opened = ring.open_event(&attr, scope).and_then(|event| match filter {
                Some(filter) => event.set_filter(filter).map(|()| event),
                None => Ok(event),
            });
            match opened {
                Ok(event) => group.events.push((role, event)),
                // The thread has exited since it was listed.
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                Err(_) if !is_known && attr.is_hardware() => {}
                Err(error) => {
                    return Err(refusal::explain(&*self.system, &error, what, &attr, scope));
                }
            }
        }
        Ok(())
    }

    fn register(&mut self, group: Group) -> Group {
        for &(role, ref event) in &group.events {
            self.writers.insert(event.id(), Writer { role, attached_tid: group.attached_tid });
        }
        group
    }

    /// Gives the BPF program a way into a CPU's ring. This event itself records nothing.
    fn open_page_output(&mut self, cpu: u32) {
        let Some(program) = &self.stack_copy else { return };
        let attr = Attr {
            sample_type: field::IDENTIFIER | field::RAW,
            period_or_frequency: 1,
            ..Attr::new(pmu::SOFTWARE, software::BPF_OUTPUT)
        };
        let rings = &self.rings.by_cpu[&cpu];
        match rings.samples.open_event(&attr, Scope::Everything) {
            Ok(event) => {
                event.set_enabled(true);
                rings.allow_more_pages(cpu, &**program);
                self.writers
                    .insert(event.id(), Writer { role: Role::Pages, attached_tid: NO_TASK });
                self.closed_ids.extend(self.page_outputs.insert(cpu, event).map(|old| old.id()));
            }
            Err(error) => self.warnings.add(format!("deep stacks are cut on CPU {cpu}: {error}")),
        }
    }

    /// Opens what is needed on the CPUs that have come online. `pids` are the target's own.
    pub fn follow_cpus(&mut self, pids: &[u32]) {
        let Some(online) = cpus::cpus(&*self.system, "online") else { return };
        let new_cpus = &online - &self.online_cpus;
        self.online_cpus = online;
        for cpu in new_cpus {
            if let Err(error) = self.add_cpu(cpu, pids) {
                self.warnings.add(format!("CPU {cpu} has come online, and is left out: {error}"));
            }
        }
    }

    fn add_cpu(&mut self, cpu: u32, pids: &[u32]) -> Result<()> {
        let is_unforeseen = !self.rings.by_cpu.contains_key(&cpu);
        if is_unforeseen {
            self.rings.add_cpu(&*self.system, cpu)?;
        }
        self.open_page_output(cpu);
        // The events of a whole CPU end for good when it goes offline.
        self.close(0, |group| group.cpu == Some(cpu));
        let first_group = self.groups.len();
        self.open_cpu_wide(cpu);
        if self.target.is_system_wide() {
            self.open_on_cpu(cpu)?;
        } else if is_unforeseen {
            let processes = target::with_descendants(&*self.system, pids);
            let tids: Vec<_> = processes.iter().flat_map(|process| process.threads()).collect();
            for tid in tids.concat() {
                let group = self.open_on_thread(Scope::Thread(tid), Some(cpu), "a thread");
                self.groups.extend(group);
            }
        }
        self.enable_from(first_group);
        Ok(())
    }

    fn enable_from(&self, first_group: usize) {
        let events = self.groups[first_group..].iter().flat_map(|group| &group.events);
        for (_, event) in events {
            event.set_enabled(true);
        }
    }

    /// The tracking events run on.
    pub fn stop_sampling(&self) {
        let events = self.groups.iter().flat_map(|group| &group.events);
        let sampling = events.filter(|(role, _)| *role != Role::Tracking);
        for (_, event) in sampling {
            event.set_enabled(false);
        }
    }

    /// Reads what all events have counted so far. Those whose threads have all exited are closed.
    pub fn read(&mut self) {
        self.close(0, |group| {
            group.cpu.is_none() && group.events.first().is_none_or(|(_, event)| event.has_ended())
        });
        let event_count = self.plan.events.len();
        self.open_counts = self.groups.iter().map(|group| group.read(event_count)).collect();
    }

    /// The sum of what was read. The time of the threads in `doubled` is also in the events that they
    /// have inherited, so their own are left out.
    pub fn total(&mut self, doubled: &mut HashSet<u32>) -> Counts {
        for (tid, counts) in self.newly_closed_counts.drain(..) {
            if !doubled.remove(&tid) {
                self.closed_counts.add(&counts);
            }
        }
        let mut total = self.closed_counts.clone();
        let single = self.open_counts.iter().filter(|(tid, _)| !doubled.contains(tid));
        for (_, counts) in single {
            total.add(counts);
        }
        total
    }

    fn close(&mut self, first_group: usize, mut is_over: impl FnMut(&Group) -> bool) {
        for group in self.groups.extract_if(first_group.., |group| is_over(group)) {
            self.newly_closed_counts.push(group.read(self.plan.events.len()));
            self.closed_ids.extend(group.events.iter().map(|(_, event)| event.id()));
        }
    }

    /// Call it after a pass over the rings.
    pub fn forget_closed(&mut self) {
        for id in self.closed_ids.drain(..) {
            self.writers.remove(&id);
        }
    }
}

fn for_scope(attr: Attr, scope: Scope<'_>) -> Attr {
    match scope {
        Scope::CallingThread => attr.with(&[flag::INHERIT, flag::ENABLE_ON_EXEC]),
        Scope::Thread(_) => attr.with(&[flag::INHERIT]),
        Scope::Everything | Scope::Cgroup(_) => attr,
    }
}

impl Group {
    fn read(&self, event_count: usize) -> (u32, Counts) {
        let mut counts = Counts::new(event_count);
        for (role, event) in &self.events {
            let count = Count::from_words(event.read().unwrap_or_default());
            match *role {
                Role::Sampling(index) => counts.sampling[usize::from(index)] += count,
                Role::Tracking | Role::Pages => counts.tracking += count,
            }
        }
        (self.attached_tid, counts)
    }
}

impl Counts {
    fn new(event_count: usize) -> Self {
        Self { sampling: vec![Count::default(); event_count], tracking: Count::default() }
    }

    fn add(&mut self, other: &Self) {
        for (sum, &count) in self.sampling.iter_mut().zip(&other.sampling) {
            *sum += count;
        }
        self.tracking += other.tracking;
    }
}
