//! Cuts a stream of segments into chunks, as it arrives.

use std::io::{self, Read};
use std::path::Path;

use super::chunk::{CHUNK_LEN, Chunk, Flaw, Input};
use crate::error::{Error, ErrorKind, Result};
use crate::format::page::WalFormat;
use crate::source::set::{Contents, WalSet};
use crate::store::buffer::Buffer;
use crate::store::codec::Codec;
use crate::store::io::Stream;
use crate::sync::lock;
use crate::types::Lsn;

pub(crate) struct StreamChunks<'w> {
    format: WalFormat,
    label: &'w Path,
    codec: Option<Codec>,
    /// The stream, or `None` once it has ended or failed.
    input: Option<Stream<'static>>,
    position: u64,
}

impl<'w> StreamChunks<'w> {
    /// Takes the stream out of `wal`. `None` if the WAL is in files.
    pub(crate) fn take(wal: &'w WalSet) -> Result<Option<Self>> {
        let Contents::Stream { label, start, codec, input } = &wal.contents else {
            return Ok(None);
        };
        let input = lock(input).take();
        if input.is_none() {
            let message = "a stream can be read only once";
            return Err(Error::new(ErrorKind::Unsupported, message).in_file(label));
        }
        Ok(Some(Self { format: wal.format, label, codec: *codec, input, position: *start }))
    }

    pub(crate) fn next(&mut self, buffer: Buffer) -> Option<Input> {
        let (format, mut input) = (self.format, self.input.take()?);
        let len = format.segment_len().min(CHUNK_LEN);
        let mut chunk = Chunk::empty(self.position, self.position + len, buffer);
        let read = chunk.read(&mut input, len);
        if read.is_ok() && chunk.filled == 0 && format.segment_start(chunk.start) == chunk.start {
            return None;
        }
        match WalFormat::from_segment(chunk.bytes()) {
            // The stream has jumped to a later segment than expected. Give the chunk the position
            // in its header; the reader then reports the skipped WAL as a gap.
            Ok((same, Lsn(start))) if same == format && start > chunk.start => {
                (chunk.start, chunk.end) = (start, start + len)
            }
            Ok((_, earlier)) if read.is_ok() && format.is_recycled(chunk.bytes(), chunk.start) => {
                // Skip the rest of the segment. An error can be ignored, as the next read meets it
                // again.
                let _ =
                    io::copy(&mut (&mut input).take(format.segment_len() - len), &mut io::sink());
                self.input = Some(input);
                let message = format!(
                    "the segment at {earlier} is left out: it is recycled, repeated or out of order"
                );
                let warning = Error::new(ErrorKind::BadPage, message).in_file(self.label);
                return Some(Input::LeftOut(warning));
            }
            _ => {}
        }
        match read {
            Err(error) => {
                chunk.flaw = Some(Flaw::Unreadable(Codec::explain(self.codec, error, self.label)))
            }
            Ok(()) if chunk.is_short() => {
                chunk.flaw = Some(Flaw::WrongSize(chunk.truncation(&format).in_file(self.label)))
            }
            Ok(()) => self.input = Some(input),
        }
        self.position = chunk.end;
        Some(Input::Pages(chunk))
    }
}
