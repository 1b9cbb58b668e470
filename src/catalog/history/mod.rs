//! Works through the catalogs' changes in WAL order, and keeps every version of every row.
//!
//! The history tracks which version is at each line pointer, so an update links the old and the new
//! version even if the contents of neither are known yet. A full-page image, the data directory or
//! a later update then fills in both. Pruning records can be ignored, because a line pointer is
//! reused only by a record that overwrites what is tracked for it.

mod columns;
mod commit;
mod copies;
mod databases;
mod transactions;
mod version;

use std::ops::Range;
use std::sync::Arc;

use columns::Columns;
pub(super) use columns::DroppedColumn;
use copies::{CopiedCatalogs, Directory};
use foldhash::{HashMap, HashSet};

use commit::PendingDdl;
pub(super) use commit::{Commit, DroppedDatabase};
use version::LinePointer;
pub(super) use version::{Birth, Death, Origin, Version, VersionId};

use super::input::change::{Action, CatalogFiles, Change};
use super::input::column::ColumnChange;
use super::input::row::{Followed, Mask, PageId, PageTuple, Row, TupleLocation};
use super::input::snapshot::Snapshot;
use crate::read::deferred::Sequential;
use crate::rmgr::database::Create;
use crate::rmgr::heap::Hint;
use crate::txn::OpenTransactions;
use crate::types::{Oid, Relation, Xid};

/// An upper bound on a heap page's offset numbers: a little over `MaxHeapTuplesPerPage`.
const MOST_ROWS_ON_A_PAGE: u16 = 300;

/// When a file is created, this many of its transaction's latest catalog rows are searched for a
/// pg_class row that already has its relfilenode, as an unlogged index's row does. An index has
/// fewer tracked rows than this: one each in pg_class and pg_index, and one in pg_depend for each
/// of up to 32 columns.
const ROWS_BEFORE_A_BUILD: usize = 64;

/// Caps `History::irrelevant`, since an application may create millions of temporary tables.
const MOST_IRRELEVANT: usize = 100_000;

/// The LSN at which a relation file was created (`is_start` is true) or dropped (it is false).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Boundary {
    pub(super) lsn: u64,
    pub(super) is_start: bool,
}

/// Evidence that the system catalog with this OID was in this file at this LSN.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mapping {
    pub(super) oid: Oid,
    pub(super) file: Relation,
    pub(super) lsn: u64,
}

/// Every known version (tuple) of the rows of the tracked system catalogs, with the commits that
/// changed them. The enum `Followed` lists those catalogs.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    pub(super) versions: Vec<Version>,
    pub(super) commits: Vec<Commit>,
    pub(super) mappings: Vec<Mapping>,
    pub(super) boundaries: HashMap<Relation, Vec<Boundary>>,
    /// The LSNs at which all of a database's files in one tablespace were created or dropped
    /// together, keyed by tablespace OID and database OID.
    pub(super) database_boundaries: HashMap<(Oid, Oid), Vec<Boundary>>,
    /// A count of the changes so far, by which a reader of live WAL knows to refresh its names.
    pub(super) changes: u64,
    /// The LSNs of commits that dropped files or changed columns, although no matching change to
    /// pg_class or pg_attribute was seen.
    pub(super) unseen_ddl: Vec<u64>,
    /// The LSN ranges of the WAL that was missing or damaged and so was skipped, in order.
    pub(super) gaps: Vec<Range<u64>>,
    /// Files that the WAL shows to hold, or possibly to hold, a rewritten catalog.
    discovered: CatalogFiles,
    /// What each line pointer of the catalogs holds, by file, block number and offset number.
    pointers: HashMap<Relation, HashMap<u32, Vec<Option<LinePointer>>>>,
    columns: Columns,
    copies: HashMap<Directory, CopiedCatalogs>,
    /// The recent temporary tables, composite types and other relations that have no WAL, by
    /// database and OID. A column dropped from one of these is not reported as an event.
    irrelevant: HashSet<(Oid, Oid)>,
    /// Every file that is the first block reference of some record.
    written_files: HashSet<Relation>,
    pending: OpenTransactions<PendingDdl>,
    snapshot: Option<Arc<Snapshot>>,
    /// How many of the catalog pages from the data directory or backup (`snapshot`) have been
    /// applied.
    pages_taken: usize,
    /// The LSN since which the WAL has been read without a gap.
    unbroken_since: u64,
}

