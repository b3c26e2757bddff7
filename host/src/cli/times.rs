//! The argument of `--time`.

use xunwind_formats::perf::Recording;

use anyhow::{Context, Result, ensure};
use std::ops::RangeInclusive;
use std::path::Path;

use xunwind_model::text::printable_path;

#[derive(Clone)]
pub enum Times {
    Nanoseconds(Vec<RangeInclusive<u64>>),
    /// Percentages of the time between a recording's first and last samples.
    Shares(Vec<(f64, f64)>),
}

impl Times {
    /// Reads `START,STOP START,STOP` or `10%/2,50%-60%`.
    pub fn parse(text: &str) -> Result<Self> {
        if text.contains('%') {
            return text.split(',').map(parse_share).collect::<Result<_>>().map(Self::Shares);
        }
        Ok(Self::Nanoseconds(match text.matches(',').count() {
            0 | 1 => vec![parse_range(text)?],
            _ => text.split_whitespace().map(parse_range).collect::<Result<_>>()?,
        }))
    }

    pub fn ranges_in(&self, recording: &Path) -> Result<Vec<RangeInclusive<u64>>> {
        let shares = match self {
            Self::Nanoseconds(ranges) => return Ok(ranges.clone()),
            Self::Shares(shares) => shares,
        };
        let (first, last) = sampled_span(recording)?;
        let at = |percent: f64| {
            first.saturating_add(((last - first) as f64 * percent / 100.0).round() as u64)
        };
        // Slices that meet share no sample, and the last one has the last sample.
        let end = |percent| if percent < 100.0 { at(percent).saturating_sub(1) } else { u64::MAX };
        Ok(shares.iter().map(|&(from, to)| at(from)..=end(to)).collect())
    }
}

fn sampled_span(path: &Path) -> Result<(u64, u64)> {
    let is_pipe = path == Path::new("-") || (path.exists() && !path.is_file() && !path.is_dir());
    ensure!(!is_pipe, "{}: --time in percent needs a file, not a pipe", printable_path(path));
    let span = Recording::open(path)?.sampled_span();
    Ok(span.map(RangeInclusive::into_inner).unwrap_or_default())
}

fn parse_share(text: &str) -> Result<(f64, f64)> {
    let percent = |text: &str| text.trim().strip_suffix('%')?.trim().parse::<f64>().ok();
    let share = || {
        if let Some((from, to)) = text.split_once('-') {
            return Some((percent(from)?, percent(to)?));
        }
        let (size, number) = text.split_once('/').unwrap_or((text, "1"));
        let (size, number) = (percent(size)?, f64::from(number.trim().parse::<u32>().ok()?));
        Some((size * (number - 1.0), size * number))
    };
    let (from, to) =
        share().context("expected a slice such as 10%/2, or a range such as 20%-50%")?;
    ensure!(0.0 <= from && from < to && to <= 100.0, "{text} is not a part of 0% to 100%");
    Ok((from, to))
}

fn parse_range(text: &str) -> Result<RangeInclusive<u64>> {
    let (start, stop) = text.split_once(',').context("expected START,STOP")?;
    // `script` cuts times to microseconds, so the stop includes the whole of its last microsecond.
    let range = parse_time(start, '0')?.unwrap_or(0)..=parse_time(stop, '9')?.unwrap_or(u64::MAX);
    ensure!(!range.is_empty(), "it stops before it starts");
    Ok(range)
}

/// Seconds as nanoseconds, or `None` for an empty text. `below_microseconds` is the digit that fills
/// the last three places if they are not given.
fn parse_time(text: &str, below_microseconds: char) -> Result<Option<u64>> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(None);
    }
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let microseconds = format!("{fraction:0<6}");
    let padded: String = microseconds.chars().chain([below_microseconds; 3]).take(9).collect();
    let nanoseconds = format!("{seconds}{padded}").parse();
    nanoseconds.map(Some).with_context(|| format!("{text} is not a time in seconds"))
}
