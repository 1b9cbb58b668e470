//! Counts each table's updates and row locks by their causes.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::operation::{Action, Form, Operation, Role};
use super::tracer::Sink;
use super::units::Unit;
use crate::error::Result;
use crate::format::record::Record;
use crate::read::outcome::Outcome;
use crate::rows::source::RowSource;
use crate::txn::{Fate, OpenTransactions, Step, Work};
use crate::types::{Relation, Xid};

/// A number of updates or locks, and their WAL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::AddAssign)]
#[non_exhaustive]
pub struct Tally {
    /// How many there are.
    pub count: u64,
    /// The space that their records take, with the index and TOAST records and the page images.
    pub bytes: u64,
}

/// Why a row was locked, as far as the WAL tells. The lock that an update takes by itself counts as
/// part of that update.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum LockCause {
    /// `FOR KEY SHARE`, as the check of a foreign key takes it.
    ForeignKey,
    /// `FOR SHARE`
    Share,
    /// The transaction went on to update or delete the row, as after `FOR UPDATE`, in an upsert, or
    /// for a `BEFORE` trigger.
    BeforeChange,
    /// `FOR UPDATE`, with no change after it.
    ForUpdate,
    /// The lock of an update that never came: an upsert whose `WHERE` was false, a `BEFORE` trigger
    /// that skipped the row, or `FOR NO KEY UPDATE`.
    UpsertOnly,
}

impl LockCause {
    /// A stable name in snake case, such as `foreign_key`.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::ForeignKey => "foreign_key",
            Self::Share => "for_share",
            Self::BeforeChange => "before_change",
            Self::ForUpdate => "for_update",
            Self::UpsertOnly => "upsert_only",
        }
    }
}

/// An index that kept updates from being HOT.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockingIndex {
    /// Its name, with its schema.
    pub name: String,
    /// The updates that changed one of its columns.
    pub updates: Tally,
    /// How many updates this index alone kept from being HOT, as they changed no column of another.
    pub alone: u64,
    /// Its columns that changed, each with how often.
    pub columns: Vec<(String, u64)>,
}

/// What updates did to one column.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ColumnUpdates {
    /// The column's latest name.
    pub name: String,
    /// The number and the WAL bytes of the updates that gave the column another value.
    pub changed: Tally,
    /// The updates that wrote or removed the column's TOAST value, with the WAL of those TOAST records.
    pub toast: Tally,
    /// An estimate, from a sample, of the share of a rewritten value's bytes that were new.
    pub changed_share: Option<f64>,
}

/// The updates of one table or partition. Those that were rolled back count only in `rolled_back`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TableUpdates {
    /// The table's latest name, with its schema. `None` if the catalogs at hand do not have it.
    pub name: Option<String>,
    /// The name of its database.
    pub database: Option<String>,
    /// One of its files.
    pub relation: Relation,
    /// All the updates. Each is in just one of `hot`, `blocked`, `no_room` and `unexplained`.
    pub updates: Tally,
    /// The heap-only updates, which add no entries to indexes.
    pub hot: Tally,
    /// The updates that changed a column of an index.
    pub blocked: Tally,
    /// The updates that changed no indexed column and were still not HOT, since the page had no
    /// room.
    pub no_room: Tally,
    /// The updates that were not HOT, and whose rows, columns or blocking index are unknown.
    pub unexplained: Tally,
    /// The updates that changed no value.
    pub no_op: Tally,
    /// How many updates, HOT or not, have unknown rows or columns.
    pub unknown: u64,
    /// The updates that were rolled back.
    pub rolled_back: Tally,
    /// How many of the rolled-back updates were HOT. The server's `n_tup_hot_upd` includes them.
    pub rolled_back_hot: u64,
    /// The indexes that kept updates from being HOT, the costliest first.
    pub blocked_by: Vec<BlockingIndex>,
    /// The columns, in order.
    pub columns: Vec<ColumnUpdates>,
    /// The locks on its rows.
    pub locks: Vec<(LockCause, Tally)>,
}

/// The updates and row locks of each table that has any.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Updates {
    tables: Vec<TableUpdates>,
}

impl Updates {
    /// The tables, those with the most WAL first.
    pub fn tables(&self) -> &[TableUpdates] {
        &self.tables
    }
}

/// What is counted for a table. A `u8` is an index's bit number from `Unit::bit_of`, and an `i16`
/// is a column's attribute number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Counter {
    Updates,
    Hot,
    Blocked,
    NoRoom,
    Unexplained,
    NoOp,
    Unknown,
    RolledBack,
    RolledBackHot,
    BlockedBy(u8),
    BlockedOnlyBy(u8),
    BlockedThrough(u8, i16),
    Changed(i16),
    Toast(i16),
    /// The length of the rewritten values that were compared, and how much of them was new.
    SampledLength(i16),
    SampledChange(i16),
    Lock(LockCause),
}

