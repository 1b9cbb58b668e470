//! The checks of an archive or a data directory that need no backup.

use std::collections::BTreeSet;
use std::ops::Range;

use super::fetch::{Archive, Miss};
use super::milestones::{Marker, Milestone, Milestones};
use super::verdict::Findings;
use crate::backup::RecoveryOrigin;
use crate::error::{Error, ErrorKind, Remedy};
use crate::pgdata::timeline::TimelineHistory;
use crate::read::outcome::Outcome;
use crate::read::walker::pending::ENDS_IN_MID_SEGMENT;
use crate::source::find::choose::history_file;
use crate::source::find::upload::happens_soon;
use crate::source::inventory::{Branch, File, Reason};
use crate::source::set::{FileStatus, WalSet};
use crate::store::file::{Home, modified_at};
use crate::store::name::{Role, history_name};
use crate::types::{Lsn, Timeline};

pub(super) struct ArchiveCheck<'a, 'w> {
    pub(super) wal: &'a WalSet,
    pub(super) archive: &'a Archive<'w>,
    pub(super) range: Range<u64>,
    pub(super) outcome: &'a Outcome,
    pub(super) milestones: &'a Milestones,
    pub(super) findings: &'a mut Findings,
}

impl ArchiveCheck<'_, '_> {
    pub(super) fn run(mut self) {
        self.findings.problems.extend(self.outcome.problems.iter().cloned());
        self.classify_warnings();
        self.check_names();
        self.check_wal_level();
        let is_archive =
            self.wal.segments().iter().any(|segment| segment.file.home == Home::Archive);
        if is_archive && self.range.end == u64::MAX {
            self.check_histories();
            self.check_newest_backup();
        }
        if self.range == (0..u64::MAX) && self.wal.asked_timeline.is_none() {
            self.check_data_directory();
        }
    }

    /// Sorts the scan's warnings into problems and warnings. Other commands only warn about faults
    /// that lose no record, but some of those faults would stop a restore.
    fn classify_warnings(&mut self) {
        let wal = self.wal;
        let is_unreadable = |file: &&File| file.left_out == Some(Reason::Unreadable);
        let unreadable = Vec::from_iter(wal.inventory.files.iter().filter(is_unreadable));
        // If the WAL ends partway through the last segment, the rest has been lost in two cases:
        // the file is known to be finished, as an archived segment is, or it is entirely blank and
        // may be finished.
        let unfilled = self.outcome.tail.filter(|&reached| wal.segment_at(reached).is_some());
        let is_lost = unfilled.is_some_and(|reached| match wal.status_at(reached) {
            FileStatus::Finished => true,
            FileStatus::Unknown => reached == wal.format.segment_start(reached),
            FileStatus::Stopped | FileStatus::Growing => false,
        });
        for warning in &self.outcome.warnings {
            let stops_a_restore = match warning.kind() {
                ErrorKind::Truncated
                | ErrorKind::Oversized
                | ErrorKind::Timeline
                | ErrorKind::Gap => true,
                ErrorKind::EarlyEnd => {
                    is_lost
                        || self.outcome.shortfall.as_ref().is_some_and(|it| it.is_same_as(warning))
                }
                ErrorKind::LeftOut => {
                    unreadable.iter().any(|file| Some(file.path()) == warning.path())
                }
                _ => false,
            };
            self.findings.problem_or_warning(stops_a_restore, warning.clone());
        }
        let mut kinds = self.outcome.warnings.iter().map(Error::kind);
        let is_reported = kinds.any(|it| matches!(it, ErrorKind::EarlyEnd | ErrorKind::Truncated));
        if let (Some(reached), Some(range), false) = (unfilled, self.outcome.range(), is_reported)
            && wal.status_at(reached) == FileStatus::Unknown
        {
            let warning = Error::new(ErrorKind::EarlyEnd, ENDS_IN_MID_SEGMENT).at(range.end.0);
            self.findings.warnings.push(warning.in_file(&wal.file_at(reached)));
        }
    }

