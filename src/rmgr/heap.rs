//! Views of the records that insert, update and delete rows.
//!
//! ```
//! use walstat::{WalSet, heap::Heap};
//!
//! let wal = WalSet::open("testdata/multi-insert")?;
//! let (mut reader, mut widest) = (wal.reader(..), 0);
//! while let Some(record) = reader.next_record()? {
//!     if let Some(Heap::MultiInsert(insert)) = Heap::parse(&record)? {
//!         for tuple in insert.tuples() {
//!             widest = widest.max(tuple?.stored_len());
//!         }
//!     }
//! }
//! assert_eq!(widest, 48); // a header and three bigints
//! # Ok::<(), walstat::Error>(())
//! ```

use nom::Parser;
use nom::bytes::complete::take;

use super::tuple::PackedTuples;
pub use super::tuple::Tuple;
use crate::error::Result;
use crate::format::block::Block;
use crate::format::ops::Op;
use crate::format::parse::{self, Parsed, le_u8, le_u16};
use crate::format::record::Record;
use crate::types::Relation;

/// A record that changes rows.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Heap<'r> {
    /// `Heap/INSERT`: one row.
    Insert(Insert<'r>),
    /// `Heap2/MULTI_INSERT`: several rows on one page.
    MultiInsert(MultiInsert<'r>),
    /// `Heap/UPDATE` or `Heap/HOT_UPDATE`.
    Update(Update<'r>),
    /// `Heap/DELETE`.
    Delete(Delete<'r>),
}

impl<'r> Heap<'r> {
    /// The view of a record, or `None` for a type that has none. Later releases may add views.
    ///
    /// # Errors
    /// If the record is too short for its type, or lacks its heap page.
    #[inline(always)]
    pub fn parse(record: &Record<'r>) -> Result<Option<Self>> {
        let view = match record.op() {
            Op::Insert => Insert::parse(record).map(Self::Insert),
            Op::MultiInsert => MultiInsert::parse(record).map(Self::MultiInsert),
            Op::Update => Update::parse(record).map(Self::Update),
            Op::Delete => Delete::parse(record).map(Self::Delete),
            _ => return Ok(None),
        };
        view.map(Some).ok_or_else(|| record.bad_payload())
    }

    /// The table whose rows change.
    #[inline]
    pub fn relation(&self) -> Relation {
        match self {
            Self::Insert(insert) => insert.relation(),
            Self::MultiInsert(insert) => insert.relation(),
            Self::Update(update) => update.relation(),
            Self::Delete(delete) => delete.relation(),
        }
    }
}

#[inline(always)]
fn heap_block<'r>(record: &Record<'r>) -> Option<Block<'r>> {
    record.blocks().next().filter(|block| block.id() == 0)
}

/// The flags of an insert or a multi-insert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InsertFlags(u8);

impl InsertFlags {
    /// The byte as logged.
    pub fn bits(self) -> u8 {
        self.0
    }

    /// The page was marked all-visible until this insert.
    pub fn cleared_all_visible(self) -> bool {
        self.0 & 0x01 != 0
    }

    /// This is the last record of one batch, such as one flush of COPY's buffer.
    pub fn is_last_in_batch(self) -> bool {
        self.0 & 0x02 != 0
    }

    /// The insert is by `ON CONFLICT`, and a later record confirms or withdraws it.
    pub fn is_speculative(self) -> bool {
        self.0 & 0x04 != 0
    }

    /// Logical decoding reads the row: `wal_level` is `logical`, and the table is no catalog.
    pub fn is_logical(self) -> bool {
        self.0 & 0x08 != 0
    }

    /// The row is a TOAST chunk. Set only from version 14, and only with
    /// [`is_logical`](Self::is_logical).
    pub fn is_toast(self) -> bool {
        self.0 & 0x10 != 0
    }
}

/// One new row.
#[derive(Clone, Copy, Debug)]
pub struct Insert<'r> {
    block: Block<'r>,
    offset: u16,
    flags: InsertFlags,
}

impl<'r> Insert<'r> {
    #[inline(always)]
    fn parse(record: &Record<'r>) -> Option<Self> {
        let parsed: Parsed<'_, _> = (le_u16, le_u8).parse(record.main_data());
        let (_, (offset, flags)) = parsed.ok()?;
        Some(Self { block: heap_block(record)?, offset, flags: InsertFlags(flags) })
    }

    /// The table.
    #[inline]
    pub fn relation(&self) -> Relation {
        self.block.relation()
    }

    /// The heap page.
    #[inline]
    pub fn block(&self) -> Block<'r> {
        self.block
    }

    /// The row's line pointer on the page, from 1.
    pub fn offset(&self) -> u16 {
        self.offset
    }

    /// The flags.
    #[inline]
    pub fn flags(&self) -> InsertFlags {
        self.flags
    }

    /// The row, unless a page image stands in for it.
    #[inline]
    pub fn tuple(&self) -> Option<Tuple<'r>> {
        Tuple::parse(self.block.data())
    }
}

/// Several new rows on one page.
#[derive(Clone, Copy, Debug)]
pub struct MultiInsert<'r> {
    block: Block<'r>,
    flags: InsertFlags,
    rows: u16,
    /// Empty when the record starts the page.
    offsets: &'r [u8],
}

impl<'r> MultiInsert<'r> {
    #[inline]
    fn parse(record: &Record<'r>) -> Option<Self> {
        const STARTS_PAGE: u8 = 0x80;
        let parsed: Parsed<'_, _> = (le_u8, take(1_usize), le_u16).parse(record.main_data());
        let (rest, (flags, _, rows)) = parsed.ok()?;
        let listed = if record.info() & STARTS_PAGE == 0 { rows } else { 0 };
        let (_, offsets) = parse::array(rest, listed.into(), 2).ok()?;
        Some(Self { block: heap_block(record)?, flags: InsertFlags(flags), rows, offsets })
    }

