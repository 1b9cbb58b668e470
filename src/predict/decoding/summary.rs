//! The results of [`Decoding`](crate::decoding::Decoding).

use std::collections::{BTreeMap, BTreeSet};

use crate::types::{Oid, Relation, Xid};

/// Spills or streams, counted as in `pg_stat_replication_slots`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct Evictions {
    /// `spill_txns`, which counts subtransactions too, or `stream_txns`, which does not.
    pub(super) transactions: u64,
    /// `spill_count` or `stream_count`.
    pub(super) count: u64,
    /// `spill_bytes` or `stream_bytes`.
    pub(super) bytes: u64,
}

/// A top-level transaction that did not fit in memory.
#[derive(Clone, Debug, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct Culprit {
    /// The transaction's xid.
    pub(super) xid: Xid,
    /// The transaction's part of `spill_bytes`.
    pub(super) spill_bytes: u64,
    /// The transaction's part of `stream_bytes`.
    pub(super) stream_bytes: u64,
    /// The relation that accounts for most of the transaction's spilled and streamed bytes.
    pub(super) chief_table: Option<Relation>,
}

/// What a slot would do at one `logical_decoding_work_mem`.
#[derive(Clone, Debug, Default, getset::CopyGetters)]
pub struct Simulation {
    /// The simulated `logical_decoding_work_mem`, in bytes.
    #[getset(get_copy = "pub")]
    pub(super) work_mem: u64,
    /// The counts of changes that are spilled to disk.
    #[getset(get_copy = "pub")]
    pub(super) spills: Evictions,
    /// The counts of changes that are streamed before their transaction commits.
    #[getset(get_copy = "pub")]
    pub(super) streams: Evictions,
    pub(super) culprits: Vec<Culprit>,
    pub(super) spilled_tables: Vec<(Relation, u64)>,
    pub(super) streamed_tables: Vec<(Relation, u64)>,
}

/// Bytes of changes that were evicted from the reorder buffer, by spilling or by streaming.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::AddAssign, getset::CopyGetters,
)]
#[getset(get_copy = "pub")]
pub struct Evicted {
    /// The bytes that were spilled to disk.
    spill_bytes: u64,
    /// The bytes that were streamed to the subscriber.
    stream_bytes: u64,
}

impl Simulation {
    /// The spilled and streamed bytes of each table, largest total first.
    pub fn tables(&self) -> Vec<(Relation, Evicted)> {
        let mut tables = BTreeMap::<Relation, Evicted>::new();
        for &(relation, bytes) in &self.spilled_tables {
            tables.entry(relation).or_default().spill_bytes = bytes;
        }
        for &(relation, bytes) in &self.streamed_tables {
            tables.entry(relation).or_default().stream_bytes = bytes;
        }
        let mut tables = Vec::from_iter(tables);
        tables.sort_by_key(|(_, evicted)| {
            std::cmp::Reverse(evicted.spill_bytes + evicted.stream_bytes)
        });
        tables
    }

    /// The spilled and streamed bytes of all tables that are not in `tables`, which may for example
    /// be the published tables.
    pub fn evicted_outside(&self, tables: &BTreeSet<Relation>) -> Evicted {
        let sum = |all: &[(Relation, u64)]| {
            all.iter().filter(|(table, _)| !tables.contains(table)).map(|(_, bytes)| bytes).sum()
        };
        Evicted { spill_bytes: sum(&self.spilled_tables), stream_bytes: sum(&self.streamed_tables) }
    }

    /// The 100 transactions with the most bytes spilled and streamed, largest first.
    pub fn culprits(&self) -> &[Culprit] {
        &self.culprits
    }

    /// The bytes of each relation's rows that are spilled, largest first.
    pub fn spilled_tables(&self) -> &[(Relation, u64)] {
        &self.spilled_tables
    }

    /// The bytes of each relation's rows that are streamed, largest first.
    pub fn streamed_tables(&self) -> &[(Relation, u64)] {
        &self.streamed_tables
    }
}

/// What a replication slot in one database would do.
#[derive(Clone, Debug, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct Slot {
    /// The OID of the slot's database.
    pub(super) database: Oid,
    /// The size in bytes of all the database's changes, as the reorder buffer counts them.
    pub(super) change_bytes: u64,
    /// The peak size of the reorder buffer in bytes, if it had no memory limit.
    pub(super) peak_bytes: u64,
    #[getset(skip)]
    pub(super) simulations: Vec<Simulation>,
}

impl Slot {
    /// The least that `logical_decoding_work_mem` can be, in bytes.
    pub const LEAST_WORK_MEM: u64 = 64 << 10;

    /// The smallest `logical_decoding_work_mem`, in bytes, at which nothing is spilled or streamed.
    pub fn sufficient_work_mem(&self) -> u64 {
        (self.peak_bytes + 1).next_multiple_of(1 << 10).max(Self::LEAST_WORK_MEM)
    }

    /// The result for each simulated `logical_decoding_work_mem`, in the order given.
    pub fn simulations(&self) -> &[Simulation] {
        &self.simulations
    }

    /// The smallest of the simulated settings at which nothing spills, in bytes.
    pub fn least_simulated_without_spill(&self) -> Option<u64> {
        let without_spill = self.simulations.iter().filter(|it| it.spills.count == 0);
        without_spill.map(|simulation| simulation.work_mem).min()
    }
}
