//! What the file holds, and what it outlasts.

use crate::{Folder, wait_until};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use xunwind_tests::has_programs;

fn is_private(path: std::path::PathBuf) -> bool {
    path.metadata().unwrap().mode() & 0o077 == 0
}

#[test]
fn it_is_private_holds_no_stack_memory_and_keeps_the_earlier_one() {
    let Some(folder) = Folder::new() else { return };
    fs::write(folder.path("perf.data"), "earlier").unwrap();
    // The environment lies at the top of the stack, so every dump has it.
    folder.call("record ./app spin 100").env("SECRET", "hunter2hunter2").succeeds();
    assert_eq!(fs::read(folder.path("perf.data.old")).unwrap(), b"earlier");
    assert!(is_private(folder.path("perf.data")) && is_private(folder.path(".debug")));
    folder.call("inject -o unpacked.data").succeeds();
    let unpacked = fs::read(folder.path("unpacked.data")).unwrap();
    assert!(!unpacked.windows(7).any(|window| window == b"hunter2"));
}

#[test]
fn names_outlast_a_rebuild_and_need_nothing_but_the_file() {
    let Some(folder) = Folder::new() else { return };
    for id_flag in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        folder.build(&format!("-O2 -g {id_flag}"));
        folder.call("record ./app spin 100").succeeds();
        folder.build(&format!("-O2 -g {id_flag} -DHOT=second_build"));
        if !id_flag.ends_with("none") {
            folder.stacks("").assert_share(&["main", "first_build", "inlined_loop"], 0.5);
            fs::remove_dir_all(folder.path(".debug")).unwrap();
        }
        folder.stacks("").assert_share(&["main", "first_build"], 0.8);
    }
    // They also pass through `inject` and a pipe.
    fs::remove_file(folder.path("app")).unwrap();
    let piped = folder.call("inject").command.output().unwrap().stdout;
    assert!(folder.call("fold -i -").stdin(piped).succeeds().stdout.contains(";main;first_build"));
}

#[test]
fn a_program_that_is_overwritten_meanwhile_has_each_build_s_names() {
    let Some(folder) = Folder::new() else { return };
    folder.build("-O2 -DHOT=second_build -Wl,--build-id=none");
    fs::rename(folder.path("app"), folder.path("next")).unwrap();
    folder.build("-O2 -Wl,--build-id=none");
    let script = "./app spin 400; /bin/cp next app; ./app spin 400";
    folder.call("record /bin/sh -c").arg(script).succeeds();
    let stacks = folder.stacks("");
    stacks.assert_share(&["main", "first_build"], 0.4);
    stacks.assert_share(&["main", "second_build"], 0.4);
}

#[test]
fn a_stripped_program_gets_its_names_later() {
    let Some(folder) = Folder::new().filter(|_| has_programs(&["objcopy"])) else { return };
    fs::create_dir(folder.path("builds")).unwrap();
    folder.build("-O2 -Wl,--build-id");
    fs::copy(folder.path("app"), folder.path("builds/unstripped")).unwrap();
    assert!(
        Command::new("objcopy")
            .arg("--strip-all")
            .arg(folder.path("app"))
            .status()
            .unwrap()
            .success()
    );
    folder.call("record ./app spin 100").succeeds();
    fs::remove_file(folder.path("app")).unwrap();
    assert_eq!(folder.stacks("").weight(&["first_build"]), 0.0);
    folder.stacks("--binaries builds").assert_share(&["main", "first_build"], 0.8);
}

#[test]
fn a_perf_map_outlasts_its_deletion_and_its_container() {
    let Some(folder) = Folder::of_root().filter(|_| has_programs(&["unshare"])) else { return };
    folder.call("record ./app jit").succeeds();
    folder.stacks("").assert_share(&["compiled_function"], 0.8);

    // In there it has the pid 1, and both it and its map lie on a file system of their own.
    let script = "exec 3<app; mount -t tmpfs tmpfs /tmp && cat <&3 >/tmp/inner && chmod +x /tmp/inner && exec /tmp/inner jit";
    let call = folder.call("record -N unshare --pid --mount --fork sh -c").arg(script);
    let recorded = call.env("PATH", "/usr/bin:/bin").run();
    if recorded.stderr.contains("unshare:") || recorded.stderr.contains("mount:") {
        return xunwind_tests::skip("namespaces are refused");
    }
    let stacks = folder.stacks("--comms inner");
    stacks.assert_share(&["compiled_function"], 0.8);
    let script = script.replace("jit", "spin 200");
    folder
        .call("record -N unshare --pid --mount --fork sh -c")
        .arg(script)
        .env("PATH", "/usr/bin:/bin")
        .succeeds();
    folder.stacks("--comms inner").assert_share(&["main", "first_build"], 0.8);
}

#[test]
fn it_can_be_read_while_it_grows_and_after_a_kill() {
    let Some(folder) = Folder::new() else { return };
    let mut call = folder.call("record -N /bin/sh -c").arg("./app spin 200; read line").command;
    let mut recorder = call.stdin(Stdio::piped()).spawn().unwrap();
    let samples = || folder.call("script").run().stdout.matches("first_build").count();
    wait_until("the samples are in the file", || samples() >= 100);
    recorder.kill().unwrap();
    recorder.wait().unwrap();
    fs::remove_file(folder.path("app")).unwrap();
    assert!(samples() >= 100);
}

#[test]
fn a_file_that_takes_no_more_stays_whole_and_the_command_runs_on() {
    let Some(folder) = Folder::new() else { return };
    let mut call = folder.call("");
    call.command = Command::new("/bin/sh");
    let script =
        "ulimit -f 8; exec \"$0\" record -N -F 4000 /bin/sh -c './app spin 900; echo done'";
    call.command
        .args(["-c", script])
        .arg(xunwind_tests::product::binary())
        .current_dir(&folder.0)
        .env_clear();
    let recorded = call.exits_with(1);
    assert!(recorded.stderr.contains("ulimit -f") && recorded.stdout == "done\n", "{recorded:?}");
    let read = folder.call("fold").succeeds();
    assert!(!read.stderr.contains("cut short") && !read.stderr.contains("damaged"), "{read:?}");
}

#[test]
fn perf_reads_the_same_stacks() {
    let Some(folder) = Folder::new().filter(|_| has_programs(&["perf"])) else { return };
    folder.call("record ./app family").exits_with(7);
    let mut perf = Command::new("perf");
    perf.args(["script", "--no-inline", "-F", "ip,sym"])
        .current_dir(&folder.0)
        .env("HOME", folder.0.path());
    let theirs = perf.output().unwrap();
    assert!(theirs.status.success() && theirs.stderr.is_empty(), "{theirs:?}");
    let ours = folder.call("script --no-inline -F ip,sym").succeeds().stdout;
    let own_frames = |text: &str| {
        let names = text
            .split_whitespace()
            .filter(|word| ["main", "in_thread", "in_child", "first_build"].contains(word));
        names.map(String::from).collect::<Vec<_>>()
    };
    assert!(own_frames(&ours).len() > 100);
    assert_eq!(own_frames(&String::from_utf8_lossy(&theirs.stdout)), own_frames(&ours));
}
