//! Launching, attaching, ending and refusing.

use crate::{Folder, wait_until};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};

#[test]
fn a_command_is_followed_into_threads_and_children_and_its_status_is_ours() {
    let Some(folder) = Folder::new() else { return };
    let line = folder.call("record ./app family").exits_with(7).stderr;
    assert!(line.contains("with whole stacks") && line.contains("`xunwind report`"), "{line}");
    let stacks = folder.stacks("");
    stacks.assert_share(&["in_thread", "first_build"], 0.1);
    stacks.assert_share(&["main", "in_child", "first_build"], 0.1);
    folder.call("record /bin/sh -c").arg("kill -KILL $$").exits_with(128 + 9);
}

#[test]
fn the_command_has_our_streams_and_with_jit_the_runtimes_settings() {
    let Some(folder) = Folder::new() else { return };
    let echo = |flags: &str| {
        let call = folder.call(&format!("record {flags} /bin/sh -c")).env("NODE_OPTIONS", "--mine");
        call.arg("read word; echo $word $ENABLE_JITPROFILING $NODE_OPTIONS")
            .stdin("hello\n")
            .succeeds()
    };
    let quiet = echo("-q");
    assert_eq!((&*quiet.stdout, &*quiet.stderr), ("hello --mine\n", ""));
    let with_jit = echo("--jit").stdout;
    assert!(
        with_jit.starts_with("hello 1 --perf") && with_jit.ends_with(" --mine\n"),
        "{with_jit}"
    );
}

fn start_server(folder: &Folder) -> Child {
    let mut server = Command::new(folder.path("app"));
    server.arg("server").env_clear().stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = server.spawn().unwrap();
    BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    server
}

#[test]
fn a_running_process_is_recorded_until_it_ends_though_its_program_is_gone() {
    let Some(folder) = Folder::new() else { return };
    let mut server = start_server(&folder);
    fs::remove_file(folder.path("app")).unwrap();
    let mut recorder =
        folder.call(&format!("record -qN -p {}", server.id())).command.spawn().unwrap();
    wait_until("the recorder has started", || folder.path("perf.data").exists());
    server.stdin.take().unwrap().write_all(b"go").unwrap();
    assert!(recorder.wait().unwrap().success() && server.wait().unwrap().success());
    folder.stacks("").assert_share(&["main", "first_build"], 0.9);
}

#[test]
fn threads_that_were_blocked_before_we_attached_count_to_the_end() {
    let Some(folder) = Folder::of_root() else { return };
    // These frames cannot be left without the frame pointer, which `/proc` does not show.
    folder.build("-O0 -fno-omit-frame-pointer");
    let mut server = start_server(&folder);
    folder.call(&format!("record --wall -p {} /bin/sleep 1", server.id())).succeeds();
    drop(server.stdin.take());
    assert!(server.wait().unwrap().success());
    let stacks = folder.stacks("");
    assert!(
        stacks.weight(&["main"]) > 0.9e9 && stacks.weight(&["never_woken"]) > 0.9e9,
        "{stacks:?}"
    );
    let is_whole =
        |(stack, _): &(String, f64)| stack.contains("never_woken") && !stack.contains("incomplete");
    assert!(stacks.0.iter().any(is_whole), "{stacks:?}");
}

#[test]
fn reading_a_blocked_thread_neither_wakes_it_nor_maps_a_page_for_it() {
    let Some(folder) = Folder::of_root() else { return };
    folder.build("-O0 -fno-omit-frame-pointer");
    let mut server = start_server(&folder);
    let process = std::path::PathBuf::from(format!("/proc/{}", server.id()));
    let switches = || {
        let threads = process.join("task").read_dir().unwrap().flatten();
        let text = String::from_iter(
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("status"))),
        );
        Vec::from_iter(text.lines().filter(|line| line.contains("ctxt_switches")).map(String::from))
    };
    let present_pages = || {
        let (maps, pagemap) =
            (fs::read_to_string(process.join("maps")), File::open(process.join("pagemap")));
        let (maps, pagemap, mut count) = (maps.unwrap(), pagemap.unwrap(), 0);
        for (range, _) in maps.lines().filter_map(|line| line.split_once(" rw-p ")) {
            let page = |digits| u64::from_str_radix(digits, 16).unwrap() / page_size();
            let (start, end) = range.split_once('-').unwrap();
            let mut entries = vec![[0; 8]; (page(end) - page(start)) as usize];
            pagemap.read_exact_at(entries.as_flattened_mut(), 8 * page(start)).unwrap();
            count += entries.iter().filter(|&&entry| u64::from_ne_bytes(entry) >> 63 != 0).count();
        }
        count
    };
    wait_until("both threads sleep", || {
        let stats = process
            .join("task")
            .read_dir()
            .unwrap()
            .flatten()
            .map(|thread| thread.path().join("stat"));
        stats.flat_map(fs::read_to_string).all(|stat| stat.contains(") S "))
    });
    let before = (switches(), present_pages());
    folder.call(&format!("record --wall -p {} /bin/true", server.id())).succeeds();
    let after = (switches(), present_pages());
    drop(server.stdin.take());
    assert!(server.wait().unwrap().success());
    assert_eq!(before, after);
    folder.all_weights("").assert_share(&["never_woken"], 0.4);
}

fn page_size() -> u64 {
    let output = Command::new("getconf").arg("PAGESIZE").output().unwrap().stdout;
    String::from_utf8(output).unwrap().trim().parse().unwrap()
}

#[test]
fn a_refusal_names_its_cause_and_leaves_the_earlier_recording() {
    let Some(folder) = Folder::new() else { return };
    fs::write(folder.path("perf.data"), "earlier").unwrap();
    let refusals = [
        ("./missing", "cannot run ./missing"),
        ("-e cylces ./app", "-e cylces: no such event"),
        ("-p 2147483647", "there is no process 2147483647"),
        ("--cgroup nowhere", "there is no cgroup nowhere"),
        ("-o nowhere/x.data ./app", "cannot write nowhere/x.data"),
        ("-o - ./app", "needs a file"),
    ];
    for (words, cause) in refusals {
        let message = folder.call(&format!("record {words}")).exits_with(1).stderr;
        assert!(message.contains(cause), "{message}");
    }
    let message = folder.call("record --call-graph fp ./app").exits_with(2).stderr;
    assert!(message.contains("`perf record --call-graph fp`"), "{message}");
    for wrong in ["record", "record -F 0 ./app", "record -F 9 -c 9 ./app", "record -p 1 -a"] {
        folder.call(wrong).exits_with(2);
    }
    assert_eq!(fs::read(folder.path("perf.data")).unwrap(), b"earlier");
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 2);
}
