//! Predicts the WAL that the same rows would take if inserts were batched differently.

mod batching;
mod buffers;
mod free_space;
mod gather;
mod limit;
mod prediction;
mod run;
mod size;
mod tally;
mod tracker;

use std::num::{NonZeroU8, NonZeroU32};
use std::ops::{Range, RangeInclusive};

use std::sync::Arc;

pub use batching::Batching;
use buffers::{PartitionMap, RunTotals};
use free_space::Logging;
pub use limit::Limit;
pub(crate) use prediction::WITH_PAGE_HEADERS;
pub use prediction::{Footprint, Prediction, RunLengths, Saving};
use run::InsertGroup;
use size::{LOCK_LEN, ORIGIN_TAG, Overhead, Size, rows_in_image};
use tally::Tally;
use tracker::{RunAction, Tracker, TrackerEvent};

use crate::catalog::{Catalog, FileKind, Names, Selection};
use crate::error::Result;
use crate::format::block::Block;
use crate::format::kind::Kind;
use crate::format::ops::Class;
use crate::format::record::Record;
use crate::read::deferred::Deferred;
use crate::read::fold::{Fold, ScanStart};
use crate::read::scan::Scan;
use crate::rmgr::heap::tuple::Tuple;
use crate::rmgr::heap::{Heap, Insert, MultiInsert};
use crate::rmgr::xact::origin_growth;
use crate::totals::by_relation::ByRelation;
use crate::totals::extent::Extent;
use crate::totals::tables::Tables;
use crate::txn::{self, Ending, Fate};
use crate::types::{Fork, Lsn, Relation, Timestamp};

/// How many bytes of WAL before a range are read to learn whether FPIs are compressed and whether
/// hint bits are logged.
const LOOK_BACK: u64 = 16 << 20;

/// A [`Fold`] that predicts what batching inserts would save.
///
/// ```
/// use walstat::savings::{Batching, Savings};
/// use walstat::{Scan, WalSet};
///
/// let mut savings = Savings::new(Batching::Runs);
/// Scan::new().run(&WalSet::open("testdata/single-insert")?, &mut savings)?;
/// let total = savings.prediction().total();
/// assert!(total.observed().wal_bytes() > 2 * total.predicted().wal_bytes());
/// # Ok::<(), walstat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Savings {
    batching: Batching,
    as_subscriber: bool,
    partition_map: Arc<PartitionMap>,
    has_names: bool,
    has_begun: bool,
    /// The tables that the prediction is limited to, or `None` for all tables.
    only: Option<Selection>,
    logging: Logging,
    is_logical: bool,
    pub(crate) tables: Tables,
    extent: Extent,
    tallies: ByRelation<Tally>,
    /// The tally of the records that reference no block.
    rest: Tally,
    tracker: Deferred<Tracker>,
    data_lens: Vec<u16>,
}

impl Savings {
    /// How many rows COPY buffers at most.
    pub const COPY_BATCH_ROWS: NonZeroU32 = NonZeroU32::new(1000).unwrap();

    /// Predicts the WAL of the server that wrote it (and not of a subscriber), with batches of at
    /// most [`COPY_BATCH_ROWS`](Self::COPY_BATCH_ROWS) rows.
    pub fn new(batching: Batching) -> Self {
        let batch_rows = Self::COPY_BATCH_ROWS.get();
        let totals = RunTotals {
            batching,
            batch_rows,
            partition_map: Arc::default(),
            tallies: ByRelation::default(),
        };
        Self { tracker: Deferred::new(Tracker::new(totals)), ..Self::blank(batching) }
    }

    fn blank(batching: Batching) -> Self {
        Self {
            batching,
            as_subscriber: false,
            has_names: false,
            has_begun: false,
            only: None,
            partition_map: Arc::default(),
            logging: Logging::default(),
            is_logical: false,
            tables: Tables::new(),
            extent: Extent::default(),
            tallies: ByRelation::default(),
            rest: Tally::default(),
            tracker: Deferred::fork(),
            data_lens: Vec::new(),
        }
    }

    /// Sets the most rows in one batch. Call it before the scan.
    #[must_use]
    pub fn batch_rows(mut self, rows: NonZeroU32) -> Self {
        if let Some(tracker) = self.tracker.state_mut() {
            tracker.totals.batch_rows = rows.get();
        }
        self
    }

    /// Learns from `names` which relfilenodes are partitions, TOAST, catalogs or materialized
    /// views. `tables`, if given, limits the prediction to those tables.
    pub(crate) fn set_names(&mut self, names: &Names, tables: Option<Selection>) {
        self.has_names = true;
        self.only = tables;
        self.partition_map = Arc::new(PartitionMap::of(names));
        if let Some(tracker) = self.tracker.state_mut() {
            tracker.totals.partition_map = Arc::clone(&self.partition_map);
        }
    }

