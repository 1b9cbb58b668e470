//! The committed changes to rows, in commit order.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use super::feed::{Batch, Deliver, Feed, Item, MOST_WAITING_BATCHES};
use super::pending::{Ctids, Entry, Pending};
use super::row::Row;
use super::source::{RowSource, Selected, Tables};
use super::table::Table;
use super::toast::Toast;
use crate::error::{Error, ErrorKind, Result};
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::read::outcome::{End, Outcome};
use crate::redo::ChangeType;
use crate::txn::{Ending, Fate, Step};
use crate::types::{Lsn, Relation, Timestamp, Xid};

/// What was done to a row. An `UPDATE` that moves a row to another partition is a delete and an
/// insert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// `INSERT` or `COPY`
    Insert,
    /// `UPDATE`
    Update,
    /// `DELETE`
    Delete,
}

impl ChangeKind {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Insert, Self::Update, Self::Delete];

    /// A stable name in lower case, such as `insert`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// A committed change to one row.
#[derive(Debug, getset::CopyGetters)]
pub struct RowChange<'a> {
    pub(super) kind: ChangeType,
    /// The LSN of the record that made the change.
    #[getset(get_copy = "pub")]
    lsn: Lsn,
    pub(super) commit: &'a Ending,
    /// The file that was changed.
    #[getset(get_copy = "pub")]
    relation: Relation,
    pub(super) table: &'a Arc<Table>,
    pub(super) ctids: Ctids,
    pub(super) old: Option<Row<'a>>,
    pub(super) new: Option<Row<'a>>,
}

impl<'a> RowChange<'a> {
    /// What was done.
    pub fn kind(&self) -> ChangeKind {
        match self.kind {
            ChangeType::Insert => ChangeKind::Insert,
            ChangeType::Update { .. } => ChangeKind::Update,
            ChangeType::Delete { .. } => ChangeKind::Delete,
        }
    }

    /// The top-level transaction.
    pub fn xid(&self) -> Xid {
        self.commit.xid
    }

    /// The LSN of the commit record.
    pub fn commit_lsn(&self) -> Lsn {
        self.commit.lsn
    }

    /// The time of the commit.
    pub fn time(&self) -> Timestamp {
        self.commit.time
    }

    /// The table, as it was defined when the row was changed.
    pub fn table(&self) -> &'a Table {
        self.table
    }

    /// The row before an update or a delete.
    pub fn old_row(&self) -> Option<&Row<'a>> {
        self.old.as_ref()
    }

    /// The row after an insert or an update.
    pub fn new_row(&self) -> Option<&Row<'a>> {
        self.new.as_ref()
    }
}

