//! Follows the restore of a backup as the server would, and says where it stops and why.

use std::iter::zip;
use std::sync::Arc;

use super::archive::{misnamed, missing_history, time_not_reached};
use super::fetch::{Archive, Restore};
use super::milestones::{Marker, Milestones, Reach, Target};
use super::replayed::{Replayed, Stop};
use super::verdict::{BackupVerdict, Findings, Restorable};
use crate::backup::{Backup, RecoveryOrigin, Tool};
use crate::error::{Error, ErrorKind, Remedy, Result};
use crate::read::outcome::{End, Outcome};
use crate::read::scan::Scan;
use crate::source::find::choose::is_on;
use crate::source::find::header::Place;
use crate::source::inventory::{File, Inventory, Reason};
use crate::source::set::{FileStatus, WalSet};
use crate::store::file::Home;
use crate::store::name::{SegmentName, history_name};
use crate::types::{Lsn, Timeline};

/// Simulates the restores of several backups through the same WAL. If a restore would fetch only
/// the trailing segments of a restore already simulated, that scan is reused. So the backups should
/// be checked oldest first.
pub(super) struct Restores<'a, 'w> {
    archive: &'a Archive<'w>,
    inventory: &'a Inventory,
    scan: Scan<'a>,
    target: Target,
    marks: Arc<[Lsn]>,
    scans: Vec<Scanned>,
}

/// The WAL that one restore fetches, and what was found in it.
struct Scanned {
    restore: Restore,
    outcome: Outcome,
    milestones: Milestones,
}

impl Scanned {
    /// Whether this scan can be reused for `restore`, which starts at `redo`: it can if `restore`
    /// follows the same timeline and fetches this scan's trailing segments. If so, returns the
    /// index of the milestone at `redo`.
    fn joined_at(&self, restore: &Restore, redo: Lsn) -> Option<usize> {
        let (ours, theirs) = (self.restore.wal.segments(), restore.wal.segments());
        let tail = ours.get(ours.len().checked_sub(theirs.len())?..)?;
        let is_same = self.restore.target == restore.target
            && !theirs.is_empty()
            && zip(tail, theirs).all(|(a, b)| a.file.label.as_os_str() == b.file.label.as_os_str());
        let mut milestones = self.milestones.list.iter();
        milestones.position(|it| is_same && it.lsn == redo && it.event == Marker::Mark)
    }
}

