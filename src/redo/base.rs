//! The base backup or data directory that a replay takes pages and transaction outcomes from.

use std::cell::Cell;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use byteorder::{ByteOrder, LE};
use foldhash::HashSet;

use super::frames::{Frames, PageBytes};
use super::page::{PageId, is_heap_page};
use crate::backup::{DataFiles, Piece, RecoveryOrigin};
use crate::catalog::branch::lacks_checkpoint;
use crate::error::{Error, ErrorKind, Result};
use crate::format::version::Dialect;
use crate::limits::{BUFFER_MEMORY_BYTES, LABEL_BYTES};
use crate::pgdata::control::ControlFile;
use crate::pgdata::data_file::{DataFile, PAGE_BYTES, PAGES_IN_SEGMENT, Slru};
use crate::pgdata::label::BackupLabel;
use crate::rmgr::heap::Page;
use crate::rmgr::heap::checksum::passes_checksum;
use crate::rmgr::relmap::RelMap;
use crate::source::set::WalSet;
use crate::sync::lock;
use crate::types::{Lsn, Oid, Relation, Xid};

/// `SLRU_PAGES_PER_SEGMENT`
const PAGES_IN_SLRU_SEGMENT: u64 = 32;
/// A page of `pg_multixact/members` has 409 groups, each of four flag bytes and four xids.
const MEMBERS_IN_PAGE: u64 = 409 * 4;
/// `MultiXactStatusNoKeyUpdate`. A multixact member with this status or a higher one has updated or
/// deleted the tuple. A member with a lower status has only locked it.
pub(super) const FIRST_UPDATE_STATUS: u32 = 4;
/// A bound on the search through a multixact's members, just above `MAX_BACKENDS`.
const MOST_MEMBERS: u64 = 1 << 18;

/// A cache of `pg_xact` and `pg_multixact`. `pages` is keyed by SLRU page number. `tried` has the
/// segment numbers already looked for, so that a missing segment is looked for only once.
struct Logs {
    pages: Frames<(Slru, u64)>,
    tried: HashSet<(Slru, u64)>,
}

impl Logs {
    fn take(&mut self, slru: Slru, segment: u64, input: &mut dyn Read) -> Result<()> {
        self.tried.insert((slru, segment));
        let mut bytes = Vec::new();
        input.take(PAGES_IN_SLRU_SEGMENT * PAGE_BYTES as u64).read_to_end(&mut bytes)?;
        for (index, page) in (0..).zip(bytes.chunks_exact(PAGE_BYTES)) {
            self.pages
                .replace((slru, segment.wrapping_mul(PAGES_IN_SLRU_SEGMENT).wrapping_add(index)))?
                .copy_from_slice(page);
        }
        Ok(())
    }
}

/// A base backup or a data directory of the WAL's cluster. Both are called a "base" here.
pub(crate) struct Base {
    files: DataFiles,
    pub(crate) path: PathBuf,
    dialect: &'static Dialect,
    pub(crate) control: ControlFile,
    pub(crate) origin: RecoveryOrigin,
    /// The LSN at which the WAL's timeline history switches away from this backup's timeline. A
    /// page in the backup with a later LSN may be from another branch, and is not used.
    pub(crate) last_lsn: Lsn,
    /// Whether no server has written to the files since they were copied or the server was stopped.
    pub(crate) is_at_rest: bool,
    /// The OID and relfilenode of each mapped catalog, from the `pg_filenode.map` files.
    pub(crate) mappings: Vec<(Oid, Relation)>,
    logs: Mutex<Logs>,
}

/// A page as it is stored, which may be torn or damaged.
pub(crate) struct StoredPage<'a> {
    pub(crate) id: PageId,
    bytes: &'a [u8],
    label: &'a Path,
    has_checksum: bool,
}

