//! Decodes from records how transactions end, and which subtransactions belong to them.

use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::rmgr::standby::Standby;
use crate::rmgr::xact::{Completion, Xact, end_time, has_extra_parts};
use crate::types::{Lsn, Oid, Relation, Timestamp, Xid};

/// A transaction's outcome, as of the end of the WAL that was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fate {
    /// The transaction committed.
    Committed,
    /// The transaction was rolled back, or a crash cut it off.
    Aborted,
    /// The transaction is prepared, and awaits `COMMIT PREPARED` or `ROLLBACK PREPARED`.
    Prepared,
    /// The transaction has not ended, or it ended in damaged WAL that was skipped.
    #[default]
    Open,
}

impl Fate {
    /// A stable name in lower case, such as `committed`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Committed => "committed",
            Self::Aborted => "aborted",
            Self::Prepared => "prepared",
            Self::Open => "open",
        }
    }
}

/// What one record says about the transactions that are open.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    End(Ending),
    Running(Running),
}

impl Step {
    /// Decodes a commit, an abort, a `PREPARE` or a `RUNNING_XACTS`.
    #[inline(always)]
    pub(crate) fn of(record: &Record<'_>) -> Result<Option<Self>> {
        match record.kind() {
            Kind::Commit | Kind::Abort | Kind::Prepare => Ok(Ending::of(record)?.map(Self::End)),
            Kind::RunningXacts => Ok(Some(Self::Running(Running::of(record)?))),
            _ => Ok(None),
        }
    }
}

/// Calls `emit` with the subxid and the top-level xid of each subtransaction that the record ties to
/// its top-level transaction.
///
/// From version 14, at `wal_level = logical`, a subtransaction's first record names its top-level
/// transaction. Otherwise an `ASSIGNMENT` record names 64 subtransactions at a time, after they
/// have written, and the rest are named only when the transaction ends.
#[inline(always)]
pub(crate) fn links(record: &Record<'_>, mut emit: impl FnMut(Xid, Xid)) -> Result<()> {
    if let Some((subxid, top)) = record.xid().zip(record.top_xid()) {
        emit(subxid, top);
    }
    if record.kind() == Kind::Assignment
        && let Some(Xact::Assignment(assignment)) = Xact::parse(record)?
    {
        assignment.subxids().for_each(|subxid| emit(subxid, assignment.top_xid()));
    }
    Ok(())
}

/// Whether a record commits the xid in its header and says nothing else, as most commits do. An
/// analysis can then finish a short transaction without entering it among the open ones.
#[inline(always)]
pub(crate) fn is_plain_commit(record: &Record<'_>) -> bool {
    record.kind() == Kind::Commit && !has_extra_parts(record)
}

fn completion<'r>(record: &Record<'r>) -> Result<Option<Completion<'r>>> {
    Ok(match Xact::parse(record)? {
        Some(Xact::Commit(end) | Xact::Abort(end)) => Some(end),
        _ => None,
    })
}

/// Whether a record commits a change to the catalogs, as the commit of any DDL does.
#[inline(always)]
pub(crate) fn commits_ddl(record: &Record<'_>) -> Result<bool> {
    Ok(record.kind() == Kind::Commit
        && has_extra_parts(record)
        && completion(record)?.is_some_and(|end| !end.invalidations().messages.is_empty()))
}

/// The files that a commit or an abort removes.
#[inline(always)]
pub(crate) fn dropped_files(record: &Record<'_>) -> Result<Vec<Relation>> {
    if !has_extra_parts(record) {
        return Ok(Vec::new());
    }
    Ok(completion(record)?.into_iter().flat_map(|end| end.dropped_relations()).collect())
}

/// A commit, an abort or a `PREPARE`. `ROLLBACK TO SAVEPOINT` is the abort of a subtransaction.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    /// The xid that ends. For `COMMIT PREPARED` and `ROLLBACK PREPARED` it is the prepared
    /// transaction's xid, which is not the xid in the record's header.
    pub(crate) xid: Xid,
    pub(crate) fate: Fate,
    /// Whether this is the second phase of a two-phase commit.
    pub(crate) was_prepared: bool,
    pub(crate) lsn: Lsn,
    pub(crate) time: Timestamp,
    /// The subxids that end with this transaction, without those that were rolled back earlier.
    pub(crate) subxids: Box<[Xid]>,
}

impl Ending {
    pub(crate) fn plain_commit(xid: Xid, lsn: Lsn, time: Timestamp) -> Self {
        Self { xid, fate: Fate::Committed, was_prepared: false, lsn, time, subxids: Box::default() }
    }
    #[inline]
    pub(crate) fn of(record: &Record<'_>) -> Result<Option<Self>> {
        let fate = match record.kind() {
            Kind::Commit => Fate::Committed,
            Kind::Abort => Fate::Aborted,
            _ => Fate::Prepared,
        };
        let ending = |xid, time, was_prepared, subxids| {
            Ok(Some(Self { xid, fate, was_prepared, lsn: record.lsn(), time, subxids }))
        };
        if let Some(time) = end_time(record).filter(|_| !has_extra_parts(record)) {
            return ending(record.header_xid(), time, false, Box::default());
        }
        match Xact::parse(record)? {
            Some(Xact::Commit(end) | Xact::Abort(end)) => {
                ending(end.xid(), end.time(), end.was_prepared(), end.subxids().collect())
            }
            Some(Xact::Prepare(it)) => ending(it.xid(), it.time(), false, it.subxids().collect()),
            _ => Ok(None),
        }
    }

    /// Returns the database OID in a commit or abort record, and whether its presence proves
    /// `wal_level = logical`. At lower levels, a record that is not two-phase has the database OID
    /// only if it also has invalidation messages.
    pub(crate) fn database_of(record: &Record<'_>) -> Result<(Option<Oid>, bool)> {
        Ok(completion(record)?.map_or((None, false), |end| {
            let has_no_other_reason =
                end.invalidations().messages.is_empty() && !end.was_prepared();
            (end.database(), end.database().is_some() && has_no_other_reason)
        }))
    }
}

/// What a commit's invalidation messages show of its changes to the catalogs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Invalidated {
    pub(crate) relations: Vec<Oid>,
    /// Whether the transaction changed pg_attribute.
    pub(crate) has_columns: bool,
}

impl Invalidated {
    pub(crate) fn by(record: &Record<'_>) -> Result<Self> {
        Ok(completion(record)?.map_or_else(Self::default, |end| Self {
            relations: end.invalidations().table_oids().collect(),
            has_columns: end.invalidations().concern_columns(),
        }))
    }
}

/// The range of xids that may be running at a `RUNNING_XACTS` record. A crash writes no abort
/// records, so this is the only sign that the transactions which it cut off are over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Running {
    pub(crate) oldest: Xid,
    /// The first xid that had not been assigned yet.
    pub(crate) next: Xid,
}

impl Running {
    pub(super) fn of(record: &Record<'_>) -> Result<Self> {
        match Standby::parse(record)? {
            Some(Standby::RunningXacts(view)) => {
                Ok(Self { oldest: view.oldest_running_xid(), next: view.next_xid() })
            }
            _ => Err(record.bad_payload()),
        }
    }

    /// Whether `xid` is older than the oldest running xid, and so had ended before this record. The
    /// test is valid for a subxid too, since a subxid is newer than its top-level xid.
    pub(crate) fn is_after(&self, xid: Xid) -> bool {
        xid.precedes(self.oldest)
    }
}
