//! Finds the largest transactions, and what was rolled back.

mod ledger;
mod summary;

use std::ops::Range;

use ledger::{Activity, Ending, Event, Ledger};
pub use summary::{Effort, Fate, Summary, Transaction};

use super::lifecycle::{Running, links};
use super::rows::Rows;
use crate::error::Result;
use crate::format::ops::{Class, Op};
use crate::format::parse;
use crate::format::record::Record;
use crate::read::deferred::Deferred;
use crate::read::fold::Fold;
use crate::rmgr::heap::Heap;
use crate::rmgr::misc::{FileTruncate, view};
use crate::rmgr::xact::{Xact, is_elaborate_end};
use crate::types::{Lsn, Relation, Xid};

/// A [`Fold`] that follows transactions to their ends. Memory follows the open ones.
///
/// Only from version 14, at `wal_level = logical`, does WAL always say whose savepoint was rolled
/// back. Otherwise one may be listed as an aborted transaction of its own; the totals are right.
///
/// ```
/// use walstat::transactions::{Fate, Transactions};
/// use walstat::{Scan, WalSet};
///
/// let mut transactions = Transactions::new(10);
/// Scan::new().run(&WalSet::open("testdata/single-insert")?, &mut transactions)?;
/// let summary = transactions.summary();
/// let largest = &summary.largest()[0];
/// assert_eq!((largest.fate(), largest.effort().rows().inserted()), (Fate::Committed, 30_000));
/// # Ok::<(), walstat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Transactions {
    ledger: Deferred<Ledger>,
}

impl Transactions {
    /// A fold that keeps the `largest` transactions in full, and the totals of all.
    pub fn new(largest: usize) -> Self {
        Self { ledger: Deferred::new(Ledger::new(largest)) }
    }

    /// Learns from a fold of the WAL just before the range which transactions began earlier.
    #[must_use]
    pub fn preceded_by(mut self, earlier: &Self) -> Self {
        if let Some((ledger, earlier)) = self.ledger.state_mut().zip(earlier.ledger.state()) {
            ledger.first_new = earlier.newest.map(|newest| Xid(newest.0.wrapping_add(1)));
        }
        self
    }

    /// The result for the records so far.
    pub fn summary(&self) -> Summary {
        self.ledger.state().cloned().map(Ledger::into_summary).unwrap_or_default()
    }

    #[inline(always)]
    fn count(&mut self, record: &Record<'_>, xid: Xid, is_plain_commit: bool) -> Result<()> {
        let (bytes, mut rows) = (u64::from(record.total_len()), Rows::default());
        let (mut table, mut table_bytes) = (Relation::default(), 0);
        if let Some(change) = Heap::parse(record)? {
            (table, table_bytes) = (change.relation(), bytes);
            if !table.is_catalog()
                && !matches!(change, Heap::Insert(insert) if insert.flags().is_toast())
            {
                rows.count(&change);
            }
        }
        let rows = [rows.inserted, rows.updated, rows.deleted].map(|count| count as u32);
        let commit = if is_plain_commit { Some(view(record, parse::timestamp)?) } else { None };
        match self.ledger.last_noted() {
            // A chunk is at most 1 GiB, so only false row counts could overflow.
            Some(Event::Activity(last))
                if last.xid == xid
                    && last.commit.is_none()
                    && (table_bytes == 0 || last.table_bytes == 0 || last.table == table)
                    && last.rows[0] < u32::MAX / 2 =>
            {
                (last.span.1, last.commit, last.origin) =
                    (record.end_lsn(), commit, last.origin.or(record.origin()));
                (last.records, last.bytes) = (last.records + 1, last.bytes + bytes);
                last.rows = [0, 1, 2].map(|kind| last.rows[kind] + rows[kind]);
                if table_bytes > 0 {
                    (last.table, last.table_bytes) = (table, last.table_bytes + table_bytes);
                }
            }
            _ => {
                let (span, origin) = ((record.lsn(), record.end_lsn()), record.origin());
                self.ledger.emit(Event::Activity(Activity {
                    xid,
                    span,
                    records: 1,
                    bytes,
                    rows,
                    table,
                    table_bytes,
                    origin,
                    commit,
                }));
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn end(&mut self, record: &Record<'_>) -> Result<()> {
        let ending = match Xact::parse(record)? {
            Some(Xact::Commit(end) | Xact::Abort(end)) => Ending {
                xid: end.xid(),
                fate: if record.op() == Op::Commit { Fate::Committed } else { Fate::Aborted },
                time: end.time(),
                subxids: end.subxids().collect(),
                dropped: end.dropped_relations().collect(),
                was_prepared: end.was_prepared(),
            },
            Some(Xact::Prepare(prepare)) => Ending {
                xid: prepare.xid(),
                fate: Fate::Prepared,
                time: prepare.time(),
                subxids: prepare.subxids().collect(),
                dropped: Vec::new(),
                was_prepared: false,
            },
            _ => return Ok(()),
        };
        self.count(record, ending.xid, false)?;
        self.ledger.emit(Event::End(Box::new(ending)));
        Ok(())
    }
}

impl Fold for Transactions {
    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        links(record, |xid, top| self.ledger.emit(Event::Link { xid, top }))?;
        let is_plain_commit = record.op() == Op::Commit && !is_elaborate_end(record);
        match (record.op(), record.xid()) {
            _ if record.layout.class == Class::Commit && !is_plain_commit => {
                return self.end(record);
            }
            (Op::RunningXacts, _) => self.ledger.emit(Event::Running(Running::of(record)?)),
            (Op::FileTruncate, Some(xid)) => {
                self.ledger.emit(Event::Truncate {
                    xid,
                    relation: view(record, FileTruncate::parse)?.relation,
                });
            }
            _ => {}
        }
        record.xid().map_or(Ok(()), |xid| self.count(record, xid, is_plain_commit))
    }

    fn fork(&self) -> Self {
        Self { ledger: Deferred::fork() }
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.ledger.append(later.ledger)
    }

    fn gap(&mut self, _: Range<Lsn>) {
        self.ledger.state_mut().into_iter().for_each(Ledger::gap);
    }
}
