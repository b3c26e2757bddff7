//! Prints the functions in which a recording spent the most.
//!
//! `cargo run --example hottest -- examples/s390x/perf.data examples/s390x/sysroot`

use std::collections::BTreeMap;
use xunwind::{Options, Recording};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args_os().skip(1);
    let path = arguments.next().ok_or("usage: hottest RECORDING [SYSROOT]")?;
    let options =
        arguments.next().map_or_else(Options::default, |folder| Options::default().symfs(folder));

    let mut recording = Recording::open(path, &options)?;
    let mut weights = BTreeMap::new();
    for sample in &mut recording {
        let leaf = sample.stack.frames.first();
        if let Some(function) = leaf.and_then(|frame| frame.location.function.name.clone()) {
            *weights.entry((sample.event, function)).or_insert(0) += sample.period;
        }
    }
    for warning in recording.finish() {
        eprintln!("warning: {warning}");
    }

    let mut ranked: Vec<_> = weights.into_iter().collect();
    ranked.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
    for ((event, function), weight) in ranked.iter().take(10) {
        println!("{weight:>14} {event}  {function}");
    }
    Ok(())
}
