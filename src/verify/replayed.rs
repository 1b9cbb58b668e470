//! Simulates a restore's replay by applying the server's redo checks to the milestones: the records
//! that affect a recovery, such as checkpoints, timeline switches and the end of the backup.

use super::archive::minimal_wal_level;
use super::fetch::Restore;
use super::milestones::{Marker, Milestone, Milestones, Reach, Target};
use super::needs::RestoreNeeds;
use crate::backup::{Backup, RecoveryOrigin};
use crate::error::{Error, ErrorKind};
use crate::types::{Lsn, Timeline, Timestamp};

/// The state that the server would be in when replay ends.
pub(super) struct Replayed {
    pub(super) reach: Reach,
    pub(super) timeline: Timeline,
    /// Where replay passed the end of the backup, if it did.
    pub(super) consistent: Option<Consistent>,
    pub(super) needs: RestoreNeeds,
    pub(super) stop: Stop,
    /// When the backup's checkpoint began. `None` until that record has been replayed.
    checkpoint_time: Option<Timestamp>,
    has_backup_ended: bool,
}

/// The point from which the data is consistent, so that recovery may stop.
#[derive(Clone, Copy)]
pub(super) struct Consistent {
    /// Recovery may stop before any record that starts at or after this LSN.
    pub(super) lsn: Lsn,
    /// The greatest timestamp of the commits and aborts replayed before the consistent point.
    highest_commit: Option<Timestamp>,
    /// The end LSN and the timestamps of the records replayed after the consistent point.
    since: Reach,
}

pub(super) enum Stop {
    /// There were no more records.
    EndOfWal,
    /// Replay stopped before the record at this LSN, as it was asked to.
    Target(Lsn),
    /// Replay stopped at a record or a segment that the server would reject.
    Refusal(Error),
}

impl Replayed {
    /// Simulates the replay of `backup` over `milestones`. If the scan was made for an earlier
    /// backup, `joins_at` is the index of the milestone at this backup's redo point, and only the
    /// milestones after it are replayed.
    pub(super) fn of(
        backup: &Backup,
        origin: &RecoveryOrigin,
        restore: &Restore,
        milestones: &Milestones,
        joins_at: Option<usize>,
    ) -> Self {
        let settings = backup.control.as_ref().map(|control| control.standby_settings);
        let mut replayed = Self {
            reach: Reach::default(),
            timeline: origin.timeline,
            consistent: None,
            needs: RestoreNeeds::new(settings),
            stop: Stop::EndOfWal,
            checkpoint_time: None,
            has_backup_ended: !origin.needs_end_record,
        };
        for milestone in &milestones.list[joins_at.map_or(0, |index| index + 1)..] {
            replayed.advance(milestone.since_previous, origin);
            if let Err(stop) = replayed.pass(milestone, origin, restore) {
                return Self { stop, ..replayed };
            }
            replayed.note_consistency(Lsn(milestone.lsn.0 + 1), origin);
        }
        replayed.advance(milestones.reach, origin);
        replayed
    }

    fn advance(&mut self, reach: Reach, origin: &RecoveryOrigin) {
        self.reach = self.reach.then(reach);
        if let Some(consistent) = &mut self.consistent {
            consistent.since = consistent.since.then(reach);
        }
        self.note_consistency(self.reach.end.unwrap_or_default(), origin);
    }

    fn note_consistency(&mut self, lsn: Lsn, origin: &RecoveryOrigin) {
        if self.checkpoint_time.is_some() && self.has_backup_ended && self.reach.end >= origin.end {
            let (highest_commit, since) = (self.reach.highest_commit, Reach::default());
            self.consistent.get_or_insert(Consistent { lsn, highest_commit, since });
        }
    }

    fn pass(
        &mut self,
        milestone: &Milestone,
        origin: &RecoveryOrigin,
        restore: &Restore,
    ) -> Result<(), Stop> {
        let (lsn, current) = (milestone.lsn, self.timeline);
        let refuse =
            |error: Error| Err(Stop::Refusal(error.at(lsn.0).in_file(&restore.wal.file_at(lsn.0))));
        let unexpected = |found: Timeline| {
            let message = format!(
                "the WAL is on timeline {found}, which does not follow timeline {current} in the history of timeline {}",
                restore.target
            );
            refuse(Error::new(ErrorKind::Timeline, message))
        };
        if let Marker::Checkpoint { time, .. } = milestone.event
            && lsn == origin.checkpoint
        {
            self.checkpoint_time = Some(time);
        }
        match milestone.event {
            Marker::Target => return Err(Stop::Target(lsn)),
            Marker::MinimalWalLevel => return refuse(minimal_wal_level(lsn)),
            Marker::PageTimeline(found) if !restore.history.contains(found) => {
                return unexpected(found);
            }
            Marker::Checkpoint { timeline, is_shutdown: false, .. } if timeline != current => {
                return unexpected(timeline);
            }
            Marker::Checkpoint { is_shutdown: true, .. } if !self.has_backup_ended => {
                let message = "the server was stopped before the backup had ended";
                return refuse(Error::new(ErrorKind::BadBackup, message));
            }
            // A timeline switch, checked as the server's `checkTimeLineSwitch` does.
            Marker::Checkpoint { timeline, previous, .. }
            | Marker::Promotion { timeline, previous }
                if timeline != current =>
            {
                if previous != current || timeline < current || !restore.history.contains(timeline)
                {
                    return unexpected(timeline);
                }
                self.timeline = timeline;
            }
            Marker::BackupEnd { start } => self.has_backup_ended |= start == origin.redo,
            Marker::Settings(values) => self.needs.add_settings(lsn, values),
            Marker::Tablespace(ref path) => self.needs.add_directory(lsn, path),
            _ => {}
        }
        Ok(())
    }

    /// The earliest and the latest value of `recovery_target_time` that work, if any does.
    ///
    /// The server stops at the first commit or abort whose time is later than the target. It fails
    /// if that comes before the data is consistent, and also if there is none.
    pub(super) fn target_times(
        &self,
        backup: &Backup,
        target: Target,
    ) -> Option<(Timestamp, Timestamp)> {
        let Consistent { highest_commit, mut since, .. } = self.consistent?;
        if let (Stop::Target(lsn), Some(time)) = (&self.stop, target.time) {
            since = since.then(Reach::of_commit(*lsn, time.plus_micros(1)));
        }
        let latest = since.highest_commit?.plus_micros(-1);
        // The backup already contains every commit before its checkpoint, so a restore to an
        // earlier time would succeed, but with later data than was asked for. The checkpoint's time
        // is rounded down to the second, so a second is added.
        let after_checkpoint =
            self.checkpoint_time?.plus_micros(1_000_000).min(since.first_commit?.plus_micros(-1));
        // Barman and pgBackRest do not choose a backup for a target time before the stop time that
        // they recorded for that backup.
        let tools_end = backup.listed().stop_time.filter(|&time| time <= latest);
        let earliest = Some(after_checkpoint).max(highest_commit).max(tools_end)?;
        (earliest <= latest).then_some((earliest, latest))
    }
}
