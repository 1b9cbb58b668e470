//! Finds the values that are in TOAST relations.
//!
//! A TOAST chunk is never updated, so its page need not be replayed: the chunk is taken from
//! whichever insert record, FPI or backup page has it. Nothing is read until a value is asked for.

use std::hash::BuildHasher;
use std::ops::{ControlFlow, Range};
use std::sync::Mutex;

use byteorder::{ByteOrder, LE};
use foldhash::HashSet;
use foldhash::quality::FixedState;

use super::catalogs::Definitions;
use super::value::{ToastPointer, Varlena};
use crate::error::{Error, Result};
use crate::format::record::Record;
use crate::limits::BUFFER_MEMORY_BYTES;
use crate::pgdata::data_file::PAGE_BYTES;
use crate::read::scan::Scan;
use crate::redo::{Base, PageId, Tape, heap_file_of};
use crate::rmgr::fields::read;
use crate::rmgr::heap::{Heap, Page, Tuple};
use crate::source::set::WalSet;
use crate::sync::lock;
use crate::types::{Fork, Lsn, Oid, Relation, Xid};

/// The number of buckets in the hash table of TOAST chunks. The buckets' chains are stored with the
/// chunks in a buffer that spills to disk, so memory does not grow with the number of chunks. The
/// chains stay short up to about 8 GB of chunks.
const BUCKETS: usize = 1 << 22;

/// A TOAST relation's file, a `chunk_id` and a `chunk_seq`.
type ChunkKey = (Relation, Oid, u32);

/// The header that is stored before each TOAST chunk's bytes in `Chunks::tape`.
#[derive(Clone, Copy)]
struct Header {
    /// Links the chunks of one hash bucket: the position in `Chunks::tape` of the next chunk's
    /// bytes, just after its header. 0 ends the chain.
    next: u64,
    key: ChunkKey,
    xmin: Xid,
    /// The LSN of the chunk's insert, or 0 if the chunk was only found on an FPI or a backup's
    /// page.
    since: Lsn,
    len: u32,
}

impl Header {
    const LEN: usize = 44;

    fn to_bytes(self) -> [u8; Self::LEN] {
        let (mut bytes, (file, id, number)) = ([0; Self::LEN], self.key);
        LE::write_u64_into(&[self.next, self.since.0], &mut bytes[..16]);
        LE::write_u32_into(
            &[
                file.tablespace.0,
                file.database.0,
                file.filenode.0,
                id.0,
                number,
                self.xmin.0,
                self.len,
            ],
            &mut bytes[16..],
        );
        bytes
    }

    fn parse(bytes: &[u8]) -> Self {
        let [tablespace, database, filenode, id, number, xmin, len] =
            std::array::from_fn(|index| LE::read_u32(&bytes[16 + 4 * index..]));
        let key = (Relation::new(Oid(tablespace), Oid(database), Oid(filenode)), Oid(id), number);
        Self {
            next: LE::read_u64(bytes),
            since: Lsn(LE::read_u64(&bytes[8..])),
            key,
            xmin: Xid(xmin),
            len,
        }
    }
}

struct Chunks {
    tape: Tape,
    buckets: Vec<u64>,
}

impl Chunks {
    fn bucket(key: ChunkKey) -> usize {
        FixedState::default().hash_one(key) as usize % BUCKETS
    }

    /// The chunks that have this key, each with the position of its bytes. There are several if an
    /// id was used again after OID wraparound.
    fn find(&mut self, key: ChunkKey) -> Result<Vec<(Header, u64)>> {
        let (mut position, mut found, mut bytes) =
            (self.buckets[Self::bucket(key)], Vec::new(), Vec::with_capacity(Header::LEN));
        while position != 0 {
            bytes.clear();
            self.tape.read(position - Header::LEN as u64..position, &mut bytes)?;
            let header = Header::parse(&bytes);
            found.extend((header.key == key).then_some((header, position)));
            position = header.next;
        }
        Ok(found)
    }