    /// The table.
    #[inline]
    pub fn relation(&self) -> Relation {
        self.block.relation()
    }

    /// The heap page.
    #[inline]
    pub fn block(&self) -> Block<'r> {
        self.block
    }

    /// The flags.
    #[inline]
    pub fn flags(&self) -> InsertFlags {
        self.flags
    }

    /// The number of rows, whether or not their data is logged.
    #[inline]
    pub fn rows(&self) -> u16 {
        self.rows
    }

    /// The rows' line pointers on the page, from 1.
    pub fn offsets(&self) -> impl Iterator<Item = u16> + Clone + use<'r> {
        let implied = if self.offsets.is_empty() { self.rows } else { 0 };
        parse::items(self.offsets, 2, le_u16).chain(1..=implied)
    }

    /// The rows. There are none when a page image stands in for them, and the last item is an
    /// error if the data holds fewer than [`rows`](Self::rows).
    #[inline]
    pub fn tuples(&self) -> impl Iterator<Item = Result<Tuple<'r>>> + use<'r> {
        let block = self.block;
        let mut packed = PackedTuples { data: block.data() };
        let mut left = if packed.data.is_empty() { 0 } else { self.rows };
        std::iter::from_fn(move || {
            left = left.checked_sub(1)?;
            Some(packed.next().ok_or_else(|| {
                left = 0;
                Record { bytes: block.bytes, layout: block.layout }.bad_payload()
            }))
        })
    }
}

/// A new version of a row.
#[derive(Clone, Copy, Debug)]
pub struct Update<'r> {
    old_block: Block<'r>,
    new_block: Block<'r>,
    old_offset: u16,
    new_offset: u16,
    flags: u8,
    is_hot: bool,
    old_tuple: &'r [u8],
}

impl<'r> Update<'r> {
    fn parse(record: &Record<'r>) -> Option<Self> {
        let parsed: Parsed<'_, _> =
            (parse::xid, le_u16, le_u8, le_u8, parse::xid, le_u16).parse(record.main_data());
        let (old_tuple, (_, old_offset, _, flags, _, new_offset)) = parsed.ok()?;
        let new_block = heap_block(record)?;
        let old_block = record.block(1).unwrap_or(new_block);
        let is_hot = record.info() & 0x70 == 0x40;
        Some(Self { old_block, new_block, old_offset, new_offset, flags, is_hot, old_tuple })
    }

    /// The table.
    pub fn relation(&self) -> Relation {
        self.new_block.relation()
    }

    /// The page of the old version.
    pub fn old_block(&self) -> Block<'r> {
        self.old_block
    }

    /// The page of the new version, which may be the same one.
    pub fn new_block(&self) -> Block<'r> {
        self.new_block
    }

    /// The old version's line pointer.
    pub fn old_offset(&self) -> u16 {
        self.old_offset
    }

    /// The new version's line pointer.
    pub fn new_offset(&self) -> u16 {
        self.new_offset
    }

    /// Whether the update is heap-only, so that it adds no index entries.
    pub fn is_hot(&self) -> bool {
        self.is_hot
    }

    /// Whether logical decoding reads the new row.
    pub fn is_logical(&self) -> bool {
        self.flags & 0x10 != 0
    }

    /// The old row or its key, as the table's replica identity asks.
    pub fn old_tuple(&self) -> Option<Tuple<'r>> {
        Tuple::parse(self.old_tuple)
    }

    /// The new row, if it is logged whole. Below `wal_level = logical` an image may stand in for
    /// it, and what it shares with the old row may be left out.
    pub fn new_tuple(&self) -> Option<Tuple<'r>> {
        Tuple::parse(self.new_block.data()).filter(|_| self.shared_ends() == 0)
    }

    /// For how many of its ends, prefix and suffix, the new row gives only a length.
    fn shared_ends(&self) -> usize {
        (self.flags & 0x60).count_ones() as usize
    }

    pub(crate) fn points_into_toast(&self) -> bool {
        let header = self.new_block.data().get(2 * self.shared_ends()..);
        header.and_then(Tuple::parse).is_some_and(|row| row.points_into_toast())
    }
}

/// The deletion of a row.
#[derive(Clone, Copy, Debug)]
pub struct Delete<'r> {
    block: Block<'r>,
    offset: u16,
    flags: u8,
    old_tuple: &'r [u8],
}

impl<'r> Delete<'r> {
    fn parse(record: &Record<'r>) -> Option<Self> {
        let parsed: Parsed<'_, _> = (parse::xid, le_u16, le_u8, le_u8).parse(record.main_data());
        let (old_tuple, (_, offset, _, flags)) = parsed.ok()?;
        Some(Self { block: heap_block(record)?, offset, flags, old_tuple })
    }

    /// The table.
    pub fn relation(&self) -> Relation {
        self.block.relation()
    }

    /// The heap page.
    pub fn block(&self) -> Block<'r> {
        self.block
    }

    /// The row's line pointer on the page, from 1.
    pub fn offset(&self) -> u16 {
        self.offset
    }

    /// Whether this only withdraws a speculative insert that lost its race.
    pub fn withdraws_insert(&self) -> bool {
        self.flags & 0x08 != 0
    }

    /// The row or its key, as the table's replica identity asks.
    pub fn old_tuple(&self) -> Option<Tuple<'r>> {
        Tuple::parse(self.old_tuple)
    }
}
