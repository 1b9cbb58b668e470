//! Checks whether WAL is complete, whether a backup would restore with it, and up to what time.
//!
//! ```
//! use walstat::verify::Verify;
//! use walstat::{Scan, WalSet};
//!
//! let verdict = Verify::new().run(&WalSet::open("testdata/single-insert")?, Scan::new())?;
//! assert!(verdict.passes());
//! # Ok::<(), walstat::Error>(())
//! ```

// Each module imports only from the modules listed above it.
mod fetch;
mod holders;
mod milestones;
mod needs;

mod copies;
mod verdict;

mod archive;
mod times;

mod replayed;

mod restore;

mod starting_points;

use std::time::{Duration, SystemTime};

use archive::ArchiveCheck;
use fetch::Archive;
pub use holders::{Holder, HolderKind};
use milestones::{Milestones, Reach};
pub use needs::RestoreNeeds;
use restore::Restores;
pub use starting_points::StartingPoints;
use verdict::Findings;
pub use verdict::{BackupVerdict, Restorable, Verdict};

pub use crate::backup::Backup;
use crate::backup::{ListedBackup, State, WalHome};
use crate::error::{Error, ErrorKind, Result, fail_at_machine_fault};
use crate::read::outcome::{End, Outcome, Problem};
use crate::read::scan::Scan;
use crate::source::set::WalSet;
use crate::store::file::Home;
use crate::types::{Lsn, Timestamp};

/// The server's clock may be this far ahead of this machine's without being wrong.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(60);

/// Options for verifying WAL. By default, every check that needs no backup is run.
#[derive(Clone, Debug, Default)]
pub struct Verify {
    backup: Option<Backup>,
    max_age: Option<Duration>,
    target_time: Option<Timestamp>,
    takes_partial: bool,
}

impl Verify {
    /// Checks all the WAL, and whatever else would stop a restore through it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks a restore of this backup instead of all the WAL: from the backup's start, along the
    /// timeline that the server would choose, with the files that the server would ask for. Gaps
    /// before the backup then do not matter.
    #[must_use]
    pub fn backup(self, backup: Backup) -> Self {
        Self { backup: Some(backup), ..self }
    }

    /// Makes the verification fail if the last commit or checkpoint is older than `max_age`, by
    /// this machine's clock.
    #[must_use]
    pub fn max_age(self, max_age: Duration) -> Self {
        Self { max_age: Some(max_age), ..self }
    }

    /// Makes the verification fail unless a transaction ends after `time`, which a restore with
    /// this `recovery_target_time` requires.
    #[must_use]
    pub(crate) fn target_time(self, time: Timestamp) -> Self {
        Self { target_time: Some(time), ..self }
    }

    /// Sets whether to assume that `restore_command` also fetches `NAME.partial` when it is asked
    /// for `NAME`.
    #[must_use]
    pub fn partial(self, takes_partial: bool) -> Self {
        Self { takes_partial, ..self }
    }

    /// Reads the WAL with the threads, range and progress of `scan`. With a backup, the range's
    /// start is ignored, and its end is the restore's target.
    ///
    /// # Errors
    /// If this machine or an object store fails, a history file exceeds its size limit, or a backup
    /// is to be checked against a stream. Faults in the WAL are reported in the verdict instead.
    pub fn run(&self, wal: &WalSet, scan: Scan<'_>) -> Result<Verdict> {
        match &self.backup {
            Some(backup) => {
                let (listed, opened) = (backup.listed(), &Ok(backup.clone()));
                self.run_on(&[Candidate { listed, opened, is_newest: true }], wal, scan)
            }
            None => self.run_on(&[], wal, scan),
        }
    }

