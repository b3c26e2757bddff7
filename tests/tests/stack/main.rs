//! `xunwind stack`, and cores as the input of other commands and of the library.

mod abis;
mod causes;
mod crashes;
mod damage;
mod goroutines;
mod languages;
mod live;
mod variables;

use serde_json::Value;
use xunwind_tests::Run;

/// What `--format json` says about a thread.
#[derive(Debug)]
struct Thread {
    tid: u64,
    stop: String,
    frames: Vec<Value>,
}

impl Thread {
    fn addresses(&self) -> Vec<u64> {
        let digits = self.frames.iter().map(|frame| &frame["ip"].as_str().unwrap()[2..]);
        digits.map(|digits| u64::from_str_radix(digits, 16).unwrap()).collect()
    }

    /// The functions of the test's own program, innermost first, with spaces between.
    fn own_functions(&self) -> String {
        let names = self.frames.iter().filter_map(|frame| frame["sym"].as_str());
        let own = names.filter_map(|name| name.strip_prefix("own_").or(name.strip_prefix("main.")));
        Vec::from_iter(own).join(" ")
    }
}

/// Runs a call of `stack`, which must succeed. Returns its threads and its warnings.
#[track_caller]
fn threads(run: Run) -> (Vec<Thread>, String) {
    let outcome = run.option("--format", "json").succeeds();
    let printed: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let thread = |thread: &Value| Thread {
        tid: thread["tid"].as_u64().unwrap(),
        stop: thread["stop"].as_str().unwrap().into(),
        frames: thread["frames"].as_array().unwrap().clone(),
    };
    (printed["threads"].as_array().unwrap().iter().map(thread).collect(), outcome.stderr)
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}

/// Asserts that the threads of `programs/threads.c` are whole. `worker` is the sixth's functions.
#[track_caller]
fn assert_all_whole(threads: &[Thread], worker: &str) {
    let mut found = Vec::from_iter(threads.iter().map(Thread::own_functions));
    let mut expected = ["", "deadlock", "deadlock", "idle", "idle", "idle", worker];
    found.sort();
    expected.sort_unstable();
    assert_eq!(found, expected);
    assert!(threads.iter().all(|thread| thread.stop == "root"), "{threads:#?}");
}
