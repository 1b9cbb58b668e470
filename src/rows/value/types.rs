//! A type, with the types of its elements, bounds or fields and the labels of an enum, which are
//! needed to write its values as text.

use std::sync::Arc;

use foldhash::HashMap;

use super::built_in::{BuiltIn, Scalar, Shape};
use super::datum::{Cursor, Datum, Storage, Varlena, deform};
use super::text::{Text, Unknown};
use crate::format::version::Dialect;
use crate::rmgr::fields::{Fields, read};
use crate::rmgr::heap::Tuple;
use crate::types::{Oid, PgVersion};

const RANGE_EMPTY: u8 = 0x01;
const RANGE_LB_INC: u8 = 0x02;
const RANGE_UB_INC: u8 = 0x04;
const RANGE_LB_INF: u8 = 0x08;
const RANGE_UB_INF: u8 = 0x10;

/// `MAXDIM`
const MOST_DIMENSIONS: u32 = 6;
/// The offset of `t_infomask2` in a composite value without its 4-byte varlena header. That header
/// takes the place of `t_xmin` in `HeapTupleHeaderData`.
const COMPOSITE_INFOMASK2: usize = 14;

pub(in crate::rows) struct Type {
    pub(in crate::rows) storage: Storage,
    /// What separates the elements of an array of this type.
    pub(in crate::rows) delimiter: u8,
    pub(in crate::rows) form: Form,
}

pub(in crate::rows) enum Form {
    /// `is_exact` is true if `=` finds two values equal if and only if they have the same text.
    Scalar {
        write: Scalar,
        is_exact: bool,
    },
    Array(Arc<Type>),
    Range(Arc<Type>),
    Multirange(Arc<Type>),
    /// An OID that is printed as a name: an enum's label, or a `regclass` or `regconfig`. An OID
    /// that is not in `names` is printed as a number if `prints_others` is true, and is otherwise
    /// unknown.
    Named {
        names: HashMap<Oid, Box<[u8]>>,
        prints_others: bool,
    },
    /// The layout of every attribute, and the type of each that has not been dropped.
    Composite(Vec<Storage>, Vec<Option<Arc<Type>>>),
    Unknown(Unknown),
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

impl Type {
    pub(in crate::rows) fn new(storage: Storage, form: Form) -> Arc<Self> {
        Arc::new(Self { storage, delimiter: b',', form })
    }

    /// A built-in type, or an array of one. `named` gives the form of `regclass` and `regconfig`.
    pub(in crate::rows) fn built_in(oid: Oid, named: &dyn Fn(Shape) -> Form) -> Option<Arc<Self>> {
        let (found, is_array) = BuiltIn::find(oid)?;
        let form = match found.shape {
            Shape::Exact(write) => Form::Scalar { write, is_exact: true },
            Shape::Loose(write) => Form::Scalar { write, is_exact: false },
            Shape::Range(of) => Form::Range(Self::built_in(Oid(of), named)?),
            Shape::Multirange(of) => Form::Multirange(Self::built_in(Oid(of), named)?),
            Shape::RelationName | Shape::ConfigurationName => named(found.shape),
        };
        let element = Arc::new(Self {
            storage: found.storage,
            delimiter: if found.name == "box" { b';' } else { b',' },
            form,
        });
        let storage = Storage { len: -1, align: found.storage.align.max(4) };
        Some(if is_array { Self::new(storage, Form::Array(element)) } else { element })
    }

    /// Writes a value, given without its header.
    #[inline]
    pub(in crate::rows) fn write(&self, bytes: &[u8], out: &mut Text<'_>) -> Option<()> {
        match &self.form {
            Form::Scalar { write, .. } => write(bytes, out),
            Form::Array(element) => element.write_array(bytes, out),
            // A stored range is its type's OID, its bounds, and a last byte of flags.
            Form::Range(bound) => {
                bound.write_range(&mut Cursor::within(bytes, 4), *bytes.last()?, out)
            }
            Form::Multirange(bound) => bound.write_multirange(bytes, out),
            Form::Named { names, prints_others } => {
                match (read::<Oid>(bytes)?, prints_others) {
                    (oid, _) if names.contains_key(&oid) => out.push(&names[&oid]),
                    (Oid(0), true) => out.push("-"),
                    (oid, true) => out.integer(oid.0),
                    (_, false) => return out.fail(Unknown::Definition),
                }
                Some(())
            }
            Form::Composite(layout, types) => write_composite(bytes, layout, types, out),
            Form::Unknown(reason) => out.fail(*reason),
        }
    }