impl<'a, 'w> Restores<'a, 'w> {
    /// Prepares to check these backups. The recovery target is the end LSN of the range of `scan`,
    /// and `time`, if given, is `recovery_target_time`.
    pub(super) fn new<'b>(
        archive: &'a Archive<'w>,
        inventory: &'a Inventory,
        scan: Scan<'a>,
        time: Option<crate::types::Timestamp>,
        backups: impl Iterator<Item = &'b Backup>,
    ) -> Self {
        let mut marks =
            Vec::from_iter(backups.flat_map(|it| [Some(it.origin.redo), it.origin.end]).flatten());
        marks.sort_unstable();
        let target = Target { lsn: Lsn(scan.plan.end), time };
        Self { archive, inventory, scan, target, marks: marks.into(), scans: Vec::new() }
    }

    /// Simulates the restore of one backup. Unless `is_newest`, missing segments after the backup's
    /// consistent point are not a problem, since retention removes the WAL between older backups.
    pub(super) fn check(&mut self, backup: &Backup, is_newest: bool) -> Result<BackupVerdict> {
        let (wal, archive, inventory) = (self.archive.wal, self.archive, self.inventory);
        let findings = Findings { warnings: backup.warnings.clone(), ..Findings::default() };
        let mut check = RestoreCheck { wal, archive, inventory, backup, is_newest, findings };
        let planned = match check.refusal_of_backup() {
            Some(refusal) => Err(refusal),
            None => {
                archive.restore(backup).and_then(|restore| Ok((self.origin_of(backup)?, restore)))
            }
        };
        let (origin, restore) = match planned {
            Ok(planned) => planned,
            Err(error) if error.is_machine_fault() || error.kind() == ErrorKind::Limit => {
                return Err(error);
            }
            Err(error) => {
                check.findings.problem(error);
                return Ok(BackupVerdict::new(backup, check.findings));
            }
        };
        let shared =
            self.scans.iter().rev().find_map(|it| Some((it, it.joined_at(&restore, origin.redo)?)));
        if let Some((scanned, index)) = shared {
            let replayed =
                Replayed::of(backup, &origin, &restore, &scanned.milestones, Some(index));
            return Ok(check.judge(&restore, &scanned.outcome, replayed, self.target));
        }
        let marks = if origin.end == backup.origin.end {
            Arc::clone(&self.marks)
        } else {
            origin.end.into_iter().collect()
        };
        let mut milestones = Milestones::until(self.target, marks);
        let scan = self.scan.range(origin.redo..).stop_as_a_restore();
        let outcome = scan.run(&restore.wal, &mut milestones)?;
        let replayed = Replayed::of(backup, &origin, &restore, &milestones, None);
        let verdict = check.judge(&restore, &outcome, replayed, self.target);
        self.scans.push(Scanned { restore, outcome, milestones });
        Ok(verdict)
    }

    /// Where the backup's recovery starts, and where it becomes consistent. A copy of a running
    /// primary with no `backup_label` first does crash recovery from its own `pg_wal`, and is
    /// consistent only at the end of that WAL.
    fn origin_of(&self, backup: &Backup) -> Result<RecoveryOrigin> {
        let origin = backup.origin.clone();
        if !origin.starts_in_pg_wal {
            return Ok(origin);
        }
        let scan = Scan::new().threads(self.scan.threads).range(origin.redo..).stop_as_a_restore();
        let read = scan.run(&self.archive.own_wal(backup), &mut ())?.range();
        let Some(read) = read.filter(|read| read.contains(&origin.checkpoint)) else {
            let message = "a copy with no backup_label reads its checkpoint from its own pg_wal, not from the archive, and it is not there";
            return Err(Error::new(ErrorKind::BadBackup, message)
                .at(origin.checkpoint.0)
                .in_file(&backup.listed().path));
        };
        Ok(RecoveryOrigin { end: Some(read.end), ..origin })
    }

    /// Whether any check got as far as scanning WAL, rather than rejecting its backup beforehand.
    pub(super) fn has_scanned(&self) -> bool {
        !self.scans.is_empty()
    }

    /// The combined outcome of all the scans, with the end LSN and the timestamps of their records.
    pub(super) fn into_outcome(self) -> (Outcome, Reach) {
        let mut total = (Outcome::empty(self.archive.wal.format), Reach::default());
        for (index, Scanned { outcome, milestones, .. }) in self.scans.into_iter().enumerate() {
            if index == 0 || outcome.records > 0 {
                total = (outcome.preceded_by(&total.0), total.1.then(milestones.total()));
            }
        }
        total
    }
}

/// The check of one backup.
struct RestoreCheck<'a, 'w> {
    wal: &'a WalSet,
    archive: &'a Archive<'w>,
    inventory: &'a Inventory,
    backup: &'a Backup,
    is_newest: bool,
    findings: Findings,
}

