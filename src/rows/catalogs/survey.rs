//! The survey: a first pass over the WAL, and over any base backup or data directory, that collects
//! the catalogs' history before any table's rows are read.

use std::ops::{ControlFlow, Range};

use foldhash::{HashMap, HashSet};

use super::definitions::Definitions;
use super::files::{CatalogFiles, Directories, without_tablespace};
use super::harvest::Harvest;
use super::row::{Layouts, PG_CLASS, Row};
use crate::error::{Error, Result};
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::read::outcome::Outcome;
use crate::read::scan::Scan;
use crate::redo::{Base, BasePages, HeapPages, Outcomes, PageId, heap_file_of};
use crate::rmgr::database::Database;
use crate::rmgr::heap::Page;
use crate::rmgr::relmap::RelMap;
use crate::rmgr::xlog::{WalLevel, Xlog};
use crate::source::set::WalSet;
use crate::txn::{commits_ddl, dropped_files};
use crate::types::{Lsn, Oid, Relation, Rmgr, Xid};

/// The catalogs' history over a span of WAL, and what else a replay of that span has to know.
pub(in crate::rows) struct Survey {
    pub(in crate::rows) definitions: Definitions,
    pub(in crate::rows) outcome: Outcome,
    /// From where the survey started to the end of the last record that it read.
    pub(in crate::rows) span: Range<Lsn>,
    pub(in crate::rows) marks: Marks,
    /// An error for each damaged catalog page in the backup that no FPI in the WAL replaces.
    pub(in crate::rows) damage: Vec<Error>,
}

/// Where the catalog pass stops reading WAL, if the backup or data directory has catalog pages that
/// are newer than the end of the requested LSN range.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::rows) enum Reach {
    /// At the end of the requested range, so that DDL which commits later is not applied.
    Span,
    /// At the LSN of the backup's newest catalog page. The FPIs up to there still have the old
    /// catalog rows that have been pruned from the backup's pages.
    Base,
}

/// What the checkpoints and other `XLOG` records in the surveyed WAL say about the server.
#[derive(Default)]
pub(in crate::rows) struct Marks {
    pub(in crate::rows) redo_points: Vec<Lsn>,
    pub(in crate::rows) lacks_full_page_writes: bool,
    /// The LSN of the first record that shows `wal_level = minimal`, if any does.
    pub(in crate::rows) minimal_level: Option<Lsn>,
    /// The start LSN of each base backup whose `XLOG_BACKUP_END` record is in the surveyed WAL.
    pub(in crate::rows) finished_backups: Vec<Lsn>,
    /// The earliest `nextXid` seen: this xid and all later ones were assigned within the surveyed
    /// WAL.
    pub(in crate::rows) first_new_xid: Option<Xid>,
}

impl Marks {
    fn note(&mut self, record: &Record<'_>) -> Result<()> {
        let mut level = None;
        match Xlog::parse(record)? {
            Some(Xlog::Checkpoint(checkpoint)) => {
                self.redo_points.push(checkpoint.redo_lsn());
                self.lacks_full_page_writes |= !checkpoint.full_page_writes();
                level = checkpoint.wal_level();
            }
            Some(Xlog::ParameterChange(change)) => level = Some(change.wal_level),
            Some(Xlog::FullPageWrites(is_on)) => self.lacks_full_page_writes |= !is_on,
            Some(Xlog::BackupEnd(start)) => self.finished_backups.push(start),
            _ => {}
        }
        self.minimal_level =
            self.minimal_level.or((level == Some(WalLevel::MINIMAL)).then_some(record.lsn()));
        Ok(())
    }
}

/// What the WAL says about whole files and directories.
#[derive(Default)]
struct FileChanges {
    directories: Directories,
    mappings: Vec<(Oid, Relation)>,
    /// The LSN at which each catalog's file, or each database, was removed.
    dropped_files: HashMap<Relation, Lsn>,
    dropped_databases: HashMap<Oid, Lsn>,
    /// The database that has just been copied to another tablespace. Its old directory is dropped
    /// next.
    moved: Option<Oid>,
}

