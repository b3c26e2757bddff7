//! `script`, `fold`, `report`, `flamegraph`, `diff`, `export` and `inject`, as users run them.

mod annotate;
mod app;
mod diff;
mod every_output;
mod exports;
mod filters;
mod inject;
mod languages;
mod lines;
mod page;
mod report;
mod script;
mod trees;
mod unsampled;
mod verbose;
mod viewer;
mod wall_time;

use serde_json::Value;
use std::fs;
use std::path::PathBuf;
use tempfile::TempDir;
use xunwind_tests::perf_data::{KERNEL_PID, context};
use xunwind_tests::{Event, Fixtures, PerfData, Run, Sample, xunwind};

/// A recording of made-up stacks. Their functions are the kernel's, which a record can name.
struct Scene {
    recording: PerfData,
    names: Vec<Vec<u8>>,
    time: u64,
}

impl Scene {
    fn new() -> Self {
        Self::of(Event::frame_pointer())
    }

    fn of(event: Event) -> Self {
        let mut recording = PerfData::new(false, event);
        recording.arch("x86_64").comm(1, 1, "app").comm(1, 2, "worker");
        Self { recording, names: Vec::new(), time: 0 }
    }

    fn address_of(&mut self, name: &[u8]) -> u64 {
        const KSYMBOL: u32 = 17;
        let known = self.names.iter().position(|known| known == name);
        let start = 0xffff_ffff_c000_0000 + 0x100 * known.unwrap_or(self.names.len()) as u64;
        if known.is_none() {
            self.names.push(name.into());
            let mut body = self.recording.bytes();
            body.u64(start).u32(0x100).u16(1).u16(0).name(name);
            self.recording.kernel_record(KSYMBOL, 0, KERNEL_PID, 0, &mut body);
        }
        start + 0x10
    }

    /// The next sample, a second after the last. Its stack is folded, as in `main;work`.
    fn next(&mut self, stack: impl AsRef<[u8]>, period: u64) -> Sample {
        let names = stack.as_ref().rsplit(|&byte| byte == b';');
        let mut callchain = vec![context::KERNEL];
        callchain.extend(names.map(|name| self.address_of(name)));
        self.time += 1_000_000_000;
        let sample = Sample::new(1, self.time, callchain[1]);
        Sample { in_kernel: true, period, callchain, ..sample }
    }

    fn add(&mut self, tid: u32, stack: impl AsRef<[u8]>, period: u64) -> &mut Self {
        let sample = Sample { tid, ..self.next(stack, period) };
        self.recording.sample(&sample);
        self
    }

    /// `count` samples of the main thread, with a period of 1000.
    fn repeat(&mut self, stack: &str, count: u64) -> &mut Self {
        for _ in 0..count {
            self.add(1, stack, 1000);
        }
        self
    }

    fn save(&self) -> Saved {
        Saved::new(&self.recording.to_file())
    }
}

/// A folder with a recording in it, as `perf.data`.
struct Saved {
    folder: TempDir,
    binaries: Option<Fixtures>,
}

impl Saved {
    fn new(recording: &[u8]) -> Self {
        let saved = Self { folder: TempDir::new().unwrap(), binaries: None };
        fs::write(saved.path("perf.data"), recording).unwrap();
        saved
    }

    /// Every instruction of a real program, with periods that vary. Some stacks are cut short.
    fn of_program(target: &str) -> (Self, u64) {
        let fixtures = Fixtures::unpack(&[target]);
        let trace = fixtures.trace(&format!("{target}/O2"));
        let mut samples: Vec<_> = trace.samples(100).collect();
        for (index, sample) in samples.iter_mut().enumerate() {
            sample.period = 1000 + (index as u64 * 37) % 101;
            if index % 50 == 49 {
                sample.stack.truncate(8);
            }
        }
        let weight = samples.iter().map(|sample| sample.period).sum();
        let recording = trace.recording_of(trace.machine.full_mask, samples);
        (Self { binaries: Some(fixtures), ..Self::new(&recording.to_file()) }, weight)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `xunwind` with these words as its arguments, in the folder.
    fn call(&self, words: &str) -> Run {
        let run = xunwind(words.split_whitespace()).in_folder(&self.folder);
        match &self.binaries {
            Some(binaries) => run.option("--symfs", binaries.sysroot()),
            None => run,
        }
    }

    #[track_caller]
    fn text(&self, words: &str) -> String {
        self.call(words).succeeds().stdout
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.text(words)).unwrap()
    }

    #[track_caller]
    fn bytes(&self, words: &str) -> Vec<u8> {
        self.call(words).option("-o", "result").succeeds();
        fs::read(self.path("result")).unwrap()
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().expect("an array").iter()
}

fn sum(array: &Value, key: &str) -> u64 {
    items(array).map(|item| item[key].as_u64().unwrap()).sum()
}

/// The members under `keys` of each object, as one line of text.
fn lines(array: &Value, keys: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let line = |item: &Value| keys.iter().map(|key| text(&item[key])).collect::<Vec<_>>().join(" ");
    items(array).map(line).collect()
}

/// What a flame graph says of each of its frames.
fn titles(svg: &str) -> Vec<&str> {
    svg.split("<title>").skip(1).map(|rest| rest.split_once("</title>").unwrap().0).collect()
}
