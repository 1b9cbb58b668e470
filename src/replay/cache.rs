//! Simulates shared buffers during redo.
//!
//! Like the server, it evicts by clock sweep with usage counts up to 5. Every page that redo
//! touches is taken to become dirty, and nothing writes pages in the background.

use foldhash::HashMap;

use super::work::{Cost, Work};
use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::page::PAGE;
use crate::format::record::Record;
use crate::read::deferred::{Deferred, Sequential};
use crate::read::fold::Fold;
use crate::rmgr::storage::{Storage, Truncate};
use crate::txn;
use crate::types::{Fork, Relation};

const MOST_USES: u8 = 5;
/// The minimum of `shared_buffers`, in buffers.
const FEWEST_BUFFERS: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Page {
    relation: Relation,
    fork: Fork,
    number: u32,
}

#[derive(Clone, Debug)]
enum BufferEvent {
    Use { page: Page, needs_contents: bool, times: u8 },
    Drop { relations: Box<[Relation]>, may_look_up: bool },
    Truncate { relation: Relation, pages_left: u32, may_look_up: bool },
}

/// The simulated reads, writes and cached pages of one relfilenode.
#[derive(Clone, Copy, Debug, Default)]
struct FileUsage {
    reads: u64,
    writes: u64,
    cached: u64,
    /// The relation's length in pages, as far as redo has seen.
    pages: u64,
    is_dropped: bool,
}

#[derive(Clone, Copy, Debug)]
struct Buffer {
    page: Page,
    file: usize,
    uses: u8,
}

#[derive(Clone, Debug, Default)]
struct Pool {
    capacity: usize,
    /// Grows as pages are touched, so a large `shared_buffers` costs no memory by itself.
    buffers: Vec<Buffer>,
    by_page: HashMap<Page, usize>,
    hand: usize,
    files: Vec<FileUsage>,
    by_relation: HashMap<Relation, usize>,
    /// How many times all buffers were scanned for a dropped or truncated relation's pages.
    scans: u64,
}

impl Sequential for Pool {
    type Event = BufferEvent;

    fn handle(&mut self, event: BufferEvent) {
        match event {
            BufferEvent::Use { page, needs_contents, times } => match self.by_page.get(&page) {
                Some(&index) => {
                    self.buffers[index].uses = (self.buffers[index].uses + times).min(MOST_USES)
                }
                None => self.load(page, needs_contents, times),
            },
            BufferEvent::Drop { relations, may_look_up } => {
                // The server can look up a dropped relation's buffers one by one only if it has the
                // relation's size cached, which needs redo to have touched it. `pages` is `None`
                // otherwise, and all buffers are scanned.
                let mut pages = Some(0).filter(|_| may_look_up);
                for relation in &relations {
                    let len = self.by_relation.get(relation).map(|&file| {
                        self.files[file].is_dropped = true;
                        std::mem::take(&mut self.files[file].pages)
                    });
                    pages = pages.zip(len).map(|(sum, len)| sum + len);
                }
                self.forget(pages);
            }
            BufferEvent::Truncate { relation, pages_left, may_look_up } => {
                let mut cut = 0;
                if let Some(&file) = self.by_relation.get(&relation) {
                    cut = self.files[file].pages.saturating_sub(pages_left.into());
                    self.files[file].pages -= cut;
                }
                self.forget(may_look_up.then_some(cut));
            }
        }
    }
}

impl Pool {
    /// Counts the scan of all shared buffers that dropping or truncating a relation needs. There is
    /// no scan if `pages`, the number of pages removed, is known and below
    /// `BUF_DROP_FULL_SCAN_THRESHOLD`, because the server then looks up each page.
    fn forget(&mut self, pages: Option<u64>) {
        self.scans += u64::from(pages.is_none_or(|pages| pages >= self.capacity as u64 / 32));
    }

    fn load(&mut self, page: Page, needs_contents: bool, uses: u8) {
        let file = *self.by_relation.entry(page.relation).or_insert_with(|| {
            self.files.push(FileUsage::default());
            self.files.len() - 1
        });
        let stats = &mut self.files[file];
        stats.pages = stats.pages.max(u64::from(page.number) + 1);
        (stats.reads, stats.cached, stats.is_dropped) =
            (stats.reads + u64::from(needs_contents), stats.cached + 1, false);
        if self.buffers.len() < self.capacity {
            self.by_page.insert(page, self.buffers.len());
            return self.buffers.push(Buffer { page, file, uses });
        }
        while self.buffers[self.hand].uses > 0 {
            self.buffers[self.hand].uses -= 1;
            self.hand = (self.hand + 1) % self.capacity;
        }
        let victim = std::mem::replace(&mut self.buffers[self.hand], Buffer { page, file, uses });
        let stats = &mut self.files[victim.file];
        (stats.writes, stats.cached) =
            (stats.writes + u64::from(!stats.is_dropped), stats.cached - 1);
        self.by_page.remove(&victim.page);
        self.by_page.insert(page, self.hand);
        self.hand = (self.hand + 1) % self.capacity;
    }
}

