//! `record --switch-output`, and choosing among its files by time.

use crate::Folder;
use std::fs;
use std::process::Command;
use xunwind_tests::skip;

fn folder() -> Option<Folder> {
    let folder = Folder::new()?;
    folder.build_from("stalls.c", "-O1 -g");
    Some(folder)
}

fn files(folder: &Folder) -> Vec<String> {
    let names = fs::read_dir(&folder.0).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.retain(|name| name.starts_with("perf.data"));
    names.sort();
    names
}

#[test]
fn each_file_stands_alone_and_time_chooses_among_them() {
    let Some(folder) = folder() else { return };
    let record = folder
        .call("record --wall --switch-output 1s")
        .option("--switch-command", "echo $1 >> log");
    record.arg("./app").arg("spin").arg("2600").succeeds();
    let files = files(&folder);
    assert_eq!(fs::read_to_string(folder.path("log")).unwrap(), files.join("\n") + "\n");
    assert!(files.len() >= 2, "{files:?}");
    fs::remove_file(folder.path("app")).unwrap();
    for file in &files[..2] {
        let stacks = folder.stacks(file);
        assert!(
            stacks.weight(&["main", "compact"]) > 0.0 && stacks.weight(&["await_work"]) > 0.0,
            "{stacks:?}"
        );
        // The lines come from the copy of the binary that lies beside the files.
        assert!(
            folder
                .call(&format!("report --sort line {file}"))
                .succeeds()
                .stdout
                .contains("stalls.c:")
        );
    }

    // The sleeping thread's wait is one, and no part of it counts twice.
    let sleep = folder.json("stalls . --show-idle --focus await_work --metric waiting")["stalls"]
        [0]
    .clone();
    let length = sleep["duration_ns"].as_f64().unwrap();
    assert!(
        length > 2e9
            && folder.stacks(". --metric waiting").weight(&["await_work", "pause"]) == length
    );
    let asleep = |flags: &str| folder.stacks(flags).weight(&["await_work"]) / 1e6;
    assert_eq!(asleep(". --time +0.9,+1.4").round(), 500.0);
    let sample = &folder.json(&format!("script -F tod,time {}", files[1]))[0];
    let (date, time) = sample["tod"].as_str().unwrap()[..29].split_once('T').unwrap();
    for start in [format!("{date}T{time}"), time.into()] {
        let rest = length / 1e6 - asleep(&format!(". --time ,{start}"));
        assert!(
            (asleep(&format!(". --time {start},")) - rest).abs() < 1.0 && rest > 100.0,
            "{rest}"
        );
    }
    let said = folder.call("fold . --time +100,+101").succeeds().stderr;
    assert!(said.contains("goes from +0 to +") && said.contains(date), "{said}");
}

#[test]
fn only_a_limit_on_size_deletes_the_files_of_an_earlier_recording() {
    let Some(folder) = folder() else { return };
    let earlier = "perf.data.2020010100000000";
    fs::write(folder.path(earlier), vec![0; 1 << 20]).unwrap();
    folder.call("record --switch-output 1B --switch-max-files 2 ./app spin 1200").succeeds();
    assert_eq!((files(&folder).len(), &*files(&folder)[0]), (3, earlier));
    folder.call("record --switch-output 1B --switch-max-size 1M ./app spin 600").succeeds();
    assert!(files(&folder).len() >= 4 && files(&folder)[0] != earlier);
    folder.call("record --switch-max-files 2 ./app").exits_with(2);
    folder.call("record --switch-output 5 ./app").exits_with(2);
}

#[test]
fn a_full_disk_costs_the_oldest_files() {
    let Some(folder) = Folder::of_root().and(folder()) else { return };
    let script = "mkdir small && mount -t tmpfs -o size=32k none small || exit 77
        \"$0\" record -N -o small/perf.data --switch-output 1B ./app spin 4000 && \"$0\" fold small";
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "sh", "-c", script]).arg(xunwind_tests::product::binary());
    let output = unshare.env_clear().env("PATH", "/usr/bin:/bin").current_dir(&folder.0).output();
    let Some(output) = output.ok().filter(|output| {
        output.status.code() != Some(77) && !output.stderr.starts_with(b"unshare")
    }) else {
        return skip("it needs unshare, and to mount a tmpfs");
    };
    let [stacks, said] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success() && said.contains("the oldest files are deleted"), "{said}");
    assert!(stacks.contains(";main;compact") && !said.contains("damaged"), "{stacks}{said}");
}
