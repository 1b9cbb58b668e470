//! Groups the WAL records of some tables into operations, and passes each to a `Sink`. An operation
//! is one row change or lock, with its heap, TOAST and index records.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};

use super::compare::{Comparer, has_compressed_value, key_len, shared_len};
use super::operation::{Action, Facts, Fill, Operation, Role, Step};
use super::units::{Part, Units};
use crate::error::Result;
use crate::format::kind::Kind;
use crate::format::page::align8;
use crate::format::record::Record;
use crate::read::outcome::Outcome;
use crate::redo::{Change, ChangeType, HeapPages};
use crate::rmgr::heap::{Heap, Hint, Item, Lock, Page, StoredTuple, Tuple};
use crate::rows::replay::Listener;
use crate::rows::row::Row;
use crate::rows::source::{RowSource, Tables};
use crate::rows::toast::Toast;
use crate::txn::{self, Fate, OpenTransactions, Work};
use crate::types::{Relation, Rmgr, Xid};

const HEAP_ONLY_TUPLE: u16 = 0x8000;
/// `SizeOfHeapHeader`
const HEAP_HEADER: usize = 5;
/// `TOAST_TUPLE_THRESHOLD`
const TOAST_THRESHOLD: u16 = 2032;
/// The most block references that are gathered into one operation, to bound its memory. The index
/// records of one `COPY` batch fit within it.
const MOST_STEPS: usize = 1 << 16;

pub(crate) trait Sink: Send {
    fn operation(&mut self, operation: &Operation) -> Result<()>;

    /// Receives each heap, transaction and standby record of the range, and each record of a traced
    /// file, after the operations that the record completes. `step` is `Some` for a commit, an
    /// abort, a `PREPARE` or a `RUNNING_XACTS`.
    fn record(&mut self, record: &Record<'_>, step: Option<&txn::Step>) -> Result<()> {
        let _ = (record, step);
        Ok(())
    }
}

/// What a transaction has written so far.
#[derive(Clone, Copy, Default, PartialEq)]
enum Writes {
    #[default]
    Nothing,
    /// Only updates that changed no value, all of the table with this index in `Units::all`.
    NoOps(u32),
    Something,
}

impl Writes {
    fn add(&mut self, more: Self) {
        *self = match (*self, more) {
            (Self::Nothing, other) | (other, Self::Nothing) => other,
            (one, other) if one == other => one,
            _ => Self::Something,
        }
    }
}

#[derive(Default)]
struct Underway {
    /// The last operation, to which index records may yet be added.
    last: Option<Operation>,
    /// The TOAST records that wait for their insert or update, whose heap record comes after them.
    toast: Vec<Step>,
    /// The last operation of each subtransaction that has been merged into this transaction.
    finished: Vec<Operation>,
    writes: Writes,
}

impl Work for Underway {
    fn absorb(&mut self, subtransaction: Self) {
        self.finished.extend(subtransaction.finished.into_iter().chain(subtransaction.last));
        self.writes.add(subtransaction.writes);
    }
}

struct Tracer<'a, S> {
    source: &'a RowSource<'a>,
    units: &'a Units,
    numbers: &'a HashMap<Relation, u32>,
    tables: Tables<'a>,
    toast: &'a Toast<'a>,
    comparer: Comparer,
    open: OpenTransactions<Underway>,
    /// The xids in the order of their first records. Some may have ended.
    xids: VecDeque<Xid>,
    /// The heap pages, by file number and block number, whose `Fill` an operation has already
    /// reported.
    filled: HashSet<(u32, u32)>,
    /// The operation for the current record. `change` fills in what the old and new tuples show,
    /// and `trace` then takes it and adds the rest.
    next: Operation,
    sink: &'a mut S,
}

fn space_of(tuple: Option<Tuple<'_>>) -> u16 {
    tuple.map_or(0, |tuple| tuple.stored_len().next_multiple_of(8) as u16)
}

/// A page's fill before an operation that has `added` and `removed` these bytes of tuples.
fn fill_of(page: Page<'_>, added: u16, removed: u16) -> Fill {
    let mut fill = Fill::default();
    for (_, item) in page.items() {
        fill.pointers += 1;
        match item {
            Item::Row(row) if row.remover() == Hint::Invalid => {
                fill.live = fill.live.saturating_add(space_of(Some(row.tuple())))
            }
            Item::Row(row) => fill.dead = fill.dead.saturating_add(space_of(Some(row.tuple()))),
            Item::Unused => fill.unused += 1,
            _ => {}
        }
    }
    Fill {
        live: fill.live.saturating_add(removed).saturating_sub(added),
        dead: fill.dead.saturating_sub(removed),
        ..fill
    }
}

