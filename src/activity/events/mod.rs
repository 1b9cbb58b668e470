//! Lists operations that an administrator may want to undo or know about, each with the recovery
//! target that stops just before it.

mod event;
mod log;
mod recipe;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use event::{Event, EventKind};
use log::{BulkChange, EventLog, LogInput, switch};
pub use recipe::{Archived, Recovery};

use crate::catalog::ddl::{Ddl, DdlKind};
use crate::catalog::{Name, Names, Selection};
use crate::error::{Error, ErrorKind, Result};
use crate::format::kind::Kind;
use crate::format::record::Record;
use crate::read::deferred::Deferred;
use crate::read::fold::{Fold, ScanStart};
use crate::read::outcome::Outcome;
use crate::read::scan::Scan;
use crate::rmgr::heap::Heap;
use crate::rmgr::xlog::Xlog;
use crate::text::printable;
use crate::txn::{LookBack, Step, commits_ddl};
use crate::types::{Lsn, Relation, Timestamp};

const LARGE_OBJECT_PAGES: &str = "pg_catalog.pg_largeobject";
const LARGE_OBJECTS: &str = "pg_catalog.pg_largeobject_metadata";

/// A [`Fold`] that finds large deletes and updates, restore points, promotions and parameter
/// changes. DDL events come from the [`Names`] of the same WAL. Only committed work is listed.
///
/// ```
/// use walstat::Query;
/// use walstat::events::{EventKind, Events};
///
/// let events = Query::new(["testdata/pg18"]).run(Events::new(Events::LARGE_ROWS))?.events();
/// assert!(events.iter().any(|event| event.kind() == EventKind::CreateTable));
/// # Ok::<(), walstat::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Events {
    log: Deferred<EventLog>,
    /// The tables whose events are listed, or `None` for all tables.
    pub(crate) tables: Option<Arc<Selection>>,
    /// The timeline and archive status that a restore needs. Set when the first scan begins.
    recovery: Option<Recovery>,
}

/// The committed deletes that have too few rows to be listed. All of one transaction's deletes in
/// one table count as one delete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, getset::CopyGetters)]
#[getset(get_copy = "pub")]
pub struct SmallerDeletes {
    /// The number of unlisted deletes.
    count: u64,
    /// The total rows that the unlisted deletes removed.
    rows: u64,
}

impl Events {
    /// The usual value for `least_rows`: routine transactions change fewer rows of a table than
    /// this.
    pub const LARGE_ROWS: u64 = 500;

    /// Creates a fold that lists a transaction's deletes or updates in a table if they affect at
    /// least `least_rows` rows.
    pub fn new(least_rows: u64) -> Self {
        Self { log: Deferred::new(EventLog::new(least_rows.max(1))), tables: None, recovery: None }
    }

    /// What a point-in-time recovery through this WAL needs besides its target: the timeline to
    /// follow, and which segments are not archived yet.
    pub fn recovery(&self) -> Recovery {
        self.recovery.clone().unwrap_or_default()
    }

    /// Warnings that [`list`](Self::list) may lack some events even though the WAL is undamaged, as
    /// when a transaction began before the oldest available segment.
    pub fn warnings(&self, names: &Names) -> Vec<Error> {
        let commits = self.log.state().map_or(&[][..], |log| &log.earlier.commits);
        let warning = commits.last().map(|&(xid, lsn)| {
            let others = match commits.len() - 1 {
                0 => String::new(),
                more => format!(", as did {more} more that commit before it"),
            };
            let message = format!(
                "transaction {xid} commits here, but began before the WAL that is available{others}; earlier deletes, updates and DDL may be missing from the events, so add the older segments"
            );
            Error::new(ErrorKind::EarlierTransaction, message).at(lsn.0)
        });
        warning.into_iter().chain(names.event_warning.clone()).collect()
    }