#[derive(Default)]
struct Counts {
    tallies: HashMap<(u32, Counter), Tally>,
    /// The `FOR UPDATE` and `FOR NO KEY UPDATE` locks on rows that the transaction has not gone on
    /// to change yet. The key is walstat's own indexes for the table and for its relfilenode, and
    /// then the block and the line pointer.
    locks: HashMap<(u32, u32, u32, u16), (LockCause, Tally)>,
}

impl Work for Counts {
    fn absorb(&mut self, subtransaction: Self) {
        subtransaction
            .tallies
            .into_iter()
            .for_each(|(key, tally)| *self.tallies.entry(key).or_default() += tally);
        self.locks.extend(subtransaction.locks);
    }
}

#[derive(Default)]
struct Counting {
    open: OpenTransactions<Counts>,
    totals: BTreeMap<(u32, Counter), Tally>,
    /// The bytes of each heap page's last `XLOG_FPI_FOR_HINT`, by file number and block. They are
    /// charged to the page's next change: reading a row in order to update it often logs such an
    /// FPI, which the update's own record would otherwise carry.
    hints: HashMap<(u32, u32), u64>,
}

impl Counting {
    fn settle(&mut self, Counts { tallies, locks }: Counts, fate: Fate) {
        let locks = locks
            .into_iter()
            .map(|((unit, ..), (cause, tally))| ((unit, Counter::Lock(cause)), tally));
        for ((unit, counter), tally) in tallies.into_iter().chain(locks) {
            let counter = match (fate, counter) {
                (Fate::Aborted, Counter::Updates) => Counter::RolledBack,
                (Fate::Aborted, Counter::Hot) => Counter::RolledBackHot,
                (Fate::Aborted, other) if !matches!(other, Counter::Lock(_)) => continue,
                _ => counter,
            };
            *self.totals.entry((unit, counter)).or_default() += tally;
        }
    }
}

impl Sink for Counting {
    fn operation(&mut self, operation: &Operation) -> Result<()> {
        let (facts, mut bytes) = (&operation.facts, 0);
        for step in &operation.steps {
            let hint = self.hints.remove(&(step.file, step.page)).filter(|_| step.image == 0);
            bytes += step.wal_bytes() + hint.unwrap_or(0);
            if facts.action == Action::Other && step.form == Form::Hint && step.role == Role::Heap {
                self.hints.insert((step.file, step.page), step.wal_bytes());
            }
        }
        if !facts.action.is_lock() && !matches!(facts.action, Action::Update | Action::Delete) {
            return Ok(());
        }
        let Counts { tallies, locks } = self.open.entry(Xid(facts.xid)).or_default();
        let place = (facts.unit, facts.file, facts.pages[0], facts.offsets[0]);
        let mut add = |counter, count, bytes| {
            *tallies.entry((facts.unit, counter)).or_default() += Tally { count, bytes }
        };
        match facts.action {
            Action::LockKeyShare => add(Counter::Lock(LockCause::ForeignKey), 1, bytes),
            Action::LockShare => add(Counter::Lock(LockCause::Share), 1, bytes),
            Action::LockUpdate => {
                locks.entry(place).or_insert((LockCause::ForUpdate, Tally::default())).1 +=
                    Tally { count: 1, bytes }
            }
            Action::LockNoKeyUpdate => {
                locks.entry(place).or_insert((LockCause::UpsertOnly, Tally::default())).1 +=
                    Tally { count: 1, bytes }
            }
            _ => {
                if let Some((_, tally)) = locks.remove(&place) {
                    add(Counter::Lock(LockCause::BeforeChange), tally.count, tally.bytes);
                }
            }
        }
        if facts.action != Action::Update {
            return Ok(());
        }
        let cause = match facts.blockers {
            _ if facts.is_hot => Counter::Hot,
            _ if !facts.is_known => Counter::Unexplained,
            // An update that stays on its page had room, so an index that is not known has blocked it.
            0 if facts.pages[0] == facts.pages[1] => Counter::Unexplained,
            0 => Counter::NoRoom,
            _ => Counter::Blocked,
        };
        let bits = BTreeSet::from_iter(operation.blocking.iter().map(|(bit, _)| *bit));
        let flags = [(facts.is_no_op, Counter::NoOp), (!facts.is_known, Counter::Unknown)];
        let counters = [Counter::Updates, cause]
            .into_iter()
            .chain(flags.into_iter().filter_map(|(is_so, counter)| is_so.then_some(counter)));
        let counters = counters.chain(bits.iter().map(|&bit| Counter::BlockedBy(bit))).chain(
            bits.first().filter(|_| bits.len() == 1).map(|&bit| Counter::BlockedOnlyBy(bit)),
        );
        let counters = counters.chain(
            operation.blocking.iter().map(|&(bit, column)| Counter::BlockedThrough(bit, column)),
        );
        counters
            .chain(operation.changed.iter().map(|&column| Counter::Changed(column)))
            .for_each(|counter| add(counter, 1, bytes));
        for (rewrite, bytes) in operation.toast_bytes() {
            let (length, change) = rewrite.sample.unwrap_or_default();
            add(Counter::Toast(rewrite.column), 1, bytes);
            add(Counter::SampledLength(rewrite.column), 1, length);
            add(Counter::SampledChange(rewrite.column), 1, change);
        }
        Ok(())
    }