impl<S: Sink> Tracer<'_, S> {
    fn owner(&self, relation: Relation) -> Option<(u32, u32, Part)> {
        let number = *self.numbers.get(&relation)?;
        self.units.owners[number as usize].map(|(unit, part)| (number, unit, part))
    }

    fn underway(&mut self, xid: Xid) -> &mut Underway {
        if !self.open.contains(xid) {
            self.xids.push_back(xid);
        }
        self.open.entry(xid).or_default()
    }

    fn horizon(&mut self) -> Option<Xid> {
        while self.xids.front().is_some_and(|&xid| !self.open.contains(xid)) {
            self.xids.pop_front();
        }
        self.xids.front().copied()
    }

    fn finish(&mut self, work: Underway) -> Result<()> {
        work.finished
            .iter()
            .chain(&work.last)
            .try_for_each(|operation| self.sink.operation(operation))
    }

    fn end(&mut self, record: &Record<'_>, step: &txn::Step) -> Result<()> {
        match step {
            txn::Step::End(ending) => {
                let Some((work, _)) = self.open.end(ending) else { return Ok(()) };
                let writes = work.writes;
                self.finish(work)?;
                if let (Writes::NoOps(unit), Fate::Committed) = (writes, ending.fate) {
                    let data_len = align8(record.total_len().into()) as u16;
                    self.sink.operation(&Operation {
                        facts: Facts {
                            action: Action::IdleCommit,
                            unit,
                            data_len,
                            lsn: record.lsn().0,
                            ..Facts::default()
                        },
                        ..Operation::default()
                    })?;
                }
                Ok(())
            }
            txn::Step::Running(running) => self
                .open
                .sweep(running, 0)
                .into_iter()
                .flatten()
                .try_for_each(|(.., work)| self.finish(work)),
        }
    }

    /// Fills in `facts` from a record of a table's heap, as opposed to its indexes or TOAST
    /// relation.
    fn describe(
        &mut self,
        record: &Record<'_>,
        pages: &mut HeapPages,
        facts: &mut Facts,
    ) -> Result<()> {
        let identity_len =
            |tuple: Option<Tuple<'_>>| tuple.map_or(0, |it| (HEAP_HEADER + it.data().len()) as u32);
        let Some(block) = record.blocks().next() else { return Ok(()) };
        (facts.pages, facts.action) = ([block.number(); 2], Action::Insert);
        let mut inserted = |offsets: &mut dyn Iterator<Item = u16>, logged_len: usize| {
            let page = pages.page(block.relation(), block.number())?;
            let (mut rows, mut len) = (0_u16, 0_u16);
            for offset in offsets {
                (rows, len, facts.offsets) = (
                    rows.saturating_add(1),
                    len.saturating_add(space_of(
                        page.and_then(|it| it.row(offset)).map(|it| it.tuple()),
                    )),
                    [offset; 2],
                );
            }
            (facts.rows, facts.lens) = (rows, [0, if len > 0 { len } else { logged_len as u16 }]);
            Result::<()>::Ok(())
        };
        match (Heap::parse(record)?, Lock::parse(record)?) {
            (Some(Heap::Insert(it)), _) => {
                inserted(&mut std::iter::once(it.offset()), space_of(it.tuple()).into())?
            }
            (Some(Heap::MultiInsert(it)), _) => {
                inserted(&mut it.offsets(), block.data().len() + 20 * usize::from(it.rows()))?
            }
            (Some(Heap::Update(it)), _) => {
                (facts.action, facts.is_hot, facts.is_logical) =
                    (Action::Update, it.is_hot(), it.is_logical());
                (facts.pages[0], facts.offsets, facts.identity_len) = (
                    it.old_block().number(),
                    [it.old_offset(), it.new_offset()],
                    identity_len(it.old_tuple()),
                );
                facts.data_len =
                    if facts.lens[1] > 0 { facts.data_len } else { block.data().len() as u16 };
                facts.blockers =
                    if facts.is_known || it.is_hot() { facts.blockers } else { u64::MAX };
            }
            (Some(Heap::Delete(it)), _) => {
                (facts.action, facts.offsets, facts.identity_len) =
                    (Action::Delete, [it.offset(); 2], identity_len(it.old_tuple()))
            }
            (_, Some(lock)) => {
                facts.offsets = [lock.offset(); 2];
                facts.action = match (lock.bits().is_key_share(), lock.bits().is_exclusive()) {
                    (true, true) => Action::LockShare,
                    // If the new `xmax` is a multixact with an updater, its bits do not give this
                    // lock's mode. But only `FOR KEY SHARE` can be granted beside an update.
                    (_, false) => Action::LockKeyShare,
                    _ if lock.bits().is_multixact() && !lock.bits().is_lock_only() => {
                        Action::LockKeyShare
                    }
                    _ if lock.bits().has_updated_keys() => Action::LockUpdate,
                    _ => Action::LockNoKeyUpdate,
                };
            }
            _ if record.kind() == Kind::HeapPrune => facts.action = Action::Prune,
            _ => {
                facts.action =
                    if record.kind() == Kind::HeapVacuum { Action::Vacuum } else { Action::Other }
            }
        }
        for side in (0..2)
            .filter(|_| matches!(facts.action, Action::Insert | Action::Update | Action::Delete))
        {
            if self.filled.insert((facts.file, facts.pages[side]))
                && let Some(page) = pages.page(block.relation(), facts.pages[side])?
            {
                let [removed, added] = [0, 1].map(|version| {
                    if facts.pages[version] == facts.pages[side] { facts.lens[version] } else { 0 }
                });
                facts.fills[side] = fill_of(page, added, removed);
            }
        }
        Ok(())
    }

    /// Starts a new operation of a transaction, and gives it the TOAST and lock records that came
    /// before its heap record. The transaction's previous operation is complete, and goes to the
    /// sink.
    fn begin(&mut self, xid: Xid, mut operation: Operation) -> Result<()> {
        let (work, facts) = (self.underway(xid), operation.facts);
        if !facts.action.is_lock() {
            operation.steps.append(&mut work.toast);
            work.writes.add(if facts.is_no_op {
                Writes::NoOps(facts.unit)
            } else {
                Writes::Something
            });
        } else if facts.action == Action::LockKeyShare {
            work.writes = Writes::Something;
        }
        // `heap_update` logs a lock on the old tuple before it looks for another page or runs the
        // toaster. That lock record is counted as part of the update.
        let stays = facts.pages[0] == facts.pages[1];
        let locks_first = facts.action == Action::Update
            && (facts.has_toast || operation.may_have_toasted || !stays);
        let is_its_lock = |it: &mut Operation| {
            it.facts.action.is_lock()
                && (it.facts.file, it.facts.pages[0], it.facts.offsets[0])
                    == (facts.file, facts.pages[0], facts.offsets[0])
        };
        if let Some(lock) = work.last.take_if(|last| locks_first && is_its_lock(last)) {
            operation.steps.splice(..0, lock.steps);
            operation.facts.has_toast |= stays;
        } else if let Some(last) = work.last.as_mut().filter(|_| facts.is_no_op) {
            last.facts.is_no_op |= is_its_lock(last);
        }
        work.last.replace(operation).map_or(Ok(()), |finished| self.sink.operation(&finished))
    }

    fn trace(&mut self, record: &Record<'_>, pages: &mut HeapPages) -> Result<()> {
        let (mut operation, xid) = (std::mem::take(&mut self.next), record.xid());
        // `XLOG_FPI` records, as from an index build, belong to no row change and are skipped.
        let owner = record
            .blocks()
            .next()
            .and_then(|block| self.owner(block.relation()))
            .filter(|_| record.kind() != Kind::Images);
        let Some((file, unit, part)) = owner else {
            if let Some(xid) = xid.filter(|_| record.rmgr() == Rmgr::HEAP) {
                self.underway(xid).writes = Writes::Something;
            }
            return Ok(());
        };
        let (role, horizon) = (part.role(), self.horizon().or(xid).map_or(0, Xid::get));
        operation.facts = Facts {
            lsn: record.lsn().0,
            unit,
            file,
            xid: record.header_xid().0,
            horizon,
            ..operation.facts
        };
        if part == Part::Heap {
            self.describe(record, pages, &mut operation.facts)?;
        }
        let is_row_change =
            !matches!(operation.facts.action, Action::Other | Action::Prune | Action::Vacuum);
        let work = xid.filter(|_| part != Part::Heap).and_then(|xid| {
            if part == Part::Toast { Some(self.underway(xid)) } else { self.open.get_mut(xid) }
        });
        let steps = work.and_then(|Underway { last, toast, .. }| {
            let last = last
                .as_mut()
                .filter(|last| last.facts.unit == unit && !last.facts.action.is_lock());
            // A delete's TOAST records follow it, and those of an insert or an update come first.
            let follows_delete = toast.is_empty() && record.kind() != Kind::HeapInsert;
            match last {
                Some(last)
                    if part != Part::Toast
                        || (last.facts.action == Action::Delete && follows_delete) =>
                {
                    Some(&mut last.steps)
                }
                _ => (part == Part::Toast).then_some(toast),
            }
        });
        if let Some(steps) = steps.filter(|steps| steps.len() < MOST_STEPS) {
            Step::add_all(record, file, role, steps);
            return Ok(());
        }
        Step::add_all(record, file, role, &mut operation.steps);
        match xid.filter(|_| is_row_change) {
            Some(xid) => self.begin(xid, operation),
            None => self.sink.operation(&operation),
        }
    }
}

