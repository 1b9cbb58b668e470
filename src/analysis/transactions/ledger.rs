//! Keeps the open transactions, and closes them in WAL order.

use indexmap::map::Entry;

use super::summary::{Effort, Fate, Summary, Transaction};
use crate::analysis::by_xid::{ByXid, Tops, sorted};
use crate::analysis::largest::Largest;
use crate::analysis::lifecycle::{Running, Sweeps};
use crate::analysis::rows::Rows;
use crate::read::deferred::Sequential;
use crate::types::{Lsn, OriginId, Relation, Timestamp, Xid};

/// Consecutive records of one xid, with row changes in at most one table.
#[derive(Clone, Copy, Debug)]
pub(super) struct Activity {
    pub(super) xid: Xid,
    pub(super) span: (Lsn, Lsn),
    /// Where the last of them starts.
    pub(super) last: Lsn,
    pub(super) records: u32,
    pub(super) bytes: u64,
    /// Inserted, updated and deleted.
    pub(super) rows: [u32; 3],
    pub(super) table: Relation,
    pub(super) table_bytes: u64,
    pub(super) origin: Option<OriginId>,
    /// The last record is a commit that lists nothing.
    pub(super) commit: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub(super) struct Ending {
    pub(super) xid: Xid,
    pub(super) fate: Fate,
    pub(super) time: Timestamp,
    pub(super) subxids: Vec<Xid>,
    pub(super) dropped: Vec<Relation>,
    pub(super) was_prepared: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Event {
    Activity(Activity),
    Link {
        xid: Xid,
        top: Xid,
    },
    /// It has touched one of the tables that were asked for.
    Wanted(Xid),
    Truncate {
        xid: Xid,
        relation: Relation,
    },
    End(Box<Ending>),
    Running(Running),
}

/// A subtransaction seldom does more than one activity, which takes half the memory.
#[derive(Clone, Debug)]
enum Open {
    Brief { activity: Activity, may_predate: bool },
    Full(Box<Transaction>),
}

impl Open {
    fn into_full(self) -> Transaction {
        match self {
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
            Self::Brief { .. } => {
                *self = Self::Full(Box::new(self.clone().into_full()));
                self.full()
            }
        }
    }
}

impl Activity {
    /// Takes in the xid's next records, unless they change another table.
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

#[derive(Clone, Debug)]
pub(super) struct Ledger {
    /// Subtransactions too: a released one can still be undone with its parent.
    open: ByXid<Open>,
    sweeps: Sweeps,
    tops: Tops,
    /// The last subtransaction that aborted, and its top.
    last_undone: Option<(Xid, Xid)>,
    pub(super) newest: Option<Xid>,
    /// Xids from this one on began in the range. It is moved up before wraparound could fool it.
    pub(super) first_new: Option<Xid>,
    /// Or else only those that are wanted.
    pub(super) takes_all: bool,
    largest: Largest<Transaction>,
    totals: Summary,
}

impl Transaction {
    #[inline]
    fn add(&mut self, activity: &Activity) {
        let [inserted, updated, deleted] = activity.rows.map(u64::from);
        let rows = Rows { inserted, updated, deleted };
        self.effort += Effort {
            records: activity.records.into(),
            bytes: activity.bytes,
            rows,
            ..Effort::default()
        };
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
    type Event = Event;

    #[inline]
    fn handle(&mut self, event: Event) {
        match event {
            // A whole transaction at once, as is common, needs no place among the open ones.
            Event::Activity(activity @ Activity { xid, commit: Some(time), .. })
                if !self.open.contains_key(&xid) =>
            {
                let mut transaction =
                    Transaction { fate: Fate::Committed, time: Some(time), ..self.begin(xid) };
                transaction.add(&activity);
                self.close(transaction, |kept| kept.add_table(&activity));
            }
            Event::Activity(activity) => {
                let may_predate = self.may_predate(activity.xid);
                match self.open.entry(activity.xid) {
                    Entry::Vacant(place) => {
                        place.insert(Open::Brief { activity, may_predate });
                    }
                    Entry::Occupied(place) => place.into_mut().add(&activity),
                }
                if let Some(time) = activity.commit {
                    let transaction = Transaction {
                        fate: Fate::Committed,
                        time: Some(time),
                        ..self.take(activity.xid)
                    };
                    self.close(transaction, |_| {});
                }
            }
            Event::Link { xid, top } if xid != top => {
                self.entry(top);
                self.tops.insert(xid, top);
            }
            Event::Link { .. } => {}
            Event::Wanted(xid) => self.entry(xid).is_wanted = true,
            Event::Truncate { xid, relation } => self.entry(xid).dropped.push(relation),
            Event::End(ending) => self.end(*ending),
            Event::Running(running) => {
                self.first_new.get_or_insert(running.next);
                if !self.sweeps.is_due(&running, self.open.len() + self.tops.len()) {
                    return;
                }
                let top_of = |xid| self.tops.get(&xid).copied().unwrap_or(xid);
                let lost =
                    sorted(self.open.keys().copied().filter(|&xid| running.has_lost(top_of(xid))));
                self.close_all(lost, Some(Fate::Aborted));
                self.tops.retain(|_, top| !running.has_lost(*top));
            }
        }
    }
}

impl Ledger {
    pub(super) fn new(wanted: usize) -> Self {
        Self {
            open: ByXid::default(),
            sweeps: Sweeps::default(),
            tops: Tops::default(),
            last_undone: None,
            newest: None,
            first_new: None,
            takes_all: true,
            largest: Largest::new(wanted),
            totals: Summary::default(),
        }
    }

    #[inline]
    fn begin(&mut self, xid: Xid) -> Transaction {
        Transaction { xid, may_predate: self.may_predate(xid), ..Transaction::default() }
    }

    /// Takes note of an xid, and says whether it may have begun before the range.
    #[inline]
    fn may_predate(&mut self, xid: Xid) -> bool {
        const FAR: u32 = 1 << 30;
        if self.newest.is_none_or(|newest| newest.precedes(xid)) {
            self.newest = Some(xid);
            if let Some(first) =
                self.first_new.as_mut().filter(|first| first.precedes(Xid(xid.0.wrapping_sub(FAR))))
            {
                *first = Xid(xid.0.wrapping_sub(FAR));
            }
        }
        self.first_new.is_none_or(|first| xid.precedes(first))
    }

    fn entry(&mut self, xid: Xid) -> &mut Transaction {
        let fresh = self.begin(xid);
        self.open.entry(xid).or_insert_with(|| Open::Full(Box::new(fresh))).full()
    }

    fn take(&mut self, xid: Xid) -> Transaction {
        self.open.swap_remove(&xid).map_or_else(|| self.begin(xid), Open::into_full)
    }

    fn end(&mut self, Ending { xid, fate, time, subxids, dropped, was_prepared }: Ending) {
        let mut transaction = self.take(xid);
        transaction.may_predate |= was_prepared && transaction.fate != Fate::Prepared;
        let mut top = self.tops.remove(&xid);
        // The second phase lists again what the first has folded in.
        for subxid in
            subxids.into_iter().filter(|_| transaction.fate != Fate::Prepared).collect::<Vec<_>>()
        {
            let link = self.tops.remove(&subxid);
            top = top.or(link.filter(|&top| top != xid));
            let sub = self.take(subxid);
            transaction.absorb(&sub);
        }
        // A savepoint that wrote only through an inner one aborts right after that, and is not named.
        let encloses = |(inner, top): &(Xid, Xid)| {
            top.precedes(xid) && xid.precedes(*inner) && transaction.effort.records == 1
        };
        top = top.or(self.last_undone.take().filter(encloses).map(|(_, top)| top));
        (transaction.fate, transaction.time) = (fate, Some(time));
        match fate {
            Fate::Aborted => transaction.dropped.clear(),
            _ => transaction.dropped.extend(dropped),
        }
        match top {
            _ if fate == Fate::Prepared => {
                drop(self.open.insert(xid, Open::Full(Box::new(transaction))))
            }
            Some(top) if fate == Fate::Aborted => {
                transaction.effort.undo();
                self.entry(top).absorb(&transaction);
                self.last_undone = Some((xid, top));
            }
            _ => self.close(transaction, |_| {}),
        }
    }

    #[inline]
    fn close(&mut self, mut transaction: Transaction, complete: impl FnOnce(&mut Transaction)) {
        if self.first_new.is_none() {
            self.first_new = self.newest.map(|newest| Xid(newest.0.wrapping_add(1)));
        }
        if !self.takes_all && !transaction.is_wanted {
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

    /// Closes transactions that have no record of their end, subtransactions into their tops.
    fn close_all(&mut self, xids: Vec<Xid>, fate: Option<Fate>) {
        for xid in &xids {
            if let Some((top, sub)) = self
                .tops
                .remove(xid)
                .and_then(|top| Some((top, self.open.swap_remove(xid)?.into_full())))
            {
                self.entry(top).absorb(&sub);
            }
        }
        for xid in &xids {
            let Some(transaction) = self.open.swap_remove(xid).map(Open::into_full) else {
                continue;
            };
            self.close(
                Transaction {
                    fate: fate.filter(|_| !transaction.met_gap).unwrap_or(transaction.fate),
                    ..transaction
                },
                |_| {},
            );
        }
    }

    pub(super) fn gap(&mut self) {
        self.open.values_mut().for_each(|open| open.full().met_gap = true);
    }

    pub(super) fn into_summary(mut self) -> Summary {
        self.close_all(sorted(self.open.keys().copied()), None);
        Summary { largest: self.largest.into_sorted(), ..self.totals }
    }
}
