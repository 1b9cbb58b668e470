//! The result of [`WhatIf`](super::WhatIf).

use std::ops::{Add, Index, IndexMut, RangeInclusive, Sub};
use std::time::Duration;

use super::change::Change;
use super::statements::{Statements, Withheld};
use crate::replay::Model;
use crate::replay::work::{COSTS, Cost, Work};

/// Counts of records, FPI bytes and replay work, or differences between such counts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Amounts {
    pub(super) records: f64,
    pub(super) fpi_bytes: f64,
    work: [f64; COSTS],
}

impl Amounts {
    pub(super) fn new(records: u64, fpi_bytes: u64, work: Work) -> Self {
        let work = std::array::from_fn(|index| work[Cost::ALL[index]] as f64);
        Self { records: records as f64, fpi_bytes: fpi_bytes as f64, work }
    }

    fn plus(self, sign: f64, other: Self) -> Self {
        Self {
            records: self.records + sign * other.records,
            fpi_bytes: self.fpi_bytes + sign * other.fpi_bytes,
            work: std::array::from_fn(|index| self.work[index] + sign * other.work[index]),
        }
    }

    pub(super) fn times(self, factor: f64) -> Self {
        Self::default().plus(factor, self)
    }

    pub(super) fn volume(self, model: &Model) -> Volume {
        let mut work = Work::default();
        Cost::ALL.iter().for_each(|&cost| work[cost] = self[cost].round() as u64);
        Volume {
            records: self.records.round() as u64,
            fpi_bytes: self.fpi_bytes.round() as u64,
            work,
            replay_seconds: model.seconds(work),
        }
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.plus(1.0, other)
    }
}

impl Sub for Amounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.plus(-1.0, other)
    }
}

impl Index<Cost> for Amounts {
    type Output = f64;

    fn index(&self, cost: Cost) -> &f64 {
        &self.work[cost as usize]
    }
}

impl IndexMut<Cost> for Amounts {
    fn index_mut(&mut self, cost: Cost) -> &mut f64 {
        &mut self.work[cost as usize]
    }
}

/// The size and the replay cost of some WAL: either the real WAL, or the one predicted for a change.
#[derive(Clone, Copy, Debug, PartialEq, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct Volume {
    /// The number of records.
    records: u64,
    /// The total bytes of the full-page images, as stored (after any compression).
    fpi_bytes: u64,
    /// The work of replay, if every page stays in shared buffers.
    work: Work,
    /// The estimated time to redo all of this WAL, in seconds.
    replay_seconds: f64,
}

impl Volume {
    /// The bytes of WAL, including WAL page headers and record alignment.
    pub fn wal_bytes(&self) -> u64 {
        self.work[Cost::Byte]
    }
}

/// How another `max_wal_size` or `checkpoint_timeout` would space the checkpoints, and what that
/// does to crash recovery.
#[derive(Clone, Copy, Debug, PartialEq, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct Spacing {
    /// How many checkpoints start within the WAL.
    pub(super) observed_checkpoints: u64,
    /// How many checkpoints would start within the WAL under the new settings. If there are few,
    /// the prediction depends heavily on where the WAL starts and ends.
    pub(super) predicted_checkpoints: u64,
    /// How many real checkpoints were requested by a backup, a user or a shutdown. These do not
    /// move.
    pub(super) requested_checkpoints: u64,
    /// How many real checkpoints have no known cause. They are assumed to move with the settings.
    pub(super) unexplained_checkpoints: u64,
    /// Whether the server's own `max_wal_size` and `checkpoint_timeout` were read.
    pub(super) has_settings: bool,
    /// The simulated `max_wal_size` in bytes: the value given, or else the server's, or else the
    /// one inferred from the real checkpoints. If it is `None`, the setting is assumed to be at
    /// least [`longest_recovery_bytes`](Self::longest_recovery_bytes).
    pub(super) max_wal_size: Option<u64>,
    #[getset(skip)]
    pub(super) timeout: Option<Duration>,
    /// The longest time that would pass without a checkpoint, within this WAL.
    pub(super) longest_cycle: Duration,
    /// The most bytes of the real WAL that crash recovery would have had to replay.
    pub(super) observed_recovery_bytes: u64,
    /// The most bytes that crash recovery could have to replay under the new settings, at this
    /// load.
    pub(super) longest_recovery_bytes: u64,
}

impl Spacing {
    /// The simulated `checkpoint_timeout`: the value given, or else the server's, or else the one
    /// inferred from the real checkpoints. If it is `None`, the setting is assumed to be at least
    /// [`longest_cycle`](Self::longest_cycle).
    pub fn checkpoint_timeout(&self) -> Option<Duration> {
        self.timeout
    }
}

