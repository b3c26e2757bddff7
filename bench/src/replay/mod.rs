//! How the recorder scales, on machines whose rings replay a recording in real time.

mod machine;

pub use machine::DUMP_SIZE;

use crate::record::is_recorder_thread;
use crate::table::{self, Target};
use crate::timing::ThreadTimes;
use anyhow::Result;
use machine::{Machine, PID, Workload};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};
use xunwind_engine::plugins::Plugins;
use xunwind_recorder::live::Outcome;
use xunwind_recorder::record::{Options, Recorder};
use xunwind_recorder::session::{self, Rate, Request, Sampling};

/// By then the binaries are open, and most sites are known.
const WARM_UP: Duration = Duration::from_secs(1);
const MEASURED_TIME: Duration = Duration::from_secs(2);

struct Run {
    outcome: Outcome,
    thread_count: usize,
    /// The processor time of all threads and of the busiest, for each second that passed.
    cores: f64,
    busiest: f64,
}

/// `file` is a recording of one process on this machine.
pub fn measure(file: &Path) -> Result<()> {
    table::heading("The recorder, from replayed records");
    let workload = Arc::new(Workload::read(file)?);
    // So few CPUs get one thread that drains and one that unwinds.
    let (cpu_count, frequency) = (8, 8000);
    let run = replay(&workload, cpu_count, frequency)?;
    let rate = f64::from(cpu_count * frequency) / run.cores;
    table::count("samples for each second of processor time", rate, Target::AtLeast(400_000.0));
    table::count("samples lost meanwhile", run.outcome.lost_samples() as f64, Target::AtMost(0.0));
    for cpu_count in [16, 32, 64, 128] {
        let Run { outcome, thread_count, cores, busiest } = replay(&workload, cpu_count, 999)?;
        let title = format!("{cpu_count} CPUs at 999 Hz");
        let lost = outcome.lost_samples() as f64;
        table::count(&format!("{title}: samples lost"), lost, Target::AtMost(0.0));
        let whole = 100.0 * outcome.whole as f64 / outcome.samples as f64;
        table::percent(&format!("{title}: whole stacks"), whole, Target::None);
        let of_all = format!("{title}: of a core, in {thread_count} threads");
        table::percent(&of_all, 100.0 * cores, Target::None);
        table::percent(&format!("{title}: in the busiest"), 100.0 * busiest, Target::AtMost(50.0));
    }
    Ok(())
}

fn replay(workload: &Arc<Workload>, cpu_count: u32, frequency: u32) -> Result<Run> {
    let (folder, stop) = (tempfile::tempdir()?, Arc::<AtomicBool>::default());
    let machine = Arc::new(Machine::new(folder.path(), workload.clone(), cpu_count, frequency)?);
    let sampling = Sampling {
        events: vec!["cpu-clock".into()],
        rate: Some(Rate::Frequency(frequency.into())),
        ..Sampling::default()
    };
    let request = Request { target: session::Target::Command, sampling, stop: stop.clone() };
    let path = folder.path().join("perf.data");
    let options = Options { request, path, caches_binaries: false, rotation: None };
    let plugins = Arc::new(Plugins::built_in()?);
    let recorder = Recorder::start(machine.clone(), options, plugins, None, || {
        machine.launch();
        Ok(Some(PID))
    })?;
    sleep(WARM_UP);
    let (start, before) = (Instant::now(), ThreadTimes::of(std::process::id())?);
    sleep(MEASURED_TIME);
    let (seconds, after) = (start.elapsed().as_secs_f64(), ThreadTimes::of(std::process::id())?);
    stop.store(true, Ordering::Relaxed);
    let outcome = recorder.finish(|| Ok(()))?.outcome;

    let threads = after.since(&before).into_iter().filter(|(name, _)| is_recorder_thread(name));
    let shares: Vec<_> = threads.map(|(_, time)| time / seconds).collect();
    let (cores, busiest) = (shares.iter().sum(), shares.iter().copied().fold(0.0, f64::max));
    Ok(Run { outcome, thread_count: shares.len(), cores, busiest })
}
