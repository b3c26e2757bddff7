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
    compare(measure, [ours, theirs], theirs.seconds / ours.seconds, "fast", target);
}

/// How many times as long as `theirs` ours takes.
pub fn duration(measure: &str, ours: Timing, theirs: Timing, target: Target) {
    compare(measure, [ours, theirs], ours.seconds / theirs.seconds, "long", target);
}

fn compare(measure: &str, [ours, theirs]: [Timing; 2], ratio: f64, quality: &str, target: Target) {
    let bound = if theirs.stopped { ", or better" } else { "" };
    let (result, verdict) = if ours.stopped {
        ("stopped at the limit".to_owned(), "MISSED".to_owned())
    } else {
        (format!("{ratio:.2}x as {quality}{bound}"), verdict(ratio, target, "x"))
    };
    row([measure, &cost(ours), &cost(theirs), &result, &verdict]);
}

/// The same for work that is no command. `costs` are ours and theirs.
pub fn ratio(measure: &str, costs: [String; 2], speed: f64, target: Target) {
    row([
        measure,
        &costs[0],
        &costs[1],
        &format!("{speed:.2}x as fast"),
        &verdict(speed, target, "x"),
    ]);
}

/// How many times as long ours takes, for work that is no command. `costs` are ours and theirs.
pub fn longer(measure: &str, costs: [String; 2], ratio: f64, target: Target) {
    let result = format!("{ratio:.2}x as long");
    row([measure, &costs[0], &costs[1], &result, &verdict(ratio, target, "x")]);
}

/// `sizes` are ours and theirs.
pub fn smaller(measure: &str, sizes: [String; 2], ratio: f64, target: Target) {
    row([
        measure,
        &sizes[0],
        &sizes[1],
        &format!("{ratio:.0}x smaller"),
        &verdict(ratio, target, "x"),
    ]);
}

pub fn percent(measure: &str, share: f64, target: Target) {
    row([measure, "", "", &format!("{share:.1}%"), &verdict(share, target, "%")]);
}

/// How many times as long as the second the first takes, for work that is no whole command.
pub fn seconds(measure: &str, [ours, theirs]: [f64; 2], target: Target) {
    let (result, [ours_text, theirs_text]) = (
        format!("{:.2}x as long", ours / theirs),
        [ours, theirs].map(|time| format!("{time:.3} s")),
    );
    row([measure, &ours_text, &theirs_text, &result, &verdict(ours / theirs, target, "x")]);
}

pub fn memory(measure: &str, peak_mib: f64, target: Target) {
    row([measure, "", "", &format!("{peak_mib:.0} MiB"), &verdict(peak_mib, target, " MiB")]);
}

pub fn milliseconds(measure: &str, time: f64, target: Target) {
    row([measure, "", "", &format!("{time:.2} ms"), &verdict(time, target, " ms")]);
}

pub fn count(measure: &str, count: f64, target: Target) {
    row([measure, "", "", &format!("{count:.0}"), &verdict(count, target, "")]);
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
