//! The argument of `--time`.

use crate::outputs::clock::WallClock;
use anyhow::{Context, Result, bail, ensure};
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};
use std::ops::RangeInclusive;

#[derive(Clone)]
pub enum Times {
    /// Each has a start and a stop, of which either may be open.
    Ranges(Vec<[Option<Moment>; 2]>),
    /// Percentages of the time between a recording's first and last samples.
    Shares(Vec<(f64, f64)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// In nanoseconds on the recording's clock.
    Recorded(u64),
    SinceStart(u64),
    /// On a day that the recordings decide.
    TimeOfDay(Time),
    Instant(Timestamp),
}

/// What a recording says about its own times.
pub struct Extent {
    pub times: RangeInclusive<u64>,
    pub clock: Option<WallClock>,
}

#[derive(Clone, Copy, PartialEq)]
enum End {
    Start,
    Stop,
}

impl Times {
    /// Reads `START,STOP START,STOP`, a date, or `10%/2,50%-60%`.
    pub fn parse(text: &str) -> Result<Self> {
        if text.contains('%') {
            return text.split(',').map(parse_share).collect::<Result<_>>().map(Self::Shares);
        }
        Ok(Self::Ranges(match text.matches(',').count() {
            0 if is_date(text.trim()) => vec![parse_range(&format!("{text},{text}"))?],
            0 | 1 => vec![parse_range(text)?],
            _ => text.split_whitespace().map(parse_range).collect::<Result<_>>()?,
        }))
    }

    pub fn is_share(&self) -> bool {
        matches!(self, Self::Shares(_))
    }

    /// Whether it means the same in any recording.
    pub fn is_fixed(&self) -> bool {
        let Self::Ranges(ranges) = self else { return false };
        ranges.iter().flatten().flatten().all(|moment| matches!(moment, Moment::Recorded(_)))
    }

    /// Puts each time of day on a date. `recorded` has the first and the last moment of all inputs.
    pub fn with_dates(&self, recorded: Option<&(Zoned, Zoned)>) -> Result<Self> {
        let (Self::Ranges(ranges), Some(recorded)) = (self, recorded) else {
            return Ok(self.clone());
        };
        let dated = ranges.iter().map(|&range| put_on_date(range, recorded));
        dated.collect::<Result<_>>().map(Self::Ranges)
    }

