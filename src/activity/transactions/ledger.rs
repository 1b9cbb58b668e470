//! Totals each transaction's records while it is open, and adds it to the summary when it ends.

use indexmap::map::Entry;

use super::summary::{Effort, Summary, Transaction};
use crate::read::deferred::Sequential;
use crate::totals::largest::Largest;
use crate::totals::rows::Rows;
use crate::txn::{Ending, Fate, OpenTransactions, Step, Work};
use crate::types::{Lsn, OriginId, Relation, Timestamp, Xid};

/// Consecutive records of one xid, with row changes in at most one table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Activity {
    pub(super) xid: Xid,
    /// The start of the first record and the end of the last.
    pub(super) span: (Lsn, Lsn),
    /// The start LSN of the last record.
    pub(super) last: Lsn,
    pub(super) records: u32,
    pub(super) bytes: u64,
    /// The numbers of rows inserted, updated and deleted, in that order.
    pub(super) rows: [u32; 3],
    pub(super) table: Relation,
    pub(super) table_bytes: u64,
    pub(super) origin: Option<OriginId>,
    /// The commit time, if the last record is a plain commit, with no subxids or dropped files.
    pub(super) commit: Option<Timestamp>,
}

/// What is extracted from a record, for `Ledger` to handle in WAL order.
#[derive(Clone, Debug)]
pub(super) enum LedgerInput {
    Activity(Activity),
    Step(Step),
    /// A subtransaction belongs to this top-level transaction.
    Link {
        subxid: Xid,
        top: Xid,
    },
    /// This xid has touched one of the tables selected with `--table`.
    Wanted(Xid),
    /// This xid drops or truncates this relfilenode.
    Drop {
        xid: Xid,
        file: Relation,
    },
}

/// What an open xid has written so far. A subtransaction seldom has more than one `Activity`, and
/// `Brief` stores a single `Activity` in half the memory of a full `Transaction`.
#[derive(Clone, Debug, Default)]
enum OpenWork {
    #[default]
    Empty,
    Brief {
        activity: Activity,
        may_predate: bool,
    },
    Full(Box<Transaction>),
}

impl OpenWork {
    fn into_full(self) -> Transaction {
        match self {
            Self::Empty => Transaction::default(),
            Self::Full(transaction) => *transaction,
            Self::Brief { activity, may_predate } => {
                let mut transaction =
                    Transaction { xid: activity.xid, may_predate, ..Transaction::default() };
                transaction.add(&activity);
                transaction.add_table(&activity);
                transaction
            }
        }
    }

    fn add(&mut self, next: &Activity) {
        if let Self::Brief { activity, .. } = self
            && activity.merge(next)
        {
            return;
        }
        let transaction = self.full();
        transaction.add(next);
        transaction.add_table(next);
    }

    fn full(&mut self) -> &mut Transaction {
        match self {
            Self::Full(transaction) => transaction,
            _ => {
                *self = Self::Full(Box::new(std::mem::take(self).into_full()));
                self.full()
            }
        }
    }
}

impl Work for OpenWork {
    fn absorb(&mut self, subtransaction: Self) {
        self.full().absorb(&subtransaction.into_full());
    }

    fn wrote_only_its_end(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Brief { activity, .. } => activity.records == 1,
            Self::Full(transaction) => transaction.effort.records == 1,
        }
    }
}

impl Activity {
    /// Merges `next` into this activity and returns true, unless `next` has another xid or table,
    /// follows a commit, or could overflow the counters.
    #[inline(always)]
    pub(super) fn merge(&mut self, next: &Self) -> bool {
        let is_alike = self.xid == next.xid
            && self.commit.is_none()
            && (next.table_bytes == 0 || self.table_bytes == 0 || self.table == next.table)
            && (self.rows[0] | next.rows[0] | self.records | next.records) < u32::MAX / 2;
        if is_alike {
            (self.span.1, self.last, self.commit, self.origin) =
                (next.span.1, next.last, next.commit, self.origin.or(next.origin));
            (self.records, self.bytes) = (self.records + next.records, self.bytes + next.bytes);
            self.rows = [0, 1, 2].map(|kind| self.rows[kind] + next.rows[kind]);
            if next.table_bytes > 0 {
                (self.table, self.table_bytes) = (next.table, self.table_bytes + next.table_bytes);
            }
        }
        is_alike
    }
}

/// The open transactions, the totals of the ended transactions, and the largest of the ended ones.
#[derive(Clone, Debug, Default)]
pub(super) struct Ledger {
    open: OpenTransactions<OpenWork>,
    newest: Option<Xid>,
    /// The oldest xid known to have begun within the scanned LSN range. It is kept within 2^30 of
    /// the newest xid, so that wraparound does not reverse comparisons with it.
    pub(super) first_new: Option<Xid>,
    /// Whether every transaction is counted. It is false under `--table`, where only the
    /// transactions that touched the selected tables are counted.
    pub(super) keeps_all: bool,
    largest: Largest<Transaction>,
    totals: Summary,
}

impl Transaction {
    #[inline]
    fn add(&mut self, activity: &Activity) {
        let [inserted, updated, deleted] = activity.rows.map(u64::from);
        let rows = Rows { inserted, updated, deleted };
        let (records, bytes) = (activity.records.into(), activity.bytes);
        self.effort += Effort { records, bytes, rows, ..Effort::default() };
        self.extend_span(activity.span);
        self.last = activity.last;
        self.origin = self.origin.or(activity.origin);
    }

