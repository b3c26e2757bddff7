//! The viewer's first screen and its keys, in a pseudo-terminal.

use crate::table::{self, Target};
use crate::timing::{Job, Stopwatch};
use anyhow::{Result, ensure};
use std::collections::HashSet;
use std::path::Path;
use std::time::Instant;
use xunwind_tests::perf_data::{KERNEL_PID, context};
use xunwind_tests::{Event, PerfData, Sample, Terminal};

pub const SIZE: (u16, u16) = (160, 48);
const DISTINCT_STACKS: usize = 300_000;
const FUNCTIONS: u64 = 8000;

/// One session. Each step's keys are timed singly, and its slowest counts.
const STEPS: [(&str, &str); 10] = [
    ("moving in the flame graph", "j j j j l h f f f b G g"),
    ("zooming", "j j j j j j j l Enter j j l Enter Esc"),
    ("searching", "/e Enter n n Esc"),
    ("inverting the flame graph", "i i"),
    ("functions, callers and callees", "2 j j s j j l Enter Esc s"),
    ("annotate", "a Tab s s s Esc"),
    ("the trees", "3 j j H C 4 + j + H"),
    ("the timeline", "6 v lllllllll Enter u Enter u"),
    ("filters, on the flame graph", "1 Xa Enter u Fe Enter u o o"),
    ("collapsing recursion", "R R"),
];

/// `view` and `report` are those commands on one recording.
pub fn measure(title: &str, stopwatch: &Stopwatch, view: &Job, report: &Job) -> Result<()> {
    table::heading(&format!("The viewer at {}x{}, on {title}", SIZE.0, SIZE.1));
    let (mut reports, mut first_screens, mut screens) = (Vec::new(), Vec::new(), Vec::new());
    let mut steps = STEPS.map(|_| Vec::new());
    for _ in 0..stopwatch.runs {
        reports.push(stopwatch.time_over(1, [report])?[0].seconds);
        let start = Instant::now();
        let mut terminal = Terminal::start(stopwatch.command(view), SIZE.0, SIZE.1);
        finish_drawing(&mut terminal);
        first_screens.push(start.elapsed().as_secs_f64());
        let mut slowest_screen: f64 = 0.0;
        for ((_, keys), times) in STEPS.iter().zip(&mut steps) {
            let mut time = |key: &str| {
                let start = Instant::now();
                terminal.press(key);
                let answered = start.elapsed().as_secs_f64();
                if terminal.text().contains("drawing…") {
                    finish_drawing(&mut terminal);
                    slowest_screen = slowest_screen.max(start.elapsed().as_secs_f64());
                }
                answered
            };
            times.push(single_keys(keys).map(|key| time(&key)).fold(0.0, f64::max));
        }
        screens.push(slowest_screen);
        ensure!(terminal.press("q").wait().success(), "the viewer failed: {}", terminal.text());
    }
    table::seconds(
        "first screen against `report`",
        [first_screens, reports].map(median),
        Target::AtMost(1.5),
    );
    for ((name, _), times) in STEPS.iter().zip(steps) {
        table::milliseconds(
            &format!("slowest key: {name}"),
            1e3 * median(times),
            Target::AtMost(50.0),
        );
    }
    table::milliseconds("slowest screen, to its last part", 1e3 * median(screens), Target::None);
    Ok(())
}

/// A large profile's screen may be drawn in several frames, between which keys are answered.
fn finish_drawing(terminal: &mut Terminal) {
    while terminal.text().contains("drawing…") && terminal.next_frame() {}
}

fn single_keys(keys: &str) -> impl Iterator<Item = String> {
    keys.split(' ').flat_map(|word| match word {
        "Enter" | "Esc" | "Tab" => vec![word.to_owned()],
        _ => word.chars().map(String::from).collect(),
    })
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) / 2]
}

/// Walks of a made-up call graph, 20 to 50 frames deep, in which a few callees take most calls. Its
/// functions are the kernel's, which a record can name.
pub fn write_distinct_stacks(path: &Path) -> Result<()> {
    const KSYMBOL: u32 = 17;
    let start_of = |function: u64| 0xffff_ffff_c000_0000 + 0x100 * function;
    let mut recording = PerfData::new(false, Event::frame_pointer());
    recording.arch("x86_64").comm(1, 1, "app");
    for function in 0..FUNCTIONS {
        let mut body = recording.bytes();
        body.u64(start_of(function))
            .u32(0x100)
            .u16(1)
            .u16(0)
            .name(format!("stage_{function}").as_bytes());
        recording.kernel_record(KSYMBOL, 0, KERNEL_PID, 0, &mut body);
    }
    let (mut random, mut seen) = (fastrand::Rng::with_seed(1), HashSet::new());
    while seen.len() < DISTINCT_STACKS {
        let (mut function, mut callchain) = (0, Vec::new());
        for depth in 0..random.u32(20..=50) {
            let call = if depth < 4 { 0 } else { u64::from(random.u16(..).leading_zeros() / 2) };
            callchain.push(start_of(function) + 0x10 + 8 * call);
            function = fastrand::Rng::with_seed(16 * function + call).u64(1..FUNCTIONS);
        }
        callchain.push(context::KERNEL);
        callchain.reverse();
        if seen.insert(callchain.clone()) {
            let sample = Sample::new(1, 250_000 * seen.len() as u64, callchain[1]);
            let tid = random.u32(1..=8);
            recording.sample(&Sample {
                in_kernel: true,
                tid,
                period: 250_000,
                callchain,
                ..sample
            });
        }
    }
    Ok(std::fs::write(path, recording.to_file())?)
}
