//! What every result says first: which WAL was read, and whether all of it could be.

use std::fmt;
use std::ops::{Range, RangeInclusive};

use serde::Serialize;
use walstat::{Error, Lsn, Outcome, Problem, Remedy, Timeline, Timestamp};

use crate::output::Cell::Seconds;
use crate::output::{Metrics, SCHEMA, Time};

#[derive(Serialize, Clone, Debug, derive_more::Display)]
#[display("{start_lsn} to {end_lsn}")]
pub struct LsnRange {
    pub start_lsn: Lsn,
    pub end_lsn: Lsn,
}

impl From<Range<Lsn>> for LsnRange {
    fn from(range: Range<Lsn>) -> Self {
        Self { start_lsn: range.start, end_lsn: range.end }
    }
}

/// A problem or a warning.
#[derive(Serialize, Clone, Debug, derive_more::Display)]
#[display("{text}")]
pub struct Finding {
    pub kind: &'static str,
    pub file: Option<String>,
    pub lsn: Option<Lsn>,
    pub message: String,
    skipped: Option<LsnRange>,
    #[serde(skip)]
    text: String,
}

/// Suggests the option that would fix an error, as text to append to the error's message.
pub fn remedy(error: &Error) -> String {
    match error.remedy() {
        Some(Remedy::Timeline(timeline)) => format!("; --timeline {timeline} reads that timeline"),
        Some(Remedy::Cluster(Some(system_id))) => format!("; --cluster {system_id} reads it"),
        Some(Remedy::Cluster(None)) => ", or pick one with --cluster or --start".to_owned(),
        Some(Remedy::Names) => ", or add --catalog, --dsn or --names".to_owned(),
        Some(Remedy::Definitions) => {
            "; add --catalog, with a base backup or the data directory".to_owned()
        }
        Some(Remedy::Backup) => "; add --backup".to_owned(),
        Some(Remedy::Partial) => "; if restore_command fetches those too, add --partial".to_owned(),
        Some(Remedy::Start) => "; give --start or --since too".to_owned(),
        Some(Remedy::StopAtDamage) => "; leave out --keep-going".to_owned(),
        _ => String::new(),
    }
}

impl From<&Error> for Finding {
    fn from(error: &Error) -> Self {
        Self {
            kind: error.kind().as_str(),
            file: error.path().map(|path| path.display().to_string()),
            lsn: error.lsn(),
            message: format!("{}{}", error.message(), remedy(error)),
            skipped: None,
            text: format!("{error}{}", remedy(error)),
        }
    }
}

impl From<&Problem> for Finding {
    fn from(problem: &Problem) -> Self {
        let mut finding = Self::from(problem.error());
        if let Some(range) = problem.skipped().map(LsnRange::from) {
            finding.text += &format!("; skipped {range}");
            finding.skipped = Some(range);
        }
        finding
    }
}

/// Which WAL a result covers, and the problems and warnings met while reading it.
#[derive(Serialize, Clone, Debug)]
pub struct Coverage {
    schema: u32,
    pub complete: bool,
    postgres_version: u8,
    start_lsn: Option<Lsn>,
    end_lsn: Option<Lsn>,
    timelines: Vec<Timeline>,
    pub problems: Vec<Finding>,
    pub warnings: Vec<Finding>,
    #[serde(skip)]
    system_id: Option<u64>,
}

impl Coverage {
    pub fn of(outcome: &Outcome) -> Self {
        Self::with_findings(outcome, outcome.problems(), outcome.warnings())
    }

    pub fn with_findings(outcome: &Outcome, problems: &[Problem], warnings: &[Error]) -> Self {
        Self {
            schema: SCHEMA,
            complete: problems.is_empty(),
            postgres_version: outcome.format().version().get(),
            start_lsn: outcome.range().map(|range| range.start),
            end_lsn: outcome.range().map(|range| range.end),
            timelines: outcome.timelines().to_vec(),
            problems: problems.iter().map(Finding::from).collect(),
            warnings: warnings.iter().map(Finding::from).collect(),
            system_id: outcome.format().system_id(),
        }
    }

    /// The Prometheus metrics shared by all the commands that have `--format prometheus`.
    pub fn metrics(&self, command: &'static str, records: u64, period: &Period) -> Metrics {
        let mut metrics = Metrics::new(command, self.system_id);
        let help = "1 if there was no problem, and otherwise 0.";
        metrics.count("complete", help, self.complete.into());
        let help = "Problems that were found, such as damage or a gap.";
        metrics.count("problems", help, self.problems.len() as u64);
        metrics.count("warnings", "Warnings that were given.", self.warnings.len() as u64);
        metrics.count("records", "Records that were read.", records);
        let help = "The time of the first commit. For verify, aborts count too.";
        metrics.time("first_commit_timestamp_seconds", help, period.first_commit_time);
        let help = "The time of the last commit. For verify, aborts count too.";
        metrics.time("last_commit_timestamp_seconds", help, period.last_commit_time);
        metrics
    }

    pub fn with_period(&self, period: &Period) -> String {
        format!("{self}{}", period.sentence())
    }

    /// Describes the version, the LSN range and the timelines, with no full stop.
    pub fn extent(&self) -> String {
        let range = match self.start_lsn.zip(self.end_lsn) {
            Some((start, end)) => format!("{start} to {end}"),
            None => "no records".to_owned(),
        };
        let timelines: Vec<_> = self.timelines.iter().map(ToString::to_string).collect();
        let timelines = match &timelines[..] {
            [] => String::new(),
            [one] => format!(", timeline {one}"),
            many => format!(", timelines {}", many.join(", ")),
        };
        format!("PostgreSQL {} WAL, {range}{timelines}", self.postgres_version)
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let warning = if self.complete {
            ""
        } else {
            ". INCOMPLETE: the WAL has damage or a gap, so these figures cover only what could be read"
        };
        write!(f, "{}{warning}.", self.extent())
    }
}

/// The times of the first and the last commit in the WAL that was read. For `walstat verify`,
/// aborts count too.
#[derive(Serialize, Clone, Copy, Debug)]
pub struct Period {
    pub first_commit_time: Option<Time>,
    pub last_commit_time: Option<Time>,
}

impl From<Option<RangeInclusive<Timestamp>>> for Period {
    fn from(times: Option<RangeInclusive<Timestamp>>) -> Self {
        Self {
            first_commit_time: times.as_ref().and_then(|times| Time::of(*times.start())),
            last_commit_time: times.and_then(|times| Time::of(*times.end())),
        }
    }
}

impl Period {
    /// Describes the period in a sentence with a leading space. Empty if there was no commit.
    pub fn sentence(&self) -> String {
        let Some((first, last)) = self.first_commit_time.zip(self.last_commit_time) else {
            return String::new();
        };
        match last.seconds_since(first) {
            ..1.0 => format!(" Its commits fall within a second, at {last}."),
            seconds => {
                let first =
                    if first.zone() == last.zone() { first.clock(0) } else { first.to_string() };
                format!(" Its commits span {}, from {first} to {last}.", Seconds(seconds))
            }
        }
    }
}