impl RestoreCheck<'_, '_> {
    fn judge(
        mut self,
        restore: &Restore,
        outcome: &Outcome,
        mut replayed: Replayed,
        target: Target,
    ) -> BackupVerdict {
        self.findings.warnings.extend(restore.warnings.iter().cloned());
        if let Some(error) = self.first_header_flaw(restore) {
            (replayed.reach, replayed.consistent, replayed.stop) =
                (Reach::default(), None, Stop::Refusal(error));
        }
        match &replayed.stop {
            Stop::Refusal(error) => self.findings.problem(error.clone()),
            Stop::Target(_) => {}
            Stop::EndOfWal if outcome.end() == End::Damage => {
                self.findings.problems.extend(outcome.problems.iter().cloned())
            }
            Stop::EndOfWal => self.check_end(restore, outcome, &replayed, target),
        }
        let end = replayed.reach.end.unwrap_or(self.backup.origin.redo);
        self.check_branch(restore, &replayed, end);
        if replayed.consistent.is_none() && self.findings.problems.is_empty() {
            let message = match (&replayed.stop, replayed.reach.end) {
                (Stop::Target(_), _) => "the requested end comes before the end of the backup",
                (_, None) => "the WAL that the backup starts with is missing",
                _ => "the WAL ends before the backup does",
            };
            let error = Error::new(ErrorKind::BadBackup, message).at(end.0);
            self.findings.problem(error.in_file(&self.name_asked_for(restore, end.0)));
        }
        let time = replayed.reach.last_commit.or(replayed.reach.last_time());
        let restorable = replayed.consistent.zip(time).map(|(consistent, time)| Restorable {
            lsn: end,
            time,
            timeline: replayed.timeline,
            consistent_lsn: consistent.lsn,
            target_times: replayed.target_times(self.backup, target),
        });
        if restorable.is_some() {
            self.findings.warnings.extend(replayed.needs.warnings(&self.backup.listed().path));
        }
        BackupVerdict {
            restorable,
            needs: replayed.needs,
            reach: replayed.reach,
            ..BackupVerdict::new(self.backup, self.findings)
        }
    }

    fn refusal_of_backup(&self) -> Option<Error> {
        let is_pgbackrests = self.backup.listed().tool() == Tool::PgBackRest;
        let lost_info = self.archive.home.lost_backup_info.as_ref().filter(|_| is_pgbackrests);
        if let Some(flaw) = self.backup.flaws.first().or(lost_info) {
            return Some(flaw.clone());
        }
        let (ours, theirs) =
            self.backup.system_id().zip(self.wal.format.system_id()).filter(|(a, b)| a != b)?;
        let message = format!(
            "the backup is of the cluster with system id {ours}, but the WAL is of system id {theirs}"
        );
        Some(Error::new(ErrorKind::ForeignCluster, message).in_file(&self.backup.listed().path))
    }

    /// The error in the first page header of the restore's first segment, if any. The server
    /// validates that header even if the redo point is later in the segment.
    fn first_header_flaw(&self, restore: &Restore) -> Option<Error> {
        let first = restore.wal.segments().first()?;
        match Place::of_file(&first.file, self.wal.mode) {
            Ok(place) if place.format == self.wal.format && place.start == first.start => None,
            Ok(_) => Some(
                Error::new(ErrorKind::BadPage, "the file holds the wrong segment")
                    .in_file(&first.file.label),
            ),
            Err(error) => Some(error),
        }
    }

    /// Reports a replay that stays on the old timeline past a timeline switch point. That happens
    /// when a segment of the new timeline is missing, because the server then fetches the old
    /// timeline's segment.
    fn check_branch(&mut self, restore: &Restore, replayed: &Replayed, end: Lsn) {
        let fork = restore.history.span(replayed.timeline).end;
        if end.0 > fork {
            let next = restore.history.at(fork);
            let message = format!(
                "timeline {next} forks here, but a restore that follows it would replay timeline {} on to {end}; if timeline {next} was created by mistake, remove {}",
                replayed.timeline,
                history_name(next)
            );
            let error = Error::new(ErrorKind::Timeline, message).at(fork);
            self.findings.problem(error.in_file(&self.name_asked_for(restore, fork)));
        }
    }

    /// The path of the first file that the server would ask for to read this position.
    fn name_asked_for(&self, restore: &Restore, position: u64) -> std::path::PathBuf {
        let format = &self.wal.format;
        let start = format.segment_start(position);
        let timeline = restore.history.at(start.saturating_add(format.segment_len() - 1));
        let name = SegmentName::at(timeline, start, format.segment_size());
        self.wal.file_at(position).with_file_name(name.to_string())
    }

