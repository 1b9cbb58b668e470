//! Reads the members of compressed tar archives in WAL order, in one pass over each archive.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::chunk::Chunk;
use crate::error::{Error, ErrorKind, Result};
use crate::limits;
use crate::source::set::Segment;
use crate::store::buffer::read_into;
use crate::store::codec;
use crate::store::codec::Codec;
use crate::store::container::Container;
use crate::store::file::StoredFile;
use crate::store::io::{IoMode, PIECE, Stream};
use crate::store::spool::Spool;

/// The most archives to keep open, each with up to two file descriptors. Beyond this, the least
/// recently used archive is closed, and is read from its start again when needed.
const OPEN_AT_MOST: usize = 16;

/// The readers of all the compressed tar archives that hold segments.
pub(crate) struct Unpackers {
    mode: IoMode,
    /// For each archive, the offsets and lengths of the members that are still to be asked for.
    wanted: HashMap<Option<PathBuf>, BTreeMap<u64, u64>>,
    /// The open archives, with the most recently used last.
    open: Vec<Unpacker>,
}

impl Unpackers {
    pub(crate) fn new(segments: &[Segment], mode: IoMode) -> Self {
        let mut wanted = HashMap::<_, BTreeMap<_, _>>::new();
        for Segment { file, .. } in segments {
            if let (true, Some(offset)) = (file.is_packed, file.offset) {
                let archive = file.container.path().map(Path::to_owned);
                wanted.entry(archive).or_default().insert(offset, file.len);
            }
        }
        Self { mode, wanted, open: Vec::new() }
    }

    /// Puts a member's stored bytes in an empty chunk.
    pub(crate) fn read(&mut self, member: &StoredFile, chunk: &mut Chunk) -> Result<()> {
        let archive = member.container.path();
        let wanted = self.wanted.entry(archive.map(Path::to_owned)).or_default();
        wanted.remove(&member.offset.unwrap_or(0));
        if member.len > 2 * u64::from(limits::SEGMENT_BYTES) {
            return Err(Error::new(ErrorKind::Limit, "the tar member is larger than any segment"));
        }
        let mut unpacker = match self.open.iter().position(|it| it.container.path() == archive) {
            Some(index) => self.open.remove(index),
            None => Unpacker::open(member, self.mode)?,
        };
        unpacker.read(member, wanted, chunk)?;
        if !wanted.is_empty() {
            self.open.push(unpacker);
        }
        if self.open.len() > OPEN_AT_MOST {
            self.open.remove(0);
        }
        Ok(())
    }
}

/// A sequential reader of one compressed tar archive.
struct Unpacker {
    container: Container,
    input: Stream<'static>,
    codec: Option<Codec>,
    position: u64,
    /// A temporary file for members that come earlier in the archive than the member being read,
    /// but are needed later. It saves decompressing the archive again.
    spool: Option<Spool>,
    /// Maps a spooled member's offset in the archive to its offset in `spool`.
    spooled: HashMap<u64, u64>,
}

impl Unpacker {
    fn open(member: &StoredFile, mode: IoMode) -> Result<Self> {
        let container = member.container.clone();
        let (codec, input) =
            codec::unwrap(container.open_at(0, mode)?, container.path().unwrap_or(&member.label))?;
        Ok(Self { container, input, codec, position: 0, spool: None, spooled: HashMap::new() })
    }

    fn read(
        &mut self,
        member: &StoredFile,
        wanted_later: &BTreeMap<u64, u64>,
        Chunk { buffer, filled, .. }: &mut Chunk,
    ) -> Result<()> {
        let (offset, len) = (member.offset.unwrap_or(0), member.len as usize);
        if let (Some(at), Some(spool)) = (self.spooled.remove(&offset), &self.spool) {
            return read_into(buffer, &mut spool.reader(at), PIECE, filled, len)
                .map_err(Error::temporary_file);
        }
        let codec = self.codec;
        let explain = |error| Codec::explain(codec, error, &member.label);
        for (&early, &early_len) in wanted_later.range(self.position.min(offset)..offset) {
            self.skip_to(early).map_err(explain)?;
            let spool = match &mut self.spool {
                Some(spool) => spool,
                none => none.insert(Spool::new()?),
            };
            self.spooled.insert(early, spool.len());
            spool.append(&mut (&mut self.input).take(early_len))?.map_err(explain)?;
            self.position += early_len;
        }
        self.skip_to(offset).map_err(explain)?;
        self.position += member.len;
        read_into(buffer, &mut self.input, PIECE, filled, len).map_err(explain)
    }

    fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        let distance = offset.checked_sub(self.position).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.position = offset;
        io::copy(&mut (&mut self.input).take(distance), &mut io::sink()).map(drop)
    }
}
