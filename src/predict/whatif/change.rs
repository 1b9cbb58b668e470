//! The changes that can be simulated, and the scenario that a set of changes resolves to.

use std::time::Duration;

use super::compress::Method;
use super::edits::Edit;
use crate::catalog::{Name, Names, Obstacle, Selection, Standing};
use crate::error::{Error, ErrorKind, Result};
use crate::format::block::ImageCompression;
use crate::format::page::WalFormat;
use crate::predict::savings::Batching;
use crate::types::Oid;

/// A change to the server, the schema or the application.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// `wal_compression`, where `None` is `off`.
    WalCompression(Option<ImageCompression>),
    /// `max_wal_size`, in bytes.
    MaxWalSize(u64),
    /// `checkpoint_timeout`
    CheckpointTimeout(Duration),
    /// `DROP INDEX` of the index with this name, in the syntax of [`Names::select`].
    DropIndex(String),
    /// `ALTER TABLE ... SET UNLOGGED`, with the table's indexes, TOAST, partitions and sequences.
    Unlogged(String),
    /// Inserts are batched, as for [`Savings`](crate::savings::Savings).
    Batch(Batching),
    /// Updates of the named table that change no value are skipped, as a `WHERE` clause would do.
    SkipNoOpUpdates(String),
    /// The table's name, and its new fillfactor in percent. All its pages are assumed to have been
    /// written with that fillfactor, as after a rewrite.
    Fillfactor(String, u8),
    /// New keys of the named B-tree index arrive in ascending order, as from a sequence or UUIDv7.
    OrderedKeys(String),
    /// The names of a table and of one of its TOASTed columns. The small part of the value that
    /// updates change is moved to a column of its own, so that they no longer rewrite the whole
    /// TOAST value.
    SplitColumn(String, String),
    /// `wal_level = replica`, in place of `logical`.
    WalLevelReplica,
    /// `REPLICA IDENTITY DEFAULT` for this table, in place of `FULL`.
    DefaultReplicaIdentity(String),
}

impl Change {
    /// Whether the change is to how the application writes its rows, rather than to the server.
    pub fn is_about_rows(&self) -> bool {
        matches!(
            self,
            Self::DropIndex(_)
                | Self::SkipNoOpUpdates(_)
                | Self::Fillfactor(..)
                | Self::OrderedKeys(_)
                | Self::SplitColumn(..)
                | Self::DefaultReplicaIdentity(_)
        )
    }
}

/// A set of changes, resolved against the catalog. If a setting is changed twice, the last value
/// wins.
#[derive(Clone, Debug, Default)]
pub(super) struct Scenario {
    pub(super) changes: Vec<Change>,
    pub(super) compression: Option<Method>,
    pub(super) max_wal_size: Option<u64>,
    pub(super) timeout: Option<Duration>,
    pub(super) batching: Option<Batching>,
    /// The relations that would write no WAL, because they are dropped or made unlogged.
    pub(super) without_wal: Selection,
    pub(super) sequences: Vec<String>,
    pub(super) targets: Vec<Target>,
    /// The changes that are simulated row by row, each with the tables or indexes it applies to.
    pub(super) edits: Vec<(Selection, Edit)>,
    pub(super) is_replica: bool,
}

/// The kind of SQL statement that applies a change to an index or a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Alteration {
    DropIndex,
    SetUnlogged,
    SetFillfactor(u8),
}

/// An index that is to be dropped, or a table that is to be altered.
#[derive(Clone, Debug)]
pub(super) struct Target {
    /// The name as the user typed it.
    pub(super) typed: String,
    pub(super) alteration: Alteration,
    pub(super) is_ambiguous: bool,
    /// For each relation that the name covers (such as each partition of a table): whether it is
    /// safe to alter, blocked by an obstacle, or not known. Each needs its own SQL statement.
    pub(super) standings: Vec<Standing>,
}

impl Target {
    fn new(typed: &str, alteration: Alteration, found: &Selection, names: &Names) -> Self {
        let is_index = alteration == Alteration::DropIndex;
        let kind = if is_index { "index" } else { "table" };
        let relations =
            names.relations_in(found).filter(|name| name.kind().is_none_or(|it| it == kind));
        // Skip partitioned tables, which have no storage, and a target table's own indexes.
        let relations = relations
            .filter(|name| !names.is_partitioned(name.id) && (is_index || name.table().is_none()));
        let standing = |name: Name<'_>| match name.standing() {
            Standing::Free(_) if !is_index && !name.is_called_so_now() => {
                Standing::Blocked(Obstacle::Renamed)
            }
            // These obstacles prevent only `SET UNLOGGED`, and not a change of fillfactor.
            Standing::Blocked(
                Obstacle::Referenced | Obstacle::Published | Obstacle::SharedSequence,
            ) if matches!(alteration, Alteration::SetFillfactor(_)) => match name.database() {
                Some(database) if name.is_called_so_now() => {
                    Standing::Free(format!("{database}.{}", name.name()).into())
                }
                _ => Standing::Unknown,
            },
            standing => standing.clone(),
        };
        let mut standings = Vec::from_iter(relations.map(standing));
        // After a rename, another relation may have been given the name.
        let is_free = |name: &Name<'_>| matches!(name.standing(), Standing::Free(_));
        let is_reused = names.named_in(found).filter(is_free).count() > 1;
        // Dropped relations that once had this name, and partitions that are already unlogged, need
        // no statement.
        for needless in [Obstacle::Gone, Obstacle::Unlogged].map(Standing::Blocked) {
            if standings.iter().any(|standing| *standing != needless) {
                standings.retain(|standing| *standing != needless);
            }
        }
        let is_ambiguous = is_reused || names.is_ambiguous(found);
        Self { typed: typed.to_owned(), alteration, is_ambiguous, standings }
    }
}

