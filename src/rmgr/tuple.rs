//! Rows as heap records carry them.
//!
//! WAL leaves out a row's fixed 23-byte header but for three fields: infomask2 u16, infomask u16
//! and the offset of the columns u8. The rest of the row follows them. In a multi-insert each row
//! starts at an even offset in the block's data, led by the length of that rest, u16.

use byteorder::{ByteOrder, LE};
use nom::Parser;
use nom::bytes::complete::take;

use crate::format::parse::{Parsed, le_u8, le_u16};

/// The part of a stored row that WAL leaves out.
pub(crate) const FIXED_HEADER: usize = 23;
const COLUMN_COUNT_MASK: u16 = 0x07FF;
const HAS_NULLS: u16 = 0x0001;
const HAS_EXTERNAL: u16 = 0x0004;

/// One row, without the fields that redo fills in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuple<'r> {
    infomask2: u16,
    infomask: u16,
    columns_offset: u8,
    data: &'r [u8],
}

impl<'r> Tuple<'r> {
    /// A row that takes all of `input`.
    #[inline]
    pub(crate) fn parse(input: &'r [u8]) -> Option<Self> {
        let parsed: Parsed<'_, _> = (le_u16, le_u16, le_u8).parse(input);
        let (data, (infomask2, infomask, columns_offset)) = parsed.ok()?;
        Some(Self { infomask2, infomask, columns_offset, data })
    }

    /// The row at a line pointer of a restored heap page.
    pub(crate) fn on_page(page: &'r [u8], offset: u16) -> Option<Self> {
        let at = 20 + 4 * usize::from(offset);
        let pointer = LE::read_u32(page.get(at..at + 4)?) as usize;
        let (start, len) = (pointer & 0x7FFF, pointer >> 17);
        Self::parse(page.get(start..start + len)?.get(FIXED_HEADER - 5..)?)
    }

    /// The bytes past the fixed header. The length fields of WAL and of pages keep it within 16 bits.
    #[inline]
    pub(crate) fn data_len(&self) -> u16 {
        self.data.len() as u16
    }

    #[inline]
    pub(crate) fn points_into_toast(&self) -> bool {
        self.infomask & HAS_EXTERNAL != 0
    }

    /// Whether the row could be an OID, a sequence number, and up to a chunk of bytes with a
    /// 4-byte length in front.
    #[inline]
    pub(crate) fn looks_like_toast_chunk(&self) -> bool {
        const LONGEST_CHUNK: usize = 1996;
        const FIRST_GENERATED_OID: u32 = 10_000;
        let [_padding, columns @ ..] = self.data else { return false };
        self.column_count() == 3
            && (13..=12 + LONGEST_CHUNK).contains(&columns.len())
            && LE::read_u32(&columns[8..]) as usize == (columns.len() - 8) << 2
            && LE::read_u32(columns) >= FIRST_GENERATED_OID
            && self.infomask & (HAS_NULLS | HAS_EXTERNAL) == 0
    }

    /// The row's size on its page, in bytes, without alignment (`t_len`).
    #[inline]
    pub fn stored_len(&self) -> usize {
        FIXED_HEADER + self.data.len()
    }

    /// The number of columns stored.
    pub fn column_count(&self) -> u16 {
        self.infomask2 & COLUMN_COUNT_MASK
    }

    /// Whether a column, counted from 0, is null. One past [`column_count`](Self::column_count)
    /// is not stored, and is given as null.
    pub fn is_null(&self, column: u16) -> bool {
        let bitmap_byte = self.data.get(usize::from(column / 8)).copied().unwrap_or(0);
        let bit_is_clear = bitmap_byte >> (column % 8) & 1 == 0;
        column >= self.column_count() || (self.infomask & HAS_NULLS != 0 && bit_is_clear)
    }

    /// The values of the columns that are not null, each aligned from the start of this slice.
    /// Telling them apart takes the table's definition, which WAL does not hold.
    pub fn column_data(&self) -> &'r [u8] {
        let start = usize::from(self.columns_offset).saturating_sub(FIXED_HEADER);
        self.data.get(start..).unwrap_or_default()
    }

    /// The header's `t_infomask`.
    pub fn infomask(&self) -> u16 {
        self.infomask
    }

    /// The header's `t_infomask2`.
    pub fn infomask2(&self) -> u16 {
        self.infomask2
    }
}

/// The rows in a multi-insert's block data. It ends early at one that is cut short.
#[derive(Clone, Debug)]
pub(crate) struct PackedTuples<'r> {
    pub(crate) data: &'r [u8],
}

impl<'r> Iterator for PackedTuples<'r> {
    type Item = Tuple<'r>;

    #[inline]
    fn next(&mut self) -> Option<Tuple<'r>> {
        let (input, len) = le_u16(self.data).ok()?;
        let len = 5 + usize::from(len);
        let (rest, row) = take::<_, _, ()>(len)(input).ok()?;
        self.data = rest.get(len % 2..).unwrap_or_default();
        Tuple::parse(row)
    }
}