    /// Treats the WAL as a publisher's, and predicts a subscriber's WAL, whose records have origin
    /// tags.
    #[must_use]
    pub fn subscriber(self, as_subscriber: bool) -> Self {
        Self { as_subscriber, ..self }
    }

    /// The times of the first commit and the last, which tell what period the WAL covers.
    pub fn commit_times(&self) -> Option<RangeInclusive<Timestamp>> {
        self.extent.commit_times()
    }

    /// The prediction for the records so far.
    pub fn prediction(&self) -> Prediction {
        let only = self.only.as_ref();
        let tracker = self.tracker.state();
        let latest = tracker.map(Tracker::tallies_if_closed).unwrap_or_default();
        let commits = tracker.map(Tracker::commits).unwrap_or_default();
        let rest = Tally { commits, ..self.rest };
        Prediction::new(&self.tables, self.extent.bytes(), rest, only, |relation| {
            let mut parts =
                [&self.tallies, &latest].into_iter().filter_map(|tallies| tallies.get(relation));
            let mut tally = *parts.next()?;
            parts.for_each(|part| tally += *part);
            Some(self.settled(&tally))
        })
    }

    /// A relation's final tally, with the adjustments that can be made only after the whole scan.
    fn settled(&self, tally: &Tally) -> Tally {
        let mut tally = tally.settled();
        if self.batching.batches_runs() {
            tally.images = tally.free_space.with_copy(self.logging);
        } else {
            tally.batched = Size::default();
        }
        if self.batching == Batching::Across {
            tally.images += tally.free_space.without_competition(self.logging);
        }
        if self.batching == Batching::None && tally.inserts.records > 0 {
            tally.images = tally.free_space.without_copy(self.logging);
        }
        tally.locks += if self.is_logical { 0 } else { tally.keyless_deletes };
        tally.others += Size::of(1, LOCK_LEN) * tally.locks as i64;
        tally
    }

    #[inline(always)]
    fn emit_action(&mut self, record: &Record<'_>, action: RunAction, is_logical: bool) {
        let parents_are_named = is_logical && record.dialect().streams_logical_changes;
        self.tracker.emit(TrackerEvent::Action {
            xid: record.header_xid(),
            action,
            parents_are_named,
            commit: None,
        });
        self.is_logical |= is_logical;
    }

    #[inline(always)]
    fn emit_change(&mut self, record: &Record<'_>, points_into_toast: bool, is_logical: bool) {
        self.emit_action(record, RunAction::Change { points_into_toast }, is_logical);
    }

    /// Fast path: counts an insert that differs from the previous one only in its row's values, as
    /// most inserts of a bulk load do. Returns false for any other record.
    #[inline(always)]
    fn repeat(&mut self, record: &Record<'_>) -> bool {
        if record.kind() == Kind::HeapInsert
            && record.top_xid().is_none()
            && let Some(TrackerEvent::Action {
                xid,
                action: RunAction::Insert(last),
                commit: None,
                ..
            }) = self.tracker.last_noted()
            && *xid == record.header_xid()
            && let Ok(Some(change @ Heap::Insert(insert))) = Heap::parse(record)
            && last.absorb(record, &insert, self.as_subscriber)
        {
            self.tallies.entry(last.relation).row_bytes += u64::from(last.data_len);
            if self.as_subscriber {
                self.add_tag(record);
            }
            self.tables.add(record, Some(&change));
            self.extent.add(record);
            return true;
        }
        false
    }