    /// Checks a replay that ran out of WAL without meeting damage. Ending there is correct only if
    /// the archive holds no later WAL.
    fn check_end(
        &mut self,
        restore: &Restore,
        outcome: &Outcome,
        replayed: &Replayed,
        Target { lsn: target, time }: Target,
    ) {
        let end = replayed.reach.end.unwrap_or(self.backup.origin.redo);
        if end >= target {
            return;
        }
        let reached = outcome.tail.unwrap_or(end.0);
        let problem = self
            .withheld_segment(restore, reached)
            .or_else(|| unfilled_segment(restore, reached))
            .or_else(|| self.later_segment(restore, reached));
        // Retention removes the WAL between older backups. That only limits how far such a backup
        // can be rolled forward, so it is not a problem once the backup is consistent.
        let is_removed = problem.as_ref().is_some_and(|it| it.kind() == ErrorKind::Gap)
            && restore.wal.segment_at(reached).is_none();
        if is_removed && !self.is_newest && replayed.consistent.is_some() {
            return;
        }
        let problem = problem
            .or_else(|| self.newer_timeline(restore))
            .or_else(|| self.later_cluster(reached));
        let is_short = target.0 != u64::MAX
            && end.0 + (self.wal.format.header_len_before(end.0) as u64) < target.0;
        if let Some(problem) = problem {
            self.findings.problem(problem);
        } else if is_short {
            let message = format!("the WAL ends before {target}, the requested end");
            self.findings.problem(Error::new(ErrorKind::EarlyEnd, message).at(end.0));
        } else if time.is_some() {
            self.findings.problem(time_not_reached());
        } else if target.0 == u64::MAX {
            self.findings.problem_if(self.later_commits(replayed));
        }
        let mut left_out = self.wal.inventory.warnings(reached..u64::MAX);
        left_out.retain(|it| it.kind() == ErrorKind::NotWal || self.is_abandoned_upload(it));
        self.findings.warnings.extend(left_out);
    }

    fn is_abandoned_upload(&self, warning: &Error) -> bool {
        self.wal.own_files().any(|file| {
            file.left_out == Some(Reason::AbandonedUpload) && Some(file.path()) == warning.path()
        })
    }

    fn later_segment(&self, restore: &Restore, reached: u64) -> Option<Error> {
        let from = match restore.wal.segment_at(reached) {
            Some(segment) => segment.end,
            None => self.wal.format.segment_start(reached),
        };
        let is_later = |file: &&File| {
            (file.holds_wal() || file.left_out == Some(Reason::Unreadable))
                && file.range().is_some_and(|range| range.start.0 >= from)
                && is_on(file, &restore.history)
        };
        let next = self.wal.own_files().filter(is_later).min_by_key(|file| {
            (file.range().map(|it| it.start), std::cmp::Reverse(file.timeline()))
        })?;
        let start = next.range()?.start;
        // A Barman server that streams always has the segment that is being written, and its
        // restore ends just before that.
        if start.0 == from && next.stored.name.is_partial && self.archive.awaits_barman(next) {
            return None;
        }
        Some(match self.archive.miss(next) {
            Some(miss) if start.0 <= reached => misnamed(next, miss),
            _ if restore.wal.segment_at(reached).is_some() => {
                let message = format!("the segment stops here; the next WAL is at {start}");
                restore.wal.error_at(reached, ErrorKind::Gap, message)
            }
            _ => {
                let message =
                    format!("the segment is missing; the next WAL is in {}", next.path().display());
                Error::new(ErrorKind::Gap, message)
                    .at(from.max(self.backup.origin.redo.0))
                    .in_file(&self.name_asked_for(restore, from))
            }
        })
    }