    /// Checks the restores of `candidates`, which are backups of one cluster and of one stanza or
    /// server, sharing scans of the WAL between them. If there is no finished backup to check, it
    /// checks all the WAL instead.
    pub(crate) fn run_on(
        &self,
        candidates: &[Candidate<'_>],
        wal: &WalSet,
        scan: Scan<'_>,
    ) -> Result<Verdict> {
        if wal.is_stream() && !candidates.is_empty() {
            let message = "a restore fetches files by name, so a backup cannot be checked against a stream of segments";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if !candidates.is_empty() {
            wal.format.dialect.ensure_released("tell whether a backup can be restored")?;
        }
        let home = candidates.first().and_then(|it| WalHome::of(it.listed));
        let archive = Archive::new(wal, self.takes_partial, candidates.iter().map(|it| it.listed))
            .through(home.as_ref())?;
        let mut findings = Findings::default();
        findings.problem_if(archive.home.lost_archive_info.clone());
        let inventory = times::inventory_with_times(wal)?;
        let opened = || candidates.iter().filter_map(|candidate| candidate.opened.as_ref().ok());
        let mut restores = Restores::new(&archive, &inventory, scan, self.target_time, opened());
        let backups = self.judge(candidates, &mut restores, &mut findings)?;
        let start = opened().filter(|it| it.listed().is_finished()).map(Backup::start_lsn).min();
        let range = start.map_or(scan.plan.start, Lsn::get)..scan.plan.end;
        let (outcome, reach) = if start.is_some() || self.backup.is_some() {
            findings.warnings.extend(mixed_compression(wal, &archive, range.start));
            let (outcome, reach) = restores.into_outcome();
            (outcome, if let [only] = &backups[..] { only.reach } else { reach })
        } else {
            self.check_archive(&archive, scan, &mut findings)?
        };
        for difference in copies::differences(wal, &archive, &range)? {
            findings.problem(difference);
        }
        fail_at_machine_fault(
            findings.problems.iter().map(Problem::error).chain(&findings.warnings),
        )?;
        findings.problems.sort_by_key(|problem| problem.error.lsn().unwrap_or(Lsn(u64::MAX)));
        let commit_times = reach.first_commit.zip(reach.last_commit);
        let end = outcome.range().filter(|_| outcome.end() == End::Wal && candidates.is_empty());
        let (held_by, warnings) =
            end.and_then(|range| holders::find(wal, range.end)).unwrap_or_default();
        findings.warnings.extend(warnings);
        Ok(Verdict { outcome, inventory, findings, backups, commit_times, held_by })
    }

    /// Returns a verdict for each candidate, in the order given. Also adds to `findings` the
    /// problems that fail the whole verification, which are those of the newest backup and of any
    /// other that its tool lists as usable.
    fn judge(
        &self,
        candidates: &[Candidate<'_>],
        restores: &mut Restores<'_, '_>,
        findings: &mut Findings,
    ) -> Result<Vec<BackupVerdict>> {
        let mut order = Vec::from_iter(candidates.iter().enumerate());
        order.sort_by_key(|(_, candidate)| candidate.opened.as_ref().map(Backup::start_lsn).ok());
        let mut verdicts = std::collections::BTreeMap::new();
        for (index, &Candidate { listed, opened, is_newest }) in order {
            let mut verdict = match opened {
                Ok(backup) => restores.check(backup, is_newest)?,
                Err(error) if error.is_machine_fault() => return Err(error.clone()),
                Err(error) => BackupVerdict::unknown(listed, error.clone()),
            };
            if is_newest && verdict.restorable.is_some() {
                verdict.findings.problem_if(self.staleness(&verdict.reach));
            }
            if verdict.is_restorable().is_some()
                && (is_newest || matches!(listed.state, State::Usable))
            {
                verdict.problems().iter().for_each(|problem| findings.add(problem.clone()));
            }
            if is_newest {
                findings.warnings.extend(verdict.findings.warnings.iter().cloned());
            }
            verdicts.insert(index, verdict);
        }
        Ok(verdicts.into_values().collect())
    }

    fn check_archive(
        &self,
        archive: &Archive<'_>,
        scan: Scan<'_>,
        findings: &mut Findings,
    ) -> Result<(Outcome, Reach)> {
        let (wal, mut milestones) = (archive.wal, Milestones::new());
        let outcome = scan.keep_going(true).run(wal, &mut milestones)?;
        let range = scan.plan.start..scan.plan.end;
        ArchiveCheck { wal, archive, range, outcome: &outcome, milestones: &milestones, findings }
            .run();
        let reach = milestones.total();
        findings.problem_if(self.staleness(&reach));
        if let Some(time) = self.target_time
            && !wal.recovery_target_at(time)?.is_reached()
        {
            findings.problem(archive::time_not_reached());
        }
        Ok((outcome, reach))
    }

    /// An error if `max_age` is set and the WAL's last timestamp is not known to be within it.
    fn staleness(&self, reach: &Reach) -> Option<Error> {
        let max_age = self.max_age?;
        let stale = |message: String| Some(Error::new(ErrorKind::Stale, message));
        let Some(latest) = reach.last_time() else {
            return stale("the WAL has no commit or checkpoint from which to tell its age".into());
        };
        let written = Duration::from_micros(latest.unix_micros().try_into().unwrap_or(0));
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        if written > now + MAX_CLOCK_SKEW {
            stale(format!(
                "the last commit or checkpoint is {} s ahead of this machine's clock, so its age is unknown; one of the two clocks is wrong",
                (written - now).as_secs()
            ))
        } else if now.saturating_sub(written) > max_age {
            stale(format!(
                "the last commit or checkpoint is {} s old, and {} s are allowed: archiving has stopped, or the server is idle",
                (now - written).as_secs(),
                max_age.as_secs_f64()
            ))
        } else {
            None
        }
    }
}

/// A backup that is to be judged.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'b> {
    pub(crate) listed: &'b ListedBackup,
    pub(crate) opened: &'b Result<Backup>,
    /// Whether this is the newest backup of its stanza, server or directory. Only the newest has to
    /// be restorable up to the end of the archive.
    pub(crate) is_newest: bool,
}

/// Warns if the archived segments have different compression suffixes. pgBackRest and barman-cloud
/// fetch any mix, but a custom `restore_command` may not.
fn mixed_compression(wal: &WalSet, archive: &Archive<'_>, from: u64) -> Option<Error> {
    let is_odd = |segment: &&crate::source::set::Segment| {
        let file = &segment.file;
        segment.end > from
            && file.home == Home::Archive
            && file.offset.is_none()
            && !file.name.is_partial
            && file.name.compression != archive.compression
            && file.label.parent() == Some(crate::store::name::archive_directory(&file.label))
    };
    let message =
        "this segment's name has another suffix than most; restore_command has to try both";
    let odd = wal.segments().iter().find(is_odd)?;
    Some(Error::new(ErrorKind::Misnamed, message).in_file(&odd.file.label))
}
