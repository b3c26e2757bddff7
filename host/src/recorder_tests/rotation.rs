//! Many files of a rotation add up to one recording.

use super::*;
use std::sync::mpsc;
use xunwind_recorder::record::{Notice, Rotation, Trigger};

const ROTATIONS: u32 = 1000;

/// One thread sleeps throughout. In each step a child comes and goes, whose wait spans two files.
fn machine() -> Arc<Canned> {
    let canned = Canned::new(1);
    canned.then(|canned| {
        let main = start_app(canned).map(LIBRARY, "/none/libc.so");
        main.fork(PID, 11).rename("sleeper").block(LIBRARY.start);
    });
    for pid in 100..100 + ROTATIONS {
        canned.then(move |canned| {
            if pid > 100 {
                canned.thread(pid - 1, pid - 1).pass(50).wake().run(2, LIBRARY.start).exit();
            }
            let child = canned.thread(PID, PID).run(3, PROGRAM.start).fork(pid, pid);
            if pid % 2 == 0 {
                child.exec("tool").map(LIBRARY, "/none/tool");
            }
            child.block(LIBRARY.start).pass(250);
        });
    }
    canned
}

/// Returns the finished files.
fn record_rotating(
    canned: &Arc<Canned>,
    plugins: &Arc<Plugins>,
    max_files: Option<usize>,
) -> Vec<PathBuf> {
    let (notices, finished) = mpsc::channel();
    let (trigger, is_asked_for) = (Trigger::Size(1), Arc::default());
    let rotation = Some(Rotation { trigger, is_asked_for, max_files, max_size: None, notices });
    let request = Request { target: Target::Command, sampling: wall_time(), stop: Arc::default() };
    let path = canned.root().join("perf.data");
    let options = record::Options { request, path, caches_binaries: false, rotation };
    let (mut source, mut writer) =
        record::begin(canned.clone(), options, plugins.clone(), || Ok(Some(PID))).unwrap();
    source.run(&mut [&mut writer]).unwrap();
    source.finish(&mut [&mut writer]).unwrap();
    writer.close().unwrap();
    let path_of = |notice| match notice {
        Notice::Finished(path) => path,
        Notice::Warning(warning) => panic!("{warning}"),
    };
    finished.try_iter().map(path_of).collect()
}

#[test]
fn a_thousand_files_stay_one_size_and_weigh_what_one_would() {
    let (canned, plugins) = (machine(), Arc::new(Plugins::built_in().unwrap()));
    let files = record_rotating(&canned, &plugins, None);
    assert!(files.len() >= ROTATIONS as usize, "{}", files.len());
    let size = |index: usize| files[index].metadata().unwrap().len();
    assert!(size(990) < size(20) * 11 / 10, "{} after {}", size(990), size(20));
    let (folded, _) = read(&files, &plugins).unwrap();
    let whole = record(&machine(), Target::Command, wall_time()).folded;
    // The canned clock moves on whenever it is read, which a rotation does once.
    let is_same = |(one, other): (&(String, f64), &(String, f64))| {
        one.0 == other.0 && (one.1 - other.1).abs() < 0.11
    };
    assert!(
        folded.len() == whole.len() && folded.iter().zip(&whole).all(is_same),
        "{folded:?} {whole:?}"
    );
    assert!(folded.iter().any(|(stack, _)| stack.starts_with("tool;") && stack.contains("[tool]")));
}

#[test]
fn only_the_newest_files_are_kept() {
    let canned = machine();
    let files = record_rotating(&canned, &Arc::new(Plugins::built_in().unwrap()), Some(3));
    let kept: Vec<_> = files.iter().filter(|file| file.exists()).collect();
    assert_eq!(kept, Vec::from_iter(&files[files.len() - 3..]));
}
