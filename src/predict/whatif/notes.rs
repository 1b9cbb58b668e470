//! The events that worker threads emit during the second pass over the WAL, which simulates moved
//! checkpoints. They say which pages change and how much the WAL grows.

use crate::format::block::{Block, Image};
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::types::Fork;

/// The checkpoint simulation advances through the real WAL in steps of this many bytes.
pub(super) const STEP: u64 = 32 << 10;

/// How many scenarios one pass can simulate. `advise` never needs more.
pub(super) const MOST_TRIALS: usize = 12;

/// The real WAL's steps are numbered from `FIRST_STEP`. The two lower numbers date changes made
/// before the scanned range: `EARLIER` for those before the checkpoint cycle in which the range
/// begins, and `IN_FIRST_CYCLE` for those within that cycle.
pub(super) const EARLIER: u32 = 0;
pub(super) const IN_FIRST_CYCLE: u32 = 1;
pub(super) const FIRST_STEP: u32 = 2;

/// The size of a line pointer (`ItemIdData`), in bytes.
const LINE_POINTER: u16 = 4;

/// The bytes of a B-tree page's header and special space.
const EMPTY_INDEX_PAGE: u16 = 40;

/// A factor of 1, in 16.16 fixed point.
pub(super) const WHOLE: u32 = 1 << 16;

/// The number of the step that has `lsn`, in a range that begins at `start`.
#[inline(always)]
pub(super) fn step_at(lsn: u64, start: u64) -> u32 {
    u32::try_from(lsn.saturating_sub(start) / STEP).unwrap_or(u32::MAX).saturating_add(FIRST_STEP)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PageId {
    pub(super) file: u32,
    pub(super) fork: Fork,
    pub(super) number: u32,
}

/// The lengths of an FPI in bytes: uncompressed without its hole, and as stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ImageLens {
    pub(super) raw: u16,
    pub(super) stored: u16,
}

/// Why a record references a page, which decides when it carries an FPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// An ordinary change. With `keeps_data`, the tuple data is logged even beside an FPI, because
    /// logical decoding needs it (`REGBUF_KEEP_DATA`).
    Change { keeps_data: bool },
    /// The record initializes the page, and so needs no FPI (`REGBUF_WILL_INIT`).
    StartsPage,
    /// The record always carries an FPI (`REGBUF_FORCE_IMAGE`).
    Always,
    /// An `FPI_FOR_HINT` record, which exists only for its FPI. `headers` is the record's length in
    /// bytes without the FPI.
    Hint { headers: u16 },
}

/// One record's reference to one page.
#[derive(Clone, Copy, Debug)]
pub(super) struct Touch {
    pub(super) page: PageId,
    /// The resource manager, the record type and the block id, packed into one key.
    pub(super) shape: u32,
    pub(super) data_len: u16,
    /// The bytes of padding that align the record's end.
    pub(super) padding: u8,
    pub(super) image: Option<ImageLens>,
    pub(super) reason: Reason,
    pub(super) resize: Resize,
}

/// How a record changes the length in bytes that an FPI of a B-tree page would have. Other kinds of
/// page are not tracked, because their length changes little, or they soon fill up and are left
/// alone.
#[derive(Clone, Copy, Debug)]
pub(super) enum Resize {
    Same,
    By(u16),
    To(u16),
    Unknown,
}

impl Resize {
    #[inline(always)]
    pub(super) fn of(record: &Record<'_>, block: &Block<'_>) -> Self {
        // Estimates the FPI length of a split's new right page. Its tuples are logged without their
        // line pointers, which add about a fifth.
        let right = |block: &Block<'_>| {
            block.data_len().saturating_add(block.data_len() / 5 + EMPTY_INDEX_PAGE)
        };
        match (record.kind(), block.id()) {
            (Kind::BtreeInsert, 0) => Self::By(block.data_len().saturating_add(LINE_POINTER)),
            // The left page was full. It keeps the tuples that do not move right, and gets a high
            // key.
            (Kind::BtreeSplit, 0) => {
                let whole =
                    (Image::PAGE_SIZE as u16 + EMPTY_INDEX_PAGE).saturating_add(block.data_len());
                let new_page = record.blocks().nth(1);
                new_page.map_or(Self::Unknown, |new| Self::To(whole.saturating_sub(right(&new))))
            }
            (Kind::BtreeSplit, 1) => Self::To(right(block)),
            (Kind::BtreeDedup | Kind::BtreeDelete | Kind::BtreeVacuum, _) => Self::Unknown,
            _ if block.will_init() => Self::Unknown,
            _ => Self::Same,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum PageEvent {
    /// The next `STEP` bytes of the real WAL begin. The value is that step's number.
    Step(u32),
    /// For each scenario, the bytes of records (without FPIs) that it would have written since the
    /// previous `Grown` event, in 16.16 fixed point.
    Grown(Box<[u64; MOST_TRIALS]>),
    Touch(Touch),
    /// A B-tree page grew by this many bytes, through inserts that got no `Touch` of their own
    /// because the page had already been changed in this step of the WAL.
    Filled(PageId, u16),
}
