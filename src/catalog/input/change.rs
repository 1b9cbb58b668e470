//! Extracts from records the changes that affect names. This runs on the scan's worker threads.

use foldhash::HashMap;

use super::column::ColumnChange;
use super::row::{Followed, KEY_MASK, Mask, PageId, PageTuple, Row, TupleLocation, rows_of};
use crate::error::Result;
use crate::format::block::{Block, Image};
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::rmgr::database::{Create, Database, FileCopy};
use crate::rmgr::fields::read;
use crate::rmgr::heap::{Heap, Inplace, Page, Tuple};
use crate::rmgr::relmap::RelMap;
use crate::rmgr::storage::Storage;
use crate::txn::{self, Ending, Invalidated, Running, Step};
use crate::types::{Fork, Oid, Relation, Xid};

/// `DATCONNLIMIT_INVALID_DB`: the `datconnlimit` by which `DROP DATABASE` marks a database as
/// invalid.
const BEING_DROPPED: i32 = -2;

/// Says which relation files hold the tracked system catalogs, which the enum `Followed` lists.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CatalogFiles {
    /// The catalog files that rewrites created. Until its first rewrite, a catalog's relfilenode
    /// equals its OID.
    pub(crate) rewritten: HashMap<Relation, Followed>,
    /// Whether to track pg_constraint, pg_depend and the publication catalogs too. They are needed
    /// only for advice on making a table unlogged.
    pub(crate) is_for_advice: bool,
}

impl CatalogFiles {
    #[inline(always)]
    fn follows(&self, catalog: Followed) -> bool {
        self.is_for_advice || !catalog.is_for_advice()
    }

    /// Notes that `file` holds `catalog`. Returns true if that catalog is tracked and the file was
    /// not known before.
    pub(crate) fn add(&mut self, file: Relation, catalog: Followed) -> bool {
        let is_news = self.follows(catalog) && !self.rewritten.contains_key(&file);
        if is_news {
            self.rewritten.insert(file, catalog);
        }
        is_news
    }
    #[inline(always)]
    pub(crate) fn get(&self, file: Relation) -> Option<Followed> {
        if file.is_catalog() {
            Followed::with_oid(file.filenode).filter(|&catalog| self.follows(catalog))
        } else if self.rewritten.is_empty() {
            None
        } else {
            self.rewritten.get(&file).copied()
        }
    }
}

/// A commit or an abort, with what it shows of the transaction's DDL.
#[derive(Clone, Debug)]
pub(crate) struct DdlEnding {
    pub(crate) ending: Ending,
    pub(crate) dropped: Vec<Relation>,
    pub(crate) invalidated: Invalidated,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// The tuples in a full-page image of a catalog page.
    Image(PageId, Vec<PageTuple>),
    /// An insert (`old` is `None`) or an update of a catalog row. `shared` marks the bytes of `row`
    /// that are the same as in the old tuple.
    Write {
        old: Option<TupleLocation>,
        new: TupleLocation,
        row: Row,
        shared: Mask,
    },
    Delete(TupleLocation),
    Inplace {
        place: TupleLocation,
        row: Row,
        disables_database: bool,
    },
    Columns(ColumnChange),
    /// A record's first block reference is to this file. Each worker's copy of `CatalogFold`
    /// reports a file only once.
    WriteFile(Relation),
    /// The file is truncated in place to zero blocks.
    EmptyFile(Relation),
    /// An in-place update shows that this file, not known before, holds a rewritten pg_class or
    /// pg_database.
    Discover(Relation, Followed),
    CreateFile(Relation),
    /// A relation map update: each mapped catalog's OID, with its file.
    Map(Vec<(Oid, Relation)>),
    CreateDatabase(Create),
    CopyDatabase(FileCopy),
    DropDatabase {
        tablespaces: Vec<Oid>,
        database: Oid,
    },
    End(DdlEnding),
    Running(Running),
}

#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) lsn: u64,
    pub(crate) xid: Xid,
    pub(crate) action: Action,
}

