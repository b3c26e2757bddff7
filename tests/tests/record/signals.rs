//! The command gets the signals and the limits that it would have got unrecorded, and no others.

use crate::Folder;
use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use xunwind_tests::product::binary;

/// A recorder in a process group of its own, whose command takes `milliseconds` to clean up.
struct Job {
    recorder: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Job {
    fn start(folder: &Folder, milliseconds: u32) -> Self {
        let mut call = folder.call(&format!("record -qN ./app cleanup {milliseconds}")).command;
        let mut recorder = call.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(recorder.stdout.take().unwrap()).lines();
        assert_eq!(output.next().unwrap().unwrap(), "ready");
        Self { recorder, output }
    }

    /// With a `prefix` of `-`, it goes to the whole group, as from a terminal.
    fn interrupt(&self, prefix: &str) {
        let script = format!("kill -INT {prefix}{}", self.recorder.id());
        assert!(Command::new("/bin/sh").args(["-c", &script]).status().unwrap().success());
    }

    fn exit_code(mut self) -> Option<i32> {
        self.recorder.wait().unwrap().code()
    }
}

#[test]
fn after_an_interrupt_the_command_gets_one_signal_and_all_the_time_that_it_needs() {
    let Some(folder) = Folder::new() else { return };
    for prefix in ["-", ""] {
        let job = Job::start(&folder, 1000);
        job.interrupt(prefix);
        assert_eq!(job.exit_code(), Some(41));
        assert!(!folder.call("fold").run().stderr.contains("cut short"));
    }
}

#[test]
fn a_further_interrupt_kills_it() {
    let Some(folder) = Folder::new() else { return };
    let mut job = Job::start(&folder, 100_000);
    job.interrupt("-");
    assert_eq!(job.output.next().unwrap().unwrap(), "cleaning up");
    // Those that come while the file is being finished count as the first.
    while job.recorder.try_wait().unwrap().is_none() {
        job.interrupt("-");
        std::thread::sleep(Duration::from_millis(300));
    }
    assert_eq!(job.exit_code(), Some(128 + 9));
}

#[test]
fn it_inherits_ignored_signals_and_limits_and_its_status_is_ours_even_without_sigchld() {
    let Some(folder) = Folder::new() else { return };
    let show =
        "/bin/grep -hE 'SigIgn|SigBlk|open files|locked' /proc/self/status /proc/self/limits /none";
    let run = |signals: &str, recorder: &str| {
        let script =
            format!("ulimit -Sn 100; ulimit -Sl 64; exec /usr/bin/env {signals} {recorder} {show}");
        let mut shell = Command::new("/bin/sh");
        let output =
            shell.args(["-c", &script]).arg(binary()).current_dir(&folder.0).env_clear().output();
        let output = output.unwrap();
        // The C library keeps signal 33 for itself.
        let text = String::from_utf8(output.stdout).unwrap().replace("\t00000001", "\t00000000");
        (output.status.code(), text)
    };
    for signals in ["", "--ignore-signal=INT,QUIT,HUP,TERM,PIPE,CHLD,XFSZ"] {
        let alone = run(signals, "");
        assert_eq!(alone.0, Some(2));
        assert_eq!(run(signals, "\"$0\" record -qN"), alone);
    }
}