impl FileChanges {
    fn note(&mut self, record: &Record<'_>, files: &CatalogFiles) -> Result<()> {
        let (lsn, defaults) = (record.lsn(), &mut self.directories.default_tablespaces);
        if let Some(file) = heap_file_of(record) {
            defaults.extend(files.catalog_in(file).map(|_| (file.database, file.tablespace)));
        } else if matches!(record.kind(), Kind::Commit | Kind::Abort) {
            let dropped =
                dropped_files(record)?.into_iter().filter(|&file| files.catalog_in(file).is_some());
            self.dropped_files.extend(dropped.map(|file| (without_tablespace(file), lsn)));
        }
        self.mappings.extend(RelMap::parse(record)?.iter().flat_map(RelMap::mappings));
        match Database::parse(record)? {
            Some(Database::FileCopy(copy)) => {
                if copy.database == copy.source_database
                    || defaults.contains(&(copy.source_database, copy.source_tablespace))
                {
                    defaults.extend([
                        (copy.database, copy.tablespace),
                        (copy.source_database, copy.source_tablespace),
                    ]);
                }
                if copy.database == copy.source_database {
                    self.moved = Some(copy.database);
                } else {
                    self.directories.copies.insert(copy.database, (copy.source_database, lsn));
                }
            }
            Some(Database::Drop(removal))
                if self.moved.take_if(|it| *it == removal.database()).is_none() =>
            {
                self.dropped_databases.insert(removal.database(), lsn);
            }
            _ => {}
        }
        Ok(())
    }

    /// `CREATE DATABASE` with the file-copy strategy logs no pages, so this gives each such
    /// database the catalog rows that its template had at the copy. `own_pages` are the pages that
    /// have been seen whole, whose rows are known already and are not copied.
    fn copy_templates(
        &self,
        rows: &mut Vec<(PageId, Range<Lsn>, Row)>,
        own_pages: &HashSet<PageId>,
    ) {
        let mut copies = Vec::from_iter(&self.directories.copies);
        copies.sort_by_key(|(_, (_, lsn))| *lsn);
        for (&database, &(template, lsn)) in copies {
            let removed = |file| self.dropped_files.get(&file).is_some_and(|&at| at < lsn);
            let current = rows.iter().filter(|(id, lsns, _)| {
                id.file.database == template && lsns.contains(&lsn) && !removed(id.file)
            });
            let moved = current.map(|(id, _, row)| {
                (PageId { file: Relation { database, ..id.file }, ..*id }, row)
            });
            let copied = Vec::from_iter(
                moved
                    .filter(|(id, _)| !own_pages.contains(id))
                    .map(|(id, row)| (id, lsn..Lsn(u64::MAX), row.clone())),
            );
            rows.extend(copied);
        }
    }

    /// The file of each catalog, as the relation maps and the current versions of pg_class give
    /// them.
    fn catalog_files(&self, rows: &[(PageId, Range<Lsn>, Row)]) -> Vec<(Oid, Relation)> {
        let mut files = Vec::from_iter(
            rows.iter()
                .filter_map(|(id, _, row)| file_in(*id, row))
                .chain(self.mappings.iter().copied()),
        );
        for (&database, (template, _)) in &self.directories.copies {
            let mapped = self.mappings.iter().filter(|(_, file)| file.database == *template);
            files.extend(mapped.map(|&(oid, file)| (oid, Relation { database, ..file })));
        }
        files
    }
}

/// If `row` is the pg_class row of a system catalog, that catalog's OID and file. `page` is the
/// pg_class page that holds the row, and gives the database.
fn file_in(page: PageId, row: &Row) -> Option<(Oid, Relation)> {
    match row {
        Row::Class(class) if class.oid.is_built_in() => {
            Some((class.oid, Relation { filenode: class.filenode, ..page.file }))
        }
        _ => None,
    }
}

/// Loads the catalogs' pages from a backup or data directory. It repeats while pg_class names
/// relfilenodes of rewritten catalogs that are not loaded yet. Returns the highest page LSN.
fn load(
    base: &Base,
    pages: &mut BasePages,
    files: &mut CatalogFiles,
    layouts: &Layouts,
) -> Result<Lsn> {
    loop {
        pages.load(base, &|relation| {
            files.catalog_in(relation).map(|_| without_tablespace(relation))
        })?;
        let (mut latest, mut listed) = (Lsn(0), Vec::new());
        for id in pages.ids() {
            let Some(page) = pages.get(id)?.and_then(Page::parse) else { continue };
            latest = latest.max(page.lsn());
            if files.catalog_in(id.file) == Some(PG_CLASS) {
                listed.extend(page.rows().filter_map(|(_, tuple)| {
                    file_in(id, &layouts.parse(PG_CLASS, tuple.tuple())?)
                }));
            }
        }
        if !files.add(listed) {
            return Ok(latest);
        }
    }
}

