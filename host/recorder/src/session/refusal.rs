//! Why the kernel refuses an event, and what cures that.

use anyhow::anyhow;
use std::io;
use xunwind_capture::system::attr::Attr;
use xunwind_capture::system::{BpfError, Scope, System};
use xunwind_formats::perf::event::flag;

/// Debian's kernels have this level of `perf_event_paranoid`, and those above it.
const ONLY_ROOT: i64 = 3;

pub fn is_denied(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// How to get the permissions that `perf_event_paranoid` grants at `level`.
pub fn paranoid_cure(level: i64) -> String {
    format!("record as root, or after `sysctl kernel.perf_event_paranoid={level}`")
}

/// `what` is the subject of the message: an event's name, or a process.
pub fn explain(
    system: &dyn System,
    error: &io::Error,
    what: &str,
    attr: &Attr,
    scope: Scope<'_>,
) -> anyhow::Error {
    let needed = match scope {
        Scope::Everything | Scope::Cgroup(_) => 0,
        _ if attr.has_flag(flag::EXCLUDE_KERNEL) => 2,
        _ => 1,
    };
    let status = system.read("proc/self/status").unwrap_or_default();
    let circumstances = Circumstances {
        paranoid: system.perf_setting("event_paranoid"),
        needed,
        has_seccomp_filter: status.contains("Seccomp:\t2"),
        is_other_process: matches!(scope, Scope::Thread(_)),
    };
    if matches!(scope, Scope::Cgroup(_)) && error.kind() == io::ErrorKind::NotFound {
        return anyhow!(
            "cannot record {what}: the cgroup has no perf_event controller, or has gone"
        );
    }
    anyhow!("cannot record {what}: {}", circumstances.cause(error))
}

/// What it would take to get the BPF program that copies deep stacks.
pub fn bpf_cure(system: &dyn System, error: &BpfError) -> String {
    match error {
        BpfError::Refused(error) if is_denied(error) => match limit_on_bpf_maps(system) {
            Some(limit) => format!(
                "before Linux 5.11, BPF counts against the limit on locked memory, which is {} KiB \
                 and could not be raised: raise `ulimit -l`",
                limit >> 10
            ),
            None => {
                "as root, or with CAP_BPF and CAP_PERFMON, we follow 4 MiB of stack, not 64 KiB"
                    .into()
            }
        },
        BpfError::Refused(error) => format!("past 64 KiB takes BPF, which is refused: {error}"),
        BpfError::OldKernel => "past 64 KiB takes BPF, in Linux 5.8 or later".into(),
        BpfError::Rejected(_) => "the kernel's verifier has rejected our BPF program".into(),
    }
}

/// Our limit on locked memory, if that and not a lack of privilege is what refuses BPF.
fn limit_on_bpf_maps(system: &dyn System) -> Option<u64> {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    const CAP_BPF: u64 = 1 << 39;
    let field = |file: &str, name: &str| {
        let text = system.read(file)?;
        let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
        rest.split_whitespace().next().map(String::from)
    };
    let capabilities = u64::from_str_radix(&field("proc/self/status", "CapEff:")?, 16).ok()?;
    let release = system.read("proc/sys/kernel/osrelease")?;
    let mut numbers = release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok());
    let version = (numbers.next()?, numbers.next()?);
    if capabilities & (CAP_SYS_ADMIN | CAP_BPF) == 0 || version >= (5, 11) {
        return None;
    }
    field("proc/self/limits", "Max locked memory")?.parse().ok()
}

struct Circumstances {
    paranoid: Option<i64>,
    /// The highest `perf_event_paranoid` that allows the event.
    needed: i64,
    has_seccomp_filter: bool,
    is_other_process: bool,
}

impl Circumstances {
    fn cause(&self, error: &io::Error) -> String {
        match (error.raw_os_error().unwrap_or(0), self.paranoid) {
            (_, None) if !self.has_seccomp_filter && error.raw_os_error() == Some(libc::ENOSYS) => {
                "the kernel was built without CONFIG_PERF_EVENTS".into()
            }
            (libc::EPERM | libc::ENOSYS, _) if self.has_seccomp_filter => {
                "a seccomp filter forbids perf_event_open, as in most containers: start the \
                 container with `--cap-add PERFMON` or `--security-opt seccomp=unconfined`, or \
                 record from outside it with -p or --cgroup"
                    .into()
            }
            (libc::EACCES | libc::EPERM, Some(level @ ONLY_ROOT..)) => format!(
                "kernel.perf_event_paranoid is {level}, at which Debian's and Ubuntu's kernels \
                 demand CAP_SYS_ADMIN, and CAP_PERFMON is not enough: {}",
                paranoid_cure(self.needed)
            ),
            (libc::EACCES | libc::EPERM, Some(level)) if level > self.needed => {
                format!("kernel.perf_event_paranoid is {level}: {}", paranoid_cure(self.needed))
            }
            (libc::EACCES | libc::EPERM, _) if self.is_other_process => {
                "it is another user's, or may not be traced: record as root".into()
            }
            (libc::EACCES | libc::EPERM, _) => {
                "a security policy forbids it: record as root, or with CAP_PERFMON".into()
            }
            (libc::EMFILE | libc::ENFILE, _) => {
                "each thread takes open files on each CPU: raise `ulimit -n`, or use -a or --cgroup"
                    .into()
            }
            (libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP | libc::EINVAL, _) => {
                "this machine cannot sample that; cpu-clock works everywhere".into()
            }
            _ => error.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_names_its_own_cure() {
        let cases = [
            (libc::EACCES, Some(3), false, "perf_event_paranoid=2"),
            (libc::EACCES, Some(3), true, "CAP_PERFMON is not enough"),
            (libc::EPERM, Some(2), true, "seccomp"),
            (libc::ENOSYS, Some(2), true, "seccomp"),
            (libc::ENOSYS, None, false, "CONFIG_PERF_EVENTS"),
            (libc::EACCES, Some(2), false, "another user's"),
            (libc::EMFILE, Some(2), false, "ulimit -n"),
        ];
        for (code, paranoid, has_seccomp_filter, cure) in cases {
            let given =
                Circumstances { paranoid, needed: 2, has_seccomp_filter, is_other_process: true };
            let cause = given.cause(&io::Error::from_raw_os_error(code));
            assert!(cause.contains(cure), "{cause}");
        }
    }
}
