//! The failures since the last good record. Whether they are damage or the end of WAL depends on
//! what follows them.

use super::severity::{Severity, Sign};
use crate::error::{Error, ErrorKind};
use crate::read::framer::Stop;
use crate::types::Lsn;

pub(super) struct Failure {
    pub(super) sign: Sign,
    pub(super) severity: Severity,
    pub(super) error: Error,
}

pub(super) struct PendingFailure {
    /// Never empty. After the first failure, the walker searches on for valid WAL, and adds a failure
    /// only for each segment file that it finds missing or cannot read in full.
    failures: Vec<Failure>,
    /// The failed record or page check, if the first failure was such a check and not a missing or
    /// unreadable file. It is kept so that a reread can tell whether the bytes have changed.
    pub(super) stop: Option<Stop>,
    /// The WAL position that reading had reached at the first failure.
    pub(super) reached: u64,
    /// The LSN of the partly read record whose continuation the first failure cut off, if any.
    unfinished: Option<u64>,
    /// The first failure lies past the end that was asked for.
    pub(super) is_past_range: bool,
    pub(super) valid_page_follows: bool,
}

/// The verdict on the pending failures when no valid record follows them.
pub(super) enum Judgement {
    NaturalEnd,
    Warning(Error),
    Damage(Vec<Error>),
}

impl PendingFailure {
    pub(super) fn new(
        first: Failure,
        reached: u64,
        unfinished: Option<u64>,
        is_past_range: bool,
    ) -> Self {
        Self {
            failures: vec![first],
            stop: None,
            reached,
            unfinished,
            is_past_range,
            valid_page_follows: false,
        }
    }

    pub(super) fn add(&mut self, failure: Failure) {
        // The search for valid WAL may go back into a partly read record, and so reach the same
        // failure again. Keep only the newest failure at that LSN.
        if self.failures.last().is_some_and(|last| last.error.lsn() == failure.error.lsn()) {
            self.failures.pop();
        }
        self.failures.push(failure);
    }

    /// Replaces the first failure with `cause`, such as the removal of the segment, of which that
    /// failure was only a symptom. `cause` always counts as damage.
    pub(super) fn blame(&mut self, cause: Error) {
        self.failures[0] =
            Failure { sign: Sign::Impossible, severity: Severity::Damage, error: cause };
        self.stop = None;
    }

    /// The position of the record, page or file at which the first failure occurred.
    pub(super) fn first_lsn(&self) -> u64 {
        self.failures[0].error.lsn().map_or(self.reached, Lsn::get)
    }

    /// Whether every failure could be an end of WAL with no torn write, such as zeros or a missing
    /// file.
    pub(super) fn is_blank(&self) -> bool {
        self.failures.iter().all(|failure| failure.severity <= Severity::Early)
    }

    pub(super) fn is_only(&self, kind: ErrorKind) -> bool {
        self.failures.iter().all(|failure| failure.error.kind() == kind)
    }

    /// The errors to report, now that a valid record at `lsn` proves that the failures were damage.
    pub(super) fn proven_by(self, lsn: u64) -> Vec<Error> {
        match self.unfinished {
            Some(unfinished) if lsn < self.reached => {
                let message = format!(
                    "the record's length is wrong: another starts inside it, at {}",
                    Lsn(lsn)
                );
                vec![Error::new(ErrorKind::BadRecord, message).at(unfinished)]
            }
            _ => self.failures.into_iter().map(|failure| failure.error).collect(),
        }
    }

    /// Decides whether the failures are the natural end of WAL, a warning or damage. If the read
    /// found no records (`has_records` is false), even a natural end is a warning, to explain the
    /// empty result.
    pub(super) fn judge(&self, has_records: bool) -> Judgement {
        let is_damage =
            |failure: &&Failure| self.valid_page_follows || failure.severity == Severity::Damage;
        let damage: Vec<_> =
            self.failures.iter().filter(is_damage).map(|it| it.error.clone()).collect();
        if !damage.is_empty() {
            return Judgement::Damage(damage);
        }
        let Failure { sign, severity, error } = &self.failures[0];
        let (cause, at) = (error.message(), self.first_lsn());
        let (message, at) = match (severity, sign, self.unfinished) {
            (Severity::Torn, ..) => {
                (format!("{cause}; no valid WAL follows, so this is taken for a torn end"), at)
            }
            _ if !has_records => return Judgement::Warning(error.clone()),
            (Severity::End, ..) | (Severity::EndBetweenRecords, _, None) => {
                return Judgement::NaturalEnd;
            }
            (_, Sign::MissingFile, _) => return Judgement::Warning(error.clone()),
            (Severity::Early, Sign::BlankSegment, _) => (
                format!(
                    "the segment holds no WAL ({cause}): normal in pg_wal, but a loss in an archive"
                ),
                at,
            ),
            (_, _, Some(record)) => {
                ("the last record is unfinished, as after a crash".to_owned(), record)
            }
            (_, _, None) => (ENDS_IN_MID_SEGMENT.to_owned(), at),
        };
        Judgement::Warning(Error::new(ErrorKind::EarlyEnd, message).at(at))
    }
}

pub(crate) const ENDS_IN_MID_SEGMENT: &str =
    "the WAL ends in mid-segment: normal in pg_wal, but a loss in an archive";

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(severity: Severity, lsn: u64) -> Failure {
        Failure {
            sign: Sign::ZeroRecord,
            severity,
            error: Error::new(ErrorKind::BadRecord, "cause").at(lsn),
        }
    }

    #[test]
    fn an_unfinished_record_is_told_only_where_the_table_says() {
        for (severity, unfinished, warning_at) in [
            (Severity::End, Some(8), None),
            (Severity::EndBetweenRecords, None, None),
            (Severity::EndBetweenRecords, Some(8), Some(8)),
            (Severity::Early, None, Some(64)),
            (Severity::Torn, Some(8), Some(64)),
        ] {
            let found = match PendingFailure::new(failure(severity, 64), 64, unfinished, false)
                .judge(true)
            {
                Judgement::NaturalEnd => None,
                Judgement::Warning(warning) => warning.lsn(),
                Judgement::Damage(_) => panic!("{severity:?}"),
            };
            assert_eq!(found, warning_at.map(Lsn), "{severity:?}");
        }
    }

    #[test]
    fn a_valid_page_makes_damage_of_any_failure_and_each_is_told_once() {
        let mut pending = PendingFailure::new(failure(Severity::End, 64), 64, None, false);
        pending.add(failure(Severity::End, 64));
        pending.valid_page_follows = true;
        assert!(matches!(pending.judge(true), Judgement::Damage(damage) if damage.len() == 1));
    }
}
