//! What a verification found.

use std::ops::RangeInclusive;

use super::holders::Holder;
use super::milestones::Reach;
use super::needs::RestoreNeeds;
use crate::backup::{Backup, ListedBackup};
use crate::error::Error;
use crate::read::outcome::{Outcome, Problem};
use crate::source::inventory::Inventory;
use crate::types::{Lsn, Timeline, Timestamp};

#[derive(Clone, Debug, Default)]
pub(super) struct Findings {
    pub(super) problems: Vec<Problem>,
    pub(super) warnings: Vec<Error>,
}

impl Findings {
    /// Adds a problem, unless the same error is among the last `LOOK_BACK` problems. Several checks
    /// can find the same fault.
    pub(super) fn add(&mut self, problem: Problem) {
        const LOOK_BACK: usize = 100;
        let mut recent = self.problems.iter().rev().take(LOOK_BACK);
        if !recent.any(|known| known.error.is_same_as(&problem.error)) {
            self.problems.push(problem);
        }
    }

    pub(super) fn problem(&mut self, error: Error) {
        self.add(Problem { error, skipped: None });
    }

    pub(super) fn problem_or_warning(&mut self, is_problem: bool, error: Error) {
        if is_problem { self.problem(error) } else { self.warnings.push(error) }
    }

    pub(super) fn problem_if(&mut self, error: Option<Error>) {
        if let Some(error) = error {
            self.problem(error);
        }
    }
}

/// How far a restore gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, getset::CopyGetters)]
pub struct Restorable {
    /// The end of the last record that is replayed, as `pg_last_wal_replay_lsn()` then gives it.
    #[getset(get_copy = "pub")]
    pub(super) lsn: Lsn,
    /// The time of the last commit or abort that is replayed, or if there is none, of a checkpoint.
    /// It does not work as `recovery_target_time`, since the server needs a later commit to stop
    /// at: see [`target_times`](Self::target_times).
    #[getset(get_copy = "pub")]
    pub(super) time: Timestamp,
    /// The timeline of the last record that is replayed.
    #[getset(get_copy = "pub")]
    pub(super) timeline: Timeline,
    pub(super) consistent_lsn: Lsn,
    pub(super) target_times: Option<(Timestamp, Timestamp)>,
}

impl Restorable {
    /// The values of `recovery_target_time` that work. The server needs a later commit or abort to
    /// stop at, so this is `None` if no transaction ends after the backup.
    pub fn target_times(&self) -> Option<RangeInclusive<Timestamp>> {
        self.target_times.map(|(earliest, latest)| earliest..=latest)
    }
}

/// What was found for one backup.
#[derive(Clone, Debug, getset::Getters)]
pub struct BackupVerdict {
    /// The backup as its tool lists it.
    #[getset(get = "pub")]
    pub(super) listed: ListedBackup,
    /// `None` if the backup cannot be read. The reason is then its only problem.
    pub(super) backup: Option<Backup>,
    pub(super) restorable: Option<Restorable>,
    /// The settings and tablespace directories that the restoring server needs, to replay as far as
    /// [`restorable_until`](Self::restorable_until).
    #[getset(get = "pub")]
    pub(super) needs: RestoreNeeds,
    pub(super) findings: Findings,
    pub(super) reach: Reach,
}

impl BackupVerdict {
    /// A verdict that says that the backup cannot be restored. For a backup that can be, the caller
    /// then fills in `restorable`.
    pub(super) fn new(backup: &Backup, findings: Findings) -> Self {
        Self {
            listed: backup.listed().clone(),
            backup: Some(backup.clone()),
            restorable: None,
            needs: RestoreNeeds::default(),
            findings,
            reach: Reach::default(),
        }
    }

    pub(super) fn unknown(listed: &ListedBackup, cause: Error) -> Self {
        let mut findings = Findings::default();
        findings.problem(cause);
        let (needs, reach) = Default::default();
        Self { listed: listed.clone(), backup: None, restorable: None, needs, findings, reach }
    }

    /// The backup itself, unless it cannot be read.
    pub fn backup(&self) -> Option<&Backup> {
        self.backup.as_ref()
    }

    /// Whether the backup restores to any point. `None` if walstat can't tell, as for an encrypted
    /// backup.
    pub fn is_restorable(&self) -> Option<bool> {
        self.backup.as_ref().map(|_| self.restorable.is_some())
    }

    /// How far the backup can be restored, even if there are problems after that point.
    pub fn restorable_until(&self) -> Option<Restorable> {
        self.restorable
    }

    /// What stops a restore of this backup or ends it early, or why walstat can't tell.
    pub fn problems(&self) -> &[Problem] {
        &self.findings.problems
    }
}

/// What [`Verify::run`](super::Verify::run) found.
#[derive(Clone, Debug, getset::Getters)]
pub struct Verdict {
    /// The outcome of the scan. Its problems and warnings are only the scan's, not the whole
    /// verdict's.
    #[getset(get = "pub")]
    pub(super) outcome: Outcome,
    /// The inventory of the WAL that was found, with the commit times that it covers.
    #[getset(get = "pub")]
    pub(super) inventory: Inventory,
    pub(super) findings: Findings,
    pub(super) backups: Vec<BackupVerdict>,
    pub(super) commit_times: Option<(Timestamp, Timestamp)>,
    pub(super) held_by: Vec<Holder>,
}

impl Verdict {
    pub(crate) fn add_warnings(&mut self, warnings: &[Error]) {
        self.findings.warnings.extend_from_slice(warnings);
    }

    pub(crate) fn add_problem(&mut self, problem: Error) {
        self.findings.problem(problem);
    }

    /// Puts the backups and findings of another cluster, stanza or server before this verdict's own.
    pub(crate) fn add_other_cluster(&mut self, other: Self) {
        self.backups.splice(..0, other.backups);
        self.findings.problems.splice(..0, other.findings.problems);
        self.findings.warnings.splice(..0, other.findings.warnings);
    }

    /// Whether the verification succeeded: no problem was found, and every backup could be judged.
    /// A backup that walstat cannot read, such as an encrypted backup, makes this false.
    pub fn passes(&self) -> bool {
        self.findings.problems.is_empty()
            && self.backups.iter().all(|it| it.is_restorable().is_some())
    }

    /// The backups that were judged, the oldest first.
    pub fn backups(&self) -> &[BackupVerdict] {
        &self.backups
    }

    /// Damage, and whatever else would stop a restore or end it early, in WAL order.
    pub fn problems(&self) -> &[Problem] {
        &self.findings.problems
    }

    /// What is worth knowing, but need not stop a restore.
    pub fn warnings(&self) -> &[Error] {
        &self.findings.warnings
    }

    /// How far the newest backup that can be restored gets, even if there are problems after that
    /// point. `None` if there is no such backup.
    pub fn restorable_until(&self) -> Option<Restorable> {
        self.backups.iter().rev().find_map(|backup| backup.restorable)
    }

    /// The times of the first and the last commit or abort that was checked.
    pub fn commit_times(&self) -> Option<RangeInclusive<Timestamp>> {
        self.commit_times.map(|(first, last)| first..=last)
    }

    /// What keeps the server from removing WAL from `pg_wal`, such as slots or the archiver, sorted
    /// by the bytes held, the most first. It is empty unless a server's data directory was read to
    /// the end of its WAL.
    pub fn held_by(&self) -> &[Holder] {
        &self.held_by
    }
}