/// Whether a record may affect the catalogs. This is a quick filter that nearly all records fail.
#[inline(always)]
pub(crate) fn may_matter(record: &Record<'_>, files: &CatalogFiles) -> bool {
    match record.kind() {
        Kind::HeapInsert | Kind::HeapMultiInsert | Kind::HeapUpdate | Kind::HeapDelete => {
            record.blocks().next().is_some_and(|block| files.get(block.relation()).is_some())
        }
        Kind::Commit => !txn::is_plain_commit(record),
        Kind::Abort
        | Kind::RunningXacts
        | Kind::HeapInplace
        | Kind::StorageCreate
        | Kind::StorageTruncate
        | Kind::RelMapUpdate
        | Kind::DatabaseCreate
        | Kind::DatabaseFileCopy
        | Kind::DatabaseDrop => true,
        _ => record.fpi_len() > 0,
    }
}

fn page_of(block: Block<'_>, files: &CatalogFiles) -> Option<PageId> {
    let catalog = files.get(block.relation()).filter(|_| block.fork() == Fork::MAIN)?;
    Some(PageId { catalog, file: block.relation(), number: block.number() })
}

fn restored(block: Block<'_>) -> Option<[u8; Image::PAGE_SIZE]> {
    let (image, mut page) = (block.image()?, [0; Image::PAGE_SIZE]);
    image.restore(&mut page).ok().map(|()| page)
}

/// Gives `emit` what the record does to the catalogs.
#[inline(never)]
pub(crate) fn read_changes(
    record: &Record<'_>,
    files: &CatalogFiles,
    mut emit: impl FnMut(Change),
) -> Result<()> {
    let (lsn, mut xid) = (record.lsn().0, record.header_xid());
    let mut action = match record.kind() {
        Kind::HeapInsert | Kind::HeapMultiInsert | Kind::HeapUpdate | Kind::HeapDelete => {
            let emit_row = |action| emit(Change { lsn, xid, action });
            Heap::parse(record)?.and_then(|change| row_change(&change, record, files, emit_row))
        }
        Kind::HeapInplace => {
            Inplace::parse(record)?.and_then(|change| inplace(&change, record, files))
        }
        Kind::Commit | Kind::Abort | Kind::RunningXacts => match Step::of(record)? {
            Some(Step::End(ending)) => {
                xid = ending.xid;
                let dropped = txn::dropped_files(record)?;
                let invalidated = Invalidated::by(record)?;
                Some(Action::End(DdlEnding { ending, dropped, invalidated }))
            }
            Some(Step::Running(running)) => Some(Action::Running(running)),
            _ => None,
        },
        _ => file_change(record)?,
    };

    for block in record.blocks().filter(|block| block.image_len() > 0) {
        let Some(page) = page_of(block, files) else { continue };
        let Some(bytes) = restored(block) else { continue };
        if page.catalog == Followed::Attribute {
            if let Some(change) = ColumnChange::of_image(page, &bytes) {
                emit(Change { lsn, xid, action: Action::Columns(change) });
            }
            continue;
        }
        let Some((_, mut rows)) = rows_of(page.catalog, record.dialect(), &bytes) else { continue };
        // A full-page image shows the page after the change. So take the new tuple out of the image
        // and put it in the `Action::Write`. The image's other tuples are emitted before the write,
        // so that the old row version is known when the write is applied.
        if let Some(Action::Write { new: (new_page, offset), row, shared, .. }) = &mut action
            && new_page.number == page.number
            && let Some(index) = rows.iter().position(|stored| stored.offset == *offset)
        {
            (*row, *shared) = (rows.remove(index).row, KEY_MASK);
        }
        emit(Change { lsn, xid, action: Action::Image(page, rows) });
    }
    if let Some(action) = action {
        emit(Change { lsn, xid, action });
    }
    Ok(())
}

/// Whether a new pg_class tuple has a different number of columns than this PostgreSQL version is
/// known to have, as it may in a development build. Its columns would then be read at wrong
/// offsets.
fn has_other_columns(change: &Heap<'_>, record: &Record<'_>) -> bool {
    let tuple = match change {
        Heap::Insert(insert) => insert.tuple(),
        Heap::MultiInsert(insert) => insert.tuples().find_map(Result::ok),
        Heap::Update(update) => update.new_part().map(|part| part.tuple),
        Heap::Delete(_) => None,
    };
    tuple.is_some_and(|tuple| tuple.column_count() != record.dialect().catalogs.class_columns)
}