impl<'a> StoredPage<'a> {
    /// Verifies the page's header, and its checksum if the cluster has checksums. `None` if the
    /// page is all zeros, as it is when a file has just been extended.
    pub(crate) fn checked(&self) -> Result<Option<(&'a PageBytes, Page<'a>)>> {
        let bytes = self.bytes.first_chunk();
        let why = match bytes
            .filter(|bytes| is_heap_page(bytes))
            .and_then(|bytes| Some((bytes, Page::parse(bytes)?)))
        {
            Some((bytes, _)) if self.has_checksum && !passes_checksum(bytes, self.id.number) => {
                "fails its checksum"
            }
            Some(page) => return Ok(Some(page)),
            None if self.bytes.iter().all(|&byte| byte == 0) => return Ok(None),
            None if bytes.is_none() => "is cut short",
            None => "has a damaged header",
        };
        Err(Error::new(ErrorKind::BadBackup, format_args!("block {} {why}", self.id.number))
            .in_file(self.label))
    }
}

impl Base {
    /// Reads `pg_control`, `backup_label` and the `pg_filenode.map` files. Fails unless they are of
    /// the same cluster and timeline history as `wal`.
    pub(crate) fn open(files: DataFiles, path: &Path, wal: &WalSet) -> Result<Self> {
        let (dialect, mut control, mut label, mut mappings) =
            (wal.format.dialect, None, None, Vec::new());
        let mut logs = Logs { pages: Frames::new(BUFFER_MEMORY_BYTES), tried: HashSet::default() };
        let wants = |file| match file {
            DataFile::Control | DataFile::Label | DataFile::Map { .. } => true,
            // Read `pg_xact` now if it is in a tar archive, to save another pass over the archive.
            DataFile::Slru(slru, _) => slru == Slru::Xact && files.is_sequential(),
            _ => false,
        };
        let failures = files.read(
            dialect.catalog_version,
            &wants,
            &mut |Piece { file, label: path, mut input, .. }| {
                if let DataFile::Slru(slru, segment) = file {
                    return logs.take(slru, segment, &mut input);
                }
                let mut bytes = Vec::new();
                input.take(LABEL_BYTES + 1).read_to_end(&mut bytes)?;
                match file {
                    DataFile::Control => control = Some(ControlFile::parse(&bytes, &path.into())?),
                    DataFile::Map { tablespace, database } => {
                        let damaged =
                            || Error::new(ErrorKind::BadCatalog, "the relation map is damaged");
                        mappings.extend(
                            RelMap::of_file(database, tablespace, &bytes)
                                .ok_or_else(damaged)?
                                .mappings(),
                        )
                    }
                    _ => label = Some(BackupLabel::parse(&bytes, &path.into())?),
                }
                Ok(())
            },
        );
        failures.into_iter().next().map_or(Ok(()), Err)?;
        let refusal = |kind, why: &str| Error::new(kind, why).in_file(path);
        let control = control
            .ok_or_else(|| refusal(ErrorKind::BadCatalog, "there is no global/pg_control in it"))?;
        control.flaw.clone().map_or(Ok(()), Err)?;
        if !control.is_of(&wal.format) {
            return Err(refusal(
                ErrorKind::ForeignCluster,
                "this is of another cluster than the WAL",
            ));
        }
        let origin = match &label {
            Some(label) => RecoveryOrigin::of_label(label, Some(&control)),
            None => RecoveryOrigin::of_control(&control),
        };
        let is_on_this_history = wal.history.contains(origin.timeline)
            && wal.history.span(origin.timeline).end >= origin.redo.0;
        if !is_on_this_history || lacks_checkpoint(wal, &control) {
            return Err(refusal(
                ErrorKind::ForeignCluster,
                "this is not known to be on the same branch of the timeline history as the WAL",
            ));
        }
        let last_lsn = Lsn(wal.history.span(origin.timeline).end).max(
            if wal.history.contains(origin.newest_timeline) {
                Lsn(wal.history.span(origin.newest_timeline).end)
            } else {
                Lsn(0)
            },
        );
        let is_at_rest = label.is_some() || control.is_shut_down();
        Ok(Self {
            files,
            path: path.to_owned(),
            dialect,
            control,
            origin,
            last_lsn,
            is_at_rest,
            mappings,
            logs: Mutex::new(logs),
        })
    }