    /// Writes an array's element, a range's bound or a composite's field. It is put in double
    /// quotes if it is empty or has a space, a quote, a backslash or one of `special`, and in an
    /// array also if it reads `NULL`. Within the quotes, an array puts a backslash before a quote
    /// or a backslash, while ranges and composites double that character.
    fn write_nested(
        &self,
        stored: &[u8],
        special: &[u8],
        is_in_array: bool,
        out: &mut Text<'_>,
    ) -> Option<()> {
        let start = out.bytes.len();
        if self.storage.len < 0 {
            self.write(&Varlena::inline(stored)?, out)?
        } else {
            self.write(stored, out)?
        }
        let text = &out.bytes[start..];
        let is_special =
            |byte: &u8| is_space(*byte) || matches!(byte, b'"' | b'\\') || special.contains(byte);
        if text.is_empty()
            || text.iter().any(is_special)
            || (is_in_array && text.eq_ignore_ascii_case(b"null"))
        {
            let text = out.bytes.split_off(start);
            out.quoted(&text, b'"', if is_in_array { |_| b'\\' } else { |byte| byte });
        }
        out.check_limits(0)
    }

    /// Writes an array of this type (`array.h`).
    fn write_array(&self, bytes: &[u8], out: &mut Text<'_>) -> Option<()> {
        let mut fields = Fields::new(bytes);
        let (count, data_offset, _element_type): (u32, u32, Oid) =
            (fields.next()?, fields.next()?, fields.next()?);
        let count = Some(count).filter(|&count| count <= MOST_DIMENSIONS)?;
        let (sizes, lower_bounds) = (fields.array::<u32>(count)?, fields.array::<i32>(count)?);
        let total = sizes.iter().try_fold(u32::from(count > 0), u32::checked_mul)?;
        if total == 0 {
            out.push("{}");
            return Some(());
        }
        if lower_bounds.iter().any(|bound| bound != 1) {
            for (size, lower) in sizes.iter().zip(lower_bounds.iter()) {
                out.format(format_args!("[{lower}:{}]", i64::from(lower) + i64::from(size) - 1));
            }
            out.push("=");
        }
        let (null_bitmap, header_len) = (fields.rest(), bytes.len() - fields.rest().len());
        let mut cursor =
            Cursor::within(bytes, (data_offset as usize).checked_sub(4).unwrap_or(header_len));
        cursor.align(8);
        // The number of `{` before the element with this index, which is also the number of `}`
        // after the previous element.
        let boundaries = |index: u32| {
            let strides = (0..count as usize)
                .rev()
                .filter_map(|dimension| sizes.get(dimension))
                .scan(1, |stride, size| {
                    *stride *= size;
                    Some(*stride)
                });
            strides.take_while(|&stride| index.is_multiple_of(stride)).count()
        };
        for index in 0..total {
            out.bytes.extend(
                (index > 0)
                    .then_some(self.delimiter)
                    .into_iter()
                    .chain(std::iter::repeat_n(b'{', boundaries(index))),
            );
            if data_offset != 0 && null_bitmap.get(index as usize / 8)? >> (index % 8) & 1 == 0 {
                out.push("NULL");
            } else {
                cursor.align(self.storage.align);
                self.write_nested(
                    cursor.next(self.storage)?,
                    &[b'{', b'}', self.delimiter],
                    true,
                    out,
                )?;
            }
            out.bytes.extend(std::iter::repeat_n(b'}', boundaries(index + 1)));
        }
        Some(())
    }

    /// Writes a range of this type, whose bounds come next in `cursor` (`rangetypes.h`).
    fn write_range(&self, cursor: &mut Cursor<'_>, flags: u8, out: &mut Text<'_>) -> Option<()> {
        if flags & RANGE_EMPTY != 0 {
            out.push("empty");
            return Some(());
        }
        out.push(if flags & RANGE_LB_INC != 0 { "[" } else { "(" });
        for (is_absent, after) in
            [(RANGE_LB_INF, ","), (RANGE_UB_INF, if flags & RANGE_UB_INC != 0 { "]" } else { ")" })]
        {
            if flags & is_absent == 0 {
                self.write_nested(cursor.next(self.storage)?, b"()[],", false, out)?;
            }
            out.push(after);
        }
        Some(())
    }

