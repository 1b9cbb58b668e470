//! Describes a `whatif` change in words: its options, its drawbacks, and why any SQL is withheld.

use std::time::Duration;

use clap::ValueEnum;
use walstat::ImageCompression;
use walstat::catalog::Obstacle;
use walstat::savings::Batching;
use walstat::whatif::{Change, Forecast, Spacing, Withheld};

use crate::args::{Batch, Size};
use crate::output::Cell::{Bytes, Count, Seconds, Share};

pub const HOW_TO_BATCH: &str = "Only COPY writes multi-inserts. A multi-row INSERT does not, and \
    neither does COPY into a table with BEFORE triggers or volatile defaults.";

/// With fewer checkpoints than this, the output warns that the prediction is unreliable, because
/// the incomplete checkpoint cycles at the start and end of the WAL distort it.
const ENOUGH_CHECKPOINTS: u64 = 3;

/// Formats a duration as in postgresql.conf.
fn duration(duration: Duration) -> String {
    let (seconds, units) = (duration.as_secs(), [(3600, "h"), (60, "min")]);
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds % length == 0).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}

/// The command-line option that asks for a change, and the option's value.
fn option(change: &Change) -> (&'static str, String) {
    match change {
        Change::WalCompression(None) => ("--wal-compression", "off".to_owned()),
        Change::WalCompression(Some(method)) => ("--wal-compression", method.to_string()),
        Change::MaxWalSize(bytes) => ("--max-wal-size", Size(*bytes).to_string()),
        Change::CheckpointTimeout(timeout) => ("--checkpoint-timeout", duration(*timeout)),
        Change::DropIndex(name) => ("--drop-index", name.clone()),
        Change::Unlogged(name) => ("--unlogged", name.clone()),
        Change::Batch(batching) => {
            let mode = Batch::of(*batching).and_then(|batch| batch.to_possible_value());
            ("--batch", mode.map(|mode| mode.get_name().to_owned()).unwrap_or_default())
        }
        Change::SkipNoOpUpdates(table) => ("--skip-no-op-updates", table.clone()),
        Change::Fillfactor(table, percent) => ("--fillfactor", format!("{table}={percent}")),
        Change::OrderedKeys(index) => ("--ordered-keys", index.clone()),
        Change::SplitColumn(table, column) if column.contains('.') => {
            ("--split-column", format!("{table}.\"{column}\""))
        }
        Change::SplitColumn(table, column) => ("--split-column", format!("{table}.{column}")),
        Change::WalLevelReplica => ("--wal-level", "replica".to_owned()),
        Change::DefaultReplicaIdentity(table) => ("--replica-identity-default", table.clone()),
        other => ("", format!("{other:?}")),
    }
}

/// The command-line options that ask for these changes, quoted for a shell.
pub fn options(changes: &[Change]) -> String {
    // Control characters in names are already escaped, so there is no NUL for shlex to reject.
    let quoter = shlex::Quoter::new().allow_nul(true);
    let words = changes
        .iter()
        .map(option)
        .map(|(option, value)| format!("{option} {}", quoter.quote(&value).unwrap_or_default()));
    Vec::from_iter(words).join(" ")
}

pub fn title(forecast: &Forecast) -> String {
    let setting = |name, value| {
        let is_unknown = forecast.withheld().contains(&Withheld::UnknownSetting(name));
        format!("{name} {} {value}", if is_unknown { "at least" } else { "=" })
    };
    let words = |change: &Change| match (change, option(change).1) {
        (Change::WalCompression(_), value) => format!("wal_compression = {value}"),
        (Change::MaxWalSize(_), value) => setting("max_wal_size", value),
        (Change::CheckpointTimeout(_), value) => setting("checkpoint_timeout", value),
        (Change::DropIndex(_), name) => format!("drop the index {name}"),
        (Change::Unlogged(_), name) => format!("make {name} unlogged"),
        (Change::Batch(Batching::Transactions), _) => "COPY each transaction's rows".to_owned(),
        (Change::Batch(Batching::Across), _) => "COPY many transactions' rows at once".to_owned(),
        (Change::Batch(Batching::Runs), _) => "COPY each run of inserts".to_owned(),
        (Change::SkipNoOpUpdates(_), table) => format!("skip the no-op updates of {table}"),
        (Change::Fillfactor(table, percent), _) => format!("give {table} fillfactor {percent}"),
        (Change::OrderedKeys(_), index) => format!("generate the keys of {index} in order"),
        (Change::SplitColumn(..), column) => format!("move the part that changes out of {column}"),
        (Change::WalLevelReplica, _) => "wal_level = replica".to_owned(),
        (Change::DefaultReplicaIdentity(_), table) => {
            format!("log only the key of {table}'s old rows")
        }
        (_, value) => format!("batch {value}"),
    };
    Vec::from_iter(forecast.changes().iter().map(words)).join(", ")
}

