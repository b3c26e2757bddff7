//! The builds in `tests/fixtures/types.tar.zst`, and recordings of their keyed instructions.

use serde_json::Value;
use std::fs;
use std::path::PathBuf;
use xunwind_tests::{Event, Fixtures, Mapping, PerfData, Run, Sample};

pub const PID: u32 = 7;

/// An instruction that touched an object while the program was traced.
pub struct Keyed {
    pub address: u64,
    pub function: String,
    /// What it touched the first time, in the running program.
    pub data_address: u64,
    /// Each `type+offset` that was right every time.
    pub right: Vec<String>,
}

pub struct Build<'a> {
    fixtures: &'a Fixtures,
    pub uname: String,
    pub bias: u64,
    pub map: Mapping,
    pub keyed: Vec<Keyed>,
}

impl<'a> Build<'a> {
    /// `name` is such as `types/x86_64-forms-gcc-O2`.
    pub fn new(fixtures: &'a Fixtures, name: &str) -> Self {
        let hex = |word: &str| u64::from_str_radix(word, 16).unwrap();
        let key = fs::read_to_string(fixtures.sysroot().join(name).join("key")).unwrap();
        let mut lines = key.lines();
        let [uname, bias, start, size, offset] =
            lines.next().unwrap().split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("a key starts with its machine and its mapping");
        };
        let keyed = lines.map(|line| {
            let words: Vec<_> = line.split('\t').collect();
            let right = words[3..].iter().map(|&word| word.into()).collect();
            Keyed {
                address: hex(words[0]),
                function: words[1].into(),
                data_address: hex(words[2]),
                right,
            }
        });
        let map = Mapping {
            file_offset: hex(offset),
            ..Mapping::code(PID, hex(start), hex(size), format!("/{name}/workload"))
        };
        Self { fixtures, uname: uname.into(), bias: hex(bias), map, keyed: keyed.collect() }
    }

    pub fn binary(&self) -> PathBuf {
        self.fixtures.sysroot().join(std::str::from_utf8(&self.map.path[1..]).unwrap())
    }

    /// The first keyed instruction of a function.
    pub fn first_in(&self, function: &str) -> &Keyed {
        self.keyed.iter().find(|keyed| keyed.function == function).unwrap()
    }

    pub fn sample(&self, keyed: &Keyed) -> Sample {
        Sample::new(PID, 1, keyed.address + self.bias)
    }

    /// A recording that maps the build and has no samples yet.
    pub fn recording(&self, event: Event) -> PerfData {
        let mut recording = PerfData::new(false, event);
        recording.arch(&self.uname).exec(PID, "workload").mmap2(&self.map);
        recording
    }

    /// A sample on each keyed instruction.
    pub fn every_instruction(&self) -> PerfData {
        let mut recording = self.recording(precise_event());
        for keyed in self.keyed.iter() {
            recording.sample(&self.sample(keyed));
        }
        recording
    }

    pub fn types(&self, recording: &PerfData) -> Run {
        self.fixtures.xunwind("types", recording)
    }

    /// The answer for each keyed instruction.
    pub fn answers(&self) -> Vec<Value> {
        let mut answers = json_lines(self.types(&self.every_instruction()).arg("--by-instruction"));
        answers.sort_by_key(|answer| answer["address"].as_u64());
        assert!(
            answers
                .iter()
                .map(|answer| &answer["address"])
                .eq(self.keyed.iter().map(|keyed| &keyed.address))
        );
        answers
    }
}

/// An event whose samples stand on the instruction that caused them.
pub fn precise_event() -> Event {
    const HARDWARE: u32 = 0;
    const NO_SKID: u64 = 2 << 15;
    let timer = Event::default();
    Event { name: "cycles:pp".into(), kind: HARDWARE, flags: timer.flags | NO_SKID, ..timer }
}

pub fn json_lines(run: Run) -> Vec<Value> {
    let outcome = run.option("--format", "json").succeeds();
    outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `type field`, or a scalar, or the reason why there is neither.
pub fn touched(answer: &Value) -> String {
    match (answer["type"].as_str(), answer["field"].as_str()) {
        (Some(name), Some(field)) => format!("{name} {field}"),
        _ => answer["scalar"].as_str().or(answer["reason"].as_str()).unwrap().into(),
    }
}
