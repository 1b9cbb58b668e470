//! A file, or a member of a tar archive, that may hold WAL.

use std::fs::Metadata;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::codec::{self, Codec, TAR_HEAD};
use super::container::Container;
use super::io::{IoMode, Stream};
use super::name::{FileName, Role};
use super::sparse::SparseMap;
use crate::error::{Error, Result};
use crate::format::page::PAGE;
use crate::limits;

/// The kind of directory that a file is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// Any directory other than a `pg_wal`: a WAL archive, or segments that were copied by hand.
    Archive,
    /// A server's `pg_wal`, which has unfinished and recycled segments.
    Server { activity: Activity, is_standby: bool },
}

/// Whether the server that owns a `pg_wal` is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Running,
    Stopped,
    /// The data directory was not found, as when `pg_wal` is a symlink and its target was given, or
    /// the process in `postmaster.pid` is not visible.
    Unknown,
}

impl Home {
    /// A `pg_wal` in a tar archive or an object store, to which no server writes.
    pub(crate) const COPIED_PG_WAL: Self =
        Self::Server { activity: Activity::Stopped, is_standby: false };

    pub(crate) fn may_be_running(self) -> bool {
        matches!(self, Self::Server { activity: Activity::Running | Activity::Unknown, .. })
    }
}

/// A file or tar member as it was listed: where its bytes are, and what its name says.
#[derive(Clone, Debug)]
pub(crate) struct StoredFile {
    /// The path shown in messages. For a tar member it is `ARCHIVE/MEMBER`.
    pub(crate) label: Arc<Path>,
    pub(crate) name: FileName,
    pub(crate) home: Home,
    /// Where the bytes are: the file itself, or the tar archive that contains it.
    pub(crate) container: Container,
    /// For a part of a larger file, the offset in that file's decompressed contents.
    pub(crate) offset: Option<u64>,
    /// The stored length in bytes, which excludes the holes of a sparse tar member.
    pub(crate) len: u64,
    pub(crate) sparse: Option<SparseMap>,
    /// True for a member of a compressed tar archive. Such a member can be reached only by
    /// decompressing the archive from its start.
    pub(crate) is_packed: bool,
    /// The cached result of [`head`](Self::head): the first decompressed bytes, or the read error.
    pub(crate) head: Option<Result<Arc<[u8]>>>,
    /// The modification time. `None` for a member of a tar archive.
    pub(crate) modified: Option<SystemTime>,
}

impl StoredFile {
    pub(crate) fn file(path: &Path, metadata: &Metadata, home: Home) -> Self {
        Self::listed(path, metadata.len(), metadata.modified().ok(), home)
    }

    pub(crate) fn listed(path: &Path, len: u64, modified: Option<SystemTime>, home: Home) -> Self {
        let label = Arc::<Path>::from(path);
        Self {
            container: Container::Path(Arc::clone(&label)),
            label,
            name: FileName::of(path),
            home,
            offset: None,
            len,
            sparse: None,
            is_packed: false,
            head: None,
            modified,
        }
    }

    /// A tar archive that was copied from a pipe.
    #[cfg(feature = "compression")]
    pub(crate) fn spooled(label: &Path, spool: super::spool::Spool) -> Self {
        let file = Self::listed(label, spool.len(), None, Home::Archive);
        Self { name: FileName::of(Path::new("")), container: Container::Spool(spool), ..file }
    }

    /// The length in bytes, including the holes of a sparse tar member.
    pub(crate) fn real_len(&self) -> u64 {
        self.sparse.as_ref().map_or(self.len, SparseMap::real_len)
    }

    /// Whether reading can start at any offset: not in a compressed tar archive, and not sparse.
    pub(crate) fn is_seekable(&self) -> bool {
        !self.is_packed && self.sparse.is_none()
    }

    /// Whether a server or `pg_receivewal` may be writing into the file.
    pub(crate) fn may_change(&self) -> bool {
        self.container.is_on_disk() && (self.name.is_partial || self.home.may_be_running())
    }

    /// Whether the file was found to be in an object store's cold storage when the WAL was opened.
    pub(crate) fn is_cold(&self) -> bool {
        matches!(&self.head, Some(Err(error)) if error.is_cold_object())
    }

    pub(crate) fn was_modified_within(&self, period: Duration) -> bool {
        self.modified.is_some_and(|time| is_within(time, period))
    }

    /// Opens the file at byte offset `skip`, without decompressing it. The file must not be a
    /// member of a compressed tar archive, and `skip` must be 0 for a sparse member.
    pub(crate) fn open(&self, skip: u64, mode: IoMode) -> io::Result<Stream<'static>> {
        debug_assert!(!self.is_packed && (skip == 0 || self.sparse.is_none()));
        let Some(offset) = self.offset else {
            return match self.container.open_at(skip, mode) {
                // pg_receivewal renames `NAME.partial` to `NAME` when it finishes the segment.
                Err(error) if error.kind() == io::ErrorKind::NotFound && self.name.is_partial => {
                    Container::Path(self.label.with_extension("").into()).open_at(skip, mode)
                }
                opened => opened,
            };
        };
        let input = self.container.open_at(offset + skip, mode)?;
        Ok(self.with_holes(Box::new(input.take(self.len.saturating_sub(skip)))))
    }

    /// Wraps the stored bytes so that a sparse member's holes read as zeros.
    pub(crate) fn with_holes<'a>(&self, stored: Stream<'a>) -> Stream<'a> {
        match &self.sparse {
            Some(map) => Box::new(map.expand(stored)),
            None => stored,
        }
    }

    /// Reads up to `len` bytes from `offset`, without decompressing them. The file must be
    /// seekable.
    pub(crate) fn read_at(&self, offset: u64, len: u64, mode: IoMode) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(len as usize);
        self.open(offset, mode)?.take(len).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Whether the file is seekable and not compressed, so that any page of it can be read.
    pub(crate) fn is_plain(&self, mode: IoMode) -> bool {
        self.is_seekable()
            && self
                .read_at(0, TAR_HEAD as u64, mode)
                .is_ok_and(|head| matches!(Codec::detect(&head, &self.label), Ok(None)))
    }

    /// How many bytes `head` reads: all of a small metadata file, or the first header of any other.
    pub(crate) fn head_len(&self) -> u64 {
        match self.name.role {
            Role::History(_) => limits::HISTORY_BYTES + 1,
            Role::BackupLabel => limits::LABEL_BYTES + 1,
            Role::ControlFile => PAGE,
            _ => TAR_HEAD as u64,
        }
    }

    pub(crate) fn head(&self, mode: IoMode) -> Result<Arc<[u8]>> {
        if let Some(head) = &self.head {
            return head.clone();
        }
        let input = self.open(0, mode).map_err(|error| Error::io(&self.label, error))?;
        codec::read_head(input, &self.label, self.head_len())
    }
}

pub(crate) fn modified_at(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

/// Whether a file's time is within `period` of now, in either direction. A time set by another
/// machine's clock may be in the future.
pub(crate) fn is_within(time: SystemTime, period: Duration) -> bool {
    time.elapsed().unwrap_or_else(|ahead| ahead.duration()) < period
}