    fn newer_timeline(&self, restore: &Restore) -> Option<Error> {
        let newest = self.inventory.cluster_read()?.timelines.last()?.timeline;
        if self.wal.asked_timeline.is_some() || newest <= restore.target {
            return None;
        }
        let missing = Timeline(restore.target.0 + 1);
        let is_its_history = |it: &&File| it.segment.is_none() && it.timeline() == Some(missing);
        let file = self.inventory.files.iter().find(is_its_history);
        let path = self.wal.file_at(0).with_file_name(history_name(missing));
        let cause = file.and_then(|file| match self.archive.miss(file) {
            Some(miss) => Some(misnamed(file, miss)),
            None => self.archive.home.withholds(file.path()).cloned(),
        });
        Some(cause.unwrap_or_else(|| missing_history(missing, newest).in_file(&path)))
    }

    /// Reports a segment that has the WAL at `position`, but that the backup tool would not hand to
    /// the server.
    fn withheld_segment(&self, restore: &Restore, position: u64) -> Option<Error> {
        let is_needed = |file: &&File| {
            file.overlaps(&(position..position.saturating_add(1))) && is_on(file, &restore.history)
        };
        let mut needed = self.wal.own_files().filter(is_needed);
        needed.find_map(|file| self.archive.home.withholds(file.path())).cloned()
    }

    /// Looks for archived WAL of another cluster that goes on past `reached`. If it is of another
    /// major version, as after pg_upgrade, or in another directory, this only adds a warning.
    /// Otherwise two clusters have been mixed up in one archive, and the error is returned.
    fn later_cluster(&mut self, reached: u64) -> Option<Error> {
        let is_later = |file: &&File| {
            file.stored.home == Home::Archive
                && file.left_out == Some(Reason::OtherCluster)
                && file.range().is_some_and(|it| it.end.0 > reached)
        };
        let file = self.inventory.files.iter().find(is_later)?;
        let other = &self.inventory.clusters[file.cluster?];
        // pgBackRest and Barman keep each cluster's WAL in a directory of its own, so another
        // cluster in another directory is normal and needs no warning.
        if self.backup.listed().server().is_some() && !self.archive.is_in_place(file) {
            return None;
        }
        let message = format!(
            "a restore of this backup cannot go on into the WAL of another cluster, {other}"
        );
        let error = Error::new(ErrorKind::ForeignCluster, message).in_file(file.path());
        if other.version() != Some(self.wal.format.version()) || !self.archive.is_in_place(file) {
            self.findings.warnings.push(error);
            return None;
        }
        Some(error)
    }

    /// Reports another timeline with later commits than the restore reaches. That happens when a
    /// promoted test restore creates a newer timeline while production stays on the old timeline.
    fn later_commits(&self, replayed: &Replayed) -> Option<Error> {
        let cluster =
            self.inventory.cluster_read().filter(|_| self.wal.asked_timeline.is_none())?;
        let others = cluster.timelines.iter().filter(|branch| branch.timeline != replayed.timeline);
        let ends = others.filter_map(|branch| {
            let last = branch.stretches.last()?;
            Some((*last.commit_times.as_ref()?.end(), branch.timeline, last.range.end))
        });
        let (_, timeline, end) =
            ends.max().filter(|(time, ..)| Some(*time) > replayed.reach.last_time())?;
        let message = format!(
            "a restore would end on timeline {}, but timeline {timeline} has later commits, up to {end}; to restore those, set recovery_target_timeline = {timeline}",
            replayed.timeline
        );
        Some(Error::new(ErrorKind::Timeline, message).with_remedy(Remedy::Timeline(timeline)))
    }
}

/// Reports WAL that ends within an archived segment. Archived segments are always full, so the
/// rest of the segment has been lost.
fn unfilled_segment(restore: &Restore, position: u64) -> Option<Error> {
    let segment = restore.wal.segment_at(position)?;
    if !matches!(restore.wal.status_at(position), FileStatus::Finished | FileStatus::Unknown) {
        return None;
    }
    let message = if position == segment.start {
        "the segment holds no WAL, so a restore ends here"
    } else {
        "the WAL ends in mid-segment, though the server archives only full segments; the rest of this segment is lost, so a restore ends here"
    };
    Some(Error::new(ErrorKind::EarlyEnd, message).at(position).in_file(&segment.file.label))
}
