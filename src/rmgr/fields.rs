//! Reads a C struct's members from a payload, one named field at a time.
//!
//! A payload may start at any memory address, but relative to its start the members are aligned as
//! the server's C compiler aligned them. `Fields` skips that padding, so a parser lists only the
//! members.

use std::fmt;
use std::marker::PhantomData;

use crate::types::{Lsn, Oid, OriginId, Relation, Timeline, Timestamp, Xid};

/// A type that can be a member of a struct, or an item of an array.
pub(crate) trait Field: Sized {
    /// The type's `sizeof` in C, which includes any trailing padding.
    const SIZE: usize;
    const ALIGN: usize;

    /// `None` means that the bytes ran out, which is the only way to fail.
    fn read(fields: &mut Fields<'_>) -> Option<Self>;
}

/// A cursor that reads successive struct members from a record's payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fields<'r> {
    bytes: &'r [u8],
    offset: usize,
}

impl<'r> Fields<'r> {
    #[inline(always)]
    pub(crate) fn new(bytes: &'r [u8]) -> Self {
        Self { bytes, offset: 0 }
    }

    /// Skips any alignment padding and reads the next struct member. `None` if the bytes ran out.
    #[inline(always)]
    pub(crate) fn next<T: Field>(&mut self) -> Option<T> {
        self.align(T::ALIGN);
        T::read(self)
    }

    /// Reads the next member if `is_there`, for members that depend on the version or on a flag.
    /// The outer `None` means that the bytes ran out.
    #[inline(always)]
    pub(crate) fn next_if<T: Field>(&mut self, is_there: bool) -> Option<Option<T>> {
        if is_there { self.next().map(Some) } else { Some(None) }
    }

    /// Reads a member that has 64 bits if `is_wide`, and 32 bits in older versions.
    pub(crate) fn next_widened(&mut self, is_wide: bool) -> Option<u64> {
        if is_wide { self.next() } else { self.next::<u32>().map(u64::from) }
    }

    /// Reads a value that the server appended to the record separately, so no padding precedes it.
    #[inline(always)]
    pub(crate) fn unaligned<T: Field>(&mut self) -> Option<T> {
        let mut own = Self::new(self.rest());
        let value = T::read(&mut own)?;
        self.offset += own.offset;
        Some(value)
    }

    #[inline(always)]
    pub(crate) fn align(&mut self, alignment: usize) {
        self.offset = self.offset.next_multiple_of(alignment);
    }

    /// Skips the padding of `MAXALIGN`.
    pub(crate) fn max_aligned(&mut self) -> &mut Self {
        self.align(8);
        self
    }

    #[inline(always)]
    pub(crate) fn bytes(&mut self, len: usize) -> Option<&'r [u8]> {
        let bytes = self.rest().get(..len)?;
        self.offset += len;
        Some(bytes)
    }

    /// Reads an array of `count` items at the current offset, without aligning first.
    #[inline(always)]
    pub(crate) fn array<T: Field>(&mut self, count: impl Into<u32>) -> Option<Array<'r, T>> {
        self.bytes((count.into() as usize).checked_mul(T::SIZE)?).map(Array::new)
    }

    /// Reads an `int` count, followed by that many items.
    #[inline(always)]
    pub(crate) fn counted<T: Field>(&mut self) -> Option<Array<'r, T>> {
        let count: u32 = self.next()?;
        self.array(count)
    }

    /// Reads a NUL-terminated string. The NUL is consumed but not returned.
    pub(crate) fn c_string(&mut self) -> Option<&'r [u8]> {
        let text = until_nul(self.rest());
        self.bytes(text.len() + 1).map(|_| text)
    }

    #[inline(always)]
    pub(crate) fn rest(&self) -> &'r [u8] {
        self.bytes.get(self.offset..).unwrap_or_default()
    }
}

/// Reads a `T` from the start of `bytes`, or returns `None` if they are too short.
#[inline(always)]
pub(crate) fn read<T: Field>(bytes: &[u8]) -> Option<T> {
    T::read(&mut Fields::new(bytes))
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// An array in a payload, whose items are decoded on access.
#[derive(Clone, Copy)]
pub(crate) struct Array<'r, T>(&'r [u8], PhantomData<fn() -> T>);

impl<'r, T: Field> Array<'r, T> {
    /// Treats `bytes` as an array of `T`. An incomplete item at the end is ignored.
    #[inline(always)]
    pub(crate) fn new(bytes: &'r [u8]) -> Self {
        Self(bytes, PhantomData)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len() / T::SIZE
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn as_bytes(&self) -> &'r [u8] {
        self.0
    }

    pub(crate) fn get(&self, index: usize) -> Option<T> {
        read(self.0.get(index.checked_mul(T::SIZE)?..)?)
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = T> + Clone + use<'r, T> {
        self.0.chunks_exact(T::SIZE).filter_map(read)
    }
}

