//! What is recorded.

use anyhow::{Context, Result, anyhow};
use foldhash::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use xunwind_capture::process::Process;
use xunwind_capture::system::System;
use xunwind_model::text::printable_path;

#[derive(Clone, PartialEq, Eq)]
pub enum Target {
    /// The command that we launch, with all its threads and children.
    Command,
    /// Running processes, with all their threads and their descendants, present and future.
    Processes(Vec<u32>),
    AllCpus,
    /// A folder of the cgroup file system, or a path from that one's root.
    Cgroup(PathBuf),
}

impl Target {
    /// Whether it may come to hold processes that did not start in it.
    pub fn is_system_wide(&self) -> bool {
        matches!(self, Self::AllCpus | Self::Cgroup(_))
    }

    /// Those of its processes that run now.
    pub fn running(&self, system: &dyn System) -> Vec<Process> {
        let pids = match self {
            Self::Command => return Vec::new(),
            Self::Processes(pids) => return with_descendants(system, pids),
            Self::AllCpus => all_pids(system),
            Self::Cgroup(path) => {
                let folder = cgroup_folder(system, path);
                let entries = folder.into_iter().flat_map(walkdir::WalkDir::new);
                let lists = entries.flatten().filter(|entry| entry.file_name() == "cgroup.procs");
                let text: String = lists.flat_map(|list| fs::read_to_string(list.path())).collect();
                text.lines().filter_map(|line| line.parse().ok()).collect()
            }
        };
        let mut processes: Vec<_> = pids.into_iter().flat_map(|pid| system.process(pid)).collect();
        processes.sort_by_key(|process| process.pid);
        processes.dedup_by_key(|process| process.pid);
        processes
    }

    /// Refuses a process that does not exist, and names each by its pid if a thread's id was given.
    pub fn checked(self, system: &dyn System) -> Result<Self> {
        let Self::Processes(ids) = self else { return Ok(self) };
        let pid = |id| match system.process(id) {
            Ok(process) => Ok(process.pid),
            Err(_) => Err(anyhow!("there is no process {id}")),
        };
        ids.into_iter().map(pid).collect::<Result<_>>().map(Self::Processes)
    }

    /// Whether the processes that it names have ended.
    pub fn has_ended(&self, system: &dyn System) -> bool {
        matches!(self, Self::Processes(pids) if pids.iter().all(|&pid| has_ended(system, pid)))
    }
}

pub fn has_ended(system: &dyn System, pid: u32) -> bool {
    system.process(pid).ok().is_none_or(|process| process.has_ended())
}

/// Parents come before their children. We may descend from one of them, and leave ourselves out.
pub fn with_descendants(system: &dyn System, pids: &[u32]) -> Vec<Process> {
    let mut seen = HashSet::from_iter([std::process::id()]);
    let (mut processes, mut pending) = (Vec::new(), pids.to_vec());
    // Only kernels with CONFIG_PROC_CHILDREN spare us a look at every process.
    let mut by_parent = None;
    while let Some(pid) = pending.pop() {
        if seen.insert(pid)
            && let Ok(process) = system.process(pid)
        {
            pending.extend(process.children().unwrap_or_else(|| {
                let by_parent = by_parent.get_or_insert_with(|| children_by_parent(system));
                by_parent.remove(&pid).unwrap_or_default()
            }));
            processes.push(process);
        }
    }
    processes
}

fn children_by_parent(system: &dyn System) -> HashMap<u32, Vec<u32>> {
    let mut children = HashMap::<u32, Vec<u32>>::default();
    for pid in all_pids(system) {
        if let Some(stat) = system.process(pid).ok().and_then(|process| process.stat()) {
            children.entry(stat.parent).or_default().push(pid);
        }
    }
    children
}

fn all_pids(system: &dyn System) -> Vec<u32> {
    let entries = fs::read_dir(system.procfs()).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn open_cgroup(system: &dyn System, path: &Path) -> Result<File> {
    let folder = cgroup_folder(system, path).and_then(|folder| File::open(folder).ok());
    folder.with_context(|| format!("there is no cgroup {}", printable_path(path)))
}

/// With version 1 of cgroups, perf events have a hierarchy of their own.
fn cgroup_folder(system: &dyn System, path: &Path) -> Option<PathBuf> {
    let roots = ["sys/fs/cgroup/perf_event", "sys/fs/cgroup/unified", "sys/fs/cgroup"];
    let relative = path.strip_prefix("/").unwrap_or(path);
    let from_roots = roots.map(|root| system.root().join(root).join(relative));
    from_roots.into_iter().chain([path.into()]).find(|folder| folder.join("cgroup.procs").exists())
}
