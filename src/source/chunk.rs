//! Cuts a [`WalSet`] into chunks: runs of whole pages from one file, the unit of parallel work.
//!
//! [`Jobs`] goes through the set in order and does only what must be done in order. The rest,
//! mapping, reading and decompressing, is left to [`Job::load`], on any thread.

use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, PoisonError};

use super::codec::{self, Codec};
use super::io::{IoMode, Stream, fill, map};
use super::order::Segment;
use super::set::{Contents, WalSet};
use crate::error::{Error, ErrorKind, Result};
use crate::format::fault::Fault;
use crate::format::page::{PAGE, PageHeader, WalFormat};
use crate::types::Lsn;

/// Uncompressed files are cut to this size, so that memory does not follow the segment size.
const CHUNK_LEN: u64 = 16 << 20;

pub(crate) struct Chunk {
    pub(crate) start: u64,
    /// Where the bytes should end. They end sooner if the file is short. A chunk that ends where
    /// it starts only carries its flaw, as a warning.
    pub(crate) end: u64,
    map: Option<memmap2::Mmap>,
    buffer: Vec<u8>,
    filled: usize,
    /// Why the bytes stop short, or cannot be trusted.
    pub(crate) flaw: Option<Error>,
    /// The flaw is only that an uncompressed file is short, which may have lost nothing.
    pub(crate) is_merely_short: bool,
    pub(crate) is_archived: bool,
}

impl Chunk {
    fn empty(start: u64, end: u64, buffer: Vec<u8>) -> Self {
        Self {
            start,
            end,
            map: None,
            buffer,
            filled: 0,
            flaw: None,
            is_merely_short: false,
            is_archived: false,
        }
    }

    /// What comes after the last chunk.
    pub(crate) fn past_the_end() -> Self {
        Self::empty(u64::MAX, u64::MAX, Vec::new())
    }

    pub(crate) fn is_past_the_end(&self) -> bool {
        self.start == u64::MAX
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        let bytes = self.map.as_deref().unwrap_or(&self.buffer[..self.filled]);
        &bytes[..bytes.len().min((self.end - self.start) as usize)]
    }

    /// What a segment's first page shows to be wrong with the whole file.
    pub(crate) fn wrong_file(&self, format: &WalFormat) -> Option<Error> {
        let header = PageHeader::parse(self.bytes()).filter(PageHeader::starts_a_segment)?;
        match format.check_page(self.bytes(), self.start, 0).err()? {
            _ if format.segment_start(self.start) != self.start => None,
            Fault::PageAddress(holds) => {
                let message = format!("the file holds the wrong segment: its header says {holds}");
                Some(Error::new(ErrorKind::BadPage, message))
            }
            _ if header.system_id()? != format.system_id()? => {
                Some(match WalFormat::from_segment(self.bytes()) {
                    Ok((other, _)) => format.foreign(&other),
                    Err(error) => Error::new(ErrorKind::ForeignCluster, error.message()),
                })
            }
            _ => None,
        }
    }

    /// Unmaps the chunk, and gives its buffer for the next one.
    pub(crate) fn into_buffer(self) -> Vec<u8> {
        self.buffer
    }

    fn read(&mut self, input: &mut dyn Read, limit: u64) -> io::Result<()> {
        fill(input, &mut self.buffer, &mut self.filled, limit as usize)
    }

    /// Reads a whole segment, and no more, from a decompressor.
    fn inflate(
        &mut self,
        mut input: Stream<'_>,
        codec: Codec,
        format: &WalFormat,
        label: &Path,
    ) -> Result<()> {
        let size = format.segment_len();
        let read = self.read(&mut input, size).and_then(|()| input.read(&mut [0]));
        if read.map_err(|error| Codec::explain(Some(codec), error, label))? > 0 {
            let message = format!("the file decompresses to more than a segment, {size} bytes");
            return Err(Error::new(ErrorKind::Limit, message));
        }
        if (self.filled as u64) < size {
            return Err(self.truncation(format));
        }
        Ok(())
    }

    fn truncation(&self, format: &WalFormat) -> Error {
        let len = self.start - format.segment_start(self.start) + self.bytes().len() as u64;
        let message =
            format!("the file is truncated: it holds {len} of {} bytes", format.segment_len());
        Error::new(ErrorKind::Truncated, message)
    }

