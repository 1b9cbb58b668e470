//! The nom parsers that several layouts share.

use byteorder::{ByteOrder, LE};
use nom::Parser;
use nom::bytes::complete::take;

use crate::types::{Lsn, Oid, Relation, Timestamp, Xid};

/// Running out of bytes is the only way to fail, so the error carries nothing.
pub(crate) type Parsed<'a, T> = nom::IResult<&'a [u8], T, ()>;

/// nom's own number parsers add up a byte at a time, which slows a scan of short records by a fifth.
macro_rules! number_parsers {
    ($($name:ident: $int:ty),*) => {$(
        #[inline(always)]
        pub(crate) fn $name(input: &[u8]) -> Parsed<'_, $int> {
            let (bytes, rest) = input.split_first_chunk().ok_or(nom::Err::Error(()))?;
            Ok((rest, <$int>::from_le_bytes(*bytes)))
        }
    )*};
}

number_parsers!(le_u8: u8, le_u16: u16, le_u32: u32, le_u64: u64, le_i64: i64);

#[inline(always)]
pub(crate) fn oid(input: &[u8]) -> Parsed<'_, Oid> {
    le_u32.map(Oid).parse(input)
}

#[inline(always)]
pub(crate) fn xid(input: &[u8]) -> Parsed<'_, Xid> {
    le_u32.map(Xid).parse(input)
}

pub(crate) fn lsn(input: &[u8]) -> Parsed<'_, Lsn> {
    le_u64.map(Lsn).parse(input)
}

pub(crate) fn timestamp(input: &[u8]) -> Parsed<'_, Timestamp> {
    le_i64.map(Timestamp).parse(input)
}

pub(crate) const RELATION_LEN: usize = 12;

/// Tablespace, database and relfilenode.
#[inline(always)]
pub(crate) fn relation(input: &[u8]) -> Parsed<'_, Relation> {
    let (rest, bytes) = take(RELATION_LEN)(input)?;
    let field = |at| Oid(LE::read_u32(&bytes[at..]));
    Ok((rest, Relation::new(field(0), field(4), field(8))))
}

/// The bytes of `count` items of `size` bytes each.
pub(crate) fn array(input: &[u8], count: u32, size: usize) -> Parsed<'_, &[u8]> {
    take((count as usize).saturating_mul(size))(input)
}

/// The bytes of an array that is led by its 32-bit count.
pub(crate) fn counted_array(input: &[u8], size: usize) -> Parsed<'_, &[u8]> {
    let (input, count) = le_u32(input)?;
    array(input, count, size)
}

/// The items of an array whose length was checked when it was cut out.
pub(crate) fn items<'a, T: 'a>(
    bytes: &'a [u8],
    size: usize,
    item: fn(&'a [u8]) -> Parsed<'a, T>,
) -> impl Iterator<Item = T> + Clone + 'a {
    bytes.chunks_exact(size).filter_map(move |bytes| item(bytes).ok().map(|(_, item)| item))
}