impl Sequential for History {
    type Event = Change;

    fn handle(&mut self, Change { lsn, xid, action }: Change) {
        self.take_snapshot_pages(lsn, true);
        self.changes += u64::from(match action {
            Action::End(_) => self.pending.contains(xid),
            Action::Running(_) => false,
            Action::WriteFile(_) | Action::Columns(_) | Action::EmptyFile(_) => false,
            _ => true,
        });
        match action {
            Action::Columns(change) => self.change_columns(xid, change),
            Action::WriteFile(file) => _ = self.written_files.insert(file),
            Action::EmptyFile(file) if xid != Xid(0) => self.pending(xid).emptied.push(file),
            Action::EmptyFile(_) => {}
            Action::Image(page, rows) => {
                rows.iter().for_each(|tuple| self.record_tuple(page, tuple, lsn, lsn, true))
            }
            Action::Write { old, new, row, shared } => self.write(lsn, xid, old, new, row, shared),
            Action::Delete(place) => {
                if let Some(version) = self.live_version(place, lsn) {
                    self.pending(xid).deleted.push(version);
                }
            }
            Action::Inplace { place, row, disables_database } => {
                if let Some(version) = self.live_version(place, lsn) {
                    self.versions[version].learn(&row);
                    if disables_database {
                        self.versions[version].disabled_at = Some(lsn);
                    }
                }
                if let Some(pending) = self.pending.get_mut(xid) {
                    pending.touched.extend(row.oid());
                }
            }
            Action::Discover(file, catalog) => {
                self.discovered.rewritten.insert(file, catalog);
            }
            Action::CreateFile(file) => self.create_file(lsn, xid, file),
            Action::Map(mappings) => self.map(lsn, xid, &mappings),
            Action::CreateDatabase(Create { tablespace, database, .. }) => {
                self.pending(xid).new_database = Some(database);
                self.bound_database(tablespace, database, lsn, true);
            }
            Action::CopyDatabase(copy) => self.copy_database(lsn, copy),
            Action::DropDatabase { tablespaces, database } => {
                self.drop_database(lsn, xid, &tablespaces, database)
            }
            Action::End(ending) => self.end(ending),
            // Forget the transactions that `RUNNING_XACTS` shows to be over. Their row versions are
            // not marked as aborted, since the commit may lie in WAL that was not read.
            Action::Running(running) => _ = self.pending.sweep(&running, 0),
        }
    }
}

impl History {
    /// An empty history for WAL that will be read from the LSN `start` on.
    pub(super) fn new(snapshot: Option<Arc<Snapshot>>, start: u64) -> Self {
        let mut history =
            Self { snapshot: snapshot.clone(), unbroken_since: start, ..Self::default() };
        if let Some(snapshot) = snapshot {
            history.map(snapshot.redo.0, Xid(0), &snapshot.mappings);
        }
        history
    }