impl<T> Default for Array<'_, T> {
    fn default() -> Self {
        Self(&[], PhantomData)
    }
}

impl<T: Field + fmt::Debug> fmt::Debug for Array<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

macro_rules! integers {
    ($($int:ty),*) => {$(
        impl Field for $int {
            const SIZE: usize = size_of::<Self>();
            const ALIGN: usize = size_of::<Self>();

            #[inline(always)]
            fn read(fields: &mut Fields<'_>) -> Option<Self> {
                fields.bytes(Self::SIZE)?.try_into().ok().map(Self::from_le_bytes)
            }
        }
    )*};
}

integers!(u8, i8, u16, i16, u32, i32, u64, i64);

/// Implements [`Field`] for a type by reading its stored type and converting the value.
macro_rules! stored_as {
    ($($name:ty: $stored:ty => $convert:expr;)*) => {$(
        impl $crate::rmgr::fields::Field for $name {
            const SIZE: usize = <$stored as $crate::rmgr::fields::Field>::SIZE;
            const ALIGN: usize = <$stored as $crate::rmgr::fields::Field>::ALIGN;

            #[inline(always)]
            fn read(fields: &mut $crate::rmgr::fields::Fields<'_>) -> Option<Self> {
                <$stored as $crate::rmgr::fields::Field>::read(fields).map($convert)
            }
        }
    )*};
}
pub(crate) use stored_as;

stored_as! {
    bool: u8 => |byte| byte != 0;
    f64: u64 => f64::from_bits;
    Lsn: u64 => Lsn;
    Oid: u32 => Oid;
    OriginId: u16 => OriginId;
    Timeline: u32 => Timeline;
    Timestamp: i64 => Timestamp;
    Xid: u32 => Xid;
    Relation: RelFileLocator => |it| Relation::new(it.tablespace, it.database, it.filenode);
}

/// Declares a C struct that is the same in every version, and makes it a [`Field`]. A field that
/// is marked `pub` gets a public getter, with the field's comment.
macro_rules! c_struct {
    ($(
        $(#[$doc:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_doc:meta])* $getter:vis $field:ident: $type:ty,)*
        }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        $visibility struct $name {
            $($(#[$field_doc])* pub(crate) $field: $type,)*
        }

        // A getter that is not public goes unused, since the crate reads the field itself.
        #[allow(dead_code)]
        impl $name {
            $($(#[$field_doc])* $getter fn $field(&self) -> $type {
                self.$field
            })*
        }

        impl $crate::rmgr::fields::Field for $name {
            const ALIGN: usize = {
                let mut widest = 1;
                $(if <$type as $crate::rmgr::fields::Field>::ALIGN > widest {
                    widest = <$type as $crate::rmgr::fields::Field>::ALIGN;
                })*
                widest
            };
            const SIZE: usize = {
                let mut size: usize = 0;
                $(size = size.next_multiple_of(<$type as $crate::rmgr::fields::Field>::ALIGN)
                    + <$type as $crate::rmgr::fields::Field>::SIZE;)*
                size.next_multiple_of(Self::ALIGN)
            };

            #[inline(always)]
            fn read(fields: &mut $crate::rmgr::fields::Fields<'_>) -> Option<Self> {
                Some(Self { $($field: fields.next()?,)* })
            }
        }
    )*};
}
pub(crate) use c_struct;

c_struct! {
    struct RelFileLocator {
        tablespace: Oid,
        database: Oid,
        filenode: Oid,
    }

    /// `BlockIdData`: a page's number in two halves, so that it needs only 2-byte alignment.
    pub(crate) struct BlockId {
        high: u16,
        low: u16,
    }

    /// `ItemPointerData`
    pub(crate) struct ItemPointer {
        block: BlockId,
        offset: u16,
    }
}

impl BlockId {
    pub(crate) fn number(self) -> u32 {
        u32::from(self.high) << 16 | u32::from(self.low)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    c_struct! {
        struct Padded {
            flag: bool,
            number: u32,
            short: u16,
        }
    }

    #[test]
    fn padding_is_skipped_within_a_struct_and_between_the_items_of_an_array() {
        let item = [1, 9, 9, 9, 2, 0, 0, 0, 3, 0, 9, 9];
        let expected = Padded { flag: true, number: 2, short: 3 };
        assert_eq!((Padded::SIZE, Padded::ALIGN), (12, 4));
        // A record may leave out the padding at the end.
        assert_eq!((read(&item[..10]), read::<Padded>(&item[..9])), (Some(expected), None));
        let bytes = [&[2, 0, 0, 0][..], &item, &item].concat();
        let array = Fields::new(&bytes).counted::<Padded>().unwrap();
        assert_eq!(array.iter().collect::<Vec<_>>(), [expected; 2]);
        assert!(Fields::new(&bytes[..27]).counted::<Padded>().is_none());
    }
}
