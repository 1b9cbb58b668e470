//! Finds the largest transactions, and what was rolled back.

mod ledger;
mod summary;

use std::ops::Range;
use std::sync::Arc;

use ledger::{Activity, Ledger, LedgerInput};
pub use summary::{Effort, Summary, Transaction};

use crate::catalog::{Catalog, FileKinds, Names, Selection};
use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::read::deferred::Deferred;
use crate::read::fold::{Fold, ScanStart};
use crate::read::scan::Scan;
use crate::rmgr::heap::Heap;
use crate::rmgr::storage::Storage;
use crate::rmgr::xact::end_time;
use crate::totals::rows::Rows;
pub use crate::txn::Fate;
use crate::txn::{self, Step, links};
use crate::types::{Lsn, Relation, Xid};

/// A [`Fold`] that totals the WAL of each transaction. Its memory use grows with the number of open
/// transactions.
///
/// A rolled-back subtransaction may be listed as an aborted transaction of its own, because the WAL
/// is sure to name its top-level xid only from PostgreSQL 14 and at `wal_level = logical`. The
/// totals of records, bytes and rows are right either way.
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
    only: Option<Arc<Selection>>,
    /// Which files are TOAST or catalogs, whose rows do not count.
    kinds: Arc<FileKinds>,
    has_names: bool,
    has_begun: bool,
}

impl Transactions {
    /// Creates a fold that keeps details of the `largest` biggest transactions by WAL bytes, and
    /// totals of all transactions.
    pub fn new(largest: usize) -> Self {
        let ledger = Deferred::new(Ledger::new(largest));
        Self { ledger, only: None, kinds: Arc::default(), has_names: false, has_begun: false }
    }

    /// Learns from `names` which files are TOAST or catalogs. If `tables` is given, a transaction
    /// is counted only if it writes to one of those tables or drops one of their files, and its
    /// records for other tables are left out.
    pub(crate) fn set_names(&mut self, names: &Names, tables: Option<Selection>) {
        if let Some(ledger) = self.ledger.state_mut() {
            ledger.keeps_all = tables.is_none();
        }
        self.kinds = Arc::new(names.file_kinds());
        self.only = tables.map(Arc::new);
        self.has_names = true;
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
            if !self.kinds.is_internal(table)
                && !matches!(change, Heap::Insert(insert) if insert.flags().is_toast())
            {
                rows.count(&change);
            }
        }
        let rows = [rows.inserted, rows.updated, rows.deleted].map(|count| count as u32);
        let activity = Activity {
            xid,
            span: (record.lsn(), record.end_lsn()),
            last: record.lsn(),
            records: 1,
            bytes,
            rows,
            table,
            table_bytes,
            origin: record.origin(),
            commit: end_time(record).filter(|_| is_plain_commit),
        };
        if let Some(LedgerInput::Activity(last)) = self.ledger.last_noted()
            && last.merge(&activity)
        {
            return Ok(());
        }
        self.ledger.emit(LedgerInput::Activity(activity));
        Ok(())
    }

    #[inline(never)]
    fn step(&mut self, record: &Record<'_>, step: Step) -> Result<()> {
        if let Step::End(ending) = &step {
            let xid = ending.xid;
            self.count(record, xid, false)?;
            for file in txn::dropped_files(record)? {
                if self.only.as_ref().is_some_and(|tables| tables.contains(file, record.lsn())) {
                    self.ledger.emit(LedgerInput::Wanted(xid));
                }
                self.ledger.emit(LedgerInput::Drop { xid, file });
            }
        }
        self.ledger.emit(LedgerInput::Step(step));
        Ok(())
    }
}

impl Fold for Transactions {
    /// Reads the relation names, unless `set_names` has supplied them, and finds the first xid that
    /// began within the scanned range.
    fn begin(&mut self, start: ScanStart<'_>) -> Result<()> {
        if std::mem::replace(&mut self.has_begun, true) || start.wal.is_stream() {
            return Ok(());
        }
        let (wal, scan) = (start.wal, Scan::new().threads(start.threads).range(start.range()));
        if !self.has_names {
            self.set_names(&Catalog::new(wal).run(wal, scan)?, None);
        }
        if let Some(ledger) = self.ledger.state_mut() {
            ledger.first_new = txn::next_xid_at(wal, scan)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        links(record, |subxid, top| self.ledger.emit(LedgerInput::Link { subxid, top }))?;
        if let Some((tables, block)) =
            self.only.as_ref().and_then(|it| Some((it, record.blocks().next()?)))
        {
            match record.xid() {
                Some(xid) if tables.contains(block.relation(), record.lsn()) => {
                    self.ledger.emit(LedgerInput::Wanted(xid))
                }
                _ => return Ok(()),
            }
        }
        let is_plain_commit = txn::is_plain_commit(record);
        if !is_plain_commit && let Some(step) = Step::of(record)? {
            return self.step(record, step);
        }
        if record.kind() == Kind::StorageTruncate
            && let Some((xid, Storage::Truncate(truncate))) =
                record.xid().zip(Storage::parse(record)?)
        {
            self.ledger.emit(LedgerInput::Drop { xid, file: truncate.relation });
        }
        record.xid().map_or(Ok(()), |xid| self.count(record, xid, is_plain_commit))
    }

    /// A record that is filtered out is not counted, but may still end a transaction or link a
    /// subxid to its parent.
    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        if record.blocks().next().is_none() {
            return self.record(record);
        }
        links(record, |subxid, top| self.ledger.emit(LedgerInput::Link { subxid, top }))
    }

    fn fork(&self) -> Self {
        Self {
            ledger: Deferred::fork(),
            only: self.only.clone(),
            kinds: Arc::clone(&self.kinds),
            ..*self
        }
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.ledger.append(later.ledger)
    }

    fn gap(&mut self, _: Range<Lsn>) {
        if let Some(ledger) = self.ledger.state_mut() {
            ledger.gap();
        }
    }
}