    fn record(&mut self, _: &Record<'_>, step: Option<&Step>) -> Result<()> {
        match step {
            Some(Step::End(ending)) => self
                .open
                .end(ending)
                .into_iter()
                .for_each(|(counts, _)| self.settle(counts, ending.fate)),
            Some(Step::Running(running)) => self
                .open
                .sweep(running, 0)
                .into_iter()
                .flatten()
                .for_each(|(_, fate, counts)| self.settle(counts, fate)),
            _ => {}
        }
        Ok(())
    }
}

fn table_of(unit: &Unit, counts: &BTreeMap<Counter, Tally>) -> Option<TableUpdates> {
    let of = |counter| counts.get(&counter).copied().unwrap_or_default();
    let index = |(bit, name): (u8, &String)| {
        let columns = unit
            .columns
            .iter()
            .map(|(number, name)| (name.clone(), of(Counter::BlockedThrough(bit, *number)).count));
        BlockingIndex {
            name: name.clone(),
            updates: of(Counter::BlockedBy(bit)),
            alone: of(Counter::BlockedOnlyBy(bit)).count,
            columns: columns.filter(|(_, count)| *count > 0).collect(),
        }
    };
    let mut blocked_by = Vec::from_iter(
        (0..64)
            .zip(unit.indexes.iter().map(|it| &it.name))
            .map(index)
            .filter(|it| it.updates.count > 0),
    );
    blocked_by.sort_by_key(|index| std::cmp::Reverse(index.updates.bytes));
    let column = |(&number, name): (&i16, &String)| ColumnUpdates {
        name: name.clone(),
        changed: of(Counter::Changed(number)),
        toast: of(Counter::Toast(number)),
        changed_share: Some(
            of(Counter::SampledChange(number)).bytes as f64
                / of(Counter::SampledLength(number)).bytes as f64,
        )
        .filter(|it| it.is_finite()),
    };
    Some(TableUpdates {
        name: unit.name.clone(),
        database: unit.database_name.clone(),
        relation: *unit.heap_files.first().filter(|_| !counts.is_empty())?,
        updates: of(Counter::Updates),
        hot: of(Counter::Hot),
        blocked: of(Counter::Blocked),
        no_room: of(Counter::NoRoom),
        unexplained: of(Counter::Unexplained),
        no_op: of(Counter::NoOp),
        unknown: of(Counter::Unknown).count,
        rolled_back: of(Counter::RolledBack),
        rolled_back_hot: of(Counter::RolledBackHot).count,
        blocked_by,
        columns: unit.columns.iter().map(column).collect(),
        locks: counts
            .iter()
            .filter_map(|(counter, tally)| {
                if let Counter::Lock(cause) = counter { Some((*cause, *tally)) } else { None }
            })
            .collect(),
    })
}

impl RowSource<'_> {
    /// Counts the updates of these tables, or of all. `files` are those with records in the range,
    /// each with whether it has updates.
    pub(crate) fn updates(
        &self,
        tables: &[String],
        files: &[(Relation, bool)],
    ) -> Result<(Outcome, Updates)> {
        let (units, mut counting) = (self.units(tables, files)?, Counting::default());
        let outcome = self.trace_writes((&units, files), &|_| true, true, &mut counting)?;
        counting
            .open
            .drain()
            .into_iter()
            .for_each(|(_, fate, counts)| counting.settle(counts, fate));
        let mut counts = vec![BTreeMap::new(); units.all.len()];
        counts.iter_mut().zip(0..).for_each(|(own, unit)| {
            own.extend(
                counting
                    .totals
                    .range((unit, Counter::Updates)..(unit + 1, Counter::Updates))
                    .map(|((_, counter), tally)| (*counter, *tally)),
            )
        });
        let mut tables = Vec::from_iter(
            units.all.iter().zip(&counts).filter_map(|(unit, counts)| table_of(unit, counts)),
        );
        tables.sort_by_key(|it| {
            std::cmp::Reverse(
                it.updates.bytes + it.locks.iter().map(|(_, tally)| tally.bytes).sum::<u64>(),
            )
        });
        Ok((outcome, Updates { tables }))
    }
}
