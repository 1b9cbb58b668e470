//! Reads an object, either with range requests on demand or by prefetching one range.

use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use bytes::{Buf, Bytes};
use object_store::{GetOptions, ObjectMeta, ObjectStore};

use super::task::Task;
use crate::error::StoreFailure;
use crate::store::io::Stream;
use crate::sync::lock;

/// The bytes in the first range request. Many readers want only a header, so requests start small,
/// and grow by a factor of `GROWTH` up to `LARGEST_PIECE`.
const FIRST_PIECE: u64 = 256 << 10;
const LARGEST_PIECE: u64 = 16 << 20;
const GROWTH: u64 = 8;

/// An object in a bucket. `Debug` prints only its path, because `store` holds the credentials.
#[derive(derive_more::Debug)]
#[debug("{path:?}")]
pub(crate) struct Object {
    pub(crate) store: Arc<dyn ObjectStore>,
    pub(crate) last_piece: LastPiece,
    pub(crate) path: Arc<Path>,
    pub(crate) meta: ObjectMeta,
}

/// A cache of the byte range that was last fetched from a bucket, shared by all its objects.
pub(crate) type LastPiece = Arc<Mutex<Option<Piece>>>;

#[derive(Clone)]
pub(crate) struct Piece {
    object: Weak<Object>,
    start: u64,
    bytes: Bytes,
}

impl Object {
    /// Requests a range of the object, on condition that its ETag is still the one that was listed.
    /// The `object_store` crate retries, and resumes a broken transfer.
    fn request(&self, range: Range<u64>) -> Task<Bytes> {
        let (store, key) = (Arc::clone(&self.store), self.meta.location.clone());
        let range = range.start..range.end.min(self.meta.size);
        let options = GetOptions {
            if_match: self.meta.e_tag.clone(),
            range: Some(range.clone().into()),
            ..GetOptions::default()
        };
        Task::start(async move {
            if range.is_empty() {
                return Ok(Bytes::new());
            }
            let bytes = store.get_opts(&key, options).await?.bytes().await?;
            // A short response must be an error, or the caller would take the file to be truncated.
            if bytes.len() as u64 != range.end - range.start {
                let source =
                    "the transfer ended early, or the object has changed since it was listed"
                        .into();
                return Err(object_store::Error::Generic { store: "object store", source });
            }
            Ok(bytes)
        })
    }

    /// The object's bytes from offset `start`: the rest of the last range fetched, if that covers
    /// `start`, or else up to `len` newly fetched bytes. Empty only at the end of the object.
    fn piece(self: &Arc<Self>, start: u64, len: u64) -> Result<Bytes, StoreFailure> {
        let last_piece = || lock(&self.last_piece);
        if let Some(last) = last_piece().as_ref()
            && last.object.as_ptr() == Arc::as_ptr(self)
            && (last.start..last.start + last.bytes.len() as u64).contains(&start)
        {
            return Ok(last.bytes.slice((start - last.start) as usize..));
        }
        let bytes = self.request(start..start.saturating_add(len)).wait()?;
        *last_piece() = Some(Piece { object: Arc::downgrade(self), start, bytes: bytes.clone() });
        Ok(bytes)
    }

    pub(crate) fn open_at(self: &Arc<Self>, offset: u64) -> Stream<'static> {
        Box::new(RangeReader {
            object: Arc::clone(self),
            position: offset,
            next_len: FIRST_PIECE,
            unread: Bytes::new(),
        })
    }

    /// Starts to fetch a range, and does not wait for it.
    pub(crate) fn fetch(&self, range: Range<u64>) -> Fetch {
        Fetch { start: range.start, task: Mutex::new(self.request(range)), answer: OnceLock::new() }
    }
}

/// Reads an object sequentially, with range requests of growing size.
struct RangeReader {
    object: Arc<Object>,
    /// The offset in the object just after the bytes in `unread`.
    position: u64,
    next_len: u64,
    unread: Bytes,
}

impl Read for RangeReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && self.position < self.object.meta.size {
            self.unread =
                self.object.piece(self.position, self.next_len).map_err(io::Error::other)?;
            self.position += self.unread.len() as u64;
            self.next_len = (self.next_len * GROWTH).min(LARGEST_PIECE);
        }
        (&mut self.unread).reader().read(out)
    }
}

/// A prefetched range of an object, whose request may still be running.
#[derive(Debug)]
pub(crate) struct Fetch {
    start: u64,
    task: Mutex<Task<Bytes>>,
    answer: OnceLock<Result<Bytes, StoreFailure>>,
}

impl Fetch {
    /// Waits for the range to arrive, and reads from `offset`, counted from the start of the
    /// object.
    pub(crate) fn open_at(&self, offset: u64) -> io::Result<Stream<'static>> {
        let answer = self.answer.get_or_init(|| lock(&self.task).wait());
        let mut input = Cursor::new(answer.clone().map_err(io::Error::other)?);
        input.set_position(offset.saturating_sub(self.start));
        Ok(Box::new(input))
    }
}