/// A [`Fold`] that counts the reads and writes of replay with a given `shared_buffers`.
///
/// ```
/// use walstat::replay::{BufferCache, Cost};
/// use walstat::{Scan, Stats, WalSet};
///
/// let mut folds = (Stats::new(), BufferCache::new(128 << 10));
/// Scan::new().run(&WalSet::open("testdata/single-insert")?, &mut folds)?;
/// let work = folds.1.apply(folds.0.work());
/// assert_eq!(work[Cost::Write] + work[Cost::DirtyPage], work[Cost::NewPage]);
/// # Ok::<(), walstat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct BufferCache {
    pool: Deferred<Pool>,
}

impl BufferCache {
    /// An empty cache of this many bytes.
    pub fn new(shared_buffers: u64) -> Self {
        let capacity =
            usize::try_from((shared_buffers / PAGE).max(FEWEST_BUFFERS)).unwrap_or(usize::MAX);
        Self { pool: Deferred::new(Pool { capacity, ..Pool::default() }) }
    }

    /// Adjusts `work`, which was counted for the scanned records as if every page stayed cached,
    /// for this cache's size: sets its page reads, page writes, buffer scans and dirty pages.
    pub fn apply(&self, mut work: Work) -> Work {
        let Some(pool) = self.pool.state() else { return work };
        work[Cost::BufferScan] = pool.scans.saturating_mul(pool.capacity as u64);
        with_files(work, &pool.files)
    }

    /// Like [`apply`](Self::apply), for the `work` of one relfilenode's records. Buffer scans are
    /// not attributed to a relfilenode.
    pub fn apply_to(&self, relation: Relation, work: Work) -> Work {
        let file =
            self.pool.state().and_then(|pool| Some(pool.files[*pool.by_relation.get(&relation)?]));
        with_files(work, file.as_slice())
    }

    #[inline]
    fn emit(&mut self, event: BufferEvent) {
        match (self.pool.last_noted(), event) {
            (Some(BufferEvent::Use { page: last, times, .. }), BufferEvent::Use { page, .. })
                if *last == page =>
            {
                *times = (*times + 1).min(MOST_USES);
            }
            (_, event) => self.pool.emit(event),
        }
    }
}

fn with_files(mut work: Work, files: &[FileUsage]) -> Work {
    work[Cost::Read] = files.iter().map(|file| file.reads).sum();
    work[Cost::Write] = files.iter().map(|file| file.writes).sum();
    work[Cost::DirtyPage] =
        files.iter().filter(|file| !file.is_dropped).map(|file| file.cached).sum();
    work
}

impl Fold for BufferCache {
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        for block in record.blocks() {
            let page =
                Page { relation: block.relation(), fork: block.fork(), number: block.number() };
            let is_replaced =
                block.will_init() || block.image().is_some_and(|image| image.is_applied());
            self.emit(BufferEvent::Use { page, needs_contents: !is_replaced, times: 1 });
        }
        let may_look_up = record.dialect().looks_up_dropped_buffers;
        if record.kind() == Kind::StorageTruncate
            && let Some(Storage::Truncate(Truncate { relation, pages_left, .. })) =
                Storage::parse(record)?
        {
            self.emit(BufferEvent::Truncate { relation, pages_left, may_look_up });
        }
        let relations = txn::dropped_files(record)?;
        if !relations.is_empty() {
            self.emit(BufferEvent::Drop { relations: relations.into(), may_look_up });
        }
        Ok(())
    }

    fn fork(&self) -> Self {
        Self { pool: Deferred::fork() }
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.pool.append(later.pool)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Oid;

    #[test]
    fn a_reused_relfilenode_does_not_keep_the_length_of_the_dropped_one() {
        let [untouched, relation] = [1, 2].map(|filenode| Relation {
            tablespace: Oid(1663),
            database: Oid(5),
            filenode: Oid(filenode),
        });
        let write = |number| {
            let page = Page { relation, fork: Fork::MAIN, number };
            BufferEvent::Use { page, needs_contents: false, times: 1 }
        };
        let drop =
            |all: &[Relation]| BufferEvent::Drop { relations: all.into(), may_look_up: true };
        let mut pool = Pool { capacity: 320, ..Pool::default() };
        for event in [write(100), drop(&[untouched, relation]), write(0), drop(&[relation])] {
            pool.handle(event);
        }
        assert_eq!(pool.scans, 1);
    }
}
