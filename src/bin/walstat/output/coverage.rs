//! What every report says first: which WAL was read, and whether all of it could be.

use std::ops::{Range, RangeInclusive};

use serde_json::{Value, json};
use walstat::{Error, Lsn, Outcome, Timestamp};

use super::Cell::Seconds;

pub const SCHEMA: u32 = 1;

pub fn coverage_text(outcome: &Outcome) -> String {
    let range = outcome
        .range()
        .map_or("no records".to_owned(), |range| format!("{} to {}", range.start, range.end));
    let timelines: Vec<_> = outcome.timelines().iter().map(ToString::to_string).collect();
    let timelines = match &timelines[..] {
        [] => String::new(),
        [one] => format!(", timeline {one}"),
        many => format!(", timelines {}", many.join(", ")),
    };
    let warning = match outcome.problems() {
        [] => "",
        _ => {
            ". INCOMPLETE: the WAL has damage or a gap, so these figures cover only what could be read"
        }
    };
    format!("PostgreSQL {} WAL, {range}{timelines}{warning}.", outcome.format().version())
}

pub fn utc(time: Timestamp) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_microsecond(time.unix_micros()).ok()
}

/// The same, with the period that the WAL covers, which LSNs do not show.
pub fn period_text(outcome: &Outcome, commit_times: Option<RangeInclusive<Timestamp>>) -> String {
    let period = commit_times.and_then(|times| {
        let (first, last) = (utc(*times.start())?, utc(*times.end())?);
        let (from, to, seconds) = (
            first.strftime("%F %T"),
            last.strftime("%F %T"),
            last.duration_since(first).as_secs_f64(),
        );
        Some(match seconds {
            ..1.0 => format!(" It was committed at {to} UTC."),
            _ => format!(" Its commits span {}, from {from} to {to} UTC.", Seconds(seconds)),
        })
    });
    coverage_text(outcome) + &period.unwrap_or_default()
}

pub fn problem_text(error: &Error, skipped: Option<Range<Lsn>>) -> String {
    let skipped = skipped.map(|range| format!("; skipped {} to {}", range.start, range.end));
    format!("{error}{}", skipped.unwrap_or_default())
}

pub fn problem_json(error: &Error, skipped: Option<Range<Lsn>>) -> Value {
    json!({
        "kind": error.kind().as_str(),
        "file": error.path().map(|path| path.to_string_lossy()),
        "lsn": error.lsn().map(|lsn| lsn.to_string()),
        "message": error.message(),
        "skipped": skipped.map(|range| json!({"start_lsn": range.start.to_string(), "end_lsn": range.end.to_string()})),
    })
}

pub fn coverage_json(outcome: &Outcome) -> Value {
    json!({
        "schema": SCHEMA,
        "complete": outcome.is_complete(),
        "postgres_version": outcome.format().version().get(),
        "start_lsn": outcome.range().map(|range| range.start.to_string()),
        "end_lsn": outcome.range().map(|range| range.end.to_string()),
        "timelines": outcome.timelines().iter().map(|timeline| timeline.get()).collect::<Vec<_>>(),
        "problems": outcome.problems().iter().map(|problem| problem_json(problem.error(), problem.skipped())).collect::<Vec<_>>(),
        "warnings": outcome.warnings().iter().map(|warning| problem_json(warning, None)).collect::<Vec<_>>(),
    })
}