    fn check_names(&mut self) {
        let in_range = |file: &&File| file.holds_wal() && file.overlaps(&self.range);
        let files = || self.wal.own_files().filter(in_range);
        let fetchable = files().filter(|file| self.archive.miss(file).is_none());
        let fetchable = BTreeSet::from_iter(fetchable.map(|file| file.segment));
        let is_renamed_soon = |file: &File| {
            let is_gone = || !file.path().exists();
            file.stored.container.is_on_disk()
                && happens_soon(modified_at(file.path()), self.wal.patience, is_gone)
        };
        let mut first_elsewhere = None;
        for file in files().filter(|file| {
            file.left_out.is_none() && !file.was_named && !fetchable.contains(&file.segment)
        }) {
            let Some((miss, range)) = self.archive.miss(file).zip(file.range()) else { continue };
            let is_newest = Some(range.end) >= self.wal.end_lsn();
            let is_full = self.outcome.tail.is_none_or(|tail| tail >= range.end.0);
            match miss {
                Miss::Directory => first_elsewhere = first_elsewhere.or(Some(file)),
                // pg_receivewal is still writing the `.partial` file, or is about to rename it.
                Miss::Partial if is_newest && (!is_full || is_renamed_soon(file)) => {}
                Miss::Partial if is_newest => self.findings.warnings.push(misnamed(file, miss)),
                Miss::Partial | Miss::Name => self.findings.problem(misnamed(file, miss)),
            }
        }
        self.findings.warnings.extend(first_elsewhere.map(|file| misnamed(file, Miss::Directory)));
    }

    fn check_wal_level(&mut self) {
        for &Milestone { lsn, ref event, .. } in &self.milestones.list {
            // Report this only for archived WAL: `wal_level = minimal` is enough for a server's own
            // crash recovery.
            if *event == Marker::MinimalWalLevel
                && self.wal.segment_near(lsn.0).is_none_or(|it| it.file.home == Home::Archive)
            {
                self.findings.problem(minimal_wal_level(lsn).in_file(&self.wal.file_at(lsn.0)));
            }
        }
    }

    fn history_file(&self, timeline: Timeline) -> Option<&File> {
        history_file(&self.wal.inventory.files, self.wal.inventory.index_read(), timeline)
    }

    /// Checks for missing or unreadable history files. The server finds the newest timeline by
    /// asking for each timeline's history file in turn, and stops at the first that is missing.
    fn check_histories(&mut self) {
        const MAX_REPORTED: usize = 10;
        let Some(cluster) = self.wal.inventory.cluster_read() else { return };
        let timelines = &cluster.timelines;
        let reaches_range = |branch: &&Branch| {
            branch.stretches.last().is_some_and(|last| last.range.end.0 > self.range.start)
        };
        let (Some(oldest), Some(newest)) = (timelines.iter().find(reaches_range), timelines.last())
        else {
            return;
        };
        let newest_id = self.wal.asked_timeline.unwrap_or(newest.timeline);
        let needed = (oldest.timeline.0..newest_id.0).map(|id| Timeline(id + 1));
        let needed = needed.filter(|&it| self.wal.asked_timeline.is_none_or(|asked| asked == it));
        let faults = needed.filter_map(|timeline| self.history_fault(timeline, newest_id));
        for fault in Vec::from_iter(faults.take(MAX_REPORTED)) {
            self.findings.problem(fault);
        }
        if newest.stretches.is_empty() && self.wal.asked_timeline.is_none() {
            self.check_empty_timeline(newest, timelines);
        }
    }

    /// What keeps a restore to the timeline `newest` from reading the history file of `timeline`.
    fn history_fault(&self, timeline: Timeline, newest: Timeline) -> Option<Error> {
        let Some(file) = self.history_file(timeline) else {
            let name = history_name(timeline);
            let is_reported = self.wal.warnings.iter().any(|it| it.message().starts_with(&name));
            let path = self.wal.file_at(0).with_file_name(name);
            return (!is_reported).then(|| missing_history(timeline, newest).in_file(&path));
        };
        match self.archive.miss(file).filter(|&miss| miss != Miss::Directory) {
            Some(miss) => Some(misnamed(file, miss)),
            None => TimelineHistory::read_as_the_server(&file.stored, timeline, self.wal.mode)
                .and_then(|_| TimelineHistory::read(&file.stored, timeline, self.wal.mode))
                .err(),
        }
    }

    /// Reports a newest timeline that has a history file but no segments. That is normal right
    /// after a promotion, so it is only a warning, unless the parent timeline has segments after
    /// the segment that contains the switch point.
    fn check_empty_timeline(&mut self, newest: &Branch, timelines: &[Branch]) {
        let Some(file) = self.history_file(newest.timeline) else { return };
        let parent_went_on = newest.fork.is_some_and(|(parent, fork)| {
            let parent = timelines.iter().find(|branch| branch.timeline == parent);
            let end = parent.and_then(|parent| Some(parent.stretches.last()?.range.end));
            let format = &self.wal.format;
            end > Some(Lsn(format.segment_start(fork.0).saturating_add(format.segment_len())))
        });
        let message = format!(
            "timeline {} has this history file but no segments, and a restore would still follow that timeline{}",
            newest.timeline,
            if parent_went_on { "; a backup from after its fork will not restore" } else { "" }
        );
        let error = Error::new(ErrorKind::Timeline, message).in_file(file.path());
        self.findings.problem_or_warning(parent_went_on, error);
    }