    #[inline(always)]
    fn insert(&mut self, record: &Record<'_>, insert: &Insert<'_>) -> Result<()> {
        let (flags, block, relation) = (insert.flags(), insert.block(), insert.relation());
        let facts = |row: Tuple<'_>| {
            (row.data_len(), row.looks_like_toast_chunk(), row.points_into_toast(), row.is_frozen())
        };
        let (data_len, is_chunk_like, points_into_toast, is_frozen) = match insert.tuple() {
            Some(row) => facts(row),
            None => {
                let mut found = Default::default();
                rows_in_image(record, &block, [insert.offset()], |row| found = facts(row))?;
                found
            }
        };
        let has_toast_flag = flags.is_logical() && record.dialect().streams_logical_changes;
        let kind = self.partition_map.kinds.of(relation);
        let may_be_toast = is_chunk_like && !has_toast_flag && kind.is_none();
        let is_toast = flags.is_toast() || kind == Some(FileKind::Toast);
        let tally = self.tallies.entry(relation);
        tally.row_bytes += u64::from(data_len);
        tally.has_ordinary_rows |= !may_be_toast;
        // REFRESH MATERIALIZED VIEW writes frozen tuples, so it is recognized even without names.
        let is_internal = is_frozen || kind.is_some_and(|kind| kind != FileKind::Table);
        if is_toast || flags.is_speculative() || is_internal {
            tally.unbatchable_rows += 1;
            if !is_toast {
                self.emit_change(record, points_into_toast, flags.is_logical());
            }
            return Ok(());
        }
        let overhead = Overhead::of(record, &block, flags.is_logical(), self.as_subscriber);
        let singles = InsertGroup {
            relation,
            page: block.number(),
            overhead,
            data_len,
            count: 1,
            flags,
            may_be_toast,
            points_into_toast,
        };
        self.emit_action(record, RunAction::Insert(singles), flags.is_logical());
        Ok(())
    }

    #[inline(never)]
    fn multi_insert(&mut self, record: &Record<'_>, insert: &MultiInsert<'_>) -> Result<()> {
        let (block, is_logical) = (insert.block(), insert.flags().is_logical());
        let splits = self.batching == Batching::None
            && !self.partition_map.kinds.is_internal(insert.relation());
        let mut points_into_toast = false;
        self.data_lens.clear();
        let mut note = |row: Tuple<'_>| {
            self.data_lens.push(row.data_len());
            points_into_toast |= row.points_into_toast();
        };
        // Only splitting needs every row's size. Otherwise the first row is enough to detect TOAST.
        let wanted = if splits { usize::MAX } else { 1 };
        if insert.has_tuples() {
            insert.tuples().take(wanted).try_for_each(|row| row.map(&mut note))?;
        } else {
            rows_in_image(record, &block, insert.offsets().take(wanted), note)?;
        }
        let tagged_len = record.total_len() + self.tag_len(record);
        let tally = self.tallies.entry(insert.relation());
        tally.row_bytes += insert.data_len() as u64;
        tally.has_ordinary_rows = true;
        if splits {
            let overhead = Overhead::of(record, &block, is_logical, self.as_subscriber);
            tally.inserts += overhead.split(&self.data_lens) - Size::of(1, tagged_len);
        }
        self.emit_change(record, points_into_toast, is_logical);
        Ok(())
    }

    #[inline(always)]
    fn add_any(&mut self, record: &Record<'_>) -> Result<()> {
        // A subtransaction ends its parent's run of inserts. An `ASSIGNMENT` record names subxids
        // too long after they began for that, so only the top-level xid in a record's own header is
        // used to link a subxid to its transaction.
        if let Some((xid, top)) = record.xid().zip(record.top_xid()) {
            self.tracker.emit(TrackerEvent::Subtransaction { xid, top });
        }
        self.logging.extends_in_bulk = record.dialect().extends_in_bulk;
        if record.fpi_len() > 0 {
            self.note_images(record);
        }
        let change = Heap::parse(record)?;
        match &change {
            Some(Heap::Insert(insert)) => self.insert(record, insert)?,
            Some(Heap::MultiInsert(insert)) => self.multi_insert(record, insert)?,
            Some(Heap::Update(update)) => {
                self.note_lock(record, update.relation(), true);
                self.emit_change(record, update.points_into_toast(), update.is_logical());
            }
            Some(Heap::Delete(delete)) => {
                if !delete.withdraws_insert() {
                    self.note_lock(record, delete.relation(), delete.old_tuple().is_some());
                }
                self.emit_change(record, false, delete.old_tuple().is_some());
            }
            None if record.class() == Class::Commit => self.end(record)?,
            None => {}
        }
        if self.as_subscriber {
            self.add_tag(record);
        }
        self.tables.add(record, change.as_ref());
        self.extent.add(record);
        Ok(())
    }

    #[inline(never)]
    fn note_images(&mut self, record: &Record<'_>) {
        let is_for_hint = record.kind() == Kind::ImageForHint;
        self.logging.logs_hints |= is_for_hint;
        for block in record.blocks() {
            if let Some(image) = block.image() {
                self.logging.compresses = Some(image.compression().is_some());
            }
            if is_for_hint && block.fork() == Fork::FSM {
                let tally = self.tallies.entry(block.relation());
                tally.free_space.add_image(block.number(), record.total_len());
            }
        }
    }

    /// Counts the tuple lock that a subscriber would take before this update or delete. A record
    /// with an origin was written by a subscriber, so its lock is in the WAL already.
    #[inline]
    fn note_lock(&mut self, record: &Record<'_>, relation: Relation, has_key: bool) {
        if self.as_subscriber
            && !self.partition_map.kinds.is_internal(relation)
            && record.origin().is_none()
        {
            let tally = self.tallies.entry(relation);
            *if has_key { &mut tally.locks } else { &mut tally.keyless_deletes } += 1;
        }
    }

    /// The bytes of replication origin data that a subscriber would add to this record.
    fn tag_len(&self, record: &Record<'_>) -> u32 {
        let is_catalog = |block: Block<'_>| {
            self.partition_map.kinds.of(block.relation()) == Some(FileKind::Catalog)
        };
        if !self.as_subscriber
            || record.blocks().next().is_some_and(is_catalog)
            || record.origin().is_some()
        {
            return 0;
        }
        match record.kind() {
            Kind::HeapInsert
            | Kind::HeapMultiInsert
            | Kind::HeapUpdate
            | Kind::HeapDelete
            | Kind::HeapConfirm
            | Kind::HeapTruncate => ORIGIN_TAG,
            Kind::Commit => ORIGIN_TAG + origin_growth(record),
            _ => 0,
        }
    }

    #[inline(never)]
    fn add_tag(&mut self, record: &Record<'_>) {
        let growth = Size::of(1, record.total_len() + self.tag_len(record))
            - Size::of(1, record.total_len());
        let block = record.blocks().next();
        let tally = block.map_or(&mut self.rest, |block| self.tallies.entry(block.relation()));
        match record.kind() {
            Kind::HeapInsert | Kind::HeapMultiInsert => tally.inserts += growth,
            _ => tally.others += growth,
        }
    }

    #[inline]
    fn end(&mut self, record: &Record<'_>) -> Result<()> {
        if txn::is_plain_commit(record) {
            let xid = record.header_xid();
            let commit = NonZeroU8::new(record.total_len().min(255) as u8);
            match self.tracker.last_noted() {
                Some(TrackerEvent::Action { xid: last, commit: next @ None, .. })
                    if *last == xid =>
                {
                    *next = commit
                }
                _ => self.tracker.emit(TrackerEvent::End {
                    xid,
                    subxids: Box::default(),
                    is_abort: false,
                    commit,
                }),
            }
            return Ok(());
        }
        if let Some(Ending { xid, subxids, fate, .. }) = Ending::of(record)? {
            let is_abort = fate == Fate::Aborted;
            self.tracker.emit(TrackerEvent::End { xid, subxids, is_abort, commit: None });
        }
        Ok(())
    }
}

