//! Chunks: runs of whole pages from one file, the unit of parallel work.

use std::io::{self, Read};

use crate::error::{Error, ErrorKind};
use crate::format::fault::Fault;
use crate::format::page::{PageHeader, WalFormat};
use crate::store::buffer::{Buffer, read_into};
use crate::store::io::PIECE;
use crate::store::mapping::Mapping;

/// The bytes in one chunk of an uncompressed file, so that memory use does not grow with the
/// segment size.
pub(crate) const CHUNK_LEN: u64 = 4 << 20;

/// Reads are aligned to a cache line of this many bytes. Allocators put a large buffer 16 bytes
/// into a page, and AMD Zen 3 copies a file's pages to such an address four times as slowly.
const CACHE_LINE: usize = 64;

/// The next item of input for the sequential WAL reader (the walker).
pub(crate) enum Input {
    Pages(Chunk),
    /// A warning about a segment of a stream that was skipped.
    LeftOut(Error),
    /// Nothing more follows.
    End,
}

impl Input {
    pub(crate) fn chunk(&self) -> Option<&Chunk> {
        match self {
            Self::Pages(chunk) => Some(chunk),
            Self::LeftOut(_) | Self::End => None,
        }
    }

    /// Unmaps the chunk if it is mapped, and returns its buffer for another chunk to reuse.
    pub(crate) fn into_buffer(self) -> Buffer {
        match self {
            Self::Pages(chunk) => chunk.buffer,
            Self::LeftOut(_) | Self::End => Buffer::default(),
        }
    }
}

/// Why a chunk's bytes stop short, or cannot be trusted.
#[derive(Clone, Debug)]
pub(crate) enum Flaw {
    /// An uncompressed file is shorter or longer than a segment. It may still hold every record.
    WrongSize(Error),
    Unreadable(Error),
}

impl Flaw {
    pub(crate) fn error(&self) -> &Error {
        let (Self::WrongSize(error) | Self::Unreadable(error)) = self;
        error
    }
}

pub(crate) struct Chunk {
    pub(crate) start: u64,
    /// The WAL position at which the chunk should end. Its bytes end sooner if the file is short.
    pub(crate) end: u64,
    pub(crate) flaw: Option<Flaw>,
    /// The mapped bytes, if the file is mapped. `buffer` is then unused, and kept for a later
    /// chunk.
    pub(crate) mapping: Option<Mapping>,
    pub(crate) buffer: Buffer,
    /// The padding at the start of `buffer` that aligns the data to a cache line, in bytes.
    lead: usize,
    /// The number of bytes of WAL in `buffer`, after the `lead` padding.
    pub(crate) filled: usize,
}

impl Chunk {
    pub(crate) fn empty(start: u64, end: u64, buffer: Buffer) -> Self {
        debug_assert!(start < end);
        Self { start, end, flaw: None, mapping: None, buffer, lead: 0, filled: 0 }
    }

    pub(crate) fn copy_of(start: u64, bytes: &[u8]) -> Self {
        Self {
            filled: bytes.len(),
            ..Self::empty(start, start + bytes.len() as u64, bytes.to_vec())
        }
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        let bytes =
            self.mapping.as_ref().map_or(&self.buffer[self.lead..][..self.filled], Mapping::bytes);
        &bytes[..bytes.len().min((self.end - self.start) as usize)]
    }

    /// An error if the mapped file was truncated during the read, so that its end now reads as
    /// zeros.
    pub(crate) fn was_cut(&self) -> Option<Error> {
        let message = "the file was cut short, or became unreadable, while it was being read";
        self.mapping.as_ref()?.was_cut().then(|| Error::new(ErrorKind::Truncated, message))
    }

    /// An error if the chunk starts a segment, and its header shows that the file holds another
    /// segment or belongs to another cluster.
    pub(crate) fn wrong_file(&self, format: &WalFormat) -> Option<Error> {
        let (bytes, start) = (self.bytes(), self.start);
        let header = PageHeader::parse(bytes).filter(PageHeader::starts_a_segment)?;
        if format.segment_start(start) != start {
            return None;
        }
        match format.check_page(bytes, start, 0).err()? {
            Fault::PageAddress(holds) => {
                let message = format!("the file holds the wrong segment: its header says {holds}");
                Some(Error::new(ErrorKind::BadPage, message))
            }
            _ if header.system_id()? != format.system_id()? => {
                Some(match WalFormat::from_segment(bytes) {
                    Ok((other, _)) => format.foreign(&other),
                    Err(error) => Error::new(ErrorKind::ForeignCluster, error.message()),
                })
            }
            _ => None,
        }
    }

    pub(crate) fn read(&mut self, input: &mut dyn Read, limit: u64) -> io::Result<()> {
        self.read_in_pieces(input, PIECE, limit)
    }

    pub(crate) fn read_in_pieces(
        &mut self,
        input: &mut dyn Read,
        piece: usize,
        limit: u64,
    ) -> io::Result<()> {
        if self.filled == 0 {
            // Allocate `PIECE` bytes more than one read needs, for a partly read record that is
            // carried over to the next read, so that the buffer is seldom reallocated.
            if self.buffer.len() < piece + PIECE {
                self.buffer = vec![0; piece + PIECE];
            }
            self.lead = self.buffer.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        }
        let mut end = self.lead + self.filled;
        let read = read_into(&mut self.buffer, input, piece, &mut end, self.lead + limit as usize);
        self.filled = end - self.lead;
        read
    }

    /// Discards the first `len` bytes, and moves the rest to the front of the buffer.
    pub(crate) fn pass(&mut self, len: usize) {
        self.buffer[self.lead..].copy_within(len..self.filled, 0);
        (self.start, self.filled) = (self.start + len as u64, self.filled - len);
    }

    pub(crate) fn is_short(&self) -> bool {
        (self.bytes().len() as u64) < self.end - self.start
    }

    pub(crate) fn truncation(&self, format: &WalFormat) -> Error {
        let len = self.start - format.segment_start(self.start) + self.bytes().len() as u64;
        let message =
            format!("the file is truncated: it holds {len} of {} bytes", format.segment_len());
        Error::new(ErrorKind::Truncated, message)
    }
}