    /// Writes a multirange: its type's OID, a count, the offsets of all ranges but the first, each
    /// range's flags, and then the bounds.
    fn write_multirange(&self, bytes: &[u8], out: &mut Text<'_>) -> Option<()> {
        let mut fields = Fields::new(bytes);
        let (_type, count): (Oid, u32) = (fields.next()?, fields.next()?);
        fields.array::<u32>(count.saturating_sub(1))?;
        let all_flags = fields.array::<u8>(count)?;
        let mut cursor = Cursor::within(bytes, bytes.len() - fields.rest().len());
        out.push("{");
        for (index, flags) in all_flags.iter().enumerate() {
            out.push_if(index > 0, ",");
            cursor.align(self.storage.align);
            self.write_range(&mut cursor, flags, out)?;
        }
        out.push("}");
        Some(())
    }
}

fn write_composite(
    bytes: &[u8],
    layout: &[Storage],
    types: &[Option<Arc<Type>>],
    out: &mut Text<'_>,
) -> Option<()> {
    let datums = deform(Tuple::parse(bytes.get(COMPOSITE_INFOMASK2..)?)?, layout)?;
    out.push("(");
    for (index, (datum, of)) in datums
        .into_iter()
        .zip(types)
        .filter_map(|(datum, of)| Some((datum, of.as_ref()?)))
        .enumerate()
    {
        out.push_if(index > 0, ",");
        if let Datum::Stored(stored) = datum {
            of.write_nested(stored, b"(),", false, out)?;
        }
    }
    out.push(")");
    Some(())
}

/// The server's text for a value of a built-in type, or of an array of one, in a UTF-8 database.
/// `stored` is the value as a tuple has it, with its header.
///
/// ```
/// use walstat::rows::text_of_value;
/// use walstat::{Oid, PgVersion};
///
/// let date = text_of_value(Oid::new(1082), &31_i32.to_le_bytes(), PgVersion::new(18));
/// assert_eq!(date.as_deref(), Ok("2000-02-01"));
/// ```
///
/// # Errors
/// If the type or the version is not known, or the bytes are not all of such a value.
pub fn text_of_value(type_oid: Oid, stored: &[u8], version: PgVersion) -> Result<String, Unknown> {
    let found = Type::built_in(type_oid, &|_| Form::Unknown(Unknown::Definition))
        .zip(Dialect::from_version(version).ok());
    let ((of, dialect), mut bytes) = (found.ok_or(Unknown::Type)?, Vec::new());
    Text::append(&mut bytes, &dialect.text, |out| match usize::try_from(of.storage.len) {
        Ok(len) => of.write(stored.get(..len)?, out),
        Err(_) => of.write(&Varlena::inline(stored)?, out),
    })?;
    String::from_utf8(bytes).map_err(|_| Unknown::Encoding)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::VALUE_DEPTH;

    fn text(oid: u32, payload: &[u8]) -> Result<String, Unknown> {
        let header = (4 * (payload.len() as u32 + 4)).to_le_bytes();
        text_of_value(Oid(oid), &[&header, payload].concat(), PgVersion(18))
    }

    #[test]
    fn nesting_is_read_up_to_its_limit_and_refused_beyond() {
        let nested = |depth: u32| {
            let level = |below: u32| [0x4000_0001, 0x5000_0000 | (8 * below - 4)];
            let words = (1..depth).rev().flat_map(level).chain([0x4000_0000]);
            text(3802, &Vec::from_iter(words.flat_map(u32::to_le_bytes)))
        };
        assert_eq!(
            nested(VALUE_DEPTH as u32),
            Ok("[".repeat(VALUE_DEPTH) + &"]".repeat(VALUE_DEPTH))
        );
        assert_eq!(nested(VALUE_DEPTH as u32 + 1), Err(Unknown::Limit));
    }

    #[test]
    fn random_bytes_are_a_value_or_a_refusal_for_every_type() {
        let mut random = fastrand::Rng::with_seed(1);
        for oid in (0..7000).filter(|&oid| BuiltIn::find(Oid(oid)).is_some()) {
            for _ in 0..300 {
                let byte = |_| {
                    if random.bool() {
                        random.u8(..4)
                    } else if random.bool() {
                        0
                    } else {
                        random.u8(..)
                    }
                };
                let bytes = Vec::from_iter((0..64).map(byte));
                assert_ne!(text(oid, &bytes[..random.usize(..=64)]), Err(Unknown::Page));
            }
        }
    }

    #[test]
    fn a_length_that_no_compressor_could_give_is_refused_before_it_is_allocated() {
        let stored = [12 << 2 | 2, 0, 0, 0, 0xFF, 0xFF, 0xFF, 0x3F, 0, 1, 2, 3];
        assert_eq!(text_of_value(Oid(25), &stored, PgVersion(18)), Err(Unknown::Damaged));
    }
}
