//! Computes the lengths of insert records, both real and predicted.

use derive_more::{Add, AddAssign, Mul, Sub};

use crate::error::Result;
use crate::format::block::{Block, Image};
use crate::format::layout::{RECORD_HEADER, main_data_with_header};
use crate::format::page::align8;
use crate::format::record::Record;
use crate::rmgr::heap::tuple::{FIXED_HEADER, Tuple};
use crate::rmgr::heap::{Insert, MultiInsert, Page};

/// The bytes of `XLogRecord` and one block reference: `XLogRecordBlockHeader`, the `RelFileLocator`
/// and the block number.
const HEADERS: u32 = RECORD_HEADER as u32 + 4 + 12 + 4;
/// The bytes of a replication origin tag: `XLR_BLOCK_ID_ORIGIN` and the origin's id.
pub(super) const ORIGIN_TAG: u32 = 3;
const LINE_POINTER: u32 = 4;

/// The length of a `Heap/LOCK` record: the headers, a short main data header and `xl_heap_lock`.
pub(super) const LOCK_LEN: u32 = HEADERS + 2 + 8;

/// The length of an `XLOG/FPI_FOR_HINT` record without the page image itself.
pub(super) const HINT_HEADERS: u32 = HEADERS + 5;

/// A number of records, their total bytes, and their total bytes with alignment padding. As a
/// difference between two sets of records, each may be negative.
#[derive(Clone, Copy, Debug, Default, Add, AddAssign, Sub, Mul)]
pub(super) struct Size {
    pub(super) records: i64,
    pub(super) bytes: i64,
    pub(super) padded: i64,
}

impl Size {
    pub(super) fn of(records: u32, len: u32) -> Self {
        let records = i64::from(records);
        Self {
            records,
            bytes: records * i64::from(len),
            padded: records * align8(len.into()) as i64,
        }
    }
}

/// What an insert record has besides its rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Overhead {
    /// The bytes that a record needs only once, however many rows it has: FPIs, the visibility
    /// map's block reference and the top-level xid.
    extra_bytes: u32,
    /// The lengths in bytes of the heap page's FPI: (as stored, uncompressed without its hole).
    /// Both are 0 if the record has no FPI.
    image: (u16, u16),
    pub(super) starts_page: bool,
    pub(super) has_origin: bool,
    /// The record logs its tuple data even if it has an FPI, as it does for logical decoding.
    keeps_rows: bool,
}

impl Overhead {
    #[inline(always)]
    pub(super) fn of(
        record: &Record<'_>,
        block: &Block<'_>,
        keeps_rows: bool,
        adds_origin: bool,
    ) -> Self {
        let has_origin = record.origin().is_some();
        let usual = HEADERS
            + main_data_with_header(record.main_data().len() as u32)
            + u32::from(block.data_len());
        let restored =
            block.image().map_or(0, |image| (Image::PAGE_SIZE - image.hole().len()) as u16);
        Self {
            extra_bytes: record
                .total_len()
                .saturating_sub(usual + ORIGIN_TAG * u32::from(has_origin)),
            image: (block.image_len(), restored),
            starts_page: block.will_init(),
            has_origin: has_origin || adds_origin,
            keeps_rows,
        }
    }

    /// The overhead of a later insert on the same page: no FPI, page initialization or
    /// `extra_bytes`.
    pub(super) fn plain(self) -> Self {
        Self { extra_bytes: 0, image: (0, 0), starts_page: false, ..self }
    }

    /// The bytes by which the FPI grows if its page holds `page_bytes` more, at the same
    /// compression ratio.
    fn image_share(self, page_bytes: u32) -> u32 {
        let (stored, restored) = self.image;
        (u64::from(page_bytes) * u64::from(stored)).checked_div(restored.into()).unwrap_or(0) as u32
    }

    fn len(self, main_len: u32, row_bytes: u32) -> u32 {
        let row_bytes = if self.image.0 == 0 || self.keeps_rows { row_bytes } else { 0 };
        HEADERS
            + main_data_with_header(main_len)
            + row_bytes
            + self.extra_bytes
            + ORIGIN_TAG * u32::from(self.has_origin)
    }

    /// The length of a single insert of a row with `data_len` bytes past its fixed header.
    pub(super) fn single(self, data_len: u16) -> u32 {
        self.len(Insert::MAIN_LEN, Insert::row_len(data_len))
    }

    /// The size of the single inserts that would replace a multi-insert. The first insert carries
    /// the FPI, which is smaller because the later rows are not yet on the page.
    pub(super) fn split(self, data_lens: &[u16]) -> Size {
        let Some((&first, rest)) = data_lens.split_first() else { return Size::default() };
        let later_rows = rest.iter().fold(0_u32, |sum, &len| sum.saturating_add(page_space(len)));
        let shrinkage = self.image_share(later_rows).min(self.extra_bytes);
        let mut size =
            Size::of(1, Self { extra_bytes: self.extra_bytes - shrinkage, ..self }.single(first));
        rest.iter().for_each(|&len| size += Size::of(1, self.plain().single(len)));
        size
    }
}

fn page_space(data_len: u16) -> u32 {
    align8(FIXED_HEADER as u64 + u64::from(data_len)) as u32 + LINE_POINTER
}

/// A multi-insert record that is being put together from single inserts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Batch {
    overhead: Overhead,
    pub(super) rows: u32,
    row_bytes: u32,
    /// The bytes that the rows inserted after the real FPI take on the page. A multi-insert's FPI
    /// would include those rows, and so be longer.
    after_image: u32,
}

impl Batch {
    /// More rows than any page holds. This cap keeps the sums from overflowing on malformed WAL.
    pub(super) const MOST_ROWS: u32 = 2048;

    /// Adds `count` rows of `data_len` bytes each. `overhead` is that of the first row's real
    /// record.
    pub(super) fn add(&mut self, overhead: Overhead, data_len: u16, count: u32) {
        if self.rows == 0 {
            self.overhead = overhead.plain();
            self.overhead.starts_page = overhead.starts_page;
        }
        self.overhead.extra_bytes += overhead.extra_bytes.min(1 << 16);
        self.after_image += count * page_space(data_len);
        if overhead.image.0 != 0 {
            (self.overhead.image, self.after_image) =
                (overhead.image, (count - 1) * page_space(data_len));
        }
        // Each row starts at an even offset.
        let row = MultiInsert::row_len(data_len);
        self.row_bytes =
            self.row_bytes.next_multiple_of(2) + (count - 1) * row.next_multiple_of(2) + row;
        self.rows += count;
    }

    pub(super) fn len(&self) -> u32 {
        let main_len = MultiInsert::main_len(self.rows, self.overhead.starts_page);
        self.overhead.len(main_len, self.row_bytes) + self.overhead.image_share(self.after_image)
    }
}

/// Gives `visit` the rows at these line pointers of a block's image.
///
/// Fails if the block has no image, or the image has no such row.
#[cold]
pub(super) fn rows_in_image(
    record: &Record<'_>,
    block: &Block<'_>,
    offsets: impl IntoIterator<Item = u16>,
    mut visit: impl FnMut(Tuple<'_>),
) -> Result<()> {
    let mut page = [0; Image::PAGE_SIZE];
    block.image().ok_or_else(|| record.bad_payload())?.restore(&mut page)?;
    let page = Page::parse(&page).ok_or_else(|| record.bad_payload())?;
    for offset in offsets {
        visit(page.row(offset).ok_or_else(|| record.bad_payload())?.tuple());
    }
    Ok(())
}
