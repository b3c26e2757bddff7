//! Times the library's calls for one sample, beside framehop's on the same samples.

use crate::perf_file::PerfFile;
use crate::table::{self, Target};
use anyhow::{Context, Result, ensure};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder as _};
use object::{Object, ObjectSection, ObjectSegment};
use std::hint::black_box;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};
use xunwind::{Mapping, Options, Unwinder, UserState};

const PID: u32 = 1;
pub const ROUNDS: usize = 15;

/// Few enough that their stacks stay in the processor's cache, as a sample that has just come does.
const SAMPLE_COUNT: usize = 512;

/// The places of the frame pointer, the stack pointer and the program counter in an x86-64 sample.
const BP_SP_IP: Range<usize> = 6..9;

/// `file` is a recording of one x86-64 process, and `products` the folder that has the C library.
pub fn measure(file: &Path, products: &Path) -> Result<()> {
    ensure!(std::env::consts::ARCH == "x86_64", "the comparison with framehop needs x86-64");
    let process = PerfFile::open(file)?.process()?;
    let mut ours = Unwinder::new("x86_64", false, &Options::default().built_in_plugins())?;
    let mut theirs = UnwinderX86_64::<Vec<u8>>::new();
    for (range, offset, path) in process.files() {
        ours.map(PID, Mapping::new(range.clone(), *offset, path))?;
        theirs.add_module(module(range.clone(), *offset, path)?);
    }
    let samples =
        process.samples.iter().step_by(process.samples.len().div_ceil(SAMPLE_COUNT).max(1));
    let states: Vec<_> = samples
        .map(|(registers, stack)| UserState {
            pid: PID,
            is_64: true,
            in_kernel: false,
            mask: process.mask,
            registers,
            stack,
        })
        .collect();

    let mut cache = CacheX86_64::new();
    let mut by_framehop = |state: &UserState<'_>| {
        let [bp, sp, ip] = state.registers[BP_SP_IP] else { return 0 };
        let mut read = |address: u64| {
            let word =
                state.stack.get(address.wrapping_sub(sp) as usize..).and_then(<[u8]>::first_chunk);
            word.map(|word| u64::from_le_bytes(*word)).ok_or(())
        };
        let mut frames =
            theirs.iter_frames(ip, UnwindRegsX86_64::new(ip, sp, bp), &mut cache, &mut read);
        count(std::iter::from_fn(|| frames.next().ok()?).map(|frame| frame.address()))
    };
    let (mut our_times, mut their_times, mut frames) = (Vec::new(), Vec::new(), [0; 2]);
    for _ in 0..ROUNDS {
        let timed =
            [time(&states, |state| addresses(&mut ours, state)), time(&states, &mut by_framehop)];
        our_times.push(timed[0].0);
        their_times.push(timed[1].0);
        frames = timed.map(|(_, frames)| frames);
    }
    let [our_time, their_time] = [our_times, their_times].map(median);
    table::heading("The library, on samples of the small workload, with warm caches");
    let costs =
        [(our_time, frames[0]), (their_time, frames[1])].map(|timed| cost(timed, states.len()));
    table::ratio(
        "`unwind_addresses` against framehop",
        costs,
        their_time / our_time,
        Target::AtLeast(1.0),
    );
    let named = (0..ROUNDS).map(|_| time(&states, |state| ours.unwind(state).frames.len()).0);
    table::fact("`unwind`, with names", &format!("{:.0} ns", median(named.collect()) * 1e9));
    crate::c_library::measure(&process, &states, &mut ours, products)
}

#[inline]
pub fn addresses(unwinder: &mut Unwinder, state: &UserState<'_>) -> usize {
    count(unwinder.unwind_addresses(state).frames().map(|frame| frame.address()))
}

/// What [`time`] has found, for one sample.
pub fn cost((seconds, frames): (f64, usize), samples: usize) -> String {
    format!("{:.0} ns, {:.1} frames", seconds * 1e9, frames as f64 / samples as f64)
}

/// The seconds that `unwind` takes for a sample once it has seen them all, and the frames that it finds.
pub fn time(
    states: &[UserState<'_>],
    mut unwind: impl FnMut(&UserState<'_>) -> usize,
) -> (f64, usize) {
    let frames = states.iter().map(&mut unwind).sum();
    let (start, mut calls) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_millis(20) {
        black_box(states.iter().map(&mut unwind).sum::<usize>());
        calls += states.len();
    }
    (start.elapsed().as_secs_f64() / calls as f64, frames)
}

fn count(addresses: impl Iterator<Item = u64>) -> usize {
    let mut count = 0;
    for address in addresses {
        black_box(address);
        count += 1;
    }
    count
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn module(range: Range<u64>, offset: u64, path: &Path) -> Result<Module<Vec<u8>>> {
    let bytes = std::fs::read(path)?;
    let file = object::File::parse(&*bytes)?;
    let holds_offset = |(start, size): (u64, u64)| start + size > offset;
    let segment =
        file.segments().find(|segment| holds_offset(segment.file_range())).context("no code")?;
    let base = range.start.wrapping_sub(offset + segment.address() - segment.file_range().0);
    let bounds = |name| {
        file.section_by_name(name).map(|found| found.address()..found.address() + found.size())
    };
    let data = |name| Some(file.section_by_name(name)?.data().ok()?.to_vec());
    let sections = ExplicitModuleSectionInfo {
        text_svma: bounds(".text"),
        eh_frame_svma: bounds(".eh_frame"),
        eh_frame: data(".eh_frame"),
        eh_frame_hdr_svma: bounds(".eh_frame_hdr"),
        eh_frame_hdr: data(".eh_frame_hdr"),
        ..ExplicitModuleSectionInfo::default()
    };
    Ok(Module::new(path.display().to_string(), range, base, sections))
}
