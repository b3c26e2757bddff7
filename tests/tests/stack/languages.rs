//! Python's and Java's own frames, in a live process and in its core.
#![cfg(target_os = "linux")]

use crate::assert_holds;
use crate::live::may_trace;
use fastrand::Rng;
use serde_json::Value;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use xunwind_tests::languages::{PYTHON, Source, own_frames};
use xunwind_tests::probe::Workshop;
use xunwind_tests::{Run, has_programs, mutation, skip};

struct Waiting(Child);

impl Waiting {
    /// Returns once the program has printed its line, and the thread that did so waits.
    fn start(shop: &Workshop, line: &str) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("ulimit -c unlimited; exec {line}")]).current_dir(&shop.root);
        shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        let mut child = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let is_running = |task: std::fs::DirEntry| {
            std::fs::read_to_string(task.path().join("stat"))
                .is_ok_and(|stat| stat.contains(") R "))
        };
        while std::fs::read_dir(format!("/proc/{}/task", child.id()))
            .unwrap()
            .flatten()
            .any(is_running)
        {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        Self(child)
    }

    /// False if the kernel puts its cores elsewhere.
    fn dump(&mut self, shop: &Workshop) -> bool {
        shop.run(&format!("kill -ABRT {}", self.0.id()));
        let _input = self.0.stdin.take();
        self.0.wait().unwrap();
        _ = std::fs::rename(shop.path(&format!("core.{}", self.0.id())), shop.path("core"));
        if !shop.path("core").exists() {
            skip("the kernel writes no core into the working folder");
        }
        shop.path("core").exists()
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn threads(stack: Run) -> Vec<Value> {
    let printed = stack.option("--format", "json").succeeds().stdout;
    serde_json::from_str::<Value>(&printed).unwrap()["threads"].as_array().unwrap().clone()
}

#[track_caller]
fn assert_python_threads(stack: Run) {
    let (source, threads) = (Source::new("interpreted.py"), threads(stack));
    let holder =
        threads.iter().find(|thread| thread["holds_gil"] == true).expect("a holder of the GIL");
    let sleeper = threads.iter().find(|thread| thread["holds_gil"].is_null()).unwrap();
    let expected =
        [("hold", source.line_of("holding")), ("<module>", source.line_of("main holds"))];
    assert_eq!(Vec::from_iter(own_frames(holder)), expected);
    assert_eq!(own_frames(sleeper).next(), Some(("Größe.sleep", source.line_of("sleeping"))));
    assert_eq!(own_frames(sleeper).last().unwrap().0, "Thread._bootstrap");
    assert!(threads.iter().all(|thread| thread["stop"] == "root"), "{threads:?}");
}

/// Makes words of a core that look like pointers point to other places that it has pointers to, which
/// gives cycles and objects of the wrong type.
fn assert_damage_is_survived(shop: &Workshop, share: usize) {
    let core = shop.read("core");
    let words = core.as_chunks::<8>().0.iter().map(|word| u64::from_ne_bytes(*word)).enumerate();
    let pointers = Vec::from_iter(
        words.skip(8 << 10).filter(|(_, word)| word % 8 == 0 && (1 << 20..1 << 47).contains(word)),
    );
    for seed in mutation::seeds().take(6) {
        let (mut damaged, mut random) = (core.clone(), Rng::with_seed(seed));
        for _ in 0..pointers.len() / share {
            let near = random.usize(..pointers.len());
            let other = (near + random.usize(..64)).min(pointers.len() - 1);
            damaged[8 * pointers[near].0..][..8].copy_from_slice(&pointers[other].1.to_ne_bytes());
        }
        shop.write("core", damaged);
        assert_eq!(mutation::survives("stack core", &shop.root).err(), None, "seed {seed}");
    }
}

#[test]
fn python_s_threads_have_their_frames_and_the_gil_its_holder() {
    if !may_trace() || !has_programs(&[PYTHON]) {
        return;
    }
    let (shop, source) = (Workshop::default(), Source::new("interpreted.py"));
    let mut python = Waiting::start(&shop, &format!("{PYTHON} {} wait", source.path.display()));
    let live = format!("stack -p {}", python.0.id());
    assert_python_threads(shop.xunwind(&live));
    assert_holds(
        &shop.xunwind(&live).succeeds().stdout,
        &[", holding the GIL:\n", " hold at interpreted.py:"],
    );
    if python.dump(&shop) {
        assert_python_threads(shop.xunwind("stack core"));
        assert_damage_is_survived(&shop, 30);
    }
}

#[test]
fn a_chain_that_leads_back_to_itself_gives_a_short_stack() {
    if !may_trace() || !has_programs(&[PYTHON]) {
        return;
    }
    let script = "import ctypes, sys\n\
        def address(frame): return ctypes.c_void_p.from_address(id(frame) + 3 * WORD).value\n\
        def inner():\n \
            own, outer = address(sys._getframe()), address(sys._getframe(1))\n \
            words = (ctypes.c_void_p * 8).from_address(own)\n \
            words[list(words).index(outer)] = own\n \
            print(flush=True); sys.stdin.read()\n\
        WORD = ctypes.sizeof(ctypes.c_void_p)\n\
        inner()";
    let shop = Workshop::default();
    shop.write("cycle.py", script);
    let python = Waiting::start(&shop, &format!("{PYTHON} cycle.py"));
    let thread = &threads(shop.xunwind(&format!("stack -p {}", python.0.id())))[0];
    assert_eq!(
        (own_frames(thread).count(), &thread["stop"]),
        (0, &"interpreted-frames-missing".into())
    );
}

#[track_caller]
fn assert_java_threads(stack: Run) {
    let (source, threads) = (Source::new("Compiled.java"), threads(stack));
    let named = |name: &str| threads.iter().find(|thread| thread["comm"] == name);
    let sleeper =
        named("a name that is lonġer than a comm").unwrap_or_else(|| panic!("{threads:?}"));
    let calls = ["leaf", "inlined", "outer", "spin"];
    assert_eq!(source.checked_calls(sleeper, &calls), calls);
    assert!(own_frames(sleeper).any(|frame| frame == ("leaf", source.line_of("sleeping"))));
    assert!(named("Reference Handler").is_some());
    assert!(threads.iter().all(|thread| thread["stop"] == "root"), "{threads:?}");
}

#[test]
fn java_s_threads_have_their_frames_and_their_own_names() {
    if !may_trace() || !has_programs(&["java", "javac"]) {
        return;
    }
    let shop = Workshop::default();
    shop.run(&format!("javac -d . {}", Source::new("Compiled.java").path.display()));
    // These keep the core small.
    let sizes =
        "-Xmx16m -XX:+UseSerialGC -XX:CompressedClassSpaceSize=8m -XX:ReservedCodeCacheSize=8m";
    let mut java =
        Waiting::start(&shop, &format!("env MALLOC_ARENA_MAX=1 java {sizes} Compiled sleep"));
    assert_java_threads(shop.xunwind(&format!("stack -p {}", java.0.id())));
    if java.dump(&shop) {
        assert_java_threads(shop.xunwind("stack core"));
        assert_damage_is_survived(&shop, 3000);
    }
}