/// Receives each change, and says whether to go on.
pub(crate) type Visit<'v> = &'v mut (dyn FnMut(&RowChange<'_>) -> Result<ControlFlow<()>> + Send);

/// Buffers the row changes that the replay sends, and passes each transaction's changes to
/// `visit` when its commit arrives.
struct Committer<'a, 'v> {
    source: &'a RowSource<'a>,
    is_wanted: &'a (dyn Fn(&Ending) -> bool + Sync),
    toast: &'a Toast<'a>,
    tables: Vec<(Relation, Arc<Table>)>,
    pending: Pending,
    first_whole_xid: Option<Xid>,
    /// About the committed transactions that may have begun before the available WAL: the xid and
    /// commit LSN of the latest, and how many there are. `None` if there are none.
    earlier: Option<(Xid, Lsn, u64)>,
    visit: Visit<'v>,
}

impl Committer<'_, '_> {
    /// Runs `replay` and processes its batches. Returns what [`take`](Self::take) does, and the
    /// replay's own result. The replay gets a thread of its own, unless only one thread may be used
    /// or no other can be started.
    fn take_from(
        &mut self,
        replay: &(dyn Fn(Deliver<'_>) -> Result<Outcome> + Sync),
    ) -> (Result<ControlFlow<()>>, Result<Outcome>) {
        std::thread::scope(|scope| {
            let (sender, batches) = sync_channel(MOST_WAITING_BATCHES);
            let mut send = move |batch| {
                sender.send(batch).map_or(ControlFlow::Break(()), ControlFlow::Continue)
            };
            if self.source.scan.thread_count() > 1
                && let Ok(thread) =
                    std::thread::Builder::new().spawn_scoped(scope, move || replay(&mut send))
            {
                let flow = self.take(batches);
                return (flow, thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
            }
            let mut flow = Ok(ControlFlow::Continue(()));
            let replayed = replay(&mut |batch| {
                if matches!(flow, Ok(ControlFlow::Continue(()))) {
                    flow = self.take([batch]);
                }
                *flow.as_ref().unwrap_or(&ControlFlow::Break(()))
            });
            (flow, replayed)
        })
    }

    /// Processes the replay's batches. Returns `Break` if the `visit` callback asked to
    /// stop, and `Continue` once the batches have run out.
    fn take(&mut self, batches: impl IntoIterator<Item = Batch>) -> Result<ControlFlow<()>> {
        for Batch { tables, items, entries } in batches {
            self.tables.extend(tables);
            for item in items {
                match item {
                    Item::Changes(xid, run) => self.pending.add(xid, &entries[run])?,
                    Item::Step(Step::End(ending)) => {
                        if self.end(&ending)?.is_break() {
                            return Ok(ControlFlow::Break(()));
                        }
                    }
                    Item::Step(Step::Running(running)) => {
                        self.pending.sweep(&running);
                        self.first_whole_xid.take_if(|xid| running.is_after(*xid));
                    }
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn end(&mut self, commit: &Ending) -> Result<ControlFlow<()>> {
        if commit.fate != Fate::Committed
            || commit.lsn < self.source.range.start
            || !(self.is_wanted)(commit)
        {
            return self.pending.end(commit, None);
        } else if self.first_whole_xid.is_some_and(|first| commit.xid.precedes(first)) {
            self.earlier =
                Some((commit.xid, commit.lsn, self.earlier.map_or(1, |(.., count)| count + 1)));
        }
        let mut visit = |Entry { lsn, table, kind, ctids, old, new }: Entry<'_>| {
            let (relation, table) = &self.tables[table as usize];
            let row = |tuple| Row::new(table, tuple, self.toast, lsn);
            let old = kind.has_old_row().then(|| row(old));
            let new = kind.has_new_row().then(|| row(new));
            let flow = (self.visit)(&RowChange {
                kind,
                lsn,
                commit,
                relation: *relation,
                table,
                ctids,
                old,
                new,
            });
            self.toast.check().and(flow)
        };
        self.pending.end(commit, Some(&mut visit))
    }
}

impl RowSource<'_> {
    /// Calls `visit`, in commit order, with the row changes of each transaction that commits in the
    /// range and that `is_wanted` accepts. That includes changes which it made before the range
    /// starts.
    pub(super) fn committed_changes(
        &self,
        tables: &Selected,
        is_wanted: &(dyn Fn(&Ending) -> bool + Sync),
        visit: Visit<'_>,
    ) -> Result<Outcome> {
        let toast = self.toast(tables.toast_files.iter().copied());
        let mut committer = Committer {
            source: self,
            is_wanted,
            toast: &toast,
            tables: Vec::new(),
            pending: Pending::new(),
            first_whole_xid: self.first_whole_xid,
            earlier: None,
            visit,
        };
        let is_replayed = |file| tables.contains(self.definitions().directories.normalized(file));
        let wants = |record: &Record<'_>| {
            matches!(record.kind(), Kind::Commit | Kind::Abort | Kind::Prepare | Kind::RunningXacts)
        };
        let (flow, replayed) = committer.take_from(&|deliver| {
            let mut feed = Feed::new(tables, Tables::new(self.definitions()), deliver);
            let outcome = self.replay(&is_replayed, &wants, &mut feed);
            // Send the last, partial batch even if the replay failed, so that the changes committed
            // before the failure still reach `visit`.
            let _ = feed.send();
            outcome
        });
        let mut outcome = if flow?.is_continue() {
            replayed?
        } else {
            // `visit` asked to stop. The replay had read further by then, so any error or
            // damage that it met lies past the last change given out, and is not reported.
            let mut read = replayed.unwrap_or_else(|_| self.survey.outcome.clone());
            read.warnings.retain(|warning| warning.kind() != ErrorKind::EarlyEnd);
            Outcome { end: End::Fold, problems: Vec::new(), shortfall: None, ..read }
        };
        outcome.warnings.extend(self.warnings.iter().cloned().chain(toast.damage()));
        outcome.warnings.extend(
            self.lag_warning()
                .filter(|_| committer.tables.iter().any(|(_, table)| !table.is_defined())),
        );
        outcome.warnings.extend(committer.earlier.map(|(xid, lsn, count)| {
            let others = if count > 1 { format!(", as did {} more that commit before it", count - 1) } else { String::new() };
            let message = format!("transaction {xid} commits here, but began before the WAL that is available{others}; earlier changes may be missing, so add the older segments");
            Error::new(ErrorKind::EarlierTransaction, message).at(lsn.0)
        }));
        Ok(outcome)
    }
}
