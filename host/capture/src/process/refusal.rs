//! Why the kernel would not let us trace a process, and what to do about it.

use super::{Process, status_field};
use std::fs;
use std::os::unix::fs::MetadataExt;

const CAP_SYS_PTRACE: u32 = 19;

pub fn explain(process: &Process) -> String {
    let procfs = process.folder.parent().unwrap_or(&process.folder);
    let status = fs::read(process.folder.join("status")).unwrap_or_default();
    let own_status = fs::read(procfs.join("self/status")).unwrap_or_default();
    let capabilities = status_field(&own_status, "CapEff");
    let capabilities = capabilities.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    let is_privileged = capabilities.is_some_and(|bits| bits >> CAP_SYS_PTRACE & 1 != 0);
    let scope = fs::read_to_string(procfs.join("sys/kernel/yama/ptrace_scope")).unwrap_or_default();
    let is_ours = ["Uid", "Gid"].map(|ids| status_field(&status, ids))
        == ["Uid", "Gid"].map(|ids| status_field(&own_status, ids));
    // The kernel gives root the files of a process that is not dumpable.
    let owner = |path: &std::path::Path| path.metadata().ok().map(|file| file.uid());
    let is_dumpable = owner(&process.folder.join("mem")) == owner(&procfs.join("self/mem"));
    let is_root = rustix::process::geteuid().is_root();
    let privilege = if is_root {
        "give this program CAP_SYS_PTRACE (for a container, `--cap-add SYS_PTRACE`)"
    } else {
        "run this program as root"
    };
    let tracer = status_field(&status, "TracerPid").filter(|&tracer| tracer != "0");
    let scope = scope.trim();
    if let Some(tracer) = tracer {
        format!("process {tracer} is already tracing it: detach that first")
    } else if process.pid == std::process::id() {
        "it is xunwind itself".into()
    } else if scope == "3" {
        "kernel.yama.ptrace_scope is 3, which forbids all tracing until the next boot: have it \
         dump a core instead"
            .into()
    } else if is_privileged {
        "a security policy forbids it: allow ptrace in the seccomp, SELinux or AppArmor profile \
         that this program runs under"
            .into()
    } else if !is_ours {
        format!("it belongs to another user or group: {privilege}")
    } else if !is_dumpable {
        format!("it has made itself not dumpable: {privilege}")
    } else if scope == "1" || scope == "2" {
        format!(
            "kernel.yama.ptrace_scope is {scope}: {privilege}, or `sysctl kernel.yama.ptrace_scope=0`"
        )
    } else {
        format!("permission was denied: {privilege}")
    }
}