    pub fn ranges_in(&self, extent: &Extent) -> Result<Vec<RangeInclusive<u64>>> {
        let shares = match self {
            Self::Shares(shares) => shares,
            Self::Ranges(ranges) => {
                let time = |moment: Option<Moment>, open| {
                    moment.map_or(Ok(open), |moment| moment.time_in(extent))
                };
                let range = |&[start, stop]: &[_; 2]| Ok(time(start, 0)?..=time(stop, u64::MAX)?);
                return ranges.iter().map(range).collect();
            }
        };
        let (first, last) = extent.times.clone().into_inner();
        let at = |percent: f64| {
            first.saturating_add(((last - first) as f64 * percent / 100.0).round() as u64)
        };
        // Slices that meet share no sample, and the last one has the last sample.
        let end = |percent| if percent < 100.0 { at(percent).saturating_sub(1) } else { u64::MAX };
        Ok(shares.iter().map(|&(from, to)| at(from)..=end(to)).collect())
    }
}

impl Moment {
    fn time_in(self, extent: &Extent) -> Result<u64> {
        Ok(match (self, &extent.clock) {
            (Self::Recorded(time), _) => time,
            (Self::SinceStart(time), _) => extent.times.start().saturating_add(time),
            (Self::Instant(instant), Some(clock)) => clock.time_of(instant),
            // It is left without a date only if no recording has a sample.
            (Self::TimeOfDay(_), Some(_)) => 0,
            (_, None) => bail!(
                "it has no time of day for --time; `perf record -k mono` adds that, and +SECONDS \
                 counts from the start"
            ),
        })
    }
}

/// Takes the last day on which the range meets the recordings. A stop that is earlier in the day than
/// its start is on the next day.
fn put_on_date(
    range: [Option<Moment>; 2],
    (first, last): &(Zoned, Zoned),
) -> Result<[Option<Moment>; 2]> {
    let zone = first.time_zone();
    let on =
        |date: Date, time| anyhow::Ok(date.to_datetime(time).to_zoned(zone.clone())?.timestamp());
    let dated = |date: Date| {
        let start = match range[0] {
            Some(Moment::TimeOfDay(time)) => Some(Moment::Instant(on(date, time)?)),
            other => other,
        };
        let stop = match (start, range[1]) {
            (Some(Moment::Instant(start)), Some(Moment::TimeOfDay(time))) => {
                let start = start.to_zoned(zone.clone());
                let date =
                    if time < start.time() { start.date().tomorrow()? } else { start.date() };
                Some(Moment::Instant(on(date, time)?))
            }
            (_, Some(Moment::TimeOfDay(time))) => Some(Moment::Instant(on(date, time)?)),
            (_, other) => other,
        };
        anyhow::Ok([start, stop])
    };
    let mut date = last.date();
    while date >= first.date().yesterday()? {
        let range = dated(date)?;
        let instants = range.iter().filter_map(|moment| match moment {
            Some(Moment::Instant(instant)) => Some(*instant),
            _ => None,
        });
        let bounds = instants.clone().min().zip(instants.max());
        if bounds.is_none_or(|(start, stop)| start <= last.timestamp() && first.timestamp() <= stop)
        {
            return Ok(range);
        }
        date = date.yesterday()?;
    }
    dated(first.date())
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

fn parse_range(text: &str) -> Result<[Option<Moment>; 2]> {
    let (start, stop) = text.split_once(',').context("expected START,STOP")?;
    let range = [parse_moment(start, End::Start)?, parse_moment(stop, End::Stop)?];
    let is_reversed = match range {
        [Some(Moment::Recorded(start)), Some(Moment::Recorded(stop))]
        | [Some(Moment::SinceStart(start)), Some(Moment::SinceStart(stop))] => stop < start,
        [Some(Moment::Instant(start)), Some(Moment::Instant(stop))] => stop < start,
        _ => false,
    };
    ensure!(!is_reversed, "it stops before it starts");
    Ok(range)
}

fn is_date(text: &str) -> bool {
    text.contains('-') && !text.contains(':') && text.parse::<Date>().is_ok()
}

/// `None` for an empty text.
fn parse_moment(text: &str, end: End) -> Result<Option<Moment>> {
    let text = text.trim();
    if text.is_empty() {
        return Ok(None);
    }
    let local = |time: DateTime| {
        anyhow::Ok(Moment::Instant(time.to_zoned(TimeZone::system())?.timestamp()))
    };
    let moment = if let Some(seconds) = text.strip_prefix('+') {
        parse_seconds(seconds.trim_end_matches('s').trim(), end).map(Moment::SinceStart)
    } else if is_date(text) {
        let time = if end == End::Start { Time::MIN } else { Time::MAX };
        Some(local(text.parse::<Date>()?.to_datetime(time))?)
    } else if let Ok(instant) = text.parse() {
        Some(Moment::Instant(instant))
    } else if text.contains('-') {
        text.parse().ok().map(local).transpose()?
    } else if let Some((hour, rest)) = text.split_once(':') {
        format!("{hour:0>2}:{rest}").parse().ok().map(Moment::TimeOfDay)
    } else {
        parse_seconds(text, end).map(Moment::Recorded)
    };
    let forms = "+37.5, 03:00, 03:00:15, 2027-01-04 03:00, or seconds as `script` prints them";
    moment.map(Some).with_context(|| format!("{text} is not a time such as {forms}"))
}

/// `script` cuts times to microseconds, so a stop includes the whole of its last microsecond.
fn parse_seconds(text: &str, end: End) -> Option<u64> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let below_microseconds = if end == End::Start { "000" } else { "999" };
    let padded: String = format!("{fraction:0<6}{below_microseconds}").chars().take(9).collect();
    format!("{seconds}{padded}").parse().ok().filter(|_| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dated(text: &str, first: &str, last: &str) -> [Option<String>; 2] {
        let recorded = [first, last].map(|time| format!("2027-01-{time}[UTC]").parse().unwrap());
        let times = Times::parse(text).unwrap().with_dates(Some(&recorded.into())).unwrap();
        let Times::Ranges(ranges) = times else { panic!() };
        ranges[0].map(|moment| match moment? {
            Moment::Instant(instant) => Some(instant.strftime("%d %R").to_string()),
            _ => None,
        })
    }

    #[test]
    fn a_time_of_day_is_on_the_last_day_that_has_it() {
        for (text, first, last, expected) in [
            ("3:00,03:05", "04T02:00", "04T04:00", [Some("04 03:00"), Some("04 03:05")]),
            ("03:00,03:05", "03T02:00", "05T02:00", [Some("04 03:00"), Some("04 03:05")]),
            ("23:50,00:10", "04T00:00", "04T04:00", [Some("03 23:50"), Some("04 00:10")]),
            (",23:00", "03T22:00", "04T04:00", [None, Some("03 23:00")]),
            ("09:00,", "04T02:00", "04T04:00", [Some("04 09:00"), None]),
            (
                "2027-01-03T03:00Z, 03:05",
                "03T02:00",
                "05T04:00",
                [Some("03 03:00"), Some("03 03:05")],
            ),
        ] {
            assert_eq!(
                dated(text, first, last),
                expected.map(|time| time.map(String::from)),
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in ["+2,+1", "+,", "25:00,", "soon,", "2027-13-01,", "-1,", "03:00"] {
            assert!(Times::parse(text).is_err(), "{text}");
        }
    }
}
