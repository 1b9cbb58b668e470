//! An entry in the list of events, and the kinds of event.

use crate::catalog::{Name, Names};
use crate::types::{Lsn, Oid, Relation, Timestamp, Xid};

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// A table or a materialized view was created.
    CreateTable,
    /// A table or a materialized view was dropped. If the event has no name, the relation may have
    /// been an index or a sequence.
    DropTable,
    /// `TRUNCATE`
    Truncate,
    /// A table was rewritten, as by `VACUUM FULL`, `CLUSTER` or some forms of `ALTER TABLE`.
    Rewrite,
    /// A table got another name or schema.
    Rename,
    /// `DROP DATABASE`
    DropDatabase,
    /// Many rows of a table were deleted. Large objects are rows of `pg_catalog.pg_largeobject`.
    Delete,
    /// Many rows of a table were updated.
    Update,
    /// `pg_create_restore_point`
    RestorePoint,
    /// A recovery ended, and a new timeline began.
    Promotion,
    /// A setting that affects WAL or standbys was changed.
    ParameterChange,
    /// `ALTER TABLE ... DROP COLUMN`
    DropColumn,
    /// An index was dropped, and its table was not.
    DropIndex,
    /// `ALTER TABLE ... DETACH PARTITION`
    DetachPartition,
}

impl EventKind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::CreateTable,
        Self::DropTable,
        Self::DropColumn,
        Self::DropIndex,
        Self::DetachPartition,
        Self::Truncate,
        Self::Rewrite,
        Self::Rename,
        Self::DropDatabase,
        Self::Delete,
        Self::Update,
        Self::RestorePoint,
        Self::Promotion,
        Self::ParameterChange,
    ];

    /// A stable name in snake case, such as `drop_table`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::CreateTable => "create_table",
            Self::DropTable => "drop_table",
            Self::Truncate => "truncate",
            Self::Rewrite => "rewrite",
            Self::Rename => "rename",
            Self::DropDatabase => "drop_database",
            Self::Delete => "delete",
            Self::Update => "update",
            Self::RestorePoint => "restore_point",
            Self::Promotion => "promotion",
            Self::ParameterChange => "parameter_change",
            Self::DropColumn => "drop_column",
            Self::DropIndex => "drop_index",
            Self::DetachPartition => "detach_partition",
        }
    }

    /// Whether the event removes rows or values without logging them, so that only an earlier copy
    /// of the table has them.
    pub const fn loses_rows(self) -> bool {
        matches!(self, Self::DropTable | Self::Truncate | Self::DropColumn)
    }

    /// Whether the event's transaction holds an `ACCESS EXCLUSIVE` lock on an existing table. A
    /// recovery that pauses just before the commit has replayed that lock, so the table cannot be
    /// read.
    pub const fn locks_table(self) -> bool {
        matches!(
            self,
            Self::DropTable
                | Self::Truncate
                | Self::Rewrite
                | Self::Rename
                | Self::DropColumn
                | Self::DropIndex
                | Self::DetachPartition
        )
    }
}

/// An operation that an administrator may want to undo or know about, such as a `DROP TABLE`, a
/// large `DELETE` or a promotion.
#[derive(Clone, Debug, PartialEq, Eq, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct Event {
    /// What happened.
    pub(super) kind: EventKind,
    #[getset(skip)]
    pub(super) name: Option<String>,
    #[getset(skip)]
    pub(super) label: Option<String>,
    #[getset(skip)]
    pub(super) new_name: Option<String>,
    #[getset(skip)]
    pub(super) database: Option<String>,
    /// One of the relfilenodes that the event affects.
    pub(super) relation: Option<Relation>,
    #[getset(skip)]
    pub(super) detail: Option<String>,
    /// The top-level transaction.
    pub(super) xid: Option<Xid>,
    /// The commit time. A parameter change has no timestamp, and gets the last timestamp before it.
    pub(super) time: Option<Timestamp>,
    /// The number of rows that were deleted or updated.
    pub(super) rows: Option<u64>,
    /// The `reltuples` estimate of a dropped or truncated table, as of its last analyze or vacuum.
    pub(super) estimated_rows: Option<u64>,
    /// The LSN of the commit record, or of the event's own record if it has no transaction.
    pub(super) lsn: Lsn,
    /// The value for `recovery_target_lsn` that, with `recovery_target_inclusive = off`, stops a
    /// restore just before the event.
    pub(super) recovery_target_lsn: Lsn,
    /// The value for `recovery_target_time` that stops a restore at `recovery_target_lsn`. `None`
    /// if that record is not a commit, or if an earlier commit or abort has an equal or later
    /// timestamp, since recovery would stop at that earlier record.
    pub(super) recovery_target_time: Option<Timestamp>,
    /// Whether it was a two-phase transaction. A restore to just before its `COMMIT PREPARED`
    /// leaves it prepared, with all its locks, until `ROLLBACK PREPARED`.
    pub(super) was_prepared: bool,
    /// Whether the relation is known to be a materialized view, whose rows no statement may write.
    pub(super) is_materialized_view: bool,
}

impl Event {
    pub(super) fn new(kind: EventKind, lsn: Lsn, time: Option<Timestamp>) -> Self {
        Self {
            kind,
            name: None,
            label: None,
            new_name: None,
            database: None,
            relation: None,
            detail: None,
            xid: None,
            time,
            rows: None,
            estimated_rows: None,
            lsn,
            recovery_target_lsn: lsn,
            recovery_target_time: None,
            was_prepared: false,
            is_materialized_view: false,
        }
    }

    pub(super) fn with_detail(self, detail: String) -> Self {
        Self { detail: Some(detail), ..self }
    }

    /// Fills in the names of the relation and the database that the event concerns.
    pub(super) fn of(
        self,
        name: Option<Name<'_>>,
        database: Oid,
        relation: Option<Relation>,
        names: &Names,
    ) -> Self {
        Self {
            name: name.map(|name| name.name().to_owned()),
            label: name.map(|name| name.short_label()).or(relation.map(|file| file.to_string())),
            database: names.database_name(database).map(String::from),
            relation,
            is_materialized_view: name.is_some_and(|it| it.kind() == Some("materialized view")),
            ..self
        }
    }

    /// The name of the table, index or partition just before the event, or the name of the dropped
    /// database or the restore point.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The name for display. It includes the database if several databases have that name, and
    /// falls back to numeric ids if the name is unknown.
    pub fn label(&self) -> Option<&str> {
        self.label.as_deref()
    }

    /// What a table was renamed to.
    pub fn new_name(&self) -> Option<&str> {
        self.new_name.as_deref()
    }

    /// The name of the database in which the event happened, if it is known.
    pub fn database(&self) -> Option<&str> {
        self.database.as_deref()
    }

    /// Further detail as text: the timelines of a promotion, the new values of settings, the
    /// dropped columns, the table of an index or a partition, or the number of large objects.
    pub fn detail(&self) -> Option<&str> {
        self.detail.as_deref()
    }
}
