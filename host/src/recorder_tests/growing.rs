//! The live viewer's profile, which grows part by part, against the profile of the file.

use super::*;
use crate::pipeline::GrowingAnalysis;
use crate::profile::{Cost, GrowingProfile, Profile};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::TryRecvError;
use xunwind_engine::engine::Engine;
use xunwind_engine::unwind::CallStack;
use xunwind_formats::filter::Filter;
use xunwind_formats::perf::SampleRecord;
use xunwind_recorder::live::Consumer;
use xunwind_recorder::record::Part;

/// Stands where the viewer's thread would, and keeps the file as it is at each flush.
struct Snapshots {
    path: PathBuf,
    copies: Vec<Vec<u8>>,
}

impl Consumer for Snapshots {
    fn sample(&mut self, _: &Engine, _: SampleRecord<'_>, _: &CallStack) {}

    fn forget_sites(&mut self) {}

    fn flush(&mut self, _now: u64) -> std::io::Result<()> {
        self.copies.push(std::fs::read(&self.path)?);
        Ok(())
    }
}

struct Watched {
    /// The file lies in its folder.
    _canned: Arc<Canned>,
    path: PathBuf,
    /// Each with the file that ends with it.
    parts: Vec<(Part, Vec<u8>)>,
    growing: GrowingProfile,
    settings: Settings,
}

fn plugins() -> Arc<Plugins> {
    Plugins::built_in().unwrap().into()
}

fn watch(canned: &Arc<Canned>, sampling: Sampling, filter: Filter) -> Watched {
    let (path, settings) =
        (canned.root().join("perf.data"), Settings { filter, ..Settings::default() });
    let request = Request { target: Target::Command, sampling, stop: Arc::default() };
    let options =
        record::Options { request, path: path.clone(), caches_binaries: false, rotation: None };
    let (mut source, mut writer) =
        record::begin(canned.clone(), options, plugins(), || Ok(Some(PID))).unwrap();
    let start = Recording::open(&path).unwrap();
    let analysis = GrowingAnalysis::new(start, plugins(), settings.clone()).unwrap();
    let (mut relay, parts) = record::Relay::new();
    let mut snapshots = Snapshots { path: path.clone(), copies: Vec::new() };
    source.run(&mut [&mut writer, &mut relay, &mut snapshots]).unwrap();
    let parts = parts.try_iter().zip(snapshots.copies).collect();
    Watched {
        _canned: canned.clone(),
        path,
        parts,
        growing: GrowingProfile::new(analysis),
        settings,
    }
}

impl Watched {
    /// Returns the last profile.
    #[track_caller]
    fn assert_equals_file_after_each_part(mut self) -> Profile {
        assert!(self.parts.len() > 3, "{}", self.parts.len());
        let mut last = Profile::default();
        for (number, (part, file)) in self.parts.into_iter().enumerate() {
            let (live, live_warnings) = self.growing.update(vec![part]).unwrap();
            std::fs::write(&self.path, file).unwrap();
            let recording = Recording::open(&self.path).unwrap();
            let analysis = Analysis::new(recording, plugins(), &self.settings).unwrap();
            let mut builder = ProfileBuilder::new(Keep::Timeline);
            let summary = builder.add(&analysis).unwrap();
            let whole = builder.finish();
            assert_eq!(costs(&live), costs(&whole), "after part {number}");
            assert_eq!(timeline(&live), timeline(&whole), "after part {number}");
            assert_eq!(metrics(&live), metrics(&whole), "after part {number}");
            assert_eq!(live_warnings, analysis.warnings(&summary), "after part {number}");
            last = live;
        }
        last
    }
}

fn metrics(profile: &Profile) -> Vec<String> {
    profile.metrics.iter().map(|metric| format!("{} {:?}", metric.event, metric.kind)).collect()
}

/// All that a profile says about a stack, without its own numbers.
fn describe(profile: &Profile, stack: usize) -> String {
    let stack = &profile.stacks[stack];
    let metric = &metrics(profile)[usize::from(stack.metric)];
    let mut text =
        format!("{:?} {metric} {:?}", profile.threads[stack.thread as usize], stack.stop);
    for &location in profile.locations_of(stack) {
        let location = &profile.locations[location as usize];
        for frame in profile.frames_at(location) {
            let name = &profile.functions[frame.function as usize].name;
            let module = profile.module_label_of(frame.function);
            text += &format!(";{name} at {:#x} in {module}", location.address);
        }
    }
    text
}

fn costs(profile: &Profile) -> BTreeMap<String, Cost> {
    let mut costs = BTreeMap::<_, Cost>::new();
    for (index, stack) in profile.stacks.iter().enumerate() {
        if stack.cost != Cost::default() {
            *costs.entry(describe(profile, index)).or_default() += stack.cost;
        }
    }
    costs
}

fn timeline(profile: &Profile) -> Vec<(u64, u64, String)> {
    assert!(profile.timeline.is_sorted_by_key(|sample| sample.time));
    let mut samples: Vec<_> = (profile.timeline.iter())
        .map(|sample| (sample.time, sample.weight, describe(profile, sample.stack as usize)))
        .collect();
    samples.sort();
    samples
}

#[track_caller]
fn assert_has(profile: &Profile, words: &[&str]) {
    let text = format!("{:#?}", costs(profile).keys());
    for word in words.iter() {
        assert!(text.contains(word), "no {word} in {text}");
    }
}

/// Threads that run, wait across flushes, are preempted, go unsampled and end, for some seconds.
fn busy_machine() -> Arc<Canned> {
    let canned = Canned::new(1);
    canned.then(|canned| {
        let main = start_app(canned).map(LIBRARY, "/none/libc.so").run(3, PROGRAM.start);
        main.fork(PID, 11).rename("sleeper").block(LIBRARY.start + 8);
        main.fork(PID, 12).rename("brief").run(2, PROGRAM.start + 16).block(LIBRARY.start);
    });
    for step in 0..12 {
        canned.then(move |canned| {
            let main = canned.thread(PID, PID).run(20, PROGRAM.start + step % 3);
            main.preempt_unsampled().pass(7).wake().run_unsampled(10 * MILLISECOND);
            match step {
                4 => _ = canned.thread(PID, 12).wake().run(5, LIBRARY.start).exit(),
                7 => {
                    let child = main.fork(20, 20).exec("other").map(PROGRAM, "/else/app");
                    child.run(4, PROGRAM.start).exit();
                }
                _ => {}
            }
            main.block(LIBRARY.start).pass(150);
        });
        canned.then_idle(150).then(|canned| _ = canned.thread(PID, PID).wake());
    }
    canned
}

#[test]
fn the_live_profile_is_that_of_the_file_so_far() {
    let watched = watch(&busy_machine(), sampling(), Filter::default());
    let profile = watched.assert_equals_file_after_each_part();
    assert_has(&profile, &["in /none/app", "in /else/app", "brief", "[unsampled"]);
}

#[test]
fn waits_count_as_in_the_file_whether_they_are_over_or_not() {
    let watched = watch(&busy_machine(), wall_time(), Filter::default());
    let profile = watched.assert_equals_file_after_each_part();
    assert_has(&profile, &["sleeper", "Waiting", "Preempted"]);
}

#[test]
fn the_reader_s_filters_apply() {
    let times = vec![1500 * MILLISECOND..=3300 * MILLISECOND];
    let filter = Filter { comms: vec!["app".into(), "sleeper".into()], times, ..Filter::default() };
    let profile = watch(&busy_machine(), wall_time(), filter).assert_equals_file_after_each_part();
    assert_has(&profile, &["sleeper"]);
    assert!(profile.threads.iter().all(|thread| !["brief", "other"].contains(&&*thread.comm)));
}

#[test]
fn samples_keep_their_places_when_the_recorder_replaces_its_engine() {
    let canned = Canned::new(1);
    canned.then(|canned| _ = start_app(canned));
    for step in 0..8 {
        canned.then(move |canned| {
            let main = canned.thread(PID, PID).run(2, PROGRAM.start + u64::from(step));
            for pid in (100 + 80 * step..).take(80) {
                let child = main.fork(pid, pid).exec("test");
                child.map(PROGRAM, &format!("/none/test{pid}")).run(1, PROGRAM.start).exit();
            }
        });
        canned.then_idle(600);
    }
    let watched = watch(&canned, sampling(), Filter::default());
    assert!(watched.parts.iter().any(|(part, _)| part.has_reset));
    assert_has(&watched.assert_equals_file_after_each_part(), &["test100", "test739"]);
}

#[test]
fn what_is_copied_for_a_refresh_does_not_grow_with_time() {
    let Watched { parts, mut growing, .. } = watch(&busy_machine(), wall_time(), Filter::default());
    let mut last = Profile::default();
    for (part, _) in parts {
        last = growing.update(vec![part]).unwrap().0;
    }
    let distinct: std::collections::BTreeSet<_> =
        (0..last.stacks.len()).map(|stack| describe(&last, stack)).collect();
    assert_eq!(last.stacks.len(), distinct.len());
    // Each of the four threads has a last return to the CPU, and at most one wait after it.
    assert!(growing.unsettled_count() <= 4 * 3, "{}", growing.unsettled_count());
}

#[test]
fn a_binary_that_is_gone_has_the_names_that_the_recorder_has_kept() {
    let canned = Canned::new(1);
    canned.then(|canned| _ = start_app(canned));
    for offset in [0, 0x10, 0x20] {
        canned.then(move |canned| _ = canned.thread(PID, PID).run(300, PROGRAM.start + offset));
    }
    let Watched { parts, mut growing, .. } = watch(&canned, sampling(), Filter::default());
    let mut lines = ["0 10 _ZN3app5firstEv\n", "10 10 second\n", "20 10 third\n"].into_iter();
    let (mut last, mut size) = (Profile::default(), 0);
    for (number, (mut part, _)) in parts.into_iter().enumerate() {
        if let Some(line) = lines.next() {
            part.names.push(("/none/app/0-0.map".into(), size, line.into()));
            size += line.len() as u64;
        }
        part.has_reset = number == 2;
        last = growing.update(vec![part]).unwrap().0;
    }
    let names: Vec<_> = last.functions.iter().map(|function| &*function.name).collect();
    assert_eq!(names, ["app::first()", "second", "third"]);
}

#[test]
fn the_parts_end_with_the_first_log_of_jit_code() {
    let (mut relay, parts) = record::Relay::new();
    relay.jit_log("processes/10/0/clock".as_ref(), 0, b"0");
    relay.flush(0).unwrap();
    assert!(parts.try_recv().is_ok());
    relay.jit_log("processes/10/0/tmp/perf-10.map".as_ref(), 0, b"1000 10 late\n");
    relay.flush(0).unwrap();
    assert_eq!(parts.try_recv().err(), Some(TryRecvError::Disconnected));
}