    fn note_shortness(&mut self, format: &WalFormat, label: &Path) {
        if self.flaw.is_none() && (self.bytes().len() as u64) < self.end - self.start {
            (self.flaw, self.is_merely_short) =
                (Some(self.truncation(format).in_file(label)), true);
        }
    }
}

pub(crate) enum Job<'w> {
    File {
        segment: &'w Segment,
        chunk: Chunk,
    },
    /// A member of a compressed archive, as stored there.
    #[cfg(feature = "compression")]
    Member {
        segment: &'w Segment,
        chunk: Chunk,
    },
    Loaded(Chunk),
}

impl Job<'_> {
    pub(crate) fn load(self, wal: &WalSet) -> Chunk {
        let (segment, mut chunk, loaded) = match self {
            Self::Loaded(chunk) => return chunk,
            Self::File { segment, mut chunk } => {
                let loaded = load_file(wal, segment, &mut chunk);
                (segment, chunk, loaded)
            }
            #[cfg(feature = "compression")]
            Self::Member { segment, mut chunk } => {
                let loaded = load_member(wal, segment, &mut chunk);
                (segment, chunk, loaded)
            }
        };
        let file = &segment.file;
        chunk.is_archived = file.name.is_archived;
        chunk.flaw = chunk.flaw.take().or(loaded.err()).map(|error| error.in_file(&file.label));
        if !wal.format.is_recycled(chunk.bytes(), chunk.start) {
            chunk.note_shortness(&wal.format, &file.label);
        }
        chunk.flaw.take_if(|flaw| file.name.is_partial && flaw.kind() == ErrorKind::Truncated);
        chunk
    }
}

fn load_file(wal: &WalSet, Segment { start, file, .. }: &Segment, chunk: &mut Chunk) -> Result<()> {
    let (skip, len) = (chunk.start - start, chunk.end - chunk.start);
    let input = file.open(skip, wal.mode).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            Error::new(ErrorKind::Gap, "the segment was removed before it could be read")
        }
        _ => error.into(),
    })?;
    let (head, mut input) = codec::peek(input, 2 * PAGE as usize)?;
    if skip == 0
        && let Some(codec) = Codec::detect(&head, &file.label)?
    {
        return chunk.inflate(codec.decoder(input)?, codec, &wal.format, &file.label);
    }
    let may_change = wal.horizon.is_some() || file.name.is_partial;
    if wal.format.is_recycled(&head, chunk.start) {
        chunk.read(&mut input, 2 * PAGE)?;
    } else if wal.mode == IoMode::Mmap || (wal.mode == IoMode::Auto && !may_change) {
        let len = len.min(file.len.saturating_sub(skip));
        chunk.map = Some(map(&file.container, file.offset.unwrap_or(0) + skip, len)?);
    } else {
        chunk.read(&mut input, len)?;
    }
    Ok(())
}

#[cfg(feature = "compression")]
fn load_member(wal: &WalSet, Segment { file, .. }: &Segment, chunk: &mut Chunk) -> Result<()> {
    let Some(codec) = Codec::detect(chunk.bytes(), &file.label)? else { return Ok(()) };
    let (stored, len) = (std::mem::take(&mut chunk.buffer), std::mem::take(&mut chunk.filled));
    chunk.inflate(codec.decoder(Box::new(&stored[..len]))?, codec, &wal.format, &file.label)
}

/// The work of reading a set from some position on, in order.
pub(crate) struct Jobs<'w> {
    wal: &'w WalSet,
    segments: &'w [Segment],
    position: u64,
    stream: Option<Stream<'static>>,
    #[cfg(feature = "compression")]
    unpackers: std::collections::HashMap<Arc<Path>, super::archive::Unpacker>,
}