/// A sentence that says why `whatif` prints no SQL statement for a change that it proposes.
pub fn why_no_sql(withheld: &Withheld) -> String {
    let why = match withheld {
        Withheld::UnknownRelation(name) => format!(
            "walstat does not know the current state of {name}, or whether a constraint, a foreign key or a publication needs it. To get the SQL, add --dsn, or --catalog with the data directory or with a base backup and all the WAL since"
        ),
        Withheld::AmbiguousName(name) => {
            format!("{name} is the name of several relations; give its database and schema too")
        }
        Withheld::Blocked(name, obstacle) => {
            let what = match obstacle {
                Obstacle::Gone => "no longer exists",
                Obstacle::Unique => "is unique, so dropping it would let duplicates in",
                Obstacle::Exclusion => "backs an exclusion constraint",
                Obstacle::Partitioned => {
                    "belongs to a partitioned index, and can only be dropped together with that whole index"
                }
                Obstacle::Invalid => {
                    "is not valid: it is being built or dropped, or its build failed"
                }
                Obstacle::Unlogged => "is unlogged already",
                Obstacle::Referenced => "is referred to by another table's foreign key",
                Obstacle::Published => {
                    "is in a publication, and an unlogged table is not replicated"
                }
                Obstacle::SharedSequence => {
                    "owns a sequence that another table or a function uses, and a crash would reset that sequence"
                }
                Obstacle::Clustered => "is the index that CLUSTER orders its table by",
                Obstacle::Needed => {
                    "is named in a view, a function or another object that depends on it"
                }
                Obstacle::Renamed => "has been renamed since, and may have another use now",
                _ => "must stay as it is",
            };
            format!("{name} {what}")
        }
        Withheld::UnknownSetting(name) => format!(
            "the server's {name} is unknown, and may be higher already. To read the setting, add --dsn, or --catalog with the data directory or a base backup"
        ),
        Withheld::NotRaised(name, value) => {
            format!("the server's {name} is {value}, which this would not raise")
        }
        Withheld::NotAlterable(name) => format!(
            "ALTER SYSTEM cannot change {name} here, since the server's command line, the database or the role sets it, or allow_alter_system is off; change it where it is set"
        ),
        Withheld::NotBuilt(method) => format!("the server was built without {method}"),
        other => format!("{other:?}"),
    };
    format!("There is no SQL for this: {why}.")
}

/// Estimates two crash recovery times, in seconds: the longest in the observed WAL, and the longest
/// that the new checkpoint settings allow.
pub fn recovery_seconds(forecast: &Forecast, spacing: &Spacing) -> [f64; 2] {
    [
        (forecast.observed(), spacing.observed_recovery_bytes()),
        (forecast.predicted(), spacing.longest_recovery_bytes()),
    ]
    .map(|(volume, bytes)| volume.replay_seconds() * bytes as f64 / volume.wal_bytes() as f64)
}

/// Describes the drawbacks of changing `max_wal_size` or `checkpoint_timeout`, such as longer crash
/// recovery, and the checkpoint settings that the prediction assumes.
fn catch_of_spacing(forecast: &Forecast, spacing: &Spacing) -> String {
    let is_given = |is_it: fn(&Change) -> bool| forecast.changes().iter().any(is_it);
    let [before, after] = recovery_seconds(forecast, spacing).map(Seconds);
    let longest = Bytes(spacing.longest_recovery_bytes());
    let mut words = format!(
        "Crash recovery may have to replay up to {longest}, in an estimated {after}; in this WAL it was at most {} ({before}). pg_wal needs room for that much WAL too. The number of checkpoints goes from {} to {}",
        Bytes(spacing.observed_recovery_bytes()),
        Count(spacing.observed_checkpoints()),
        Count(spacing.predicted_checkpoints()),
    );
    let is_few =
        spacing.observed_checkpoints().min(spacing.predicted_checkpoints()) < ENOUGH_CHECKPOINTS;
    words += if is_few {
        ", which is so few that a longer range of WAL would give a more reliable prediction."
    } else {
        "."
    };
    if let count @ 1.. = spacing.requested_checkpoints() {
        words += &format!(
            " Backups, shutdowns or CHECKPOINT commands requested {} of the checkpoints, and no setting moves those.",
            Count(count)
        );
    }
    if let count @ 1.. = spacing.unexplained_checkpoints() {
        words += &format!(
            " The cause of {} of the checkpoints is unknown; the prediction assumes that they were not requested.",
            Count(count)
        );
    }
    let source = if spacing.has_settings() {
        "as it is configured"
    } else {
        "as inferred from the checkpoints"
    };
    match spacing.max_wal_size() {
        _ if is_given(|it| matches!(it, Change::MaxWalSize(_))) => {}
        Some(bytes) => words += &format!(" max_wal_size stays at {}, {source}.", Size(bytes)),
        None => words += &format!(" This needs a max_wal_size of at least {longest}."),
    }
    match spacing.checkpoint_timeout() {
        _ if is_given(|it| matches!(it, Change::CheckpointTimeout(_))) => {}
        Some(timeout) => {
            words += &format!(" checkpoint_timeout stays at {}, {source}.", duration(timeout))
        }
        None if spacing.longest_cycle().as_secs() < 30 => {}
        None => {
            words += &format!(
                " This needs a checkpoint_timeout of at least {}.",
                Seconds(spacing.longest_cycle().as_secs_f64())
            )
        }
    }
    words
}

