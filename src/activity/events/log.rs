//! Counts the rows that each open transaction deletes and updates, and at its commit keeps the
//! counts that are large enough to be listed as events.

use foldhash::HashMap;

use super::event::{Event, EventKind};
use crate::read::deferred::Sequential;
use crate::rmgr::xlog::ParameterChange;
use crate::totals::bytes_by_relation::BytesByRelation;
use crate::txn::{Ending, Fate, OpenTransactions, Step, Work};
use crate::types::{Lsn, Relation, Timestamp, Xid};

/// The limit on distinct sets of relfilenodes in `small_deletes`. Beyond it, a small delete is
/// counted under the one relfilenode that had most of its rows.
const MOST_FILE_SETS: usize = 10_000;

/// A transaction that began before the available WAL gets no warning if it commits within this many
/// microseconds of the first commit that is read. On a busy server some short transactions straddle
/// the start of any WAL, and a warning about them would be noise.
const EDGE_MICROS: i64 = 1_000_000;

/// The number of rows that one xid has changed in each relfilenode. Here `BytesByRelation` holds
/// row counts, not bytes.
#[derive(Clone, Debug, Default)]
struct ChangedRows {
    updated: BytesByRelation,
    deleted: BytesByRelation,
}

impl Work for ChangedRows {
    fn absorb(&mut self, subtransaction: Self) {
        self.updated.add_all(&subtransaction.updated);
        self.deleted.add_all(&subtransaction.deleted);
    }
}

/// The transactions that commit in the range but began before the oldest available WAL.
#[derive(Clone, Debug, Default)]
pub(super) struct EarlierTransactions {
    /// Transactions with an xid before this one began before the available WAL.
    pub(super) first_whole_xid: Option<Xid>,
    /// Whether to ignore commits within `EDGE_MICROS` of the first commit. True if the range has no
    /// explicit start.
    pub(super) skips_edge: bool,
    first_commit: Option<Timestamp>,
    /// The xid and commit LSN of the transactions that began before the oldest WAL that could be read,
    /// but for those that `skips_edge` ignores.
    pub(super) commits: Vec<(Xid, Lsn)>,
}

impl EarlierTransactions {
    #[inline]
    fn note_commit(&mut self, &Ending { xid, lsn, time, .. }: &Ending) {
        let Some(first_whole) = self.first_whole_xid else { return };
        let since_first = time.0.saturating_sub(self.first_commit.get_or_insert(time).0);
        if xid.precedes(first_whole) && !(self.skips_edge && since_first < EDGE_MICROS) {
            self.commits.push((xid, lsn));
        }
    }
}

/// What is extracted from a record, for `EventLog` to handle in WAL order.
#[derive(Clone, Debug)]
pub(super) enum LogInput {
    Rows {
        xid: Xid,
        relation: Relation,
        is_delete: bool,
        rows: u64,
    },
    Step(Step),
    /// The commit record at this LSN, whose `Step` follows, changed the catalogs. It may therefore
    /// be the recovery target of a DDL event.
    DdlCommit(Lsn),
    /// An event of the server itself rather than of a transaction.
    ServerEvent(Box<Event>),
    /// An `XLOG_PARAMETER_CHANGE` record, whose event depends on the previous such record.
    Parameters(Lsn, Box<ParameterChange>),
    /// The time of a checkpoint that begins no timeline, and so is not listed.
    Time(Timestamp),
}

/// The rows that one committed transaction deleted, or updated, in each relfilenode. They are
/// grouped by table later, once the names are known.
#[derive(Clone, Debug)]
pub(super) struct BulkChange {
    pub(super) kind: EventKind,
    pub(super) xid: Xid,
    pub(super) lsn: Lsn,
    pub(super) time: Timestamp,
    pub(super) was_prepared: bool,
    pub(super) rows: Vec<(Relation, u64)>,
}

/// The totals of all the transactions that deleted from the same set of relfilenodes, and that each
/// deleted too few rows to be listed as an event.
#[derive(Clone, Debug, Default)]
pub(super) struct SmallDeleteTotals {
    pub(super) transactions: u64,
    /// The number of rows deleted from each relfilenode, in the order of the relfilenodes in this
    /// entry's key in `EventLog::small_deletes`.
    pub(super) rows: Vec<u64>,
    /// The LSN of the last commit, at which the relfilenodes' names are looked up.
    pub(super) lsn: Lsn,
}

/// The state of `Events` that has to be updated in WAL order.
#[derive(Clone, Debug, Default)]
pub(super) struct EventLog {
    pub(super) least_rows: u64,
    pub(super) bulks: Vec<BulkChange>,
    /// The deletes of fewer than `least_rows` rows, keyed by their sorted relfilenodes.
    pub(super) small_deletes: HashMap<Vec<Relation>, SmallDeleteTotals>,
    pub(super) server_events: Vec<Event>,
    open: OpenTransactions<ChangedRows>,
    pub(super) earlier: EarlierTransactions,
    pub(super) clock: Option<Timestamp>,
    parameters: Option<ParameterChange>,
    /// The greatest time of any commit or abort so far.
    highest_time: Option<Timestamp>,
    last_ddl_commit: Lsn,
    /// The LSN and time of each commit that may be an event's recovery target, and whose timestamp
    /// is later than that of every commit and abort before it. Only such a commit can be singled
    /// out by `recovery_target_time`. The list is in WAL order.
    pub(super) timed_targets: Vec<(Lsn, Timestamp)>,
}