    /// The events in the LSN range that the scan read, in WAL order.
    pub fn list(&self, outcome: &Outcome, names: &Names) -> Vec<Event> {
        let tables = self.tables.as_deref();
        let (Some(log), Some(range)) = (self.log.state(), outcome.range()) else {
            return Vec::new();
        };
        let mut events =
            Vec::from_iter(log.server_events.iter().filter(|_| tables.is_none()).cloned());
        let bulks = log.bulks.iter().flat_map(|bulk| of_bulk(bulk, names, tables));
        events.extend(bulks.filter(|event| event.rows >= Some(log.least_rows)));
        let is_wanted = |ddl: &&Ddl| {
            tables.is_none_or(|tables| {
                ddl.object.is_some_and(|id| names.was_among(tables, id, ddl.commit_lsn))
                    || ddl.file.is_some_and(|file| tables.contains(file, ddl.commit_lsn))
            })
        };
        events.extend(names.ddl().iter().filter(is_wanted).map(|ddl| of_ddl(ddl, names)));
        events.retain(|event| range.contains(&event.lsn));
        events.sort_by_key(|event| event.lsn);
        for event in &mut events {
            let found =
                log.timed_targets.binary_search_by_key(&event.recovery_target_lsn, |(lsn, _)| *lsn);
            event.recovery_target_time =
                found.ok().map(|index| log.timed_targets[index].1.plus_micros(-1));
        }
        events
    }

    /// The deletes that are too small for [`list`](Self::list).
    pub fn smaller_deletes(&self, names: &Names) -> SmallerDeletes {
        let (tables, mut smaller) = (self.tables.as_deref(), SmallerDeletes::default());
        let Some(log) = self.log.state() else { return smaller };
        let deletes = log.bulks.iter().filter(|bulk| bulk.kind == EventKind::Delete);
        let rows =
            deletes.flat_map(|bulk| of_bulk(bulk, names, tables)).filter_map(|event| event.rows);
        for rows in rows.filter(|&rows| rows < log.least_rows) {
            smaller.count += 1;
            smaller.rows += rows;
        }
        for (files, totals) in &log.small_deletes {
            let files = files.iter().copied().zip(totals.rows.iter().copied());
            for table in by_table(files, totals.lsn, names, tables) {
                smaller.count += totals.transactions;
                smaller.rows += table.rows;
            }
        }
        smaller
    }

    /// The time of the last commit, abort or checkpoint that was read.
    pub fn last_time(&self) -> Option<Timestamp> {
        self.log.state()?.clock
    }

    #[inline(always)]
    fn count(&mut self, record: &Record<'_>) -> Result<()> {
        let (relation, is_delete) = match Heap::parse(record)? {
            Some(Heap::Update(update)) => (update.relation(), false),
            Some(Heap::Delete(delete)) if !delete.withdraws_insert() => {
                (delete.relation(), !delete.moves_row())
            }
            _ => return Ok(()),
        };
        let xid = record.header_xid();
        match self.log.last_noted() {
            Some(LogInput::Rows { xid: last, relation: same, is_delete: was_delete, rows })
                if (*last, *same, *was_delete) == (xid, relation, is_delete) =>
            {
                *rows += 1
            }
            _ => self.log.emit(LogInput::Rows { xid, relation, is_delete, rows: 1 }),
        }
        Ok(())
    }

    #[inline(never)]
    fn add_server_event(&mut self, record: &Record<'_>) -> Result<()> {
        let event = |kind, time| Event::new(kind, record.lsn(), time);
        let listed = |event| LogInput::ServerEvent(Box::new(event));
        // A checkpoint's two timelines differ only if it ends a recovery.
        let promotion = |time, before, after| {
            if before == after {
                return LogInput::Time(time);
            }
            let detail = format!("timeline {before} to {after}");
            listed(event(EventKind::Promotion, Some(time)).with_detail(detail))
        };
        self.log.emit(match Xlog::parse(record)? {
            Some(Xlog::RestorePoint(point)) => {
                let name = Some(printable(&String::from_utf8_lossy(point.name())));
                let event = event(EventKind::RestorePoint, Some(point.time()));
                listed(Event { label: name.clone(), name, ..event })
            }
            Some(Xlog::EndOfRecovery(it)) => {
                promotion(it.time(), it.previous_timeline(), it.timeline())
            }
            Some(Xlog::Checkpoint(it)) => {
                promotion(it.time(), it.previous_timeline(), it.timeline())
            }
            Some(Xlog::ParameterChange(now)) => LogInput::Parameters(record.lsn(), Box::new(now)),
            Some(Xlog::FullPageWrites(is_on)) => {
                let detail = format!("full_page_writes = {}", switch(is_on));
                listed(event(EventKind::ParameterChange, None).with_detail(detail))
            }
            _ => return Ok(()),
        });
        Ok(())
    }
}

