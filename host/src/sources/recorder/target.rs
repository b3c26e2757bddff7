//! What is recorded.

use crate::sources::process::Process;
use crate::text::printable_path;
use anyhow::{Context, Result, anyhow};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

#[derive(Clone, PartialEq, Eq)]
pub enum Target {
    /// The command that we launch, with all its threads and children.
    Command,
    /// Running processes, with all their threads and future children.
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
    pub fn running(&self) -> Vec<Process> {
        let mut pids: Vec<u32> = match self {
            Self::Command => Vec::new(),
            Self::Processes(pids) => pids.clone(),
            Self::AllCpus => {
                let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
                entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
            }
            Self::Cgroup(path) => {
                let entries = cgroup_folder(path).into_iter().flat_map(walkdir::WalkDir::new);
                let lists = entries.flatten().filter(|entry| entry.file_name() == "cgroup.procs");
                let text: String = lists.flat_map(|list| fs::read_to_string(list.path())).collect();
                text.lines().filter_map(|line| line.parse().ok()).collect()
            }
        };
        pids.sort_unstable();
        let mut processes: Vec<_> = pids.into_iter().flat_map(Process::open).collect();
        processes.sort_by_key(|process| process.pid);
        processes.dedup_by_key(|process| process.pid);
        processes
    }

    /// Refuses a process that does not exist, and names each by its pid if a thread's id was given.
    pub fn checked(self) -> Result<Self> {
        let Self::Processes(ids) = self else { return Ok(self) };
        let pid = |id| {
            Process::open(id)
                .map(|process| process.pid)
                .map_err(|_| anyhow!("there is no process {id}"))
        };
        ids.into_iter().map(pid).collect::<Result<_>>().map(Self::Processes)
    }

    /// Whether nothing of it is left to record.
    pub fn has_ended(&self) -> bool {
        let has_ended =
            |&pid: &u32| Process::open(pid).ok().is_none_or(|process| process.has_ended());
        matches!(self, Self::Processes(pids) if pids.iter().all(has_ended))
    }
}

pub fn open_cgroup(path: &Path) -> Result<File> {
    let folder = cgroup_folder(path).and_then(|folder| File::open(folder).ok());
    folder.with_context(|| format!("there is no cgroup {}", printable_path(path)))
}

/// With version 1 of cgroups, perf events have a hierarchy of their own.
fn cgroup_folder(path: &Path) -> Option<PathBuf> {
    let roots = ["/sys/fs/cgroup/perf_event", "/sys/fs/cgroup/unified", "/sys/fs/cgroup"];
    let from_roots = roots.map(|root| Path::new(root).join(path.strip_prefix("/").unwrap_or(path)));
    from_roots.into_iter().chain([path.into()]).find(|folder| folder.join("cgroup.procs").exists())
}
