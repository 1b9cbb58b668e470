//! Totals by record type, and counts of single-row inserts and multi-inserts.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use super::extent::{Extent, share_of};
use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::record::{Record, RecordType};
use crate::format::version::Dialect;
use crate::read::fold::Fold;
use crate::replay::work::{Cost, Work};
use crate::rmgr::heap::Heap;
use crate::types::{Lsn, Rmgr, Timestamp};

/// A number of records and their lengths, as in a row of `pg_waldump --stats`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, getset::CopyGetters, derive_more::AddAssign,
)]
#[getset(get_copy = "pub")]
pub struct Totals {
    /// The number of records.
    pub(crate) records: u64,
    /// The records' total length in bytes, including full-page images.
    pub(crate) bytes: u64,
    /// The total length of the full-page images in bytes, as stored in the WAL.
    pub(crate) fpi_bytes: u64,
}

impl Totals {
    /// The records' total length in bytes, without full-page images.
    pub fn record_bytes(&self) -> u64 {
        self.bytes - self.fpi_bytes
    }
}

/// The totals of either the `Heap/INSERT` records or the `Heap2/MULTI_INSERT` records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct Inserts {
    /// The number of records.
    pub(crate) records: u64,
    /// The number of rows inserted, including catalog rows and TOAST chunks.
    pub(crate) rows: u64,
    /// The records' total length in bytes, including full-page images.
    pub(crate) bytes: u64,
}

/// One record type's totals in two ranges of WAL that are compared, from before and after a change.
#[derive(Clone, Debug, Default, PartialEq, Eq, getset::CopyGetters)]
pub struct TypeChange {
    name: String,
    /// The totals in the earlier WAL.
    #[getset(get_copy = "pub")]
    before: Totals,
    /// The totals in the later WAL.
    #[getset(get_copy = "pub")]
    after: Totals,
}

impl TypeChange {
    /// The record type's name. Types in the two compared ranges of WAL are matched by name, since
    /// type codes differ between PostgreSQL versions.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// A [`Fold`] that totals records by type, and counts inserts and redo's work.
///
/// ```
/// use walstat::{Scan, Stats, WalSet};
///
/// let mut stats = Stats::new();
/// Scan::new().run(&WalSet::open("testdata/multi-insert")?, &mut stats)?;
/// let (largest, _totals) = stats.by_type()[0];
/// assert_eq!(largest.to_string(), "Heap2/MULTI_INSERT+INIT");
/// assert_eq!(stats.multi_inserts().rows(), 30_000);
/// # Ok::<(), walstat::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// The totals of the built-in record types, indexed by resource manager and then by the top
    /// four bits of `xl_info`.
    cells: Box<[[Totals; 16]; Rmgr::BUILT_IN]>,
    custom: BTreeMap<(Rmgr, u8), Totals>,
    dialect: Option<&'static Dialect>,
    multi_rows: u64,
    extent: Extent,
    /// The total length of the records that were filtered out (see `Fold::pass_over`).
    passed_bytes: u64,
    /// The redo work that cannot be derived from the totals by record type, such as restoring
    /// full-page images and creating or dropping files.
    extras: Work,
}

