//! One version (tuple) of a catalog row, and what is known of when it was visible.

use crate::catalog::input::row::{Followed, Mask, PageId, PageTuple, Row};
use crate::rmgr::heap::Hint;
use crate::types::{Oid, Relation, Xid};

/// An index into the history's versions.
pub(crate) type VersionId = usize;

/// How a version came to be in the history.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    /// The tuple already existed when it was first seen, on a page or as the target of an update or
    /// a delete. The record that wrote it was not read.
    Found,
    Insert,
    Update {
        previous: VersionId,
        shared: Mask,
    },
}

/// What became of the transaction that wrote a version (its xmin).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Birth {
    Unsettled,
    /// The writing transaction committed, but its commit record was not read.
    Earlier,
    /// The writing transaction committed. The number is an index into `History::commits`.
    Committed(usize),
    Aborted,
}

/// Whether a version was updated or deleted (its xmax).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Death {
    Alive,
    /// The version was found with an xmax that may or may not have committed.
    Unsettled,
    /// The version was already dead when it was found.
    Earlier,
    Replaced,
    /// A committed transaction deleted the row. The number is an index into `History::commits`.
    Deleted(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Version {
    pub(crate) catalog: Followed,
    pub(crate) database: Oid,
    /// The file of the catalog that holds this row. Its tablespace is the database's default, which
    /// `reltablespace` = 0 stands for.
    pub(crate) catalog_file: Relation,
    pub(crate) row: Row,
    pub(crate) origin: Origin,
    pub(crate) birth: Birth,
    pub(crate) death: Death,
    /// The LSN at which the version was written, or first found.
    pub(crate) seen: u64,
    /// An LSN at which the version was still on its page. It is later than `seen` only for a page
    /// read from a data directory or a backup, which is valid up to the redo point at least.
    pub(crate) as_of: u64,
    /// The relation's file, if it was deduced from nearby records and not read from the row.
    pub(super) deduced_file: Option<Relation>,
    /// Whether the version's transaction created `deduced_file` for this relation.
    pub(crate) was_given_file: bool,
    /// Whether `CREATE DATABASE` copied the row from a template. If so, and the relation is in
    /// another tablespace, the WAL may copy the relation's file later than this row.
    pub(crate) is_copy: bool,
    /// The LSN at which `DROP DATABASE` marked the database as invalid.
    pub(crate) disabled_at: Option<u64>,
}

/// What a line pointer of a catalog page is known to hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct LinePointer {
    /// The row version at this line pointer, or `None` for an untracked row, such as a temporary
    /// table's.
    pub(super) version: Option<VersionId>,
    pub(super) xmin: Option<Xid>,
    /// The last LSN at which the line pointer was known to hold this version. After a gap in the
    /// WAL, it may hold another tuple.
    pub(super) as_of: u64,
}

impl Version {
    /// A placeholder with unknown contents, for a row that a record changes on a page never seen.
    pub(super) fn unknown(page: PageId, lsn: u64) -> Self {
        Self {
            catalog: page.catalog,
            database: page.file.database,
            catalog_file: page.file,
            row: Row::UNKNOWN,
            origin: Origin::Found,
            birth: Birth::Earlier,
            death: Death::Alive,
            seen: lsn,
            as_of: lsn,
            deduced_file: None,
            was_given_file: false,
            is_copy: false,
            disabled_at: None,
        }
    }

    pub(super) fn found(page: PageId, tuple: &PageTuple, lsn: u64, as_of: u64) -> Self {
        let mut version = Self {
            birth: Birth::Unsettled,
            death: Death::Unsettled,
            as_of,
            ..Self::unknown(page, lsn)
        };
        version.merge_tuple(tuple);
        version
    }

    /// Merges in another sighting of this tuple. Hint bits are set as tuples are read, so a later
    /// copy of the page may settle an xmin or xmax that an earlier copy left unknown.
    pub(super) fn merge_tuple(&mut self, tuple: &PageTuple) {
        self.learn(&tuple.row);
        match (self.origin, self.birth, tuple.writer) {
            (Origin::Found, Birth::Unsettled, Hint::Committed) => self.birth = Birth::Earlier,
            (Origin::Found, Birth::Unsettled, Hint::Invalid) => self.birth = Birth::Aborted,
            _ => {}
        }
        match (self.death, tuple.remover) {
            (Death::Unsettled, Hint::Committed) => self.death = Death::Earlier,
            (Death::Unsettled, Hint::Invalid) => self.death = Death::Alive,
            _ => {}
        }
    }

    pub(super) fn learn(&mut self, row: &Row) {
        self.row.learn(row, !0);
        self.row.estimated_rows = row.estimated_rows;
    }

    /// Marks the version as having been visible. Call it when a WAL record updates or deletes the
    /// tuple, which proves that the tuple was live.
    pub(super) fn prove_current(&mut self) {
        if let (Origin::Found, Birth::Unsettled) = (self.origin, self.birth) {
            self.birth = Birth::Earlier;
        }
        if matches!(self.death, Death::Unsettled | Death::Earlier) {
            self.death = Death::Alive;
        }
    }

    /// Returns this version as it is in a copy of its database, whose catalog is in `file`.
    pub(super) fn copied_to(&self, file: Relation, lsn: u64) -> Self {
        let birth =
            if matches!(self.birth, Birth::Committed(_)) { Birth::Earlier } else { self.birth };
        let death = if matches!(self.death, Death::Replaced | Death::Deleted(_)) {
            Death::Earlier
        } else {
            self.death
        };
        Self {
            row: self.row,
            birth,
            death,
            is_copy: true,
            ..Self::unknown(PageId { catalog: self.catalog, file, number: 0 }, lsn)
        }
    }

    /// Whether the version is known to have been committed and live at some point of the WAL that
    /// was read.
    pub(crate) fn was_current(&self) -> bool {
        matches!(self.birth, Birth::Earlier | Birth::Committed(_))
            && !matches!(self.death, Death::Unsettled | Death::Earlier)
    }

    /// Whether the version may be live at the end of the WAL that was read. This includes a version
    /// that a still open transaction has written or removed.
    pub(crate) fn may_be_current(&self) -> bool {
        self.birth != Birth::Aborted && matches!(self.death, Death::Alive | Death::Unsettled)
    }

    /// Whether the version's transaction created the file that the row names. An update may log too
    /// few bytes of `relfilenode` to be sure, and later versions can then show that the file was
    /// another relation's.
    pub(crate) fn has_new_file(&self) -> bool {
        self.was_given_file
            && self.file().map(|it| it.filenode) == self.deduced_file.map(|it| it.filenode)
    }

    pub(crate) fn file(&self) -> Option<Relation> {
        let Some((tablespace, filenode)) = self.row.storage() else { return self.deduced_file };
        let tablespace =
            if tablespace == Oid(0) { self.catalog_file.tablespace } else { tablespace };
        Some(Relation { tablespace, filenode, database: self.database })
    }
}