/// The drawbacks of each change, and what its prediction leaves out.
pub fn catches(forecast: &Forecast) -> Vec<String> {
    let mut all =
        Vec::from_iter(forecast.spacing().map(|spacing| catch_of_spacing(forecast, &spacing)));
    for change in forecast.changes() {
        let words = match change {
            Change::WalCompression(None) => "Full-page images take less CPU time, but more disk space and replication bandwidth.".to_owned(),
            Change::WalCompression(Some(method)) => {
                let build = if *method == ImageCompression::Pglz { String::new() } else { format!(", and the server and its standbys must be built with {method}") };
                format!("Each full-page image takes CPU time to compress and to replay{build}. An archive that is already compressed will shrink much less.")
            }
            Change::DropIndex(_) => {
                let more = if forecast.is_at_least() { " The saving is at least this: updates of the indexed columns may become HOT, and to count those, add --catalog with the data directory or a base backup." } else { "" };
                format!("Queries that use the index get slower: see pg_stat_user_indexes first, on the standbys too.{more}")
            }
            Change::SkipNoOpUpdates(_) => "The application has to add a test to its UPDATE, such as AND column IS DISTINCT FROM $1. A skipped row is not locked, counted or returned, and fires no trigger. suppress_redundant_updates_trigger saves far less, since it locks the row first, and that lock is logged.".to_owned(),
            Change::Fillfactor(..) => "The fillfactor holds only for pages that are written afterwards, so the saving needs a rewrite, as by VACUUM FULL or pg_repack, or a table whose rows turn over. It helps only the updates that change no indexed column. The table grows, and so scans read more pages.".to_owned(),
            Change::OrderedKeys(_) => "The application has to generate keys that grow with time, such as version 7 uuids, which tell when a row was made. The prediction is for an index whose existing keys are in order too.".to_owned(),
            Change::SplitColumn(..) if forecast.small_rewrites().is_some_and(|(_, share)| share == 0.0) => "Updates stored this value again although it had not changed, so the application only has to leave the column out of those updates.".to_owned(),
            Change::SplitColumn(..) => {
                let finding = forecast.small_rewrites().map(|(bytes, share)| format!("Updates wrote {} of TOAST records to change an estimated {} of each value. ", Bytes(bytes), Share(share)));
                finding.unwrap_or_default() + "The server rewrites a whole value for any change, so the application has to keep the part that changes in a column of its own."
            }
            Change::WalLevelReplica => "Publications, logical replication and tools such as Debezium stop working. Every logical slot has to be dropped first, so there is no SQL for it: check pg_replication_slots, on the standbys too. If the configuration says logical, changing it needs a restart.".to_owned(),
            Change::DefaultReplicaIdentity(_) => "With REPLICA IDENTITY DEFAULT, readers of logical decoding get only the key of an old row, and no TOAST value that did not change. Row filters on other columns, and subscribers without that key, stop working. WAL does not show who needs the old rows, so there is no SQL for it.".to_owned(),
            Change::Unlogged(_) => {
                let sequences = match forecast.sequences() {
                    [] => String::new(),
                    names => format!(" These sequences become unlogged with it: {}.", names.join(", ")),
                };
                format!("An unlogged table is emptied by a crash, and is left out of standbys, base backups and publications. A loader that drops and recreates it has to use CREATE UNLOGGED TABLE.{sequences}")
            }
            Change::Batch(Batching::Across) => format!("The application has to buffer rows, and loses them if it fails before its COPY commits. {HOW_TO_BATCH}"),
            Change::Batch(Batching::Runs | Batching::Transactions) => format!("The application has to change; walstat savings shows for which tables. {HOW_TO_BATCH}"),
            _ => continue,
        };
        if !all.contains(&words) {
            all.push(words);
        }
    }
    all
}
