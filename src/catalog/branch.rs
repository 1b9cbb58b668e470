//! Finds out whether the catalogs of a data directory, a base backup or a live server come from the
//! same timeline history as the WAL.
//!
//! A promoted copy, such as a staging clone, has the cluster's system identifier. But after the
//! timelines fork, it gives the same OIDs and relfilenodes to other tables.

use std::sync::Arc;

use super::input::snapshot::Snapshot;
use super::list::NameList;
use crate::error::{Error, ErrorKind, Result};
use crate::pgdata::control::ControlFile;
use crate::pgdata::timeline::TimelineHistory;
use crate::rmgr::xlog::Xlog;
use crate::source::set::WalSet;
use crate::types::{Lsn, Timeline};

/// Returns the part of the directory's catalogs that is valid for this WAL.
///
/// # Errors
/// If the directory is of another cluster, or is not known to share this WAL's history.
pub(super) fn fit(mut snapshot: Snapshot, wal: &WalSet) -> Result<Snapshot> {
    let (control, timeline) = (&snapshot.control, snapshot.timeline);
    let refuse =
        |why: String| Err(Error::new(ErrorKind::ForeignCluster, why).in_file(&snapshot.path));
    if !control.is_of(&wal.format) {
        return refuse(format!(
            "this directory is of another cluster than the WAL, with the system identifier {}",
            control.system_id
        ));
    }
    // A stream has no timeline history, and cannot be read ahead of the scan.
    if wal.is_stream() {
        return Ok(snapshot);
    }
    match fork(timeline, snapshot.history.as_ref(), wal) {
        Some(fork) if fork < snapshot.latest_lsn() && has_record_after(wal, fork) => {
            snapshot.cut_at(fork);
            let message = format!(
                "this directory is on timeline {timeline}, whose history parts from this WAL's at {fork}, so only its catalog pages from before that LSN are used; some tables may have no name"
            );
            let warning = Error::new(ErrorKind::BadCatalog, message).in_file(&snapshot.path);
            snapshot.warnings.push(warning);
        }
        None if timeline > oldest_timeline(wal) => {
            return refuse(format!(
                "this directory is on timeline {timeline}, which is not known to continue this WAL"
            ));
        }
        _ if lacks_checkpoint(wal, control) => {
            return refuse(format!(
                "this directory's last checkpoint, at {}, is not in this WAL, so the directory is a copy that has gone its own way",
                control.checkpoint
            ));
        }
        _ => {}
    }
    Ok(snapshot)
}

/// Returns the names that a live server gave, unless its timeline has diverged from the WAL's. If
/// that cannot be told, the names are kept but the server's settings are removed, so that no SQL
/// advice is based on the list. Either case comes with a warning.
pub(super) fn fit_list(
    list: Arc<NameList>,
    wal: &WalSet,
) -> (Option<Arc<NameList>>, Option<Error>) {
    let Some((timeline, lsn)) = list.position.filter(|_| !wal.is_stream()) else {
        return (Some(list), None);
    };
    let warning = |message: String| Some(Error::new(ErrorKind::BadNames, message));
    match fork(timeline, list.history.as_ref(), wal) {
        Some(fork) if fork < lsn && has_record_after(wal, fork) => {
            let message = format!(
                "the server is on timeline {timeline}, whose history parts from this WAL's at {fork}, so its names are not used"
            );
            (None, warning(message))
        }
        None if timeline > oldest_timeline(wal) => {
            let message = format!(
                "the server is on timeline {timeline}, whose history file is not with this WAL; if it is a promoted copy, its names may be wrong, so no SQL is based on them"
            );
            let list = NameList { settings: None, ..Arc::unwrap_or_clone(list) };
            (Some(Arc::new(list)), warning(message))
        }
        _ => (Some(list), None),
    }
}

fn oldest_timeline(wal: &WalSet) -> Timeline {
    wal.history.at(0)
}

/// The LSN at which a timeline's history diverges from the WAL's, or `u64::MAX` if it never does.
/// It is `None` if the two are not known to share a timeline. `history` is the timeline's own
/// history file, if available.
fn fork(timeline: Timeline, history: Option<&TimelineHistory>, wal: &WalSet) -> Option<Lsn> {
    let cluster = wal.inventory.clusters.iter().find(|cluster| cluster.is_read);
    let parent_of = |timeline| {
        let own = history.and_then(|history| history.fork_of(timeline));
        own.or_else(|| cluster?.timelines.iter().find(|branch| branch.timeline == timeline)?.fork)
    };
    let (mut timeline, mut end) = (timeline, u64::MAX);
    while !wal.history.contains(timeline) {
        let (parent, fork) = parent_of(timeline)?;
        (timeline, end) = (parent, end.min(fork.0));
    }
    Some(Lsn(end.min(wal.history.span(timeline).end)))
}

/// Whether the WAL has a record past `fork`, the LSN at which two timelines diverge. WAL that ends
/// at that LSN is valid for both timelines.
fn has_record_after(wal: &WalSet, fork: Lsn) -> bool {
    let is_within = wal.end_lsn().is_some_and(|end| fork < end);
    is_within && !matches!(wal.reader(fork.max(wal.start_lsn())..).next_record(), Ok(None))
}

/// Whether the WAL has some other record at the LSN of the directory's last checkpoint. A copy that
/// was started without archive recovery keeps its timeline ID, so this is the only sign that it has
/// diverged.
pub(crate) fn lacks_checkpoint(wal: &WalSet, control: &ControlFile) -> bool {
    let mut reader = wal.reader(control.checkpoint..);
    let Ok(Some(record)) = reader.next_record() else { return false };
    match Xlog::parse(&record) {
        _ if record.lsn() != control.checkpoint => record.prev_lsn() < control.checkpoint,
        // A PostgreSQL development build may have an unknown checkpoint layout, so its redo point
        // and time are not compared.
        _ if wal.format.is_development() || control.is_development() => false,
        Ok(Some(Xlog::Checkpoint(it))) => {
            (it.redo_lsn(), Some(it.time())) != (control.redo, control.checkpoint_time)
        }
        _ => true,
    }
}
