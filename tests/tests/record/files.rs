//! What the file holds, and what it outlasts.

use crate::{Folder, NOBODY, wait_until};
use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::process::{Command, Stdio};
use xunwind_tests::has_programs;
use xunwind_tests::product::workspace;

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

#[test]
fn perf_reads_every_sample_of_many_frames() {
    let Some(folder) = Folder::new().filter(|_| has_programs(&["perf"])) else { return };
    folder.call("record -N -F 10000 ./app spin 1000").succeeds();
    let mut perf = Command::new("perf");
    perf.args(["script", "-F", "time", "--ns"]).current_dir(&folder.0).env("HOME", folder.0.path());
    let theirs = perf.output().unwrap();
    assert!(theirs.status.success(), "{theirs:?}");
    let ours = folder.call("script -F time --ns").succeeds().stdout;
    let file = fs::read(folder.path("perf.data")).unwrap();
    let checksummed_frames =
        file.windows(5).filter(|start| start == b"\x28\xb5\x2f\xfd\x64").count();
    assert!(checksummed_frames >= 4, "{checksummed_frames}");
    assert!(String::from_utf8_lossy(&theirs.stdout).split_whitespace().eq(ours.split_whitespace()));
}

#[test]
fn a_lost_block_costs_some_samples_and_gives_no_wrong_frame() {
    let Some(folder) = Folder::new() else { return };
    folder.call("record -N -F 4000 ./app spin 1000").succeeds();
    fs::remove_file(folder.path("app")).unwrap();
    let script = || folder.call("script --no-inline -F time,ip,sym,dso --ns").succeeds();
    let whole = script().samples();
    let file = fs::read(folder.path("perf.data")).unwrap();
    for start in (0..file.len()).step_by(file.len() / 8) {
        let mut damaged = file.clone();
        damaged[start..file.len().min(start + 512)].fill(0);
        fs::write(folder.path("perf.data"), damaged).unwrap();
        let read = script();
        let (samples, mut truths) = (read.samples(), whole.iter());
        assert!(samples == whole || read.stderr.contains("damaged"), "{start}: {}", read.stderr);
        assert!(samples.len() + 2000 >= whole.len(), "{start}: {}", samples.len());
        for sample in &samples {
            let truth = truths.find(|truth| truth.heading == sample.heading).unwrap();
            let mut names = sample.functions().into_iter().zip(truth.functions());
            assert!(names.all(|(name, right)| name == right || name == "[unknown]"), "{sample:?}");
        }
    }
}

#[test]
fn another_user_s_link_is_not_followed_and_one_s_own_is() {
    let Some(folder) = Folder::of_root() else { return };
    let link = |target: &str, name: &str, owner: u32| {
        symlink(folder.path(target), folder.path(name)).unwrap();
        lchown(folder.path(name), Some(owner), None).unwrap();
    };
    fs::create_dir(folder.path("private")).unwrap();
    fs::write(folder.path("private/settings"), "precious").unwrap();
    link("private/settings", "perf.data", NOBODY);
    link("private/settings", "perf.data.old", NOBODY);
    link("private", ".debug", NOBODY);
    link("private", "out", NOBODY);
    folder.call("record ./app spin 50").succeeds();
    folder.stacks("").assert_share(&["main"], 0.5);
    let refused = folder.call("record -o out/settings ./app spin 1").exits_with(1);
    assert!(refused.stderr.contains("another user's link"), "{refused:?}");
    assert_eq!(fs::read(folder.path("private/settings")).unwrap(), b"precious");
    assert_eq!(fs::read_dir(folder.path("private")).unwrap().count(), 1);

    link("private/settings", "own", 0);
    folder.call("record -o own ./app spin 1").succeeds();
    assert!(folder.path("own").is_symlink());
    assert_eq!(fs::read(folder.path("private/settings.old")).unwrap(), b"precious");
}

fn build_reloads(folder: &Folder, name: &str, flags: &str) {
    let mut compiler = Command::new("cc");
    compiler.arg(workspace().join("tests/programs/reloads.c")).args(flags.split(' '));
    assert!(compiler.args(["-O1", "-o", name]).current_dir(&folder.0).status().unwrap().success());
}

/// The recorder copies the smaller library, and maps the larger.
#[test]
fn a_library_that_is_cut_or_overwritten_gives_no_wrong_frame() {
    let Some(folder) = Folder::new() else { return };
    build_reloads(&folder, "reloads", "-pthread -ldl");
    fs::write(folder.path("empty"), "").unwrap();
    for (size, id) in [(100_000, "sha1"), (9_000_000, "sha1"), (9_000_000, "none")] {
        for name in ["right", "wrong"] {
            let flags = format!("-shared -fPIC -DNAME={name} -DPADDING={size} -Wl,--build-id={id}");
            build_reloads(&folder, name, &flags);
        }
        for successor in ["empty", "wrong"] {
            folder.call(&format!("record ./reloads right {successor}")).succeeds();
            fs::copy(folder.path(successor), folder.path("library.so")).unwrap();
            let stacks = folder.stacks("");
            assert!(stacks.weight(&["main", "afterwards"]) > 0.0, "{stacks:?}");
            assert!(stacks.weight(&["main", "run", "right"]) > 0.0, "{stacks:?}");
            for (stack, _) in &stacks.0 {
                let has_its_caller = !stack.contains(";right") || stack.contains(";run;right");
                let is_right = has_its_caller || !stack.contains(";main;");
                assert!(is_right && !stack.contains("wrong"), "{size} {id} {successor}: {stack}");
            }
        }
    }
}

#[test]
fn a_deleted_program_opens_after_its_main_thread_has_exited() {
    let Some(folder) = Folder::new() else { return };
    build_reloads(&folder, "reloads", "-pthread -ldl");
    let mut target = Command::new(folder.path("reloads")).env_clear().spawn().unwrap();
    let status = || fs::read_to_string(format!("/proc/{}/status", target.id())).unwrap();
    wait_until("its main thread has exited", || status().contains("State:\tZ"));
    let recorded = folder.call(&format!("record -N -p {} -- /bin/sleep 0.5", target.id())).run();
    target.kill().unwrap();
    target.wait().unwrap();
    assert_eq!(recorded.code, 0, "{recorded:?}");
    folder.stacks("").assert_share(&["serve", "afterwards"], 0.8);
}
