//! The pass over the WAL that `verify` runs: it checks that records parse, and collects the
//! milestones, which are the records that determine how a recovery proceeds.

use std::path::PathBuf;
use std::sync::Arc;

use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::read::fold::Fold;
use crate::rmgr::heap::Heap;
use crate::rmgr::tablespace::Tablespace;
use crate::rmgr::xlog::{WalLevel, Xlog};
use crate::txn::{Ending, Fate};
use crate::types::{Lsn, Rmgr, Timeline, Timestamp};

/// A summary of consecutive WAL records: the LSN at which the last ends, and their timestamps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reach {
    pub(super) end: Option<Lsn>,
    /// The time of the first commit or abort in WAL order. `last_commit` is the time of the last.
    pub(super) first_commit: Option<Timestamp>,
    pub(super) last_commit: Option<Timestamp>,
    /// The greatest time of any commit or abort. It can exceed `last_commit`, since commit times
    /// are slightly out of WAL order.
    pub(super) highest_commit: Option<Timestamp>,
    /// The last timestamp in WAL order, with the LSN that it applies to (for a checkpoint, the redo
    /// point). It need not be the greatest timestamp, since a clock can be set back.
    pub(super) latest: Option<(Lsn, Timestamp)>,
}

impl Reach {
    pub(super) fn of_commit(lsn: Lsn, time: Timestamp) -> Self {
        let commit = Some(time);
        Self {
            end: None,
            first_commit: commit,
            last_commit: commit,
            highest_commit: commit,
            latest: Some((lsn, time)),
        }
    }

    pub(super) fn last_time(&self) -> Option<Timestamp> {
        self.latest.map(|(_, time)| time)
    }

    pub(super) fn then(self, later: Self) -> Self {
        Self {
            end: later.end.or(self.end),
            first_commit: self.first_commit.or(later.first_commit),
            last_commit: later.last_commit.or(self.last_commit),
            highest_commit: self.highest_commit.max(later.highest_commit),
            latest: self.latest.max(later.latest),
        }
    }
}

/// The kind of a `Milestone`: why its record matters to a recovery.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Marker {
    /// A checkpoint record, with its `ThisTimeLineID` and `PrevTimeLineID`. They differ only in a
    /// shutdown checkpoint that begins a new timeline.
    Checkpoint {
        timeline: Timeline,
        previous: Timeline,
        is_shutdown: bool,
        time: Timestamp,
    },
    Promotion {
        timeline: Timeline,
        previous: Timeline,
    },
    BackupEnd {
        start: Lsn,
    },
    MinimalWalLevel,
    /// The server was restarted with these values of the
    /// [`STANDBY_SETTINGS`](crate::pgdata::control::STANDBY_SETTINGS).
    Settings([u32; 5]),
    /// `CREATE TABLESPACE`, with its directory.
    Tablespace(PathBuf),
    /// The record ends on a WAL page whose header has this timeline, which differs from the
    /// timeline of the previous record's page. The first record of a scan also gets this marker.
    PageTimeline(Timeline),
    /// The record is the first at or after one of the LSNs where a backup starts or ends.
    Mark,
    /// The record is the first that a restore to the target does not replay.
    Target,
}

/// A record that affects how a recovery proceeds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Milestone {
    pub(super) lsn: Lsn,
    pub(super) event: Marker,
    /// The end LSN and the timestamps of the records from the previous milestone up to this one.
    /// They are kept per interval, not as running totals, so that one scan can serve several
    /// backups that start at different milestones.
    pub(super) since_previous: Reach,
}

/// Where a restore stops.
#[derive(Clone, Copy, Debug)]
pub(super) struct Target {
    /// The records that end at or before this LSN are replayed.
    pub(super) lsn: Lsn,
    /// `recovery_target_time`: replay stops before the first commit or abort with a later time.
    pub(super) time: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub(super) struct Milestones {
    target: Target,
    has_reached_target: bool,
    /// The sorted LSNs at which backups start or end, each of which gets a [`Marker::Mark`]
    /// milestone. `next_mark` is the first that the scan has not passed.
    marks: Arc<[Lsn]>,
    next_mark: Lsn,
    page_timeline: Option<Timeline>,
    pub(super) list: Vec<Milestone>,
    /// The end LSN and the timestamps of the records from the last milestone in `list` on.
    pub(super) reach: Reach,
}

impl Milestones {
    /// Creates a collector that stops the scan at `target`. `marks` are the LSNs at which backups
    /// start or end, and must be sorted.
    pub(super) fn until(target: Target, marks: Arc<[Lsn]>) -> Self {
        Self {
            target,
            has_reached_target: false,
            marks,
            next_mark: Lsn(0),
            page_timeline: None,
            list: Vec::new(),
            reach: Reach::default(),
        }
    }

    /// Creates a collector that reads to the end of the WAL.
    pub(super) fn new() -> Self {
        Self::until(Target { lsn: Lsn(u64::MAX), time: None }, Arc::default())
    }

    /// The end LSN and the timestamps of all the records scanned.
    pub(super) fn total(&self) -> Reach {
        self.list.iter().rfold(self.reach, |later, milestone| milestone.since_previous.then(later))
    }

    pub(super) fn has_checkpoint_at(&self, lsn: Lsn) -> bool {
        self.list.iter().any(|it| it.lsn == lsn && matches!(it.event, Marker::Checkpoint { .. }))
    }