    /// Whether the backup is in tar archives, so that reading any file means scanning a whole
    /// archive.
    pub(crate) fn is_sequential(&self) -> bool {
        self.files.is_sequential()
    }

    /// Calls `visit` with each page of the wanted relation files. `key` returns `None` for a file
    /// that is not wanted, and otherwise the `Relation` to put in its pages' ids. Returns those
    /// `Relation`s for the wanted files that exist.
    pub(crate) fn read_pages(
        &self,
        key: &dyn Fn(Relation) -> Option<Relation>,
        visit: &mut dyn FnMut(StoredPage<'_>) -> Result<()>,
    ) -> Result<HashSet<Relation>> {
        let (mut found, mut bytes, has_failed) =
            (HashSet::default(), Vec::with_capacity(PAGE_BYTES), Cell::new(false));
        // An error of `visit` is not about the file that was being read, so it is kept apart.
        let mut failure = None;
        let wants = |file| matches!(file, DataFile::Relation { file, .. } if !has_failed.get() && key(file).is_some());
        let failures = self.files.read(self.dialect.catalog_version, &wants, &mut |mut piece| {
            let DataFile::Relation { file, segment } = piece.file else { return Ok(()) };
            let Some(file) = key(file) else { return Ok(()) };
            found.insert(file);
            for page in piece.first_page..PAGES_IN_SEGMENT {
                bytes.clear();
                if has_failed.get()
                    || piece.input.by_ref().take(PAGE_BYTES as u64).read_to_end(&mut bytes)? == 0
                {
                    break;
                }
                let id = PageId {
                    file,
                    number: segment.saturating_mul(PAGES_IN_SEGMENT).saturating_add(page),
                };
                failure = visit(StoredPage {
                    id,
                    bytes: &bytes,
                    label: piece.label,
                    has_checksum: self.control.has_checksums,
                })
                .err();
                has_failed.set(failure.is_some());
            }
            Ok(())
        });
        failure.or(failures.into_iter().next()).map_or(Ok(found), Err)
    }

    /// Applies `read` to a page of `pg_xact` or `pg_multixact`, loading its segment if need be.
    /// `None` if the backup has no such page.
    fn in_log<T>(
        &self,
        slru: Slru,
        page: u64,
        read: impl FnOnce(&PageBytes) -> T,
    ) -> Result<Option<T>> {
        let mut logs = lock(&self.logs);
        let segment = page / PAGES_IN_SLRU_SEGMENT;
        if !logs.pages.contains((slru, page)) && logs.tried.insert((slru, segment)) {
            let wants = |file| matches!(file, DataFile::Slru(it, number) if it == slru && (number == segment || self.files.is_sequential()));
            let failures =
                self.files.read(self.dialect.catalog_version, &wants, &mut |mut piece| match piece
                    .file
                {
                    DataFile::Slru(slru, segment) => logs.take(slru, segment, &mut piece.input),
                    _ => Ok(()),
                });
            failures.into_iter().next().map_or(Ok(()), Err)?;
        }
        Ok(logs.pages.get((slru, page))?.map(read))
    }

    /// Whether `pg_xact` has a transaction as committed. `None` if it does not cover the xid.
    pub(super) fn has_committed(&self, Xid(xid): Xid) -> Result<Option<bool>> {
        const TRANSACTION_STATUS_COMMITTED: u8 = 1;
        let (page, index) = (xid as usize / (4 * PAGE_BYTES), xid as usize % (4 * PAGE_BYTES));
        self.in_log(Slru::Xact, page as u64, |page| {
            page[index / 4] >> (index % 4 * 2) & 3 == TRANSACTION_STATUS_COMMITTED
        })
    }

    /// The xid of the updating (or deleting) member of a multixact that is known to have one.
    /// `None` if the backup's `pg_multixact` does not cover it. The search stops at the first
    /// updater, so it does not need the next multixact's offset, which a backup may lack.
    pub(super) fn updater_in(&self, multixact: u32) -> Result<Option<Xid>> {
        let width = if self.dialect.has_wide_multixact_offsets { 8 } else { 4 };
        let page = multixact as usize / (PAGE_BYTES / width);
        let index = multixact as usize % (PAGE_BYTES / width);
        let start = self.in_log(Slru::MultiXactOffsets, page as u64, |page| {
            LE::read_uint(&page[index * width..], width)
        })?;
        let Some(start) = start.filter(|&start| start != 0) else { return Ok(None) };
        for offset in
            (0..MOST_MEMBERS).map(|step| start.wrapping_add(step) & (u64::MAX >> (64 - 8 * width)))
        {
            let group = (offset % MEMBERS_IN_PAGE) as usize / 4 * 20;
            let place = offset as usize % 4;
            let read = |page: &PageBytes| {
                (u32::from(page[group + place]), Xid(LE::read_u32(&page[group + 4 + 4 * place..])))
            };
            match self.in_log(Slru::MultiXactMembers, offset / MEMBERS_IN_PAGE, read)? {
                Some((FIRST_UPDATE_STATUS.., xid)) => return Ok(Some(xid)),
                Some(_) => {}
                None => break,
            }
        }
        Ok(None)
    }
}

/// Heap pages copied out of a base backup or data directory, so that they can be read in any order.
pub(crate) struct BasePages {
    frames: Frames<PageId>,
    /// The pages that were left out because they are torn or damaged.
    pub(crate) damaged: Vec<(PageId, Error)>,
    loaded: HashSet<Relation>,
}

impl Default for BasePages {
    fn default() -> Self {
        Self {
            frames: Frames::new(BUFFER_MEMORY_BYTES),
            damaged: Vec::new(),
            loaded: HashSet::default(),
        }
    }
}

impl BasePages {
    /// Copies the pages of the files for which `key` returns `Some`, unless they are loaded
    /// already. The pages are stored under the `Relation` that `key` returns.
    pub(crate) fn load(
        &mut self,
        base: &Base,
        key: &dyn Fn(Relation) -> Option<Relation>,
    ) -> Result<()> {
        let is_new = |relation| key(relation).filter(|file| !self.loaded.contains(file));
        let found = base.read_pages(&is_new, &mut |stored| {
            match stored.checked() {
                Ok(Some((bytes, page))) if page.lsn() <= base.last_lsn => {
                    *self.frames.replace(stored.id)? = *bytes
                }
                Ok(_) => {}
                Err(error) => self.damaged.push((stored.id, error)),
            }
            Ok(())
        })?;
        self.loaded.extend(found);
        Ok(())
    }

    /// Copies the backup's version of a page into `out`, so that the record at `lsn` can be
    /// replayed on it. The page's file is loaded on first use. Returns false if the backup does not
    /// have the page as it was before that record. The replay must have started at or before the
    /// backup's redo point.
    pub(crate) fn fetch(
        &mut self,
        base: &Base,
        key: &dyn Fn(Relation) -> Option<Relation>,
        (id, lsn): (PageId, Lsn),
        out: &mut PageBytes,
    ) -> Result<bool> {
        if lsn < base.origin.redo {
            return Ok(false);
        } else if !self.loaded.contains(&id.file) {
            self.load(base, &|relation| key(relation).filter(|&file| file == id.file))?;
            self.loaded.insert(id.file);
        }
        let earlier =
            self.get(id)?.filter(|bytes| Page::parse(bytes).is_some_and(|page| page.lsn() <= lsn));
        Ok(earlier.map(|page| *out = *page).is_some())
    }

    pub(crate) fn get(&mut self, id: PageId) -> Result<Option<&PageBytes>> {
        self.frames.get(id)
    }

    pub(crate) fn ids(&self) -> Vec<PageId> {
        self.frames.keys().collect()
    }
}