impl Part {
    fn role(self) -> Role {
        match self {
            Self::Heap => Role::Heap,
            Self::Toast => Role::Toast,
            Self::Index(_) => Role::Index,
        }
    }
}

impl<S: Sink> Listener for Tracer<'_, S> {
    fn change(&mut self, change: Change<'_>) -> Result<()> {
        let file = change.places[0].0.file;
        let Some((_, unit, _)) = self
            .owner(file)
            .filter(|_| change.kind != ChangeType::Insert && change.lsn >= self.source.range.start)
        else {
            return Ok(());
        };
        let [old, new] = [change.old, change.new].map(|it| it.as_ref().map(StoredTuple::tuple));
        let facts = &mut self.next.facts;
        (facts.unit, facts.lens, facts.is_hot) =
            (unit, [old, new].map(space_of), change.kind == ChangeType::Update { is_hot: true });
        facts.was_heap_only = old.is_some_and(|it| it.infomask2() & HEAP_ONLY_TUPLE != 0);
        facts.has_toast = [old, new].iter().flatten().any(Tuple::points_into_toast);
        facts.data_len = new.map_or(0, |it| HEAP_HEADER as u16 + it.data_len());
        facts.shared_len = old.zip(new).map_or(0, |(old, new)| shared_len(old, new));
        let Some(number) = self.tables.number_of(file, change.lsn) else { return Ok(()) };
        let rows = [old, new].map(|tuple| {
            Row::new(&self.tables.all[number as usize].1, tuple, self.toast, change.lsn)
        });
        match rows.each_ref().map(|row| row.unknown().is_none()) {
            [true, true] => {
                self.next.may_have_toasted =
                    facts.lens[1] > TOAST_THRESHOLD || has_compressed_value(&rows[1]);
                let unit = &self.units.all[unit as usize];
                self.comparer.compare(unit, rows.each_ref(), &mut self.next)
            }
            [true, false] => facts.key_len = key_len(&rows[0]),
            _ => {}
        }
        self.toast.check()
    }

    fn record(&mut self, record: &Record<'_>, pages: &mut HeapPages) -> Result<ControlFlow<()>> {
        if record.lsn() >= self.source.range.start {
            let step = txn::Step::of(record)?;
            match &step {
                Some(step) => self.end(record, step)?,
                None => self.trace(record, pages)?,
            }
            self.sink.record(record, step.as_ref())?;
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl RowSource<'_> {
    /// Passes `sink` each row change and lock of the tables whose index in `units.all` `is_traced`
    /// accepts. `files` is the list that `units` was built from, and a file's bool says whether to
    /// replay its pages to get the old rows. With `is_exact`, every TOAST value that an update
    /// stored again is fetched and compared.
    pub(crate) fn trace_writes(
        &self,
        (units, files): (&Units, &[(Relation, bool)]),
        is_traced: &dyn Fn(usize) -> bool,
        is_exact: bool,
        sink: &mut impl Sink,
    ) -> Result<Outcome> {
        let traced = (0..).zip(files).zip(&units.owners).filter_map(|(file, owner)| {
            Some((file, owner.filter(|(unit, _)| is_traced(*unit as usize))?.1))
        });
        let numbers =
            HashMap::from_iter(traced.clone().map(|((number, (file, _)), _)| (*file, number)));
        let of_part = |wanted: fn(Part, bool) -> bool| {
            traced
                .clone()
                .filter(move |((_, (_, has_pages)), part)| wanted(*part, *has_pages))
                .map(|((_, (file, _)), _)| *file)
        };
        let replayed =
            HashSet::from_iter(of_part(|part, has_pages| part == Part::Heap && has_pages));
        let toast = self.toast(
            of_part(|part, _| part == Part::Toast)
                .map(|file| self.definitions().directories.normalized(file)),
        );
        let (open, xids, filled, next, rewrites) = Default::default();
        let tables = Tables::new(self.definitions());
        let comparer = Comparer { is_exact, has_every_index: self.base.is_some(), rewrites };
        let mut tracer = Tracer {
            source: self,
            units,
            numbers: &numbers,
            tables,
            toast: &toast,
            comparer,
            open,
            xids,
            filled,
            next,
            sink,
        };
        let wants = |record: &Record<'_>| {
            matches!(record.rmgr(), Rmgr::HEAP | Rmgr::HEAP2 | Rmgr::TRANSACTION | Rmgr::STANDBY)
                || record
                    .blocks()
                    .next()
                    .is_some_and(|block| numbers.contains_key(&block.relation()))
        };
        let outcome = self.replay(&|file| replayed.contains(&file), &wants, &mut tracer)?;
        tracer.open.drain().into_iter().try_for_each(|(.., work)| tracer.finish(work))?;
        Ok(outcome)
    }
}
