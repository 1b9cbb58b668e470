//! The result of [`Savings`](crate::savings::Savings).

use std::ops::RangeInclusive;

use super::tally::{RUN_BUCKETS, Tally};
use crate::catalog::Selection;
use crate::format::page::{PAGE, SHORT_HEADER};
use crate::replay::work::{Cost, Work};
use crate::totals::extent::share_of;
use crate::totals::tables::{TableStats, Tables};
use crate::types::Relation;

/// The factor by which WAL page headers increase the space that records take.
pub(crate) const WITH_PAGE_HEADERS: f64 = PAGE as f64 / (PAGE - SHORT_HEADER as u64) as f64;

/// The bytes of WAL that `padded` bytes of aligned records take once WAL page headers are added.
fn with_page_headers(padded: i64) -> i64 {
    (i128::from(padded) * i128::from(PAGE) / i128::from(PAGE - SHORT_HEADER as u64)) as i64
}

/// The size of some WAL, and the work of replaying it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct Footprint {
    /// The number of records.
    records: u64,
    /// The total length of the heap insert and multi-insert records, including their FPIs.
    insert_bytes: u64,
    /// The work of replay, if every page stays in shared buffers.
    work: Work,
}

impl Footprint {
    /// The bytes of WAL, including WAL page headers and record alignment.
    pub fn wal_bytes(&self) -> u64 {
        self.work[Cost::Byte]
    }

    /// The number of heap insert and multi-insert records.
    pub fn insert_records(&self) -> u64 {
        self.work[Cost::HeapInsert]
    }
}

/// Some WAL as it is and as it would be, and what stands in the way of a larger gain.
#[derive(Clone, Copy, Debug, derive_more::AddAssign)]
pub struct Saving {
    stats: TableStats,
    wal_bytes: u64,
    tally: Tally,
}

impl Saving {
    /// The WAL as it is.
    pub fn observed(&self) -> Footprint {
        let mut work = self.stats.work();
        work[Cost::Byte] = self.wal_bytes;
        Footprint {
            records: self.stats.totals.records,
            insert_bytes: self.stats.insert_bytes,
            work,
        }
    }

    /// The WAL as it would be.
    pub fn predicted(&self) -> Footprint {
        let Footprint { records, insert_bytes, mut work } = self.observed();
        let Tally { inserts, batched, others, commits, images, .. } = self.tally;
        let change = inserts + batched;
        let all = change + others + commits + images;
        for (cost, more) in [
            (Cost::HeapInsert, change.records),
            (Cost::HeapChange, others.records),
            (Cost::Commit, commits.records),
            (Cost::OtherRecord, images.records),
            (Cost::Image, images.records),
            (Cost::Byte, with_page_headers(all.padded)),
        ] {
            work[cost] = work[cost].saturating_add_signed(more);
        }
        Footprint {
            records: records.saturating_add_signed(all.records),
            insert_bytes: insert_bytes.saturating_add_signed(change.bytes),
            work,
        }
    }

    /// The rows inserted.
    pub fn rows(&self) -> u64 {
        self.stats.rows().inserted
    }

    /// The rows inserted singly that nothing can batch: TOAST chunks, catalog rows, and those of
    /// `ON CONFLICT` and of materialized views.
    pub fn unbatchable_rows(&self) -> u64 {
        self.tally.unbatchable_rows
    }

    /// The bytes of the inserted rows themselves, which batching cannot shrink.
    pub fn row_bytes(&self) -> u64 {
        self.tally.row_bytes
    }

    /// The bytes of index records, without their images. Batching leaves them as they are.
    pub fn index_bytes(&self) -> u64 {
        self.stats.index_bytes
    }

    /// The bytes of full-page images. Batching does not reduce their number.
    pub fn fpi_bytes(&self) -> u64 {
        self.stats.totals.fpi_bytes
    }

    /// A histogram of the lengths of runs of single inserts. The first bucket holds one-row runs.
    pub fn run_lengths(&self) -> impl Iterator<Item = RunLengths> + use<> {
        let longest = RUN_BUCKETS.into_iter().skip(1).map(|next| next - 1).chain([u64::MAX]);
        let ranges =
            RUN_BUCKETS.into_iter().zip(longest).map(|(shortest, longest)| shortest..=longest);
        ranges.zip(self.tally.runs).map(|(lengths, (runs, rows))| RunLengths {
            lengths,
            runs,
            rows,
        })
    }
}

/// One bucket of the histogram of run lengths. A run is a sequence of single inserts that could be
/// batched together.
#[derive(Clone, Debug, PartialEq, Eq, getset::CopyGetters)]
pub struct RunLengths {
    lengths: RangeInclusive<u64>,
    /// The number of such runs.
    #[getset(get_copy = "pub")]
    runs: u64,
    /// The total number of rows in these runs.
    #[getset(get_copy = "pub")]
    rows: u64,
}

impl RunLengths {
    /// The run lengths that this histogram bucket covers, in rows. The last bucket ends at
    /// `u64::MAX`.
    pub fn lengths(&self) -> RangeInclusive<u64> {
        self.lengths.clone()
    }
}

/// What batching would save, in total and by table.
#[derive(Clone, Debug)]
pub struct Prediction {
    total: Saving,
    tables: Vec<(Relation, Saving)>,
}

impl Prediction {
    pub(super) fn new(
        tables: &Tables,
        wal_bytes: u64,
        rest: Tally,
        only: Option<&Selection>,
        tally_of: impl Fn(Relation) -> Option<Tally>,
    ) -> Self {
        let tally = if only.is_some() { Tally::default() } else { rest };
        let mut total = Saving { stats: TableStats::default(), wal_bytes, tally };
        let mut savings = Vec::new();
        let mut passed_bytes = 0;
        for (relation, stats) in tables.by_relation() {
            if only
                .is_some_and(|only| !relation.is_some_and(|relation| only.ever_contains(relation)))
            {
                passed_bytes += stats.totals.bytes;
                continue;
            }
            total.stats += stats;
            let Some(relation) = relation else { continue };
            let Some(tally) = tally_of(relation) else { continue };
            total.tally += tally;
            if stats.rows().inserted > 0 {
                let wal_bytes = with_page_headers(stats.work()[Cost::Byte] as i64) as u64;
                savings.push((relation, Saving { stats, wal_bytes, tally }));
            }
        }
        total.wal_bytes = share_of(wal_bytes, total.stats.totals.bytes, passed_bytes);
        let change = |saving: &Saving| {
            saving.observed().wal_bytes().abs_diff(saving.predicted().wal_bytes())
        };
        savings.sort_by_cached_key(|(relation, saving)| {
            (std::cmp::Reverse((change(saving), saving.stats.totals.bytes)), *relation)
        });
        Self { total, tables: savings }
    }

    /// The saving over all of the WAL.
    pub fn total(&self) -> Saving {
        self.total
    }

    /// Each relation that rows were inserted into, largest change first. A table's indexes and
    /// TOAST relation are not counted with it.
    pub fn tables(&self) -> &[(Relation, Saving)] {
        &self.tables
    }
}