/// The WAL as it is, and as it would be with some changes together.
#[derive(Clone, Debug, PartialEq, getset::CopyGetters)]
pub struct Forecast {
    pub(super) changes: Vec<Change>,
    /// The WAL as it is.
    #[getset(get_copy = "pub")]
    pub(super) observed: Volume,
    /// The WAL as it would be.
    #[getset(get_copy = "pub")]
    pub(super) predicted: Volume,
    pub(super) range: RangeInclusive<u64>,
    /// Whether the predicted saving is only a lower bound. Dropping an index can make updates HOT,
    /// and the tuples or column definitions needed to tell which updates were not available.
    #[getset(get_copy = "pub")]
    pub(super) is_at_least: bool,
    pub(super) rewrites: Option<(u64, f64)>,
    /// If only a sample of the FPIs was recompressed: the number sampled, and the total number. The
    /// same WAL always gives the same sample.
    #[getset(get_copy = "pub")]
    pub(super) sample: Option<(u64, u64)>,
    /// The effect on checkpoints and crash recovery, if the changes alter when checkpoints start.
    #[getset(get_copy = "pub")]
    pub(super) spacing: Option<Spacing>,
    /// The approximate `max_wal_size` in bytes, if that limit triggers the real checkpoints. Less
    /// WAL would then mean fewer checkpoints, but the forecast counts that effect only if it has a
    /// [`spacing`](Self::spacing).
    #[getset(get_copy = "pub")]
    pub(super) reached_max_wal_size: Option<u64>,
    pub(super) sequences: Vec<String>,
    pub(super) statements: Statements,
}

impl Forecast {
    /// The changes.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// The SQL statements that apply the changes, for psql. They never lower `max_wal_size` or
    /// `checkpoint_timeout`. Index and table names are qualified with their database, so that a
    /// statement fails in any other database. Changes to the application, such as batching, have
    /// none.
    pub fn sql(&self) -> &[String] {
        &self.statements.sql
    }

    /// Why some of the changes have no statement.
    pub fn withheld(&self) -> &[Withheld] {
        &self.statements.withheld
    }

    /// The error range of the prediction: the WAL bytes that a real run with these changes is
    /// expected to write. It is narrow for changes that can be computed exactly.
    pub fn wal_bytes_range(&self) -> RangeInclusive<u64> {
        self.range.clone()
    }

    /// For [`Change::SplitColumn`], describes the updates that rewrote a whole TOAST value to
    /// change little of it: (their WAL bytes, the estimated fraction of the value that was new).
    /// `None` if no column is split, or it has no such updates.
    pub fn small_rewrites(&self) -> Option<(u64, f64)> {
        self.rewrites
    }

    /// The names of the sequences that become unlogged along with their tables. Only sequences
    /// found in the catalogs that were read are listed.
    pub fn sequences(&self) -> &[String] {
        &self.sequences
    }
}

/// The changes that would reduce some WAL, each with its forecast.
#[derive(Clone, Debug, PartialEq, getset::CopyGetters)]
pub struct Advice {
    /// The WAL as it is.
    #[getset(get_copy = "pub")]
    pub(super) observed: Volume,
    pub(super) each: Vec<Forecast>,
    pub(super) together: Option<Forecast>,
    pub(super) everything: Option<Forecast>,
    /// Whether the changes to how rows are written could not be tried on some tables that have
    /// updates, for lack of their columns' definitions.
    #[getset(get_copy = "pub")]
    pub(super) lacks_definitions: bool,
}

impl Advice {
    /// The combined forecast for the changes of [`safe_together`](Self::safe_together) and the
    /// advised changes to how rows are written. It leaves out unlogged tables, a lower `wal_level`,
    /// and dropping indexes that do not prevent HOT updates. `None` if no change to how rows are
    /// written is left, or if [`best_first`](Self::best_first) already lists this set.
    pub fn all_together(&self) -> Option<&Forecast> {
        self.everything.as_ref()
    }

    /// A forecast for each change alone, and for each set that works only together, most bytes
    /// saved first. Changes that save less than 0.5% of the WAL are left out.
    pub fn best_first(&self) -> &[Forecast] {
        &self.each
    }

    /// The combined forecast for the best changes that risk no data and change no query, if there
    /// are several: compression, checkpoint spacing, and batching within transactions.
    pub fn safe_together(&self) -> Option<&Forecast> {
        self.together.as_ref()
    }
}