/// What a heap record does to a catalog's row. A multi-insert has many rows, so it gives each to
/// `emit` and returns `None`.
fn row_change(
    change: &Heap<'_>,
    record: &Record<'_>,
    files: &CatalogFiles,
    mut emit: impl FnMut(Action),
) -> Option<Action> {
    let (page, dialect) = (page_of(record.blocks().next()?, files)?, record.dialect());
    let whole = |tuple: Tuple<'_>| {
        Row::whole(page.catalog, dialect, tuple.column_data()).unwrap_or(Row::UNKNOWN)
    };
    let inserted = |offset, row| Action::Write { old: None, new: (page, offset), row, shared: 0 };
    match change {
        _ if page.catalog == Followed::Attribute => {
            Some(Action::Columns(ColumnChange::of(change, page)))
        }
        _ if page.catalog == Followed::Class && has_other_columns(change, record) => None,
        Heap::Insert(insert) => {
            Some(inserted(insert.offset(), insert.tuple().map_or(Row::UNKNOWN, whole)))
        }
        // If a full-page image replaces the record's tuples, this loop is empty, and
        // `read_changes` takes them from the image.
        Heap::MultiInsert(insert) => {
            for (offset, tuple) in insert.offsets().zip(insert.tuples().map_while(Result::ok)) {
                emit(inserted(offset, whole(tuple)));
            }
            None
        }
        Heap::Update(update) => {
            let old = (page_of(update.old_block(), files)?, update.old_offset());
            let (row, shared) = match update.new_part() {
                Some(part) if part.is_whole => (whole(part.tuple), KEY_MASK),
                Some(part) => {
                    let row =
                        Row::part(page.catalog, dialect, part.start, part.tuple.column_data());
                    (row, !row.known())
                }
                None => (Row::UNKNOWN, KEY_MASK),
            };
            Some(Action::Write { old: Some(old), new: (page, update.new_offset()), row, shared })
        }
        Heap::Delete(delete) => Some(Action::Delete((page, delete.offset()))),
    }
}

fn inplace(change: &Inplace<'_>, record: &Record<'_>, files: &CatalogFiles) -> Option<Action> {
    let image = restored(change.block());
    let data = match &image {
        Some(image) => Page::parse(image)?.row(change.offset())?.tuple().column_data(),
        None => change.column_data()?,
    };
    // Only pg_database, which is shared, and pg_class are ever updated in place.
    let catalog =
        if change.relation().database == Oid(0) { Followed::Database } else { Followed::Class };
    let row = Row::whole(catalog, record.dialect(), data)?;
    let Some(page) = page_of(change.block(), files) else {
        return Some(Action::Discover(change.relation(), catalog));
    };
    let limit = data.get(record.dialect().catalogs.datconnlimit..).and_then(read);
    let disables_database = catalog == Followed::Database && limit == Some(BEING_DROPPED);
    let place = (page, change.offset());
    (page.catalog == catalog).then_some(Action::Inplace { place, row, disables_database })
}

fn file_change(record: &Record<'_>) -> Result<Option<Action>> {
    match Storage::parse(record)? {
        // Of an unlogged relation, only the init fork is logged.
        Some(Storage::Create(create)) if matches!(create.fork, Fork::MAIN | Fork::INIT) => {
            return Ok(Some(Action::CreateFile(create.relation)));
        }
        Some(Storage::Truncate(truncate))
            if truncate.pages_left == 0 && truncate.shortens(Fork::MAIN) =>
        {
            return Ok(Some(Action::EmptyFile(truncate.relation)));
        }
        _ => {}
    }
    if let Some(map) = RelMap::parse(record)? {
        return Ok(Some(Action::Map(map.mappings().collect())));
    }
    Ok(Database::parse(record)?.map(|change| match change {
        Database::Create(create) => Action::CreateDatabase(create),
        Database::FileCopy(copy) => Action::CopyDatabase(copy),
        Database::Drop(removal) => Action::DropDatabase {
            tablespaces: removal.tablespaces().collect(),
            database: removal.database(),
        },
    }))
}
