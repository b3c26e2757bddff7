//! Seeded damage to a file, and whether the product survives it.
//!
//! `XUNWIND_MUTATIONS=FIRST..END` chooses the seeds, for a longer run or to repeat a failure.

use crate::product::{binary, workspace};
use fastrand::Rng;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

const USUAL_SEEDS: Range<u64> = 0..100;
/// Memory in KiB, and seconds of processor time, which a busy machine does not stretch.
const CAPPED: &str = r#"ulimit -v 2097152; ulimit -t 10; exec "$@""#;

pub fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("XUNWIND_MUTATIONS") else { return USUAL_SEEDS };
    let (first, end) = text.split_once("..").expect("FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Sizes, counts and offsets do most harm at their extremes.
pub fn mutate(bytes: &mut Vec<u8>, regions: &[Range<usize>], random: &mut Rng) {
    let region = regions[random.usize(..regions.len())].clone();
    for _ in 0..1 << random.u32(..5) {
        let width = 1 << random.u32(..4);
        let place = random.usize(region.clone()) / width * width;
        let value = match random.u32(..5) {
            0 => [0; 8],
            1 => [0xff; 8],
            2 => (u64::MAX >> random.u32(..64)).to_le_bytes(),
            3 => (1u64 << random.u32(..64)).to_be_bytes(),
            _ => random.u64(..).to_le_bytes(),
        };
        for (old, new) in bytes.iter_mut().skip(place).zip(&value[..width]) {
            *old = *new;
        }
    }
    if random.u32(..16) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
}

/// Runs a command in `root`, which is its sysroot too. It must not crash, hang or run out of memory.
pub fn survives(command: &str, root: &Path) -> Result<(), String> {
    let mut run = Command::new("sh");
    run.args(["-c", CAPPED, "sh"]).arg(binary()).args(command.split_whitespace());
    run.args(["-j", "2", "--symfs", "."]).current_dir(root).env_clear().env("HOME", root);
    let output = run.env("XUNWIND_REGISTRY", workspace().join("registry.toml")).output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    let has_failed =
        ["panicked", "plugin failed", "out of memory"].iter().any(|sign| messages.contains(sign));
    match output.status.code() {
        Some(0 | 1) if !has_failed => Ok(()),
        _ => Err(format!("{}: {messages}", output.status)),
    }
}
