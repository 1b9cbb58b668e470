//! Cuts a [`WalSet`] into jobs, each of which loads one chunk.
//!
//! [`Jobs`] goes through the set in order and does only what must be done in order. The rest,
//! mapping, reading and decompressing, is left to [`Job::load`], on any thread.

use std::borrow::Cow;

use super::chunk::{CHUNK_LEN, Chunk, Input};
use super::load::{is_recycled, load};
use super::stream::StreamChunks;
use crate::error::Result;
use crate::source::set::{Segment, WalSet};
use crate::store::buffer::Buffer;

pub(crate) enum Job<'w> {
    Unloaded { segment: Cow<'w, Segment>, chunk: Chunk },
    Loaded(Input),
}

impl Job<'_> {
    /// Whether the chunk is not loaded yet, and starts at or after position `end`.
    pub(crate) fn lies_past(&self, end: u64) -> bool {
        matches!(self, Self::Unloaded { chunk, .. } if chunk.start >= end)
    }

    /// Whether the chunk is not loaded yet, and comes from a local file.
    pub(crate) fn is_on_disk(&self) -> bool {
        matches!(self, Self::Unloaded { segment, .. } if segment.file.container.is_on_disk())
    }

    pub(crate) fn load(self, wal: &WalSet) -> Input {
        match self {
            Self::Unloaded { segment, chunk } => Input::Pages(load(wal, &segment, chunk)),
            Self::Loaded(input) => input,
        }
    }
}

/// Produces the jobs that read a [`WalSet`] from some position on, in WAL order.
pub(crate) struct Jobs<'w> {
    wal: &'w WalSet,
    segments: &'w [Segment],
    position: u64,
    chunk_len: u64,
    stream: Option<StreamChunks<'w>>,
    /// Objects that start before this WAL position are prefetched.
    expected_end: u64,
    #[cfg(feature = "object-store")]
    ahead: super::ahead::Prefetcher,
    #[cfg(feature = "compression")]
    unpackers: super::unpack::Unpackers,
}

impl<'w> Jobs<'w> {
    pub(crate) fn new(wal: &'w WalSet, position: u64) -> Result<Self> {
        let segments = wal.segments();
        let segments = &segments[segments.partition_point(|segment| segment.end <= position)..];
        Ok(Self {
            wal,
            segments,
            position,
            chunk_len: CHUNK_LEN,
            stream: StreamChunks::take(wal)?,
            expected_end: u64::MAX,
            #[cfg(feature = "object-store")]
            ahead: super::ahead::Prefetcher::default(),
            #[cfg(feature = "compression")]
            unpackers: super::unpack::Unpackers::new(segments, wal.mode),
        })
    }

    /// Makes each segment one chunk, however large it is.
    pub(crate) fn by_segment(self) -> Self {
        Self { chunk_len: u64::MAX, ..self }
    }

    /// Sets the WAL position that the read is expected to reach, which limits prefetching.
    pub(crate) fn expecting_to_reach(self, expected_end: u64) -> Self {
        Self { expected_end, ..self }
    }

    /// Whether a segment is loaded as several chunks. A file whose length is not the segment size
    /// may be compressed, and is therefore loaded whole.
    fn is_divided(&self, Segment { file, .. }: &Segment) -> bool {
        file.len == self.wal.format.segment_len() && file.len > self.chunk_len && file.is_seekable()
    }

    /// The most memory that one chunk can take, in bytes.
    pub(crate) fn largest_chunk(&self) -> u64 {
        let size = self.wal.format.segment_len();
        if self.segments.iter().all(|segment| self.is_divided(segment)) {
            size.min(self.chunk_len)
        } else {
            size
        }
    }

    pub(crate) fn next(&mut self, buffer: Buffer) -> Option<Job<'w>> {
        if let Some(stream) = &mut self.stream {
            return stream.next(buffer).map(Job::Loaded);
        }
        let (segment, later) = self.segments.split_first()?;
        let segment = Cow::Borrowed(segment);
        #[cfg(feature = "object-store")]
        let segment =
            self.ahead.prefetch(self.segments, self.expected_end).map_or(segment, Cow::Owned);
        let mut chunk = Chunk::empty(segment.start, segment.end, buffer);
        let is_recycled = || self.position <= segment.start && is_recycled(self.wal, &segment);
        // Before a segment is split into chunks, `is_recycled` must read its first pages, which
        // costs a request in an object store. So do not split an object that the read may never
        // reach.
        let is_at_hand = segment.file.container.is_on_disk() || segment.start < self.expected_end;
        if self.is_divided(&segment) && is_at_hand && !is_recycled() {
            chunk.start = segment.start.max(self.position - self.position % self.chunk_len);
            chunk.end = segment.end.min(chunk.start + self.chunk_len);
        }
        #[cfg(feature = "compression")]
        if segment.file.is_packed {
            let unpacked = self.unpackers.read(&segment.file, &mut chunk);
            chunk.flaw = unpacked.err().map(super::chunk::Flaw::Unreadable);
        }
        self.position = chunk.end;
        if chunk.end == segment.end {
            self.segments = later;
            #[cfg(feature = "object-store")]
            self.ahead.pass();
        }
        Some(Job::Unloaded { segment, chunk })
    }
}
