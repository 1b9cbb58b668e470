//! Simulates the memory of logical decoding.

mod buffer;
mod change;
mod summary;

use std::collections::BTreeMap;
use std::ops::Range;

use buffer::Buffer;
use change::{Changes, Role, changes_in};
use foldhash::HashSet;
pub use summary::{Culprit, Evicted, Evictions, Simulation, Slot};

use crate::error::{Error, ErrorKind, Result};
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::read::deferred::{Deferred, Sequential};
use crate::read::fold::Fold;
use crate::txn::{self, Ending, Fate, OpenTransactions, Step};
use crate::types::{Lsn, Oid, Xid};

/// What a record means to the reorder buffers. Events are applied in WAL order.
#[derive(Clone, Debug)]
enum DecodingEvent {
    Changes(Changes),
    /// A commit, an abort or a list of running transactions. A commit or an abort comes with its
    /// database's OID, if the record names one.
    Transaction(Box<(Step, Option<Oid>)>),
    /// A subtransaction belongs to this top-level transaction.
    Link {
        subxid: Xid,
        top: Xid,
    },
}

/// The simulated replication slot of one database.
#[derive(Clone, Debug, Default)]
struct Database {
    change_bytes: u64,
    /// One reorder buffer for each `logical_decoding_work_mem`, and a last one with no limit.
    buffers: Vec<Buffer>,
}

impl Database {
    fn into_slot(mut self, database: Oid) -> Slot {
        Slot {
            database,
            change_bytes: self.change_bytes,
            peak_bytes: self.buffers.pop().map_or(0, |unlimited| unlimited.peak),
            simulations: self.buffers.into_iter().map(Buffer::into_simulation).collect(),
        }
    }
}

/// Simulates a slot in every database, because the busiest database is known only after the scan.
#[derive(Clone, Debug, Default)]
struct SlotSimulator {
    /// The slot of any database that has had no changes yet. It is cloned at a database's first
    /// change.
    idle: Database,
    databases: BTreeMap<Oid, Database>,
    open: OpenTransactions<()>,
    /// The top-level xids with `NEW_CID` or invalidation changes, which every slot queues whatever
    /// its database.
    everywhere: HashSet<Xid>,
}

impl Sequential for SlotSimulator {
    type Event = DecodingEvent;

    #[inline]
    fn handle(&mut self, event: DecodingEvent) {
        match event {
            DecodingEvent::Changes(changes) => {
                let top = self.open.top_of(changes.xid);
                let add = |buffer: &mut Buffer| buffer.add(top, &changes);
                if changes.database != Oid(0) {
                    let database =
                        self.databases.entry(changes.database).or_insert_with(|| self.idle.clone());
                    database.change_bytes += u64::from(changes.size) * u64::from(changes.count);
                    if changes.role != Role::Internal {
                        database.buffers.iter_mut().for_each(add);
                    }
                }
                if changes.role == Role::Internal {
                    self.everywhere.insert(top);
                    self.buffers(None).for_each(add);
                }
                if changes.then_commits {
                    self.forget(top);
                }
            }
            DecodingEvent::Link { subxid, top } => self.link(subxid, top),
            DecodingEvent::Transaction(step) => match *step {
                (Step::End(ending), database) => self.end(&ending, database),
                (Step::Running(running), _) => {
                    let in_buffers = self.buffers(None).map(|buffer| buffer.open()).sum();
                    if self.open.sweep(&running, in_buffers).is_some() {
                        self.buffers(None)
                            .for_each(|it| it.discard_all(|top| running.is_after(top)));
                        self.everywhere.retain(|top| !running.is_after(*top));
                    }
                }
            },
        }
    }
}

impl SlotSimulator {
    /// Records that `subxid` belongs to `top`, and moves under `top` any changes that the subxid
    /// queued while it still looked like a top-level transaction.
    fn link(&mut self, subxid: Xid, top: Xid) {
        if self.open.link(subxid, top) {
            self.buffers(None).for_each(|buffer| buffer.adopt(subxid, top));
            if self.everywhere.remove(&subxid) {
                self.everywhere.insert(top);
            }
        }
    }

    fn end(&mut self, ending: &Ending, database: Option<Oid>) {
        match ending.fate {
            Fate::Committed => {
                ending.subxids.iter().for_each(|&subxid| self.link(subxid, ending.xid));
                self.buffers(database).for_each(|buffer| buffer.commit(ending.xid));
                self.forget(ending.xid);
            }
            Fate::Aborted => {
                for &xid in ending.subxids.iter().chain([&ending.xid]) {
                    let top = self.open.top_of(xid);
                    let database = database.filter(|_| !self.everywhere.contains(&top));
                    self.buffers(database).for_each(|buffer| buffer.discard(xid, top));
                    self.everywhere.remove(&xid);
                }
            }
            // A slot without two-phase decoding holds a prepared transaction's changes until
            // `COMMIT PREPARED` or `ROLLBACK PREPARED`.
            Fate::Prepared | Fate::Open => return,
        }
        self.open.end(ending);
    }

    /// When `top` commits, frees the `NEW_CID` and invalidation changes that other databases' slots
    /// queued for it.
    #[inline]
    fn forget(&mut self, top: Xid) {
        if !self.everywhere.is_empty() && self.everywhere.remove(&top) {
            self.buffers(None).for_each(|buffer| buffer.discard(top, top));
        }
    }

    fn buffers(&mut self, database: Option<Oid>) -> impl Iterator<Item = &mut Buffer> {
        let range = database.map_or(Oid(0)..=Oid(u32::MAX), |database| database..=database);
        let idle = Some(&mut self.idle).filter(|_| database.is_none());
        self.databases.range_mut(range).map(|(_, it)| it).chain(idle).flat_map(|it| &mut it.buffers)
    }
}

