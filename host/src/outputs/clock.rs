//! A recording's times as people say them: seconds, and the time of day.

use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use std::ops::Range;
use std::time::SystemTime;

/// Converts between a recording's clock and the time of day where xunwind runs.
#[derive(Clone)]
pub struct WallClock {
    /// The wall clock's nanoseconds since 1970, less the recording's.
    offset: i128,
    zone: TimeZone,
}

impl WallClock {
    /// From one moment on both clocks. `None` if the recording names none.
    pub fn new(reference_time: Option<(SystemTime, u64)>) -> Option<Self> {
        let (wall_time, time) = reference_time?;
        let offset = Timestamp::try_from(wall_time).ok()?.as_nanosecond() - i128::from(time);
        Some(Self { offset, zone: TimeZone::system() })
    }

    pub fn at(&self, time: u64) -> Zoned {
        let instant = Timestamp::from_nanosecond(self.offset + i128::from(time));
        instant.unwrap_or(Timestamp::MAX).to_zoned(self.zone.clone())
    }

    /// `2027-01-04 03:00:01.250000`, as perf prints it.
    pub fn text_at(&self, time: u64, decimals: u8) -> String {
        self.at(time).strftime(&format!("%F %T%.{decimals}f")).to_string()
    }

    /// The recording's time, or the nearest one that its clock can have.
    pub fn time_of(&self, instant: Timestamp) -> u64 {
        (instant.as_nanosecond() - self.offset).clamp(0, u64::MAX.into()) as u64
    }
}

/// Nanoseconds as `script` prints them, with the decimals cut rather than rounded.
pub fn seconds(nanoseconds: u64, decimals: u8) -> String {
    let fraction = nanoseconds % 1_000_000_000 / 10u64.pow(9 - u32::from(decimals));
    format!("{}.{fraction:0width$}", nanoseconds / 1_000_000_000, width = decimals.into())
}

/// The lines of `--header` that say when a recording was made.
pub fn header_lines(reference_time: Option<(SystemTime, u64)>, times: Range<u64>) -> Vec<String> {
    let clock = WallClock::new(reference_time);
    let line = |(title, time): (&str, u64)| {
        let of_day = clock.as_ref().map(|clock| {
            format!(" = {} {}", clock.text_at(time, 6), clock.at(time).strftime("%Z"))
        });
        format!("# {title} : {}{}", seconds(time, 6), of_day.unwrap_or_default())
    };
    let moments = match reference_time {
        _ if !times.is_empty() => vec![("start time", times.start), ("end time", times.end)],
        Some((_, time)) => vec![("reference time", time)],
        None => Vec::new(),
    };
    moments.into_iter().map(line).collect()
}