impl Stats {
    /// Creates a fold with all totals at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// The resource manager, the top four bits of `xl_info` and the totals of each record type that
    /// has at least one record.
    fn cells(&self) -> impl Iterator<Item = (Rmgr, u8, Totals)> + '_ {
        let built_in = Rmgr::built_in().zip(self.cells.iter()).flat_map(|(rmgr, cells)| {
            (0..16).zip(cells).map(move |(opcode, totals)| (rmgr, opcode << 4, *totals))
        });
        let custom = self.custom.iter().map(|(&(rmgr, info), &totals)| (rmgr, info, totals));
        built_in.chain(custom).filter(|(.., totals)| totals.records > 0)
    }

    fn grouped<K: Ord + Copy>(&self, key: impl Fn(&Dialect, Rmgr, u8) -> K) -> Vec<(K, Totals)> {
        let Some(dialect) = self.dialect else { return Vec::new() };
        let mut groups = BTreeMap::<K, Totals>::new();
        for (rmgr, info, totals) in self.cells() {
            *groups.entry(key(dialect, rmgr, info)).or_default() += totals;
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_key(|(_, totals)| std::cmp::Reverse(totals.bytes));
        groups
    }

    fn of_kind(&self, kind: Kind) -> Totals {
        let groups = self.grouped(|dialect, rmgr, info| dialect.entry(rmgr, info).kind == kind);
        groups.into_iter().find(|(is_wanted, _)| *is_wanted).unwrap_or_default().1
    }

    /// The totals of all records.
    pub fn totals(&self) -> Totals {
        self.grouped(|_, _, _| ()).pop().unwrap_or_default().1
    }

    /// The number of records.
    pub fn records(&self) -> u64 {
        self.totals().records
    }

    /// The bytes of WAL used: the LSN distance, including page headers and alignment, minus the
    /// space that SWITCH records skip. If a filter such as [`Only`](crate::catalog::Only) selects
    /// the records, this is the selected records' share of that space, in proportion to their
    /// lengths.
    pub fn wal_bytes(&self) -> u64 {
        share_of(self.extent.bytes(), self.totals().bytes, self.passed_bytes)
    }

    /// The bytes that SWITCH records leave unused at the ends of segments. They hold no WAL, but
    /// take room in an uncompressed archive. This is 0 if a filter left any record out.
    pub fn switch_bytes(&self) -> u64 {
        if self.passed_bytes == 0 { self.extent.skipped() } else { 0 }
    }

    /// The times of the first commit and the last, which tell what period the WAL covers.
    pub fn commit_times(&self) -> Option<RangeInclusive<Timestamp>> {
        self.extent.commit_times()
    }

    /// The totals of each record type that occurs, most bytes first.
    pub fn by_type(&self) -> Vec<(RecordType, Totals)> {
        self.grouped(RecordType::new)
    }

    /// The totals of each resource manager that occurs, most bytes first.
    pub fn by_rmgr(&self) -> Vec<(Rmgr, Totals)> {
        self.grouped(|_, rmgr, _| rmgr)
    }

    /// The `Heap/INSERT` records.
    pub fn single_inserts(&self) -> Inserts {
        let Totals { records, bytes, .. } = self.of_kind(Kind::HeapInsert);
        Inserts { records, rows: records, bytes }
    }

    /// The `Heap2/MULTI_INSERT` records.
    pub fn multi_inserts(&self) -> Inserts {
        let Totals { records, bytes, .. } = self.of_kind(Kind::HeapMultiInsert);
        Inserts { records, rows: self.multi_rows, bytes }
    }

    /// The rows inserted by single-row inserts and multi-inserts together.
    pub fn rows_inserted(&self) -> u64 {
        self.single_inserts().rows + self.multi_rows
    }

    /// The record types whose totals differ from those in `before`, the largest change in bytes
    /// first.
    pub(crate) fn changes_from(&self, before: &Self) -> Vec<TypeChange> {
        let mut types = BTreeMap::<String, TypeChange>::new();
        for (record_type, totals) in before.by_type() {
            types.entry(record_type.to_string()).or_default().before = totals;
        }
        for (record_type, totals) in self.by_type() {
            types.entry(record_type.to_string()).or_default().after = totals;
        }
        let changed = types.into_iter().filter(|(_, change)| change.before != change.after);
        let mut changes: Vec<_> =
            changed.map(|(name, change)| TypeChange { name, ..change }).collect();
        changes.sort_by_key(|change| {
            std::cmp::Reverse(change.before.bytes.abs_diff(change.after.bytes))
        });
        changes
    }

    /// The work of replaying these records, if every page stays in shared buffers.
    pub fn work(&self) -> Work {
        let mut work = self.extras;
        for (cost, totals) in
            self.grouped(|dialect, rmgr, info| Cost::from(dialect.entry(rmgr, info).class))
        {
            work[cost] = totals.records;
        }
        work[Cost::Row] = self.rows_inserted();
        work[Cost::Byte] = self.wal_bytes();
        work
    }

    #[inline(always)]
    fn count(&mut self, record: &Record<'_>) {
        let cell = match self.cells.get_mut(usize::from(record.rmgr().0)) {
            Some(cells) => &mut cells[usize::from(record.opcode())],
            None => self.custom_cell(record),
        };
        cell.records += 1;
        cell.bytes += u64::from(record.total_len());
        if record.fpi_len() > 0 {
            cell.fpi_bytes += u64::from(record.fpi_len());
        }
    }

    #[cold]
    fn custom_cell(&mut self, record: &Record<'_>) -> &mut Totals {
        self.custom.entry((record.rmgr(), record.opcode() << 4)).or_default()
    }

    #[inline(never)]
    fn add_any(&mut self, record: &Record<'_>) -> Result<()> {
        if record.kind() == Kind::HeapMultiInsert
            && let Some(Heap::MultiInsert(insert)) = Heap::parse(record)?
        {
            self.multi_rows += u64::from(insert.rows());
        }
        self.count(record);
        self.dialect = Some(record.dialect());
        self.extent.add(record);
        if Work::has_extras(record) {
            record.blocks().for_each(|block| self.extras.add_block(&block));
            self.extras.add_files(record);
        }
        Ok(())
    }
}

impl Fold for Stats {
    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        // Fast path: most records only change existing pages, and so add only to their type's
        // totals.
        if record.only_changes_pages()
            && record.kind() != Kind::HeapMultiInsert
            && self.extent.extend(record)
        {
            self.count(record);
            return Ok(());
        }
        self.add_any(record)
    }

    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        // Remember the dialect (the PostgreSQL version's table of record types) even for a record
        // that is filtered out. Once `extent` has seen a record, `Self::record` may take its fast
        // path, which does not set the dialect.
        self.dialect = Some(record.dialect());
        self.extent.add(record);
        self.passed_bytes += u64::from(record.total_len());
        Ok(())
    }

    fn fork(&self) -> Self {
        Self::new()
    }

    fn append(&mut self, later: Self) -> Result<()> {
        for (cell, more) in self.cells.as_flattened_mut().iter_mut().zip(later.cells.as_flattened())
        {
            *cell += *more;
        }
        for (key, more) in later.custom {
            *self.custom.entry(key).or_default() += more;
        }
        self.dialect = self.dialect.or(later.dialect);
        self.multi_rows += later.multi_rows;
        self.extent.append(later.extent);
        self.passed_bytes += later.passed_bytes;
        self.extras += later.extras;
        Ok(())
    }

    fn gap(&mut self, _: Range<Lsn>) {
        self.extent.gap();
    }
}