impl<'w> Jobs<'w> {
    pub(crate) fn new(wal: &'w WalSet, from: u64) -> Result<Self> {
        let (segments, position, stream) = match &wal.contents {
            Contents::Files(segments) => {
                (&segments[segments.partition_point(|segment| segment.end <= from)..], from, None)
            }
            Contents::Stream { label, start, input, .. } => {
                let stream = input.lock().unwrap_or_else(PoisonError::into_inner).take();
                let spent = || {
                    Error::new(ErrorKind::Unsupported, "a stream can be read only once")
                        .in_file(label)
                };
                (&[][..], *start, Some(stream.ok_or_else(spent)?))
            }
        };
        Ok(Self {
            wal,
            segments,
            position,
            stream,
            #[cfg(feature = "compression")]
            unpackers: std::collections::HashMap::new(),
        })
    }

    /// The most memory that one chunk can take.
    pub(crate) fn largest_chunk(&self) -> u64 {
        let size = self.wal.format.segment_len();
        let is_plain = |segment: &Segment| segment.file.len == size && !segment.file.is_packed;
        if self.segments.iter().all(is_plain) { size.min(CHUNK_LEN) } else { size }
    }

    pub(crate) fn next(&mut self, buffer: Vec<u8>) -> Option<Job<'w>> {
        if let Contents::Stream { label, codec, .. } = &self.wal.contents {
            return self.next_in_stream(buffer, *codec, label).map(Job::Loaded);
        }
        let (segment, later) = self.segments.split_first()?;
        let mut chunk = Chunk::empty(segment.start, segment.end, buffer);
        #[cfg(feature = "compression")]
        if segment.file.is_packed {
            chunk.flaw = self.unpack(&segment.file, &mut chunk).err();
            self.segments = later;
            return Some(Job::Member { segment, chunk });
        }
        if segment.file.len == self.wal.format.segment_len() && segment.file.len > CHUNK_LEN {
            chunk.start = segment.start.max(self.position - self.position % CHUNK_LEN);
            chunk.end = segment.end.min(chunk.start + CHUNK_LEN);
        }
        self.position = chunk.end;
        if chunk.end == segment.end {
            self.segments = later;
        }
        Some(Job::File { segment, chunk })
    }

    #[cfg(feature = "compression")]
    fn unpack(&mut self, member: &super::stored::Stored, chunk: &mut Chunk) -> Result<()> {
        use std::collections::hash_map::Entry;
        let unpacker = match self.unpackers.entry(Arc::clone(&member.container)) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(closed) => {
                let files = self.segments.iter().map(|segment| &segment.file);
                let wanted = files.filter(|file| file.container == member.container);
                closed.insert(super::archive::Unpacker::open(
                    &member.container,
                    wanted,
                    self.wal.mode,
                )?)
            }
        };
        unpacker.read(member, &mut chunk.buffer, &mut chunk.filled)
    }

    fn next_in_stream(
        &mut self,
        buffer: Vec<u8>,
        codec: Option<Codec>,
        label: &Arc<Path>,
    ) -> Option<Chunk> {
        let format = &self.wal.format;
        let len = format.segment_len().min(CHUNK_LEN);
        let mut chunk = Chunk::empty(self.position, self.position + len, buffer);
        let read = chunk.read(self.stream.as_mut()?, len);
        chunk.flaw = read.err().map(|error| Codec::explain(codec, error, label));
        if chunk.filled == 0
            && chunk.flaw.is_none()
            && format.segment_start(chunk.start) == chunk.start
        {
            self.stream = None;
            return None;
        }
        match WalFormat::from_segment(chunk.bytes()) {
            // A later segment than the one that is due shows a gap.
            Ok((same, Lsn(start))) if same == *format && start > chunk.start => {
                (chunk.start, chunk.end) = (start, start + len)
            }
            Ok((_, earlier)) if format.is_recycled(chunk.bytes(), chunk.start) => {
                let mut rest = self.stream.as_mut()?.take(format.segment_len() - len);
                // The next read meets any error again.
                let _ = io::copy(&mut rest, &mut io::sink());
                let message = format!(
                    "the segment at {earlier} is left out: it is recycled, repeated or out of order"
                );
                chunk.flaw = Some(Error::new(ErrorKind::BadPage, message).in_file(label));
                chunk.end = chunk.start;
                return Some(chunk);
            }
            _ => {}
        }
        chunk.note_shortness(format, label);
        if chunk.flaw.is_some() {
            self.stream = None;
        }
        self.position = chunk.end;
        Some(chunk)
    }
}
