//! Prints the results as Markdown tables, a row as soon as it is measured.

use crate::timing::Timing;

/// What a figure should be.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

pub fn heading(title: &str) {
    println!("\n### {title}\n");
    row(["measure", "xunwind", "against", "result", "target"]);
    row(["---"; 5]);
}

/// How many times as fast as `theirs` ours is.
pub fn speed(measure: &str, ours: Timing, theirs: Timing, target: Target) {
    let bound = if theirs.stopped { "over " } else { "" };
    let ratio = theirs.seconds / ours.seconds;
    let result = format!("{bound}{ratio:.2}x as fast");
    row([measure, &cost(ours), &cost(theirs), &result, &verdict(ratio, target, "x")]);
}

/// How many times as long as `theirs` ours takes.
pub fn duration(measure: &str, ours: Timing, theirs: Timing, target: Target) {
    let ratio = ours.seconds / theirs.seconds;
    let result = format!("{ratio:.2}x as long");
    row([measure, &cost(ours), &cost(theirs), &result, &verdict(ratio, target, "x")]);
}

pub fn memory(measure: &str, peak_mib: f64, target: Target) {
    row([measure, "", "", &format!("{peak_mib:.0} MiB"), &verdict(peak_mib, target, " MiB")]);
}

pub fn fact(measure: &str, result: &str) {
    row([measure, "", "", result, ""]);
}

pub fn cost(timing: Timing) -> String {
    let bound = if timing.stopped { "over " } else { "" };
    format!("{bound}{:.3} s, {:.0} MiB", timing.seconds, timing.peak_mib)
}

pub fn row([measure, ours, theirs, result, target]: [&str; 5]) {
    println!("| {measure:48} | {ours:20} | {theirs:20} | {result:18} | {target:24} |");
}

fn verdict(figure: f64, target: Target, unit: &str) -> String {
    let (words, bound, met) = match target {
        Target::AtLeast(bound) => ("at least", bound, figure >= bound),
        Target::AtMost(bound) => ("at most", bound, figure <= bound),
        Target::None => return String::new(),
    };
    format!("{words} {bound}{unit}: {}", if met { "met" } else { "MISSED" })
}