fn refusal(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::BadChange, message)
}

impl Scenario {
    /// `superseded` has the databases and relfilenodes that no index's name is to cover.
    pub(super) fn of(
        changes: &[Change],
        format: WalFormat,
        names: &Names,
        superseded: &[(Oid, Oid)],
    ) -> Result<Self> {
        let index_called =
            |typed| find(names, typed, true).map(|it| it.without_filenodes(superseded));
        let mut scenario = Self { changes: changes.to_vec(), ..Self::default() };
        for change in changes {
            match *change {
                Change::WalCompression(Some(method))
                    if method != ImageCompression::Pglz
                        && !format.dialect.image.has_several_methods() =>
                {
                    return Err(refusal(format_args!(
                        "PostgreSQL {} has no {method} for WAL, only pglz",
                        format.version()
                    )));
                }
                Change::WalCompression(method) => scenario.compression = Some(method),
                Change::MaxWalSize(bytes) if bytes < 2 * format.segment_len() => {
                    return Err(refusal(format_args!(
                        "max_wal_size must be at least two segments, {}MB",
                        format.segment_len() >> 19
                    )));
                }
                Change::MaxWalSize(bytes) => scenario.max_wal_size = Some(bytes),
                Change::CheckpointTimeout(timeout)
                    if !(30..=86_400).contains(&timeout.as_secs()) =>
                {
                    return Err(refusal("checkpoint_timeout must be from 30s to 1d"));
                }
                Change::CheckpointTimeout(timeout) => scenario.timeout = Some(timeout),
                Change::Batch(batching) => scenario.batching = Some(batching),
                Change::WalLevelReplica => scenario.is_replica = true,
                Change::Fillfactor(_, percent) if !(10..=100).contains(&percent) => {
                    return Err(refusal("a fillfactor must be from 10 to 100"));
                }
                Change::Fillfactor(ref typed, percent) => {
                    let table = find(names, typed, false)?;
                    scenario.targets.push(Target::new(
                        typed,
                        Alteration::SetFillfactor(percent),
                        &table,
                        names,
                    ));
                    scenario.edits.push((table, Edit::Fillfactor(percent)));
                }
                Change::SkipNoOpUpdates(ref typed) => {
                    scenario.edits.push((find(names, typed, false)?, Edit::SkipNoOps))
                }
                Change::OrderedKeys(ref typed) => {
                    scenario.edits.push((index_called(typed)?, Edit::OrderKeys))
                }
                Change::SplitColumn(ref typed, ref column) => scenario
                    .edits
                    .push((find(names, typed, false)?, Edit::SplitColumn(column.clone()))),
                Change::DefaultReplicaIdentity(ref typed) => {
                    scenario.edits.push((find(names, typed, false)?, Edit::DefaultIdentity))
                }
                Change::DropIndex(ref typed) => {
                    let index = index_called(typed)?;
                    scenario.targets.push(Target::new(typed, Alteration::DropIndex, &index, names));
                    scenario.edits.push((index.clone(), Edit::DropIndex));
                    scenario.without_wal.extend(index);
                }
                Change::Unlogged(ref typed) => {
                    let table = find(names, typed, false)?;
                    let stored =
                        names.relations_in(&table).filter(|name| !names.is_partitioned(name.id));
                    for sequence in stored
                        .flat_map(|name| name.sequences())
                        .filter(|_| format.dialect.has_unlogged_sequences)
                    {
                        scenario.without_wal.extend(names.select_alone(sequence.id));
                        scenario.sequences.push(sequence.name().to_owned());
                    }
                    scenario.targets.push(Target::new(
                        typed,
                        Alteration::SetUnlogged,
                        &table,
                        names,
                    ));
                    scenario.without_wal.extend(table);
                }
            }
        }
        scenario.sequences.sort();
        scenario.sequences.dedup();
        Ok(scenario)
    }

    pub(super) fn moves_checkpoints(&self) -> bool {
        self.max_wal_size.is_some() || self.timeout.is_some()
    }
}

pub(super) fn find(names: &Names, typed: &str, wants_index: bool) -> Result<Selection> {
    let found = names.select_without_children(typed);
    let what = if wants_index { "index" } else { "table" };
    let kinds = Vec::from_iter(names.named_in(&found).filter_map(|name| name.kind()));

    if found.is_empty() {
        let unknown = names.unknown(what, typed);
        let exception = if wants_index && names.has_source() {
            ", which leave out partitioned indexes"
        } else {
            ""
        };
        Err(refusal(format_args!("{unknown}{exception}")).with_remedy(unknown.remedy()))
    } else if !kinds.is_empty() && !kinds.contains(&what) {
        Err(refusal(format_args!("the name `{typed}` matches no {what}")))
    } else if found.has_built_in() {
        Err(refusal(format_args!("`{typed}` is part of PostgreSQL's own catalog")))
    } else {
        Ok(found)
    }
}