    fn add(&mut self, file: Relation, tuple: Tuple<'_>, xmin: Xid, since: Lsn) -> Result<()> {
        let columns = tuple.column_data();
        let Some(Varlena::Plain(bytes)) = columns.get(8..).and_then(Varlena::parse) else {
            return Ok(());
        };
        let key = (file, read(columns).unwrap_or_default(), LE::read_u32(&columns[4..]));
        // PostgreSQL sets a chunk's `xmin` to 0 when it aborts a speculative insert
        // (`ON CONFLICT`).
        if xmin != Xid(0) && self.find(key)?.iter().all(|(known, _)| known.xmin != xmin) {
            let bucket = &mut self.buckets[Self::bucket(key)];
            self.tape.append(
                &Header { next: *bucket, key, xmin, since, len: bytes.len() as u32 }.to_bytes(),
            )?;
            *bucket = self.tape.len();
            self.tape.append(bytes)?;
        }
        Ok(())
    }

    fn add_page(&mut self, file: Relation, page: Page<'_>) -> Result<()> {
        page.rows().try_for_each(|(_, row)| self.add(file, row.tuple(), row.xmin(), Lsn(0)))
    }

    /// Reassembles the value that a TOAST pointer referred to at `lsn`. Each chunk comes from the
    /// first of `files` that has it. `None` if a chunk is missing, or if a reused `chunk_id` leaves
    /// two candidates that can't be told apart.
    fn join(
        &mut self,
        files: &[Relation],
        pointer: ToastPointer,
        lsn: Lsn,
    ) -> Result<Option<Vec<u8>>> {
        let (mut value, mut number) = (Vec::new(), 0);
        while value.len() < pointer.stored_len {
            let mut found = Vec::new();
            for &file in files {
                if found.is_empty() {
                    found = self.find((file, pointer.id, number))?;
                }
            }
            found.retain(|(chunk, _)| chunk.since <= lsn && chunk.len > 0);
            found.sort_by_key(|(chunk, _)| chunk.since);
            match found[..] {
                [.., (other, _), (last, _)] if other.since == last.since => return Ok(None),
                [.., (last, start)] => {
                    self.tape.read(start..start + u64::from(last.len), &mut value)?
                }
                [] => return Ok(None),
            }
            number += 1;
        }
        Ok((value.len() == pointer.stored_len).then_some(value))
    }
}

#[derive(Default)]
struct Loaded {
    /// `None` until the WAL has been read.
    chunks: Option<Chunks>,
    /// The pages that the WAL initializes, or has an FPI of, after the backup's redo point. The backup's
    /// copies of these pages may be torn, and are not used.
    replaced: HashSet<PageId>,
    from_base: HashSet<Relation>,
    damage: Vec<Error>,
    failure: Option<Error>,
}

/// Fetches the TOAST values of some tables, from the WAL and then from a backup or data directory.
pub(super) struct Toast<'a> {
    wal: &'a WalSet,
    scan: Scan<'a>,
    base: Option<&'a Base>,
    definitions: &'a Definitions,
    /// The TOAST files that values may be fetched from, with tablespace 0 for a database's default.
    files: HashSet<Relation>,
    loaded: Mutex<Loaded>,
}

impl<'a> Toast<'a> {
    pub(super) fn new(
        (wal, scan): (&'a WalSet, Scan<'a>),
        span: Range<Lsn>,
        base: Option<&'a Base>,
        definitions: &'a Definitions,
        files: impl Iterator<Item = Relation>,
    ) -> Self {
        let files = files
            .flat_map(|file| definitions.directories.origins(file))
            .map(|(file, _)| file)
            .collect();
        Self {
            wal,
            scan: scan.range(span).keep_going(false),
            base,
            definitions,
            files,
            loaded: Mutex::default(),
        }
    }

    fn normalized(&self, relation: Relation) -> Option<Relation> {
        Some(self.definitions.directories.normalized(relation))
            .filter(|file| self.files.contains(file))
    }

