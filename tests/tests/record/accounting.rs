//! The file's weight against the clocks of real programs. The logic is tested on a canned machine.

use crate::{Folder, NOBODY};
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::Command;
use xunwind_tests::product::binary;
use xunwind_tests::{has_programs, skip};

const MILLISECOND: f64 = 1e6;

#[test]
fn the_time_of_very_short_threads_is_all_there() {
    let Some(folder) = Folder::new() else { return };
    for call in [Folder::call, Folder::call_as_user] {
        let own_measure =
            call(&folder, "record -e cpu-clock ./app requests 1000").succeeds().stdout;
        let share = folder.all_weights("").weight(&[])
            / MILLISECOND
            / own_measure.trim().parse::<f64>().unwrap();
        // A thread's events end before its exit does, and a hypervisor's delays count for them alone.
        assert!((0.85..1.5).contains(&share), "{share}");
    }
}

#[test]
fn sampling_goes_on_after_very_many_threads_have_exited() {
    let Some(folder) = Folder::new() else { return };
    folder.call("record --wall ./app churn").succeeds();
    let afterwards = folder.stacks("--metric cpu").weight(&["on_cpu"]) / MILLISECOND;
    assert!(afterwards > 100.0, "{afterwards}");
}

#[test]
fn a_set_uid_program_is_recorded_by_root_and_accounted_for_by_others() {
    let Some(folder) = Folder::of_root() else { return };
    let program = folder.path("privileged");
    assert!(Command::new("cp").arg(folder.path("app")).arg(&program).status().unwrap().success());
    chown(&program, Some(NOBODY - 1), None).unwrap();
    fs::set_permissions(&program, Permissions::from_mode(0o4755)).unwrap();
    let words = "record -N -e cpu-clock /usr/bin/env ./privileged spin 500";

    folder.call(words).succeeds();
    let weights = folder.all_weights("--comms privileged");
    assert!(weights.weight(&[]) > 400.0 * MILLISECOND, "{weights:?}");
    assert!(weights.weight(&["main", "first_build"]) > 0.0, "{weights:?}");

    // On a file system that is mounted nosuid, it is recorded like any other.
    let said = folder.call_as_user(words).succeeds().stderr;
    let weights = folder.all_weights("--comms privileged");
    assert!(weights.weight(&[]) > 400.0 * MILLISECOND, "{weights:?}");
    assert_eq!(said.contains("set-uid"), weights.weight(&["first_build"]) == 0.0, "{said}");
}

#[test]
fn a_wait_does_not_gain_the_offset_of_a_time_namespace() {
    let Some(folder) = Folder::of_root().filter(|_| has_programs(&["unshare"])) else { return };
    let in_namespace = || {
        let mut unshare = Command::new("unshare");
        unshare
            .args(["--time", "--fork", "--monotonic", "1000"])
            .current_dir(&folder.0)
            .env_clear();
        unshare
    };
    if !in_namespace().arg("/bin/true").status().unwrap().success() {
        return skip("time namespaces are refused");
    }
    let recorded =
        in_namespace().arg(binary()).args(["record", "-qN", "--wall", "./app", "waits"]).output();
    assert!(recorded.unwrap().status.success());
    let never_ended = folder.stacks("").weight(&["never_woken"]) / MILLISECOND;
    assert!((500.0..100_000.0).contains(&never_ended), "{never_ended}");
}