    fn add_table(&mut self, activity: &Activity) {
        if activity.table_bytes > 0 {
            self.tables.add(activity.table, activity.table_bytes);
        }
    }
}

impl Sequential for Ledger {
    type Event = LedgerInput;

    #[inline]
    fn handle(&mut self, event: LedgerInput) {
        match event {
            // Fast path for the common case: a transaction whose records, including its commit, are
            // all in one `Activity` is never added to `open`.
            LedgerInput::Activity(activity @ Activity { xid, commit: Some(time), .. })
                if !self.open.contains(xid) =>
            {
                let mut transaction =
                    Transaction { fate: Fate::Committed, time: Some(time), ..self.begin(xid) };
                transaction.add(&activity);
                self.close(transaction, |kept| kept.add_table(&activity));
            }
            LedgerInput::Activity(activity) => {
                let may_predate = self.may_predate(activity.xid);
                match self.open.entry(activity.xid) {
                    Entry::Vacant(place) => {
                        place.insert(OpenWork::Brief { activity, may_predate });
                    }
                    Entry::Occupied(place) => place.into_mut().add(&activity),
                }
                if let Some(time) = activity.commit {
                    self.end(&Ending::plain_commit(activity.xid, activity.last, time));
                }
            }
            LedgerInput::Link { subxid, top } => {
                if self.open.link(subxid, top) {
                    self.entry(top);
                }
            }
            LedgerInput::Step(Step::End(ending)) => self.end(&ending),
            LedgerInput::Step(Step::Running(running)) => {
                self.first_new.get_or_insert(running.next);
                let lost = self.open.sweep(&running, 0).unwrap_or_default();
                self.close_all(lost);
            }
            LedgerInput::Wanted(xid) => self.entry(xid).is_wanted = true,
            LedgerInput::Drop { xid, file } => self.entry(xid).dropped.push(file),
        }
    }
}

impl Ledger {
    pub(super) fn new(wanted: usize) -> Self {
        Self { keeps_all: true, largest: Largest::new(wanted), ..Self::default() }
    }

    #[inline]
    fn begin(&mut self, xid: Xid) -> Transaction {
        Transaction { xid, may_predate: self.may_predate(xid), ..Transaction::default() }
    }

    /// Updates the newest xid seen, and returns whether `xid` may have begun before the range.
    #[inline]
    fn may_predate(&mut self, xid: Xid) -> bool {
        const FAR: u32 = 1 << 30;
        if self.newest.is_none_or(|newest| newest.precedes(xid)) {
            self.newest = Some(xid);
            let oldest = Xid(xid.0.wrapping_sub(FAR));
            if self.first_new.is_some_and(|first| first.precedes(oldest)) {
                self.first_new = Some(oldest);
            }
        }
        self.first_new.is_none_or(|first| xid.precedes(first))
    }

    fn entry(&mut self, xid: Xid) -> &mut Transaction {
        let fresh = self.begin(xid);
        self.open.entry(xid).or_insert_with(|| OpenWork::Full(Box::new(fresh))).full()
    }

    fn end(&mut self, ending: &Ending) {
        // A two-phase transaction whose `PREPARE` record was not read began before the scanned
        // range.
        let may_predate = ending.was_prepared && !self.open.is_prepared(ending.xid);
        let Some((open, top)) = self.open.end(ending) else {
            self.entry(ending.xid).time = Some(ending.time);
            return;
        };
        let mut transaction =
            Transaction { fate: ending.fate, time: Some(ending.time), ..open.into_full() };
        transaction.may_predate |= may_predate;
        if ending.fate == Fate::Aborted {
            transaction.dropped.clear();
        }
        match top {
            Some(top) => {
                transaction.effort.undo();
                self.entry(top).absorb(&transaction);
            }
            None => self.close(transaction, |_| {}),
        }
    }

    /// Adds an ended transaction to the totals. `complete` fills in its remaining details, and is
    /// called only if the transaction may be among the largest.
    #[inline]
    fn close(&mut self, mut transaction: Transaction, complete: impl FnOnce(&mut Transaction)) {
        if self.first_new.is_none() {
            self.first_new = self.newest.map(|newest| Xid(newest.0.wrapping_add(1)));
        }
        if !self.keeps_all && !transaction.is_wanted {
            return;
        }
        if transaction.fate == Fate::Aborted {
            transaction.effort.undo();
        }
        self.totals.counts[transaction.fate as usize] += 1;
        self.totals.effort += transaction.effort;
        self.largest.offer(transaction.effort.bytes, || {
            complete(&mut transaction);
            transaction
        });
    }

    /// Adds to the totals the transactions that have no commit or abort record: those that a crash
    /// cut off, or that are still open or prepared.
    fn close_all(&mut self, all: Vec<(Xid, Fate, OpenWork)>) {
        for (xid, fate, open) in all {
            self.close(Transaction { xid, fate, ..open.into_full() }, |_| {});
        }
    }

    pub(super) fn gap(&mut self) {
        self.open.gap();
    }

    pub(super) fn into_summary(mut self) -> Summary {
        let still_open = self.open.drain();
        self.close_all(still_open);
        Summary { largest: self.largest.into_sorted(), ..self.totals }
    }
}