    fn read_wal(&self, replaced: &mut HashSet<PageId>) -> Result<Chunks> {
        let mut chunks = Chunks { tape: Tape::new(BUFFER_MEMORY_BYTES), buckets: vec![0; BUCKETS] };
        let mut bytes = [0; PAGE_BYTES];
        let file_of = |record: &Record<'_>| self.normalized(heap_file_of(record)?);
        self.scan.in_order(self.wal, &|record| file_of(record).is_some(), &mut |record| {
            let Some(file) = file_of(record) else { return Ok(ControlFlow::Continue(())) };
            let insert = if let Some(Heap::Insert(insert)) = Heap::parse(record)? {
                Some(insert)
            } else {
                None
            };
            if let Some(tuple) = insert.and_then(|it| it.tuple()) {
                chunks.add(file, tuple, record.header_xid(), record.lsn())?;
            }
            for block in record.blocks().filter(|block| block.fork() == Fork::MAIN) {
                let image = block.image().filter(|image| image.is_applied());
                if (image.is_some() || block.will_init())
                    && self.base.is_some_and(|base| base.origin.redo <= record.lsn())
                {
                    replaced.insert(PageId { file, number: block.number() });
                }
                let Some(image) = image else { continue };
                image.restore(&mut bytes)?;
                let Some(page) = Page::parse(&bytes) else { continue };
                if let Some(row) = insert.and_then(|it| page.row(it.offset())) {
                    chunks.add(file, row.tuple(), row.xmin(), record.lsn())?;
                }
                chunks.add_page(file, page)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(chunks)
    }

    fn find(
        &self,
        loaded: &mut Loaded,
        file: Relation,
        pointer: ToastPointer,
        lsn: Lsn,
    ) -> Result<Option<Vec<u8>>> {
        let Loaded { chunks, replaced, from_base, damage, .. } = loaded;
        let chunks = match chunks {
            Some(chunks) => chunks,
            none => none.insert(self.read_wal(replaced)?),
        };
        let files =
            Vec::from_iter(self.definitions.directories.origins(file).map(|(file, _)| file));
        let value = chunks.join(&files, pointer, lsn)?;
        let Some(base) = self.base.filter(|_| value.is_none() && !from_base.contains(&file)) else {
            return Ok(value);
        };
        // Each read of a tar archive goes through all of it, so one read takes every file.
        let wanted =
            if base.is_sequential() { self.files.clone() } else { files.iter().copied().collect() };
        let is_new = |relation| {
            self.normalized(relation)
                .filter(|file| wanted.contains(file) && !from_base.contains(file))
        };
        base.read_pages(&is_new, &mut |stored| match stored.checked() {
            _ if replaced.contains(&stored.id) => Ok(()),
            Ok(page) => page
                .filter(|(_, page)| page.lsn() <= base.last_lsn)
                .map_or(Ok(()), |(_, page)| chunks.add_page(stored.id.file, page)),
            Err(error) => {
                damage.extend(damage.is_empty().then_some(error));
                Ok(())
            }
        })?;
        from_base.extend(wanted);
        chunks.join(&files, pointer, lsn)
    }

    /// The stored bytes of a value, as of a row's LSN. `None` if any chunk is missing, or after a
    /// failure that [`check`](Self::check) will return.
    pub(super) fn fetch(&self, file: Relation, pointer: ToastPointer, lsn: Lsn) -> Option<Vec<u8>> {
        let mut loaded = lock(&self.loaded);
        if loaded.failure.is_some() {
            return None;
        }
        self.find(&mut loaded, file, pointer, lsn).unwrap_or_else(|error| {
            loaded.failure = Some(error);
            None
        })
    }

    /// Returns the error that `fetch` met in reading the WAL, the backup or the temporary file, if
    /// any.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        lock(&self.loaded).failure.clone().map_or(Ok(()), Err)
    }

    /// The error for the first damaged TOAST page that was met in the backup or data directory.
    pub(super) fn damage(&self) -> Option<Error> {
        lock(&self.loaded).damage.first().cloned()
    }
}