/// A Boolean setting's value as the server spells it.
pub(super) fn switch(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

fn settings(of: &ParameterChange) -> [String; 8] {
    [
        format!("wal_level = {}", of.wal_level),
        format!("max_connections = {}", of.max_connections),
        format!("max_worker_processes = {}", of.max_worker_processes),
        format!("max_wal_senders = {}", of.max_wal_senders),
        format!("max_prepared_transactions = {}", of.max_prepared_transactions),
        format!("max_locks_per_transaction = {}", of.max_locks_per_transaction),
        format!("wal_log_hints = {}", switch(of.wal_log_hints)),
        format!("track_commit_timestamp = {}", switch(of.track_commit_timestamp)),
    ]
}

impl EventLog {
    pub(super) fn new(least_rows: u64) -> Self {
        Self { least_rows, ..Self::default() }
    }

    /// Discards the open transactions' row counts for the relations that `is_wanted` rejects.
    pub(super) fn keep_open_rows_of(&mut self, is_wanted: &dyn Fn(Relation) -> bool) {
        for rows in self.open.all_mut().flat_map(|it| [&mut it.updated, &mut it.deleted]) {
            let all = std::mem::take(rows).largest_first();
            all.into_iter()
                .filter(|(file, _)| is_wanted(*file))
                .for_each(|(file, count)| rows.add(file, count));
        }
    }

    pub(super) fn forget_time_and_parameters(&mut self) {
        (self.clock, self.parameters) = (None, None);
    }

    #[inline]
    fn end(&mut self, ending: &Ending) {
        let &Ending { xid, fate, lsn, time, was_prepared, .. } = ending;
        let is_highest = fate != Fate::Prepared && Some(time) > self.highest_time;
        if is_highest {
            self.highest_time = Some(time);
        }
        let Some((changed, _)) = self.open.end(ending) else { return };
        self.clock = Some(time);
        if fate != Fate::Committed {
            return;
        }
        self.earlier.note_commit(ending);
        let is_large = changed.updated.total().max(changed.deleted.total()) >= self.least_rows;
        if is_highest && (is_large || lsn == self.last_ddl_commit) {
            self.timed_targets.push((lsn, time));
        }
        for (kind, rows) in
            [(EventKind::Update, changed.updated), (EventKind::Delete, changed.deleted)]
        {
            if rows.total() >= self.least_rows {
                let rows = rows.largest_first();
                self.bulks.push(BulkChange { kind, xid, lsn, time, was_prepared, rows });
            } else if kind == EventKind::Delete && rows.total() > 0 {
                self.add_small_delete(rows.largest_first(), lsn);
            }
        }
    }

    fn add_small_delete(&mut self, mut files: Vec<(Relation, u64)>, lsn: Lsn) {
        // `small_deletes` has an entry for each combination of files that one transaction deleted
        // from, and many partitions can give very many combinations. To bound memory, a delete past
        // the limit is counted wholly for the file that lost the most rows.
        if self.small_deletes.len() >= MOST_FILE_SETS {
            files = vec![(files[0].0, files.iter().map(|(_, rows)| rows).sum())];
        }
        files.sort_unstable();
        let totals =
            self.small_deletes.entry(files.iter().map(|(file, _)| *file).collect()).or_default();
        totals.rows.resize(files.len(), 0);
        totals.rows.iter_mut().zip(files).for_each(|(sum, (_, rows))| *sum += rows);
        totals.transactions += 1;
        totals.lsn = lsn;
    }

    fn add_server_event(&mut self, event: Event) {
        // A checkpoint has the time of its start, which may be before the last commit.
        self.clock = self.clock.max(event.time);
        self.server_events.push(Event { time: event.time.or(self.clock), ..event });
    }

    /// `XLOG_PARAMETER_CHANGE` has all its settings, changed or not, so this lists only those that
    /// differ from the previous such record.
    fn change_parameters(&mut self, lsn: Lsn, now: ParameterChange) {
        let before = self.parameters.replace(now).as_ref().map(settings).unwrap_or_default();
        let changed = Vec::from_iter(settings(&now).into_iter().filter(|it| !before.contains(it)));
        let event = Event::new(EventKind::ParameterChange, lsn, None);
        self.add_server_event(event.with_detail(changed.join(", ")));
    }
}

impl Sequential for EventLog {
    type Event = LogInput;

    #[inline]
    fn handle(&mut self, input: LogInput) {
        match input {
            LogInput::Rows { xid, relation, is_delete, rows } => {
                let ChangedRows { updated, deleted } = self.open.entry(xid).or_default();
                if is_delete { deleted } else { updated }.add(relation, rows)
            }
            LogInput::Step(Step::End(ending)) => self.end(&ending),
            LogInput::Step(Step::Running(running)) => {
                self.open.sweep(&running, 0);
                // Once every transaction older than `first_whole_xid` has ended, stop comparing
                // commits with it: after xid wraparound, new transactions would look older.
                self.earlier.first_whole_xid.take_if(|xid| running.is_after(*xid));
            }
            LogInput::DdlCommit(lsn) => self.last_ddl_commit = lsn,
            LogInput::ServerEvent(event) => self.add_server_event(*event),
            LogInput::Parameters(lsn, now) => self.change_parameters(lsn, *now),
            LogInput::Time(time) => self.clock = self.clock.max(Some(time)),
        }
    }
}
