//! A time in a result: RFC 3339 and UTC in JSON and CSV, and in the local zone for people.

use std::fmt;

use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use serde::{Serialize, Serializer};
use walstat::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("{} {}", self.clock(0), self.zone())]
pub struct Time(jiff::Timestamp);

impl Time {
    /// Starts looking up the local zone on a background thread. The lookup lists the whole zone
    /// database, which takes as long as scanning a segment, and jiff caches the result.
    pub fn preload_local_zone() {
        let _ = std::thread::Builder::new().spawn(TimeZone::system);
    }

    /// Converts a WAL timestamp. Returns `None` if it is outside the years that jiff supports.
    pub fn of(time: Timestamp) -> Option<Self> {
        jiff::Timestamp::from_microsecond(time.unix_micros()).ok().map(Self)
    }

    fn local(self) -> ZonedDateTime {
        self.0.to_zoned_datetime(TimeZone::system())
    }

    /// The local midnight that starts the day in which this time falls.
    pub fn midnight(self) -> Option<Timestamp> {
        Some(Timestamp::from_unix_micros(
            self.local().start_of_day().ok()?.timestamp().as_microsecond(),
        ))
    }

    /// A function that gives the seconds by which the local clock is ahead of UTC at a time.
    pub fn local_offsets() -> impl Fn(Timestamp) -> i32 + Send + Sync {
        let zone = TimeZone::system();
        move |time| Self::of(time).map_or(0, |time| zone.to_offset(time.0).seconds())
    }

    pub fn seconds_since(self, earlier: Self) -> f64 {
        self.0.duration_since(earlier.0).as_secs_f64()
    }

    pub fn unix_seconds(self) -> f64 {
        self.0.as_microsecond() as f64 / 1e6
    }

    /// Adds `seconds`. Returns `None` if the result is outside the years that jiff supports.
    pub fn plus(self, seconds: f64) -> Option<Self> {
        self.0.checked_add(jiff::SignedDuration::try_from_secs_f64(seconds).ok()?).ok().map(Self)
    }

    /// The seconds by which the local clock is ahead of UTC at this time.
    pub fn offset_seconds(self) -> f64 {
        self.local().offset().seconds().into()
    }

    pub fn strftime(self, format: &str) -> String {
        self.local().strftime(format).to_string()
    }

    pub fn rfc_3339(self) -> impl fmt::Display {
        self.0
    }

    /// The zone's abbreviation, such as `CET`.
    pub fn zone(self) -> String {
        self.strftime("%Z")
    }

    /// Formats the local date and time with `decimals` fractional digits, and without the zone.
    pub fn clock(self, decimals: usize) -> String {
        let format = if decimals == 0 { "%F %T".to_owned() } else { format!("%F %T%.{decimals}f") };
        self.strftime(&format)
    }

    /// Formats the local time with microseconds and zone, as the server logs it and `--until`
    /// accepts it.
    pub fn to_the_microsecond(self) -> String {
        format!("{} {}", self.clock(6), self.zone())
    }
}

/// Appends the time zone's abbreviation to the heading of a column of times, as in `Time (CET)`. If
/// the times span a daylight saving change, it lists both abbreviations.
pub fn heading_of_times(heading: &str, times: impl IntoIterator<Item = Time>) -> String {
    let mut zones = Vec::new();
    for zone in times.into_iter().map(Time::zone) {
        if !zones.contains(&zone) {
            zones.push(zone);
        }
    }
    if zones.is_empty() { heading.to_owned() } else { format!("{heading} ({})", zones.join(", ")) }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.rfc_3339())
    }
}

/// A time that is printed for use as `recovery_target_time`. It has every microsecond, and a
/// numeric offset, because the server does not know `Z` or a zone's abbreviation when it reads that
/// setting. It displays as local time, and like the server, leaves out the offset's minutes if they
/// are zero.
#[derive(Clone, Copy, Debug, derive_more::Display)]
#[display("{}", _0.strftime("%F %T%.6f%:::z"))]
pub struct TargetTime(pub Time);

impl TargetTime {
    pub fn of(time: Timestamp) -> Option<Self> {
        Time::of(time).map(Self)
    }

    pub fn in_utc(self) -> impl fmt::Display {
        self.0.0.strftime("%F %T%.6f UTC")
    }

    pub fn rfc_3339(self) -> impl fmt::Display {
        self.0.0.strftime("%FT%T%.6f+00:00")
    }
}

impl Serialize for TargetTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.rfc_3339())
    }
}
