//! Access to a record that crosses WAL pages. Its bytes are copied into one piece only on demand.

use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use super::page::{PAGE, SHORT_HEADER};
use crate::sync::lock;

/// The bytes of a WAL page after its short header. Long headers do not matter here, because a
/// record that crosses a segment boundary is never read in place.
pub(crate) const PAGE_BODY: usize = PAGE as usize - SHORT_HEADER;

/// Records where WAL page headers interrupt a record's span, which is the raw WAL from the record's
/// first byte to its last.
#[derive(Debug)]
pub(crate) struct Scatter {
    /// The number of the record's bytes before the first page header, or `u32::MAX` if the record
    /// is contiguous.
    pub(super) first_len: u32,
    whole: OnceLock<Vec<u8>>,
    /// An earlier record's buffer, kept to avoid an allocation for each record.
    spare: Mutex<Vec<u8>>,
}

impl Default for Scatter {
    fn default() -> Self {
        Self { first_len: u32::MAX, whole: OnceLock::new(), spare: Mutex::default() }
    }
}

/// A clone starts out contiguous, because it is used with a copy of the record that has no page
/// headers.
impl Clone for Scatter {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Scatter {
    #[inline(always)]
    pub(crate) fn set_whole(&mut self) {
        self.first_len = u32::MAX;
    }

    #[inline]
    pub(crate) fn set_split(&mut self, first_len: usize) {
        self.first_len = first_len as u32;
        if let Some(buffer) = self.whole.take() {
            self.spare = Mutex::new(buffer);
        }
    }

    /// The record's bytes in `range`, without page headers. Empty if the range is out of bounds.
    #[inline(always)]
    pub(super) fn get<'r>(&'r self, span: &'r [u8], range: Range<usize>) -> &'r [u8] {
        if range.end <= self.first_len as usize {
            span.get(range).unwrap_or_default()
        } else {
            self.get_later(span, range)
        }
    }

    #[inline(never)]
    fn get_later<'r>(&'r self, span: &'r [u8], range: Range<usize>) -> &'r [u8] {
        let (first, pages) = span.split_at(span.len().min(self.first_len as usize));
        let headers_before = |offset: usize| {
            offset.checked_sub(first.len()).map_or(0, |later| later / PAGE_BODY + 1)
        };
        let headers = headers_before(range.start);
        if range.is_empty() || headers == headers_before(range.end - 1) {
            return span
                .get(headers * SHORT_HEADER..)
                .and_then(|shifted| shifted.get(range))
                .unwrap_or_default();
        }
        let whole = self.whole.get_or_init(|| {
            let mut whole = std::mem::take(&mut *lock(&self.spare));
            whole.clear();
            whole.extend_from_slice(first);
            for page in pages.chunks(PAGE as usize) {
                whole.extend_from_slice(page.get(SHORT_HEADER..).unwrap_or_default());
            }
            whole
        });
        whole.get(range).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_range_is_that_of_the_whole_and_only_one_across_a_header_is_gathered() {
        let (mut random, mut scatter) = (fastrand::Rng::with_seed(1), Scatter::default());
        for _ in 0..2000 {
            let (first_len, mut whole) = (8 * random.usize(1..1021), vec![0; 20_000]);
            random.fill(&mut whole);
            let pages =
                whole[first_len..].chunks(PAGE_BODY).flat_map(|body| [&[0; SHORT_HEADER], body]);
            let span = Vec::from_iter([&whole[..first_len]].into_iter().chain(pages)).concat();
            let edge = first_len + PAGE_BODY * random.usize(..2);
            let start = edge + random.usize(..9) - 4;
            let range = start..start + [0, 1, 4, 3000][random.usize(..4)];
            scatter.set_split(first_len);
            assert_eq!(scatter.get(&span, range.clone()), &whole[range.clone()]);
            assert_eq!(scatter.whole.get().is_some(), range.start < edge && edge < range.end);
        }
    }
}
