//! A file, or a member of a tar archive, that may hold WAL.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::codec::{self, TAR_HEAD};
use super::io::{IoMode, Stream, open_at};
use super::name::{FileName, Role};
use crate::error::{Error, Result};
use crate::limits;

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    /// What messages call it.
    pub(crate) label: Arc<Path>,
    pub(crate) name: FileName,
    /// The file on disk: this one, or the archive around it.
    pub(crate) container: Arc<Path>,
    /// For a part of a larger file, the offset in that file's decompressed contents.
    pub(crate) offset: Option<u64>,
    pub(crate) len: u64,
    /// The container is compressed as a whole, so it can only be read from its start.
    pub(crate) is_packed: bool,
    /// The start of the contents, if it was read while the archive was listed.
    pub(crate) head: Option<Result<Vec<u8>>>,
}

impl Stored {
    pub(crate) fn file(path: &Path, len: u64) -> Self {
        let label = Arc::<Path>::from(path);
        let container = Arc::clone(&label);
        Self {
            label,
            name: FileName::of(path),
            container,
            offset: None,
            len,
            is_packed: false,
            head: None,
        }
    }

    /// The stored bytes from `skip` on. Not for a packed member.
    pub(crate) fn open(&self, skip: u64, mode: IoMode) -> io::Result<Stream<'static>> {
        let Some(offset) = self.offset else {
            return match open_at(&self.container, skip, mode) {
                // pg_receivewal drops the suffix when it finishes the segment.
                Err(error) if error.kind() == io::ErrorKind::NotFound && self.name.is_partial => {
                    open_at(&self.container.with_extension(""), skip, mode)
                }
                opened => opened,
            };
        };
        let input = open_at(&self.container, offset + skip, mode)?;
        Ok(Box::new(input.take(self.len.saturating_sub(skip))))
    }

    /// How much of the contents it takes to know the file: all of a history, the start of the rest.
    pub(crate) fn head_len(&self) -> u64 {
        match self.name.role {
            Role::History(_) => limits::HISTORY_BYTES + 1,
            _ => TAR_HEAD as u64,
        }
    }

    pub(crate) fn head(&self, mode: IoMode) -> Result<Vec<u8>> {
        if let Some(head) = &self.head {
            return head.clone();
        }
        let input = self.open(0, mode).map_err(|error| Error::io(&self.label, error))?;
        codec::read_head(input, &self.label, self.head_len())
    }
}
