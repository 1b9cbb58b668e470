//! Tar archives. Members come in any order, so an archive is listed before it is read.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use super::codec::{self, Codec};
use super::io::{IoMode, Stream};
use super::name::{FileName, Role};
use super::stored::Stored;
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::WalFormat;
use crate::limits;

/// The members that may hold WAL, and the error that cut the listing short, if one did.
pub(crate) fn list(archive: &Stored, mode: IoMode) -> Result<(Vec<Stored>, Option<Error>)> {
    let input = archive.open(0, mode).map_err(|error| Error::io(&archive.label, error))?;
    let (codec, input) = codec::unwrap(input, &archive.label)?;
    let mut members = Vec::new();
    let listed = if codec.is_none() && mode != IoMode::Direct {
        File::open(&archive.container).and_then(|file| {
            list_entries(tar::Archive::new(file).entries_with_seek()?, archive, None, &mut members)
        })
    } else {
        let mut tar = tar::Archive::new(input);
        let listed =
            tar.entries().and_then(|entries| list_entries(entries, archive, codec, &mut members));
        // A compressed stream's checksum comes after the archive's end marker.
        listed
            .and_then(|()| io::copy(&mut tar.into_inner().take(1 << 20), &mut io::sink()).map(drop))
    };
    let flaw = listed.err().map(|error| match codec {
        None if error.raw_os_error().is_none() => {
            let message = format!("the tar archive is truncated or damaged: {error}");
            Error::new(ErrorKind::Truncated, message).in_file(&archive.label)
        }
        _ => Codec::explain(codec, error, &archive.label),
    });
    Ok((members, flaw))
}

fn list_entries<R: Read>(
    entries: tar::Entries<'_, R>,
    archive: &Stored,
    codec: Option<Codec>,
    members: &mut Vec<Stored>,
) -> io::Result<()> {
    for entry in entries {
        let mut entry = entry?;
        let path = entry.path()?;
        let label = Arc::from(archive.label.join(path.strip_prefix("/").unwrap_or(&path)));
        let name = FileName::of(&label);
        if !entry.header().entry_type().is_file() || name.role == Role::Bookkeeping {
            continue;
        }
        let mut member = Stored {
            label,
            name,
            container: Arc::clone(&archive.container),
            offset: Some(entry.raw_file_position()),
            len: entry.size(),
            is_packed: codec.is_some(),
            head: None,
        };
        if member.is_packed {
            // Enough for the first block of a member that is compressed in its turn.
            let enough = if name.is_archived { 8 << 20 } else { member.head_len() };
            let mut stored = Vec::new();
            (&mut entry).take(enough).read_to_end(&mut stored)?;
            member.head =
                Some(codec::read_head(Box::new(&stored[..]), &member.label, member.head_len()));
        }
        let is_wal = |head: Vec<u8>| WalFormat::from_segment(&head).is_ok();
        if name.role != Role::Unknown || member.head(IoMode::Read).is_ok_and(is_wal) {
            members.push(member);
        }
    }
    Ok(())
}

/// Reads the members of a compressed archive in WAL order, in one pass over the archive.
pub(crate) struct Unpacker {
    input: Stream<'static>,
    codec: Option<Codec>,
    position: u64,
    /// The offsets and lengths of the members that are still to be asked for.
    wanted: BTreeMap<u64, u64>,
    /// Members that came before their turn: where they are in `spool`, by offset.
    spooled: HashMap<u64, u64>,
    spool: Option<File>,
}

impl Unpacker {
    pub(crate) fn open<'a>(
        container: &Path,
        wanted: impl Iterator<Item = &'a Stored>,
        mode: IoMode,
    ) -> Result<Self> {
        let input =
            super::io::open_at(container, 0, mode).map_err(|error| Error::io(container, error))?;
        let (codec, input) = codec::unwrap(input, container)?;
        let wanted = wanted.filter_map(|member| Some((member.offset?, member.len))).collect();
        Ok(Self { input, codec, position: 0, wanted, spooled: HashMap::new(), spool: None })
    }

    /// Puts a member's stored bytes in `buffer[..*filled]`.
    pub(crate) fn read(
        &mut self,
        member: &Stored,
        buffer: &mut Vec<u8>,
        filled: &mut usize,
    ) -> Result<()> {
        if member.len > 2 * u64::from(limits::SEGMENT_BYTES) {
            return Err(Error::new(ErrorKind::Limit, "the member is larger than any segment")
                .in_file(&member.label));
        }
        let offset = member.offset.unwrap_or(0);
        let result = self.read_at(offset, member.len as usize, buffer, filled);
        result.map_err(|error| Codec::explain(self.codec, error, &member.label))
    }

    fn read_at(
        &mut self,
        offset: u64,
        len: usize,
        buffer: &mut Vec<u8>,
        filled: &mut usize,
    ) -> io::Result<()> {
        if let (Some(at), Some(spool)) = (self.spooled.remove(&offset), &mut self.spool) {
            spool.seek(SeekFrom::Start(at))?;
            return super::io::fill(spool, buffer, filled, len);
        }
        while let Some((next, next_len)) = self.wanted.pop_first() {
            let between = next.saturating_sub(self.position);
            io::copy(&mut (&mut self.input).take(between), &mut io::sink())?;
            self.position = next.saturating_add(next_len);
            if next == offset {
                return super::io::fill(&mut self.input, buffer, filled, len);
            }
            let spool = match &mut self.spool {
                Some(spool) => spool,
                none => none.insert(tempfile::tempfile()?),
            };
            self.spooled.insert(next, spool.seek(SeekFrom::End(0))?);
            io::copy(&mut (&mut self.input).take(next_len), spool)?;
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
