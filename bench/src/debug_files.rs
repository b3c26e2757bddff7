//! A distribution's compressed debug files: the first command, and later ones.

use crate::table::{self, Target};
use crate::timing::{Job, Stopwatch};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::Path;

/// The cache of the JVM's debug file is larger than this, and that of the C library's is not.
const MIN_CACHE_MIB: f64 = 8.0;

/// `xunwind` is a job without arguments. The recordings are two runs of one Java program.
pub fn measure(
    stopwatch: &Stopwatch,
    xunwind: &Job,
    perf: Option<&Path>,
    [first, second]: [&Path; 2],
) -> Result<()> {
    table::heading("A distribution's debug files");
    let perf = perf.context("the debug files' part needs --perf")?;
    let on = |file: &Path, words| xunwind.clone().args(words).arg("-i").arg(file);
    let cache = stopwatch.home.join(".cache/xunwind/debug-files");
    // A run changes the cache, so each is timed once, from a known state of it.
    let mut rounds = Vec::new();
    for _ in 0..stopwatch.runs {
        if cache.exists() {
            fs::remove_dir_all(&cache)?;
        }
        let jobs = [on(first, "script"), on(first, "script"), on(second, "script")];
        rounds.push(stopwatch.time_over(1, jobs.each_ref())?);
    }
    ensure!(size_in_mib(&cache)? > MIN_CACHE_MIB, "install the JDK's debug files: openjdk-17-dbg");
    let peer = |file| Job::new(perf).args("script --inline -i").arg(file);
    let [on_first, on_second] = stopwatch.time([&peer(first), &peer(second)])?;
    let contests = [
        ("the first `script`", on_first, 12.0),
        ("`script` again", on_first, 80.0),
        ("`script` of a new recording", on_second, 80.0),
    ];
    for (index, (name, theirs, ratio)) in contests.into_iter().enumerate() {
        rounds.sort_by(|one, other| one[index].seconds.total_cmp(&other[index].seconds));
        let ours = rounds[(rounds.len() - 1) / 2][index];
        table::speed(&format!("{name}, against perf's"), ours, theirs, Target::AtLeast(ratio));
    }
    let peak_mib = rounds.iter().flatten().map(|run| run.peak_mib).fold(0.0, f64::max);
    table::memory("peak memory of these", peak_mib, Target::AtMost(256.0));
    for words in ["annotate", "types"] {
        for turn in ["the first", "a later"] {
            let [ours] = stopwatch.time_over(1, [&on(second, words)])?;
            table::row([&format!("{turn} `{words}`"), &table::cost(ours), "", "", ""]);
        }
    }
    table::memory("the cache on disk", size_in_mib(&cache)?, Target::AtMost(100.0));
    Ok(())
}

fn size_in_mib(folder: &Path) -> Result<f64> {
    let mut size = 0;
    for entry in fs::read_dir(folder).into_iter().flatten() {
        size += entry?.metadata()?.len();
    }
    Ok(size as f64 / f64::from(1 << 20))
}