impl Survey {
    /// Reads the catalogs' history from a range of WAL, and stops at any damage. If `base` is
    /// given, the range has to start at or before that backup's redo point.
    pub(in crate::rows) fn run(
        wal: &WalSet,
        scan: Scan<'_>,
        base: Option<&Base>,
        mut span: Range<Lsn>,
        reach: Reach,
    ) -> Result<Self> {
        let layouts = Layouts::of(wal.format.dialect.version);
        let mut files = CatalogFiles::new(layouts.catalogs());
        let mut base_pages = BasePages::default();
        let base_mappings = base.map_or(&[][..], |base| &base.mappings);
        files.add(base_mappings.iter().copied());
        // When a catalog is rewritten, the pages of its new relfilenode are logged before the
        // record that says which catalog it belongs to. So the WAL is read again if a pass finds a
        // new one.
        loop {
            let latest_page =
                base.map_or(Ok(Lsn(0)), |base| load(base, &mut base_pages, &mut files, &layouts))?;
            if reach == Reach::Base {
                span.end = span.end.max(latest_page);
            }
            let mut changes =
                FileChanges { mappings: base_mappings.to_vec(), ..FileChanges::default() };
            changes
                .directories
                .default_tablespaces
                .extend(base_mappings.iter().map(|(_, file)| (file.database, file.tablespace)));
            let (mut pages, mut marks, mut outcomes) =
                (HeapPages::new(), Marks::default(), Outcomes::new(base, span.start));
            let mut harvest = Harvest::new(&layouts, &files, base, &mut base_pages);
            let wants = |record: &Record<'_>| match heap_file_of(record) {
                Some(file) => files.catalog_in(file).is_some(),
                None => {
                    Outcomes::wants(record)
                        || record.kind() == Kind::Abort
                        || matches!(record.rmgr(), Rmgr::XLOG | Rmgr::RELMAP | Rmgr::DATABASE)
                }
            };
            let outcome = scan.range(span.clone()).keep_going(false).in_order(
                wal,
                &wants,
                &mut |record| {
                    if let Some(commit) = outcomes.note(record)?
                        && commits_ddl(record)?
                    {
                        harvest.ddl_commits.extend(
                            commit
                                .subxids
                                .iter()
                                .chain([&commit.xid])
                                .map(|&xid| (xid, commit.lsn)),
                        );
                    }
                    if record.kind() != Kind::Commit {
                        marks.note(record)?;
                        pages.apply_with(record, &mut harvest)?;
                    }
                    changes.note(record, &files).map(ControlFlow::Continue)
                },
            )?;
            let end = outcome.range().map_or(span.start, |read| read.end);
            harvest.add_base_pages(end)?;
            let (mut rows, whole_pages) = (harvest.take_current(&outcomes)?, harvest.whole_pages);
            changes.copy_templates(&mut rows, &whole_pages);
            let confirmed = changes.catalog_files(&rows);
            if files.add(confirmed.iter().copied()) {
                continue;
            }
            // A crash while a catalog is rewritten leaves a new file that no committed pg_class row
            // or relation map names. The catalog rows in such a file are dropped here.
            let confirmed =
                HashSet::from_iter(confirmed.into_iter().map(|(_, file)| without_tablespace(file)));
            let current = rows
                .into_iter()
                .filter(|(id, ..)| id.file.is_catalog() || confirmed.contains(&id.file))
                .filter_map(|(id, lsns, row)| {
                    let removals = changes
                        .dropped_files
                        .get(&id.file)
                        .into_iter()
                        .chain(changes.dropped_databases.get(&id.file.database));
                    let lsns = lsns.start..removals.copied().fold(lsns.end, Lsn::min);
                    (!lsns.is_empty()).then_some((id.file.database, lsns, row))
                });
            let current = current.collect();
            let mut definitions =
                Definitions::new(wal.format.dialect, changes.directories, current);
            definitions
                .mapped_files
                .extend(changes.mappings.iter().map(|(_, file)| without_tablespace(*file)));
            definitions.has_whole_catalogs = base.is_some() && latest_page <= end;
            marks.first_new_xid = outcomes.first_new;
            let damage = base_pages
                .damaged
                .into_iter()
                .filter(|(id, _)| !whole_pages.contains(id))
                .map(|(_, error)| error)
                .collect();
            return Ok(Self { definitions, outcome, span: span.start..end, marks, damage });
        }
    }
}
