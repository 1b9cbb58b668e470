//! Reads from records how transactions begin, join and end.

use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::rmgr::standby::Standby;
use crate::rmgr::xact::Xact;
use crate::types::Xid;

/// Gives `link` each subtransaction that the record ties to its top-level transaction, as
/// `(subtransaction, top)`.
#[inline(always)]
pub(crate) fn links(record: &Record<'_>, mut link: impl FnMut(Xid, Xid)) -> Result<()> {
    if let Some((xid, top)) = record.xid().zip(record.top_xid()) {
        link(xid, top);
    }
    if record.kind() == Kind::Assignment
        && let Some(Xact::Assignment(assignment)) = Xact::parse(record)?
    {
        assignment.subxids().for_each(|xid| link(xid, assignment.top_xid()));
    }
    Ok(())
}

/// The xids that a `RUNNING_XACTS` record says are running. A crash writes no abort, so this is
/// the only sign that the transactions it cut off are over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Running {
    oldest: Xid,
    pub(crate) next: Xid,
}

impl Running {
    pub(crate) fn of(record: &Record<'_>) -> Result<Self> {
        match Standby::parse(record)? {
            Some(Standby::RunningXacts(view)) => {
                Ok(Self { oldest: view.oldest_running_xid(), next: view.next_xid() })
            }
            _ => Err(record.bad_payload()),
        }
    }

    /// Whether a top-level transaction that seems open is in fact over.
    pub(crate) fn has_lost(&self, top: Xid) -> bool {
        top.precedes(self.oldest)
    }
}

/// Says when it is worth looking through the open transactions for those that a crash cut off.
/// Doing that at every `RUNNING_XACTS` would take their number times that of the records.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sweeps {
    /// The first xid that had not begun at the last one.
    next: Option<Xid>,
    skipped: usize,
}

impl Sweeps {
    /// After a crash one is due at once, since all that ran before it is then over.
    pub(crate) fn is_due(&mut self, running: &Running, open: usize) -> bool {
        const OPEN_FOR_EACH_RECORD: usize = 64;
        self.skipped += 1;
        let is_due = self.next.is_none_or(|next| !running.oldest.precedes(next))
            || open <= self.skipped * OPEN_FOR_EACH_RECORD;
        if is_due {
            *self = Self { next: Some(running.next), skipped: 0 };
        }
        is_due
    }
}
