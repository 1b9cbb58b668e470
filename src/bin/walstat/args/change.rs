//! The options of `walstat whatif` that describe a change to predict.

use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use walstat::ImageCompression;
use walstat::savings::Batching;
use walstat::whatif::Change;

use super::{Size, duration};

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batch {
    /// Runs of single inserts into one table within one transaction become multi-inserts
    Runs,
    /// Each transaction buffers its rows for each table until it ends
    Transactions,
    /// Like transactions, and small insert-only transactions are also merged into one COPY
    Across,
    /// Only what is already a multi-insert stays batched
    Existing,
    /// Every multi-insert becomes single inserts, as on a subscriber today
    None,
}

impl From<Batch> for Batching {
    fn from(batch: Batch) -> Self {
        match batch {
            Batch::Runs => Self::Runs,
            Batch::Transactions => Self::Transactions,
            Batch::Across => Self::Across,
            Batch::Existing => Self::Existing,
            Batch::None => Self::None,
        }
    }
}

impl Batch {
    pub fn of(batching: Batching) -> Option<Self> {
        Self::value_variants().iter().copied().find(|&batch| Batching::from(batch) == batching)
    }
}

#[derive(ValueEnum, Clone, Copy, Debug)]
enum Compression {
    Off,
    #[value(alias = "on")]
    Pglz,
    Lz4,
    Zstd,
}

#[derive(clap::Args, Clone, Debug)]
#[command(
    next_help_heading = "Changes to predict, alone or together [default: try every change that applies]"
)]
pub struct Changes {
    /// Predict the WAL with this wal_compression
    #[arg(long, value_enum, value_name = "METHOD", ignore_case = true)]
    wal_compression: Option<Compression>,
    /// Predict the WAL with this max_wal_size, such as 4GB
    #[arg(long, value_name = "SIZE", value_parser = Size::in_megabytes)]
    max_wal_size: Option<Size>,
    /// Predict the WAL with this checkpoint_timeout, such as 15min
    #[arg(long, value_name = "DURATION", value_parser = seconds_or_duration)]
    checkpoint_timeout: Option<Duration>,
    /// Predict the WAL without this index; may be repeated
    #[arg(long, value_name = "NAME")]
    drop_index: Vec<String>,
    /// Predict the WAL with this table unlogged, including its indexes, TOAST and sequences; may be
    /// repeated
    #[arg(long, value_name = "NAME")]
    unlogged: Vec<String>,
    /// Predict the WAL with inserts batched in this way, as `walstat savings` does
    #[arg(long, value_enum, value_name = "MODE")]
    batch: Option<Batch>,
    /// Predict the WAL if a WHERE clause skipped this table's updates that change no value; may be
    /// repeated
    #[arg(long, value_name = "TABLE")]
    skip_no_op_updates: Vec<String>,
    /// Predict the WAL once all of a table's pages have this fillfactor; may be repeated
    #[arg(long, value_name = "TABLE=PERCENT", value_parser = fillfactor)]
    fillfactor: Vec<Change>,
    /// Predict the WAL if this index's new keys came in order, as version 7 uuids do; may be
    /// repeated
    #[arg(long, value_name = "INDEX")]
    ordered_keys: Vec<String>,
    /// Predict the WAL if the small, changing part of this column's TOASTed values were moved to a
    /// column of its own; may be repeated
    #[arg(long, value_name = "TABLE.COLUMN", value_parser = column)]
    split_column: Vec<Change>,
    /// Predict the WAL at this wal_level, in place of logical
    #[arg(long, value_name = "LEVEL", value_parser = ["replica"])]
    wal_level: Option<String>,
    /// Predict the WAL with REPLICA IDENTITY DEFAULT for this table, in place of FULL; may be
    /// repeated
    #[arg(long, value_name = "TABLE")]
    replica_identity_default: Vec<String>,
}

fn fillfactor(text: &str) -> anyhow::Result<Change> {
    let expected = "expected TABLE=PERCENT, such as orders=90";
    let (table, percent) = text.rsplit_once('=').context(expected)?;
    let percent = percent.trim().trim_end_matches('%').parse().ok().context(expected)?;
    Ok(Change::Fillfactor(table.trim().to_owned(), percent))
}

fn column(text: &str) -> anyhow::Result<Change> {
    // A quoted column's name may have dots of its own.
    let (table, column) = text
        .rsplit_once(".\"")
        .filter(|_| text.ends_with('"'))
        .or(text.rsplit_once('.'))
        .context("expected TABLE.COLUMN, such as orders.details")?;
    Ok(Change::SplitColumn(table.to_owned(), column.trim_end_matches('"').to_owned()))
}

/// Parses a duration. A bare number is in seconds, as it is in postgresql.conf.
fn seconds_or_duration(text: &str) -> anyhow::Result<Duration> {
    text.parse().map(Duration::from_secs).or_else(|_| duration(text))
}

impl Changes {
    pub fn list(&self) -> Vec<Change> {
        let method = |compression| match compression {
            Compression::Off => None,
            Compression::Pglz => Some(ImageCompression::Pglz),
            Compression::Lz4 => Some(ImageCompression::Lz4),
            Compression::Zstd => Some(ImageCompression::Zstd),
        };
        let mut changes =
            Vec::from_iter(self.wal_compression.map(method).map(Change::WalCompression));
        changes.extend(self.checkpoint_timeout.map(Change::CheckpointTimeout));
        changes.extend(self.max_wal_size.map(|size| Change::MaxWalSize(size.0)));
        changes.extend(self.drop_index.iter().cloned().map(Change::DropIndex));
        changes.extend(self.unlogged.iter().cloned().map(Change::Unlogged));
        changes.extend(self.batch.map(|batch| Change::Batch(batch.into())));
        changes.extend(self.skip_no_op_updates.iter().cloned().map(Change::SkipNoOpUpdates));
        changes.extend_from_slice(&self.fillfactor);
        changes.extend(self.ordered_keys.iter().cloned().map(Change::OrderedKeys));
        changes.extend_from_slice(&self.split_column);
        changes.extend(self.wal_level.as_ref().map(|_| Change::WalLevelReplica));
        changes.extend(
            self.replica_identity_default.iter().cloned().map(Change::DefaultReplicaIdentity),
        );
        changes
    }
}
