//! How far reading got, and why it stopped.

use std::ops::Range;

use super::framer::Mark;
use crate::error::{Error, ErrorKind};
use crate::format::page::WalFormat;
use crate::types::{Lsn, Timeline};

/// Why reading stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// Reading reached the end of the requested range.
    Range,
    /// The natural end: no valid WAL follows.
    Wal,
    /// Reading stopped at damage or a gap, which is the last of [`Outcome::problems`].
    Damage,
    /// The analysis reported, through [`Fold::is_done`](crate::Fold::is_done), that it needs no
    /// more records.
    Fold,
}

/// Damaged WAL, or a gap (missing WAL), that a read found.
#[derive(Clone, Debug)]
pub struct Problem {
    pub(crate) error: Error,
    pub(crate) skipped: Option<Range<Lsn>>,
}

impl Problem {
    /// The cause, file and LSN.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The WAL that was skipped to reach the next readable record, if reading continued. When
    /// several problems lie in one skipped range, only the first problem carries the range.
    pub fn skipped(&self) -> Option<Range<Lsn>> {
        self.skipped.clone()
    }
}

/// The range that a [`Scan`](crate::Scan) or a [`Reader`](crate::Reader) covered, and the problems
/// that it found.
#[derive(Clone, Debug, getset::CopyGetters)]
pub struct Outcome {
    /// The cluster's version, segment size and system id.
    #[getset(get_copy = "pub")]
    pub(crate) format: WalFormat,
    /// The number of records read.
    #[getset(get_copy = "pub")]
    pub(crate) records: u64,
    /// For WAL from a development build of PostgreSQL, the number of records whose type or contents
    /// do not fit the record formats of the release that the WAL is decoded as. Analyses get each
    /// such record with the kind [`Unknown`](crate::Kind::Unknown).
    #[getset(get_copy = "pub")]
    pub(crate) not_understood: u64,
    pub(crate) first: Option<u64>,
    pub(crate) last: Option<Mark>,
    /// Why reading stopped.
    #[getset(get_copy = "pub")]
    pub(crate) end: End,
    pub(crate) timelines: Vec<Timeline>,
    pub(crate) problems: Vec<Problem>,
    pub(crate) warnings: Vec<Error>,
    /// If the WAL ended, the position of the record, page or file that would have come next.
    pub(crate) tail: Option<u64>,
    /// The warning that the WAL ends before the range does.
    pub(crate) shortfall: Option<Error>,
    /// Whether the first problem is a gap that appeared during the read, as when a server removes
    /// old segments after a checkpoint. Opening the WAL again will then give a complete result.
    #[getset(get_copy = "pub(crate)")]
    pub(crate) was_wal_removed: bool,
}

impl Outcome {
    pub(crate) fn empty(format: WalFormat) -> Self {
        Self {
            format,
            records: 0,
            not_understood: 0,
            first: None,
            last: None,
            end: End::Wal,
            timelines: Vec::new(),
            problems: Vec::new(),
            warnings: Vec::new(),
            tail: None,
            shortfall: None,
            was_wal_removed: false,
        }
    }

    /// Combines this outcome with that of the earlier read that it continued.
    pub(crate) fn preceded_by(mut self, earlier: &Self) -> Self {
        // If the earlier read found no record to resume from, this read started from the beginning
        // again, and there is nothing to add.
        if earlier.last.is_some() {
            self.records += earlier.records;
            self.not_understood += earlier.not_understood;
            self.warn_of_development_build();
            self.first = earlier.first;
            self.timelines.splice(..0, earlier.timelines.iter().copied());
            self.timelines.dedup();
            // Drop the earlier problems that this read found again: damage after the earlier read's
            // last record, and errors that have no LSN.
            let end = earlier.range().map(|range| range.end);
            let is_met_again = |old: &Problem| {
                old.error.lsn() >= end
                    || self.problems.iter().any(|new| new.error.is_same_as(&old.error))
            };
            let behind: Vec<_> =
                earlier.problems.iter().filter(|old| !is_met_again(old)).cloned().collect();
            self.problems.splice(..0, behind);
        }
        self
    }

    /// If the WAL is from a development build of PostgreSQL, adds a warning that says so and counts
    /// the records that were not understood. It replaces any earlier such warning.
    pub(crate) fn warn_of_development_build(&mut self) {
        let Some(build) = self.format.dialect.describe_development() else { return };
        let doubt = match self.not_understood {
            0 => "and every record fits those rules".to_owned(),
            count => format!(
                "but row counts, names, rows and predictions leave out the records that do not fit those rules: {count} of {}",
                self.records
            ),
        };
        self.warnings.retain(|warning| warning.kind() != ErrorKind::DevelopmentBuild);
        let message = format!("{build}. Records and bytes are exact, {doubt}");
        self.warnings.insert(0, Error::new(ErrorKind::DevelopmentBuild, message));
    }

    /// Whether the read found no damage and no missing WAL. If false, some records may not have
    /// been read, so totals computed from the read may be too low.
    pub fn is_complete(&self) -> bool {
        self.problems.is_empty()
    }

    /// Whether the valid WAL ended, without damage, before the end LSN that was requested. If so,
    /// [`warnings`](Self::warnings) also has a warning about it.
    pub fn stops_short(&self) -> bool {
        self.shortfall.is_some()
    }

    /// From the start of the first record to the end of the last, if there was one.
    pub fn range(&self) -> Option<Range<Lsn>> {
        Some(Lsn(self.first?)..Lsn(self.last?.next))
    }

    /// The timelines that the records were on, oldest first.
    pub fn timelines(&self) -> &[Timeline] {
        &self.timelines
    }

    /// Damage and gaps, in WAL order.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    /// Findings that lost no complete record but are worth knowing, such as a torn last record.
    pub fn warnings(&self) -> &[Error] {
        &self.warnings
    }
}