    /// Checks the newest backup's label against the WAL. Older backups are not checked, since their
    /// WAL is expected to have been removed.
    fn check_newest_backup(&mut self) {
        let inventory = &self.wal.inventory;
        let Some(cluster) = inventory.cluster_read() else { return };
        let is_ours = |lsn: Lsn| inventory.clusters.len() == 1 || cluster.span.contains(&lsn.0);
        let Some(label) = inventory.backups.iter().rfind(|it| is_ours(it.start)) else { return };
        let is_archived = |file: &File| {
            file.path() == label.path()
                && file.stored.name.role == Role::BackupLabel
                && file.stored.home == Home::Archive
        };
        if self.range.start > label.start.0 || !inventory.files.iter().any(is_archived) {
            return;
        }
        let history = &self.wal.history;
        let at_label =
            |kind, message| Error::new(kind, message).at(label.start.0).in_file(label.path());
        if history.is_exact
            && self.wal.asked_timeline.is_none()
            && history.at(label.checkpoint.0) != label.timeline
        {
            let message = format!(
                "the newest backup, on timeline {}, is no ancestor of timeline {}, which a restore would follow",
                label.timeline,
                history.at(u64::MAX)
            );
            self.findings.problem(at_label(ErrorKind::Timeline, message));
        } else if label.start < self.wal.start_lsn() {
            let message = format!(
                "the newest backup starts before the oldest WAL here, which begins at {}",
                self.wal.start_lsn()
            );
            self.findings.warnings.push(at_label(ErrorKind::BadBackup, message));
        }
    }

    /// Checks that a data directory has the WAL that its server needs to start, such as the
    /// checkpoint that `pg_control` or `backup_label` names.
    fn check_data_directory(&mut self) {
        let Some(directory) = &self.wal.data_directory else { return };
        let origin =
            match self.wal.redo_lsn().and_then(|_| RecoveryOrigin::of_data_directory(directory)) {
                Ok(origin) => origin,
                Err(error) => return self.findings.problem(error),
            };
        let (kind, source) = match directory.label {
            Some(_) => (ErrorKind::BadBackup, "backup_label"),
            None => (ErrorKind::BadControlFile, "pg_control"),
        };
        let read = self.outcome.range().unwrap_or_default();
        let backup_end = Marker::BackupEnd { start: origin.redo };
        let has_ended = self.milestones.list.iter().any(|it| it.event == backup_end);
        let (lsn, what) = if !self.milestones.has_checkpoint_at(origin.checkpoint) {
            (origin.checkpoint, "the checkpoint")
        } else if origin.redo < self.wal.start_lsn() {
            (origin.redo, "the redo point")
        } else if let Some(end) = origin.end.filter(|&end| end > read.end) {
            (end, "the minimum recovery point")
        } else if origin.needs_end_record && !has_ended {
            (read.end, "the end of the backup")
        } else {
            return;
        };
        if !directory.has_moved_on() {
            let message = format!(
                "the WAL lacks {what} that {source} requires, so the server could not start from this data directory"
            );
            self.findings.problem(self.wal.error_at(lsn.0, kind, message));
        }
    }
}

pub(super) fn misnamed(file: &File, miss: Miss) -> Error {
    let name = match (file.segment, file.timeline()) {
        (Some(segment), _) => segment.to_string(),
        (None, timeline) => history_name(timeline.unwrap_or_default()),
    };
    let message = match miss {
        Miss::Partial => format!("a restore asks for {name}, which is here only as .partial"),
        Miss::Name => format!("a restore asks for {name}, which is here only under this name"),
        Miss::Directory => format!(
            "a restore asks for {name}, which is here only in another directory than most segments; if restore_command looks there too, give that directory as a path of its own"
        ),
    };
    let remedy = matches!(miss, Miss::Partial).then_some(Remedy::Partial);
    let error = Error::new(ErrorKind::Misnamed, message).in_file(file.path()).with_remedy(remedy);
    match file.range() {
        Some(range) => error.at(range.start.0),
        None => error,
    }
}

pub(super) fn missing_history(missing: Timeline, newest: Timeline) -> Error {
    let message = format!(
        "{} is missing, so a restore from before that timeline never finds timeline {newest}",
        history_name(missing)
    );
    Error::new(ErrorKind::Timeline, message)
}

pub(super) fn time_not_reached() -> Error {
    let message =
        "no transaction ends after the time asked for, so a restore to that time would fail";
    Error::new(ErrorKind::EarlyEnd, message)
}

pub(super) fn minimal_wal_level(lsn: Lsn) -> Error {
    let message = "the server was started with wal_level = minimal here, and no restore can replay past that point; take a new backup";
    Error::new(ErrorKind::MinimalWalLevel, message).at(lsn.0)
}
