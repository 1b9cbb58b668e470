//! The buffer that a value's text is written into, and the reasons why there may be none.

use std::fmt;
use std::io::Write;

use crate::format::version::TextForms;
use crate::limits::{VALUE_BYTES, VALUE_DEPTH};

/// Why a value is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Unknown {
    /// The row's page has no image in the WAL.
    Page,
    /// The definition of the table or of a type is not at hand.
    Definition,
    /// The value is in a TOAST relation, and neither the WAL nor a backup has it.
    Toast,
    /// walstat cannot read values of this type.
    Type,
    /// The text cannot be converted from the database's encoding.
    Encoding,
    /// The column is a virtual generated column, whose values are not stored.
    Virtual,
    /// The stored bytes are not a value of the column's type.
    Damaged,
    /// The value is past [`VALUE_BYTES`] or [`VALUE_DEPTH`].
    Limit,
}

/// Says why, and how to get the value where there is a way.
impl fmt::Display for Unknown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Page => f.write_str("the row's page has no image in this WAL; add the WAL since the checkpoint before, or with full_page_writes = off, an earlier base backup and the WAL since"),
            Self::Definition => f.write_str("the definition of the table or of a type is not in this WAL; add an earlier base backup or the data directory, and all the WAL between that and this range"),
            Self::Toast => f.write_str("the value is in the table's TOAST relation, and not in this WAL; add an earlier base backup or the data directory, and all the WAL between that and this range"),
            Self::Type => f.write_str("walstat cannot read values of this type; a restore of the whole cluster has them"),
            Self::Encoding => f.write_str("the text cannot be converted to UTF-8; if the database's encoding is not known, add a base backup or the data directory"),
            Self::Virtual => f.write_str("a virtual generated column is not stored; compute it from the other columns"),
            Self::Damaged => f.write_str("the stored bytes are not a value of the column's type; try an earlier base backup"),
            Self::Limit => write!(f, "the value is over the limit of {VALUE_BYTES} bytes of text, or of {VALUE_DEPTH} levels of nesting"),
        }
    }
}

/// A buffer for a value's text in the database's encoding. ASCII can be written to it as it is,
/// since every server encoding is a superset of ASCII.
pub(in crate::rows) struct Text<'t> {
    pub(super) bytes: &'t mut Vec<u8>,
    pub(super) forms: &'static TextForms,
    /// Where the value starts in `bytes`.
    start: usize,
    /// Why an output function failed, as set by `fail`. A failure with no reason means damaged
    /// bytes.
    reason: Option<Unknown>,
}

impl<'t> Text<'t> {
    /// Appends a value to `bytes` with `write`. If that fails, `bytes` is left as it was.
    #[inline]
    pub(in crate::rows) fn append(
        bytes: &'t mut Vec<u8>,
        forms: &'static TextForms,
        write: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Result<(), Unknown> {
        let mut text = Self { start: bytes.len(), bytes, forms, reason: None };
        write(&mut text).ok_or_else(|| {
            text.bytes.truncate(text.start);
            text.reason.unwrap_or(Unknown::Damaged)
        })
    }

    pub(super) fn fail<T>(&mut self, reason: Unknown) -> Option<T> {
        self.reason = Some(reason);
        None
    }

    /// Fails if the text has grown too long, or if `depth` is too deep.
    pub(super) fn check_limits(&mut self, depth: usize) -> Option<()> {
        if self.bytes.len() - self.start > VALUE_BYTES || depth > VALUE_DEPTH {
            self.fail(Unknown::Limit)
        } else {
            Some(())
        }
    }

    #[inline]
    pub(super) fn push(&mut self, text: impl AsRef<[u8]>) {
        self.bytes.extend_from_slice(text.as_ref());
    }

    pub(super) fn push_if(&mut self, is_wanted: bool, text: &str) {
        if is_wanted {
            self.push(text);
        }
    }

    #[inline]
    pub(super) fn integer(&mut self, number: impl itoa::Integer) {
        self.push(itoa::Buffer::new().format(number));
    }

    /// Writes a number with at least `width` digits.
    #[inline]
    pub(super) fn padded(&mut self, number: u64, width: usize) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number);
        self.zeros(width.saturating_sub(digits.len()));
        self.push(digits);
    }

    pub(super) fn zeros(&mut self, count: usize) {
        self.bytes.resize(self.bytes.len() + count, b'0');
    }

    pub(super) fn format(&mut self, arguments: fmt::Arguments<'_>) {
        // Writing to a vector cannot fail.
        let _ = self.bytes.write_fmt(arguments);
    }

    /// Writes `text` between `quote`s. `escape` gives the byte that goes before a quote or a
    /// backslash.
    pub(super) fn quoted(&mut self, text: &[u8], quote: u8, escape: fn(u8) -> u8) {
        self.bytes.push(quote);
        for &byte in text {
            if byte == quote || byte == b'\\' {
                self.bytes.push(escape(byte));
            }
            self.bytes.push(byte);
        }
        self.bytes.push(quote);
    }
}