/// The rows that were changed in one table, or in one file that has no name.
struct TableRows<'n> {
    name: Option<Name<'n>>,
    /// The first of the table's relfilenodes that was seen.
    relation: Relation,
    rows: u64,
}

/// Adds up the rows of each table's partitions, and leaves out TOAST and PostgreSQL's own catalogs.
/// Large objects are kept, since they are the user's data.
fn by_table<'n>(
    files: impl Iterator<Item = (Relation, u64)>,
    lsn: Lsn,
    names: &'n Names,
    tables: Option<&Selection>,
) -> Vec<TableRows<'n>> {
    let mut all = BTreeMap::new();
    for (relation, rows) in files {
        let is_internal = match names.at(relation, lsn) {
            Some(name) if name.is_built_in() => name.name() != LARGE_OBJECT_PAGES,
            name => relation.is_catalog() || name.is_some_and(|name| name.kind() == Some("toast")),
        };
        let object = names.object_id(relation, lsn);
        let is_wanted = |tables: &Selection| {
            tables.contains(relation, lsn)
                || object.is_some_and(|id| names.was_among(tables, id, lsn))
        };
        if is_internal || !tables.is_none_or(is_wanted) {
            continue;
        }
        let lineage = object.into_iter().flat_map(|id| names.lineage_at(id, lsn));
        let name = lineage.filter_map(|id| names.name(id, relation.database, lsn.0)).last();
        let key = name.map(|table| table.id).ok_or(relation);
        all.entry(key).or_insert(TableRows { name, relation, rows: 0 }).rows += rows;
    }
    all.into_values().collect()
}

/// An event for each table in which a transaction deleted or updated rows, however few.
fn of_bulk(bulk: &BulkChange, names: &Names, tables: Option<&Selection>) -> Vec<Event> {
    let is_large_objects =
        |file: Relation| names.at(file, bulk.lsn).is_some_and(|name| name.name() == LARGE_OBJECTS);
    let event = |TableRows { name, relation, rows }: TableRows<'_>| {
        let is_pages = name.is_some_and(|name| name.name() == LARGE_OBJECT_PAGES)
            && bulk.kind == EventKind::Delete;
        let objects = bulk.rows.iter().find(|(file, _)| is_pages && is_large_objects(*file));
        Event {
            xid: Some(bulk.xid),
            rows: Some(rows),
            detail: objects.map(|(_, count)| format!("large objects: {count}")),
            was_prepared: bulk.was_prepared,
            ..Event::new(bulk.kind, bulk.lsn, Some(bulk.time))
        }
        .of(name, relation.database, Some(relation), names)
    };
    by_table(bulk.rows.iter().copied(), bulk.lsn, names, tables).into_iter().map(event).collect()
}

