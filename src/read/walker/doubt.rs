//! Weighs failed checks. WAL has no end marker, so a failure is damage only if valid WAL follows
//! it, or if no end of WAL could look like it.

use crate::error::{Error, ErrorKind};
use crate::types::Lsn;

/// What a failure would mean if no valid WAL followed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weight {
    /// Zeros, a recycled page or no next file: the usual end.
    Blank,
    /// The same, but in an archived segment, or taking up a whole page as a lost page would.
    Early,
    /// A last write that did not finish.
    Torn,
    /// Damage all the same.
    Damage,
}

/// The failures since the last good record.
pub(crate) struct Doubt {
    failures: Vec<(Weight, Error)>,
    /// How far the framer had got at the first failure.
    pub(crate) reached: u64,
    /// The record that the first failure interrupted.
    unfinished: Option<u64>,
    /// The first failure is where WAL was not asked for, or is not written yet.
    pub(crate) is_out_of_bounds: bool,
    pub(crate) valid_page_follows: bool,
}

/// What the failures come to when no record follows them.
pub(crate) struct Verdict {
    pub(crate) damage: Vec<Error>,
    pub(crate) warning: Option<Error>,
}

impl Doubt {
    pub(crate) fn new(reached: u64, unfinished: Option<u64>, is_out_of_bounds: bool) -> Self {
        Self {
            failures: Vec::new(),
            reached,
            unfinished,
            is_out_of_bounds,
            valid_page_follows: false,
        }
    }

    pub(crate) fn add(&mut self, weight: Weight, error: Error) {
        // A failure is met again after a look back into the record that it interrupted.
        if self.failures.last().is_some_and(|(_, last)| last.lsn() == error.lsn()) {
            self.failures.pop();
        }
        self.failures.push((weight, error));
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.failures.iter().all(|(weight, _)| *weight <= Weight::Early)
    }

    pub(crate) fn is_only(&self, kind: ErrorKind) -> bool {
        self.failures.iter().all(|(_, error)| error.kind() == kind)
    }

    /// The damage, now that a record has been found at `lsn`.
    pub(crate) fn proven_by(self, lsn: u64) -> Vec<Error> {
        match self.unfinished {
            Some(unfinished) if lsn < self.reached => {
                let message = format!(
                    "the record's length is wrong: another starts inside it, at {}",
                    Lsn(lsn)
                );
                vec![Error::new(ErrorKind::BadRecord, message).at(unfinished)]
            }
            _ => self.failures.into_iter().map(|(_, error)| error).collect(),
        }
    }

    pub(crate) fn verdict(self, is_live: bool, has_records: bool) -> Verdict {
        let is_damage = |weight| {
            !self.is_out_of_bounds && (weight == Weight::Damage || self.valid_page_follows)
        };
        let (damage, rest): (Vec<_>, Vec<_>) =
            self.failures.into_iter().partition(|(weight, _)| is_damage(*weight));
        let warning = rest.into_iter().next().filter(|_| damage.is_empty()).and_then(|(weight, error)| {
            let (cause, at) = (error.message(), error.lsn()?.0);
            let (message, at) = match (weight, self.unfinished) {
                (Weight::Torn, _) => (format!("{cause}; no valid WAL follows, so this is taken for a torn end"), at),
                _ if !has_records => return Some(error),
                _ if is_live => return None,
                (_, Some(record)) => {
                    ("the last record is unfinished, as after a crash or in a part of an archive".to_owned(), record)
                }
                (Weight::Early, None) => {
                    ("the WAL ends in mid-segment: normal in pg_wal, but a loss in an archive".to_owned(), at)
                }
                _ => return None,
            };
            Some(Error::new(ErrorKind::EarlyEnd, message).at(at))
        });
        Verdict { damage: damage.into_iter().map(|(_, error)| error).collect(), warning }
    }
}
