//! Times the C library beside the Rust one, libdw and libunwind, on the same samples.

use crate::library::{ROUNDS, addresses, cost, median, time};
use crate::perf_file::Process;
use crate::stack::Conversation;
use crate::table::{self, Target};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::Path;
use std::process::Command;
use xunwind::{Unwinder, UserState};
use xunwind_tests::product::workspace;

/// The registers that perf asks for on x86-64. The C program knows their places.
const FULL_MASK: u64 = 0xff_0fff;

/// `products` is the folder in which Cargo has built the C library.
pub fn measure(
    process: &Process,
    states: &[UserState<'_>],
    unwinder: &mut Unwinder,
    products: &Path,
) -> Result<()> {
    ensure!(process.mask == FULL_MASK, "the recording does not have perf's usual registers");
    let folder = tempfile::tempdir()?;
    let samples = folder.path().join("samples");
    fs::write(&samples, encode(process, states))?;
    let mut command = build(folder.path(), products)?;
    command.arg(samples);
    let mut program = Conversation::start(command)?;

    // The two programs take turns, so that a slow spell weighs on both alike.
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let mut round = vec![
            time(states, |state| addresses(unwinder, state)),
            time(states, |state| unwinder.unwind(state).frames.len()),
        ];
        let answer = program.ask()?;
        for [seconds, frames] in Vec::from_iter(answer.split_whitespace()).as_chunks().0 {
            round.push((seconds.parse()?, frames.parse()?));
        }
        rounds.push(<[_; 6]>::try_from(round).ok().context("the C program gave too few times")?);
    }
    let [rust, rust_named, c, c_named, libdw, libunwind] = std::array::from_fn(|index| {
        (median(rounds.iter().map(|round| round[index].0).collect()), rounds[0][index].1)
    });
    ensure!((c.1, c_named.1) == (rust.1, rust_named.1), "C and Rust have found different frames");

    table::heading("The C library, on the same samples");
    let costs = |pair: [(f64, usize); 2]| pair.map(|timed| cost(timed, states.len()));
    let at_most_a_tenth_longer = Target::AtMost(1.1);
    for (measure, ours, theirs) in
        [("addresses, against Rust", c, rust), ("with names, against Rust", c_named, rust_named)]
    {
        table::longer(measure, costs([ours, theirs]), ours.0 / theirs.0, at_most_a_tenth_longer);
    }
    for (measure, theirs, factor) in [
        ("addresses, against libdw", libdw, 10.0),
        ("addresses, against libunwind", libunwind, 2.0),
    ] {
        table::ratio(measure, costs([c, theirs]), theirs.0 / c.0, Target::AtLeast(factor));
    }
    Ok(())
}

/// Compiles the C program into `folder`, and returns the command that runs it.
fn build(folder: &Path, products: &Path) -> Result<Command> {
    let library = folder.join(include_str!("../../host/c/SONAME").trim());
    let built = products.join("libxunwind_c.so");
    fs::copy(&built, &library).with_context(|| format!("cannot read {}", built.display()))?;
    let program = folder.join("unwinders");
    let mut cc = Command::new("cc");
    cc.current_dir(workspace().join("bench/programs/unwinders"));
    cc.args(["-O2", "main.c", "libdw.c", "libunwind.c", "-I"]);
    cc.arg(workspace().join("host/c/include")).arg(library);
    cc.args(["-ldw", "-lunwind-generic", "-o"]).arg(&program);
    ensure!(cc.status()?.success(), "cannot build the C program: it needs libdw and libunwind");
    let mut command = Command::new(program);
    command.env_clear().env("LD_LIBRARY_PATH", folder);
    Ok(command)
}

/// The form that `read_process` in `main.c` reads.
fn encode(process: &Process, states: &[UserState<'_>]) -> Vec<u8> {
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes()));
    let sized = |bytes: &[u8]| {
        let mut padded = [&words(&[bytes.len() as u64]), bytes].concat();
        padded.resize(padded.len().next_multiple_of(8), 0);
        padded
    };
    let modules = Vec::from_iter(process.files());
    let mut out = words(&[process.mask, modules.len() as u64, states.len() as u64]);
    for (range, offset, path) in modules {
        out.extend(words(&[range.start, range.end, *offset]));
        out.extend(sized(&[path.as_os_str().as_encoded_bytes(), b"\0"].concat()));
    }
    for state in states {
        out.extend(sized(&words(state.registers)));
        out.extend(sized(state.stack));
    }
    out
}