    /// Whether every relation that has files is known: a data directory or a backup gave all of
    /// pg_class, and the WAL was read without a gap.
    pub(super) fn knows_all_relations(&self) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| !snapshot.is_cut_at_fork)
            && self.gaps.is_empty()
    }

    /// The LSN of the commit that wrote a version, if that record was read.
    pub(super) fn written_at(&self, version: &Version) -> Option<u64> {
        let Birth::Committed(commit) = version.birth else { return None };
        Some(self.commits[commit].lsn)
    }

    /// The LSN of the commit that deleted a version's row, if that record was read.
    pub(super) fn deleted_at(&self, version: &Version) -> Option<u64> {
        let Death::Deleted(commit) = version.death else { return None };
        Some(self.commits[commit].lsn)
    }

    /// Notes that the WAL from `start` to `end` was skipped.
    pub(super) fn gap(&mut self, start: u64, end: u64) {
        self.take_snapshot_pages(start, true);
        self.unbroken_since = end;
        self.columns = Columns::default();
        self.gaps.push(start..end);
    }

    /// Applies the snapshot's remaining pages, and copies known bytes between the old and the new
    /// version of each update. `end` is the LSN at which the WAL that was read ends.
    pub(super) fn finish(&mut self, end: u64) {
        self.take_snapshot_pages(end, true);
        self.take_snapshot_pages(u64::MAX, false);
        let mut copies = Vec::from_iter(self.copies.keys().copied());
        copies.sort_unstable();
        copies.into_iter().for_each(|directory| self.add_copied_rows(directory));
        // No more WAL is read after this, so free these maps before the names are resolved.
        (self.pointers, self.columns, self.written_files) = Default::default();
        // A version always comes after the one that it replaces, so one backward and one forward
        // pass carry the known bytes along a whole update chain.
        let count = self.versions.len();
        for index in (0..count).rev().chain(0..count) {
            if let Origin::Update { previous, shared } = self.versions[index].origin {
                let (old, new) = (self.versions[previous].row, self.versions[index].row);
                self.versions[previous].row.learn(&new, shared);
                self.versions[index].row.learn(&old, shared);
            }
        }
    }

    /// The files that have held a tracked system catalog (see `Followed`) after a rewrite. The
    /// original files from `initdb` are left out.
    pub(super) fn catalog_files(&self) -> impl Iterator<Item = (Relation, Followed)> {
        let classes = self.versions.iter().filter(|version| version.catalog == Followed::Class);
        let listed = classes.filter_map(|version| {
            Some((version.row.rewrites().or(version.row.oid())?, version.file()?))
        });
        let all = self.mappings.iter().map(|it| (it.oid, it.file)).chain(listed);
        let followed = all.filter_map(|(oid, file)| Some((file, Followed::with_oid(oid)?)));
        followed
            .chain(self.discovered.rewritten.iter().map(|(file, catalog)| (*file, *catalog)))
            .filter(|(file, _)| !file.is_catalog())
    }

    /// Applies the catalog pages from the data directory or backup whose page LSN is at most
    /// `up_to`. `is_in_step` means that the WAL has been read up to those LSNs, so that what is
    /// tracked for each line pointer describes the same moment as the page.
    fn take_snapshot_pages(&mut self, up_to: u64, is_in_step: bool) {
        let is_due = |snapshot: &&Arc<Snapshot>| {
            snapshot.pages.get(self.pages_taken).is_some_and(|page| page.lsn <= up_to)
        };
        let Some(snapshot) = self.snapshot.as_ref().filter(is_due).cloned() else { return };
        for page in snapshot.pages[self.pages_taken..].iter().take_while(|page| page.lsn <= up_to) {
            self.pages_taken += 1;
            let as_of = page.lsn.max(snapshot.redo.0);
            for tuple in &page.rows {
                self.record_tuple(page.id, tuple, page.lsn, as_of, is_in_step);
            }
        }
    }

    fn pointer(&mut self, (page, offset): TupleLocation, lsn: u64) -> &mut Option<LinePointer> {
        if !self.pointers.contains_key(&page.file) {
            self.mappings.push(Mapping { oid: page.catalog.oid(), file: page.file, lsn });
        }
        self.pointer_in(page.file, page.number, offset)
    }

    fn pointer_in(&mut self, file: Relation, number: u32, offset: u16) -> &mut Option<LinePointer> {
        let pointers = self.pointers.entry(file).or_default().entry(number).or_default();
        let index = usize::from(offset.min(MOST_ROWS_ON_A_PAGE));
        if pointers.len() <= index {
            pointers.resize(index + 1, None);
        }
        if pointers[index].is_none()
            && let Some(copied) = self.copies.get_mut(&(file.tablespace, file.database))
        {
            pointers[index] = copied.take_pointer((file, number, offset), &mut self.versions);
        }
        &mut pointers[index]
    }

    fn change_columns(&mut self, xid: Xid, change: ColumnChange) {
        let mut dropped = self.columns.apply(change);
        dropped.take_if(|it| {
            it.table.is_some_and(|oid| self.irrelevant.contains(&(it.database, oid)))
        });
        if let Some(DroppedColumn { database, table: Some(table), .. }) = dropped {
            let copies = self.copies.iter_mut().filter(|(directory, _)| directory.1 == database);
            copies.for_each(|(_, copied)| copied.altered.push(table));
        }
        // A full-page image logged for hint bits or by vacuum belongs to no transaction.
        if xid != Xid(0) {
            let pending = self.pending(xid);
            pending.changes_columns = true;
            pending.dropped_columns.extend(dropped);
        }
    }

    fn note_irrelevant(&mut self, page: PageId, row: &Row) {
        if self.irrelevant.len() >= MOST_IRRELEVANT {
            self.irrelevant.clear();
        }
        self.irrelevant.extend(row.oid().map(|oid| (page.file.database, oid)));
    }

    fn add(&mut self, version: Version) -> VersionId {
        self.versions.push(version);
        self.versions.len() - 1
    }

    fn pending(&mut self, xid: Xid) -> &mut PendingDdl {
        self.pending.entry(xid).or_default()
    }

    /// Records a tuple from a full-page image, or from a page of the data directory or backup. The
    /// page is known to have held the tuple from `lsn` to `as_of`. `is_in_step` means that the WAL
    /// has been read up to `lsn`.
    fn record_tuple(
        &mut self,
        page: PageId,
        tuple: &PageTuple,
        lsn: u64,
        as_of: u64,
        is_in_step: bool,
    ) {
        let copied = self.copies.get_mut(&(page.file.tablespace, page.file.database));
        if copied.is_some_and(|copied| copied.merge_tuple(page, tuple, as_of)) {
            return;
        }
        let (place, unbroken_since) = ((page, tuple.offset), self.unbroken_since);
        let is_same = |pointer: &LinePointer| match pointer.xmin {
            Some(xmin) => xmin == tuple.xmin,
            None => is_in_step && pointer.as_of >= unbroken_since,
        };
        let known = self.pointer(place, as_of).filter(is_same).and_then(|pointer| pointer.version);
        let version = match known.filter(|&id| self.versions[id].row.agrees_with(&tuple.row)) {
            Some(id) => {
                self.versions[id].merge_tuple(tuple);
                Some(id)
            }
            None if tuple.row.is_irrelevant() => {
                self.note_irrelevant(page, &tuple.row);
                None
            }
            None => {
                let id = self.add(Version::found(page, tuple, lsn, as_of));
                if let Hint::Unknown(Some(xid)) = tuple.writer {
                    self.pending(xid).written.push(id);
                }
                Some(id)
            }
        };
        *self.pointer(place, as_of) = Some(LinePointer { version, xmin: Some(tuple.xmin), as_of });
    }

    /// Returns the row version at `place`, which a record updates or deletes, and marks it as
    /// having been visible. It is `None` for a row that is not tracked, such as a temporary
    /// table's.
    fn live_version(&mut self, place: TupleLocation, lsn: u64) -> Option<VersionId> {
        let unbroken_since = self.unbroken_since;
        if let Some(pointer) =
            self.pointer(place, lsn).filter(|pointer| pointer.as_of >= unbroken_since)
        {
            self.versions[pointer.version?].prove_current();
            return pointer.version;
        }
        let version = Some(self.add(Version::unknown(place.0, lsn)));
        *self.pointer(place, lsn) = Some(LinePointer { version, xmin: None, as_of: lsn });
        version
    }

    fn write(
        &mut self,
        lsn: u64,
        xid: Xid,
        old: Option<TupleLocation>,
        new: TupleLocation,
        row: Row,
        shared: Mask,
    ) {
        let mut version = Version {
            row,
            origin: Origin::Insert,
            birth: Birth::Unsettled,
            ..Version::unknown(new.0, lsn)
        };
        let id = match old.map(|old| self.live_version(old, lsn)) {
            Some(None) => None,
            Some(Some(previous)) => {
                let old_row = self.versions[previous].row;
                // Most updates, such as those of GRANT, change none of the tracked columns. The new
                // tuple then counts as the same version as the old one.
                if row.known() & !old_row.known() == 0
                    && row.agrees_with(&old_row)
                    && (row.known() != 0 || shared == !0)
                {
                    Some(previous)
                } else {
                    version.origin = Origin::Update { previous, shared };
                    version.row.learn(&old_row, shared);
                    Some(self.add_written(xid, version, &row))
                }
            }
            None if row.is_irrelevant() => {
                self.note_irrelevant(new.0, &row);
                self.pending(xid).irrelevant = row.oid();
                None
            }
            // The pg_index row of a temporary index directly follows its pg_class row, and is not
            // tracked either.
            None if row.oid().is_some()
                && new.0.catalog == Followed::Index
                && self.pending(xid).irrelevant == row.oid() =>
            {
                None
            }
            None => Some(self.add_written(xid, version, &row)),
        };
        *self.pointer(new, lsn) = Some(LinePointer { version: id, xmin: Some(xid), as_of: lsn });
    }

    /// Adds a row version that `xid` wrote. `logged` has only the bytes that the WAL record itself
    /// holds, whereas `version.row` may also have bytes taken from the previous version.
    fn add_written(&mut self, xid: Xid, mut version: Version, logged: &Row) -> VersionId {
        let id = self.versions.len();
        let pending = self.pending(xid);
        pending.written.push(id);
        // A file is created just before the pg_class row that names it is written, and an update
        // may log only the lowest byte of `relfilenode`. A new mapped relation has `relfilenode` 0
        // in its row, but its file is then numbered by its OID.
        let is_its_own = |file: &mut Relation| {
            (logged.may_have_filenode(file.filenode)
                && version.row.may_have_filenode(file.filenode))
                || (logged.storage().is_none() && logged.oid() == Some(file.filenode))
        };
        if let Some(file) = pending.unclaimed.take_if(is_its_own) {
            (version.deduced_file, version.was_given_file) = (Some(file), true);
            pending.given_files.push(id);
        }
        self.add(version)
    }

    fn create_file(&mut self, lsn: u64, xid: Xid, file: Relation) {
        // `CREATE DATABASE` copies the template's files in any order, pg_class among them. So the
        // new database's files are not matched with pg_class rows by their order in the WAL.
        if xid != Xid(0) {
            let pending = self.pending.entry(xid).or_default();
            if pending.new_database == Some(file.database) {
                return;
            }
            // An unlogged index's file is first logged when the index is built, by which time its
            // pg_class row has been written. Such a file must not be matched with a later row.
            let mut recent = pending.written.iter().rev().take(ROWS_BEFORE_A_BUILD);
            let has_row = recent.any(|&id| self.versions[id].file() == Some(file));
            pending.unclaimed = Some(file).filter(|_| !has_row);
            pending.created.insert(file);
        }
        self.boundaries.entry(file).or_default().push(Boundary { lsn, is_start: true });
    }

    fn map(&mut self, lsn: u64, xid: Xid, mappings: &[(Oid, Relation)]) {
        for &(oid, file) in mappings {
            self.mappings.push(Mapping { oid, file, lsn });
            if let Some(pending) = self.pending.get_mut(xid).filter(|it| it.created.contains(&file))
            {
                pending.rewritten_catalog = pending.rewritten_catalog.or(Followed::with_oid(oid));
            }
        }
    }

    fn bound_database(&mut self, tablespace: Oid, database: Oid, lsn: u64, is_start: bool) {
        let boundaries = self.database_boundaries.entry((tablespace, database)).or_default();
        boundaries.push(Boundary { lsn, is_start });
    }

    fn drop_database(&mut self, lsn: u64, xid: Xid, tablespaces: &[Oid], database: Oid) {
        for &tablespace in tablespaces {
            self.bound_database(tablespace, database, lsn, false);
            self.drop_copy((tablespace, database));
        }
        let is_kept =
            |file: &Relation| file.database != database || !tablespaces.contains(&file.tablespace);
        self.pointers.retain(|file, _| is_kept(file));
        self.columns.0.retain(|file, _| is_kept(file));
        // `ALTER DATABASE SET TABLESPACE` logs the same drop record for the old tablespace, but
        // with no xid. That is not a dropped database.
        if xid != Xid(0) {
            self.pending(xid).dropped_database = Some(DroppedDatabase { database, lsn });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::input::change::DdlEnding;
    use crate::txn::{Ending, Fate};
    use crate::types::{Lsn, Timestamp};

    const PAGE: PageId = PageId {
        catalog: Followed::Namespace,
        file: Relation::new(Oid(1663), Oid(5), Oid(2615)),
        number: 0,
    };

    /// A row of pg_namespace.
    fn schema(name: &str) -> Row {
        let mut data = [&20_000_u32.to_le_bytes(), name.as_bytes()].concat();
        data.resize(68, 0);
        let dialect = crate::format::version::Dialect::from_version(crate::types::PgVersion(18));
        Row::whole(Followed::Namespace, dialect.unwrap(), &data).unwrap()
    }

    fn write(old: Option<u16>, new: u16, row: Row, shared: Mask) -> Action {
        Action::Write { old: old.map(|offset| (PAGE, offset)), new: (PAGE, new), row, shared }
    }

    fn end(xid: u32, fate: Fate, subxids: &[u32]) -> (u32, Action) {
        let subxids = subxids.iter().copied().map(Xid).collect();
        let ending =
            Ending { fate, subxids, ..Ending::plain_commit(Xid(xid), Lsn(0), Timestamp(0)) };
        (
            xid,
            Action::End(DdlEnding { ending, dropped: Vec::new(), invalidated: Default::default() }),
        )
    }

    fn versions(actions: impl IntoIterator<Item = (u32, Action)>) -> Vec<Version> {
        let mut history = History::new(None, 0);
        for (lsn, (xid, action)) in (1..).zip(actions) {
            history.handle(Change { lsn, xid: Xid(xid), action });
        }
        history.finish(u64::MAX);
        history.versions
    }

    #[test]
    fn a_released_savepoints_row_commits_with_its_parent_and_a_rolled_back_one_never() {
        let versions = versions([
            (11, write(None, 1, schema("kept"), 0)),
            (12, write(Some(1), 2, schema("undone"), 0)),
            end(12, Fate::Aborted, &[]),
            end(10, Fate::Committed, &[11]),
        ]);
        let fates = Vec::from_iter(versions.iter().map(|it| (it.birth, it.death)));
        assert_eq!(fates, [(Birth::Committed(0), Death::Alive), (Birth::Aborted, Death::Alive)]);
    }

    #[test]
    fn a_later_image_fills_in_what_an_update_did_not_log_of_the_earlier_row() {
        let key = crate::catalog::input::row::KEY_MASK;
        let seen = PageTuple {
            offset: 2,
            xmin: Xid(10),
            writer: Hint::Committed,
            remover: Hint::Invalid,
            row: schema("new"),
        };
        let versions = versions([
            (10, write(Some(1), 2, Row::UNKNOWN, key)),
            end(10, Fate::Committed, &[]),
            (0, Action::Image(PAGE, vec![seen])),
        ]);
        let [old, new] = &versions[..] else { panic!("{versions:?}") };
        assert_eq!(
            (old.row.oid(), old.row.name(), old.death),
            (Some(Oid(20_000)), None, Death::Replaced)
        );
        assert_eq!(new.row.name(), Some(&b"new"[..]));
    }
}
