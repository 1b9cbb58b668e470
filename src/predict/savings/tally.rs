//! One relfilenode's insert counts, and the predicted changes to its WAL records.

use std::ops::AddAssign;

use super::free_space::FreeSpace;
use super::size::Size;

/// The lower bound, in rows, of each bucket in the histogram of run lengths.
pub(super) const RUN_BUCKETS: [u64; 7] = [1, 2, 10, 100, 1_000, 10_000, 100_000];

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    /// The change to insert records that applies to any kind of relation: added origin tags, and
    /// multi-inserts split into single inserts.
    pub(super) inserts: Size,
    /// The change to other records: added origin tags and tuple lock records.
    pub(super) others: Size,
    /// The change to commit records.
    pub(super) commits: Size,
    /// The change to `FPI_FOR_HINT` records.
    pub(super) images: Size,
    /// The change from turning runs of single inserts into multi-inserts. It is discarded if the
    /// relation turns out to be a TOAST table.
    pub(super) batched: Size,
    pub(super) free_space: FreeSpace,
    /// The tuple lock records that a subscriber would add: it locks each row before an update or
    /// delete.
    pub(super) locks: u64,
    /// Deletes that log no replica identity. In logical WAL these are not replicated, as with
    /// deletes of TOAST chunks, so they add no lock.
    pub(super) keyless_deletes: u64,
    /// A histogram of the lengths of runs, where a run is one transaction's consecutive single
    /// inserts into this relation: (runs, rows) for each bucket of `RUN_BUCKETS`.
    pub(super) runs: [(u64, u64); RUN_BUCKETS.len()],
    pub(super) unbatchable_rows: u64,
    pub(super) row_bytes: u64,
    /// Whether a row with a TOAST pointer directly followed rows of this relation that look like
    /// TOAST chunks, which is evidence that it is a TOAST table.
    pub(super) is_pointed_to: bool,
    pub(super) has_ordinary_rows: bool,
}

impl Tally {
    pub(super) fn add_run(&mut self, rows: u64) {
        let bucket =
            &mut self.runs[RUN_BUCKETS.iter().rposition(|&shortest| shortest <= rows).unwrap_or(0)];
        *bucket = (bucket.0 + 1, bucket.1 + rows);
    }

    /// Undoes the predicted batching if the relation has turned out to be a TOAST table.
    pub(super) fn settled(mut self) -> Self {
        if self.is_pointed_to && !self.has_ordinary_rows {
            (self.batched, self.free_space) = Default::default();
            self.keyless_deletes = 0;
            self.unbatchable_rows +=
                std::mem::take(&mut self.runs).iter().map(|(_, rows)| rows).sum::<u64>();
        }
        self
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.inserts += other.inserts;
        self.others += other.others;
        self.commits += other.commits;
        self.images += other.images;
        self.batched += other.batched;
        self.free_space += other.free_space;
        self.locks += other.locks;
        self.keyless_deletes += other.keyless_deletes;
        for (bucket, (runs, rows)) in self.runs.iter_mut().zip(other.runs) {
            *bucket = (bucket.0 + runs, bucket.1 + rows);
        }
        self.unbatchable_rows += other.unbatchable_rows;
        self.row_bytes += other.row_bytes;
        self.is_pointed_to |= other.is_pointed_to;
        self.has_ordinary_rows |= other.has_ordinary_rows;
    }
}
