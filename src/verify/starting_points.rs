//! Picks the backup that a restore to some point should start from.

use std::ops::RangeInclusive;

use super::fetch::Archive;
use super::restore::Restores;
use super::verdict::BackupVerdict;
use crate::backup::{Repository, WalHome};
use crate::error::{Result, fail_at_machine_fault};
use crate::read::scan::Scan;
use crate::source::set::WalSet;
use crate::store::paths;
use crate::types::Lsn;

/// For each of a set of recovery target LSNs, the backup to restore from: the newest backup that
/// ends before the target and whose WAL can be replayed as far as the target.
#[derive(Clone, Debug, Default)]
pub struct StartingPoints {
    /// The backups that were checked, the newest first, each with the range of target LSNs that it
    /// can be restored to, or `None` if it cannot be restored at all.
    checked: Vec<(BackupVerdict, Option<RangeInclusive<Lsn>>)>,
    has_backups: bool,
}

impl StartingPoints {
    /// Simulates the restores of the backups, newest first, skipping any backup that no remaining
    /// target could use.
    pub(crate) fn find(
        repository: &Repository,
        wal: &WalSet,
        scan: Scan<'_>,
        mut targets: Vec<Lsn>,
    ) -> Result<Self> {
        // Accept `.partial` segments here: the `events` command warns separately if a target lies
        // in one.
        let archive = Archive::new(wal, true, repository.backups());
        let mut points =
            Self { checked: Vec::new(), has_backups: !repository.backups().is_empty() };
        // A tool restores a backup only with the WAL of that backup's own stanza or server.
        let homes = repository.backups().iter().filter_map(WalHome::of);
        let in_use = Vec::from_iter(archive.directories().map(paths::resolved));
        let home_in_use = homes
            .filter(|home| in_use.iter().any(|it| it.starts_with(&home.path)))
            .max_by_key(|home| home.path.as_os_str().len());
        let archive = archive.through(home_in_use.as_ref())?;
        for listed in repository.finished_of(wal.format.system_id()).into_iter().rev() {
            // pgBackRest records no LSN for a backup of a stopped server.
            let may_precede = |target: &&Lsn| listed.start.is_none() || listed.ends_by(**target);
            let Some(&target) = targets.iter().filter(may_precede).max() else { continue };
            let homes = WalHome::of(listed).zip(home_in_use.as_ref());
            if homes.is_some_and(|(own, in_use)| own.path != in_use.path) {
                continue;
            }
            let opened = repository.open(listed);
            fail_at_machine_fault(opened.as_ref().err())?;
            let Some(backup) = opened.ok().filter(|_| !wal.format.is_development()) else {
                continue;
            };
            let mut restores = Restores::new(
                &archive,
                &wal.inventory,
                scan.range(..target),
                None,
                [&backup].into_iter(),
            );
            let verdict = restores.check(&backup, true)?;
            let reached = verdict.restorable.map(|restorable| {
                let last = if verdict.problems().is_empty() {
                    target
                } else {
                    Lsn(restorable.lsn.0.saturating_sub(1))
                };
                restorable.consistent_lsn..=last
            });
            // Only the targets before this backup's consistent point remain. A later target is
            // either reached, or lies past a fault in the WAL that would stop older backups too.
            if let Some(reached) = reached.as_ref().filter(|_| restores.has_scanned()) {
                targets.retain(|target| target < reached.start());
            }
            points.checked.push((verdict, reached));
        }
        Ok(points)
    }

    /// The backup to start from, for a restore that stops before the record at `target`.
    pub fn backup_for(&self, target: Lsn) -> Option<&BackupVerdict> {
        let reaches = |reached: &Option<RangeInclusive<Lsn>>| {
            reached.as_ref().is_some_and(|it| it.contains(&target))
        };
        self.checked.iter().find(|(_, reached)| reaches(reached)).map(|(verdict, _)| verdict)
    }

    /// Whether there were any backups to choose from.
    pub fn has_backups(&self) -> bool {
        self.has_backups
    }

    /// The newest backup that was tried, whether or not it reaches a target.
    pub(crate) fn first_tried(&self) -> Option<&BackupVerdict> {
        self.checked.first().map(|(verdict, _)| verdict)
    }
}