    #[cold]
    fn note(&mut self, lsn: Lsn, event: Marker) {
        let is_repeat = match event {
            Marker::PageTimeline(timeline) => {
                self.page_timeline.replace(timeline) == Some(timeline)
            }
            Marker::Target => std::mem::replace(&mut self.has_reached_target, true),
            _ => false,
        };
        if !is_repeat {
            let since_previous = std::mem::take(&mut self.reach);
            self.list.push(Milestone { lsn, event, since_previous });
        }
    }

    #[cold]
    fn pass_marks(&mut self, record: &Record<'_>) {
        let [before, passed] = [record.prev_lsn(), record.lsn()]
            .map(|lsn| self.marks.partition_point(|&mark| mark <= lsn));
        self.next_mark = self.marks.get(passed).copied().unwrap_or(Lsn(u64::MAX));
        if passed > before {
            self.note(record.lsn(), Marker::Mark);
        }
    }

    #[inline(never)]
    fn add_xlog(&mut self, record: &Record<'_>) -> Result<()> {
        let (lsn, mut time) = (record.lsn(), None);
        match Xlog::parse(record)? {
            Some(Xlog::Checkpoint(checkpoint)) => {
                let marker = Marker::Checkpoint {
                    timeline: checkpoint.timeline(),
                    previous: checkpoint.previous_timeline(),
                    is_shutdown: checkpoint.is_shutdown(),
                    time: checkpoint.time(),
                };
                self.note(lsn, marker);
                time = Some((checkpoint.redo_lsn(), checkpoint.time()));
            }
            Some(Xlog::EndOfRecovery(end)) => {
                let (timeline, previous) = (end.timeline(), end.previous_timeline());
                self.note(lsn, Marker::Promotion { timeline, previous });
                time = Some((lsn, end.time()));
            }
            Some(Xlog::BackupEnd(start)) => self.note(lsn, Marker::BackupEnd { start }),
            Some(Xlog::ParameterChange(change)) if change.wal_level == WalLevel::MINIMAL => {
                self.note(lsn, Marker::MinimalWalLevel)
            }
            Some(Xlog::ParameterChange(change)) => {
                let values = [
                    change.max_connections,
                    change.max_worker_processes,
                    change.max_wal_senders,
                    change.max_prepared_transactions,
                    change.max_locks_per_transaction,
                ];
                self.note(lsn, Marker::Settings(values))
            }
            Some(Xlog::RestorePoint(point)) => time = Some((lsn, point.time())),
            _ => {}
        }
        self.reach.latest = self.reach.latest.max(time);
        Ok(())
    }

    #[inline(always)]
    fn add_contents(&mut self, record: &Record<'_>) -> Result<()> {
        match record.rmgr() {
            Rmgr::XLOG => self.add_xlog(record)?,
            Rmgr::TRANSACTION => {
                if let Some(end) = Ending::of(record)?.filter(|end| end.fate != Fate::Prepared) {
                    if self.target.time.is_some_and(|target| end.time > target) {
                        self.note(record.lsn(), Marker::Target);
                    }
                    self.reach = self.reach.then(Reach::of_commit(record.lsn(), end.time));
                }
            }
            _ if record.kind() == Kind::TablespaceCreate => {
                // An in-place tablespace has an empty path, and needs no directory.
                if let Some(Tablespace::Create { path: path @ [_, ..], .. }) =
                    Tablespace::parse(record)?
                {
                    let directory = String::from_utf8_lossy(path).into_owned();
                    self.note(record.lsn(), Marker::Tablespace(directory.into()));
                }
            }
            _ if record.kind() == Kind::HeapMultiInsert => {
                if let Some(Heap::MultiInsert(insert)) = Heap::parse(record)? {
                    insert.tuples().try_for_each(|tuple| tuple.map(drop))?;
                }
            }
            _ => _ = Heap::parse(record)?,
        }
        Ok(())
    }
}

impl Fold for Milestones {
    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if record.lsn() >= self.next_mark {
            self.pass_marks(record);
        }
        if record.end_lsn() > self.target.lsn {
            self.note(record.lsn(), Marker::Target);
        }
        if self.page_timeline != Some(record.timeline()) {
            self.note(record.lsn(), Marker::PageTimeline(record.timeline()));
        }
        self.add_contents(record)?;
        self.reach.end = Some(record.end_lsn());
        Ok(())
    }

    fn fork(&self) -> Self {
        Self::until(self.target, Arc::clone(&self.marks))
    }

    fn append(&mut self, later: Self) -> Result<()> {
        for Milestone { lsn, event, since_previous } in later.list {
            self.reach = self.reach.then(since_previous);
            self.note(lsn, event);
        }
        self.reach = self.reach.then(later.reach);
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.has_reached_target
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::set::WalSet;

    #[test]
    fn the_result_is_the_same_wherever_chunks_are_cut() {
        let wal = WalSet::open("testdata/pg18").unwrap();
        let (mut reader, mut random) = (wal.reader(..), fastrand::Rng::with_seed(1));
        let at = |bytes| Lsn(wal.start_lsn().0 + bytes);
        let target = Target { lsn: at(500_000), time: None };
        let mut whole = Milestones::until(target, [at(1000), at(90_000), at(90_001)].into());
        let (mut joined, mut fork) = (whole.clone(), whole.fork());
        while let Some(record) = reader.next_record().unwrap() {
            whole.record(&record).unwrap();
            fork.record(&record).unwrap();
            if random.u8(..) == 0 {
                joined.append(std::mem::replace(&mut fork, whole.fork())).unwrap();
            }
        }
        joined.append(fork).unwrap();
        assert!(whole.list.len() > 3 && whole.is_done());
        assert_eq!((joined.list, joined.reach), (whole.list, whole.reach));
    }
}
