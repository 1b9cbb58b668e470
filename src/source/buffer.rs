//! The memory that files are read into. It is reused from chunk to chunk, and never cleared.

use std::io::{self, Read};
use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

const HUGE_PAGE: usize = 2 << 20;

pub(crate) enum Buffer {
    Heap(Vec<u8>),
    /// An anonymous mapping, and the offset of the huge page in it.
    HugePage(MmapMut, usize),
}

impl Default for Buffer {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

impl Buffer {
    /// At least so many zeros. One that fills half a huge page is given one: faulting in its 256 small
    /// pages takes as long as reading 8 MB.
    pub(super) fn new(len: usize) -> Self {
        if (HUGE_PAGE / 2..=HUGE_PAGE).contains(&len)
            && let Ok(map) = MmapMut::map_anon(2 * HUGE_PAGE)
        {
            let offset = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
            // If the advice is refused, small pages are used.
            #[cfg(target_os = "linux")]
            let _ = map.advise_range(memmap2::Advice::HugePage, offset, HUGE_PAGE);
            return Self::HugePage(map, offset);
        }
        Self::Heap(vec![0; len])
    }

    /// Reads, a `piece` at a time, until `limit` bytes are filled or the input ends. What came before
    /// an error is kept. The buffer grows with what arrives, so a false `limit` allocates nothing.
    pub(super) fn read_from(
        &mut self,
        input: &mut dyn Read,
        piece: usize,
        filled: &mut usize,
        limit: usize,
    ) -> io::Result<()> {
        let start = *filled;
        while *filled < limit {
            let end = (*filled + piece - (*filled - start) % piece).min(limit);
            if self.len() < end {
                self.grow((*filled * 2).clamp(end, limit));
            }
            match input.read(&mut self[*filled..end]) {
                Ok(0) => break,
                Ok(count) => *filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn grow(&mut self, len: usize) {
        let mut bytes = match std::mem::take(self) {
            Self::Heap(bytes) => bytes,
            page => page.to_vec(),
        };
        bytes.resize(len, 0);
        *self = Self::Heap(bytes);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::HugePage(map, offset) => &map[*offset..][..HUGE_PAGE],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes) => bytes,
            Self::HugePage(map, offset) => &mut map[*offset..][..HUGE_PAGE],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_read_is_kept_when_a_buffer_of_either_kind_grows() {
        let mut bytes = vec![0; 2 * HUGE_PAGE + 5];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        for len in [0, 100, HUGE_PAGE / 2, HUGE_PAGE, HUGE_PAGE + 1] {
            let (mut buffer, mut input, mut filled) = (Buffer::new(len), &bytes[..], 0);
            assert!(buffer.len() >= len);
            for limit in [HUGE_PAGE - 3, usize::MAX] {
                buffer.read_from(&mut input, 300_000, &mut filled, limit).unwrap();
                assert!(buffer[..filled] == bytes[..limit.min(bytes.len())], "{len}, {limit}");
            }
        }
    }
}
