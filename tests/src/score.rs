//! Compares printed stacks with true ones.

use crate::{Outcome, Trace};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use xunwind::{Frame, Mapping, Options, Registers, ThreadState, Unwinder};

/// How the stacks of one run compare with the truth.
#[derive(Debug, Default)]
pub struct Score {
    pub exact: usize,
    /// Right as far as they go.
    pub short: usize,
    pub wrong: usize,
    /// For each kind of fault and the frame whose step failed: a count, and the first case.
    faults: BTreeMap<(&'static str, u64), (usize, String)>,
}

impl Score {
    /// Judges the output of `script --no-inline`, which must have one sample for each true stack.
    pub fn new(outcome: &Outcome, truths: &[Vec<u64>]) -> Self {
        let samples = outcome.samples();
        assert_eq!(samples.len(), truths.len(), "standard error: {}", outcome.stderr);
        let mut score = Self::default();
        for (sample, truth) in samples.iter().zip(truths) {
            score.add(&sample.addresses(), &sample.functions(), truth);
        }
        score
    }

    /// Judges the library on every step, for a machine on which perf samples no registers.
    pub fn by_library(trace: &Trace, sysroot: &Path) -> Self {
        let options = Options::default().symfs(sysroot).inline(false);
        let mut unwinder =
            Unwinder::new(trace.machine.uname, trace.big_endian, &options).expect("a plugin");
        for map in &trace.maps {
            let (range, path) = (map.start..map.start + map.size, OsStr::from_bytes(&map.path));
            unwinder.map(1, Mapping::new(range, map.file_offset, path)).expect("a mapping");
        }
        let mut score = Self::default();
        for (step, truth) in trace.steps.iter().zip(trace.truths()) {
            let mut registers = Registers::new(truth[0]);
            for column in 0..32 {
                registers.set(column, step.registers[usize::from(column)]);
            }
            let (start, stack) = trace.stack_in_memory(step);
            let read = |address: u64, buffer: &mut [u8]| {
                let rest = stack.get(address.wrapping_sub(start) as usize..).unwrap_or_default();
                rest.get(..buffer.len()).map(|bytes| buffer.copy_from_slice(bytes)).is_some()
            };
            let frames =
                unwinder.unwind_thread(&ThreadState::new(1, &registers).memory(&read)).frames;
            // The library gives return addresses, and a trace mostly the addresses just before them.
            let as_in_trace = |(index, frame): (usize, &Frame)| {
                let before = frame.address.wrapping_sub(1);
                if truth.get(index) == Some(&before) { before } else { frame.address }
            };
            let names = Vec::from_iter(frames.iter().map(|frame| &frame.location.function.name));
            score.add(&Vec::from_iter(frames.iter().enumerate().map(as_in_trace)), &names, &truth);
        }
        score
    }

    fn add(&mut self, printed: &[u64], functions: &impl fmt::Debug, truth: &[u64]) {
        let right = printed.iter().zip(truth).take_while(|(a, b)| a == b).count();
        let (kind, count) = match (right == printed.len(), right == truth.len()) {
            (true, true) => return self.exact += 1,
            (true, false) => ("short", &mut self.short),
            (false, _) => ("wrong", &mut self.wrong),
        };
        *count += 1;
        let case = || format!("{functions:?} {printed:x?}, not {truth:x?}");
        let last = truth[right.saturating_sub(1)];
        self.faults.entry((kind, last)).or_insert_with(|| (0, case())).0 += 1;
    }

    pub fn percent_exact(&self) -> f64 {
        100.0 * self.exact as f64 / (self.exact + self.short + self.wrong) as f64
    }
}

/// The alternate form lists faults, the wrong stacks first.
impl fmt::Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{:.1}% exact, {} short, {} wrong",
            self.percent_exact(),
            self.short,
            self.wrong
        )?;
        let listed = if out.alternate() { 40 } else { 0 };
        for ((kind, last), (count, case)) in self.faults.iter().rev().take(listed) {
            write!(out, "\n    {count} {kind} after {last:x}: {case}")?;
        }
        Ok(())
    }
}