/// A [`Fold`] that predicts what logical decoding would spill to disk or stream.
///
/// The WAL must be from `wal_level = logical`. The server may discard a transaction early once
/// it sees that the transaction has aborted; the simulation keeps it until its abort record.
///
/// ```
/// use walstat::decoding::Decoding;
/// use walstat::{Scan, WalSet};
///
/// let mut decoding = Decoding::new([64 << 10, 64 << 20]);
/// Scan::new().run(&WalSet::open("testdata/pg18")?, &mut decoding)?;
/// let busiest = &decoding.slots()[0];
/// let spilled: Vec<_> = busiest.simulations().iter().map(|at| at.spills().bytes() > 0).collect();
/// assert_eq!(spilled, [true, false]);
/// # Ok::<(), walstat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Decoding {
    slots: Deferred<SlotSimulator>,
    streaming: bool,
    is_logical: bool,
    /// Whether records that the scan's filter rejects are still queued. A `Query` sets this,
    /// because a real slot queues the changes of every table, whichever tables the user asked
    /// about.
    pub(crate) queues_every_table: bool,
}

impl Decoding {
    /// Simulates each of these values of `logical_decoding_work_mem`, given in bytes, with
    /// streaming off.
    pub fn new(work_mems: impl IntoIterator<Item = u64>) -> Self {
        let limits =
            work_mems.into_iter().map(|limit| limit.max(Slot::LEAST_WORK_MEM)).chain([u64::MAX]);
        let idle = Database { change_bytes: 0, buffers: limits.map(Buffer::new).collect() };
        let slots = Deferred::new(SlotSimulator { idle, ..SlotSimulator::default() });
        Self { slots, streaming: false, is_logical: false, queues_every_table: false }
    }

    /// Sets whether transactions are streamed to the subscriber before they commit. Call this
    /// before the scan. With streaming on, a scan of PostgreSQL 13's WAL fails.
    #[must_use]
    pub fn streaming(mut self, streaming: bool) -> Self {
        let buffers = self.slots.state_mut().into_iter().flat_map(|slots| &mut slots.idle.buffers);
        buffers.for_each(|buffer| buffer.streaming = streaming);
        Self { streaming, ..self }
    }

    /// Whether any record showed that `wal_level` was `logical`. If none did, there are no slots.
    pub fn is_logical(&self) -> bool {
        self.is_logical
    }

    /// The result for each database that had changes, busiest first.
    pub fn slots(&self) -> Vec<Slot> {
        let simulator = self.slots.state().filter(|_| self.is_logical);
        let databases = simulator.into_iter().flat_map(|slots| slots.databases.clone());
        let mut slots: Vec<_> = databases.map(|(oid, database)| database.into_slot(oid)).collect();
        slots.sort_by_key(|slot| std::cmp::Reverse(slot.change_bytes));
        slots
    }

    /// The result for one database, or `None` if the WAL is not from `wal_level = logical`. Even if
    /// that database has no changes, its slot uses memory, because it queues the `NEW_CID` and
    /// invalidation changes of other databases' DDL.
    pub fn slot_in(&self, database: Oid) -> Option<Slot> {
        let slots = self.slots.state().filter(|_| self.is_logical)?;
        Some(slots.databases.get(&database).unwrap_or(&slots.idle).clone().into_slot(database))
    }

    #[inline(always)]
    fn emit(&mut self, event: DecodingEvent) {
        match (self.slots.last_noted(), event) {
            (Some(DecodingEvent::Changes(last)), DecodingEvent::Changes(next))
                if (Changes { count: next.count, ..*last }) == next =>
            {
                last.count += next.count;
            }
            (_, event) => self.slots.emit(event),
        }
    }

    #[inline]
    fn step(&mut self, record: &Record<'_>) -> Result<()> {
        if txn::is_plain_commit(record)
            && let Some(DecodingEvent::Changes(last)) = self.slots.last_noted()
            && last.xid.0 == record.header_xid().0
            && last.role != Role::Internal
            && self.is_logical
        {
            last.then_commits = true;
        } else if let Some(step) = Step::of(record)? {
            let (database, shows_logical) = Ending::database_of(record)?;
            self.is_logical |= shows_logical;
            self.emit(DecodingEvent::Transaction(Box::new((step, database))));
        }
        Ok(())
    }

    #[inline(always)]
    fn links(&mut self, record: &Record<'_>) -> Result<()> {
        txn::links(record, |subxid, top| self.emit(DecodingEvent::Link { subxid, top }))
    }
}

impl Fold for Decoding {
    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        if self.streaming && !record.dialect().streams_logical_changes {
            let message = format!("PostgreSQL {} cannot stream transactions", record.version());
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.links(record)?;
        match record.kind() {
            Kind::Commit | Kind::Abort | Kind::RunningXacts => self.step(record)?,
            _ => {
                self.is_logical |=
                    changes_in(record, |changes| self.emit(DecodingEvent::Changes(changes)))?
            }
        }
        Ok(())
    }

    /// A record that is filtered out queues no change unless `queues_every_table` is set, but may
    /// still end a transaction or link a subxid to its top-level xid.
    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        if self.queues_every_table || record.blocks().next().is_none() {
            return self.record(record);
        }
        self.links(record)
    }

    fn fork(&self) -> Self {
        Self { slots: Deferred::fork(), is_logical: false, ..*self }
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.is_logical |= later.is_logical;
        self.slots.append(later.slots)
    }

    /// Discards all open transactions. Their commit or abort records may lie in the gap, in which
    /// case they would never be freed.
    fn gap(&mut self, _: Range<Lsn>) {
        if let Some(slots) = self.slots.state_mut() {
            slots.buffers(None).for_each(|buffer| buffer.discard_all(|_| true));
        }
    }
}
