//! Extracts the changes to pg_attribute rows from WAL records, in order to find dropped columns.
//!
//! pg_attribute is many times the size of pg_class, so it is not read from a directory. Only the
//! table OID and the name of each user column are kept.

use std::ops::Range;

use super::row::{PageId, TupleLocation};
use crate::format::block::Image;
use crate::rmgr::fields::{read, until_nul};
use crate::rmgr::heap::update::RowPart;
use crate::rmgr::heap::{Heap, Item, Page};
use crate::types::Oid;

/// Where `attname` is in a row. `attrelid` comes before it.
const ATTNAME: Range<usize> = 4..68;
/// `RemoveAttributeById` renames a column to `........pg.dropped.NUMBER........`.
const DROPPED_NAME: &[u8] = b"..pg.dropped.";
/// Every table has these system columns, and no user column can have their names.
const SYSTEM_COLUMNS: [&[u8]; 6] = [b"ctid", b"xmin", b"cmin", b"xmax", b"cmax", b"tableoid"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Column {
    pub(crate) table: Oid,
    pub(crate) name: Box<[u8]>,
}

/// The bytes that an update logs of a row's `attrelid` and `attname`.
#[derive(Clone, Debug)]
pub(crate) struct Patch {
    start: usize,
    bytes: Box<[u8]>,
}

#[derive(Clone, Debug)]
pub(crate) enum ColumnChange {
    /// The column that each of these offset numbers on the page now holds. `None` means no tuple, a
    /// system column, or a column of a system catalog.
    Rows(PageId, Vec<(u16, Option<Column>)>),
    /// An update of a row. `patch` is `None` if the record has a full-page image of the new page,
    /// which is then applied first, as `Rows`.
    Update {
        old: TupleLocation,
        new: TupleLocation,
        patch: Option<Patch>,
    },
    Delete,
}

fn is_dropped_name(bytes: &[u8]) -> bool {
    bytes.windows(DROPPED_NAME.len()).any(|part| part == DROPPED_NAME)
}

impl Column {
    fn parse(data: &[u8]) -> Option<Self> {
        let (table, name): (Oid, _) = (read(data)?, until_nul(data.get(ATTNAME)?));
        (!table.is_built_in() && !SYSTEM_COLUMNS.contains(&name))
            .then(|| Self { table, name: name.into() })
    }

    pub(crate) fn is_dropped(&self) -> bool {
        is_dropped_name(&self.name)
    }
}

impl Patch {
    fn of(part: RowPart<'_>) -> Self {
        let data = part.tuple.column_data();
        let len = data.len().min(ATTNAME.end.saturating_sub(part.start));
        Self { start: part.start, bytes: data[..len].into() }
    }

    pub(crate) fn drops_column(&self) -> bool {
        is_dropped_name(&self.bytes)
    }

    /// The column after the update. It needs either the `old` column, or an update that logs all of
    /// `attrelid` and `attname`.
    pub(crate) fn apply(&self, old: Option<&Column>) -> Option<Column> {
        let Some(old) = old else { return Column::parse(&self.bytes).filter(|_| self.start == 0) };
        let mut data = [&old.table.0.to_le_bytes()[..], &old.name].concat();
        data.resize(ATTNAME.end, 0);
        data.iter_mut().skip(self.start).zip(&self.bytes).for_each(|(byte, new)| *byte = *new);
        Column::parse(&data)
    }
}

impl ColumnChange {
    pub(crate) fn of_image(page: PageId, bytes: &[u8; Image::PAGE_SIZE]) -> Option<Self> {
        let column = |item| match item {
            Item::Row(row) => Column::parse(row.tuple().column_data()),
            _ => None,
        };
        let rows = Page::parse(bytes)?.items().map(|(offset, item)| (offset, column(item)));
        Some(Self::Rows(page, rows.collect()))
    }

    /// The change that a heap record makes, where `page` is its first block. Tuples that are only
    /// in a full-page image are left to `of_image`.
    pub(crate) fn of(change: &Heap<'_>, page: PageId) -> Self {
        match change {
            Heap::Insert(insert) => {
                let row =
                    insert.tuple().map(|row| (insert.offset(), Column::parse(row.column_data())));
                Self::Rows(page, Vec::from_iter(row))
            }
            Heap::MultiInsert(insert) => {
                let tuples = insert.tuples().map_while(Result::ok);
                let rows = tuples.map(|row| Column::parse(row.column_data()));
                Self::Rows(page, insert.offsets().zip(rows).collect())
            }
            Heap::Update(update) => Self::Update {
                old: (PageId { number: update.old_block().number(), ..page }, update.old_offset()),
                new: (page, update.new_offset()),
                patch: update.new_part().map(Patch::of),
            },
            Heap::Delete(_) => Self::Delete,
        }
    }
}