fn of_ddl(ddl: &Ddl, names: &Names) -> Event {
    let name_before = |id| names.name(id, ddl.database, ddl.commit_lsn.0.saturating_sub(1));
    let before = ddl.object.and_then(name_before);
    let after = ddl.object.and_then(|id| names.name(id, ddl.database, ddl.commit_lsn.0));
    let (kind, name) = match ddl.kind {
        DdlKind::Create => (EventKind::CreateTable, after),
        DdlKind::Drop => (EventKind::DropTable, before),
        DdlKind::Truncate => (EventKind::Truncate, before),
        DdlKind::Rewrite => (EventKind::Rewrite, before),
        DdlKind::Rename => (EventKind::Rename, before),
        DdlKind::DetachPartition => (EventKind::DetachPartition, before),
        DdlKind::DropColumn => (EventKind::DropColumn, before),
        DdlKind::DropIndex => (EventKind::DropIndex, before),
        DdlKind::DropDatabase => (EventKind::DropDatabase, None),
    };
    let mut event =
        Event::new(kind, ddl.commit_lsn, Some(ddl.time)).of(name, ddl.database, ddl.file, names);
    (event.xid, event.recovery_target_lsn, event.was_prepared) =
        (Some(ddl.xid), ddl.target_lsn, ddl.was_prepared);
    match kind {
        EventKind::DropColumn => {
            event.label.get_or_insert_with(|| "an unknown table or type".to_owned());
            event.detail = Some(ddl.columns.join(", ")).filter(|columns| !columns.is_empty());
        }
        EventKind::DropIndex | EventKind::DetachPartition => {
            let table = ddl.object.and_then(|id| names.lineage_at(id, ddl.commit_lsn).nth(1));
            event.detail = table.and_then(name_before).map(|table| format!("of {}", table.name()));
        }
        EventKind::DropTable if name.is_none() => {
            let first = event.label.take().unwrap_or_else(|| "a file".to_owned());
            event.label = Some(match ddl.more_files {
                0 => first,
                more => format!("{first} and {more} more"),
            });
        }
        EventKind::DropDatabase => {
            event.name.clone_from(&event.database);
            event.label = Some(event.database.clone().unwrap_or_else(|| ddl.database.to_string()));
        }
        EventKind::Rename => event.new_name = after.map(|name| name.name().to_owned()),
        EventKind::DropTable | EventKind::Truncate => {
            event.estimated_rows = ddl.estimated_rows.map(|rows| rows as u64)
        }
        _ => {}
    }
    event
}

impl Fold for Events {
    /// Reads the earlier records of the transactions that are open at the start of the range.
    fn begin(&mut self, scan_start: ScanStart<'_>) -> Result<()> {
        let (ScanStart { wal, threads, is_wanted, .. }, range) = (scan_start, scan_start.range());
        if self.recovery.replace(Recovery::through(wal)).is_some() {
            return Ok(());
        }
        let scan = Scan::new().threads(threads).range(range.clone());
        let LookBack { start, first_whole_xid } = LookBack::find(wal, scan)?;
        if let Some(log) = self.log.state_mut() {
            log.earlier.first_whole_xid = first_whole_xid;
            log.earlier.skips_edge = range.start == Lsn(0);
        }
        if start < range.start {
            scan.context(start..range.start).run(wal, self)?;
        }
        if let Some(log) = self.log.state_mut() {
            log.bulks.clear();
            log.small_deletes.clear();
            log.earlier.commits.clear();
            // With `self.tables` set, all row counts are kept here, and `list` filters them by
            // table.
            if self.tables.is_none() {
                log.keep_open_rows_of(is_wanted);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn record(&mut self, record: &Record<'_>) -> Result<()> {
        match record.kind() {
            Kind::HeapUpdate | Kind::HeapDelete => self.count(record)?,
            Kind::RestorePoint
            | Kind::EndOfRecovery
            | Kind::Checkpoint
            | Kind::ParameterChange
            | Kind::FullPageWritesChange => self.add_server_event(record)?,
            Kind::Commit | Kind::Abort | Kind::Prepare | Kind::RunningXacts => {
                if commits_ddl(record)? {
                    self.log.emit(LogInput::DdlCommit(record.lsn()));
                }
                if let Some(step) = Step::of(record)? {
                    self.log.emit(LogInput::Step(step));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn pass_over(&mut self, record: &Record<'_>) -> Result<()> {
        // These are the records that a table filter rejected. With `self.tables` set they are
        // counted anyway and `list` filters them, because their relation may have been a partition
        // of a selected table at the time. Otherwise only the records with no block reference, such
        // as commits, are handled.
        if self.tables.is_none() && record.blocks().next().is_some() {
            Ok(())
        } else {
            self.record(record)
        }
    }

    fn fork(&self) -> Self {
        Self { log: Deferred::fork(), tables: self.tables.clone(), recovery: None }
    }

    fn append(&mut self, later: Self) -> Result<()> {
        self.log.append(later.log)
    }

    fn gap(&mut self, _: Range<Lsn>) {
        if let Some(log) = self.log.state_mut() {
            log.forget_time_and_parameters();
        }
    }
}
