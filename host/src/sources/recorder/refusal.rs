//! Why the kernel refuses an event, and what cures that.

use super::attr::Attr;
use super::sys::Scope;
use crate::sources::perf::event::flag;
use anyhow::anyhow;
use std::{fs, io};

/// The value of `kernel.perf_event_NAME`.
pub fn setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/perf_event_{name}")).ok()?.trim().parse().ok()
}

pub fn is_denied(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// How to get the permissions that `perf_event_paranoid` grants at `level`.
pub fn paranoid_cure(level: i64) -> String {
    format!("record as root, or after `sysctl kernel.perf_event_paranoid={level}`")
}

/// `what` is the subject of the message: an event's name, or a process.
pub fn explain(error: &io::Error, what: &str, attr: &Attr, scope: Scope<'_>) -> anyhow::Error {
    let needed = match scope {
        Scope::Everything | Scope::Cgroup(_) => 0,
        _ if attr.has_flag(flag::EXCLUDE_KERNEL) => 2,
        _ => 1,
    };
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let circumstances = Circumstances {
        paranoid: setting("paranoid"),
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
            (libc::EACCES, Some(3), true, "perf_event_paranoid=2"),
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