impl Fold for Savings {
    /// Reads the relations' names from the WAL unless `set_names` has supplied them, and learns
    /// from the WAL before the range whether FPIs are compressed and hint bits are logged.
    fn begin(&mut self, start: ScanStart<'_>) -> Result<()> {
        if std::mem::replace(&mut self.has_begun, true) || start.wal.is_stream() {
            return Ok(());
        }
        let (wal, scan) = (start.wal, Scan::new().threads(start.threads).range(start.range()));
        if !self.has_names {
            self.set_names(&Catalog::new(wal).run(wal, scan)?, None);
        }
        let mut earlier = Self { has_begun: true, ..Self::new(Batching::Existing) };
        if let Some(scan) = scan.before(wal, LOOK_BACK) {
            scan.run(wal, &mut earlier)?;
        }
        self.logging = earlier.logging;
        self.logging.logs_hints |= wal.has_checksums();
        Ok(())
    }

    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if self.repeat(record) { Ok(()) } else { self.add_any(record) }
    }

    /// A record of a filtered-out table can still end its transaction's run of inserts into another
    /// table, so every record is processed.
    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        self.record(record)
    }

    fn fork(&self) -> Self {
        Self {
            as_subscriber: self.as_subscriber,
            partition_map: Arc::clone(&self.partition_map),
            ..Self::blank(self.batching)
        }
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.tracker.append(later.tracker)?;
        self.extent.append(later.extent);
        self.tallies.append(later.tallies);
        if let Some(tracker) = self.tracker.state_mut() {
            // Move the tracker's tallies here, so that no relation is held in both.
            self.tallies.take_from(&mut tracker.totals.tallies);
        }
        self.rest += later.rest;
        self.logging += later.logging;
        self.is_logical |= later.is_logical;
        self.tables.append(later.tables)
    }

    fn gap(&mut self, _: Range<Lsn>) {
        self.extent.gap();
        if let Some(tracker) = self.tracker.state_mut() {
            tracker.close_all();
        }
    }
}
